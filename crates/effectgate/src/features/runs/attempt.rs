//! One attempt, from its claim to its last report. However its work ends, this closes its window.

use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{AttemptUpdate, RESULT, ReportAttempt, RunRecord, Sealed};
use effectgate_core::run::Artifact;
use effectgate_core::secret::{Scrubber, Secret};
use effectgate_core::text::clip;
use effectgate_store::Task;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Runs;
use crate::node::Node;
use crate::revision::runtime::{Place, Runtime};

/// The pause between tries at a report.
const REPORT_PAUSE: Duration = Duration::from_millis(250);

/// The longest between renewals, which are how a worker hears that another node has cancelled its run.
const MAX_RENEWAL: Duration = Duration::from_secs(5);

/// The most that is kept of why an attempt or a run has ended, in characters.
const MAX_CAUSE: usize = 1000;

/// A worker's hold on one attempt of a run.
pub(super) struct AttemptLease {
    pub(super) runs: Arc<Runs>,
    /// The run, as it was when it was claimed.
    pub(super) run: RunRecord,
    /// None for a single call, or if the agent has none any more.
    runtime: Option<Arc<Runtime>>,
    /// The attempt's id.
    pub(super) id: Secret,
    alarm: Arc<Notify>,
}

/// How an attempt's work ends.
pub(super) enum AttemptEnd {
    /// The agent has ended, with this output or for this cause.
    Done(Option<Value>, Option<Error>),
    /// The run cannot go on.
    Failed(Error),
    /// The attempt is lost, for this cause.
    Lost(String),
    /// It makes way for another attempt, for this cause.
    Yielded(&'static str),
    /// It no longer has the run.
    Superseded,
}

impl From<Error> for AttemptEnd {
    fn from(error: Error) -> Self {
        match error.code {
            Code::WindowClosed => Self::Superseded,
            Code::Unavailable => Self::Lost(error.message),
            _ => Self::Failed(error),
        }
    }
}

impl AttemptLease {
    pub(super) fn new(
        runs: Arc<Runs>,
        run: RunRecord,
        runtime: Option<Arc<Runtime>>,
        id: Secret,
    ) -> Self {
        let alarm = Arc::<Notify>::default();
        runs.alarms.lock().insert(run.id, Arc::clone(&alarm));
        Self { runs, run, runtime, id, alarm }
    }

    pub(super) fn node(&self) -> &Node {
        &self.runs.pipeline.node
    }

    pub(super) async fn serve(self) {
        // There is no last checkpoint: it could record that the closing gate has refused a call.
        let end = tokio::select! {
            biased;
            () = self.node().closing.cancelled() => AttemptEnd::Yielded("the gate was stopped"),
            end = self.keep_lease() => end,
            end = Box::pin(self.work()) => end.unwrap_or_else(|end| end),
        };
        let is_done = matches!(end, AttemptEnd::Done(..));
        // If this is lost, the lease runs out.
        let _ = timeout(self.node().lease(), self.finish(end)).await;
        if !is_done
            && let Some(Runtime { place: Place::Endpoint(host), .. }) = self.runtime.as_deref()
        {
            host.execution(self.id.expose()).stop().await;
        }
    }

    /// Offers `news` until the database takes it, or refuses it.
    pub(super) async fn report(&self, update: AttemptUpdate) -> Result<RunRecord, Error> {
        let report = ReportAttempt { id: self.run.id, attempt: self.run.attempts(), update };
        loop {
            match self.node().store.execute(report.clone()).await {
                Ok(reply) => return reply,
                Err(_) => sleep(REPORT_PAUSE).await,
            }
        }
    }

    /// Removes the gate's secrets, and the attempt's id.
    pub(super) async fn scrubber(&self) -> Result<Scrubber, Error> {
        let (node, Self { run, id, .. }) = (self.node(), self);
        let vault = patiently(node, || node.store.vault(&run.terms.owner.tenant)).await?;
        let own = Scrubber::new([id])
            .map_err(|_| error(Code::TooLarge, "the attempt's id is too long"))?;
        Ok(node.scrubber(&node.revision(), &vault).await.and(&own))
    }

