//! The one sequence that every door shares, once a session has authenticated the caller and passed the
//! rate gate: resolve, normalise, validate, recognise, decide, and then refuse, hold or send.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{Call, CallId, ResultKind, State};
use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::ledger::{
    Action, Actor, AuditEntry, Draft, Intent, Pass, Recognise, Recognition, Record, Repeat,
};
use effectgate_core::outcome::{Outcome, postponed_result};
use effectgate_core::plan::Runner;
use effectgate_core::policy::{Decision, Ruling};
use effectgate_core::proposal::Proposal;
use effectgate_core::question::ASK;
use effectgate_core::schema::Fault;
use effectgate_core::shape;
use effectgate_core::tool::Effect;
use effectgate_egress::{Context, Listener};
use effectgate_load::{self as load, Part, heavy, metered};
use effectgate_store::Admission;
use jiff::Timestamp;

use super::Engine;
use super::caller::Caller;
use super::decide::{audit_entry, draft, intent};
use super::observe::name_tool;
use super::room::Room;
use super::send::{Errand, Sent};
use super::view::MAX_WAIT;
use crate::catalog::Entry;
use crate::ids;
use crate::request::CallRequest;

/// How long the request for a plan's step waits for it to be sent, at the least.
const STEP_WAIT: Duration = Duration::from_secs(30);

/// A request that has been resolved, normalised and validated.
#[derive(Clone)]
struct Checked<'a> {
    caller: Caller<'a>,
    tool: &'a Arc<Entry>,
    /// The id that its call will have, if it is a new one.
    id: CallId,
    proposal: Arc<Proposal>,
    intent: Intent,
    request: &'a CallRequest,
    listener: Option<Listener>,
}

/// What a look among the earlier calls has found in the way of a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Clear,
    /// It repeats a call that only a person may allow again.
    Barred,
    /// Nobody has looked, so it may still be a retry.
    Unseen,
}

