//! Lists, for people. Each filter has an index, so that a page costs the same however much is stored.

use std::collections::HashMap;

use effectgate_core::call::{CallId, State};
use effectgate_core::grant::GrantId;
use effectgate_core::ledger::{GrantRecord, PlanRecord, Record, RunRecord, ScheduleRecord};
use effectgate_core::plan::{PlanId, PlanState};
use effectgate_core::run::{RunId, RunState};
use effectgate_core::schedule::{ScheduleId, ScheduleState};
use effectgate_core::timing::Rfc3339;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::read_json;
use crate::driver::{Cell, Row, Statement, Transaction, statement};
use crate::error::DbResult;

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

/// Which plans to list. Each field that is set narrows the list.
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

/// Which runs to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Of this tenant.
    pub tenant: Option<String>,
    /// Of this agent.
    pub agent: Option<String>,
    /// In this state.
    pub state: Option<RunState>,
    /// Of this schedule.
    pub schedule: Option<ScheduleId>,
    /// Older than this run.
    pub before: Option<RunId>,
}

/// Which schedules to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default)]
pub struct ScheduleFilter {
    /// Of this tenant.
    pub tenant: Option<String>,
    /// Of this agent.
    pub agent: Option<String>,
    /// Only schedules that their own agents have made.
    pub only_own: bool,
    /// In this state.
    pub state: Option<ScheduleState>,
    /// Older than this schedule.
    pub before: Option<ScheduleId>,
}

/// Which grants to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default)]
pub struct GrantFilter {
    /// Of this tenant.
    pub tenant: Option<String>,
    /// Of this agent.
    pub agent: Option<String>,
    /// Only grants that can still be used at this time.
    pub active_at: Option<Timestamp>,
    /// Older than this grant.
    pub before: Option<GrantId>,
}

/// How many of the calls that were made within one hour have one outcome.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Outcomes {
    #[schemars(with = "Rfc3339")]
    hour: Timestamp,
    state: String,
    count: i64,
}

/// Up to `limit` calls, the newest first.
pub(crate) fn calls(
    transaction: &mut Transaction<'_>,
    filter: Filter,
    limit: usize,
) -> DbResult<Vec<Record>> {
    // Spelled out, so that the planner can use the partial indexes.
    let open = match filter.state {
        None | Some(State::Succeeded) => "TRUE",
        Some(state) if state.is_final() => "open = 0 AND state <> 'succeeded'",
        Some(_) => "open = 1",
    };
    let steps =
        if filter.without_held_steps { "AND (plan IS NULL OR state <> 'pending')" } else { "" };
    // A session's calls, or else the open ones, are few. `|| ''` keeps the planner from the other indexes.
    let has_session = filter.session.is_some();
    let is_few = has_session || filter.state.is_some_and(|state| !state.is_final());
    let state_is = if has_session { "state || '' =" } else { "state =" };
    let conditions = [
        (if is_few { "tenant || '' =" } else { "tenant =" }, filter.tenant),
        ("agent =", filter.agent),
        ("tool =", filter.tool),
        ("session =", filter.session),
        ("plan =", filter.plan.map(String::from)),
        (state_is, filter.state.map(|state| state.to_string())),
        ("id <", filter.before.map(String::from)),
    ];
    newest(transaction, format!("SELECT record FROM calls WHERE {open} {steps}"), conditions, limit)
}

