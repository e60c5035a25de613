//! The tables. As with the real store, a rule sees only the rows that it names, and only what it
//! reports as changed is kept.

use std::collections::{BTreeMap, BTreeSet};

use effectgate_core::call::{CallId, State};
use effectgate_core::digest::Digest;
use effectgate_core::ledger::{
    BudgetAccount, Command, DbSettings, DedupeKey, Need, Part, Record, Rows, RunRecord,
    ScheduleRecord, Sealed, Stored, Tables,
};
use effectgate_core::run::RunId;
use effectgate_core::schedule::ScheduleId;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) calls: BTreeMap<CallId, Record>,
    pub(crate) parts: BTreeSet<(CallId, Part)>,
    pub(crate) settings: DbSettings,
    pub(crate) runs: BTreeMap<RunId, RunRecord>,
    pub(crate) schedules: BTreeMap<ScheduleId, ScheduleRecord>,
    dedupe_keys: BTreeMap<DedupeKey, CallId>,
    spends: BTreeMap<BudgetAccount, BTreeMap<Timestamp, i64>>,
    replays: BTreeMap<CallId, Option<Digest>>,
    artifacts: BTreeMap<(String, String), Sealed>,
}

impl Database {
    /// Runs a command before any node has started.
    pub(crate) fn set_up(&mut self, command: &impl Command) {
        let mut rows = self.load(command.needs(), |_| {});
        command.decide(&mut rows, Timestamp::UNIX_EPOCH);
        self.save(&rows.into_tables());
    }

    /// `tamper` may alter each call on its way to the rules.
    pub(crate) fn load(&self, needs: Vec<Need>, tamper: impl Fn(&mut Record)) -> Rows {
        let (mut ids, mut runs) = (Vec::new(), Vec::new());
        let (mut tables, mut spends) = (Tables::default(), BTreeMap::new());
        for need in needs {
            match need {
                Need::Call(id) => ids.push(id),
                Need::DedupeKey(dedupe_key) => {
                    if let Some(&id) = self.dedupe_keys.get(&dedupe_key) {
                        ids.push(id);
                        tables.dedupe_keys.load([(dedupe_key, Some(id))]);
                    }
                }
                Need::Identical(fingerprint) => ids.extend(
                    self.open().filter(|call| call.fingerprint == fingerprint).map(|call| call.id),
                ),
                Need::Replays(replay_key) => ids.extend(
                    self.replays
                        .iter()
                        .filter(|(_, its)| **its == Some(replay_key))
                        .map(|(id, _)| *id),
                ),
                Need::CallsOf(run) => ids.extend(
                    self.open().filter(|call| call.run_id() == Some(run)).map(|call| call.id),
                ),
                Need::Run(id) => runs.push(id),
                Need::RunNamed(dedupe_key) => {
                    let is_named =
                        |run: &&RunRecord| run.key.is_some_and(|(name, _)| name == dedupe_key.name);
                    runs.extend(self.runs.values().filter(is_named).map(|run| run.id));
                }
                Need::Schedule(id) => {
                    let found = self.schedules.get(&id);
                    runs.extend(found.and_then(|it| it.last_run));
                    tables.schedules.load(found.map(|it| (id, it.clone())));
                }
                Need::Schedules(_) => tables.schedules.load(self.schedules.clone()),
                Need::BudgetAccount(account) => {
                    spends.extend(self.spends.get(&account).map(|it| (account, it.clone())))
                }
                // Settings are always loaded, and no schedule touches the directory.
                _ => {}
            }
        }
        let mut calls = BTreeMap::new();
        for call in ids.iter().filter_map(|id| self.calls.get(id)) {
            tamper(calls.entry(call.id).or_insert_with(|| call.clone()));
        }
        runs.extend(calls.values().filter_map(Record::run_id));
        tables.calls.load(calls.into_iter().map(|(id, call)| (id, call.into())));
        tables.runs.load(runs.iter().filter_map(|id| Some((*id, self.runs.get(id)?.clone()))));
        Rows::loaded(tables, Stored { spends, settings: self.settings, ..Stored::default() })
    }

    pub(crate) fn save(&mut self, changes: &Tables) {
        self.calls.extend(changes.calls.changed().map(|call| (call.id, Record::clone(call))));
        self.replays.extend(changes.calls.changed().map(|call| (call.id, call.replay_key())));
        self.runs.extend(changes.runs.changed().map(|run| (run.id, run.clone())));
        self.schedules.extend(changes.schedules.changed().map(|it| (it.id, it.clone())));
        self.artifacts.extend(
            changes.artifacts.iter().map(|(name, (_, sealed))| (name.clone(), sealed.clone())),
        );
        for (dedupe_key, id) in changes.dedupe_keys.changes() {
            match id {
                Some(id) => self.dedupe_keys.insert(dedupe_key.clone(), *id),
                None => self.dedupe_keys.remove(dedupe_key),
            };
        }
        for (part, contents) in &changes.parts {
            match contents {
                Some(_) => self.parts.insert(*part),
                None => self.parts.remove(part),
            };
        }
        for ((account, until), amount) in &changes.spends {
            *self.spends.entry(account.clone()).or_default().entry(*until).or_default() += amount;
        }
        self.settings = changes.settings.unwrap_or(self.settings);
    }

    /// Nothing is sealed here, so an artifact is its JSON.
    pub(crate) fn artifact<T: DeserializeOwned>(&self, run: RunId, name: &str) -> T {
        serde_json::from_slice(&self.artifacts[&(run.to_string(), name.to_owned())]).unwrap()
    }

    /// Whether any call, run or schedule has yet to end.
    pub(crate) fn has_work(&self) -> bool {
        self.open().next().is_some()
            || self.runs.values().any(|run| !run.state.is_final())
            || self.schedules.values().any(|schedule| schedule.next_at.is_some())
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Record> {
        self.calls.values().filter(|call| !call.state.is_final())
    }

    pub(crate) fn unsent(&self) -> Vec<Record> {
        let is_unsent = |call: &&Record| matches!(call.state, State::Pending | State::Ready);
        self.open().filter(is_unsent).cloned().collect()
    }
}