impl Engine {
    /// The caller has passed [`Engine::admit_rate`].
    ///
    /// A future is as large as its largest branch, and is copied whole. So this one is boxed, and within it
    /// whatever an allowed read does not reach.
    pub(crate) fn invoke<'a>(
        self: &'a Arc<Self>,
        caller: Caller<'a>,
        request: CallRequest,
        listener: Option<Listener>,
    ) -> impl Future<Output = Result<Call, Error>> + 'a {
        let sequence =
            move |request, listener| Box::pin(self.run_sequence(caller, request, listener));
        async move {
            match caller.pass {
                Some(pass) => {
                    Box::pin(
                        self.between_checkpoints(pass, || {
                            sequence(request.clone(), listener.clone())
                        }),
                    )
                    .await
                }
                None => sequence(request, listener).await,
            }
        }
    }

    async fn run_sequence(
        self: &Arc<Self>,
        caller: Caller<'_>,
        mut request: CallRequest,
        listener: Option<Listener>,
    ) -> Result<Call, Error> {
        if request.tool == ASK {
            return Box::pin(self.ask(caller, request)).await;
        }
        let tool = caller.resolve(&request)?;
        name_tool(tool);
        caller.confine(tool, &mut request);
        let agent = &caller.agent.policy;
        let room = self.make_room(&agent.tenant)?;
        let id = ids::call();
        let proposal = Arc::new(caller.propose(tool, &mut request, id).await?.map_err(invalid)?);
        let request = &request;
        let mut intent = intent(tool, &proposal, request, caller.pass)?;
        if let Some(pass) = caller.pass
            && let Some(pass) = Box::pin(self.pass_for_sandbox(pass, tool, &proposal)).await?
        {
            intent.pass = Some(pass);
        }
        if tool.publishes_files() {
            Box::pin(self.supersede(caller, tool, &proposal, request, &mut intent)).await?;
        }
        let checked = Checked { caller, tool, id, proposal, intent, request, listener };

        // The commit that claims a write recognises retries anyway, so the plainest writes skip the look.
        if let Some(ruling) = self.allowed_outright(&checked).await {
            return match Box::pin(self.act(checked.clone(), ruling, Way::Unseen, room)).await {
                Err(failure) if failure.code == Code::Unavailable => {
                    Box::pin(self.look_after_failure(checked, failure)).await
                }
                outcome => outcome,
            };
        }
        let found = match self.may_be_stored(&checked) {
            true => self.store.query(Recognise(checked.intent.clone())).await??,
            false => Recognition::New { repeat: None, key: None },
        };
        self.replay_or_decide(checked, found, room).await
    }

    /// Makes up for the skipped look once the commit has failed, since a retry needs none to get its call.
    async fn look_after_failure(
        self: &Arc<Self>,
        checked: Checked<'_>,
        failure: Error,
    ) -> Result<Call, Error> {
        let Ok(room) = self.make_room(&checked.intent.tenant) else { return Err(failure) };
        let Ok(found) = self.store.query(Recognise(checked.intent.clone())).await else {
            return Err(failure);
        };
        match found? {
            // The commit landed after all, and this is no retry.
            Recognition::Known(record) if record.id == checked.id => Err(failure),
            Recognition::New { key: None, .. } => Err(failure),
            found => self.replay_or_decide(checked, found, room).await,
        }
    }

    /// A retry gets its call even if policy would now deny it.
    async fn replay_or_decide(
        self: &Arc<Self>,
        mut checked: Checked<'_>,
        found: Recognition,
        room: Room,
    ) -> Result<Call, Error> {
        let Checked { caller, tool, request, .. } = checked;
        let (repeat, key) = match found {
            Recognition::New { repeat, key } => (repeat, key),
            Recognition::Known(record) => {
                drop((room, checked.proposal));
                return Box::pin(self.answer(caller, *record, true, request, checked.listener))
                    .await;
            }
        };
        if let Some(key) = key {
            let (agent, arguments) = (&caller.agent.policy, checked.proposal.arguments());
            let session = request.session.as_deref();
            let again =
                metered(|_| tool.propose_again(agent, session, arguments.clone(), key)).await;
            checked.proposal = Arc::new(again.map_err(invalid)?);
        }
        if checked.proposal.effect() == Effect::Write && request.shape.offset > 0 {
            let hint = "Nothing was sent. Get further pages by the earlier call's id: on MCP, with gate_wait.";
            return Err(with_hint(
                Code::BadRequest,
                "`offset` asks for a later page, but this would be a new write",
                hint,
            ));
        }
        let ruling = self.decide(caller, tool, checked.proposal.arguments()).await;
        let way = if repeat.is_some_and(Repeat::needs_a_person) { Way::Barred } else { Way::Clear };
        self.act(checked, ruling, way, room).await
    }

    /// The ruling on a write that the policy alone allows, and for which getting ready is only connecting.
    async fn allowed_outright(
        &self,
        Checked { caller, tool, proposal, request, .. }: &Checked<'_>,
    ) -> Option<Ruling> {
        let is_plain = proposal.effect() == Effect::Write
            && proposal.request().is_some()
            && tool.confirm().is_none()
            && !tool.takes_secrets()
            && request.shape.offset == 0
            && request.approval_id.or(request.repeat_of).is_none()
            && caller.pass.is_none()
            && self.setup.hook.is_none();
        if !is_plain {
            return None;
        }
        let ruling = self.decide(*caller, tool, proposal.arguments()).await;
        (ruling.decision == Decision::Allow && ruling.conditions.charges.is_empty())
            .then_some(ruling)
    }

    /// Whether an earlier call could answer it. A plain read is not stored, and is looked for only as it is held.
    fn may_be_stored(&self, Checked { caller, intent, .. }: &Checked<'_>) -> bool {
        intent.effect == Effect::Write
            || intent.key.is_some()
            || intent.approval_id.is_some()
            || intent.plan.is_some()
            || intent.pass.is_some()
            || self.contact.borrow().has_plan(&caller.agent.policy)
    }

    /// Refuses, holds or sends a call.
    async fn act(
        self: &Arc<Self>,
        checked: Checked<'_>,
        ruling: Ruling,
        way: Way,
        room: Room,
    ) -> Result<Call, Error> {
        let Checked { caller, tool, id, proposal, intent, request, listener } = checked;
        let mut draft = draft(caller, tool, id, intent, request, &ruling);
        if let Err(refusal) = caller.abide_by(&ruling, tool) {
            return Err(Box::pin(self.deny(&draft, &ruling, refusal)).await);
        }
        if tool.takes_secrets() {
            self.vault_for(tool, &proposal).await?;
        }
        let handover = self.handover(tool, &proposal).await?;
        let goes = self.weigh(&mut draft, tool, proposal.arguments()).await;
        let goes = self.audited(&draft, goes).await? && way != Way::Barred;
        let is_free =
            ruling.decision == Decision::Allow && draft.standing.conditions.charges.is_empty();
        if goes
            && is_free
            && handover.is_none()
            && caller.pass.is_none()
            && proposal.effect() == Effect::Read
            && !tool.captures()
            && !tool.adapter.needs_confirmation()
        {
            return self.read(caller, tool, draft, &proposal, request, listener).await;
        }

        let mut errand = Errand::new(caller.revision, &caller.agent.policy, tool, proposal);
        (errand.listener, errand.profile) = (listener.clone(), draft.profile.clone());
        (errand.pass, errand.may_be_retry) = (caller.pass.map(Pass::of_run), way == Way::Unseen);
        let sent = Box::pin(self.send_or_hold(errand, draft.clone(), goes, handover, room)).await;
        let (record, replayed) = match self.audited(&draft, sent).await? {
            Sent::Now(record, result) if record.thread.followed_by.is_none() => {
                let mut call = self.show_with(record, result);
                heavy(|| caller.shape(&mut call, &request.shape)).await;
                return Ok(call);
            }
            Sent::Not(Admission::Known(record)) => (record, true),
            Sent::Now(record, _)
            | Sent::Not(Admission::Stored(record) | Admission::Claimed(record, ..)) => {
                (record, false)
            }
        };
        Box::pin(self.answer(caller, record, replayed, request, listener)).await
    }

    /// An allowed read costs no commit, unless it has more pages to be stored, or is to be continued.
    async fn read(
        &self,
        caller: Caller<'_>,
        tool: &Entry,
        draft: Draft,
        proposal: &Proposal,
        request: &CallRequest,
        listener: Option<Listener>,
    ) -> Result<Call, Error> {
        let shape = &request.shape;
        self.store
            .log_later(AuditEntry { call: Some(draft.id), ..audit_entry(&draft, Action::Read) })?;
        let record = draft.into_record(proposal.digest(), Timestamp::now());
        let outcome = match self.context(caller.revision, tool, record.id, proposal).await {
            Ok(context) => {
                let reading =
                    tool.adapter.read(proposal, self.job(Context { listener, ..context }));
                self.observe_exchange(tool, record.id, reading).await
            }
            Err(error) => Outcome::not_sent(error),
        };
        if load::was_short() {
            return Err(load::shortage());
        }
        let finish =
            || caller.revision.catalog.finish(tool, &caller.agent.policy, proposal, outcome);
        let Outcome { ending, result, demand, .. } = heavy(finish).await;
        let record = Record {
            state: ending.state,
            delivery: ending.delivery,
            error: ending.error,
            ..record
        };

        if let Some(sequel) = self.sequel_to_call(tool, proposal, demand.as_ref()) {
            let record = Box::pin(self.store.keep(record, proposal, None, Some(sequel))).await?;
            self.nudge.notify_one();
            return Box::pin(self.answer(caller, record, false, request, None)).await;
        }
        let max_bytes = caller.agent.max_result_bytes(caller.origin, tool.adapter.result_kind());
        let cut = || {
            let whole = result.as_ref().filter(|it| !shape::leaves_whole(it, shape, max_bytes))?;
            let mut call = self.show_with(record.clone(), Some(whole.clone()));
            caller.shape(&mut call, shape);
            Some((call, whole))
        };
        let Some((mut call, whole)) = heavy(cut).await else {
            return Ok(self.show_with(record, result));
        };
        if let Some(part) = call.result.as_mut().filter(|part| part.truncated && !whole.truncated)
            && Box::pin(self.store.keep(record, proposal, Some(whole), None)).await.is_err()
        {
            part.note = Some("This is a part, and the rest could not be stored. Read again with `offset` or `fields`.".into());
        }
        Ok(call)
    }

    /// A held call is answered once a person has had `wait` to decide, and an allowed one once it has
    /// left `sending`.
    pub(super) async fn answer(
        &self,
        caller: Caller<'_>,
        record: Record,
        replayed: bool,
        request: &CallRequest,
        listener: Option<Listener>,
    ) -> Result<Call, Error> {
        // The arguments are in the store by now, and whoever sends the call needs their room.
        Part::Request.note(0);
        let agent = Actor::Agent { tenant: record.tenant.clone(), name: record.agent.clone() };
        let listening = listener.map(|listener| self.listen_to(record.id, listener));
        let is_asked_for = record.state == State::Ready
            && record.step.as_ref().is_some_and(|step| step.run == Runner::Agent);
        let has_outcome = |state: State| state.is_final() || state == State::Unknown;
        let wait = if is_asked_for {
            self.nudge.notify_one();
            request.wait.max(STEP_WAIT)
        } else {
            request.wait
        };
        let record = if record.hold.is_none() {
            self.follow(record, MAX_WAIT, has_outcome).await
        } else {
            record
        };
        let mut record = self.pursue(record, wait, has_outcome).await?;
        if record.state == State::Sending && record.hold.is_some() && listening.is_some() {
            record = self.follow(record, MAX_WAIT, |state| state != State::Sending).await;
        }
        let mut call = match self.show(record.clone(), &agent).await {
            // A refusal would hide that the call was sent.
            Err(_) if load::was_short() => {
                let tool = caller.revision.catalog.get(Some(&record.tenant), &record.tool);
                let kind = tool.map_or(ResultKind::Value, |tool| tool.adapter.result_kind());
                self.show_with(record, Some(postponed_result(kind)))
            }
            shown => shown?,
        };
        call.replayed = replayed && !is_asked_for;
        heavy(|| caller.shape(&mut call, &request.shape)).await;
        Ok(call)
    }
}

fn invalid(faults: Vec<Fault>) -> Error {
    invalid_arguments(&faults)
}
