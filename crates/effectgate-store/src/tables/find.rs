//! The questions that are no part of any command.

use std::collections::HashSet;
use std::time::Duration;

use effectgate_core::call::{CallId, State};
use effectgate_core::ledger::{
    Directory, Part, PlanRecord, Record, SecretId, SecretKind, SecretRecord, Settings,
};
use effectgate_core::plan::{PlanId, PlanState, Runner};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{part_name, read_id, read_json, read_settings, select_settings};
use crate::driver::{Cell, Row, Statement, Transaction, statement};
use crate::error::Fault;

/// The most calls in each list of a [`Pulse`].
const MAX_DUE: i64 = 256;

/// Which calls to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Of this tenant.
    pub tenant: Option<String>,
    /// Of this agent.
    pub agent: Option<String>,
    /// To this tool.
    pub tool: Option<String>,
    /// In this session.
    pub session: Option<String>,
    /// In this state.
    pub state: Option<State>,
    /// Older than this call.
    pub before: Option<CallId>,
    /// In this plan.
    pub plan: Option<PlanId>,
    /// Without the steps of plans that wait for a person, since each of those is one decision.
    pub without_held_steps: bool,
}

/// Which plans to list, likewise.
#[derive(Clone, Debug, Default)]
pub struct PlanFilter {
    /// Of this tenant.
    pub tenant: Option<String>,
    /// Of this agent.
    pub agent: Option<String>,
    /// In this state.
    pub state: Option<PlanState>,
    /// Older than this plan.
    pub before: Option<PlanId>,
}

/// All that a worker needs to know, as of one moment.
#[derive(Debug)]
pub struct Pulse {
    /// That moment, by the database's clock.
    pub now: Timestamp,
    /// What holds for the database as a whole.
    pub settings: Settings,
    /// Some of the calls whose time has run out.
    pub due: Vec<CallId>,
    /// Some of those that ended longer ago than they are kept.
    pub old: Vec<CallId>,
    /// Some of those that it is time to look up.
    pub lookups: Vec<Record>,
    /// The first call of each queue of approved calls.
    pub heads: Vec<Record>,
    /// Some of the plans whose current step has moved on.
    pub plans: Vec<PlanId>,
    /// The agents that have calls of a plan to make, each with its tenant.
    pub planners: HashSet<(String, String)>,
}

/// Up to `limit` calls, the newest first.
pub(crate) fn list(
    transaction: &mut Transaction<'_>,
    filter: Filter,
    limit: usize,
) -> Result<Vec<Record>, Fault> {
    // Spelled out, so that the planner can use the partial index.
    let open =
        if filter.state.is_some_and(|state| !state.is_final()) { "open = 1" } else { "TRUE" };
    let steps =
        if filter.without_held_steps { "AND (plan IS NULL OR state <> 'pending')" } else { "" };
    let conditions = [
        ("tenant =", filter.tenant),
        ("agent =", filter.agent),
        ("tool =", filter.tool),
        ("session =", filter.session),
        ("plan =", filter.plan.map(String::from)),
        ("state =", filter.state.map(|state| state.to_string())),
        ("id <", filter.before.map(String::from)),
    ];
    newest(transaction, format!("SELECT record FROM calls WHERE {open} {steps}"), conditions, limit)
}

/// Up to `limit` plans, the newest first.
pub(crate) fn plans(
    transaction: &mut Transaction<'_>,
    filter: PlanFilter,
    limit: usize,
) -> Result<Vec<PlanRecord>, Fault> {
    let open =
        if filter.state.is_some_and(|state| !state.is_final()) { "open = 1" } else { "TRUE" };
    let conditions = [
        ("tenant =", filter.tenant),
        ("agent =", filter.agent),
        ("state =", filter.state.map(|state| state.to_string())),
        ("id <", filter.before.map(String::from)),
    ];
    newest(transaction, format!("SELECT record FROM plans WHERE {open}"), conditions, limit)
}

