//! The rows of runs and schedules, their timelines and their artifacts.

use effectgate_core::ledger::{NewMoment, RunRecord, ScheduleRecord, Sealed};
use effectgate_core::run::{Artifact, Moment, RunId};
use effectgate_core::schedule::ScheduleId;

use super::{ids, one, read_json, sealed, to_json};
use crate::driver::{Row, Statement, Transaction, statement};
use crate::error::DbResult;

/// The column `opening` holds the digest of the run's open window.
pub(super) fn save_run(run: &RunRecord) -> DbResult<Statement> {
    Ok(statement!(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
         ON CONFLICT (id) DO UPDATE SET state = ?6, due = ?7, opening = ?8, ended = ?9, notice = ?10, record = ?11",
        run.id,
        run.terms.owner.tenant.as_str(),
        run.terms.owner.agent.as_str(),
        run.key.map(|(name, _)| name),
        run.terms.schedule,
        run.state.to_string(),
        run.due(),
        run.window(),
        run.ended(),
        run.notice.as_ref().map(|notice| notice.due),
        to_json(run)?,
    ))
}

pub(super) fn save_schedule(schedule: &ScheduleRecord) -> DbResult<Statement> {
    Ok(statement!(
        "INSERT INTO schedules VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
         ON CONFLICT (id) DO UPDATE SET name = ?4, state = ?6, open = ?7, due = ?8, record = ?9",
        schedule.id,
        schedule.owner.tenant.as_str(),
        schedule.owner.agent.as_str(),
        schedule.key.map(|(name, _)| name),
        schedule.is_the_agents,
        schedule.state.to_string(),
        !schedule.state.is_final(),
        schedule.next_at,
        to_json(schedule)?,
    ))
}

pub(super) fn save_moment(
    NewMoment { run, tenant, moment, payload }: &NewMoment,
) -> DbResult<Statement> {
    let sql = "INSERT INTO moments VALUES (?1, ?2, ?3, ?4, ?5)";
    let number = moment.number.cast_signed();
    Ok(statement!(sql, *run, number, tenant, payload.as_ref(), to_json(moment)?))
}

pub(super) fn save_artifact(
    owner: &str,
    name: &str,
    (tenant, sealed): &(String, Sealed),
) -> Statement {
    let sql = "INSERT INTO artifacts VALUES (?1, ?2, ?3, ?4) ON CONFLICT (owner, name) DO UPDATE SET sealed = ?4";
    statement!(sql, owner, name, tenant, &sealed[..])
}

pub(super) fn remove_artifacts(owner: &str) -> Statement {
    statement!("DELETE FROM artifacts WHERE owner = ?1", owner)
}

pub(crate) fn artifact(
    transaction: &mut Transaction<'_>,
    owner: &str,
    name: &str,
) -> DbResult<Option<Vec<u8>>> {
    let sql = "SELECT sealed FROM artifacts WHERE owner = ?1 AND name = ?2";
    sealed(transaction.query(statement!(sql, owner, name))?)
}

/// An artifact that the run lists, and its sealed bytes. A checkpoint is replaced, so both are read at one moment.
pub(crate) fn listed_artifact(
    transaction: &mut Transaction<'_>,
    id: RunId,
    name: &str,
) -> DbResult<Option<(Artifact, Vec<u8>)>> {
    let run: Option<RunRecord> =
        one(transaction, statement!("SELECT record FROM runs WHERE id = ?1", id))?;
    let listed = run.into_iter().flat_map(|run| run.artifacts).find(|it| it.name == name);
    let Some(listed) = listed else { return Ok(None) };
    Ok(artifact(transaction, &id.to_string(), name)?.map(|sealed| (listed, sealed)))
}

/// An artifact's name, and its sealed bytes.
pub(crate) type Payload = (String, Vec<u8>);

/// Up to `limit` moments from the one after `after`, each with its payload if that is still there.
pub(crate) fn moments(
    transaction: &mut Transaction<'_>,
    run: RunId,
    after: u64,
    limit: usize,
) -> DbResult<Vec<(Moment, Option<Payload>)>> {
    let sql = "SELECT record, COALESCE(payload, ''), sealed FROM moments LEFT JOIN artifacts ON owner = run AND name = payload
               WHERE run = ?1 AND number > ?2 ORDER BY number LIMIT ?3";
    let after = i64::try_from(after).unwrap_or(i64::MAX);
    let read = |row: Row| {
        let (moment, name) = (read_json(&row)?, row.text(1)?.to_owned());
        Ok((moment, row.into_bytes()?.map(|sealed| (name, sealed))))
    };
    transaction.query(statement!(sql, run, after, limit as i64))?.into_iter().map(read).collect()
}

/// Every run that has not ended.
pub(crate) fn unfinished(transaction: &mut Transaction<'_>) -> DbResult<Vec<RunId>> {
    ids(&transaction.query(statement!("SELECT id FROM runs WHERE due IS NOT NULL"))?)
}

/// Every schedule that is going to fire.
pub(crate) fn active_schedules(transaction: &mut Transaction<'_>) -> DbResult<Vec<ScheduleId>> {
    ids(&transaction.query(statement!("SELECT id FROM schedules WHERE due IS NOT NULL"))?)
}
