//! The one sequence that every door shares:
//! rate gate, resolve, normalise, validate, recognise, decide, and then refuse, hold or send.

use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::call::{Call, State, id_from_bits};
use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::{
    Action, Actor, AuditEntry, Draft, Pass, Recognise, Recognition, Record,
};
use effectgate_core::outcome::Outcome;
use effectgate_core::plan::Runner;
use effectgate_core::policy::{Decision, Origin, Ruling};
use effectgate_core::proposal::Proposal;
use effectgate_core::question::ASK;
use effectgate_core::schema::Fault;
use effectgate_core::shape::{self, Shape};
use effectgate_core::tool::Effect;
use effectgate_egress::{Context, Listener};
use effectgate_store::Admission;
use jiff::Timestamp;
use uuid::Uuid;

use super::Engine;
use super::decide::{audit_entry, draft, intent};
use super::send::{Errand, Sent};
use super::view::{self, MAX_WAIT};
use crate::catalog::{Entry, unknown_tool};
use crate::request::{CallRequest, Preview};
use crate::revision::{AgentProfile, Revision};

/// How long the request for a plan's step waits for it to be sent, at the least.
const STEP_WAIT: Duration = Duration::from_secs(30);

/// An authenticated agent, under the revision that will decide its call.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) revision: &'a Arc<Revision>,
    pub(crate) agent: &'a AgentProfile,
    pub(crate) origin: Origin,
    /// Its place in a run.
    pub(crate) pass: Option<&'a Pass>,
}

impl<'a> Caller<'a> {
    pub(super) fn resolve(&self, request: &CallRequest) -> Result<&'a Arc<Entry>, Error> {
        let tool = self
            .revision
            .catalog
            .get(Some(&self.agent.policy.tenant), &request.tool)
            .filter(|tool| self.agent.policy.sees(&tool.policy));
        let tool = tool.ok_or_else(unknown_tool)?;
        if request.read_only && tool.policy.effect != Effect::Read {
            let hint = "Nothing was sent. Make it an ordinary call: on MCP, with gate_call.";
            return Err(with_hint(
                Code::Denied,
                "this tool is a write, and only a read was asked for",
                hint,
            ));
        }
        Ok(tool)
    }

    /// The `origin` that rules see. A run's is the same by every door.
    pub(super) fn origin_for_rules(&self) -> Origin {
        match self.pass {
            Some(Pass { ceiling: Some(_), .. }) => Origin::Schedule,
            Some(_) => Origin::Run,
            None => self.origin,
        }
    }

    /// Refuses what `ruling` denies, and what is beyond unattended work.
    pub(super) fn abide_by(&self, ruling: &Ruling, tool: &Entry) -> Result<(), Error> {
        ruling.check(&self.agent.policy, &tool.policy, self.pass.and_then(|pass| pass.ceiling))
    }

    /// Gives a run sandboxes of its own, whose calls are then that run's too.
    pub(super) fn confine(&self, tool: &Entry, request: &mut CallRequest) {
        if let Some(pass) = self.pass.filter(|_| tool.adapter.sandbox().is_some()) {
            let own = request.session.take().map(|name| format!("/{name}"));
            request.session = Some(format!("{}{}", pass.run, own.unwrap_or_default()));
        }
    }

    fn shape(&self, call: &mut Call, shape: &Shape) {
        view::shape(call, shape, Some(self.agent), self.origin);
    }
}

