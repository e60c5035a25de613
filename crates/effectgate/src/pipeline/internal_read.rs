//! The reads that the gate makes for itself, to confirm a call or to settle one.

use effectgate_core::call::CallId;
use effectgate_core::error::Error;
use effectgate_core::ledger::{AuditAction, AuditEntry};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::Agent;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::secret::Scrubber;
use effectgate_core::tool::Effect;
use effectgate_egress::Keyring;
use jiff::Timestamp;
use serde_json::Value;

use super::context::{context, job};
use crate::auth::principal::Principal;
use crate::node::Node;
use crate::revision::Revision;
use crate::source::tool::CatalogTool;

/// Makes a read of the gate's own, on behalf of the call `id`, and by no policy.
pub(crate) async fn internal_read(
    node: &Node,
    revision: &Revision,
    tool: &CatalogTool,
    proposal: &Proposal,
    id: CallId,
    why: &str,
) -> Outcome {
    let entry = AuditEntry {
        call: Some(id),
        ..entry(revision, proposal.tenant(), proposal.agent(), tool, why)
    };
    let read = async {
        node.store.log_later(entry)?;
        let context = context(node, revision, tool, id, proposal).await?;
        Ok(tool.adapter.read(proposal, job(node, context)).await)
    };
    read.await.unwrap_or_else(Outcome::not_sent)
}

/// What a source needs to read from `tool`'s service for itself, while it makes a call of a request.
pub(crate) async fn internal_access(
    node: &Node,
    Principal { revision, agent, .. }: &Principal,
    tool: &CatalogTool,
    why: &str,
) -> Result<(Keyring, Scrubber), Error> {
    let Agent { tenant, name, .. } = &agent.policy;
    node.store.log_later(entry(revision, tenant, name, tool, why))?;
    let scrubber = node.scrubber(revision, &*node.store.vault(tenant).await?).await;
    Ok((node.keyring(tenant), scrubber))
}

fn entry(
    revision: &Revision,
    tenant: &str,
    agent: &str,
    tool: &CatalogTool,
    why: &str,
) -> AuditEntry {
    AuditEntry {
        at: Timestamp::now(),
        action: AuditAction::Read,
        tenant: tenant.to_owned(),
        agent: Some(agent.to_owned()),
        tool: Some(tool.policy.name.clone()),
        call: None,
        by: None,
        via: None,
        token: None,
        why: Some(why.to_owned()),
        revision: Some(revision.digest),
    }
}

/// The read with this name, and its proposal for these arguments.
pub(crate) fn propose_internal_read<'r>(
    revision: &'r Revision,
    agent: &Agent,
    session: Option<&str>,
    key: CallId,
    name: &str,
    arguments: Value,
) -> Result<(&'r CatalogTool, Proposal), String> {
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
pub(crate) fn bare_agent(tenant: &str, name: &str) -> Agent {
    Agent { tenant: tenant.to_owned(), name: name.to_owned(), ..Agent::default() }
}
