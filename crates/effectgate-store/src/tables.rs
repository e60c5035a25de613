//! All the SQL: how rows are found, loaded and saved.

use std::collections::{BTreeMap, BTreeSet};

use effectgate_core::call::{CallId, State};
use effectgate_core::digest::Digest;
use effectgate_core::ledger::{Changes, Need, Part, Record, Revision, Rows};
use jiff::Timestamp;
use rusqlite::{Row, params, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Fault;
use crate::sqlite::Transaction;

/// Numbered from 1, and only ever added to.
pub(crate) const MIGRATIONS: &[&str] = &[include_str!("../migrations/1.sql")];

/// The most identical open calls that are loaded. Only distinct keys can make more than a few.
const MAX_TWINS: i64 = 32;

/// The most due calls in one [`Pulse`].
const MAX_DUE: i64 = 512;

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
}

/// All that a worker needs to know, as of one moment.
#[derive(Debug)]
pub struct Pulse {
    /// The active revision.
    pub revision: Option<Digest>,
    /// Some of the calls whose time has run out.
    pub due: Vec<CallId>,
    /// The first call of each queue of approved calls.
    pub heads: Vec<Record>,
}

pub(crate) fn load(transaction: &Transaction<'_>, needs: BTreeSet<Need>) -> Result<Rows, Fault> {
    let (mut ids, mut marks) = (BTreeSet::new(), BTreeMap::new());
    for need in needs {
        match need {
            Need::Call(id) => drop(ids.insert(id)),
            Need::Twins(fingerprint) => {
                // Descending, the states happen to run from `unknown` to `pending`.
                let sql =
                    "SELECT id FROM calls WHERE twin = ?1 ORDER BY state DESC, id DESC LIMIT ?2";
                ids.extend(transaction.query(
                    sql,
                    params![fingerprint.as_bytes(), MAX_TWINS],
                    read_id,
                )?);
            }
            Need::Mark(mark) => {
                let sql = "SELECT call FROM marks WHERE tenant = ?1 AND name = ?2";
                if let Some(id) = transaction
                    .query(sql, params![mark.tenant, mark.name.as_bytes()], read_id)?
                    .pop()
                {
                    ids.insert(id);
                    marks.insert(mark, id);
                }
            }
        }
    }
    let mut calls = BTreeMap::new();
    for id in ids {
        let found = transaction.query(
            "SELECT record FROM calls WHERE id = ?1",
            [id.to_string()],
            read_json,
        )?;
        calls.extend(found.into_iter().map(|record| (id, record)));
    }
    Ok(Rows::loaded(calls, marks, revision(transaction)?))
}

pub(crate) fn save(transaction: &Transaction<'_>, changes: &Changes) -> Result<(), Fault> {
    for call in &changes.calls {
        save_call(transaction, call)?;
    }
    for (mark, id) in &changes.marks {
        let (tenant, name) = (&mark.tenant, mark.name.as_bytes());
        match id {
            Some(id) => transaction.execute(
                "INSERT INTO marks VALUES (?1, ?2, ?3) ON CONFLICT (tenant, name) DO UPDATE SET call = ?3",
                params![tenant, name, id.to_string()],
            )?,
            None => transaction.execute("DELETE FROM marks WHERE tenant = ?1 AND name = ?2", params![tenant, name])?,
        }
    }
    for ((id, part), (tenant, sealed)) in &changes.parts {
        let row = params![id.to_string(), part_name(*part), tenant, &sealed[..]];
        transaction.execute("INSERT INTO parts VALUES (?1, ?2, ?3, ?4)", row)?;
    }
    for entry in &changes.audit {
        transaction.execute(
            "INSERT INTO audit (tenant, entry) VALUES (?1, ?2)",
            [&entry.tenant, &to_json(entry)?],
        )?;
    }
    match &changes.revision {
        Some(revision) => set_setting(transaction, "revision", &to_json(revision)?),
        None => Ok(()),
    }
}

