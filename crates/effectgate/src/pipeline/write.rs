//! From a decision to an outcome: credentials, connect, commit `sending`, write once, commit the rest.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, CallResult};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{
    Actor, AttemptToken, Continuation, Draft, InitialState, Read, Record,
};
use effectgate_core::outcome::{Outcome, postponed_result};
use effectgate_core::policy::Charge;
use effectgate_core::proposal::Proposal;
use effectgate_core::tool::Effect;
use effectgate_egress::Listener;
use effectgate_load::{self as load, boxed, carry, heavy};
use effectgate_store::{Admission, Claim, Lease, crash_point};
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::check::Checked;
use super::confirm::confirm;
use super::context::{context, entropy, job, locate};
use super::continuation::continuation_to_call;
use super::route::History;
use super::{Pipeline, observe, retries};
use crate::auth::principal::Principal;
use crate::node::Node;
use crate::node::permits::Permit;
use crate::source::adapter::{Job, Prepared};
use crate::source::tool::CatalogTool;

/// The pause between tries at recording an outcome.
const SETTLE_PAUSE: Duration = Duration::from_millis(250);

/// How often the claimer looks whether its call has been cancelled, should no word of that reach it.
const INTERRUPTION_POLL: Duration = Duration::from_secs(1);

/// The most bytes of attachments that one agent's held calls keep in the database.
const MAX_ATTACHED_BYTES: u64 = 2 << 30;

/// A decided call, with all that sending it takes.
#[derive(Clone)]
pub(crate) struct Dispatch {
    pub(crate) principal: Principal,
    pub(crate) tool: Arc<CatalogTool>,
    pub(crate) proposal: Arc<Proposal>,
    /// What its tool's `confirm` has read.
    pub(crate) confirmation: Option<Value>,
    /// See [`Job::extra_params`].
    pub(crate) extra_params: Map<String, Value>,
    /// What it takes from budgets even though it is approved.
    pub(crate) caps: Vec<Charge>,
    pub(crate) history: History,
    /// Who gets its reply as it comes, if that is a stream.
    pub(crate) listener: Option<Listener>,
}

impl Dispatch {
    pub(crate) fn new(Checked { principal, tool, proposal, .. }: Checked<'_>) -> Self {
        Self {
            principal: principal.clone(),
            tool: Arc::clone(tool),
            proposal,
            confirmation: None,
            extra_params: Map::new(),
            caps: Vec::new(),
            history: History::Clear,
            listener: None,
        }
    }

    async fn confirm(&self, node: &Node, draft: &Draft) -> Result<Option<Value>, Error> {
        boxed(|| confirm(node, &self.principal.revision, &self.tool, draft, &self.proposal)).await
    }

    /// Fetches the credential and connects, which has no effect. `allowance` is how large the reply may be.
    async fn prepare(
        &self,
        node: &Node,
        id: CallId,
        allowance: Option<u64>,
    ) -> Result<Ready<'_>, Error> {
        crash_point("before connecting");
        let Self { principal, tool, proposal, .. } = self;
        let mut context = context(node, &principal.revision, tool, id, proposal).await?;
        let stop = CancellationToken::new();
        context.entropy = entropy(tool, &context.vault)?;
        context.allowance = allowance;
        context.listener.clone_from(&self.listener);
        context.cutoff = stop.clone();
        let job = Job {
            confirmation: self.confirmation.clone(),
            extra_params: self.extra_params.clone(),
            profile: principal.agent.profile.clone(),
            attempt: principal.attempt.as_ref().map(AttemptToken::of_run),
            ..job(node, context)
        };
        let prepared = tool.adapter.prepare(proposal, job).await?;
        crash_point("after connecting");
        Ok(Ready { dispatch: self, prepared, stop })
    }
}

/// A call that lacks only its claim.
struct Ready<'a> {
    dispatch: &'a Dispatch,
    prepared: Box<dyn Prepared + 'a>,
    /// Tells its tool to stop.
    stop: CancellationToken,
}

/// What became of a call that was to be stored.
pub(super) enum Sent {
    /// This request sent it.
    Now(Record, Option<CallResult>),
    /// It could not connect, or under the lock it was a retry or needed a person.
    Not(Admission),
}

