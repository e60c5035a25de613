//! What there is for a worker to do.

use std::collections::HashSet;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::ledger::{DbSettings, OwedNotice, Record, RunRecord, ScheduleRecord};
use effectgate_core::plan::{PlanId, Runner};
use effectgate_core::run::RunId;
use jiff::Timestamp;

use super::audit::MAX_CHAINED;
use super::{ids, read_settings, records, select_settings};
use crate::driver::{Row, Transaction, statement};
use crate::error::{DbError, DbResult};

/// The most calls in each list of a [`DueWork`].
const MAX_DUE: i64 = 256;

/// The most old runs in a [`DueWork`]. Each can have thousands of events to remove.
const MAX_OLD_RUNS: i64 = 16;

/// All that a worker needs to know, as of one moment.
#[derive(Debug)]
pub struct DueWork {
    /// When the lists were read, by the database's clock.
    pub now: Timestamp,
    /// What holds for the database as a whole.
    pub settings: DbSettings,
    /// Some of the calls whose time has run out.
    pub due: Vec<CallId>,
    /// Some of the calls that ended longer ago than they are kept.
    pub old: Vec<CallId>,
    /// Some of the calls that it is time to look up.
    pub lookups: Vec<Record>,
    /// Some of the calls and runs whose notice it is time to send.
    pub notices: Vec<OwedNotice>,
    /// Some of the runs that need a worker.
    pub runs: Vec<RunRecord>,
    /// Some of the runs that ended longer ago than they are kept.
    pub old_runs: Vec<RunId>,
    /// Some of the schedules that it is time to fire.
    pub schedules: Vec<ScheduleRecord>,
    /// Some audit entries are not in the chain yet.
    pub is_unchained: bool,
    /// There are more unchained audit entries, or calls in `due` or `old`, than one turn can see to.
    pub is_behind: bool,
    /// The first call of each queue of approved calls.
    pub heads: Vec<Record>,
    /// Some of the plans whose current step has moved on.
    pub plans: Vec<PlanId>,
    /// The agents that have calls of a plan to make, each with its tenant.
    pub planners: HashSet<(String, String)>,
}

pub(crate) fn due_work(
    transaction: &mut Transaction<'_>,
    retention: Duration,
) -> DbResult<DueWork> {
    let now = super::now(transaction)?;
    let cutoff = now.checked_sub(retention).unwrap_or(Timestamp::MIN);
    // The query hops from queue to queue, so its cost does not depend on how long the queues are.
    let heads = "
        WITH RECURSIVE lanes (name) AS (
            SELECT MIN(lane) FROM calls WHERE lane IS NOT NULL
            UNION ALL
            SELECT (SELECT MIN(lane) FROM calls WHERE lane > name) FROM lanes WHERE name IS NOT NULL
        )
        SELECT (SELECT record FROM calls WHERE lane = name ORDER BY place LIMIT 1) FROM lanes WHERE name IS NOT NULL";
    // Selects `what` of the rows whose `column` is no later than `time`, the earliest first.
    let earliest = |what: &str, column: &str, time: Timestamp, limit: i64| {
        let sql = format!("SELECT {what} WHERE {column} <= ?1 ORDER BY {column} LIMIT ?2");
        statement!(sql, time, limit)
    };
    let loose = "SELECT COUNT(*) FROM (SELECT sequence FROM audit WHERE position IS NULL ORDER BY position, sequence LIMIT ?1) AS loose";
    let moved_on = "SELECT plans.id FROM plans JOIN calls ON calls.id = plans.step
             WHERE plans.open = 1 AND (seen IS NULL OR seen <> calls.state) LIMIT ?1";
    let planning = "SELECT tenant, agent FROM plans WHERE open = 1 AND runner = ?1";
    let found = transaction.run(&[
        select_settings(),
        earliest("id FROM calls", "due", now, MAX_DUE),
        earliest("id FROM calls", "ended", cutoff, MAX_DUE),
        earliest("record FROM calls", "lookup", now, MAX_DUE),
        earliest("record FROM calls", "notice", now, MAX_DUE),
        statement!(loose, MAX_CHAINED),
        statement!(heads),
        statement!(moved_on, MAX_DUE),
        statement!(planning, Runner::Agent.to_string()),
        earliest("record FROM runs", "due", now, MAX_DUE),
        earliest("id FROM runs", "ended", cutoff, MAX_OLD_RUNS),
        earliest("record FROM runs", "notice", now, MAX_DUE),
        earliest("record FROM schedules", "due", now, MAX_DUE),
    ])?;
    let missing = || DbError::other("a reply is missing");
    let ([settings, due, old, lookups, notices, unchained, heads], rest) =
        found.split_first_chunk().ok_or_else(missing)?;
    let [plans, planners, runs, old_runs, blocked, schedules] = rest else { return Err(missing()) };
    let unchained = unchained.first().map_or(Ok(0), |row| row.integer(0))?;
    let notices = records(notices)?.into_iter().map(OwedNotice::Call);
    let planner = |row: &Row| Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned()));
    Ok(DueWork {
        now,
        settings: read_settings(settings)?,
        due: ids(due)?,
        old: ids(old)?,
        lookups: records(lookups)?,
        notices: notices.chain(records(blocked)?.into_iter().map(OwedNotice::Run)).collect(),
        runs: records(runs)?,
        old_runs: ids(old_runs)?,
        schedules: records(schedules)?,
        is_unchained: unchained > 0,
        is_behind: unchained == MAX_CHAINED || due.len().max(old.len()) as i64 == MAX_DUE,
        heads: records(heads)?,
        plans: ids(plans)?,
        planners: planners.iter().map(planner).collect::<DbResult<_>>()?,
    })
}
