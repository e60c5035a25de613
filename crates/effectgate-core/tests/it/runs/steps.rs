//! Each step of a run has one effect, and a success of its own.
//!
//! An agent whose checkpoint lags asks again for the write before it. If an identical write came after
//! the checkpoint, an agent that is in step would ask in the same words, so the gate gives it the later
//! call. That is a *shift*: the agent ends up asking for that write once more than the run has calls for.

use effectgate_core::call::CallId;
use effectgate_core::ledger::{Record, RunRecord, TASK};
use effectgate_core::run::RunState;
use effectgate_core::tool::Dedupe;

use super::Caller;
use super::agent::{Script, TOOLS};
use crate::database::Database;
use crate::oracle::{Oracle, Promise};
use crate::request::Request;
use crate::world::{Seen, World};

impl World {
    /// Checks that a request is given a call of its own step, or else that its agent `lags`.
    pub(super) fn check_answer(
        &self,
        caller: &Caller,
        request: &Request,
        call: CallId,
        lags: bool,
    ) {
        let mut oracle = self.oracle.borrow_mut();
        let original = oracle.request_of(call);
        let is_shifted = original.purpose != request.purpose;
        let is_own = original.run == request.run && (lags || !is_shifted);
        oracle.require(is_own, Promise::OwnEffect, call, "it answered another run or step");
        if is_shifted {
            self.note_of(Seen::Shift, caller);
            oracle.shifts.insert((caller.run, caller.attempt, request.tool));
        }
    }

    /// Checks that the success which an agent takes for a step has an effect that no step in `done` has had.
    pub(super) fn check_step(&self, caller: &Caller, call: CallId, done: &[Option<CallId>]) {
        self.trace(format_args!("{} takes {call} for step {}", caller.run, done.len()));
        let mut oracle = self.oracle.borrow_mut();
        let is_own = oracle.has_effect(call) && !done.contains(&Some(call));
        let what = "its success was passed off as that of another step";
        oracle.require(is_own, Promise::OwnEffect, call, what);
    }
}

impl Oracle {
    /// Counts a run's effects at the upstream, tool by tool.
    pub(super) fn check_effects(&mut self, run: &RunRecord, dedupe: Dedupe, database: &Database) {
        let Script { steps, .. } = database.artifact(run.id, TASK);
        for (index, tool) in TOOLS.into_iter().enumerate() {
            let wanted = steps.iter().filter(|step| **step == index).count();
            let calls = database.calls.values();
            let calls = calls.filter(|call| call.run_id() == Some(run.id) && call.tool == tool);
            let calls = calls.filter(|call| !is_repeated_by_a_person(call, database));
            let effects = calls.filter(|call| self.has_effect(call.id)).count();

            // `in_flight` says that identical writes are meant, so a shift's extra one is sent. Any other
            // tool's is refused.
            let shifts = self.shifts.iter().filter(|(id, _, its)| (*id, *its) == (run.id, tool));
            let extra = if dedupe == Dedupe::InFlight { shifts.count() } else { 0 };
            self.require(
                effects <= wanted + extra,
                Promise::Once,
                run.id,
                "a write had two effects",
            );
            let is_whole = effects >= wanted || run.state != RunState::Succeeded;
            self.require(is_whole, Promise::Once, run.id, "it succeeded without one of its writes");
        }
    }
}

/// Whether `call` ended with its tool's error, and a person who was shown that approved a repeat.
fn is_repeated_by_a_person(call: &Record, database: &Database) -> bool {
    let holds = database.calls.values().filter(|it| it.run_id() == call.run_id());
    let mut holds = holds.filter_map(|it| it.hold.as_ref());
    call.possibly_effective
        && holds.any(|hold| hold.repeats == Some(call.id) && hold.approved_at.is_some())
}
