//! The names under which retries find their calls. They are stored, so how one is made is part of the format.

use crate::call::State;
use crate::digest::{Digest, Hasher};
use crate::run::RunId;

/// A name under which one of an agent's calls is found again: its key, say, or its fingerprint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DedupeKey {
    /// A digest of the agent, the kind of key and its value. It comes first, because it is quickest to compare.
    pub name: Digest,
    /// The tenant that the row belongs to.
    pub tenant: String,
    /// The agent.
    pub agent: String,
}

impl DedupeKey {
    pub(super) fn new(tenant: &str, agent: &str, kind: &str, value: &[u8]) -> Self {
        let name = Hasher::new(kind).text(agent).bytes(value).finish();
        Self { name, tenant: tenant.to_owned(), agent: agent.to_owned() }
    }

    /// The last call with this fingerprint that ended in `state`: in this `run` or, with none, outside any.
    pub(super) fn last_ended(
        tenant: &str,
        agent: &str,
        run: Option<RunId>,
        state: State,
        fingerprint: Digest,
    ) -> Self {
        let kind = run.map_or_else(|| state.to_string(), |run| format!("{state} in {run}"));
        Self::new(tenant, agent, &kind, fingerprint.as_bytes())
    }

    /// The keys of a call that has ended in `state`. A success matters only within its run, but a rejection or a
    /// doubtful failure is found from all of the agent's work.
    pub(super) fn of_ending(
        tenant: &str,
        agent: &str,
        run: Option<RunId>,
        state: State,
        fingerprint: Digest,
    ) -> impl Iterator<Item = Self> {
        let is_found_outside = run.is_some() && state != State::Succeeded;
        let scopes = [run].into_iter().chain(is_found_outside.then_some(None));
        scopes.map(move |run| Self::last_ended(tenant, agent, run, state, fingerprint))
    }

    /// The write that the agent both made last and sent last outside any run, if there is one.
    pub fn latest_write(tenant: &str, agent: &str) -> Self {
        Self::new(tenant, agent, "latest write", &[])
    }
}
