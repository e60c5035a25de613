//! A plan's first commit.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use super::{PlanRecord, PlanTerms, Step};
use crate::call::{CallId, State};
use crate::digest::{Digest, Hasher};
use crate::error::{Code, Error, error, in_step, with_hint};
use crate::ledger::guard::{require_release, require_revision};
use crate::ledger::retry::{LONG_WINDOW, WINDOW};
use crate::ledger::time::after;
use crate::ledger::{Command, DedupeKey, Draft, Hold, Need, Part, Record, Rows, Sealed};
use crate::plan::{PlanId, PlanState, PlanStep, PlanUsage};
use crate::run::RunId;
use crate::tool::{Dedupe, Effect};

/// The most identical steps. An agent's request must find the earliest among the identical calls that are loaded.
const MAX_IDENTICAL: usize = 16;

/// One step of a plan that is being submitted.
#[derive(Clone, Debug)]
pub struct PlannedCall {
    /// The call.
    pub draft: Draft,
    /// The digest of the call's proposal.
    pub digest: Digest,
    /// The call's arguments and request.
    pub input: Sealed,
    /// The size of that request.
    pub bytes_out: u64,
}

/// Stores a plan and holds its calls, unless it is a retry. It replies with the plan, and whether it was.
#[derive(Clone, Debug)]
pub struct SubmitPlan {
    /// The id that the plan will have.
    pub id: PlanId,
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// A program's idempotency key.
    pub key: Option<String>,
    /// The plan that is to be repeated on purpose.
    pub repeat_of: Option<PlanId>,
    /// What is asked for besides the calls.
    pub terms: PlanTerms,
    /// The steps.
    pub calls: Vec<PlannedCall>,
}

impl Command for SubmitPlan {
    type Reply = Result<(PlanRecord, bool), Error>;

    fn needs(&self) -> Vec<Need> {
        let intents = self.calls.iter().map(|call| &call.draft.intent);
        let of_calls = intents.flat_map(|intent| intent.needs(&intent.dedupe_keys()));
        of_calls.chain([Need::PlanNamed(self.name())]).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        if let Some(earlier) = self.earlier(rows, now)? {
            return Ok((earlier, true));
        }

        let (mut records, mut identical) = (Vec::new(), BTreeMap::<_, Vec<CallId>>::new());
        for (call, step) in self.calls.iter().zip(1..) {
            let earlier = identical.entry(call.draft.intent.fingerprint).or_default();
            if earlier.len() == MAX_IDENTICAL {
                let message =
                    format!("step {step}: a plan has at most {MAX_IDENTICAL} identical calls");
                return Err(with_hint(Code::TooLarge, message, "Split the plan."));
            }
            let identical =
                earlier.last().copied().filter(|_| call.draft.intent.effect == Effect::Write);
            records.push(self.hold(call, step, identical, rows, now)?);
            earlier.push(call.draft.id);
        }
        if let Some(run_ref) = records.first().and_then(|first| first.run) {
            let writes = records.iter().filter(|call| call.effect == Effect::Write).count();
            run_ref.may_wait("a plan", rows, now)?;
            run_ref.afford(records.len() as u64, writes as u64, rows, now)?;
        }
        let mut quorums = Vec::new();
        for quorum in self.calls.iter().flat_map(|call| &call.draft.requirements.conditions.quorums)
        {
            if !quorums.contains(quorum) {
                quorums.push(quorum.clone());
            }
        }
        let expires_at = records.first().and_then(|first| first.due);
        let plan = PlanRecord {
            id: self.id,
            tenant: self.tenant.clone(),
            agent: self.agent.clone(),
            name: self.name().name,
            fingerprint: self.fingerprint(),
            digest: self.cover("plan", |call| call.digest),
            terms: self.terms,
            calls: records.iter().map(|record| record.id).collect(),
            state: PlanState::Pending,
            error: None,
            created_at: now,
            since: now,
            expires_at: expires_at
                .ok_or_else(|| error(Code::BadRequest, "a plan needs at least one call"))?,
            decided_by: Vec::new(),
            voided: 0,
            quorums,
            done: 0,
            spent: PlanUsage::default(),
            used: PlanUsage::default(),
            seen: Some(State::Pending),
            is_answered: false,
        };
        for ((record, call), step) in records.into_iter().zip(&self.calls).zip(1..) {
            rows.attach(&record, Part::Input, &call.input);
            rows.audit(&record, Some(&self.agent), Some(&format!("step {step} of {}", self.id)));
            rows.put(record);
        }
        rows.put_plan(plan.clone());
        Ok((plan, false))
    }
}

/// Finds the plan that a submission would be a retry of.
#[derive(Clone, Debug)]
pub struct RecognisePlan(pub SubmitPlan);

