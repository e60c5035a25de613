//! From a decision to an outcome: credentials, connect, commit `sending`, write once, commit the rest.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, CallResult};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{
    Actor, Draft, Entrance, Intent, Pass, Read, Recognise, Recognition, Record, Sequel,
};
use effectgate_core::outcome::{Outcome, postponed_result};
use effectgate_core::policy::{Agent, Charge};
use effectgate_core::proposal::Proposal;
use effectgate_core::tool::Effect;
use effectgate_egress::Listener;
use effectgate_load::{self as load, Account, carry, heavy, within};
use effectgate_store::{Admission, Claim, Lease, crash_point};
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Engine;
use super::context::entropy;
use super::review::Validity;
use super::room::Room;
use crate::adapter::{Job, Prepared};
use crate::catalog::Entry;
use crate::revision::Revision;

/// The pause between tries at recording an outcome.
const SETTLE_PAUSE: Duration = Duration::from_millis(250);

/// How often the claimer looks whether its call has been cancelled, should no word of that reach it.
const INTERRUPTION_POLL: Duration = Duration::from_secs(1);

/// A retry waits no longer than this for a credential or a connection, since its call may end meanwhile, and it
/// would then count as new. It is about as long as a wait for the writer.
const RETRY_PATIENCE: Duration = Duration::from_millis(10);

/// A decided call, with all that sending it takes.
pub(super) struct Errand {
    pub(super) revision: Arc<Revision>,
    pub(super) agent: Agent,
    /// See [`Job::profile`].
    pub(super) profile: Option<String>,
    /// See [`Job::pass`].
    pub(super) pass: Option<Pass>,
    pub(super) tool: Arc<Entry>,
    pub(super) proposal: Arc<Proposal>,
    /// What its tool's `confirm` has read.
    pub(super) confirmation: Option<Value>,
    /// See [`Job::continuation`].
    pub(super) continuation: Map<String, Value>,
    /// What it takes from budgets even though it is approved.
    pub(super) caps: Vec<Charge>,
    /// Nobody has looked for an earlier call that would answer it.
    pub(super) may_be_retry: bool,
    /// Who gets its reply as it comes, if that is a stream.
    pub(super) listener: Option<Listener>,
    /// Tells its tool to stop.
    pub(super) stop: CancellationToken,
    /// Cancelled once the request that made the call has gone away.
    pub(super) hung_up: CancellationToken,
}

impl Errand {
    pub(super) fn new(
        revision: &Arc<Revision>,
        agent: &Agent,
        tool: &Arc<Entry>,
        proposal: Arc<Proposal>,
    ) -> Self {
        Self {
            revision: Arc::clone(revision),
            agent: agent.clone(),
            profile: None,
            pass: None,
            tool: Arc::clone(tool),
            proposal,
            confirmation: None,
            continuation: Map::new(),
            stop: CancellationToken::new(),
            hung_up: CancellationToken::new(),
            caps: Vec::new(),
            may_be_retry: false,
            listener: None,
        }
    }

    /// `allowance` is how large its reply may be.
    async fn prepare(
        &self,
        engine: &Engine,
        id: CallId,
        allowance: Option<u64>,
    ) -> Result<Box<dyn Prepared + '_>, Error> {
        crash_point("before connecting");
        let Self { revision, tool, proposal, listener, .. } = self;
        let mut context = engine.context(revision, tool, id, proposal).await?;
        context.entropy = entropy(tool, &context.vault)?;
        (context.allowance, context.listener) = (allowance, listener.clone());
        context.cutoff = self.stop.clone();
        let (confirmation, continuation) = (self.confirmation.clone(), self.continuation.clone());
        tool.adapter
            .prepare(
                proposal,
                Job {
                    confirmation,
                    continuation,
                    profile: self.profile.clone(),
                    pass: self.pass.clone(),
                    ..engine.job(context)
                },
            )
            .await
            .inspect(|_| crash_point("after connecting"))
    }

    fn finish(&self, outcome: Outcome) -> Outcome {
        self.revision.catalog.finish(&self.tool, &self.agent, &self.proposal, outcome)
    }
}

/// What became of an allowed call.
pub(super) enum Sent {
    /// This request sent it.
    Now(Record, Option<CallResult>),
    /// It could not connect, or under the lock it was a retry or needed a person.
    Not(Admission),
}

