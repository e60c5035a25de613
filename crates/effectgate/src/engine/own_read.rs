//! The reads that the gate makes for itself, to confirm a call or to settle one.

use effectgate_core::call::CallId;
use effectgate_core::ledger::{Action, AuditEntry};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::Agent;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::Effect;
use jiff::Timestamp;
use serde_json::Value;

use super::Engine;
use crate::catalog::Entry;
use crate::revision::Revision;

impl Engine {
    /// Makes a read of the gate's own, on behalf of the call `id`, and by no policy.
    pub(super) async fn make_own_read(
        &self,
        revision: &Revision,
        tool: &Entry,
        proposal: &Proposal,
        id: CallId,
        why: &str,
    ) -> Outcome {
        let entry = AuditEntry {
            at: Timestamp::now(),
            action: Action::Read,
            tenant: proposal.tenant().to_owned(),
            agent: Some(proposal.agent().to_owned()),
            tool: Some(tool.policy.name.clone()),
            call: Some(id),
            by: None,
            via: None,
            token: None,
            why: Some(why.to_owned()),
            revision: Some(revision.digest),
        };
        let read = async {
            self.store.log_later(entry)?;
            let context = self.context(revision, tool, id, proposal).await?;
            Ok(tool.adapter.read(proposal, self.job(context)).await)
        };
        read.await.unwrap_or_else(Outcome::not_sent)
    }
}

/// The read with this name, and its proposal for these arguments.
pub(super) fn own_read<'r>(
    revision: &'r Revision,
    agent: &Agent,
    session: Option<&str>,
    key: CallId,
    name: &str,
    arguments: Value,
) -> Result<(&'r Entry, Proposal), String> {
    let tool = revision
        .catalog
        .get(Some(&agent.tenant), name)
        .filter(|tool| tool.policy.effect == Effect::Read);
    let tool = tool.ok_or_else(|| format!("{name} is not a read"))?;
    // The faults' own words could quote the arguments.
    let misfit = |faults: Vec<Fault>| {
        format!("{name} does not take its `{}`", faults.first().map_or("", |it| &it.path))
    };
    Ok((tool, tool.propose_again(agent, session, arguments, key).map_err(misfit)?))
}

/// An agent by its names alone, for a proposal that no policy is asked about.
pub(super) fn bare_agent(tenant: &str, name: &str) -> Agent {
    Agent { tenant: tenant.to_owned(), name: name.to_owned(), ..Agent::default() }
}
