//! What a worker does to a run. All of it but the claim is under the attempt's fence.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::attempt_token::window_closed;
use super::left_open::{conclude, finish};
use super::life::fail;
use super::{Attempt, Checkpoint, Phase, RunRecord, event_artifact};
use crate::digest::Digest;
use crate::error::{Code, Error, error, with_hint};
use crate::ledger::guard::require_revision;
use crate::ledger::time::after;
use crate::ledger::{Command, Need, Rows, Sealed};
use crate::run::{Artifact, MomentKind, RunId};

/// The loss of this many attempts fails a run.
const MAX_LOSSES: u32 = 3;

/// The most attempts in all, with those that were given up in good order.
const MAX_ATTEMPTS: u32 = 32;

/// The most events of one attempt.
const MAX_EVENTS: u64 = 4096;

/// How long a run goes to the back of the queue when a node has no room for it.
const QUEUE_PAUSE: Duration = Duration::from_secs(2);

/// Who an attempt is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptIdentity {
    /// Together with the master key, it gives the attempt's id, which is stored nowhere.
    pub seed: Digest,
    /// The digest of that id.
    pub window: Digest,
    /// The agent's version; none for a single call.
    pub version: Option<String>,
}

/// Attends to a run that is due: ends it, or claims it.
#[derive(Clone, Debug)]
pub struct BeginAttempt {
    /// The run.
    pub id: RunId,
    /// The attempt; none if the node has no room for it.
    pub opening: Option<AttemptIdentity>,
    /// The revision that the node has.
    pub revision: Digest,
    /// The length of the lease.
    pub lease: Duration,
}

/// What became of a run that was due.
#[derive(Clone, Debug, Default)]
pub struct Begun {
    /// The run, if this node now has it.
    pub run: Option<RunRecord>,
    /// The attempt that had it until now, whose agent may still be at work.
    pub superseded: Option<AttemptIdentity>,
}

