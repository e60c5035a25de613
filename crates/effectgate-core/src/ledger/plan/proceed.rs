//! Bringing a plan up to date with its current step, and giving the next one its turn.

use jiff::Timestamp;

use super::PlanRecord;
use crate::call::State;
use crate::error::{Code, Error, error, in_step, with_hint};
use crate::ledger::{Actor, Command, Need, Notice, Record, Rows};
use crate::plan::{PlanId, PlanState, Runner, no_such_plan};

/// Gives a plan as it stands now. Running it again, or from several nodes, changes nothing more.
#[derive(Clone, Debug)]
pub struct Proceed {
    /// The plan.
    pub id: PlanId,
    /// Who asks.
    pub by: Actor,
    /// Loads every step that is left, and not just two. That is needed only while [`PlanRecord::seen`]
    /// is none, as it is when the rest are to be cancelled.
    pub whole: bool,
}

impl Command for Proceed {
    type Reply = Result<PlanRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Plan { id: self.id, steps: if self.whole { usize::MAX } else { 2 } }]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut plan =
            rows.plan(self.id).filter(|plan| plan.is_seen_by(&self.by)).ok_or_else(no_such_plan)?;
        if plan.is_open() {
            plan.proceed(rows, now);
        }
        plan.show_to(&self.by, rows, now);
        rows.put_plan(plan.clone());
        Ok(plan)
    }
}

impl PlanRecord {
    pub(in crate::ledger) fn proceed(&mut self, rows: &mut Rows, now: Timestamp) {
        let is_wound_up = self.state.is_final() && self.seen.is_some();
        while let Some(call) = self.current().and_then(|id| rows.call(id, now)) {
            self.used = self.spent.plus(call.usage());
            if call.state != State::Succeeded {
                self.attend(call, rows, now);
                break;
            }
            (self.spent, self.done) = (self.used, self.done + 1);
            if call.step.is_some_and(|step| step.lacks_body) {
                let step = self.done;
                let message =
                    format!("step {step} succeeded, but its reply could not be passed on whole");
                let hint = "That call's result says why. The steps after it were not sent.";
                let is_spent = self.allowance() == Some(0);
                let code = if is_spent { Code::BudgetExhausted } else { Code::ResultMissing };
                self.enter(PlanState::Failed, Some(with_hint(code, message, hint)), now);
            }
        }
        if self.current().is_none() {
            self.enter(PlanState::Succeeded, None, now);
        }
        let is_complete = !self.state.is_final() || is_wound_up || self.cancel_the_rest(rows, now);
        let current = self.current().filter(|_| is_complete);
        self.seen = current.and_then(|id| rows.call(id, now)).map(|call| call.state);
    }

    /// Notes that the plan's agent, if that is the `viewer`, learns how the plan and so its steps have ended.
    pub(super) fn show_to(&mut self, viewer: &Actor, rows: &mut Rows, now: Timestamp) {
        if self.is_answered || !viewer.is_agent() || !self.state.is_final() {
            return;
        }
        self.is_answered = true;
        if let Some(run) = self.current().and_then(|id| rows.call(id, now)?.run_id()) {
            rows.change_run(run, |run| self.calls.iter().for_each(|id| run.note_seen(*id)));
        }
    }

    /// Follows the current step, which has not succeeded.
    fn attend(&mut self, mut call: Record, rows: &mut Rows, now: Timestamp) {
        let state = match call.state {
            _ if self.state.is_final() => return,
            State::Ready if call.step.as_ref().is_some_and(|step| !step.has_turn) => {
                return self.give_turn(call, rows, now);
            }
            // It has lost an approval that it needs, so people are asked again.
            State::Pending if self.state != PlanState::Pending => {
                call.notice = Some(Notice::new(now));
                rows.put(call.clone());
                PlanState::Pending
            }
            State::Pending => PlanState::Pending,
            State::Ready | State::Sending | State::Succeeded => PlanState::Running,
            State::Unknown => PlanState::Paused,
            State::Failed => PlanState::Failed,
            State::Rejected => PlanState::Rejected,
            State::Expired => PlanState::Expired,
            State::Cancelled => PlanState::Cancelled,
        };
        let cause = call.error.filter(|_| state.is_final()).map(|error| Error {
            hint: "The steps before it have succeeded. Those after it were not sent.".to_owned(),
            retryable: false,
            call_id: Some(call.id),
            ..in_step(error, self.done + 1)
        });
        self.enter(state, cause, now);
    }

    fn give_turn(&mut self, mut call: Record, rows: &mut Rows, now: Timestamp) {
        let Some(step) = &mut call.step else { return };
        let (budget, spent) = (self.terms.budget, self.spent);
        let wanted = [
            ("requests", budget.requests, spent.requests + 1),
            ("bytes out", budget.bytes_out, spent.bytes_out + step.bytes_out),
            ("bytes in", budget.bytes_in, spent.bytes_in + 1),
        ];
        if let Some((what, ..)) =
            wanted.iter().find(|(_, most, needed)| most.is_some_and(|most| *needed > most))
        {
            let message = format!("step {} is beyond the plan's budget of {what}", self.done + 1);
            return self.enter(PlanState::Failed, Some(error(Code::BudgetExhausted, message)), now);
        }
        (step.has_turn, step.allowance) = (true, self.allowance());
        if step.run == Runner::Gate {
            let _ = call.take_turn(now);
        }
        rows.put(call);
        self.enter(PlanState::Running, None, now);
    }

    /// How many more bytes may come in.
    fn allowance(&self) -> Option<u64> {
        self.terms.budget.bytes_in.map(|most| most.saturating_sub(self.spent.bytes_in))
    }

    /// Says whether all were loaded. None of them can get a turn meanwhile.
    fn cancel_the_rest(&self, rows: &mut Rows, now: Timestamp) -> bool {
        let reason = format!("its plan ended as {}", self.state);
        self.calls[self.done..].iter().all(|id| {
            rows.cancel_if_unsent(*id, &reason, now);
            rows.call(*id, now).is_some()
        })
    }
}
