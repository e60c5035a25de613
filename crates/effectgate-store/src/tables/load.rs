//! Locking and loading what a batch of commands needs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use effectgate_core::call::CallId;
use effectgate_core::digest::Digest;
use effectgate_core::ledger::{
    DedupeKey, Need, PlanRecord, Record, Rows, RunRecord, ScheduleRecord, Stored, Tables,
};
use effectgate_core::run::RunId;
use jiff::Timestamp;

use super::bulk::{InList, cells};
use super::{
    OUTLINE, find, one, read_clock, read_id, read_json, read_settings, select_setting,
    select_settings,
};
use crate::call_cache::CallCache;
use crate::driver::{Cell, Lock, Statement, Transaction, statement};
use crate::error::{DbError, DbResult};

/// The most identical open calls that are loaded. Only distinct keys can make more than a few.
const MAX_IDENTICAL: i64 = 32;

/// The most identical calls that are loaded as owed to a resumed attempt. Only as many in one commit could need more.
const MAX_REPLAYS: i64 = 128;

/// The most open calls of a run that are loaded, which is above how many it can have unsent.
const MAX_OF_RUN: i64 = 4096;

static OWNERS: InList = InList::new("SELECT id, tenant, agent FROM calls WHERE id IN (", ")");
static CALLS: InList = InList::new("SELECT record FROM calls WHERE id IN (", ")");
static RUNS: InList = InList::new("SELECT record FROM runs WHERE id IN (", ")");
static DEDUPE_KEYS: InList =
    InList::new("SELECT call, name FROM marks WHERE tenant = ?1 AND name IN (", ")");
static IDENTICAL: InList = InList::new("SELECT id FROM calls WHERE twin IN (", ") LIMIT ?1");

pub(crate) struct Loaded {
    pub(crate) rows: Rows,
    /// The database's time.
    pub(crate) now: Timestamp,
    /// This process's time, no later than `now`.
    pub(crate) at: Instant,
}

/// The lock under which `needs` may be loaded. A row that does not exist yet cannot be locked, so it is
/// dropped from `needs`, and stays missing for this transaction.
pub(crate) fn lock_for(
    transaction: &mut Transaction<'_>,
    needs: &mut BTreeSet<Need>,
) -> DbResult<Lock> {
    let (mut agents, mut owned, mut calls) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
    for need in &*needs {
        let mut owned_by = |table: &str, id: Cell| {
            let sql = format!("SELECT tenant, agent FROM {table} WHERE id = ?1");
            owned.push((need.clone(), statement!(sql, id)));
        };
        match need {
            Need::DbSettings
            | Need::Outline
            | Need::Directory(_)
            | Need::AllTokens
            | Need::Secret(_)
            | Need::Pins(_) => return Ok(Lock::Everything),
            Need::DedupeKey(dedupe_key)
            | Need::PlanNamed(dedupe_key)
            | Need::RunNamed(dedupe_key)
            | Need::Schedules(dedupe_key) => {
                agents.insert((dedupe_key.tenant.clone(), dedupe_key.agent.clone()));
            }
            Need::Call(id) => calls.extend([*id]),
            Need::Plan { id, .. } => owned_by("plans", (*id).into()),
            Need::Grant(id) => owned_by("grants", (*id).into()),
            Need::Run(id) => owned_by("runs", (*id).into()),
            Need::Schedule(id) => owned_by("schedules", (*id).into()),
            // No agent has such a name.
            Need::BudgetAccount(account) => {
                agents.insert((account.tenant.clone(), account.budget.to_string()));
            }
            Need::Ticket(_) => agents.extend([(String::new(), "tickets".into())]),
            // The lock keeps the name of the leases' table, since nodes of earlier releases take it too.
            Need::SandboxLease(_) => agents.extend([(String::new(), "berths".into())]),
            Need::Chain => agents.extend([(String::new(), "chain".into())]),
            Need::Identical(_)
            | Need::Replays(_)
            | Need::CallsOf(_)
            | Need::Window(_)
            | Need::Tokens(_) => {}
        }
    }
    let (owned, owners): (Vec<_>, Vec<_>) = owned.into_iter().unzip();
    for (need, found) in owned.iter().zip(transaction.run(&owners)?) {
        match found.first() {
            Some(owner) => agents.insert((owner.text(0)?.to_owned(), owner.text(1)?.to_owned())),
            None => needs.remove(need),
        };
    }
    for found in transaction.run(&OWNERS.of(&[], calls.iter().copied()))?.iter().flatten() {
        calls.remove(&read_id(found)?);
        agents.insert((found.text(1)?.to_owned(), found.text(2)?.to_owned()));
    }
    for missing in calls {
        needs.remove(&Need::Call(missing));
    }
    Ok(Lock::Agents(agents))
}

