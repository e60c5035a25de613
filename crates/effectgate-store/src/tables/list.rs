//! Lists, for people. Each filter has an index, so that a page costs the same however much is stored.

use std::collections::HashMap;

use effectgate_core::call::{CallId, State};
use effectgate_core::grant::GrantId;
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

/// A query for calls.
pub(crate) fn calls(filter: Filter) -> Query {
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
    Query::new(format!("SELECT record FROM calls WHERE {open} {steps}"))
        .and(if is_few { "tenant || '' =" } else { "tenant =" }, filter.tenant)
        .and("agent =", filter.agent)
        .and("tool =", filter.tool)
        .and("session =", filter.session)
        .and("plan =", filter.plan)
        .and(state_is, filter.state.map(|state| state.to_string()))
        .and("id <", filter.before)
}

/// A query for plans.
pub(crate) fn plans(filter: PlanFilter) -> Query {
    let open =
        if filter.state.is_some_and(|state| !state.is_final()) { "open = 1" } else { "TRUE" };
    Query::new(format!("SELECT record FROM plans WHERE {open}"))
        .and("tenant =", filter.tenant)
        .and("agent =", filter.agent)
        .and("state =", filter.state.map(|state| state.to_string()))
        .and("id <", filter.before)
}

/// A query for runs.
pub(crate) fn runs(filter: RunFilter) -> Query {
    Query::new("SELECT record FROM runs WHERE TRUE")
        .and("tenant =", filter.tenant)
        .and("agent =", filter.agent)
        .and("state =", filter.state.map(|state| state.to_string()))
        .and("schedule =", filter.schedule)
        .and("id <", filter.before)
}

/// A query for schedules.
pub(crate) fn schedules(filter: ScheduleFilter) -> Query {
    let own = if filter.only_own { "own = 1" } else { "TRUE" };
    Query::new(format!("SELECT record FROM schedules WHERE {own}"))
        .and("tenant =", filter.tenant)
        .and("agent =", filter.agent)
        .and("state =", filter.state.map(|state| state.to_string()))
        .and("id <", filter.before)
}

/// A query for grants.
pub(crate) fn grants(filter: GrantFilter) -> Query {
    Query::new("SELECT record FROM grants WHERE TRUE")
        .and("tenant =", filter.tenant)
        .and("agent =", filter.agent)
        .and("until >", filter.active_at)
        .and("id <", filter.before)
}

/// The counts of calls from the hour `since` on.
pub(crate) fn outcomes(
    transaction: &mut Transaction<'_>,
    tenant: Option<String>,
    agent: Option<String>,
    since: Timestamp,
) -> DbResult<Vec<Outcomes>> {
    let select = "SELECT hour, state, CAST(SUM(count) AS BIGINT) FROM tallies WHERE count > 0";
    let query = Query::new(select)
        .and("hour >=", Some(since))
        .and("tenant =", tenant)
        .and("agent =", agent);
    let read = |row: &Row| {
        Ok(Outcomes { hour: row.time()?, state: row.text(1)?.to_owned(), count: row.integer(2)? })
    };
    query.rows(transaction, "GROUP BY hour, state ORDER BY hour, state")?.iter().map(read).collect()
}

/// How many calls have not ended, by the name of their state.
pub(crate) fn open_calls(transaction: &mut Transaction<'_>) -> DbResult<HashMap<String, i64>> {
    let sql = "SELECT state, COUNT(*) FROM calls WHERE open = 1 GROUP BY state";
    let rows = transaction.query(statement!(sql))?;
    rows.iter().map(|row| Ok((row.text(0)?.to_owned(), row.integer(1)?))).collect()
}

/// A `SELECT` that ends in a `WHERE` clause, to which conditions are added.
pub(crate) struct Query {
    sql: String,
    parameters: Vec<Cell>,
}

impl Query {
    fn new(select: impl Into<String>) -> Self {
        Self { sql: select.into(), parameters: Vec::new() }
    }

    /// Adds a `test` such as `agent =`, if there is a `value` to test for.
    fn and(mut self, test: &str, value: Option<impl Into<Cell>>) -> Self {
        if let Some(value) = value {
            self.parameters.push(value.into());
            self.sql += &format!(" AND {test} ?{}", self.parameters.len());
        }
        self
    }

    /// Up to `limit` of the selected records, the newest first.
    pub(crate) fn newest<T: DeserializeOwned>(
        self,
        transaction: &mut Transaction<'_>,
        limit: usize,
    ) -> DbResult<Vec<T>> {
        // Few limits are in use, and a planner that knows the limit picks the index that gives the order.
        let ending = format!("ORDER BY id DESC LIMIT {}", limit.next_power_of_two());
        self.rows(transaction, &ending)?.iter().take(limit).map(read_json).collect()
    }

    fn rows(self, transaction: &mut Transaction<'_>, ending: &str) -> DbResult<Vec<Row>> {
        let Self { sql, parameters } = self;
        // No name has a NUL, and PostgreSQL cannot even be asked for such text.
        if parameters.iter().any(|it| matches!(it, Cell::Text(text) if text.contains('\0'))) {
            return Ok(Vec::new());
        }
        transaction.query(Statement { sql: format!("{sql} {ending}").into(), parameters })
    }
}
