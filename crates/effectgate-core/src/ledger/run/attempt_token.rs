//! What a call needs in order to be part of a run, and how a resumed attempt finds the calls of the ones before.
//!
//! Each call notes the epoch of its run in which the agent last asked for it. An epoch that ends with a
//! checkpoint is accounted for by that checkpoint. An epoch that ends with its attempt is lost, and its calls
//! are owed to whichever attempt asks for them again: in order, and each once, since asking moves a call to
//! the current epoch.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Owner, Phase, RunRecord, Scratch, Undone};
use crate::call::{CallId, Delivery, State};
use crate::digest::{Digest, Hasher};
use crate::error::{Code, Error, error, try_later, with_hint};
use crate::ledger::{AuditAction, AuditEntry, Command, Need, Notice, Record, Rows, Step};
use crate::plan::Runner;
use crate::policy::{level_exceeded, needs_interaction};
use crate::run::{MomentKind, RunBudget, RunId};
use crate::tool::{Effect, Level};

/// The most calls of one run that wait to be sent. Its end cancels them all in one commit.
const MAX_UNSENT: u64 = 2048;

/// An attempt's proof that it may make a call. The commit that stores the call checks the proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptToken {
    /// The run.
    pub run: RunId,
    /// The highest level that the run may use, if the run is unattended.
    pub ceiling: Option<Level>,
    /// The attempt's fencing token; none for what the run's own calls give rise to.
    attempt: Option<u32>,
    /// See [`RunRecord::lost`].
    lost: Vec<u32>,
    /// See [`Attempt::behind`](super::Attempt::behind).
    behind: Option<u32>,
    /// Present if the call's tool works on scratch state.
    pub(super) scratch: Option<Scratch>,
}

/// The run that made a call, and the epoch in which its agent last asked for the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRef {
    /// The run.
    pub id: RunId,
    /// The highest level that the run may use, if the run is unattended.
    pub ceiling: Option<Level>,
    #[serde(rename = "stretch")]
    pub(super) epoch: u32,
}

impl RunRecord {
    /// The token of the run's latest attempt.
    pub fn attempt_token(&self) -> AttemptToken {
        AttemptToken {
            run: self.id,
            ceiling: self.terms.ceiling,
            attempt: Some(self.attempts()),
            lost: self.lost.clone(),
            behind: self.attempt.as_ref().and_then(|attempt| attempt.behind),
            scratch: None,
        }
    }

    /// The token for the calls from inside a sandbox that is made now. Its commands may be ones that an earlier attempt
    /// ran in a sandbox that has gone, so the writes of earlier attempts are owed to them.
    pub fn token_for_nested_calls(&self) -> AttemptToken {
        AttemptToken { attempt: None, behind: None, ..self.attempt_token() }
    }

    /// Refuses every tool once the run has been refused any tool.
    pub fn require_unblocked(&self) -> Result<(), Error> {
        let Some(Error { code, message, .. }) = &self.refusal else { return Ok(()) };
        let message = format!("this run has been refused a tool, as {code}: {message}");
        Err(error(Code::RunBlocked, message))
    }
}

impl RunRef {
    #[cfg(test)]
    pub(in crate::ledger) fn of_first_attempt(id: RunId) -> Self {
        Self { id, ceiling: None, epoch: 0 }
    }

    /// The token for what the call gives rise to: its tool's questions, and the calls from its sandbox.
    pub fn attempt_token(self) -> AttemptToken {
        let Self { id: run, ceiling, .. } = self;
        AttemptToken { run, ceiling, attempt: None, lost: Vec::new(), behind: None, scratch: None }
    }

