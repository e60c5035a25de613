//! The one sequence that every door shares:
//! rate gate, resolve, normalise, validate, recognise, decide, and then refuse, hold or send.

use std::sync::Arc;
use std::time::Instant;

use effectgate_core::call::{Call, State, id_from_bits};
use effectgate_core::error::{Code, Error, error, invalid_arguments, with_hint};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::{
    Action, Actor, AuditEntry, Draft, Entrance, Intent, Log, Recognise, Recognition, Record,
};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{self, Case, Decision, Grounds, Origin, Ruling};
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::shape::{self, Shape};
use effectgate_core::tool::{Dedupe, Effect};
use effectgate_store::Admission;
use jiff::Timestamp;
use serde_json::Value;
use uuid::Uuid;

use super::Engine;
use super::send::{Errand, Sent};
use super::view::{self, MAX_WAIT};
use crate::catalog::{Entry, unknown_tool};
use crate::request::{CallRequest, Preview};
use crate::revision::{AgentProfile, Revision};

/// An authenticated agent, under the revision that will decide its call.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) revision: &'a Arc<Revision>,
    pub(crate) agent: &'a AgentProfile,
    pub(crate) origin: Origin,
}

impl Caller<'_> {
    fn shape(&self, call: &mut Call, shape: &Shape) {
        view::shape(call, shape, self.agent.max_result_bytes(self.origin), self.origin);
    }
}