impl Command for BeginAttempt {
    type Reply = Begun;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Run(self.id), Need::CallsOf(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Begun {
        let id = self.id;
        let is_due = |run: &&RunRecord| run.due().is_some_and(|due| due <= now);
        let Some(run) = rows.run(id).filter(is_due) else { return Begun::default() };
        let superseded = run.attempt.as_ref().filter(|it| it.phase != Phase::Ended);
        let superseded = superseded.map(|attempt| attempt.opening.clone());
        let (is_live, has_agent) = (run.is_live(now), run.has_agent());
        if !has_agent {
            // Loading the calls lets those expire whose time has run out.
            rows.calls_of(id, now);
            conclude(id, rows, now);
            if is_live || rows.run(id).is_some_and(|run| run.state.is_final()) {
                return Begun::default();
            }
        }
        if !is_live {
            fail(id, error(Code::DeadlineExceeded, "the run's deadline has passed"), rows, now);
        } else if superseded.is_some() {
            leave(id, "its lease ran out", true, rows, now);
        }
        let run = match &self.opening {
            _ if rows.run(id).is_some_and(|run| run.state.is_final()) => None,
            Some(opening) if require_revision(rows, self.revision).is_ok() => {
                self.claim(opening, rows, now)
            }
            _ => rows.change_run(id, |run| run.until = after(now, QUEUE_PAUSE)).and(None),
        };
        Begun { run, superseded }
    }
}

impl BeginAttempt {
    fn claim(
        &self,
        opening: &AttemptIdentity,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Option<RunRecord> {
        let has_checkpoint = rows.change_run(self.id, |run| {
            run.attempt = Some(Attempt {
                number: run.attempts() + 1,
                opening: opening.clone(),
                started_at: now,
                restored: run.checkpoint.as_ref().map(|it| it.taken_at),
                phase: Phase::Starting,
                paused_until: None,
                new_writes: BTreeSet::new(),
                behind: run.checkpoint.as_ref().map(|it| it.epoch),
                events: 0,
            });
            run.until = after(now, self.lease);
            run.latest_write = run.checkpoint.as_ref().and_then(|it| it.latest_write);
            run.checkpoint.is_some()
        })?;
        let detail = if has_checkpoint { "from the checkpoint" } else { "from the start" };
        rows.log_moment(self.id, MomentKind::AttemptStarted, now, |it| {
            (it.name, it.detail) = (opening.version.clone(), Some(detail.to_owned()));
        });
        rows.run(self.id).cloned()
    }
}

/// Records what an attempt's worker has to say. One that no longer has the run is `window_closed`.
#[derive(Clone, Debug)]
pub struct ReportAttempt {
    /// The run.
    pub id: RunId,
    /// The attempt's fencing token.
    pub attempt: u32,
    /// What the worker reports.
    pub update: AttemptUpdate,
}

/// What a worker can say. Saying it twice does no harm.
#[derive(Clone, Debug)]
pub enum AttemptUpdate {
    /// The worker is still at work, and extends the lease by this much.
    Renew(Duration),
    /// The agent is about to be started, and may use tools.
    Open,
    /// The agent was not started after all.
    Shut,
    /// The agent has reported these events.
    Events(Vec<Reported>),
    /// A checkpoint is to be taken, for which new writes wait at most this long.
    Pause(Duration),
    /// The pause gave no checkpoint, and writes may go on.
    Resume,
    /// The pause gave this checkpoint.
    Checkpoint {
        /// The checkpoint's schema.
        schema: String,
        /// Covers its state alone.
        state: Digest,
        /// The whole checkpoint.
        document: (Artifact, Sealed),
        /// The agent has finished.
        is_last: bool,
    },
    /// This is to be stored for the run.
    Artifact(Artifact, Sealed),
    /// The attempt is over, and another may follow.
    Leave {
        /// Why the attempt is over.
        why: String,
        /// The attempt counts as lost, which a run can bear only so often.
        is_loss: bool,
    },
    /// The agent has ended. So has the run, unless the agent succeeded and left calls open.
    End {
        /// The agent's output.
        result: Option<(Artifact, Sealed)>,
        /// Why the agent has not succeeded.
        error: Option<Error>,
    },
}

/// One of an agent's events.
#[derive(Clone, Debug)]
pub struct Reported {
    /// The event's place among the attempt's events.
    pub sequence: u64,
    /// The event's type.
    pub kind: String,
    /// The event's payload.
    pub payload: (Artifact, Sealed),
}

impl Command for ReportAttempt {
    type Reply = Result<RunRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        match self.update {
            AttemptUpdate::Checkpoint { .. }
            | AttemptUpdate::Leave { .. }
            | AttemptUpdate::End { .. } => vec![Need::CallsOf(self.id), Need::Run(self.id)],
            _ => vec![Need::Run(self.id)],
        }
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let id = self.id;
        let run = rows.run(id).filter(|run| run.held_by(self.attempt, now).is_some());
        let refusal = run.ok_or_else(window_closed)?.refusal.clone();
        match &self.update {
            AttemptUpdate::Renew(lease) => {
                rows.change_run(id, |run| run.until = after(now, *lease));
            }
            AttemptUpdate::Open => self.change(rows, |it| it.phase = Phase::Open),
            AttemptUpdate::Shut => self.change(rows, |it| it.phase = Phase::Starting),
            AttemptUpdate::Events(events) => {
                events.iter().try_for_each(|it| self.add(it, rows, now))?
            }
            AttemptUpdate::Pause(most) => {
                self.change(rows, |it| it.paused_until = Some(after(now, *most)))
            }
            AttemptUpdate::Resume => self.change(rows, |it| it.paused_until = None),
            AttemptUpdate::Checkpoint { schema, state, document, is_last } => {
                // An agent may learn of an approval's outcome long after it. Until then its state lacks that write.
                if *is_last || rows.run(id).is_some_and(|run| !run.has_unheard) {
                    self.checkpoint(schema, *state, document, rows, now);
                }
                self.change(rows, |it| it.paused_until = None);
            }
            AttemptUpdate::Artifact(artifact, sealed) => keep(id, artifact, sealed, rows),
            AttemptUpdate::Leave { why, is_loss } => leave(id, why, *is_loss, rows, now),
            AttemptUpdate::End { result, error } => {
                result.iter().for_each(|(artifact, sealed)| keep(id, artifact, sealed, rows));
                match refusal.or(error.clone()) {
                    Some(cause) => fail(id, cause, rows, now),
                    None => finish(id, rows, now),
                }
            }
        }
        rows.run(id).cloned().ok_or_else(window_closed)
    }
}

impl ReportAttempt {
    fn change(&self, rows: &mut Rows, change: impl FnOnce(&mut Attempt)) {
        rows.change_run(self.id, |run| {
            run.attempt.as_mut().map(change);
            run.restate();
        });
    }