    /// Refuses a call that the run can no longer make.
    pub(in crate::ledger) fn admit(
        self,
        call: &Record,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<(), Error> {
        let run = rows.run(self.id).filter(|run| run.is_live(now));
        let run = run.ok_or_else(|| error(Code::Cancelled, "its run has ended"))?;
        run.require_unblocked()?;
        if let Some(ceiling) = run.terms.ceiling.filter(|ceiling| call.level > *ceiling) {
            return Err(self.block(level_exceeded(&call.tool, call.level, ceiling), rows, now));
        }
        Ok(())
    }

    /// Refuses to have unattended work wait for a person.
    pub(in crate::ledger) fn may_wait(
        self,
        what: &str,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<(), Error> {
        if self.ceiling.is_some() {
            return Err(self.block(needs_interaction(what), rows, now));
        }
        Ok(())
    }

    /// Refuses so many more calls, and `writes` among them, unless the run's budget covers them.
    pub(in crate::ledger) fn afford(
        self,
        calls: u64,
        writes: u64,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<(), Error> {
        let Some(RunRecord { terms, used, open, .. }) = rows.run(self.id) else { return Ok(()) };
        if u64::from(open.pending + open.ready) + calls > MAX_UNSENT {
            let message = format!("a run has at most {MAX_UNSENT} calls that wait to be sent");
            return Err(with_hint(Code::TooLarge, message, "Wait for some, or cancel them."));
        }
        let RunBudget { calls: max_calls, writes: max_writes } = terms.budget;
        let wanted = [
            ("calls", used.calls + calls, max_calls),
            ("writes", used.writes + writes, max_writes),
        ];
        for (what, count, max) in wanted {
            if let Some(max) = max.filter(|max| count > *max) {
                let message = format!("it is beyond the run's budget of {max} {what}");
                return Err(self.block(error(Code::BudgetExhausted, message), rows, now));
            }
        }
        Ok(())
    }

    /// Records the run's first refusal, and gives what its agent is to be told.
    pub(in crate::ledger) fn block(self, refusal: Error, rows: &mut Rows, now: Timestamp) -> Error {
        let refusal = Error { retryable: false, retry_after: None, ..refusal };
        let first = rows.change_run(self.id, |run| -> Result<Owner, Error> {
            run.require_unblocked()?;
            (run.refusal, run.notice) = (Some(refusal.clone()), Some(Notice::new(now)));
            Ok(run.terms.owner.clone())
        });
        let owner = match first {
            Some(Ok(owner)) => owner,
            Some(Err(blocked)) => return blocked,
            None => return refusal,
        };
        let about = format_args!("{} as {}", self.id, refusal.code);
        rows.log(AuditEntry::of_agent(AuditAction::RunBlocked, &owner, &owner.agent, about, now));
        rows.log_moment(self.id, MomentKind::Refusal, now, |it| {
            (it.name, it.detail) = (Some(refusal.code.to_string()), Some(refusal.message.clone()));
        });
        refusal
    }
}

impl AttemptToken {
    /// See [`RunRef::attempt_token`].
    #[must_use]
    pub fn of_run(&self) -> Self {
        Self { attempt: None, lost: Vec::new(), behind: None, scratch: None, ..*self }
    }

    /// The attempt's fencing token. A token from [`AttemptToken::of_run`] or [`RunRef::attempt_token`] has none.
    pub fn attempt(&self) -> Option<u32> {
        self.attempt
    }

    /// The rows needed to check the token, and to find what is owed for this fingerprint.
    pub(in crate::ledger) fn needs(&self, fingerprint: Digest) -> impl Iterator<Item = Need> {
        let epochs = self.lost.iter().chain(&self.behind);
        let replays = epochs.map(move |epoch| replay_key(self.run, *epoch, fingerprint));
        replays.map(Need::Replays).chain([Need::Run(self.run)])
    }

    /// The run, provided that this attempt's window is open.
    fn show<'r>(&self, rows: &'r Rows, now: Timestamp) -> Result<&'r RunRecord, Error> {
        let is_open = |run: &&RunRecord| match self.attempt {
            Some(number) => run.held_by(number, now).is_some_and(|it| it.phase == Phase::Open),
            None => run.is_live(now),
        };
        rows.run(self.run).filter(is_open).ok_or_else(window_closed)
    }

    /// Refuses an attempt that may no longer make calls. Otherwise it gives the [`RunRef`] for a call that is made now.
    pub(in crate::ledger) fn check(
        &self,
        effect: Effect,
        rows: &Rows,
        now: Timestamp,
    ) -> Result<RunRef, Error> {
        let run = self.show(rows, now)?;
        run.require_unblocked()?;
        // A checkpoint waits for a command in a sandbox, and so must not hold up that command's own calls.
        let may_pause = effect == Effect::Write && self.attempt.is_some();
        if may_pause && run.attempt.as_ref().is_some_and(|it| it.is_paused(now)) {
            return Err(checkpointing());
        }
        Ok(RunRef { id: self.run, ceiling: run.terms.ceiling, epoch: run.epoch })
    }

    /// The earliest call with this fingerprint that an earlier attempt made, and this one has not been given.
    pub(in crate::ledger) fn owed(
        &self,
        fingerprint: Digest,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Option<Record> {
        let run = rows.run(self.run)?;
        let is_behind = run.shows_itself_behind(fingerprint);
        let scratch = self.scratch_history(run);
        // Nothing is owed for a call of which nothing is left.
        let is_undone =
            |call: &Record| scratch.and_then(|it| it.undone(call)) == Some(Undone::Wholly);
        self.replays(fingerprint, rows, now, |call, _| self.has_lost(call) && !is_undone(call))
            .pop()
            .or_else(|| self.before_checkpoint(fingerprint, rows, now).filter(|_| is_behind))
    }

    /// The call with this fingerprint from just before the checkpoint, for as long as the agent's state may
    /// turn out not to know of it. Of several, a state that lags lacks the latest success first.
    pub(in crate::ledger) fn before_checkpoint(
        &self,
        fingerprint: Digest,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Option<Record> {
        let run = rows.run(self.run)?;
        let behind = run.attempt.as_ref()?.behind.and(self.behind)?;
        let last_write = run.checkpoint.as_ref()?.latest_write;
        self.replays(fingerprint, rows, now, |call, epoch| {
            epoch == behind || (epoch < behind && last_write == Some(call.id))
        })
        .into_iter()
        .max_by_key(|call| (call.state == State::Succeeded, call.id))
    }

    /// Whether an earlier attempt made `call`, and this one has not been given it.
    pub(in crate::ledger) fn has_forgotten(&self, call: &Record) -> bool {
        let last_lost = self.lost.last();
        call.run.is_some_and(|run_ref| run_ref.id == self.run && Some(&run_ref.epoch) <= last_lost)
    }

    /// Whether `call` is of an epoch that ended with its attempt, so that no checkpoint knows of it.
    pub(in crate::ledger) fn has_lost(&self, call: &Record) -> bool {
        call.run.is_some_and(|run_ref| run_ref.id == self.run && self.lost.contains(&run_ref.epoch))
    }

    /// The run's calls that can be owed, the latest first. A read that got no reply is made again instead.
    fn replays(
        &self,
        fingerprint: Digest,
        rows: &mut Rows,
        now: Timestamp,
        is_wanted: impl Fn(&Record, u32) -> bool,
    ) -> Vec<Record> {
        let mut calls = rows.with_fingerprint(fingerprint, now);
        calls.retain(|call| {
            call.replay_key().is_some()
                && !call.is_unanswered_read()
                && call.run.is_some_and(|run| run.id == self.run && is_wanted(call, run.epoch))
        });
        calls
    }
}

impl Record {
    /// Notes that the agent is being shown the call's outcome, if the call has one.
    pub(in crate::ledger) fn hear(&mut self, rows: &mut Rows, now: Timestamp) {
        if self.state.is_final() || self.is_unheard {
            self.is_unheard = false;
            rows.put(self.clone());
            if let Some(run_ref) = self.run {
                rows.change_run(run_ref.id, |run| {
                    run.hear(now);
                    run.note_seen(self.id);
                });
            }
        }
    }

    /// The key by which a resumed attempt finds this call. A call that was never sent, and that nobody rejected, has
    /// none and is tried anew.
    pub fn replay_key(&self) -> Option<Digest> {
        let run_ref = self.run?;
        let is_worth_keeping = self.effect == Effect::Write || self.hold.is_some();
        let came_to_nothing = self.state.is_final()
            && self.state != State::Rejected
            && (self.delivery == Delivery::NotSent
                || (self.state == State::Failed && self.resolution.is_some()));
        let is_asked_step = |step: &Step| step.run == Runner::Agent && !self.awaits_turn();
        let was_asked_for =
            self.thread.follows.is_none() && self.step.as_ref().is_none_or(is_asked_step);
        (is_worth_keeping && was_asked_for && !came_to_nothing)
            .then(|| replay_key(run_ref.id, run_ref.epoch, self.fingerprint))
    }
}

fn replay_key(run: RunId, epoch: u32, fingerprint: Digest) -> Digest {
    // Replay keys are stored, so the purpose `echo` is part of the format.
    let of_run = Hasher::new("echo").text(&run.to_string());
    of_run.bytes(&epoch.to_be_bytes()).digest(fingerprint).finish()
}

/// The refusal of whatever comes from an attempt that is not running.
pub fn window_closed() -> Error {
    error(Code::WindowClosed, "no attempt is running under this id")
}

/// The refusal of a write while its run's checkpoint is being taken. Callers wait it out.
pub fn checkpointing() -> Error {
    try_later(Code::Unavailable, "a checkpoint of the run is being taken", 1)
}

/// Finds the run whose agent may use tools by the id with this digest.
#[derive(Clone, Debug)]
pub struct FindWindow(pub Digest);

impl Command for FindWindow {
    type Reply = Result<RunRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Window(self.0)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let run = rows.tables.runs.values().find(|run| run.window() == Some(self.0));
        let run = run.ok_or_else(window_closed)?;
        run.attempt_token().show(rows, now).cloned()
    }
}

/// Gives the run of an attempt's token, provided that the attempt's window is still open.
#[derive(Clone, Debug)]
pub struct CheckAttempt(pub AttemptToken);

impl Command for CheckAttempt {
    type Reply = Result<RunRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Run(self.0.run)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.show(rows, now).cloned()
    }
}

/// Notes that an agent is being shown how a call has ended. See [`Record::is_unheard`].
#[derive(Clone, Debug)]
pub struct NoteShown(pub CallId);

impl Command for NoteShown {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.0)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        if let Some(mut call) = rows.call(self.0, now) {
            call.hear(rows, now);
        }
    }
}

/// Records that a run has been refused a tool, which blocks all others. It replies with what the agent is told.
#[derive(Clone, Debug)]
pub struct Block {
    /// The attempt.
    pub attempt_token: AttemptToken,
    /// The refusal.
    pub refusal: Error,
}

impl Command for Block {
    type Reply = Error;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Run(self.attempt_token.run)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Error {
        match self.attempt_token.check(Effect::Read, rows, now) {
            Ok(run_ref) => run_ref.block(self.refusal.clone(), rows, now),
            Err(closed) => closed,
        }
    }
}