impl Engine {
    /// The caller has passed [`Engine::admit_rate`].
    ///
    /// The future is large, and unboxed it would be part of every door's, whose copies overflow a
    /// debug build's stack.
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
                    self.between_checkpoints(pass, || sequence(request.clone(), listener.clone()))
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
            return self.ask(caller, request).await;
        }
        let tool = caller.resolve(&request)?;
        caller.confine(tool, &mut request);
        let Caller { revision, agent: AgentProfile { policy: agent, .. }, .. } = caller;
        let room = self.make_room(&agent.tenant)?;
        let id = id_from_bits(Uuid::now_v7().as_u128());
        let invalid = |faults: Vec<Fault>| invalid_arguments(&faults);
        let session = request.session.as_deref();
        let mut proposal =
            tool.propose(agent, session, request.arguments.take(), id).map_err(invalid)?;
        let mut intent = intent(tool, &proposal, &request, caller.pass)?;
        self.supersede(caller, tool, &proposal, &request, &mut intent).await?;

        // A retry gets its call even if policy would now deny it. Reads are not stored, so a plain
        // one is looked for only if it is about to be held, may be a step of a plan, or is a run's.
        let mut despite = None;
        if proposal.effect() == Effect::Write
            || intent.key.is_some()
            || intent.approval_id.is_some()
            || intent.plan.is_some()
            || intent.pass.is_some()
            || self.contact.borrow().has_plan(agent)
        {
            match self.store.query(Recognise(intent.clone())).await?? {
                Recognition::Known(record) => {
                    drop(room);
                    return self.answer(caller, *record, true, &request, listener).await;
                }
                Recognition::New { despite: obstacle, key } => {
                    despite = obstacle;
                    if let Some(key) = key {
                        proposal = tool
                            .propose_again(agent, session, proposal.arguments().clone(), key)
                            .map_err(invalid)?;
                    }
                }
            }
        }

        if proposal.effect() == Effect::Write && request.shape.offset > 0 {
            let hint = "Nothing was sent. Get further pages by the earlier call's id: on MCP, with gate_wait.";
            return Err(with_hint(
                Code::BadRequest,
                "`offset` asks for a later page, but this would be a new write",
                hint,
            ));
        }

        let proposal = Arc::new(proposal);
        let ruling = self.decide(caller, tool, proposal.arguments()).await;
        let mut draft = draft(caller, tool, id, intent, &request, &ruling);
        if let Err(refusal) = caller.abide_by(&ruling, tool) {
            return Err(self.deny(&draft, &ruling, refusal).await);
        }
        if tool.takes_secrets() {
            self.vault_for(tool, &proposal).await?;
        }
        let handover = self.handover(tool, &proposal).await?;
        let goes = self.weigh(&mut draft, tool, proposal.arguments()).await;
        let goes = self.audited(&draft, goes).await? && despite.is_none();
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
            return self.read(caller, tool, draft, &proposal, &request, listener).await;
        }

        let mut errand = Errand::new(revision, agent, tool, proposal);
        (errand.listener, errand.profile) = (listener.clone(), draft.profile.clone());
        errand.pass = caller.pass.map(Pass::of_run);
        let sent = self.send_or_hold(errand, draft.clone(), goes, handover, room).await;
        let admission = match self.audited(&draft, sent).await? {
            Sent::Now(record, _) if record.thread.followed_by.is_some() => {
                Admission::Stored(record)
            }
            Sent::Now(record, result) => {
                let mut call = self.show_with(record, result);
                caller.shape(&mut call, &request.shape);
                return Ok(call);
            }
            Sent::Not(admission) => admission,
        };
        match admission {
            Admission::Known(record) => self.answer(caller, record, true, &request, listener).await,
            Admission::Stored(record) | Admission::Claimed(record, ..) => {
                self.answer(caller, record, false, &request, listener).await
            }
        }
    }

    /// Goes as far as the decision. It fetches no secret, sends nothing and stores nothing.
    pub(crate) async fn preview(
        &self,
        caller: Caller<'_>,
        request: CallRequest,
    ) -> Result<Preview, Error> {
        let tool = caller.resolve(&request)?;
        let mut preview = Preview {
            tool: tool.policy.name.clone(),
            decision: None,
            approval_required: false,
            message: None,
            errors: Vec::new(),
            request: None,
        };
        match tool.propose(
            &caller.agent.policy,
            request.session.as_deref(),
            request.arguments.clone(),
            id_from_bits(0),
        ) {
            Ok(proposal) => {
                let ruling = self.decide(caller, tool, proposal.arguments()).await;
                let intent = intent(tool, &proposal, &request, caller.pass)?;
                let mut draft = draft(caller, tool, proposal.key(), intent, &request, &ruling);
                let (decision, message) = match caller.abide_by(&ruling, tool) {
                    Err(refusal) if refusal.code == Code::Denied => {
                        (Decision::Deny, ruling.message)
                    }
                    Err(refusal) => (Decision::Deny, Some(refusal.message)),
                    Ok(()) => match self.weigh(&mut draft, tool, proposal.arguments()).await {
                        Ok(goes) => (if goes { Decision::Allow } else { Decision::Ask }, None),
                        Err(error) if error.code == Code::BudgetExhausted => {
                            (Decision::Deny, Some(error.message))
                        }
                        Err(error) => return Err(error),
                    },
                };
                (preview.decision, preview.approval_required) =
                    (Some(decision), decision == Decision::Ask);
                (preview.message, preview.request) =
                    (message, proposal.request().map(HttpRequest::view));
            }
            Err(faults) => preview.errors = faults,
        }
        Ok(preview)
    }

    pub(crate) fn admit_rate(
        &self,
        Caller { revision, agent, .. }: Caller<'_>,
    ) -> Result<(), Error> {
        let (name, max_active) =
            ((&*agent.policy.tenant, &*agent.policy.name), revision.config.file.max_active_agents);
        self.rate.lock().admit(name, agent.rate, max_active, Instant::now())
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
                tool.adapter.read(proposal, self.job(Context { listener, ..context })).await
            }
            Err(error) => Outcome::not_sent(error),
        };
        let Outcome { ending, result, demand, .. } =
            caller.revision.catalog.finish(tool, &caller.agent.policy, proposal, outcome);
        let record = Record {
            state: ending.state,
            delivery: ending.delivery,
            error: ending.error,
            ..record
        };

        if let Some(sequel) = self.sequel_to_call(tool, proposal, demand.as_ref()) {
            let record = self.store.keep(record, proposal, None, Some(sequel)).await?;
            self.nudge.notify_one();
            return self.answer(caller, record, false, request, None).await;
        }
        let max_bytes = caller.agent.max_result_bytes(caller.origin, tool.adapter.result_kind());
        let Some(whole) =
            result.as_ref().filter(|result| !shape::leaves_whole(result, shape, max_bytes))
        else {
            return Ok(self.show_with(record, result));
        };
        let mut call = self.show_with(record.clone(), Some(whole.clone()));
        caller.shape(&mut call, shape);
        if let Some(part) = call.result.as_mut().filter(|part| part.truncated && !whole.truncated)
            && self.store.keep(record, proposal, Some(whole), None).await.is_err()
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
        let mut call = self.show(record, &agent).await?;
        call.replayed = replayed && !is_asked_for;
        caller.shape(&mut call, &request.shape);
        Ok(call)
    }
}