fn newest<T: DeserializeOwned>(
    transaction: &mut Transaction<'_>,
    mut sql: String,
    conditions: impl IntoIterator<Item = (&'static str, Option<String>)>,
    limit: usize,
) -> Result<Vec<T>, Fault> {
    let mut parameters = Vec::new();
    for (test, value) in conditions.into_iter().filter_map(|(test, value)| Some((test, value?))) {
        if value.contains('\0') {
            // No name has one, and PostgreSQL cannot even be asked.
            return Ok(Vec::new());
        }
        parameters.push(Cell::Text(value));
        sql += &format!(" AND {test} ?{}", parameters.len());
    }
    parameters.push(Cell::Integer(limit.try_into().unwrap_or(i64::MAX)));
    sql += &format!(" ORDER BY id DESC LIMIT ?{}", parameters.len());
    transaction.query(Statement { sql: sql.into(), parameters })?.iter().map(read_json).collect()
}

pub(crate) fn pulse(
    transaction: &mut Transaction<'_>,
    retention: Duration,
) -> Result<Pulse, Fault> {
    let clock = transaction.driver.clock();
    let now = transaction
        .query(clock)?
        .first()
        .map_or(Err(Fault::other("it has no clock")), Row::time)?;
    let cutoff = now.checked_sub(retention).unwrap_or(Timestamp::MIN);
    // It hops from lane to lane, so its cost does not depend on how long they are.
    let heads = "
        WITH RECURSIVE lanes (name) AS (
            SELECT MIN(lane) FROM calls WHERE lane IS NOT NULL
            UNION ALL
            SELECT (SELECT MIN(lane) FROM calls WHERE lane > name) FROM lanes WHERE name IS NOT NULL
        )
        SELECT (SELECT record FROM calls WHERE lane = name ORDER BY place LIMIT 1) FROM lanes WHERE name IS NOT NULL";
    let found = transaction.run(&[
        select_settings(),
        statement!("SELECT id FROM calls WHERE due <= ?1 ORDER BY due LIMIT ?2", now, MAX_DUE),
        statement!(
            "SELECT id FROM calls WHERE ended <= ?1 ORDER BY ended LIMIT ?2",
            cutoff,
            MAX_DUE
        ),
        statement!(
            "SELECT record FROM calls WHERE lookup <= ?1 ORDER BY lookup LIMIT ?2",
            now,
            MAX_DUE
        ),
        statement!(heads),
        statement!(
            "SELECT plans.id FROM plans JOIN calls ON calls.id = plans.step
             WHERE plans.open = 1 AND (seen IS NULL OR seen <> calls.state) LIMIT ?1",
            MAX_DUE
        ),
        statement!(
            "SELECT tenant, agent FROM plans WHERE open = 1 AND run = ?1",
            Runner::Agent.to_string()
        ),
    ])?;
    let [settings, due, old, lookups, heads, plans, planners] = found.as_slice() else {
        return Err(Fault::other("a reply is missing"));
    };
    let ids = |rows: &[Row]| rows.iter().map(read_id).collect::<Result<_, _>>();
    let records = |rows: &[Row]| rows.iter().map(read_json).collect::<Result<_, _>>();
    Ok(Pulse {
        now,
        settings: read_settings(settings)?,
        due: ids(due)?,
        old: ids(old)?,
        lookups: records(lookups)?,
        heads: records(heads)?,
        plans: plans.iter().map(read_id).collect::<Result<_, _>>()?,
        planners: planners
            .iter()
            .map(|row| Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned())))
            .collect::<Result<_, Fault>>()?,
    })
}

pub(crate) fn part(
    transaction: &mut Transaction<'_>,
    id: CallId,
    part: Part,
) -> Result<Option<Vec<u8>>, Fault> {
    let found = transaction.query(statement!(
        "SELECT sealed FROM parts WHERE call = ?1 AND part = ?2",
        id,
        part_name(part)
    ))?;
    found.into_iter().next().map_or(Ok(None), Row::into_bytes)
}

type SealedSecret = (SecretRecord, Option<Vec<u8>>);

/// A tenant's secrets with their sealed values, but for the whole replies, which may be large.
pub(crate) fn vault(
    transaction: &mut Transaction<'_>,
    tenant: &str,
) -> Result<Vec<SealedSecret>, Fault> {
    let sql = "SELECT record, CASE WHEN kind <> ?2 THEN sealed END FROM secrets WHERE tenant = ?1";
    let rows = transaction.query(statement!(sql, tenant, SecretKind::Reply.to_string()))?;
    rows.into_iter().map(|row| Ok((read_json(&row)?, row.into_bytes()?))).collect()
}

pub(crate) fn secret(
    transaction: &mut Transaction<'_>,
    SecretId { tenant, name }: SecretId,
) -> Result<Option<Vec<u8>>, Fault> {
    let found = transaction.query(statement!(
        "SELECT sealed FROM secrets WHERE tenant = ?1 AND name = ?2",
        tenant,
        name
    ))?;
    found.into_iter().next().map_or(Ok(None), Row::into_bytes)
}

pub(crate) fn directory(transaction: &mut Transaction<'_>) -> Result<Directory, Fault> {
    let mut directory = Directory::default();
    for row in transaction.query(statement!("SELECT entry FROM directory"))? {
        directory.insert(read_json(&row)?);
    }
    Ok(directory)
}

/// Every call that has not ended.
pub(crate) fn open_calls(transaction: &mut Transaction<'_>) -> Result<Vec<CallId>, Fault> {
    transaction
        .query(statement!("SELECT id FROM calls WHERE open = 1"))?
        .iter()
        .map(read_id)
        .collect()
}
