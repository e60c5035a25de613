//! Showing stored calls.

use std::slice;

use effectgate_core::call::{
    self, Approval, Call, CallResult, Delivery, EarlierCall, ResultKind, State,
};
use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, FindRepeated, NoteShown, Record};
use effectgate_core::outcome::forgotten_result;
use effectgate_core::plan::PlanId;
use effectgate_core::policy::Origin;
use effectgate_core::shape::{self, Shape};
use effectgate_store::Input;

use super::{summary, wait};
use crate::auth::principal::Principal;
use crate::node::Node;
use crate::revision::AgentProfile;

/// The call with all that `viewer` may see of it.
pub(crate) async fn show(node: &Node, record: Record, viewer: &Actor) -> Result<Call, Error> {
    if let Some(step) = record.step.as_ref().filter(|_| record.state.is_final()) {
        // Whoever learns that a step has ended must find that the next has its turn.
        Box::pin(wait::advance_plan(node, step.place.id, &Actor::Gate)).await?;
    }
    if record.is_unheard && viewer.is_agent() {
        let noted = node.store.execute(NoteShown(record.id)).await;
        // A run's checkpoints rest on that note. Elsewhere a full disk must not hide a result.
        if record.run.is_some() {
            noted?;
        }
    }
    let kind = || {
        let revision = node.revision();
        let tool = revision.catalog.get(Some(&record.tenant), &record.tool);
        tool.map_or(ResultKind::Value, |tool| tool.traits.result_kind)
    };
    let result = match record.delivery == Delivery::ResponseReceived || record.resolution.is_some()
    {
        false => None,
        true if record.forgotten => Some(forgotten_result(kind())),
        true => node.store.result(record.id).await?,
    };
    let input = if viewer.is_agent() { None } else { node.store.input(record.id).await? };
    let earlier = repeated_by(node, slice::from_ref(&record), viewer).await?.pop().flatten();
    let mut call = show_to(node, viewer, record, input, earlier);
    call.result = result;
    Ok(call)
}

/// These calls without their results. One whose input takes over `max_bytes` is shown without that too.
pub(crate) async fn show_all(
    node: &Node,
    records: Vec<Record>,
    viewer: &Actor,
    max_bytes: u32,
) -> Result<Vec<Call>, Error> {
    let ids = records.iter().map(|record| record.id).filter(|_| !viewer.is_agent()).collect();
    let mut inputs = node.store.inputs(ids, max_bytes).await?.into_iter();
    let earlier = repeated_by(node, &records, viewer).await?;
    let shown = |(record, earlier)| show_to(node, viewer, record, inputs.next().flatten(), earlier);
    Ok(records.into_iter().zip(earlier).map(shown).collect())
}

/// These calls as a list has them, with no review, arguments or result.
pub(crate) async fn outline_all(
    node: &Node,
    records: Vec<Record>,
    viewer: &Actor,
) -> Result<Vec<Call>, Error> {
    let earlier = repeated_by(node, &records, viewer).await?;
    Ok(records.into_iter().zip(earlier).map(|(call, it)| outline(node, call, it)).collect())
}

/// For each of these calls, the identical call that it repeats, as that stands now.
pub(crate) async fn repeated_by(
    node: &Node,
    records: &[Record],
    viewer: &Actor,
) -> Result<Vec<Option<EarlierCall>>, Error> {
    // An agent decides nothing, so its ordinary held calls are spared the read.
    let may_repeat =
        |call: &Record| call.repeats().is_some() || (call.is_pending_write() && !viewer.is_agent());
    if !records.iter().any(may_repeat) {
        return Ok(vec![None; records.len()]);
    }
    Box::pin(node.store.query(FindRepeated(records.to_vec()))).await
}

fn outline(node: &Node, record: Record, earlier: Option<EarlierCall>) -> Call {
    let mut call = with_result(node, record, None);
    if let Some(approval) = &mut call.approval {
        approval.repeats = earlier;
    }
    call
}

fn show_to(
    node: &Node,
    viewer: &Actor,
    record: Record,
    input: Option<Input>,
    earlier: Option<EarlierCall>,
) -> Call {
    let review = (!viewer.is_agent()).then(|| {
        // A draft may give the tool another host or title than the call has.
        let revision = node.db_snapshot().was_active.then(|| node.revision());
        summary::review(revision.as_deref(), &record, earlier.as_ref())
    });
    let mut call = outline(node, record, earlier);
    call.review = review;
    if let Some((Input { arguments, request, confirmation, .. }, review)) =
        input.zip(call.review.as_mut())
    {
        (call.arguments, call.request, review.confirmation) =
            (Some(arguments), request, confirmation);
    }
    call
}

/// The call with this result, and without reading anything more.
pub(crate) fn with_result(node: &Node, record: Record, result: Option<CallResult>) -> Call {
    let mut call = call::from_record(record, |record| link(node, record));
    call.result = result;
    if let Some(approval) = call.approval.as_mut().filter(|_| call.state == State::Pending) {
        note_shortfall(node, &call.tenant, approval);
    }
    call
}

fn link(node: &Node, record: &Record) -> String {
    match &record.step {
        Some(step) => plan_link(node, step.place.id),
        None => format!("{}/calls/{}", node.public_url(), record.id),
    }
}

/// Cuts a call's result to what was asked for, and to what its reader can take.
pub(crate) fn shape(call: &mut Call, shape: &Shape, agent: Option<&AgentProfile>, origin: Origin) {
    let Call { id, state, result: Some(result), .. } = call else { return };
    let max_bytes = agent.and_then(|agent| agent.max_result_bytes(origin, result.kind));
    // Fields and pages are meant for a success, and would only hide why this was none.
    let shape = if *state == State::Succeeded { shape } else { &Shape::default() };
    shape::apply(result, shape, max_bytes, || match origin {
        Origin::Mcp => format!(r#"call gate_wait for "call_id":"{id}""#),
        Origin::Rest | Origin::Proxy => format!("GET /v1/calls/{id}"),
        Origin::Cli => format!("run `effectgate show {id}`"),
        _ => format!("fetch {id}"),
    });
}

/// Says on a pending call's or plan's `approval` why its tenant's approvers cannot give it, if so.
pub(crate) fn note_shortfall(node: &Node, tenant: &str, approval: &mut Approval) {
    if approval.quorums.is_empty() {
        return;
    }
    let (approvers, snapshot) = (node.revision().approvers_of(tenant), node.db_snapshot());
    let roster = approvers.roster(&snapshot.directory, snapshot.time);
    approval.shortfall =
        approval.quorums.iter().find_map(|quorum| roster.shortfall(quorum, &approval.votes));
}

pub(crate) fn plan_link(node: &Node, id: PlanId) -> String {
    format!("{}/plans/{id}", node.public_url())
}

/// [`shape`], for the agent that has made the call.
pub(super) fn shape_for(principal: &Principal, call: &mut Call, asked: &Shape) {
    shape(call, asked, Some(&principal.agent), principal.interface);
}
