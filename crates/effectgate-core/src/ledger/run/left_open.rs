//! The calls whose outcome an agent did not stay for.
//!
//! An agent is told that a held call runs once if it is approved, and may then finish. Its run waits for
//! that call, with no attempt and no worker, and succeeds only if the call does.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::life::{end, fail};
use super::{Phase, RunRecord};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::error::{Code, Error, with_hint};
use crate::ledger::{Actor, Record, Rows};
use crate::plan::Runner;
use crate::question::ASK;
use crate::run::{MomentKind, OpenCall, RunId, RunState};
use crate::tool::Effect;

/// The calls of one run whose outcome its agent has not been given.
///
/// While the agent is at work, these are only the held calls that have come to nothing unnoticed. The calls
/// that are still open are added when the agent or the run ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LeftOpen(Vec<LeftCall>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct LeftCall {
    call: OpenCall,
    fingerprint: Digest,
    /// The code of the call's error.
    code: Option<Code>,
}

impl LeftOpen {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many calls are in each state, such as `2 succeeded, 1 rejected`.
    pub(super) fn summary(&self) -> String {
        let mut counts: Vec<(State, usize)> = Vec::new();
        for LeftCall { call, .. } in &self.0 {
            match counts.iter_mut().find(|(state, _)| *state == call.state) {
                Some((_, count)) => *count += 1,
                None => counts.push((call.state, 1)),
            }
        }
        Vec::from_iter(counts.iter().map(|(state, count)| format!("{count} {state}"))).join(", ")
    }

    fn add(&mut self, call: &Record) {
        if self.0.iter().all(|entry| entry.call.id != call.id) {
            self.0.push(LeftCall {
                call: OpenCall { id: call.id, tool: call.tool.clone(), state: call.state },
                fingerprint: call.fingerprint,
                code: call.error.as_ref().map(|error| error.code),
            });
        }
    }

    fn is_any_under_way(&self) -> bool {
        self.0.iter().any(|entry| is_under_way(entry.call.state))
    }

    /// Why the run cannot count as a success, once no call is under way.
    fn failure(&self) -> Option<Error> {
        let misses = self.0.iter().filter(|entry| entry.call.state != State::Succeeded);
        // A cancelled call is often just a later step of a plan that stopped for a better reason.
        let LeftCall { call, code, .. } =
            misses.min_by_key(|it| it.call.state == State::Cancelled)?;
        let code = code.filter(|_| call.state != State::Unknown).unwrap_or(Code::OutcomeUnknown);
        let message = format!(
            "the agent finished without the outcome of its call to {}, which is {}",
            call.tool, call.state
        );
        let hint =
            "The run's `left_open` lists each such call. Read those before you start a new run.";
        Some(Error { call_id: Some(call.id), ..with_hint(code, message, hint) })
    }
}

impl RunRecord {
    /// The calls whose outcome the run's agent had not been given when it ended, as they stand now.
    pub fn left_open(&self) -> Vec<OpenCall> {
        let entries = self.left_open.0.iter().filter(|_| !self.has_agent());
        entries.map(|entry| entry.call.clone()).collect()
    }

    /// Whether the run's agent is at work, or is yet to be started or resumed.
    pub fn has_agent(&self) -> bool {
        !self.has_agent_finished && !self.state.is_final()
    }

    /// Keeps [`LeftOpen`] up to date with a call that is new, or has taken another state.
    pub(super) fn follow_left_open(&mut self, call: &Record, is_new: bool) {
        // A call that continues another, because its server wanted more input, takes that call's place.
        let listed = call.thread.follows.filter(|_| is_new).unwrap_or(call.id);
        let has_agent = self.has_agent();
        match self.left_open.0.iter_mut().find(|entry| entry.call.id == listed) {
            Some(entry) => {
                (entry.call.id, entry.call.state) = (call.id, call.state);
                entry.code = call.error.as_ref().map(|error| error.code);
            }
            // The agent is making the call again, so the earlier one no longer matters.
            None if has_agent && is_new => {
                self.left_open.0.retain(|entry| entry.fingerprint != call.fingerprint);
            }
            None if has_agent && has_missed_unnoticed(call) => self.left_open.add(call),
            // An approved command in a sandbox can make calls that are held in their turn.
            None if !has_agent && is_new && call.hold.is_some() && is_awaited(call) => {
                self.left_open.add(call);
            }
            None => {}
        }
        if self.has_agent_finished && !self.state.is_final() {
            // The run ends in a later commit, since this one may still add a call that continues `call`.
            self.until = if self.left_open.is_any_under_way() { self.deadline } else { call.since };
        }
    }

