//! Who a session is, and whether they still exist.

use std::sync::{Arc, Weak};

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{
    Actor, AttemptToken, CheckAttempt, FindWindow, Holder, Issued, Owner, RunRecord, Via,
    window_closed,
};
use effectgate_core::policy::Origin;
use effectgate_core::question::ASK;
use effectgate_core::secret::Secret;
use effectgate_load::boxed;
use effectgate_store::Store;
use serde::Serialize;
use serde_json::json;

use super::inferred_session::InferredSession;
use super::principal::Principal;
use crate::config::DEFAULT_TENANT;
use crate::node::Node;
use crate::revision::issuers::JwtAgent;
use crate::revision::{AgentProfile, Revision};
use crate::tokens;

/// An agent or an approver, with how they proved it.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) actor: Actor,
    pub(super) basis: Basis,
    /// The run and attempt that it works for.
    pub(crate) attempt: Option<AttemptToken>,
    /// The attempt's id, which hosts know as the `executionId`.
    execution_id: Option<Secret>,
    pub(crate) inferred_session: Option<Arc<InferredSession>>,
    /// What a console session or a link is issued to.
    pub(crate) holder: Option<Holder>,
    /// The interface by which its calls come.
    pub(crate) interface: Origin,
    /// How its decisions are recorded to have come.
    pub(crate) via: Via,
    /// An agent's settings as they were found at authentication, and the revision that they hold for.
    pub(super) resolved: Option<(Weak<Revision>, Arc<AgentProfile>)>,
}

/// What an identity rests on, and so ends with.
#[derive(Clone)]
pub(super) enum Basis {
    /// An entry of the configuration.
    Configured,
    /// A token that was made at run time.
    Issued(Arc<Issued>),
    Jwt(Arc<JwtAgent>),
    /// A sandbox or a run of an agent that had such a token or a JWT, and with it this configured agent's settings.
    Delegated(String),
}

impl Identity {
    pub(crate) fn new(actor: Actor) -> Self {
        Self {
            actor,
            basis: Basis::Configured,
            attempt: None,
            execution_id: None,
            inferred_session: None,
            holder: None,
            interface: Origin::Library,
            via: Via::Library,
            resolved: None,
        }
    }

    pub(crate) fn held_by(self, holder: Holder) -> Self {
        Self { holder: Some(holder), ..self }
    }

    /// The identity of what works on an agent's behalf, such as a sandbox.
    pub(crate) fn of_owner(
        Owner { tenant, agent, profile }: Owner,
        attempt: Option<AttemptToken>,
    ) -> Self {
        let basis = profile.map_or(Basis::Configured, Basis::Delegated);
        Self { basis, attempt, ..Self::new(Actor::Agent { tenant, name: agent }) }
    }

    /// The identity of a run's current attempt, which lasts only as long as that attempt's window is open.
    pub(crate) fn of_attempt(node: &Node, run: &RunRecord) -> Self {
        let execution_id =
            run.attempt.as_ref().map(|it| execution_id(&node.store, it.opening.seed));
        Self { execution_id, ..Self::of_owner(run.terms.owner.clone(), Some(run.attempt_token())) }
    }

    /// The identity of the attempt with this `executionId`.
    pub(crate) async fn of_execution(node: &Node, id: &str) -> Result<Self, Error> {
        let revision = node.current().await?;
        let run = node.store.query(FindWindow(tokens::digest(id))).await??;
        require_version(&revision, &run).map(|()| Self::of_attempt(node, &run))
    }

    /// The token that it came with, if that was made at run time.
    pub(crate) fn issued(&self) -> Option<&Issued> {
        if let Basis::Issued(issued) = &self.basis { Some(issued) } else { None }
    }

    /// Adds a refusal of `what` to the inferred session's account.
    pub(crate) fn note_refusal(&self, what: &str, refusal: &Error) {
        self.inferred_session.iter().for_each(|session| session.note_refusal(what, refusal));
    }

    /// Its attempt, if nobody is watching that run.
    pub(crate) fn unattended(&self) -> Option<&AttemptToken> {
        self.attempt.as_ref().filter(|attempt| attempt.ceiling.is_some())
    }

    /// The current revision, provided that it still has this agent or approver. Every request begins here.
    pub(crate) async fn check(&self, node: &Node) -> Result<Arc<Revision>, Error> {
        let revision = node.for_request().await?;
        self.check_token(node)?;
        let exists = match (self.issued(), &self.actor) {
            (_, Actor::Agent { .. }) => self.agent(node, &revision).is_ok(),
            (None, Actor::Approver { tenant, name }) => {
                revision.approvers.get(name).is_some_and(|it| it.tenant == *tenant)
            }
            _ => true,
        };
        self.check_window(node, &revision).await?;
        if exists { Ok(revision) } else { Err(removed()) }
    }

