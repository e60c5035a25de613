//! The agent that makes a call.

use std::sync::Arc;

use effectgate_core::error::Error;
use effectgate_core::ledger::{AttemptToken, Record, RunRef};
use effectgate_core::policy::Origin;

use super::inferred_session::InferredSession;
use crate::revision::{AgentProfile, Revision};

/// An authenticated agent, under the revision that will decide its call.
#[derive(Clone)]
pub(crate) struct Principal {
    pub(crate) revision: Arc<Revision>,
    pub(crate) agent: Arc<AgentProfile>,
    /// The interface by which the call came, which gets the answer.
    pub(crate) interface: Origin,
    /// The `origin` that rules see. A run's is the same through every interface.
    pub(crate) origin: Origin,
    /// The run and attempt that make the call.
    pub(crate) attempt: Option<AttemptToken>,
    pub(crate) inferred_session: Option<Arc<InferredSession>>,
}

impl Principal {
    pub(crate) fn new(
        revision: Arc<Revision>,
        agent: Arc<AgentProfile>,
        interface: Origin,
        attempt: Option<AttemptToken>,
    ) -> Self {
        let origin = match attempt {
            Some(AttemptToken { ceiling: Some(_), .. }) => Origin::Schedule,
            Some(_) => Origin::Run,
            None => interface,
        };
        Self { revision, agent, interface, origin, attempt, inferred_session: None }
    }

    /// The agent that made a stored call, if `revision` still has it.
    pub(crate) fn of_call(revision: &Arc<Revision>, call: &Record) -> Option<Self> {
        Some(Self {
            revision: Arc::clone(revision),
            agent: revision.agent(&call.tenant, &call.agent, call.profile.as_deref())?,
            interface: call.origin,
            origin: call.origin,
            attempt: call.run.map(RunRef::attempt_token),
            inferred_session: None,
        })
    }

    /// The name of the inferred session, if there is one.
    pub(crate) fn session_name(&self) -> Option<&str> {
        self.inferred_session.as_ref().map(|session| session.name.as_str())
    }

    /// Adds a refusal of `what` to the inferred session's account.
    pub(crate) fn note_refusal(&self, what: &str, refusal: &Error) {
        self.inferred_session.iter().for_each(|session| session.note_refusal(what, refusal));
    }

    pub(crate) fn tenant(&self) -> &str {
        &self.agent.policy.tenant
    }
}