impl Engine {
    /// Sends a call that `goes` with nobody asked, and holds any other. See [`Engine::handover`].
    pub(super) async fn send_or_hold(
        self: &Arc<Self>,
        mut errand: Errand,
        mut draft: Draft,
        goes: bool,
        handover: Option<Duration>,
        mut room: Room,
    ) -> Result<Sent, Error> {
        let (revision, tool) = (Arc::clone(&errand.revision), Arc::clone(&errand.tool));
        let proposal = Arc::clone(&errand.proposal);
        let confirm =
            async |draft: &Draft| Box::pin(self.confirm(&revision, &tool, draft, &proposal)).await;
        if goes {
            if tool.adapter.needs_confirmation() {
                errand.confirmation = confirm(&draft).await?;
            }
            // Under the lock it may lose a race for a grant or a budget, and need a person after all.
            draft.standing.is_unconfirmed = tool.confirm().is_some();
            let spare = draft.standing.is_unconfirmed.then(|| draft.clone());
            draft = match (self.send_or_hand_over(errand, draft, handover, room).await, spare) {
                (Err(error), Some(spare)) if error.code == Code::NotConfirmed => spare,
                (sent, _) => return sent,
            };
            (draft.standing.is_unconfirmed, room) = (false, self.make_room(&draft.intent.tenant)?);
        }
        let (_room, confirmation) = (room, confirm(&draft).await?);
        self.store
            .admit_confirmed(draft, proposal, confirmation.as_ref(), Entrance::Held)
            .await
            .map(Sent::Not)
    }

    async fn send_or_hand_over(
        self: &Arc<Self>,
        errand: Errand,
        draft: Draft,
        handover: Option<Duration>,
        room: Room,
    ) -> Result<Sent, Error> {
        match handover {
            Some(time) => self
                .store
                .admit(draft, errand.proposal, Entrance::HandedOver(time))
                .await
                .map(Sent::Not),
            None => self.send_allowed(errand, draft, room).await,
        }
    }

    /// Sends an allowed call, in a task of its own that a caller cannot interrupt by hanging up.
    async fn send_allowed(
        self: &Arc<Self>,
        errand: Errand,
        draft: Draft,
        room: Room,
    ) -> Result<Sent, Error> {
        let engine = Arc::clone(self);
        let _waiting = errand.hung_up.clone().drop_guard();
        let sending = async move {
            let (_room, proposal) = (room, Arc::clone(&errand.proposal));
            // Both go on together. A `prepare` that was paused could hold the reader that the look waits for.
            let prepared = tokio::select! {
                biased;
                prepared = errand.prepare(&engine, draft.id, None) => prepared,
                Some(record) = engine.look_belatedly(&draft.intent), if errand.may_be_retry => {
                    return Ok(Sent::Not(Admission::Known(record)));
                }
            };
            let admit = |entrance| {
                engine.store.admit_confirmed(
                    draft,
                    proposal,
                    errand.confirmation.as_ref(),
                    entrance,
                )
            };
            let prepared = match prepared {
                Ok(prepared) => prepared,
                Err(cause) => {
                    // Another node may have won a race to make its sandbox.
                    let handover = engine.handover(&errand.tool, &errand.proposal).await;
                    let entrance = handover
                        .ok()
                        .flatten()
                        .map_or(Entrance::Failed(cause), Entrance::HandedOver);
                    return admit(entrance).await.map(Sent::Not);
                }
            };
            match admit(Entrance::Claimed(engine.lease())).await? {
                Admission::Claimed(sending, claim, lease) => {
                    Ok(match engine.carry_out(&errand, prepared, claim, lease).await {
                        Some((record, result)) => Sent::Now(record, result),
                        // What has not been committed is not reported.
                        None => Sent::Now(sending, None),
                    })
                }
                other => Ok(Sent::Not(other)),
            }
        };
        self.tasks.spawn(carry(sending).in_current_span()).await.unwrap_or_else(|_| {
            let hint = "It may have been sent. Repeat the same request, which gets the call if there is one.";
            Err(with_hint(Code::Unavailable, "the gate was interrupted", hint))
        })
    }

    /// The call that a request repeats, once [`RETRY_PATIENCE`] is over. Any refusal is left to the commit.
    async fn look_belatedly(&self, intent: &Intent) -> Option<Record> {
        sleep(RETRY_PATIENCE).await;
        match self.store.query(Recognise(intent.clone())).await {
            Ok(Ok(Recognition::Known(record))) => Some(*record),
            _ => None,
        }
    }

    /// Tries once to send an approved call. An error is what kept it from being sent.
    pub(super) async fn send_approved(self: &Arc<Self>, record: &Record) -> Result<(), Error> {
        let agent = Actor::Agent { tenant: record.tenant.clone(), name: record.agent.clone() };
        within(Account::new(&agent), self.review_and_send(record)).await
    }

