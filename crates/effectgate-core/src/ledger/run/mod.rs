//! Runs. A run owns its calls, and one attempt at a time may add to them.
//!
//! [`attempt`] has what a worker does to a run, [`attempt_token`] what its agent's calls must show, and
//! [`life`] how it begins and ends. [`left_open`] has the calls that outlast its agent, and [`scratch`]
//! those whose effects can be lost. A run is under its agent's lock, as that agent's calls are.

mod attempt;
mod attempt_token;
mod left_open;
mod life;
mod scratch;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::attempt::{
    AttemptIdentity, AttemptUpdate, BeginAttempt, Begun, ReportAttempt, Reported,
};
pub use self::attempt_token::{
    AttemptToken, Block, CheckAttempt, FindWindow, NoteShown, RunRef, checkpointing, window_closed,
};
use self::left_open::LeftOpen;
pub use self::life::{CancelRun, ForgetRuns, NewRun, ReadRun, StartRun};
pub(super) use self::scratch::{Exports, ScratchHistory, Undone};
pub use self::scratch::{NoteExport, Scratch};
use super::{Actor, Notice, Record};
use crate::call::{CallId, Delivery, State};
use crate::digest::Digest;
use crate::error::Error;
use crate::run::{Artifact, RunBudget, RunId, RunState, RunUsage};
use crate::schedule::ScheduleId;
use crate::tool::{Effect, Level};

/// The artifact that says what a run or a schedule is to do.
pub const TASK: &str = "task";

/// The artifact with a run's output.
pub const RESULT: &str = "result";

/// The artifact with a run's latest checkpoint.
pub const CHECKPOINT: &str = "checkpoint";

/// The artifact with what a run's command wrote.
pub const LOG: &str = "log";

/// The name of the artifact with an event's payload.
pub fn event_artifact(attempt: u32, sequence: u64) -> String {
    format!("event {attempt} {sequence}")
}

/// How long a run may take whose agent has no `deadline` of its own.
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

/// All that is stored about a run, but for its timeline and its sealed artifacts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// The run's id.
    pub id: RunId,
    /// What the run was asked for with.
    pub terms: RunTerms,
    /// What a retry finds the run by, if it has a key, and what that retry must ask for.
    pub key: Option<(Digest, Digest)>,
    /// Where the run stands.
    pub state: RunState,
    /// Why the run did not succeed.
    pub error: Option<Error>,
    /// The refusal that blocks the run's tools.
    pub refusal: Option<Error>,
    /// Present until every channel has been told of the run's refusal.
    pub notice: Option<Notice>,
    /// When the run was asked for.
    pub created_at: Timestamp,
    /// When the run fails, unless it has ended.
    pub deadline: Timestamp,
    /// Until when nobody need attend to the run: the end of a lease, or of a pause in the queue. Once it has
    /// ended, when that was.
    pub until: Timestamp,
    /// The run's latest attempt.
    pub attempt: Option<Attempt>,
    /// How many attempts were lost.
    losses: u32,
    /// The run's present epoch, which rises with each checkpoint and at the end of each attempt.
    #[serde(rename = "stretch")]
    epoch: u32,
    /// The epochs that ended with an attempt. No checkpoint knows of their calls.
    lost: Vec<u32>,
    /// The run's latest checkpoint.
    pub checkpoint: Option<Checkpoint>,
    /// The write that the run both made last and sent last, if there is one.
    pub(super) latest_write: Option<CallId>,
    /// A call that was held or unknown has ended, and the run's agent has shown no sign of having heard.
    has_unheard: bool,
    /// The run's agent has succeeded, so it has no more attempts, and only waits for the calls that were left open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_agent_finished: bool,
    /// The calls whose outcome the run's agent has not been given.
    #[serde(default, skip_serializing_if = "LeftOpen::is_empty")]
    left_open: LeftOpen,
    /// When effects have left the run's scratch state.
    #[serde(default)]
    exports: Exports,
    /// What the run has taken from its budget, including the writes that wait to be sent.
    pub used: RunUsage,
    /// The run's calls that have no outcome yet.
    open: OpenCounts,
    /// How long the run's timeline is.
    pub(super) moments: u64,
    /// What is stored for the run, besides its task and its events.
    pub artifacts: Vec<Artifact>,
    /// All that is sealed has been removed.
    pub forgotten: bool,
}