    fn add(&self, event: &Reported, rows: &mut Rows, now: Timestamp) -> Result<(), Error> {
        let Reported { sequence, kind, payload: (artifact, sealed) } = event;
        let is_new =
            |run: &&RunRecord| run.attempt.as_ref().is_some_and(|it| it.events < *sequence);
        let Some(run) = rows.run(self.id).filter(is_new) else { return Ok(()) };
        if *sequence > MAX_EVENTS {
            let message = format!("the agent has reported over {MAX_EVENTS} events in one attempt");
            return Err(with_hint(Code::TooLarge, message, "Have it report fewer."));
        }
        let name = event_artifact(self.attempt, *sequence);
        rows.store_artifact(self.id, &run.terms.owner.clone(), &name, sealed);
        rows.log_moment_of(self.id, MomentKind::Event, Some(name), now, |it| {
            (it.name, it.sha256) = (Some(kind.clone()), Some(artifact.sha256.clone()));
        });
        self.change(rows, |it| it.events = *sequence);
        Ok(())
    }

    /// A state that has not changed knows nothing of the writes since, and nor does one that was taken
    /// while they went on. So neither may stand for them.
    fn checkpoint(
        &self,
        schema: &str,
        state: Digest,
        (artifact, sealed): &(Artifact, Sealed),
        rows: &mut Rows,
        now: Timestamp,
    ) {
        let epoch = rows.change_run(self.id, |run| {
            let attempt = run.attempt.as_ref().filter(|it| it.is_paused(now))?;
            if run.checkpoint.as_ref().is_some_and(|last| last.state == state) {
                return None;
            }
            run.checkpoint = Some(Checkpoint {
                version: attempt.opening.version.clone(),
                schema: schema.to_owned(),
                taken_at: now,
                state,
                latest_write: run.latest_write,
                epoch: run.epoch,
                next_write: None,
            });
            run.epoch += 1;
            Some(run.epoch)
        });
        let Some(epoch) = epoch.flatten() else { return };
        // The agent has yet to hear how these end.
        for mut call in rows.calls_of(self.id, now) {
            if let Some(run_ref) = &mut call.run
                && run_ref.epoch + 1 == epoch
            {
                run_ref.epoch = epoch;
                rows.put(call);
            }
        }
        keep(self.id, artifact, sealed, rows);
        rows.log_moment(self.id, MomentKind::Checkpoint, now, |it| {
            (it.name, it.sha256) = (Some(schema.to_owned()), Some(artifact.sha256.clone()));
        });
    }
}

impl Attempt {
    pub(super) fn is_paused(&self, now: Timestamp) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }
}

fn keep(id: RunId, artifact: &Artifact, sealed: &Sealed, rows: &mut Rows) {
    let owner = rows.change_run(id, |run| {
        run.artifacts.retain(|other| other.name != artifact.name);
        run.artifacts.push(artifact.clone());
        run.terms.owner.clone()
    });
    owner.inspect(|owner| rows.store_artifact(id, owner, &artifact.name, sealed));
}

/// Ends the current attempt, and the run too if that was the last, or if another could use no tool.
fn leave(id: RunId, why: &str, is_loss: bool, rows: &mut Rows, now: Timestamp) {
    let spent = rows.change_run(id, |run| {
        let attempt = run.attempt.as_mut()?;
        attempt.phase = Phase::Ended;
        let number = attempt.number;
        run.lost.push(run.epoch);
        (run.epoch, run.losses, run.until) = (run.epoch + 1, run.losses + u32::from(is_loss), now);
        run.restate();
        (run.losses >= MAX_LOSSES || number >= MAX_ATTEMPTS).then_some(number)
    });
    rows.log_moment(id, MomentKind::AttemptEnded, now, |it| it.detail = Some(why.to_owned()));
    if let Some(refusal) = rows.run(id).and_then(|run| run.refusal.clone()).filter(|_| is_loss) {
        fail(id, refusal, rows, now);
    } else if let Some(attempts) = spent.flatten() {
        let message = format!("the run has had {attempts} attempts, and the last one ended: {why}");
        fail(id, error(Code::AttemptsExhausted, message), rows, now);
    }
}
