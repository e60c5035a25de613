//! Plans. Each step is a call from the start, and is sent like any other approved call once it has been
//! given its turn. So a plan adds only this rule: whose turn it is.

mod decide;
mod proceed;
mod submit;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::decide::{DecidePlan, PlanDecision, PlanQuorums};
pub use self::proceed::Proceed;
pub use self::submit::{PlannedCall, RecognisePlan, SubmitPlan};
use super::vote::{Vote, read_votes};
use super::{Actor, Record};
use crate::call::{CallId, Delivery, State};
use crate::digest::Digest;
use crate::error::{Code, Error, error};
use crate::plan::{PlanBudget, PlanId, PlanState, PlanStep, PlanUsage, Runner};
use crate::policy::Quorum;

/// All that is stored about a plan, besides its calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanRecord {
    /// The plan's id.
    pub id: PlanId,
    /// The plan's tenant.
    pub tenant: String,
    /// The agent that submitted the plan.
    pub agent: String,
    /// What a retry finds the plan by: its key, or else its fingerprint.
    pub name: Digest,
    /// Covers the plan's terms, and its calls' fingerprints.
    pub fingerprint: Digest,
    /// Covers the plan's terms, and its calls' digests.
    pub digest: Digest,
    /// What was asked for besides the calls.
    pub terms: PlanTerms,
    /// The plan's steps.
    pub calls: Vec<CallId>,
    /// Where the plan stands.
    pub state: PlanState,
    /// Why the plan did not succeed.
    pub error: Option<Error>,
    /// When the plan was submitted.
    pub created_at: Timestamp,
    /// When the plan took its state.
    pub since: Timestamp,
    /// When the plan's unsent steps expire.
    pub expires_at: Timestamp,
    /// Who approved or rejected the plan.
    #[serde(deserialize_with = "read_votes")]
    pub decided_by: Vec<Vote>,
    /// How many approvals have stopped counting.
    #[serde(default)]
    pub voided: usize,
    /// Who must approve the plan: whoever any of its calls needs.
    pub quorums: Vec<Quorum>,
    /// How many steps have succeeded, and so which is the current one.
    pub done: usize,
    /// What the steps that have succeeded have used.
    pub spent: PlanUsage,
    /// What the steps have used, including the current step.
    pub used: PlanUsage,
    /// The state of the current step that all this accounts for; none if there is more to do anyway.
    pub seen: Option<State>,
    /// The plan's agent has been shown how it ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_answered: bool,
}

/// What is asked for besides a plan's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanTerms {
    /// Who makes the plan's calls.
    pub run: Runner,
    /// None of the plan's calls may be a write.
    pub read_only: bool,
    /// What the plan's calls may use.
    pub budget: PlanBudget,
}

/// A call's place in its plan, and its share of the plan's budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Which step, of which plan.
    pub place: PlanStep,
    /// Who makes the step.
    pub run: Runner,
    /// Every step before it has succeeded, and the budget covers it.
    pub has_turn: bool,
    /// The size of the step's request.
    pub bytes_out: u64,
    /// How large the step's reply may be, from when it has its turn.
    pub allowance: Option<u64>,
    /// The size of the step's reply.
    pub bytes_in: u64,
    /// See [`Ending::lacks_body`](crate::outcome::Ending::lacks_body).
    pub lacks_body: bool,
}

impl PlanRecord {
    /// The step that the plan has got to.
    pub fn current(&self) -> Option<CallId> {
        self.calls.get(self.done).copied()
    }

    /// Whether a change of the plan's current step could still change it.
    pub fn is_open(&self) -> bool {
        !self.state.is_final()
            || (self.current().is_some() && !self.seen.is_some_and(State::is_final))
    }

    fn is_seen_by(&self, actor: &Actor) -> bool {
        actor.sees_agent(&self.tenant, &self.agent)
    }

    fn enter(&mut self, state: PlanState, error: Option<Error>, now: Timestamp) {
        if self.state != state && !self.state.is_final() {
            (self.state, self.error, self.since) = (state, error, now);
        }
    }
}

impl PlanUsage {
    fn plus(self, more: Self) -> Self {
        Self {
            requests: self.requests + more.requests,
            bytes_out: self.bytes_out + more.bytes_out,
            bytes_in: self.bytes_in + more.bytes_in,
        }
    }
}

impl Record {
    /// Whether the call is a step that has not been queued for sending, and may never be.
    pub(super) fn awaits_turn(&self) -> bool {
        self.step.is_some()
            && self.is_unsent()
            && self.hold.as_ref().is_some_and(|hold| hold.approved_at.is_none())
    }

    /// Queues a step for sending, if it has its turn.
    pub(super) fn take_turn(&mut self, now: Timestamp) -> Result<(), Error> {
        match (&self.step, &mut self.hold) {
            (Some(Step { has_turn: true, .. }), Some(hold)) => hold.approved_at = Some(now),
            (Some(Step { place: PlanStep { id, step, .. }, .. }), _) => {
                let why = match self.state {
                    State::Pending => "which is not approved yet",
                    _ => "and the steps before it have not all succeeded",
                };
                let message = format!("this call is step {step} of {id}, {why}");
                return Err(error(Code::OutOfTurn, message));
            }
            (None, _) => {}
        }
        Ok(())
    }

    fn usage(&self) -> PlanUsage {
        match &self.step {
            Some(step) if self.delivery != Delivery::NotSent => {
                PlanUsage { requests: 1, bytes_out: step.bytes_out, bytes_in: step.bytes_in }
            }
            _ => PlanUsage::default(),
        }
    }
}