    async fn review_and_send(self: &Arc<Self>, record: &Record) -> Result<(), Error> {
        let _room = self.make_room(&record.tenant)?;
        let revision = self.current().await?;
        if self.recount_call(&revision, record).await? {
            return Ok(());
        }
        let mut errand = match self.review(&revision, record).await? {
            Validity::Valid(errand) => errand,
            Validity::Cancelled | Validity::Foreign => return Ok(()),
        };
        errand.listener = self.listeners.lock().get(&record.id).cloned();
        let allowance = record.step.as_ref().and_then(|step| step.allowance);
        let (prepared, proposal) =
            (errand.prepare(self, record.id, allowance).await?, Arc::clone(&errand.proposal));
        let approvers = revision.approvers_of(&record.tenant);
        let (claim, lease) = self
            .store
            .take(
                record.id,
                proposal,
                revision.digest,
                approvers,
                self.lease(),
                errand.caps.clone(),
            )
            .await?;
        self.carry_out(&errand, prepared, claim, lease).await;
        Ok(())
    }

    /// Spends the claim, and gives the outcome if that could be committed at the first try.
    async fn carry_out(
        self: &Arc<Self>,
        errand: &Errand,
        prepared: Box<dyn Prepared + '_>,
        claim: Claim,
        lease: Lease,
    ) -> Option<(Record, Option<CallResult>)> {
        crash_point("before sending");
        let id = claim.id();
        // In a task of its own, since heavy work on the reply holds this one up.
        let _renewing =
            AbortOnDropHandle::new(tokio::spawn(Arc::clone(self).keep_renewing(lease.clone())));
        let _owed = load::owe_reply();
        let stopping = async {
            tokio::select! {
                () = self.cutoff.cancelled() => {}
                () = self.interruption(id), if errand.tool.adapter.is_interruptible() => {}
            }
            errand.stop.cancel();
            std::future::pending().await
        };
        let exchange = self.observe_exchange(&errand.tool, id, prepared.execute(claim));
        let outcome = tokio::select! {
            biased;
            outcome = exchange => outcome,
            never = stopping => never,
        };
        let mut outcome = heavy(|| errand.finish(outcome)).await;
        crash_point("after sending");
        let is_write = errand.proposal.effect() == Effect::Write;
        outcome.ending.is_unheard = is_write && errand.hung_up.is_cancelled();
        let sequel = self.sequel_to_call(&errand.tool, &errand.proposal, outcome.demand.as_ref());
        match self.store.settle(&lease, &outcome, sequel.clone()).await {
            Ok(record) if load::was_short() => Some((record, outcome.result.map(postponed))),
            Ok(record) => Some((record, outcome.result)),
            Err(error) => {
                tracing::warn!(%error, "an outcome cannot be recorded yet");
                outcome.ending.is_unheard = is_write;
                self.tasks.spawn(carry(Arc::clone(self).keep_settling(lease, outcome, sequel)));
                None
            }
        }
    }

    async fn keep_renewing(self: Arc<Self>, lease: Lease) {
        loop {
            sleep(self.lease() / 2).await;
            // If this fails the call turns `unknown` for a while, and our report still settles it.
            let _ = self.store.renew(&lease).await;
        }
    }

    /// Returns once a call that is being sent has been cancelled, on whichever node.
    async fn interruption(&self, id: CallId) {
        let mut watch = self.store.watch(id);
        loop {
            let _ = timeout(INTERRUPTION_POLL, watch.changed()).await;
            if let Ok(Ok(Record { is_interrupted: true, .. })) =
                self.store.query(Read { id, by: Actor::Gate }).await
            {
                return;
            }
        }
    }

    /// Nobody else knows this outcome, so it is offered until it lands.
    async fn keep_settling(
        self: Arc<Self>,
        lease: Lease,
        outcome: Outcome,
        sequel: Option<Sequel>,
    ) {
        while self
            .store
            .settle(&lease, &outcome, sequel.clone())
            .await
            .is_err_and(|error| error.code == Code::Unavailable)
        {
            sleep(SETTLE_PAUSE).await;
        }
    }

    pub(super) fn lease(&self) -> Duration {
        self.revision.load().config.file.lease.0
    }
}

/// A stored result without its body, for which there was room only as far as the store.
fn postponed(whole: CallResult) -> CallResult {
    let mut result = postponed_result(whole.kind);
    (result.status, result.headers) = (whole.status, whole.headers);
    result
}