    /// What the agent has given, as the artifact with this name.
    pub(super) fn seal(
        &self,
        scrubber: &Scrubber,
        name: &str,
        mut value: Value,
    ) -> Result<(Artifact, Sealed), Error> {
        scrubber.value(&mut value);
        self.node().store.seal_artifact(self.run.id, name, &value)
    }

    async fn work(&self) -> Result<AttemptEnd, AttemptEnd> {
        let task = patiently(self.node(), || self.node().store.task(self.run.id)).await?;
        let missing = || with_hint(Code::NotFound, "the run's task is missing", "Start a new run.");
        let task: Task = task.ok_or_else(missing)?;
        match (&self.run.terms.tool, self.runtime.as_deref()) {
            (Some(tool), _) => self.make_call(tool, task).await,
            (None, Some(runtime)) => {
                let start = self.start_request(runtime, task);
                match &runtime.place {
                    Place::Endpoint(host) => self.drive(runtime, host, &start).await,
                    Place::Command(program) => self.launch(runtime, program, &start).await,
                }
            }
            (None, None) => {
                Err(error(Code::AgentFailed, "the agent no longer exists, or has no `runtime`")
                    .into())
            }
        }
    }

    /// Returns once the attempt may not go on. The database says when the lease has ended; should that
    /// stay silent, it has by the time that this gives up.
    async fn keep_lease(&self) -> AttemptEnd {
        let version = |runtime: Option<&Runtime>| runtime.map(|it| it.version.clone());
        loop {
            let lease = self.node().lease();
            let _ = timeout((lease / 3).min(MAX_RENEWAL), self.alarm.notified()).await;
            if !matches!(timeout(lease, self.report(AttemptUpdate::Renew(lease))).await, Ok(Ok(_)))
            {
                return AttemptEnd::Superseded;
            }
            let current = self.node().revision().runtime(&self.run.terms.owner);
            if self.runtime.is_some()
                && version(self.runtime.as_deref()) != version(current.as_deref())
            {
                return AttemptEnd::Yielded("the agent's version has changed");
            }
        }
    }

    async fn finish(&self, end: AttemptEnd) -> Result<(), Error> {
        let scrubber = self.scrubber().await?;
        let clean = |text: &str| clip(&scrubber.text(text), MAX_CAUSE).into_owned();
        let ended = |output: Option<Value>,
                     mut error: Option<Error>|
         -> Result<AttemptUpdate, Error> {
            error.iter_mut().for_each(|error| error.message = clean(&error.message));
            let result = output.map(|output| self.seal(&scrubber, RESULT, output)).transpose()?;
            Ok(AttemptUpdate::End { result, error })
        };
        let update = match end {
            AttemptEnd::Done(output, error) => ended(output, error)?,
            AttemptEnd::Failed(error) => ended(None, Some(error))?,
            AttemptEnd::Lost(why) => AttemptUpdate::Leave { why: clean(&why), is_loss: true },
            AttemptEnd::Yielded(why) => {
                AttemptUpdate::Leave { why: why.to_owned(), is_loss: false }
            }
            AttemptEnd::Superseded => return Ok(()),
        };
        self.report(update).await.map(drop)
    }
}

impl Drop for AttemptLease {
    fn drop(&mut self) {
        let mut alarms = self.runs.alarms.lock();
        // This process may have the run's next attempt already.
        if alarms.get(&self.run.id).is_some_and(|alarm| Arc::ptr_eq(alarm, &self.alarm)) {
            alarms.remove(&self.run.id);
        }
    }
}

/// Reads from the database, and waits out an outage that is shorter than a lease.
pub(super) async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    node: &Node,
    read: impl Fn() -> F,
) -> Result<T, Error> {
    let started = Instant::now();
    loop {
        match read().await {
            Err(_) if started.elapsed() < node.lease() => sleep(REPORT_PAUSE).await,
            found => return found,
        }
    }
}
