//! Working on runs: claiming those that are due, and following them.
//!
//! [`attempt`] holds an attempt's lease, while [`host`], [`command`] or [`call`] does its work.

mod attempt;
mod call;
mod checkpoint;
mod command;
mod host;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::digest::Hasher;
use effectgate_core::error::Error;
use effectgate_core::ledger::{
    Actor, AttemptIdentity, AttemptToken, BeginAttempt, Begun, ReadRun, RunRecord, checkpointing,
};
use effectgate_core::run::RunId;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::attempt::AttemptLease;
use super::worker::ABANDONED;
use crate::auth::identity::{Identity, execution_id};
use crate::node::Node;
use crate::node::permits::Permits;
use crate::pipeline::Pipeline;
use crate::pipeline::wait::MAX_WAIT;
use crate::revision::runtime::{Place, Runtime};
use crate::tokens;

/// The pauses of whoever waits on a run grow from the first to the longest.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// Serves the gate's interfaces on a listener inside a sandbox, as this identity, until the token is cancelled.
pub(crate) type Serve = Arc<dyn Fn(Identity, TcpListener, CancellationToken) + Send + Sync>;

/// The runs that this process is at work on.
pub(crate) struct Runs {
    pipeline: Arc<Pipeline>,
    /// None in a program that has no HTTP interfaces to give a command.
    serve: Option<Serve>,
    permits: Permits,
    /// Each has its worker look at the run at once.
    alarms: Mutex<HashMap<RunId, Arc<Notify>>>,
}

impl Runs {
    pub(crate) fn new(pipeline: Arc<Pipeline>, serve: Option<Serve>) -> Self {
        let permits = Permits::new(pipeline.node.revision().config.file.runtimes.max_runs);
        Self { pipeline, serve, permits, alarms: Mutex::default() }
    }

    /// Attends to a run that is due at `now`. If this process gets it, it works on in a task of its own.
    pub(super) async fn begin_attempt(self: Arc<Self>, run: RunRecord, now: Timestamp) {
        let (node, revision) = (&self.pipeline.node, self.pipeline.node.revision());
        let runtime = revision.runtime(&run.terms.owner).filter(|_| run.terms.tool.is_none());
        // Another program on this database may have the Rust tool, or the interfaces for a sandbox.
        let is_able = match (&run.terms.tool, runtime.as_deref()) {
            (Some(tool), _) => revision.catalog.get(Some(&run.terms.owner.tenant), tool).is_some(),
            (None, Some(Runtime { place: Place::Command(_), .. })) => self.serve.is_some(),
            (None, _) => true,
        };
        if !is_able && run.has_agent() && run.due().is_some_and(|due| now < due + ABANDONED) {
            return;
        }
        let Ok(random) = tokens::random::<32>() else { return };
        let seed = Hasher::new("attempt").bytes(&random).finish();
        let id = execution_id(&node.store, seed);
        let permit =
            run.has_agent().then(|| self.permits.take(&run.terms.owner.tenant).ok()).flatten();
        let opening = permit.as_ref().map(|_| AttemptIdentity {
            seed,
            window: tokens::digest(id.expose()),
            version: runtime.as_ref().map(|runtime| runtime.version.clone()),
        });
        let begin =
            BeginAttempt { id: run.id, opening, revision: revision.digest, lease: node.lease() };
        let Ok(Begun { run, superseded }) = node.store.execute(begin).await else { return };

        if let Some(superseded) = superseded {
            self.stop_execution(runtime.as_deref(), &superseded);
        }
        if let Some(run) = run {
            let lease = AttemptLease::new(Arc::clone(&self), run, runtime, id);
            node.support_tasks.spawn(async move {
                let _permit = permit;
                lease.serve().await;
            });
        }
    }

    /// Stops the agent of a run that has been cancelled. If its worker is elsewhere, that may well be dead.
    pub(crate) fn halt(&self, run: &RunRecord) {
        if let Some(alarm) = self.alarms.lock().get(&run.id) {
            alarm.notify_one();
        } else if let Some(attempt) = &run.attempt {
            self.stop_execution(
                self.pipeline.node.revision().runtime(&run.terms.owner).as_deref(),
                &attempt.opening,
            );
        }
    }

    fn stop_execution(&self, runtime: Option<&Runtime>, attempt: &AttemptIdentity) {
        if let Some(Runtime { place: Place::Endpoint(host), .. }) = runtime {
            let node = &self.pipeline.node;
            let execution = host.execution(execution_id(&node.store, attempt.seed).expose());
            node.support_tasks.spawn(async move { execution.stop().await });
        }
    }
}

/// The run as it stands once that is `enough`, the time is up, or the gate closes.
pub(crate) async fn wait_for(
    node: &Node,
    id: RunId,
    viewer: &Actor,
    wait: Duration,
    enough: impl Fn(&RunRecord) -> bool,
) -> Result<RunRecord, Error> {
    let (deadline, read) =
        (Instant::now() + wait.min(MAX_WAIT), ReadRun { id, by: viewer.clone() });
    let (mut run, mut pause) = (node.store.query(read.clone()).await??, FIRST_LOOK);
    while !enough(&run)
        && !node.closing.is_cancelled()
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        sleep(pause.min(left)).await;
        pause = (pause * 2).min(LONGEST_LOOK);
        // While the database is away, what we last saw is still the best answer.
        if let Ok(Ok(latest)) = node.store.query(read.clone()).await {
            run = latest;
        }
    }
    Ok(run)
}

/// Makes a request of an attempt's, again and again for as long as a checkpoint holds it up.
pub(super) async fn between_checkpoints<T, F: Future<Output = Result<T, Error>>>(
    node: &Node,
    attempt: &AttemptToken,
    request: impl Fn() -> F,
) -> Result<T, Error> {
    let deadline = Instant::now() + 2 * checkpoint::MAX_PAUSE;
    loop {
        match request().await {
            Err(error) if error == checkpointing() && Instant::now() < deadline => {
                let is_over = |run: &RunRecord| !run.is_paused();
                wait_for(node, attempt.run, &Actor::Gate, LONGEST_LOOK, is_over).await?;
            }
            outcome => return outcome,
        }
    }
}