    /// [`Identity::check`], once any MCP server that could have one of these `tools` has listed its own.
    pub(crate) async fn check_for(
        &self,
        node: &Node,
        tools: &[&str],
    ) -> Result<Arc<Revision>, Error> {
        let mut revision = self.check(node).await?;
        let tenant = self.actor.tenant().unwrap_or(DEFAULT_TENANT);
        for &tool in tools {
            if tool != ASK && revision.catalog.get(Some(tenant), tool).is_none() {
                boxed(|| node.discover_tools(&revision, tenant, Some(tool))).await;
                revision = self.check(node).await?;
            }
        }
        Ok(revision)
    }

    /// The principal of a request for these `tools`. An approver is refused.
    pub(crate) async fn principal(&self, node: &Node, tools: &[&str]) -> Result<Principal, Error> {
        let revision = self.check_for(node, tools).await?;
        let agent = self.agent(node, &revision)?;
        let principal = Principal::new(revision, agent, self.interface, self.attempt.clone());
        Ok(Principal { inferred_session: self.inferred_session.clone(), ..principal })
    }

    /// Refuses an issued token that has ended. A token can end during a wait, so this is also asked after one.
    pub(crate) fn check_token(&self, node: &Node) -> Result<(), Error> {
        let is_in_force =
            self.issued().is_none_or(|it| node.db_snapshot().is_in_force(&it.token.id));
        if is_in_force { Ok(()) } else { Err(removed()) }
    }

    /// An agent's settings under `revision`.
    pub(crate) fn agent(
        &self,
        node: &Node,
        revision: &Revision,
    ) -> Result<Arc<AgentProfile>, Error> {
        let Actor::Agent { tenant, name } = &self.actor else {
            let hint = "Use an agent's token.";
            return Err(with_hint(Code::Denied, "an approver cannot make calls", hint));
        };
        let profile = match &self.basis {
            Basis::Configured => None,
            Basis::Issued(issued) => issued.profile.as_deref(),
            Basis::Jwt(agent) => Some(agent.profile(&revision.issuers).ok_or_else(removed)?),
            Basis::Delegated(profile)
                if revision.issuers.may_name(name)
                    || node.db_snapshot().has_token(tenant, name) =>
            {
                Some(profile.as_str())
            }
            Basis::Delegated(_) => return Err(removed()),
        };
        match &self.resolved {
            Some((under, agent)) if std::ptr::eq(under.as_ptr(), revision) => Ok(Arc::clone(agent)),
            _ => revision.agent(tenant, name, profile).ok_or_else(removed),
        }
    }

    /// Whether it is an agent that is allowed schedules.
    pub(crate) fn may_schedule(&self, node: &Node) -> bool {
        self.agent(node, &node.revision()).is_ok_and(|agent| agent.may_schedule)
    }

    /// Its run, if it is in one, provided that the attempt's window is still open.
    pub(crate) async fn check_window(
        &self,
        node: &Node,
        revision: &Revision,
    ) -> Result<Option<RunRecord>, Error> {
        let Some(attempt) = self.attempt.clone() else { return Ok(None) };
        let run = boxed(|| node.store.query(CheckAttempt(attempt))).await??;
        require_version(revision, &run).map(|()| Some(run))
    }

    /// Whether it has an `executionId` to keep out of what it gives.
    pub(crate) fn is_attempt(&self) -> bool {
        self.execution_id.is_some()
    }

    /// Refuses what holds the attempt's id. It would be shown to people, and differ in the next attempt.
    pub(crate) fn keep_id_out(&self, given: &impl Serialize) -> Result<(), Error> {
        if self
            .execution_id
            .as_ref()
            .is_some_and(|id| json!(given).to_string().contains(id.expose()))
        {
            return Err(error(
                Code::InvalidArguments,
                "the arguments hold the `executionId`, which is a credential",
            ));
        }
        Ok(())
    }
}

/// An attempt's `executionId`: a UUID, as hosts expect. Nobody without the master key can get from the stored `seed` to it.
pub(crate) fn execution_id(store: &Store, seed: Digest) -> Secret {
    let digest = Hasher::new("execution").text(store.master_key().expose()).digest(seed).finish();
    let bytes = std::array::from_fn(|index| digest.as_bytes()[index]);
    Secret::new(uuid::Builder::from_random_bytes(bytes).into_uuid().to_string())
}

/// An attempt has the capabilities of the version that it began with, and so none once that has gone.
fn require_version(revision: &Revision, run: &RunRecord) -> Result<(), Error> {
    let began_with = run.attempt.as_ref().and_then(|attempt| attempt.opening.version.as_ref());
    let is_current = |version: &String| {
        revision.runtime(&run.terms.owner).is_some_and(|it| it.version == *version)
    };
    if began_with.is_none_or(is_current) { Ok(()) } else { Err(window_closed()) }
}

fn removed() -> Error {
    let message = "this agent, approver or token no longer exists";
    with_hint(Code::Unauthenticated, message, "Ask the operator for a new token.")
}