/// Loads what `needs` names. A call that is in `cache` is moved from there, and not read.
pub(crate) fn load(
    transaction: &mut Transaction<'_>,
    needs: BTreeSet<Need>,
    cache: Option<&mut CallCache>,
) -> DbResult<Loaded> {
    let mut loader = Loader::default();
    for need in needs {
        loader.add(transaction, need)?;
    }
    loader.follow_pointers(transaction)?;
    if let Some(cache) = cache {
        loader.tables.calls.load(cache.take(&mut loader.calls));
    }
    loader.finish(transaction)
}

/// Calls and runs are most of what is needed, so those are gathered and loaded in few round trips.
#[derive(Default)]
struct Loader {
    tables: Tables,
    stored: Stored,
    calls: BTreeSet<CallId>,
    runs: BTreeSet<RunId>,
    /// Each tenant's dedupe keys, by name.
    dedupe_keys: BTreeMap<String, BTreeMap<Digest, DedupeKey>>,
    fingerprints: Vec<Digest>,
    /// What selects the ids of more calls.
    pointers: Vec<Statement>,
}

impl Loader {
    fn add(&mut self, transaction: &mut Transaction<'_>, need: Need) -> DbResult<()> {
        let Self { tables, stored, calls, runs, dedupe_keys, fingerprints, pointers } = self;
        match need {
            Need::Call(id) => calls.extend([id]),
            Need::Run(id) => runs.extend([id]),
            Need::DedupeKey(key) => {
                dedupe_keys.entry(key.tenant.clone()).or_default().insert(key.name, key);
            }
            Need::Identical(fingerprint) => fingerprints.push(fingerprint),
            Need::Replays(replay_key) => {
                let sql = "SELECT id FROM calls WHERE echo = ?1 ORDER BY id LIMIT ?2";
                pointers.push(statement!(sql, replay_key, MAX_REPLAYS));
            }
            Need::CallsOf(run) => {
                let sql = "SELECT id FROM calls WHERE run = ?1 ORDER BY state LIMIT ?2";
                pointers.push(statement!(sql, run, MAX_OF_RUN));
            }
            Need::RunNamed(dedupe_key) => {
                let sql = "SELECT record FROM runs WHERE name = ?1 AND tenant = ?2";
                let run = one(transaction, statement!(sql, dedupe_key.name, dedupe_key.tenant))?;
                tables.runs.load(run.map(|run: RunRecord| (run.id, run)));
            }
            Need::Window(digest) => {
                let sql = "SELECT record FROM runs WHERE opening = ?1";
                let run = one(transaction, statement!(sql, digest))?;
                tables.runs.load(run.map(|run: RunRecord| (run.id, run)));
            }
            Need::Schedule(id) => {
                let select = statement!("SELECT record FROM schedules WHERE id = ?1", id);
                if let Some(schedule) = one::<ScheduleRecord>(transaction, select)? {
                    runs.extend(schedule.last_run);
                    tables.schedules.load([(id, schedule)]);
                }
            }
            Need::Schedules(DedupeKey { tenant, agent, name }) => {
                let sql =
                    "SELECT record FROM schedules WHERE tenant = ?1 AND agent = ?2 AND open = 1
                           UNION ALL SELECT record FROM schedules WHERE name = ?3 AND tenant = ?1";
                for row in transaction.query(statement!(sql, tenant, agent, name))? {
                    let schedule: ScheduleRecord = read_json(&row)?;
                    tables.schedules.load([(schedule.id, schedule)]);
                }
            }
            Need::AllTokens => stored.directory = find::directory(transaction)?,
            Need::Directory(tenant) | Need::Tokens(tenant) => {
                let sql = "SELECT record FROM directory WHERE tenant = ?1";
                for row in transaction.query(statement!(sql, tenant))? {
                    stored.directory.insert(read_json(&row)?);
                }
            }
            Need::Plan { id, steps } => {
                let select = statement!("SELECT record FROM plans WHERE id = ?1", id);
                if let Some(plan) = one::<PlanRecord>(transaction, select)? {
                    calls.extend(plan.calls.iter().skip(plan.done).take(steps));
                    tables.plans.load([(id, plan)]);
                }
            }
            Need::PlanNamed(dedupe_key) => {
                let sql = "SELECT record FROM plans WHERE name = ?1 AND tenant = ?2 ORDER BY id DESC LIMIT 1";
                let plan = one(transaction, statement!(sql, dedupe_key.name, dedupe_key.tenant))?;
                tables.plans.load(plan.map(|plan: PlanRecord| (plan.id, plan)));
            }
            Need::Secret(id) => {
                let sql = "SELECT record FROM secrets WHERE tenant = ?1 AND name = ?2";
                let secret = one(transaction, statement!(sql, &id.tenant, &id.name))?;
                tables.secrets.load([(id, secret.map(|record| (record, None)))]);
            }
            Need::Grant(id) => {
                let select = statement!("SELECT record FROM grants WHERE id = ?1", id);
                tables.grants.load(one(transaction, select)?.map(|grant| (id, grant)));
            }
            Need::BudgetAccount(account) => {
                let sql = "SELECT until, amount FROM spends WHERE tenant = ?1 AND budget = ?2";
                let found = transaction.query(statement!(sql, &account.tenant, account.budget))?;
                let spends = found.iter().map(|row| Ok((row.time()?, row.integer(1)?)));
                stored.spends.insert(account, spends.collect::<DbResult<_>>()?);
            }
            Need::Ticket(digest) => {
                let select = statement!("SELECT record FROM tickets WHERE digest = ?1", digest);
                tables.tickets.load([(digest, one(transaction, select)?)]);
            }
            Need::SandboxLease(key) => {
                let select = statement!("SELECT record FROM berths WHERE digest = ?1", key);
                tables.sandbox_leases.load([(key, one(transaction, select)?)]);
            }
            Need::Pins(id) => {
                let sql = "SELECT record FROM pins WHERE tenant = ?1 AND source = ?2";
                let pins = one(transaction, statement!(sql, &id.tenant, &id.source))?;
                tables.pins.load(pins.map(|pins| (id, pins)));
            }
            Need::Outline => stored.outline = one(transaction, select_setting(OUTLINE))?,
            Need::DbSettings | Need::Chain => {}
        }
        Ok(())
    }