impl Pipeline {
    /// Sends an allowed call, or stores it for the node that has `elsewhere` to claim it.
    pub(super) async fn send(
        &self,
        mut dispatch: Dispatch,
        mut draft: Draft,
        elsewhere: Option<Duration>,
        permit: Permit,
    ) -> Result<Sent, Error> {
        let node = &self.node;
        if dispatch.tool.traits.needs_confirmation {
            dispatch.confirmation = dispatch.confirm(node, &draft).await?;
        }
        // Under the lock it may lose a race for a grant or a budget. A held call has more to store.
        let has_more =
            dispatch.tool.confirms_when_held() || dispatch.proposal.attachment().is_some();
        let to_hold = has_more.then(|| Box::new((dispatch.clone(), draft.clone())));
        draft.requirements.is_unconfirmed = to_hold.is_some();
        let sent = match elsewhere {
            Some(time) => node
                .store
                .admit(draft, dispatch.proposal, InitialState::HandedOver(time))
                .await
                .map(Sent::Not),
            None => send_in_own_task(node, dispatch, draft, permit).await,
        };
        match (sent, to_hold.map(|it| *it)) {
            (Err(refusal), Some((dispatch, draft))) if refusal.code == Code::NotConfirmed => {
                let permit = self.permit(&draft.intent.tenant)?;
                boxed(|| hold(node, dispatch, draft, permit)).await
            }
            (sent, _) => sent,
        }
    }

    /// Tries once to send a stored call that is approved. An error is what kept it from being sent.
    pub(crate) async fn send_approved(
        &self,
        mut dispatch: Dispatch,
        call: &Record,
    ) -> Result<(), Error> {
        let node = &self.node;
        dispatch.listener = self.listeners.lock().get(&call.id).cloned();
        let Dispatch { principal: Principal { revision, .. }, proposal, caps, .. } = &dispatch;
        let allowance = call.step.as_ref().and_then(|step| step.allowance);
        let ready = dispatch.prepare(node, call.id, allowance).await?;
        let approvers = revision.approvers_of(&call.tenant);
        let (proposal, caps) = (Arc::clone(proposal), caps.clone());
        let claiming =
            node.store.take(call.id, proposal, revision.digest, approvers, node.lease(), caps);
        let (claim, lease) = claiming.await?;
        send_claimed(node, ready, claim, lease, || false).await;
        Ok(())
    }
}

/// Stores a call for a person to decide, with its confirmation.
pub(super) async fn hold(
    node: &Node,
    dispatch: Dispatch,
    draft: Draft,
    _permit: Permit,
) -> Result<Sent, Error> {
    require_room(node, &dispatch.proposal).await?;
    let confirmation = dispatch.confirm(node, &draft).await?;
    node.store
        .admit_confirmed(draft, dispatch.proposal, confirmation.as_ref(), InitialState::Held)
        .await
        .map(Sent::Not)
}

/// Refuses a call whose attachment would take its agent over [`MAX_ATTACHED_BYTES`].
async fn require_room(node: &Node, proposal: &Proposal) -> Result<(), Error> {
    let Some(attachment) = proposal.attachment() else { return Ok(()) };
    let stored = node.store.attached_bytes(proposal.tenant(), proposal.agent()).await?;
    if stored + attachment.contents()?.len() as u64 <= MAX_ATTACHED_BYTES {
        return Ok(());
    }
    let message =
        format!("this agent's held calls already keep nearly {} GiB", MAX_ATTACHED_BYTES >> 30);
    Err(with_hint(
        Code::TooLarge,
        message,
        "Nothing was held. Try again once a person has decided some of them.",
    ))
}

/// A caller that hangs up must not interrupt a call, so the call gets a task of its own.
async fn send_in_own_task(
    node: &Arc<Node>,
    dispatch: Dispatch,
    draft: Draft,
    permit: Permit,
) -> Result<Sent, Error> {
    let (own, waiting) = (Arc::clone(node), Arc::new(()));
    let caller = Arc::downgrade(&waiting);
    let sending = boxed(|| async move {
        let _permit = permit;
        claim_and_send(&own, &dispatch, draft, || caller.strong_count() == 0).await
    });
    node.tasks.spawn(carry(sending).in_current_span()).await.unwrap_or_else(|_| {
        let hint =
            "It may have been sent. Repeat the same request, which gets the call if there is one.";
        Err(with_hint(Code::Unavailable, "the gate was interrupted", hint))
    })
}