    /// Notes that the agent has been given a call's outcome.
    pub(in crate::ledger) fn note_seen(&mut self, id: CallId) {
        if self.has_agent() {
            self.left_open.0.retain(|entry| entry.call.id != id);
        }
    }
}

/// Lists a run's open calls as left open, and gives all of them. It needs [`Need::CallsOf`](crate::ledger::Need).
pub(super) fn list_open_calls(id: RunId, rows: &mut Rows, now: Timestamp) -> Vec<Record> {
    let calls = rows.calls_of(id, now);
    rows.change_run(id, |run| {
        calls.iter().filter(|call| is_awaited(call)).for_each(|call| run.left_open.add(call));
    });
    calls
}

/// Ends the attempt of an agent that has succeeded. The run ends too, unless it has calls to wait for.
pub(super) fn finish(id: RunId, rows: &mut Rows, now: Timestamp) {
    let calls = list_open_calls(id, rows, now);
    rows.change_run(id, |run| {
        run.has_agent_finished = true;
        run.attempt.iter_mut().for_each(|attempt| attempt.phase = Phase::Ended);
        run.restate();
    });
    for call in calls.iter().filter(|call| needs_its_agent(call)) {
        rows.cancel_if_unsent(call.id, "its agent has finished", now);
    }
    conclude(id, rows, now);
    if let Some(run) = rows.run(id).filter(|run| !run.state.is_final()) {
        let open = run.left_open.summary();
        let detail = format!("the agent has finished, and the run waits for its calls: {open}");
        rows.log_moment(id, MomentKind::AttemptEnded, now, |it| it.detail = Some(detail));
    }
}

/// Ends a run whose agent has finished, unless a call that it left open is still under way.
pub(super) fn conclude(id: RunId, rows: &mut Rows, now: Timestamp) {
    let Some(run) = rows.run(id) else { return };
    if run.left_open.is_any_under_way() {
        rows.change_run(id, |run| run.until = run.deadline);
        return;
    }
    match run.refusal.clone().or_else(|| run.left_open.failure()) {
        Some(cause) => fail(id, cause, rows, now),
        None => end(id, RunState::Succeeded, None, &Actor::Gate, rows, now),
    }
}

/// Whether a call in this state has yet to end. An unknown call does not count, since it may stay unknown for good.
fn is_under_way(state: State) -> bool {
    matches!(state, State::Pending | State::Ready | State::Sending)
}

/// Whether the call still matters once nobody is there to get its result.
fn is_awaited(call: &Record) -> bool {
    is_under_way(call.state)
        && (call.effect == Effect::Write || call.hold.is_some())
        && !is_agents_question(call)
}

/// Whether the call was held, and has not succeeded, with its agent none the wiser. Of a plan's steps, only
/// the one at which the plan stopped counts.
fn has_missed_unnoticed(call: &Record) -> bool {
    call.is_unheard
        && call.state != State::Succeeded
        && call.hold.is_some()
        && call.step.as_ref().is_none_or(|step| step.has_turn || step.place.step == 1)
        && call.thread.followed_by.is_none()
        && !is_agents_question(call)
}

/// Only the agent could use the answer to its question, or make the steps of a plan that it runs itself.
fn needs_its_agent(call: &Record) -> bool {
    let is_agents_step = call.step.as_ref().is_some_and(|step| step.run == Runner::Agent);
    is_agents_question(call) || (is_agents_step && call.awaits_turn())
}

fn is_agents_question(call: &Record) -> bool {
    call.tool == ASK && !call.is_servers_question()
}