impl Engine {
    pub(crate) async fn invoke(
        self: &Arc<Self>,
        caller: Caller<'_>,
        mut request: CallRequest,
    ) -> Result<Call, Error> {
        let tool = self.resolve(caller, &request)?;
        let Caller { revision, agent: AgentProfile { policy: agent, .. }, .. } = caller;
        let room = self.make_room(&agent.tenant)?;
        let id = id_from_bits(Uuid::now_v7().as_u128());
        let invalid = |faults: Vec<Fault>| invalid_arguments(&faults);
        let mut proposal = tool.propose(agent, request.arguments.take(), id).map_err(invalid)?;
        let intent = intent(tool, &proposal, &request)?;

        // A retry gets its call even if policy would now deny it. Reads are not stored, so a plain
        // one is looked for only if it is about to be held.
        let mut despite = None;
        if proposal.effect() == Effect::Write
            || intent.key.is_some()
            || intent.approval_id.is_some()
        {
            match self.store.query(Recognise(intent.clone())).await?? {
                Recognition::Known(record) => {
                    drop(room);
                    return self.answer(caller, *record, true, &request).await;
                }
                Recognition::New { despite: obstacle, key } => {
                    despite = obstacle;
                    if let Some(key) = key {
                        proposal = tool
                            .propose_again(agent, proposal.arguments().clone(), key)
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
        let draft = Draft {
            id,
            intent,
            profile: caller.agent.taken_from.clone(),
            tool: tool.policy.name.clone(),
            source: tool.tuning.is_some().then(|| tool.policy.source.clone()),
            effect: proposal.effect(),
            origin: caller.origin,
            session: request.session.take(),
            turn: request.turn.take(),
            revision: caller.revision.digest,
            grounds: ruling.grounds.to_string(),
            approval_ttl: caller.revision.config.file.approval_ttl.0,
        };
        let admission = match (ruling.decision, proposal.effect(), despite) {
            (Decision::Allow, Effect::Read, None) => {
                return self.read(caller, tool, draft, &proposal, &request.shape).await;
            }
            (Decision::Allow, _, None) => {
                match self
                    .send_allowed(Errand::new(revision, agent, tool, proposal), draft, room)
                    .await?
                {
                    Sent::Now(record, result) => {
                        let mut call = self.show_with(record, result);
                        caller.shape(&mut call, &request.shape);
                        return Ok(call);
                    }
                    Sent::Not(admission) => admission,
                }
            }
            (Decision::Allow | Decision::Ask, ..) => {
                let _room = room;
                self.store.admit(draft, proposal, Entrance::Held).await?
            }
            _ => return Err(self.deny(&draft, ruling).await),
        };
        match admission {
            Admission::Known(record) => self.answer(caller, record, true, &request).await,
            Admission::Stored(record) | Admission::Claimed(record, ..) => {
                self.answer(caller, record, false, &request).await
            }
        }
    }

    /// Goes as far as the decision. It fetches no secret, sends nothing and stores nothing.
    pub(crate) async fn preview(
        &self,
        caller: Caller<'_>,
        request: CallRequest,
    ) -> Result<Preview, Error> {
        let tool = self.resolve(caller, &request)?;
        let mut preview = Preview {
            tool: tool.policy.name.clone(),
            decision: None,
            approval_required: false,
            message: None,
            errors: Vec::new(),
            request: None,
        };
        match tool.propose(&caller.agent.policy, request.arguments, id_from_bits(0)) {
            Ok(proposal) => {
                let Ruling { decision, message, .. } =
                    self.decide(caller, tool, proposal.arguments()).await;
                (preview.decision, preview.approval_required) =
                    (Some(decision), decision == Decision::Ask);
                (preview.message, preview.request) =
                    (message, proposal.request().map(HttpRequest::view));
            }
            Err(faults) => preview.errors = faults,
        }
        Ok(preview)
    }

    fn resolve<'a>(
        &self,
        Caller { revision, agent, .. }: Caller<'a>,
        request: &CallRequest,
    ) -> Result<&'a Arc<Entry>, Error> {
        let max_active = revision.config.file.max_active_agents;
        self.rate.lock().admit(
            (&agent.policy.tenant, &agent.policy.name),
            agent.rate,
            max_active,
            Instant::now(),
        )?;
        let tool = revision
            .catalog
            .get(&request.tool)
            .filter(|tool| agent.policy.sees(&tool.policy))
            .ok_or_else(unknown_tool)?;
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

    async fn decide(
        &self,
        Caller { revision, agent, origin }: Caller<'_>,
        tool: &Entry,
        arguments: &Value,
    ) -> Ruling {
        let case = Case {
            agent: &agent.policy,
            tool: &tool.policy,
            arguments,
            origin,
            now: Timestamp::now(),
        };
        let ruling = policy::decide(&revision.rules, case);
        match &self.setup.hook {
            Some(hook) if ruling.decision != Decision::Deny => match hook.review(case).await {
                stricter if stricter > ruling.decision => {
                    Ruling { decision: stricter, grounds: Grounds::Hook, message: None }
                }
                _ => ruling,
            },
            _ => ruling,
        }
    }

    async fn deny(&self, draft: &Draft, ruling: Ruling) -> Error {
        if matches!(ruling.grounds, Grounds::Unevaluable(..)) {
            tracing::warn!("a call to {} was denied, because {}", draft.tool, ruling.grounds);
        }
        if let Err(error) = self.store.execute(Log(vec![audit_entry(draft, Action::Denied)])).await
        {
            tracing::warn!(%error, "a denial is missing from the audit log");
        }
        error(Code::Denied, ruling.message.unwrap_or_else(|| "this call is not allowed".into()))
    }

    /// An allowed read costs no commit, unless it has more pages to be stored.
    async fn read(
        &self,
        caller: Caller<'_>,
        tool: &Entry,
        draft: Draft,
        proposal: &Proposal,
        shape: &Shape,
    ) -> Result<Call, Error> {
        self.store
            .log_later(AuditEntry { call: Some(draft.id), ..audit_entry(&draft, Action::Read) })?;
        let record = draft.into_record(proposal.digest(), Timestamp::now());
        let outcome = tool.adapter.read(record.id, proposal).await;
        let Outcome { ending, result } =
            caller.revision.catalog.finish(tool, &caller.agent.policy, proposal, outcome);
        let record = Record {
            state: ending.state,
            delivery: ending.delivery,
            error: ending.error,
            ..record
        };

        let max_bytes = caller.agent.max_result_bytes(caller.origin);
        let Some(whole) =
            result.as_ref().filter(|result| !shape::leaves_whole(result, shape, max_bytes))
        else {
            return Ok(self.show_with(record, result));
        };
        let mut call = self.show_with(record.clone(), Some(whole.clone()));
        caller.shape(&mut call, shape);
        if let Some(part) = call.result.as_mut().filter(|part| part.truncated && !whole.truncated)
            && self.store.keep(record, proposal, whole).await.is_err()
        {
            part.note = Some("This is a part, and the rest could not be stored. Read again with `offset` or `fields`.".into());
        }
        Ok(call)
    }

    /// A held call is answered once a person has had `wait` to decide, and an allowed one once it has
    /// left `sending`.
    async fn answer(
        &self,
        caller: Caller<'_>,
        record: Record,
        replayed: bool,
        request: &CallRequest,
    ) -> Result<Call, Error> {
        let agent = Actor::Agent { tenant: record.tenant.clone(), name: record.agent.clone() };
        let wait = if record.hold.is_some() { request.wait } else { MAX_WAIT };
        let record =
            self.follow(record, wait, |state| state.is_final() || state == State::Unknown).await;
        let mut call = self.show(record, &agent).await?;
        call.replayed = replayed;
        caller.shape(&mut call, &request.shape);
        Ok(call)
    }
}

fn intent(tool: &Entry, proposal: &Proposal, request: &CallRequest) -> Result<Intent, Error> {
    Ok(Intent {
        tenant: proposal.tenant().to_owned(),
        agent: proposal.agent().to_owned(),
        fingerprint: proposal.fingerprint(),
        dedupe: match proposal.effect() {
            // The answer to an earlier read would be stale.
            Effect::Read => Dedupe::InFlight,
            // Whoever asks for a later page means the write that gave the first.
            _ if request.shape.offset > 0 => Dedupe::Window,
            _ => tool.dedupe,
        },
        key: request.key()?,
        repeat_of: request.repeat_of,
        approval_id: request.approval_id,
    })
}

fn audit_entry(draft: &Draft, action: Action) -> AuditEntry {
    AuditEntry {
        at: Timestamp::now(),
        action,
        tenant: draft.intent.tenant.clone(),
        agent: Some(draft.intent.agent.clone()),
        tool: Some(draft.tool.clone()),
        call: None,
        by: Some(draft.intent.agent.clone()),
        why: Some(draft.grounds.clone()),
        revision: Some(draft.revision),
    }
}