/// An agent, as the one that work is done for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The agent's tenant.
    pub tenant: String,
    /// The agent's name.
    pub agent: String,
    /// See [`Record::profile`].
    pub profile: Option<String>,
}

/// What a run is asked for with, besides its task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunTerms {
    /// The run's agent.
    pub owner: Owner,
    /// The tool, if the run is a single call.
    pub tool: Option<String>,
    /// The schedule that started the run.
    pub schedule: Option<ScheduleId>,
    /// The highest level that the run may use, if the run is unattended.
    pub ceiling: Option<Level>,
    /// What the run may use.
    pub budget: RunBudget,
}

/// One fenced try at a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// The attempt's fencing token, from 1.
    pub number: u32,
    /// The attempt's identity.
    pub opening: AttemptIdentity,
    started_at: Timestamp,
    /// When the checkpoint from which the attempt began was taken.
    #[serde(default)]
    restored: Option<Timestamp>,
    phase: Phase,
    /// Until when new writes wait for a checkpoint, at the most.
    paused_until: Option<Timestamp>,
    /// The checkpoint's epoch, until the agent makes or is given a write that is not of that epoch.
    /// Until then, its state may turn out to have been behind when the checkpoint was taken.
    behind: Option<u32>,
    /// The tools to which the attempt has made new writes, if it is a resumed one.
    new_writes: BTreeSet<String>,
    /// The sequence number of the attempt's last event.
    events: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    /// A worker has the attempt, and the agent may not use tools yet.
    Starting,
    Open,
    Ended,
}

/// What a checkpoint can be restored to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The agent's version.
    pub version: Option<String>,
    /// The checkpoint's schema.
    pub schema: String,
    /// When the checkpoint was taken.
    #[serde(default)]
    taken_at: Timestamp,
    /// Covers the checkpoint's state alone.
    state: Digest,
    /// [`RunRecord::latest_write`] then. The agent may have been just about to note the checkpoint's result.
    latest_write: Option<CallId>,
    /// The epoch that the checkpoint ended.
    #[serde(rename = "stretch")]
    epoch: u32,
    /// The fingerprint of the first new write after the checkpoint.
    next_write: Option<Digest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct OpenCounts {
    pending: u32,
    ready: u32,
    /// The writes that are being sent.
    writing: u32,
    /// The writes that are pending or ready, and count against the budget.
    #[serde(default)]
    unsent_writes: u32,
}

impl RunRecord {
    /// How many attempts have begun, which is the fencing token of the latest.
    pub fn attempts(&self) -> u32 {
        self.attempt.as_ref().map_or(0, |attempt| attempt.number)
    }

    /// When a worker is next to attend to the run.
    pub fn due(&self) -> Option<Timestamp> {
        (!self.state.is_final()).then(|| self.until.min(self.deadline))
    }

    /// When the run ended, for as long as it has sealed parts to remove.
    pub fn ended(&self) -> Option<Timestamp> {
        (self.state.is_final() && !self.forgotten).then_some(self.until)
    }

    /// The digest of the id by which the run's agent may use tools just now.
    pub fn window(&self) -> Option<Digest> {
        self.attempt.as_ref().filter(|it| it.phase == Phase::Open).map(|it| it.opening.window)
    }

