//! Who a session still is, and what it may see and manage. Every request begins here.

use std::borrow::Cow;
use std::sync::Arc;

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{Actor, Owner, Role, no_such_tenant};
use effectgate_core::question::ASK;
use futures_util::future::join_all;

use super::Session;
use crate::config::DEFAULT_TENANT;
use crate::engine::Caller;
use crate::revision::{AgentProfile, Revision, no_such_agent};

impl Session {
    /// The current revision, provided that it still has this session's principal.
    pub(super) async fn check(&self) -> Result<Arc<Revision>, Error> {
        let revision = self.gate.engine.for_request().await?;
        self.check_token()?;
        let is_there = match (&self.issued, &self.actor) {
            (Some(issued), _) => {
                issued.profile.as_ref().is_none_or(|profile| revision.agents.contains_key(profile))
            }
            (None, Actor::Agent { .. }) => self.agent(&revision).is_ok(),
            (None, Actor::Approver { tenant, name }) => {
                revision.approvers.get(name).is_some_and(|it| it.tenant == *tenant)
            }
            (None, Actor::Operator | Actor::Gate) => true,
        };
        self.check_window(&revision).await?;
        if is_there { Ok(revision) } else { Err(removed()) }
    }

    /// The same, once any MCP server that could have one of these `tools` has had a first look.
    pub(super) async fn check_for(&self, tools: &[&str]) -> Result<Arc<Revision>, Error> {
        let mut revision = self.check().await?;
        let tenant = self.actor.tenant().unwrap_or(DEFAULT_TENANT);
        for &tool in tools {
            if tool != ASK && revision.catalog.get(Some(tenant), tool).is_none() {
                Box::pin(self.gate.engine.acquaint(&revision, tenant, Some(tool))).await;
                revision = self.check().await?;
            }
        }
        Ok(revision)
    }

    /// The same for all of its tenant's servers.
    pub(super) async fn check_for_all(&self) -> Result<Arc<Revision>, Error> {
        let revision = self.check().await?;
        let tenants: Vec<_> =
            self.actor.tenant().map_or_else(|| revision.tenants().collect(), |own| vec![own]);
        join_all(
            tenants.into_iter().map(|tenant| self.gate.engine.acquaint(&revision, tenant, None)),
        )
        .await;
        self.check().await
    }

    /// A token can end during a wait, so this is also asked after one.
    pub(super) fn check_token(&self) -> Result<(), Error> {
        let is_in_force = self
            .issued
            .as_ref()
            .is_none_or(|it| self.gate.engine.contact().is_in_force(&it.token.id));
        if is_in_force { Ok(()) } else { Err(removed()) }
    }

    pub(super) fn caller<'a>(
        &'a self,
        revision: &'a Arc<Revision>,
        agent: &'a AgentProfile,
    ) -> Caller<'a> {
        Caller { revision, agent, origin: self.origin, pass: self.pass.as_ref() }
    }

    pub(super) fn agent<'a>(&self, revision: &'a Revision) -> Result<Cow<'a, AgentProfile>, Error> {
        let Actor::Agent { tenant, name } = &self.actor else {
            return Err(with_hint(
                Code::Denied,
                "an approver cannot make calls",
                "Use an agent's token.",
            ));
        };
        if let Some(vouched) = &self.vouched {
            return vouched.agent(revision).ok_or_else(removed);
        }
        let issued = self.issued.as_ref().and_then(|issued| issued.profile.as_deref());
        if self.profile.is_some()
            && !revision.issuers.may_name(name)
            && !self.gate.engine.contact().has_token(tenant, name)
        {
            return Err(removed());
        }
        revision.agent(tenant, name, issued.or(self.profile.as_deref())).ok_or_else(removed)
    }

    /// The tenant and agent that a list is narrowed to, where these were asked for; none if it must be empty.
    pub(super) fn scope(
        &self,
        tenant: Option<String>,
        agent: Option<String>,
    ) -> Option<(Option<String>, Option<String>)> {
        let agent = match &self.actor {
            Actor::Agent { name, .. } if agent.as_ref().is_some_and(|it| it != name) => {
                return None;
            }
            Actor::Agent { name, .. } => Some(name.clone()),
            _ => agent,
        };
        match (self.actor.tenant(), tenant) {
            (Some(own), Some(asked)) if own != asked => None,
            (own, asked) => Some((own.map(str::to_owned).or(asked), agent)),
        }
    }

    /// The one tenant that this session manages, or none if it manages them all.
    pub(super) fn manages(&self, revision: &Revision) -> Result<Option<&str>, Error> {
        let configured = revision.approvers.get(self.actor.name());
        match (&self.actor, &self.issued) {
            (Actor::Operator | Actor::Gate, _) => Ok(None),
            (Actor::Approver { .. }, None) if configured.is_some_and(|it| it.manages_tenants) => {
                Ok(None)
            }
            (Actor::Approver { tenant, .. }, None) if configured.is_some_and(|it| it.admin) => {
                Ok(Some(tenant))
            }
            (Actor::Approver { tenant, .. }, Some(issued)) if issued.token.role == Role::Admin => {
                Ok(Some(tenant))
            }
            _ => Err(with_hint(
                Code::Denied,
                "only an admin manages tenants, tokens and secrets",
                "Use an admin's token, or the local CLI.",
            )),
        }
    }

    /// Managing tenants shows nobody another tenant's work, so an admin is held to their own.
    pub(super) fn as_admin(&self, revision: &Revision) -> Result<&Actor, Error> {
        self.manages(revision).map(|_| &self.actor).map_err(|mut refusal| {
            refusal.message = "runs and schedules are for admins".to_owned();
            refusal
        })
    }

    /// The configured agent with this name, provided that this session is an admin of its tenant.
    pub(super) fn managed_agent(&self, revision: &Revision, name: &str) -> Result<Owner, Error> {
        let own = self.as_admin(revision)?.tenant();
        let mut agents = revision
            .agents
            .values()
            .map(|it| &it.policy)
            .filter(|it| own.is_none_or(|own| own == it.tenant));
        let names = agents.clone().map(|agent| agent.name.as_str());
        let agent = agents.find(|agent| agent.name == name).ok_or_else(|| {
            let message = no_such_agent(name, names);
            with_hint(Code::NotFound, message, "Name one of the configuration's `agents`.")
        })?;
        Ok(Owner { tenant: agent.tenant.clone(), agent: agent.name.clone(), profile: None })
    }

    pub(crate) async fn managed_tenant(&self, tenant: Option<&str>) -> Result<String, Error> {
        let known = self.tenants().await?;
        let tenant = tenant.or(self.actor.tenant()).unwrap_or(DEFAULT_TENANT);
        known.into_iter().find(|it| it == tenant).ok_or_else(no_such_tenant)
    }
}

fn removed() -> Error {
    with_hint(
        Code::Unauthenticated,
        "this agent, approver or token no longer exists",
        "Ask the operator for a new token.",
    )
}