    /// Adds the calls that dedupe keys, fingerprints and the other pointers lead to.
    fn follow_pointers(&mut self, transaction: &mut Transaction<'_>) -> DbResult<()> {
        let mut statements = mem::take(&mut self.pointers);
        let first_of_identical = statements.len();
        statements.extend(IDENTICAL.of(&cells![MAX_IDENTICAL], self.fingerprints.iter().copied()));
        let (first_of_dedupe_keys, mut tenants) = (statements.len(), Vec::new());
        for (tenant, dedupe_keys) in &self.dedupe_keys {
            statements.extend(DEDUPE_KEYS.of(&cells![tenant], dedupe_keys.keys().copied()));
            tenants.resize(statements.len() - first_of_dedupe_keys, dedupe_keys);
        }
        let mut found = transaction.run(&statements)?;
        for (dedupe_keys, rows) in tenants.into_iter().zip(found.split_off(first_of_dedupe_keys)) {
            for row in rows {
                let id = read_id(&row)?;
                let key = dedupe_keys.get(&row.digest(1)?);
                self.tables.dedupe_keys.load(key.map(|key| (key.clone(), Some(id))));
                self.calls.insert(id);
            }
        }
        // Few calls are identical to another, so one look nearly always finds them all.
        if found[first_of_identical..].iter().any(|rows| rows.len() as i64 == MAX_IDENTICAL) {
            // Descending, the states happen to run from `unknown` to `pending`.
            let sql = "SELECT id FROM calls WHERE twin = ?1 ORDER BY state DESC, id DESC LIMIT ?2";
            let each = self.fingerprints.iter().map(|it| statement!(sql, *it, MAX_IDENTICAL));
            found.truncate(first_of_identical);
            found.extend(transaction.run(&Vec::from_iter(each))?);
        }
        for row in found.iter().flatten() {
            self.calls.insert(read_id(row)?);
        }
        Ok(())
    }

    fn finish(self, transaction: &mut Transaction<'_>) -> DbResult<Loaded> {
        let Self { mut tables, mut stored, calls, mut runs, .. } = self;
        let at = Instant::now();
        let mut statements = vec![transaction.driver.clock_and_format(), select_settings()];
        statements.extend(CALLS.of(&[], calls));
        let found = transaction.run(&statements)?;
        let [clock, settings, records @ ..] = found.as_slice() else {
            return Err(DbError::other("a reply is missing"));
        };
        let now = read_clock(transaction, clock)?;
        stored.settings = read_settings(settings)?;
        for row in records.iter().flatten() {
            let call: Record = read_json(row)?;
            tables.calls.load([(call.id, call.into())]);
        }

        runs.extend(tables.calls.values().filter_map(|call| call.run_id()));
        for row in transaction.run(&RUNS.of(&[], runs))?.iter().flatten() {
            let run: RunRecord = read_json(row)?;
            tables.runs.load([(run.id, run)]);
        }

        Ok(Loaded { rows: Rows::loaded(tables, stored), now, at })
    }
}