    /// Whether a checkpoint has begun, and not ended.
    pub fn is_paused(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.paused_until.is_some())
    }

    /// The number of the last moment of the run's timeline.
    pub fn last_moment(&self) -> u64 {
        self.moments
    }

    /// Whether the run's timeline goes on after the moment with this number.
    pub fn has_moments_after(&self, number: u64) -> bool {
        self.moments > number
    }

    /// Whether one of the run's writes is being sent.
    pub fn is_writing(&self) -> bool {
        self.open.writing > 0
    }

    /// The run's calls, and the writes among them that have been sent.
    pub fn usage(&self) -> RunUsage {
        let writes = self.used.writes.saturating_sub(self.open.unsent_writes.into());
        RunUsage { writes, ..self.used }
    }

    /// Whether the run's calls may still be sent.
    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        !self.state.is_final() && now < self.deadline
    }

    /// Since when the run's agent can have been at work without a break.
    pub(super) fn resumed_at(&self) -> Timestamp {
        self.attempt.as_ref().map_or(self.created_at, |attempt| attempt.started_at)
    }

    /// Accounts for one of the run's calls, which was in the state `before` or is new.
    pub(super) fn count(&mut self, call: &Record, before: Option<State>) {
        let is_write = call.effect == Effect::Write;
        if before.is_none() && call.thread.follows.is_none() {
            self.used.calls += 1;
            self.used.writes += u64::from(is_write);
        }
        if is_write && call.thread.follows.is_none() {
            let is_unsent = |state| matches!(state, State::Pending | State::Ready);
            let change =
                i32::from(is_unsent(call.state)) - i32::from(before.is_some_and(is_unsent));
            self.open.unsent_writes = self.open.unsent_writes.saturating_add_signed(change);
            if call.state.is_final() && call.delivery == Delivery::NotSent {
                self.used.writes = self.used.writes.saturating_sub(1);
            }
        }
        if before.is_none() {
            if let Some(attempt) = self.attempt.as_mut().filter(|it| is_write && it.number > 1) {
                attempt.new_writes.insert(call.tool.clone());
            }
            if let Some(checkpoint) = self.checkpoint.as_mut().filter(|_| is_write) {
                checkpoint.next_write.get_or_insert(call.fingerprint);
            }
            self.note_call(call);
            self.hear(call.since);
        } else if call.is_unheard {
            self.has_unheard = true;
        }
        for (state, change) in [(before, -1), (Some(call.state), 1)] {
            let count = match state {
                Some(State::Pending) => &mut self.open.pending,
                Some(State::Ready) => &mut self.open.ready,
                Some(State::Sending) if is_write => &mut self.open.writing,
                _ => continue,
            };
            *count = count.saturating_add_signed(change);
        }
        self.follow_left_open(call, before.is_none());
        self.restate();
    }

    /// Whether this attempt has used a tool in a way that the ones before did not.
    fn has_diverged(&self, tool: &str) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.new_writes.contains(tool))
    }

    /// Notes that the run's agent has made `call`, or is about to be given it. See [`Attempt::behind`].
    pub(super) fn note_call(&mut self, call: &Record) {
        if let Some(attempt) = self.attempt.as_mut().filter(|_| call.effect == Effect::Write) {
            attempt.behind.take_if(|epoch| call.run.is_none_or(|run_ref| run_ref.epoch != *epoch));
        }
    }

    /// A resumed agent is behind its checkpoint unless it begins with the write that first followed the checkpoint.
    fn shows_itself_behind(&self, fingerprint: Digest) -> bool {
        let next = self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.next_write);
        next.is_some_and(|next| next != fingerprint)
    }

    /// Notes that the agent has been answered, or gone on to another call, and so has caught up. A checkpoint that
    /// is under way may have its state already, so for that it is too late.
    pub(super) fn hear(&mut self, now: Timestamp) {
        self.has_unheard &= self.attempt.as_ref().is_some_and(|attempt| attempt.is_paused(now));
    }

    /// The attempt with this fencing token, provided that it still has the run.
    fn held_by(&self, number: u32, now: Timestamp) -> Option<&Attempt> {
        let attempt = self.attempt.as_ref().filter(|it| it.number == number)?;
        (attempt.phase != Phase::Ended && now < self.until && self.is_live(now)).then_some(attempt)
    }

    fn restate(&mut self) {
        self.state = match self.state {
            state if state.is_final() => state,
            _ if self.open.pending > 0 || self.has_agent_finished => RunState::Waiting,
            _ if self.window().is_some() => RunState::Running,
            _ => RunState::Queued,
        };
    }

    fn is_seen_by(&self, actor: &Actor) -> bool {
        actor.sees_agent(&self.terms.owner.tenant, &self.terms.owner.agent)
    }
}

#[cfg(test)]
mod tests;