/// Connects, commits the call as `sending`, and sends it if that commit gives a claim.
async fn claim_and_send(
    node: &Arc<Node>,
    dispatch: &Dispatch,
    draft: Draft,
    has_hung_up: impl Fn() -> bool,
) -> Result<Sent, Error> {
    let Dispatch { tool, proposal, confirmation, history, .. } = dispatch;
    // Both go on together. A `prepare` that was paused could hold the reader that the look waits for.
    let ready = tokio::select! {
        biased;
        ready = dispatch.prepare(node, draft.id, None) => ready,
        Some(earlier) = retries::look_if_slow(node, &draft.intent), if *history == History::Unseen => {
            return Ok(Sent::Not(Admission::Known(earlier)));
        }
    };
    let (initial_state, ready) = match ready {
        Ok(ready) => (InitialState::Claimed(node.lease()), Some(ready)),
        Err(cause) => {
            // Another node may have won a race to make the session's state.
            let elsewhere = locate(node, tool, proposal).await.ok().flatten();
            (elsewhere.map_or(InitialState::Failed(cause), InitialState::HandedOver), None)
        }
    };
    let admission = node
        .store
        .admit_confirmed(draft, Arc::clone(proposal), confirmation.as_ref(), initial_state)
        .await?;
    Ok(match (admission, ready) {
        (Admission::Claimed(sending, claim, lease), Some(ready)) => {
            // What has not been committed is not reported.
            let (record, result) = send_claimed(node, ready, claim, lease, has_hung_up)
                .await
                .unwrap_or((sending, None));
            Sent::Now(record, result)
        }
        (other, _) => Sent::Not(other),
    })
}

/// Spends the claim, and gives the outcome if that could be committed at the first try.
async fn send_claimed(
    node: &Arc<Node>,
    Ready { dispatch, prepared, stop }: Ready<'_>,
    claim: Claim,
    lease: Lease,
    has_hung_up: impl Fn() -> bool,
) -> Option<(Record, Option<CallResult>)> {
    crash_point("before sending");
    let (id, Dispatch { principal, tool, proposal, .. }) = (claim.id(), dispatch);
    // In a task of its own, since heavy work on the reply holds this one up.
    let _renewing =
        AbortOnDropHandle::new(tokio::spawn(keep_renewing(Arc::clone(node), lease.clone())));
    let _owed = load::owe_reply();
    let stopping = async {
        tokio::select! {
            () = node.cutoff.cancelled() => {}
            () = interruption(node, id), if tool.traits.is_interruptible => {}
        }
        stop.cancel();
        std::future::pending().await
    };
    let exchange = observe::exchange(node, tool, id, prepared.execute(claim));
    let outcome = tokio::select! {
        biased;
        outcome = exchange => outcome,
        never = stopping => never,
    };
    let mut outcome = heavy(|| {
        principal.revision.catalog.finish(tool, &principal.agent.policy, proposal, outcome)
    })
    .await;
    crash_point("after sending");
    let is_write = proposal.effect() == Effect::Write;
    outcome.ending.is_unheard = is_write && has_hung_up();
    let continuation = continuation_to_call(node, tool, proposal, outcome.input_request.as_ref());
    match node.store.settle(&lease, &outcome, continuation.clone()).await {
        Ok(record) if load::was_short() => Some((record, outcome.result.map(postponed))),
        Ok(record) => Some((record, outcome.result)),
        Err(error) => {
            tracing::warn!(%error, "an outcome cannot be recorded yet");
            outcome.ending.is_unheard = is_write;
            node.tasks.spawn(carry(keep_settling(Arc::clone(node), lease, outcome, continuation)));
            None
        }
    }
}

async fn keep_renewing(node: Arc<Node>, lease: Lease) {
    loop {
        sleep(node.lease() / 2).await;
        // If this fails the call turns `unknown` for a while, and our report still settles it.
        let _ = node.store.renew(&lease).await;
    }
}

/// Returns once a call that is being sent has been cancelled, on whichever node.
async fn interruption(node: &Node, id: CallId) {
    let mut watch = node.store.watch(id);
    loop {
        let _ = timeout(INTERRUPTION_POLL, watch.changed()).await;
        if let Ok(Ok(Record { is_interrupted: true, .. })) =
            node.store.query(Read { id, by: Actor::Gate }).await
        {
            return;
        }
    }
}

/// Nobody else knows this outcome, so it is offered until it lands.
async fn keep_settling(
    node: Arc<Node>,
    lease: Lease,
    outcome: Outcome,
    continuation: Option<Continuation>,
) {
    while node
        .store
        .settle(&lease, &outcome, continuation.clone())
        .await
        .is_err_and(|error| error.code == Code::Unavailable)
    {
        sleep(SETTLE_PAUSE).await;
    }
}

/// A stored result without its body, for which there was room only as far as the store.
fn postponed(whole: CallResult) -> CallResult {
    let mut result = postponed_result(whole.kind);
    (result.status, result.headers) = (whole.status, whole.headers);
    result
}
