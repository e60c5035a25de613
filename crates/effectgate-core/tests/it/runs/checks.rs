//! The promises of runs and schedules, checked at each commit and against the upstream's count.

use effectgate_core::call::State;
use effectgate_core::ledger::{
    Actor, AttemptToken, Command, Need, ReadRun, Rows, RunRecord, Tables,
};
use effectgate_core::run::{MomentKind, RunId, RunState};
use effectgate_core::tool::Dedupe;
use jiff::Timestamp;

use super::SECOND;
use crate::database::Database;
use crate::oracle::{Oracle, Promise};
use crate::world::{Seen, World};

/// An attempt, as the simulation knows it and as it shows itself.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) run: RunId,
    pub(crate) attempt: u32,
    pub(crate) attempt_token: AttemptToken,
}

/// A command, of which it is noted whether its attempt was stale at the very time that it ran.
pub(crate) struct Watched<C> {
    command: C,
    by: Option<(RunId, u32)>,
}

pub(crate) struct Witnessed<R> {
    reply: R,
    /// The run, if the attempt was stale, and whether the command changed it all the same.
    stale: Option<(RunId, bool)>,
}

impl<C> Watched<C> {
    pub(crate) fn new(command: C, by: Option<&Caller>) -> Self {
        Self { command, by: by.map(|caller| (caller.run, caller.attempt)) }
    }
}

impl<C: Command> Command for Watched<C> {
    type Reply = Witnessed<C::Reply>;

    fn needs(&self) -> Vec<Need> {
        self.command.needs()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let read = |id, rows: &mut Rows| ReadRun { id, by: Actor::Gate }.decide(rows, now).unwrap();
        let before = self.by.and_then(|(id, attempt)| {
            let run = read(id, rows);
            let is_latest = run.attempt.as_ref().is_some_and(|it| it.number == attempt);
            (!is_latest || run.due().is_none_or(|due| due <= now)).then_some(run)
        });
        let reply = self.command.decide(rows, now);
        Witnessed { reply, stale: before.map(|run| (run.id, read(run.id, rows) != run)) }
    }
}

impl World {
    /// Gives the reply, having checked that a stale attempt was refused and changed nothing.
    pub(crate) fn judge<T, E>(&self, witnessed: Witnessed<Result<T, E>>) -> Result<T, E> {
        if let Some((run, has_changed)) = witnessed.stale {
            self.note(Seen::StaleAttempt, format_args!("of {run}"));
            let holds = witnessed.reply.is_err() && !has_changed;
            self.oracle.borrow_mut().require(
                holds,
                Promise::Fence,
                run,
                "a stale attempt was heeded",
            );
        }
        witnessed.reply
    }

    /// Checks and counts what is about to be saved.
    pub(crate) fn observe_runs(&self, changes: &Tables) {
        let (database, mut oracle) = (self.database.borrow(), self.oracle.borrow_mut());
        for call in changes.calls.changed() {
            let Some(run) = call.run_id().and_then(|id| database.runs.get(&id)) else { continue };
            let before = database.calls.get(&call.id).map(|it| it.state);
            if call.state == State::Sending && before != Some(State::Sending) {
                let is_live = !run.state.is_final() && self.timestamp() < run.deadline;
                oracle.require(
                    is_live,
                    Promise::Fence,
                    call.id,
                    "it was claimed after its run's end",
                );
                let what = "it was claimed after a refusal";
                oracle.require(run.refusal.is_none(), Promise::Unattended, call.id, what);
            }
            let may_wait = call.hold.is_none() || run.terms.ceiling.is_none();
            oracle.require(may_wait, Promise::Unattended, call.id, "it asked a person");
        }

        for run in changes.runs.changed().filter(|run| !database.runs.contains_key(&run.id)) {
            let mut earlier = database.runs.values().chain(changes.runs.changed());
            let is_identical =
                |it: &RunRecord| it.id != run.id && it.key.is_some() && it.key == run.key;
            oracle.require(
                !earlier.any(is_identical),
                Promise::Once,
                run.id,
                "its key had two runs",
            );
            let Some(schedule) = run.terms.schedule.map(|id| &database.schedules[&id]) else {
                continue;
            };
            self.note(Seen::Firing, format_args!("{}", run.id));
            let is_due = schedule.next_at.filter(|due| *due <= run.created_at);
            let is_first = is_due.is_some_and(|due| oracle.firings.insert((schedule.id, due)));
            oracle.require(is_first, Promise::Once, run.id, "it is of no firing, or of one twice");
            let has_ended = |id| {
                let now = changes.runs.changed().find(|it| it.id == id);
                now.unwrap_or(&database.runs[&id]).state.is_final()
            };
            let is_alone = schedule.last_run.is_none_or(has_ended);
            oracle.require(is_alone, Promise::Once, run.id, "it overlaps the run before it");
        }

        // A rival's firing would find the run under way, and so show only as one that was skipped.
        for (id, after) in changes.schedules.changes() {
            let Some(before) = database.schedules.get(id) else { continue };
            let is_due = before.next_at.is_some_and(|due| due <= self.timestamp() + SECOND);
            let firings = after.fired + after.skipped - before.fired - before.skipped;
            oracle.require(firings <= is_due.into(), Promise::Once, id, "it fired before its time");
        }

        for told in &changes.moments {
            let (run, moment) = (told.run, &told.moment);
            self.trace(format_args!(
                "  {run}: {} {:?} {:?}",
                moment.kind, moment.call, moment.detail
            ));
            let count = oracle.moments.entry(run).or_default();
            *count += 1;
            let follows = moment.number == *count;
            oracle.require(follows, Promise::P5, run, "its timeline has a gap or a repeat");
            let is_held = || {
                moment.call.is_some_and(|id| {
                    database.calls.get(&id).is_some_and(|it| it.state == State::Pending)
                })
            };
            let seen = match (moment.kind, moment.detail.as_deref()) {
                (MomentKind::Call, Some("replayed")) if is_held() => Seen::HeldAcrossAttempts,
                (MomentKind::Call, Some("replayed")) => Seen::Replay,
                (MomentKind::Checkpoint, _) => Seen::Checkpoint,
                (MomentKind::Refusal, _) => Seen::Blocked,
                (MomentKind::Ended, _) if moment.name.as_deref() == Some("cancelled") => {
                    Seen::CancelledRun
                }
                (MomentKind::Ended, None) if moment.attempt > 1 => Seen::ResumedToSuccess,
                _ => continue,
            };
            self.note(seen, format_args!("{run}"));
        }
    }
}

impl Oracle {
    pub(crate) fn finish_runs(&mut self, dedupe: Dedupe, database: &Database) {
        for run in database.runs.values() {
            self.require(run.state.is_final(), Promise::Settles, run.id, "it never ended");
            let has_succeeded = run.state == RunState::Succeeded;
            let is_honest = !has_succeeded || run.refusal.is_none();
            self.require(is_honest, Promise::Unattended, run.id, "it succeeded despite a refusal");
            self.check_effects(run, dedupe, database);
        }
    }
}
