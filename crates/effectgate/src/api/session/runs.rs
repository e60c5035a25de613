//! Runs, which are for admins.

use std::time::Duration;

use effectgate_core::digest::Hasher;
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::json;
use effectgate_core::ledger::{
    CancelRun, NewRun, Owner, RESULT, RunRecord, RunTerms, StartRun, TASK,
};
use effectgate_core::run::{self, Run, RunId};
use effectgate_core::shape::size;
use effectgate_store::Task;
use serde_json::json;

use super::Session;
use super::paging::{cut_page, page_size, parse_cursor};
use crate::config::MAX_DURATION;
use crate::features::runs;
use crate::ids;
use crate::request::{RunFilter, RunPage, RunRequest, Timeline, check_label, checked_reason};
use crate::revision::Revision;

/// The longest goal, in bytes, which is the interface's limit.
const MAX_GOAL: usize = 16 << 10;

/// The largest input. With the rest of a start request, it stays within the interface's 2 MiB.
const MAX_INPUT: usize = 1 << 20;

/// The most moments in one part of a timeline.
const MAX_MOMENTS: usize = 128;

/// # Runs
///
/// These are for admins and the operator.
impl Session {
    /// Queues a run, which any open gate on the database then works on.
    pub async fn start_run(&self, request: RunRequest) -> Result<Run, Error> {
        let RunRequest { agent, goal, input, idempotency_key: key, deadline, mut budget, wait } =
            request;
        let (revision, store) = (self.check().await?, self.store());
        let (owner, task) =
            (self.managed_agent(&revision, &agent)?, Task { goal: Some(goal), input });
        check_task(&revision, &owner, &task)?;
        check_label("idempotency_key", key.as_deref())?;
        if deadline.is_some_and(|it| it.is_zero() || it > MAX_DURATION) {
            let message = "`deadline` must be above zero, and at most ten years";
            return Err(error(Code::BadRequest, message));
        }
        let (time, usual) = revision.run_limits(&owner);
        (budget.calls, budget.writes) =
            (budget.calls.or(usual.calls), budget.writes.or(usual.writes));
        let id = ids::run();
        let run = NewRun {
            id,
            terms: RunTerms { owner, tool: None, schedule: None, ceiling: None, budget },
            task: store.seal_artifact(id, TASK, &task)?.1,
            time: deadline.unwrap_or(time),
        };
        let fingerprint = Hasher::new("task").json(&json!(task)).finish();
        let start = StartRun { run, key, fingerprint, by: self.actor().clone() };
        let (record, replayed) = store.execute(start).await??;
        let mut run = self.run(record.id, wait).await?;
        run.replayed = replayed;
        Ok(run)
    }

    /// A run as it stands once it is final, or after `timeout`, which is ten minutes at most.
    pub async fn run(&self, id: RunId, timeout: Duration) -> Result<Run, Error> {
        let record = self.await_run(id, timeout, |_| false).await?;
        let (store, mut run) = (self.store(), run::from_record(record));
        let task = store.task(id).await?.unwrap_or_default();
        (run.goal, run.input) = (task.goal, task.input);
        if run.state.is_final() {
            run.output = store.document(id, RESULT).await?.unwrap_or_default();
        }
        Ok(run)
    }

    /// A page of runs, the newest first.
    pub async fn runs(&self, filter: RunFilter) -> Result<RunPage, Error> {
        let RunFilter { state, agent, schedule, cursor, limit } = filter;
        let tenant = self.as_admin(&*self.check().await?)?.tenant().map(str::to_owned);
        let (limit, before) = (page_size(limit), parse_cursor(cursor)?);
        let filter = effectgate_store::RunFilter { tenant, agent, state, schedule, before };
        let mut records = self.store().runs(filter, limit + 1).await?;
        let next_cursor = cut_page(&mut records, limit, |record| record.id.to_string());
        let mut runs: Vec<_> = records.into_iter().map(run::from_record).collect();
        runs.iter_mut().for_each(|run| run.left_open.clear());
        Ok(RunPage { runs, next_cursor })
    }

    /// Ends a run at once, with its unsent calls and its questions. Its agent is then told to stop.
    pub async fn cancel_run(&self, id: RunId, reason: Option<&str>) -> Result<Run, Error> {
        let by = self.as_admin(&*self.check().await?)?.clone();
        let cancel = CancelRun { id, by, reason: checked_reason(reason)?, is_restored: false };
        self.gate.instance.runs.halt(&self.store().execute(cancel).await??);
        self.run(id, Duration::ZERO).await
    }

    /// What has happened in a run since the moment with the number `after`, which is 0 for its start. While
    /// that is nothing and the run goes on, it waits for up to `timeout`.
    pub async fn timeline(
        &self,
        id: RunId,
        after: u64,
        timeout: Duration,
    ) -> Result<Timeline, Error> {
        let run = self.await_run(id, timeout, |run| run.has_moments_after(after)).await?;
        let moments = self.store().moments(id, after, MAX_MOMENTS).await?;
        let has_more = moments.last().is_some_and(|last| run.has_moments_after(last.number));
        Ok(Timeline { moments, state: run.state, has_more })
    }

    /// The bytes of one of a run's `artifacts`.
    pub async fn artifact(&self, id: RunId, name: &str) -> Result<Vec<u8>, Error> {
        self.await_run(id, Duration::ZERO, |_| true).await?;
        let hint = "Its `artifacts` names those that it has.";
        let none = || with_hint(Code::NotFound, "the run has no such artifact", hint);
        self.store().artifact(id, name).await?.ok_or_else(none)
    }

    async fn await_run(
        &self,
        id: RunId,
        timeout: Duration,
        enough: impl Fn(&RunRecord) -> bool,
    ) -> Result<RunRecord, Error> {
        let viewer = self.as_admin(&*self.check().await?)?;
        let enough = |run: &RunRecord| run.state.is_final() || enough(run);
        let run = runs::wait_for(self.node(), id, viewer, timeout, enough).await?;
        self.identity.check_token(self.node()).map(|()| run)
    }
}

/// Refuses a task that the agent's host could not be given.
pub(super) fn check_task(
    revision: &Revision,
    owner: &Owner,
    Task { goal, input }: &Task,
) -> Result<(), Error> {
    json::check_given(input)
        .map_err(|why| error(Code::BadRequest, format!("the input is unusable: {why}")))?;
    match goal {
        _ if size(input) > MAX_INPUT => {
            Err(error(Code::TooLarge, format!("the input is over {MAX_INPUT} bytes")))
        }
        Some(goal) if goal.len() > MAX_GOAL => {
            Err(error(Code::TooLarge, format!("`goal` is over {MAX_GOAL} bytes")))
        }
        Some(goal) if goal.trim().is_empty() => {
            Err(error(Code::BadRequest, "`goal` is blank; say what the agent is to do"))
        }
        Some(_) if revision.runtime(owner).is_none() => {
            let message = format!("the agent `{}` is not a hosted one", owner.agent);
            Err(with_hint(Code::BadRequest, message, "Give it a `runtime` in the configuration."))
        }
        _ => Ok(()),
    }
}
