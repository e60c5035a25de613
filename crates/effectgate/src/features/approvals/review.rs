//! Checking the calls that have not been sent against a revision.

use effectgate_core::proposal::Attachment;
use std::sync::Arc;

use effectgate_core::call::{CallId, State};
use effectgate_core::error::Error;
use effectgate_core::ledger::{CancelStale, Hold, PlanQuorums, Record};
use effectgate_core::plan::PlanId;
use effectgate_load::metered;
use effectgate_store::{Filter, Input};
use jiff::Timestamp;
use serde::Serialize;

use crate::auth::principal::Principal;
use crate::node::Node;
use crate::pipeline::check::{Checked, Given, resolve};
use crate::pipeline::decide::Decided;
use crate::pipeline::write::Dispatch;
use crate::revision::Revision;

/// How many unsent calls are loaded at a time for review.
const REVIEW_PAGE: usize = 256;

/// Checks an unsent call against `revision`, and gives what would be sent. It gives nothing for a call that no
/// longer stands, which it cancels, nor for a call whose tool is a Rust closure in some other program.
pub(super) async fn review(
    node: &Node,
    revision: &Arc<Revision>,
    record: &Record,
    purpose: Purpose,
) -> Result<Option<Box<Dispatch>>, Error> {
    let reason = match rebuild_stored(node, revision, record, purpose).await? {
        None => return Ok(None),
        Some(Ok(dispatch)) => return Ok(Some(dispatch)),
        Some(Err(reason)) => reason,
    };
    let cancel = CancelStale {
        id: record.id,
        revision: revision.digest,
        pins_version: revision.catalog.pins_version,
        reason,
    };
    node.store.execute(cancel).await??;
    Ok(None)
}

/// Says whether every unsent call that `filter` finds could be reviewed. One that could not must not
/// stop the gate, and is reviewed anyway before it is sent.
pub(crate) async fn review_unsent(node: &Node, revision: &Arc<Revision>, filter: Filter) -> bool {
    let (mut unsent, mut complete) = (Unsent::new(filter), true);
    while let Ok(page) = unsent.next_page(node).await {
        if page.is_empty() {
            return complete;
        }
        for record in &page {
            if let Err(error) = review(node, revision, record, Purpose::Checking).await {
                tracing::warn!(call = %record.id, %error, "cannot check a held call against the configuration");
                complete = false;
            }
        }
    }
    false
}

/// The unsent calls that a review against `revision` would cancel.
pub(crate) async fn cancellations(
    node: &Node,
    revision: &Arc<Revision>,
) -> Result<Vec<Cancellation>, Error> {
    let (mut unsent, mut found) = (Unsent::new(Filter::default()), Vec::new());
    loop {
        let page = unsent.next_page(node).await?;
        if page.is_empty() {
            return Ok(found);
        }
        let snapshot = node.refresh().await;
        for record in page {
            let approvers = revision.approvers_of(&record.tenant);
            let record = record.recounted(approvers.roster(&snapshot.directory, snapshot.time));
            // As in a review, a call that cannot be read must not stand in the way of a new policy.
            match rebuild_stored(node, revision, &record, Purpose::Checking).await {
                Ok(Some(Err(reason))) => {
                    let Record { id, tenant, agent, tool, step, .. } = record;
                    let plan = step.map(|step| step.place.id);
                    found.push(Cancellation { id, tenant, agent, tool, plan, reason });
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(call = %record.id, %error, "cannot tell whether a held call would be cancelled");
                }
            }
        }
    }
}