fn save_call(transaction: &Transaction<'_>, call: &Record) -> Result<(), Fault> {
    transaction.execute(
        "INSERT INTO calls VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
         ON CONFLICT (id) DO UPDATE SET
             state = ?6, open = ?7, due = ?8, lane = ?9, place = ?10, twin = ?11, record = ?12",
        params![
            call.id.to_string(),
            call.tenant,
            call.agent,
            call.tool,
            call.session,
            call.state.to_string(),
            !call.state.is_final(),
            call.due.map(Timestamp::as_microsecond),
            call.place().map(|_| call.lane()),
            call.place().map(Timestamp::as_microsecond),
            (!call.state.is_final()).then_some(call.fingerprint.as_bytes()),
            to_json(call)?,
        ],
    )
}

/// Up to `limit` calls, the newest first.
pub(crate) fn list(
    transaction: &Transaction<'_>,
    filter: &Filter,
    limit: usize,
) -> Result<Vec<Record>, Fault> {
    let conditions = [
        ("tenant =", filter.tenant.clone()),
        ("agent =", filter.agent.clone()),
        ("tool =", filter.tool.clone()),
        ("session =", filter.session.clone()),
        ("state =", filter.state.map(|state| state.to_string())),
        ("id <", filter.before.map(|id| id.to_string())),
    ];
    let (tests, values): (String, Vec<String>) = conditions
        .into_iter()
        .filter_map(|(test, value)| Some((format!(" AND {test} ?"), value?)))
        .unzip();
    // Spelled out, so that the planner can use the partial index.
    let open =
        if filter.state.is_some_and(|state| !state.is_final()) { "open = 1" } else { "TRUE" };
    let sql =
        format!("SELECT record FROM calls WHERE {open}{tests} ORDER BY id DESC LIMIT {limit}");
    transaction.query(&sql, params_from_iter(values), read_json)
}

pub(crate) fn pulse(transaction: &Transaction<'_>, now: Timestamp) -> Result<Pulse, Fault> {
    let due = "SELECT id FROM calls WHERE due IS NOT NULL AND due <= ?1 ORDER BY due LIMIT ?2";
    // It hops from lane to lane, so its cost does not depend on how long they are.
    let heads = "
        WITH RECURSIVE lanes (name) AS (
            SELECT MIN(lane) FROM calls WHERE lane IS NOT NULL
            UNION ALL
            SELECT (SELECT MIN(lane) FROM calls WHERE lane > name) FROM lanes WHERE name IS NOT NULL
        )
        SELECT (SELECT record FROM calls WHERE lane = name ORDER BY place LIMIT 1) FROM lanes WHERE name IS NOT NULL";
    Ok(Pulse {
        revision: revision(transaction)?.map(|revision| revision.digest),
        due: transaction.query(due, [now.as_microsecond(), MAX_DUE], read_id)?,
        heads: transaction.query(heads, [], read_json)?,
    })
}

pub(crate) fn part(
    transaction: &Transaction<'_>,
    id: CallId,
    part: Part,
) -> Result<Option<Vec<u8>>, Fault> {
    let sql = "SELECT sealed FROM parts WHERE call = ?1 AND part = ?2";
    Ok(transaction
        .query(sql, params![id.to_string(), part_name(part)], |row| Ok(row.get(0)?))?
        .pop())
}

pub(crate) fn part_name(part: Part) -> &'static str {
    match part {
        Part::Input => "input",
        Part::Result => "result",
    }
}

pub(crate) fn setting(transaction: &Transaction<'_>, name: &str) -> Result<Option<String>, Fault> {
    Ok(transaction
        .query("SELECT value FROM settings WHERE name = ?1", [name], |row| Ok(row.get(0)?))?
        .pop())
}

pub(crate) fn set_setting(
    transaction: &Transaction<'_>,
    name: &str,
    value: &str,
) -> Result<(), Fault> {
    transaction.execute(
        "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2",
        [name, value],
    )
}

fn revision(transaction: &Transaction<'_>) -> Result<Option<Revision>, Fault> {
    setting(transaction, "revision")?
        .map(|text| serde_json::from_str(&text).map_err(Fault::other))
        .transpose()
}

fn read_id(row: &Row<'_>) -> Result<CallId, Fault> {
    CallId::try_from(row.get::<_, String>(0)?).map_err(Fault::other)
}

fn read_json<T: DeserializeOwned>(row: &Row<'_>) -> Result<T, Fault> {
    serde_json::from_str(row.get_ref(0)?.as_str().map_err(Fault::other)?).map_err(Fault::other)
}

fn to_json(value: &impl Serialize) -> Result<String, Fault> {
    serde_json::to_string(value).map_err(Fault::other)
}