impl Command for RecognisePlan {
    type Reply = Result<Option<PlanRecord>, Error>;

    fn needs(&self) -> Vec<Need> {
        let SubmitPlan { tenant, agent, .. } = &self.0;
        let latest = Need::DedupeKey(DedupeKey::latest_write(tenant, agent));
        let run = self.0.run().map(Need::Run);
        [Need::PlanNamed(self.0.name()), latest].into_iter().chain(run).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.earlier(rows, now)
    }
}

impl SubmitPlan {
    fn earlier(&self, rows: &Rows, now: Timestamp) -> Result<Option<PlanRecord>, Error> {
        match rows.plan_named(&self.name()) {
            Some(earlier) if earlier.fingerprint != self.fingerprint() => {
                Err(error(Code::IdempotencyConflict, "this key was used before, for another plan"))
            }
            Some(earlier) if self.key.is_some() => Ok(Some(earlier)),
            Some(earlier) if !answers_a_retry(&earlier, now) => Ok(None),
            Some(earlier) if self.may_be_outdated(&earlier, rows) => Err(with_hint(
                Code::PossibleDuplicate,
                format!(
                    "the same plan ran as {}, and what it did may have changed since",
                    earlier.id
                ),
                "Nothing was sent. If this was a retry, use that plan's results. To run it once more on \
                 purpose, submit it again with `repeat_of` set to its id.",
            )),
            earlier => Ok(earlier),
        }
    }

    /// Whether the agent knows what `earlier` did, and so may well mean this as a new plan. As for a single
    /// call, an old result then stands only for writes that create, with no other write since.
    fn may_be_outdated(&self, earlier: &PlanRecord, rows: &Rows) -> bool {
        let run = self.run().and_then(|id| rows.run(id));
        let is_forgotten = run.is_some_and(|run| earlier.created_at < run.resumed_at());
        let sets_state = (self.calls.iter().map(|call| &call.draft.intent))
            .any(|step| step.effect == Effect::Write && step.dedupe != Dedupe::Window);
        let latest =
            rows.latest_write(&DedupeKey::latest_write(&self.tenant, &self.agent), self.run());
        let is_overtaken = latest.is_none_or(|id| !earlier.calls.contains(&id));
        earlier.is_answered && earlier.done > 0 && !is_forgotten && (sets_state || is_overtaken)
    }

    fn run(&self) -> Option<RunId> {
        self.calls.first()?.draft.intent.run()
    }

    /// The record of one step, held for a person. `identical` is an earlier step of this plan that makes the same
    /// write.
    fn hold(
        &self,
        call: &PlannedCall,
        step: usize,
        identical: Option<CallId>,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<Record, Error> {
        let PlannedCall { draft, digest, bytes_out, .. } = call;
        require_revision(rows, draft.revision)?;
        require_release(rows, draft.intent.effect)?;

        let repeats = draft.intent.precedent(rows, now).map_err(|error| in_step(error, step))?;
        let expires_at = after(now, draft.approval_ttl);
        let record = Record {
            step: Some(Step {
                place: PlanStep { id: self.id, step, repeats },
                run: self.terms.run,
                has_turn: false,
                bytes_out: *bytes_out,
                allowance: None,
                bytes_in: 0,
                lacks_body: false,
            }),
            run: draft.intent.run_ref(rows, now)?,
            ..draft.clone().into_record(*digest, now)
        };
        Ok(record.held(Hold {
            expires_at,
            asks: draft.requirements.conditions.asks.clone(),
            repeats: repeats.or(identical),
            ..Hold::default()
        }))
    }

    fn name(&self) -> DedupeKey {
        let name = match &self.key {
            Some(key) => json!([key]),
            None => json!([self.fingerprint(), self.repeat_of, self.run()]),
        };
        DedupeKey::new(&self.tenant, &self.agent, "plan", name.to_string().as_bytes())
    }

    fn fingerprint(&self) -> Digest {
        self.cover("plan fingerprint", |call| call.draft.intent.fingerprint)
    }

    fn cover(&self, purpose: &str, of_call: impl Fn(&PlannedCall) -> Digest) -> Digest {
        let terms = Hasher::new(purpose).json(&json!(self.terms));
        self.calls.iter().map(of_call).fold(terms, Hasher::digest).finish()
    }
}

/// A plan that has sent anything answers for a day, since a new one would send that again.
fn answers_a_retry(plan: &PlanRecord, now: Timestamp) -> bool {
    match plan.state {
        PlanState::Rejected if plan.done == 0 => now < after(plan.since, WINDOW),
        _ if plan.is_open() => true,
        _ => plan.done > 0 && !plan.terms.read_only && now < after(plan.since, LONG_WINDOW),
    }
}