/// What would be sent for `record` under `revision`, or why nothing would; none if its tool is foreign.
async fn rebuild_stored(
    node: &Node,
    revision: &Arc<Revision>,
    record: &Record,
    purpose: Purpose,
) -> Result<Option<Result<Box<Dispatch>, &'static str>>, Error> {
    if record.source.is_none() && revision.catalog.get(None, &record.tool).is_none() {
        return Ok(None);
    }
    let Input { mut arguments, confirmation, attachment, extra_params, .. } =
        node.store.input(record.id).await?.unwrap_or_default();
    let attachment = match (attachment, purpose) {
        (Some(_), Purpose::Sending) => node.store.attachment(record.id).await?,
        (digest, _) => digest.map(Attachment::unloaded),
    };
    let whole = |dispatch| Box::new(Dispatch { confirmation, extra_params, ..dispatch });
    let rebuilt = metered(|is_trial| {
        let arguments = if is_trial { arguments.clone() } else { arguments.take() };
        rebuild(revision, record, Given { arguments, attachment: attachment.clone() })
    });
    Ok(Some(rebuilt.await.map(whole)))
}

/// Why a stored call is rebuilt. Only sending takes the contents of its attachment, which may be large.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Checking,
    Sending,
}

/// Pages through the pending calls that a filter finds, and then through the approved ones. A step of a
/// plan comes with the plan's quorums.
struct Unsent(Filter);

impl Unsent {
    fn new(filter: Filter) -> Self {
        Self(Filter { state: Some(State::Pending), ..filter })
    }

    /// The page after the last call is empty.
    async fn next_page(&mut self, node: &Node) -> Result<Vec<Record>, Error> {
        let Self(filter) = self;
        let mut page = node.store.list(filter.clone(), REVIEW_PAGE).await?;
        if page.is_empty() && filter.state == Some(State::Pending) {
            (filter.state, filter.before) = (Some(State::Ready), None);
            page = node.store.list(filter.clone(), REVIEW_PAGE).await?;
        }
        filter.before = page.last().map(|last| last.id).or(filter.before);
        for record in &mut page {
            if let (Some(step), Some(hold)) = (&record.step, &mut record.hold) {
                hold.quorums = node.store.query(PlanQuorums(step.place.id)).await?;
            }
        }
        Ok(page)
    }
}

/// The proposal that `record` was made from, if `revision` makes the very same one and does not deny it.
fn rebuild(
    revision: &Arc<Revision>,
    record: &Record,
    stored: Given,
) -> Result<Dispatch, &'static str> {
    let principal = Principal::of_call(revision, record).ok_or("the agent no longer exists")?;
    let tool = resolve(&principal, &record.tool).map_err(|_| "the tool no longer exists")?;
    if tool.policy.is_withheld {
        return Err("its server has changed the tool since the call was held");
    }
    let checked =
        Checked::again(&principal, tool, record.session.as_deref(), stored, record.key).ok();
    let checked = checked
        .filter(|it| it.proposal.digest() == record.digest)
        .ok_or("the tool's schema, URL or credential is no longer what the call was held with")?;
    let decided = Decided::at(checked, Timestamp::now());
    decided.require_permitted().map_err(|_| "the call is now denied")?;
    let Decided { checked, ruling } = decided;
    let quorums = &ruling.conditions.quorums;
    let has_approvers = |hold: &Hold| match record.state {
        State::Ready => hold.meets(quorums),
        _ => hold.can_meet(quorums, &revision.rules, &revision.approvers_of(&record.tenant)),
    };
    if !record.hold.as_ref().is_none_or(has_approvers) {
        return Err("the call now needs other approvers than it was held for");
    }
    // One that was handed over has paid already, and one that continues another has been paid for by that.
    let is_unpaid = record.thread.follows.is_none() && !record.is_handed_over;
    let caps =
        ruling.conditions.charges.into_iter().filter(|it| is_unpaid && it.is_a_cap()).collect();
    Ok(Dispatch { caps, ..Dispatch::new(checked) })
}

/// An unsent call that a configuration changes or denies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cancellation {
    /// The call.
    pub id: CallId,
    /// Its agent's tenant.
    pub tenant: String,
    /// Its agent.
    pub agent: String,
    /// Its tool.
    pub tool: String,
    /// The plan that it is a step of.
    pub plan: Option<PlanId>,
    /// Why it does not stand.
    pub reason: &'static str,
}