/// Up to `limit` plans, the newest first.
pub(crate) fn plans(
    transaction: &mut Transaction<'_>,
    filter: PlanFilter,
    limit: usize,
) -> DbResult<Vec<PlanRecord>> {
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

/// Up to `limit` runs, the newest first.
pub(crate) fn runs(
    transaction: &mut Transaction<'_>,
    filter: RunFilter,
    limit: usize,
) -> DbResult<Vec<RunRecord>> {
    let conditions = [
        ("tenant =", filter.tenant),
        ("agent =", filter.agent),
        ("state =", filter.state.map(|state| state.to_string())),
        ("schedule =", filter.schedule.map(String::from)),
        ("id <", filter.before.map(String::from)),
    ];
    newest(transaction, "SELECT record FROM runs WHERE TRUE".into(), conditions, limit)
}

/// Up to `limit` schedules, the newest first.
pub(crate) fn schedules(
    transaction: &mut Transaction<'_>,
    filter: ScheduleFilter,
    limit: usize,
) -> DbResult<Vec<ScheduleRecord>> {
    let own = if filter.only_own { "own = 1" } else { "TRUE" };
    let conditions = [
        ("tenant =", filter.tenant),
        ("agent =", filter.agent),
        ("state =", filter.state.map(|state| state.to_string())),
        ("id <", filter.before.map(String::from)),
    ];
    newest(transaction, format!("SELECT record FROM schedules WHERE {own}"), conditions, limit)
}

/// Up to `limit` grants, the newest first.
pub(crate) fn grants(
    transaction: &mut Transaction<'_>,
    filter: GrantFilter,
    limit: usize,
) -> DbResult<Vec<GrantRecord>> {
    let conditions = [
        ("tenant =", filter.tenant.map(Cell::from)),
        ("agent =", filter.agent.map(Cell::from)),
        ("until >", filter.active_at.map(Cell::from)),
        ("id <", filter.before.map(Cell::from)),
    ];
    newest(transaction, "SELECT record FROM grants WHERE TRUE".into(), conditions, limit)
}

/// The counts of calls from the hour `since` on.
pub(crate) fn outcomes(
    transaction: &mut Transaction<'_>,
    tenant: Option<String>,
    agent: Option<String>,
    since: Timestamp,
) -> DbResult<Vec<Outcomes>> {
    let conditions = [
        ("hour >=", Some(since.into())),
        ("tenant =", tenant.map(Cell::from)),
        ("agent =", agent.map(Cell::from)),
    ];
    let select =
        "SELECT hour, state, CAST(SUM(count) AS BIGINT) FROM tallies WHERE count > 0".into();
    let read = |row: &Row| {
        Ok(Outcomes { hour: row.time()?, state: row.text(1)?.to_owned(), count: row.integer(2)? })
    };
    let ending = "GROUP BY hour, state ORDER BY hour, state";
    narrowed(transaction, select, conditions, ending)?.iter().map(read).collect()
}

/// How many calls have not ended, by the name of their state.
pub(crate) fn open_calls(transaction: &mut Transaction<'_>) -> DbResult<HashMap<String, i64>> {
    let rows = transaction
        .query(statement!("SELECT state, COUNT(*) FROM calls WHERE open = 1 GROUP BY state"))?;
    rows.iter().map(|row| Ok((row.text(0)?.to_owned(), row.integer(1)?))).collect()
}

fn newest<T: DeserializeOwned>(
    transaction: &mut Transaction<'_>,
    select: String,
    conditions: impl IntoIterator<Item = (&'static str, Option<impl Into<Cell>>)>,
    limit: usize,
) -> DbResult<Vec<T>> {
    // Few limits are in use, and a planner that knows this one picks the index that gives the order.
    let ending = format!("ORDER BY id DESC LIMIT {}", limit.next_power_of_two());
    narrowed(transaction, select, conditions, &ending)?.iter().take(limit).map(read_json).collect()
}

/// The rows of `select` that pass each test whose value is given.
fn narrowed(
    transaction: &mut Transaction<'_>,
    mut sql: String,
    conditions: impl IntoIterator<Item = (&'static str, Option<impl Into<Cell>>)>,
    ending: &str,
) -> DbResult<Vec<Row>> {
    let mut parameters = Vec::new();
    for (test, value) in
        conditions.into_iter().filter_map(|(test, value)| Some((test, value?.into())))
    {
        if matches!(&value, Cell::Text(text) if text.contains('\0')) {
            // No name has one, and PostgreSQL cannot even be asked.
            return Ok(Vec::new());
        }
        parameters.push(value);
        sql += &format!(" AND {test} ?{}", parameters.len());
    }
    transaction.query(Statement { sql: format!("{sql} {ending}").into(), parameters })
}
