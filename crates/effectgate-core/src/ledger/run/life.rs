//! How a run begins and ends.

use std::time::Duration;

use jiff::Timestamp;

use super::left_open::{LeftOpen, list_open_calls};
use super::{Exports, OpenCounts, Phase, RunRecord, RunTerms, TASK};
use crate::digest::Digest;
use crate::error::{Code, Error, error, with_hint};
use crate::ledger::record::explained;
use crate::ledger::time::after;
use crate::ledger::{Actor, AuditAction, AuditEntry, Command, DedupeKey, Need, Rows, Sealed};
use crate::run::{MomentKind, RunId, RunState, RunUsage, no_such_run};

/// A run that is not stored yet.
#[derive(Clone, Debug)]
pub struct NewRun {
    /// The id that it will have.
    pub id: RunId,
    /// What the run is asked for with.
    pub terms: RunTerms,
    /// The run's goal and input.
    pub task: Sealed,
    /// How long it may take.
    pub time: Duration,
}

impl NewRun {
    pub(in crate::ledger) fn queue(&self, by: &str, rows: &mut Rows, now: Timestamp) -> RunRecord {
        let run = RunRecord {
            id: self.id,
            terms: self.terms.clone(),
            key: None,
            state: RunState::Queued,
            error: None,
            refusal: None,
            notice: None,
            created_at: now,
            deadline: after(now, self.time),
            until: now,
            attempt: None,
            losses: 0,
            epoch: 0,
            lost: Vec::new(),
            checkpoint: None,
            latest_write: None,
            has_unheard: false,
            has_agent_finished: false,
            left_open: LeftOpen::default(),
            exports: Exports::default(),
            used: RunUsage::default(),
            open: OpenCounts::default(),
            moments: 0,
            artifacts: Vec::new(),
            forgotten: false,
        };
        rows.log(AuditEntry::of_agent(AuditAction::RunStarted, &run.terms.owner, by, run.id, now));
        rows.store_artifact(run.id, &run.terms.owner, TASK, &self.task);
        rows.tables.runs.put(run.id, run.clone());
        run
    }
}

/// Queues a run, unless it is a retry. It replies with the run, and whether it was.
#[derive(Clone, Debug)]
pub struct StartRun {
    /// The run.
    pub run: NewRun,
    /// A program's idempotency key.
    pub key: Option<String>,
    /// Covers its goal and input.
    pub fingerprint: Digest,
    /// Who asks.
    pub by: Actor,
}

impl StartRun {
    fn name(&self) -> Option<DedupeKey> {
        let (owner, key) = (&self.run.terms.owner, self.key.as_ref()?);
        Some(DedupeKey::new(&owner.tenant, &owner.agent, "run", key.as_bytes()))
    }
}

impl Command for StartRun {
    type Reply = Result<(RunRecord, bool), Error>;

    fn needs(&self) -> Vec<Need> {
        self.name().map(Need::RunNamed).into_iter().collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let key = self.name().map(|dedupe_key| (dedupe_key.name, self.fingerprint));
        match self.name().and_then(|dedupe_key| rows.run_named(&dedupe_key)) {
            Some(earlier) if earlier.key == key => Ok((earlier.clone(), true)),
            Some(_) => Err(error(
                Code::IdempotencyConflict,
                "this key was used before, with another goal or input",
            )),
            None => {
                let run = RunRecord { key, ..self.run.queue(self.by.name(), rows, now) };
                rows.tables.runs.put(run.id, run.clone());
                Ok((run, false))
            }
        }
    }
}

/// Reads a run.
#[derive(Clone, Debug)]
pub struct ReadRun {
    /// The run.
    pub id: RunId,
    /// Who asks.
    pub by: Actor,
}

impl Command for ReadRun {
    type Reply = Result<RunRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Run(self.id)]
    }

    fn decide(&self, rows: &mut Rows, _: Timestamp) -> Self::Reply {
        rows.run(self.id).filter(|run| run.is_seen_by(&self.by)).cloned().ok_or_else(no_such_run)
    }
}

/// Ends a run, whatever its worker is doing.
#[derive(Clone, Debug)]
pub struct CancelRun {
    /// The run.
    pub id: RunId,
    /// Who asks.
    pub by: Actor,
    /// Why, in their words.
    pub reason: Option<String>,
    /// The run fails instead, because it was unfinished in a backup that has been restored.
    pub is_restored: bool,
}

impl Command for CancelRun {
    type Reply = Result<RunRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Run(self.id), Need::CallsOf(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let read = ReadRun { id: self.id, by: self.by.clone() };
        let hint =
            "Its timeline shows which calls were sent. Start a new run if it is still wanted.";
        match read.decide(rows, now)?.state {
            RunState::Cancelled => {}
            state if state.is_final() => {
                let message = format!("the run has ended as {state}");
                return Err(with_hint(Code::AlreadyDecided, message, "Read it to see how."));
            }
            _ if self.is_restored => {
                let message = "it was unfinished in the backup that was restored";
                let hint = "It may have gone on after that backup. Check before you start it anew.";
                fail(self.id, with_hint(Code::OutcomeUnknown, message, hint), rows, now);
            }
            _ => {
                let message = explained("cancelled", &self.by, self.reason.as_deref());
                let cause = with_hint(Code::Cancelled, message, hint);
                end(self.id, RunState::Cancelled, Some(cause), &self.by, rows, now);
            }
        }
        read.decide(rows, now)
    }
}

/// Removes all that is sealed of runs that ended long enough ago. The runs and their keys stay.
#[derive(Clone, Debug)]
pub struct ForgetRuns {
    /// The runs.
    pub ids: Vec<RunId>,
    /// For how long they are kept.
    pub retention: Duration,
}

impl Command for ForgetRuns {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        self.ids.iter().copied().map(Need::Run).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        for &id in &self.ids {
            let ended = rows.run(id).and_then(RunRecord::ended);
            if ended.is_some_and(|at| after(at, self.retention) <= now) {
                rows.change_run(id, |run| (run.forgotten, run.artifacts) = (true, Vec::new()));
                rows.tables.emptied.push(id.to_string());
            }
        }
    }
}

pub(super) fn fail(id: RunId, cause: Error, rows: &mut Rows, now: Timestamp) {
    end(id, RunState::Failed, Some(cause), &Actor::Gate, rows, now);
}

/// The one way out of a run. It needs [`Need::CallsOf`].
pub(super) fn end(
    id: RunId,
    state: RunState,
    cause: Option<Error>,
    by: &Actor,
    rows: &mut Rows,
    now: Timestamp,
) {
    let reason = format!("its run ended as {state}");
    for call in list_open_calls(id, rows, now) {
        rows.cancel_if_unsent(call.id, &reason, now);
    }
    let left_open = rows.run(id).map(|run| &run.left_open).filter(|it| !it.is_empty());
    let left_open = left_open.map(|it| format!("calls left open: {}", it.summary()));
    let why = cause.as_ref().map(|cause| cause.message.clone());
    let detail = why.into_iter().chain(left_open).reduce(|why, more| format!("{why}; {more}"));
    let owner = rows.change_run(id, |run| {
        (run.state, run.error, run.until) = (state, cause, now);
        run.attempt.iter_mut().for_each(|attempt| attempt.phase = Phase::Ended);
        run.terms.owner.clone()
    });
    rows.log_moment(id, MomentKind::Ended, now, |it| {
        (it.name, it.detail) = (Some(state.to_string()), detail)
    });
    if let Some(owner) = owner {
        let about = format_args!("{id} as {state}");
        rows.log(AuditEntry::of_agent(AuditAction::RunEnded, &owner, by.name(), about, now));
    }
}
