//! Reading, once, what a call is about, for the person who decides it and for its tool.

use effectgate_core::call::{CallId, State};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::expression::Bindings;
use effectgate_core::json;
use effectgate_core::ledger::{Action, AuditEntry};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::Agent;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::Effect;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Engine;
use crate::adapter::tool_call::ToolCall;
use crate::catalog::{Confirm, Entry};
use crate::revision::Revision;

impl Engine {
    /// What the tool's `confirm` reads for this call; none if it has no `confirm`.
    pub(super) async fn confirm(
        &self,
        revision: &Revision,
        tool: &Entry,
        id: CallId,
        proposal: &Proposal,
    ) -> Result<Option<Value>, Error> {
        let fail = |why: &str| {
            error(Code::NotConfirmed, format!("what the call is about could not be read: {why}"))
        };
        if tool.adapter.needs_confirmation() {
            let scrubber =
                self.scrubber(revision, &*self.store.vault(proposal.tenant()).await?).await;
            let read = tool.adapter.confirm(ToolCall::of(id, proposal, self.me.clone())).await;
            let mut value = read.map_err(|error| fail(&scrubber.text(&error.message)))?;
            json::check(&value).map_err(|why| fail(&why.to_string()))?;
            scrubber.value(&mut value);
            return Ok(Some(value));
        }
        let Some(Confirm { tool: read, arguments }) = tool.confirm() else { return Ok(None) };
        let arguments =
            arguments.fill(json!({}), &Bindings::default().with("args", proposal.arguments()));
        let arguments = arguments.map_err(|_| fail("an argument that it needs is missing"))?;
        let agent = Agent {
            name: proposal.agent().to_owned(),
            tenant: proposal.tenant().to_owned(),
            ..Agent::default()
        };
        let outcome =
            self.observe(revision, &agent, id, read, arguments, "to confirm a call").await;
        let Outcome { ending, result, .. } = outcome.map_err(|why| fail(&why))?;
        match (ending.state, result, ending.error) {
            (State::Succeeded, Some(result), _) if !result.truncated => Ok(Some(result.body)),
            (_, _, Some(cause)) => {
                let mut error = fail(&cause.message);
                error.retryable = cause.retryable;
                Err(error)
            }
            _ => Err(fail("the reply was not whole")),
        }
    }

    /// Makes a read of the gate's own, on behalf of the call `id`, and by no policy.
    pub(super) async fn observe(
        &self,
        revision: &Revision,
        agent: &Agent,
        id: CallId,
        name: &str,
        arguments: Value,
        why: &str,
    ) -> Result<Outcome, String> {
        let tool = revision
            .catalog
            .get(Some(&agent.tenant), name)
            .filter(|tool| tool.policy.effect == Effect::Read);
        let tool = tool.ok_or_else(|| format!("{name} is not a read"))?;
        // The faults' own words could quote the arguments.
        let misfit = |faults: Vec<Fault>| {
            format!("{name} does not take its `{}`", faults.first().map_or("", |it| &it.path))
        };
        let proposal = tool.propose_again(agent, arguments, id).map_err(misfit)?;
        let entry = AuditEntry {
            at: Timestamp::now(),
            action: Action::Read,
            tenant: agent.tenant.clone(),
            agent: Some(agent.name.clone()),
            tool: Some(name.to_owned()),
            call: Some(id),
            by: None,
            why: Some(why.to_owned()),
            revision: Some(revision.digest),
        };
        let read = async {
            self.store.log_later(entry)?;
            let context = self.context(revision, tool, id, &proposal).await?;
            Ok(tool.adapter.read(&proposal, self.job(context)).await)
        };
        Ok(read.await.unwrap_or_else(Outcome::not_sent))
    }
}
