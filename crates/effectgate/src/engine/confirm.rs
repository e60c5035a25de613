//! Reading, once, what a call is about, for the person who decides it and for its tool.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{Call, CallId, State, id_from_bits};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::expression::Bindings;
use effectgate_core::json;
use effectgate_core::ledger::{
    Action, Actor, Advance, AuditEntry, Draft, Entrance, Event, FindForerunner, Intent, Record,
    Standing,
};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{Agent, Decision};
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::Effect;
use effectgate_sandbox::Changes;
use effectgate_store::Admission;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Engine;
use super::caller::Caller;
use super::decide::{draft, intent};

use crate::adapter::tool_call::ToolCall;
use crate::catalog::{Confirm, Entry};
use crate::request::CallRequest;
use crate::revision::Revision;

const WHY: &str = "to confirm a call";

impl Engine {
    /// What the tool's `confirm` reads for this call; none if it has no `confirm`.
    pub(super) async fn confirm(
        &self,
        revision: &Revision,
        tool: &Entry,
        draft: &Draft,
        proposal: &Proposal,
    ) -> Result<Option<Value>, Error> {
        let fail = |why: &str| {
            error(Code::NotConfirmed, format!("what the call is about could not be read: {why}"))
        };
        if tool.adapter.needs_confirmation() {
            let scrubber =
                self.scrubber(revision, &*self.store.vault(proposal.tenant()).await?).await;
            let read =
                tool.adapter.confirm(ToolCall::of(draft.id, proposal, self.me.clone())).await;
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
        let id = id_from_bits(Uuid::now_v7().as_u128());
        let (read, asked) =
            own_read(revision, &agent, draft.session.as_deref(), id, read, arguments)
                .map_err(|why| fail(&why))?;
        let (state, result, error) = match self.handover(read, &asked).await? {
            Some(time) => self
                .observe_elsewhere(draft, read, asked, time)
                .await
                .map(|call| (call.state, call.result, call.error))?,
            None => {
                let Outcome { ending, result, .. } =
                    self.observe(revision, read, &asked, draft.id, WHY).await;
                (ending.state, result, ending.error)
            }
        };
        match (state, result, error) {
            (State::Succeeded, Some(result), _) if !result.truncated => Ok(Some(result.body)),
            (_, _, Some(cause)) if cause.code == Code::SandboxLost => Err(cause),
            (_, _, Some(cause)) => {
                let mut error = fail(&cause.message);
                error.retryable = cause.retryable;
                Err(error)
            }
            _ => Err(fail("the reply was not whole")),
        }
    }

    /// Publishing the same paths is no retry once the files have changed. So the call that is pending with
    /// the old contents is cancelled, and one that was rejected is repeated, which asks a person again.
    pub(super) async fn supersede(
        &self,
        caller: Caller<'_>,
        tool: &Entry,
        proposal: &Proposal,
        request: &CallRequest,
        intent: &mut Intent,
    ) -> Result<(), Error> {
        let Some(Record { id, state, .. }) =
            self.store.query(FindForerunner(intent.clone())).await?
        else {
            return Ok(());
        };
        let ruling = self.decide(caller, tool, proposal.arguments()).await;
        if ruling.decision == Decision::Deny {
            return Ok(());
        }
        let draft = draft(caller, tool, id, intent.clone(), request, &ruling);
        let then = self.store.input(id).await?.and_then(|input| input.confirmation);
        let now = self.confirm(caller.revision, tool, &draft, proposal).await?;
        let [then, now] = [then, now].map(|diff| Changes::deserialize(diff?).ok());
        if then.zip(now).is_none_or(|(then, now)| then.contents().eq(now.contents())) {
            return Ok(());
        }
        if state == State::Rejected {
            intent.repeat_of = Some(id);
        } else {
            let reason = Some("its files have changed, and are being published anew".to_owned());
            // If a person has decided it meanwhile, the request gets that call.
            let _ = self
                .store
                .execute(Advance { id, event: Event::Cancel, by: Actor::Gate, reason })
                .await?;
        }
        Ok(())
    }

    /// Has the node with the sandbox make a read about the call `about`.
    async fn observe_elsewhere(
        &self,
        about: &Draft,
        read: &Entry,
        asked: Proposal,
        time: Duration,
    ) -> Result<Call, Error> {
        let request = CallRequest::new(&read.policy.name, Value::Null);
        let draft = Draft {
            id: asked.key(),
            // Under a key of its own, it joins no earlier read.
            intent: Intent {
                key: Some(asked.key().to_string()),
                ..intent(read, &asked, &request, None)?
            },
            tool: request.tool,
            grounds: WHY.to_owned(),
            standing: Standing::default(),
            ..about.clone()
        };
        let (Admission::Stored(record) | Admission::Known(record) | Admission::Claimed(record, ..)) =
            self.store.admit(draft, Arc::new(asked), Entrance::HandedOver(time)).await?;
        self.show(self.follow(record, time, State::is_final).await, &Actor::Gate).await
    }

    /// Makes a read of the gate's own, on behalf of the call `id`, and by no policy.
    pub(super) async fn observe(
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
