//! Working on runs: claiming those that are due, and following them.
//!
//! [`duty`] holds an attempt's lease, while [`host`], [`command`] or [`call`] does its work.

mod call;
mod checkpoint;
mod command;
mod duty;
mod host;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::Error;
use effectgate_core::ledger::{
    Actor, BeginAttempt, Begun, Opening, Pass, ReadRun, RunRecord, checkpointing,
};
use effectgate_core::run::RunId;
use effectgate_core::secret::Secret;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use self::duty::Duty;
use super::Engine;
use super::room::Rooms;
use super::view::MAX_WAIT;
use super::worker::ABANDONED;
use crate::runtime::{Place, Runtime};
use crate::tokens;

/// The pauses of whoever waits on a run grow from the first to the longest.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// The runs that this process is at work on.
pub(super) struct Runs {
    rooms: Rooms,
    /// Each has its worker look at the run at once.
    alarms: Mutex<HashMap<RunId, Arc<Notify>>>,
}

impl Runs {
    pub(super) fn new(max_runs: usize) -> Self {
        Self { rooms: Rooms::new(max_runs), alarms: Mutex::default() }
    }
}

impl Engine {
    /// Attends to a run that is due at `now`. If this process gets it, it works on in a task of its own.
    pub(super) async fn begin_attempt(self: Arc<Self>, run: RunRecord, now: Timestamp) {
        let revision = self.revision();
        let runtime = revision.runtime(&run.terms.owner).filter(|_| run.terms.tool.is_none());
        // Another program on this database may have the Rust tool, or the door for a sandbox.
        let is_able = match (&run.terms.tool, runtime.as_deref()) {
            (Some(tool), _) => revision.catalog.get(Some(&run.terms.owner.tenant), tool).is_some(),
            (None, Some(Runtime { place: Place::Command(_), .. })) => self.setup.door.is_some(),
            (None, _) => true,
        };
        if !is_able && run.has_agent() && run.due().is_some_and(|due| now < due + ABANDONED) {
            return;
        }
        let Ok(random) = tokens::random::<32>() else { return };
        let seed = Hasher::new("attempt").bytes(&random).finish();
        let id = self.attempt_id(seed);
        let room =
            run.has_agent().then(|| self.runs.rooms.take(&run.terms.owner.tenant).ok()).flatten();
        let opening = room.as_ref().map(|_| Opening {
            seed,
            window: tokens::digest(id.expose()),
            version: runtime.as_ref().map(|runtime| runtime.version.clone()),
        });
        let begin =
            BeginAttempt { id: run.id, opening, revision: revision.digest, lease: self.lease() };
        let Ok(Begun { run, ousted }) = self.store.execute(begin).await else { return };

        if let Some(ousted) = ousted {
            self.stop_execution(runtime.as_deref(), &ousted);
        }
        if let Some(run) = run {
            let duty = Duty::new(Arc::clone(&self), run, runtime, id);
            self.attendants.spawn(async move {
                let _room = room;
                duty.serve().await;
            });
        }
    }

    /// Stops the agent of a run that has been cancelled. If its worker is elsewhere, that may well be dead.
    pub(crate) fn halt(&self, run: &RunRecord) {
        if let Some(alarm) = self.runs.alarms.lock().get(&run.id) {
            alarm.notify_one();
        } else if let Some(attempt) = &run.attempt {
            self.stop_execution(
                self.revision().runtime(&run.terms.owner).as_deref(),
                &attempt.opening,
            );
        }
    }

    fn stop_execution(&self, runtime: Option<&Runtime>, attempt: &Opening) {
        if let Some(Runtime { place: Place::Endpoint(host), .. }) = runtime {
            let execution = host.execution(self.attempt_id(attempt.seed).expose());
            self.attendants.spawn(async move { execution.stop().await });
        }
    }

    /// The run as it stands once that is `enough`, the time is up, or the gate closes.
    pub(crate) async fn follow_run(
        &self,
        id: RunId,
        viewer: &Actor,
        wait: Duration,
        enough: impl Fn(&RunRecord) -> bool,
    ) -> Result<RunRecord, Error> {
        let (deadline, read) =
            (Instant::now() + wait.min(MAX_WAIT), ReadRun { id, by: viewer.clone() });
        let (mut run, mut pause) = (self.store.query(read.clone()).await??, FIRST_LOOK);
        while !enough(&run)
            && !self.closing.is_cancelled()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            sleep(pause.min(left)).await;
            pause = (pause * 2).min(LONGEST_LOOK);
            // While the database is away, what we last saw is still the best answer.
            if let Ok(Ok(latest)) = self.store.query(read.clone()).await {
                run = latest;
            }
        }
        Ok(run)
    }

    /// Makes a request of an attempt's, again and again for as long as a checkpoint holds it up.
    pub(super) async fn between_checkpoints<T, F: Future<Output = Result<T, Error>>>(
        &self,
        pass: &Pass,
        request: impl Fn() -> F,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + 2 * checkpoint::MAX_PAUSE;
        loop {
            match request().await {
                Err(error) if error == checkpointing() && Instant::now() < deadline => {
                    let is_over = |run: &RunRecord| !run.is_paused();
                    self.follow_run(pass.run, &Actor::Gate, LONGEST_LOOK, is_over).await?;
                }
                outcome => return outcome,
            }
        }
    }

    /// A UUID, as hosts expect. Nobody without the master key can get from the stored `seed` to it.
    pub(crate) fn attempt_id(&self, seed: Digest) -> Secret {
        let digest =
            Hasher::new("execution").text(self.store.master_key().expose()).digest(seed).finish();
        let bytes = std::array::from_fn(|index| digest.as_bytes()[index]);
        Secret::new(uuid::Builder::from_random_bytes(bytes).into_uuid().to_string())
    }
}
