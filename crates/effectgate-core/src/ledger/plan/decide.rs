//! The one decision that a plan gets, and its withdrawal.

use std::time::Duration;

use jiff::Timestamp;

use super::PlanRecord;
use crate::call::State;
use crate::error::{Code, Error, error, with_hint};
use crate::ledger::record::explained;
use crate::ledger::recount::{remove_void, void_approvals};
use crate::ledger::time::after;
use crate::ledger::vote::{are_enough, endorse};
use crate::ledger::{
    Advance, Approvers, AuditAction, Command, Decider, Event, Need, Record, Rows, for_people_only,
};
use crate::plan::{PlanId, PlanState, no_such_plan};
use crate::policy::Quorum;

/// Approves, rejects or cancels a plan, and with it each of its unsent calls.
#[derive(Clone, Debug)]
pub struct DecidePlan {
    /// The plan.
    pub id: PlanId,
    /// Whether to approve, reject or cancel the plan.
    pub decision: PlanDecision,
    /// Who decides.
    pub by: Decider,
    /// Why, in their words.
    pub reason: Option<String>,
}

/// What can be done to a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlanDecision {
    /// A person approves the plan that has this digest.
    Approve(String),
    /// A person says no.
    Reject,
    /// What has not been sent is withdrawn.
    Cancel,
}

impl Command for DecidePlan {
    type Reply = Result<PlanRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Plan { id: self.id, steps: usize::MAX }, self.by.approvers.need()]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Decider { actor, approvers, .. } = &self.by;
        if self.decision != PlanDecision::Cancel {
            for_people_only(actor)?;
        }
        let mut plan =
            rows.plan(self.id).filter(|plan| plan.is_seen_by(actor)).ok_or_else(no_such_plan)?;
        if matches!(self.decision, PlanDecision::Approve(_)) {
            plan.recount(approvers, rows, now);
        }
        plan.proceed(rows, now);
        let decided = rows.acting_as(&self.by, |rows| self.apply(&mut plan, rows, now));
        plan.proceed(rows, now);
        if decided.is_ok() {
            plan.show_to(actor, rows, now);
        }
        rows.put_plan(plan.clone());
        decided.map(|()| plan)
    }
}

impl DecidePlan {
    fn apply(&self, plan: &mut PlanRecord, rows: &mut Rows, now: Timestamp) -> Result<(), Error> {
        let (by, reason) = (&self.by.actor, self.reason.as_deref());
        let calls: Vec<Record> =
            plan.calls[plan.done..].iter().filter_map(|id| rows.call(*id, now)).collect();
        let (event, state, code) = match (&self.decision, plan.state) {
            (PlanDecision::Approve(digest), _) if *digest != plan.digest.to_string() => {
                let hint = "Read the plan again, and use its own `approval.digest`.";
                let message = "the digest is not this plan's";
                return Err(with_hint(Code::InvalidApproval, message, hint));
            }
            (PlanDecision::Approve(_), PlanState::Pending) => {
                return self.approve(plan, calls, rows, now);
            }
            (PlanDecision::Reject, PlanState::Pending) => {
                plan.decided_by = vec![self.by.vote()];
                (Event::Reject, PlanState::Rejected, Code::Rejected)
            }
            (PlanDecision::Cancel, state) if !state.is_final() => {
                (Event::Cancel, PlanState::Cancelled, Code::Cancelled)
            }
            (_, state) => return Err(already(state)),
        };
        for call in calls {
            let (event, reason) = (event.clone(), self.reason.clone());
            // One that is being sent goes on.
            let _ = Advance { id: call.id, event, by: self.by.clone(), reason }.apply(rows, now);
        }
        let hint = "No more of its calls are sent. Tell the user, and do not try another route.";
        let message = explained(&state.to_string(), by, reason);
        plan.enter(state, Some(with_hint(code, message, hint)), now);
        Ok(())
    }

    fn approve(
        &self,
        plan: &mut PlanRecord,
        calls: Vec<Record>,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<(), Error> {
        // What the person was shown can no longer happen as a whole.
        let mut steps = calls.iter().zip(plan.done + 1..);
        if let Some((gone, step)) = steps.find(|(call, _)| call.state != State::Pending) {
            let cause = gone.error.as_ref().map_or("", |error| &error.message);
            let cause = error(Code::Cancelled, format!("step {step}: {cause}"));
            plan.enter(PlanState::Cancelled, Some(cause), now);
            return Err(already(plan.state));
        }
        let (by, reason) = (&self.by.actor, self.reason.as_deref());
        let roster = self.by.approvers.roster_in(rows, now);
        if !endorse(&mut plan.decided_by, &plan.quorums, self.by.vote(), roster)? {
            if let Some(first) = calls.first() {
                rows.audit_as(AuditAction::Endorsed, first, Some(by.name()), reason, now);
            }
            return Ok(());
        }
        if let Some(seconds) = plan.terms.budget.deadline {
            plan.expires_at = plan.expires_at.min(after(now, Duration::from_secs(seconds)));
        }

        for call in calls {
            // Only a step that was held again has been queued, and its agent is not asked to do that twice.
            let was_queued = !call.awaits_turn();
            let approve = Event::Approve(call.digest.to_string());
            let call = rows.advance(call.id, &approve, by, reason, now)?;
            let mut call = Record::clone(&call);
            call.due = Some(plan.expires_at);
            if let Some(hold) = &mut call.hold {
                (hold.expires_at, hold.approved_at) = (plan.expires_at, was_queued.then_some(now));
                hold.decided_by.clone_from(&plan.decided_by);
            }
            rows.put(call);
        }
        Ok(())
    }
}

/// Reads the quorums of a plan, which stand for those of its steps.
#[derive(Clone, Copy, Debug)]
pub struct PlanQuorums(pub PlanId);

impl Command for PlanQuorums {
    type Reply = Vec<Quorum>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Plan { id: self.0, steps: 1 }]
    }

    fn decide(&self, rows: &mut Rows, _: Timestamp) -> Self::Reply {
        rows.plan(self.0).map(|plan| plan.quorums).unwrap_or_default()
    }
}

impl PlanRecord {
    /// Voids the approvals that no longer count, for the steps that have not been sent.
    pub(in crate::ledger) fn recount(
        &mut self,
        approvers: &Approvers,
        rows: &mut Rows,
        now: Timestamp,
    ) {
        let steps = self.calls[self.done..].iter().filter_map(|id| rows.call(*id, now));
        let unsent: Vec<_> = steps.filter(Record::is_unsent).collect();
        if unsent.is_empty() {
            return;
        }
        let void = remove_void(&mut self.decided_by, approvers.roster_in(rows, now));
        self.voided += void.len();
        let is_approved = are_enough(&self.decided_by, &self.quorums);
        for step in unsent.into_iter().filter(|_| !void.is_empty()) {
            void_approvals(step, &void, is_approved, rows, now);
        }
    }
}

fn already(state: PlanState) -> Error {
    let hint = "Read the plan to see how it stands.";
    with_hint(Code::AlreadyDecided, format!("the plan is {state}"), hint)
}
