//! Reading, once, what a call is about, for the person who decides it and for its tool.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{Call, State};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::expression::Bindings;
use effectgate_core::json;
use effectgate_core::ledger::{Actor, Draft, InitialState, Intent, Requirements};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_store::Admission;
use serde_json::{Value, json};

use super::check::intent;
use super::context::{context, job, locate};
use super::internal_read::{bare_agent, internal_read, propose_internal_read};
use super::{view, wait};
use crate::ids;
use crate::node::Node;
use crate::request::CallRequest;
use crate::revision::Revision;
use crate::source::tool::{CatalogTool, Confirm};

const WHY: &str = "to confirm a call";

/// What the tool's `confirm` reads for this call; none if it has no `confirm`.
pub(crate) async fn confirm(
    node: &Node,
    revision: &Revision,
    tool: &CatalogTool,
    draft: &Draft,
    proposal: &Proposal,
) -> Result<Option<Value>, Error> {
    let fail = |why: &str| {
        error(Code::NotConfirmed, format!("what the call is about could not be read: {why}"))
    };
    if tool.traits.needs_confirmation || tool.traits.confirms_with_commits {
        let context = context(node, revision, tool, draft.id, proposal).await?;
        let scrubber = context.scrubber.clone();
        let read = tool.adapter.confirm(proposal, job(node, context)).await;
        let mut value = read.map_err(|why| fail(&scrubber.text(&why)))?;
        json::check(&value).map_err(|why| fail(&why.to_string()))?;
        scrubber.value(&mut value);
        return Ok(Some(value));
    }
    let Some(Confirm { tool: read, arguments }) = tool.confirm() else { return Ok(None) };
    let arguments =
        arguments.fill(json!({}), &Bindings::default().with("args", proposal.arguments()));
    let arguments = arguments.map_err(|_| fail("an argument that it needs is missing"))?;
    let agent = bare_agent(proposal.tenant(), proposal.agent());
    let session = draft.intent.session.as_deref();
    let proposed = propose_internal_read(revision, &agent, session, ids::call(), read, arguments);
    let (read, asked) = proposed.map_err(|why| fail(&why))?;
    let (state, result, error) = match locate(node, read, &asked).await? {
        Some(time) => read_elsewhere(node, draft, read, asked, time)
            .await
            .map(|call| (call.state, call.result, call.error))?,
        None => {
            let Outcome { ending, result, .. } =
                internal_read(node, revision, read, &asked, draft.id, WHY).await;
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

/// Has the node with the session's state make a read about the call `about`.
async fn read_elsewhere(
    node: &Node,
    about: &Draft,
    read: &CatalogTool,
    asked: Proposal,
    time: Duration,
) -> Result<Call, Error> {
    let request = CallRequest::new(&read.policy.name, Value::Null);
    let draft = Draft {
        id: asked.key(),
        // Under a key of its own, it joins no earlier read.
        intent: Intent {
            key: Some(asked.key().to_string()),
            session: about.intent.session.clone(),
            ..intent(read, &asked, &request, None)?
        },
        tool: request.tool,
        grounds: WHY.to_owned(),
        requirements: Requirements::default(),
        ..about.clone()
    };
    let (Admission::Stored(record) | Admission::Known(record) | Admission::Claimed(record, ..)) =
        node.store.admit(draft, Arc::new(asked), InitialState::HandedOver(time)).await?;
    view::show(node, wait::for_call(node, record, time, State::is_final).await, &Actor::Gate).await
}
