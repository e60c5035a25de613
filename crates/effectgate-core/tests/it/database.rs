//! The tables. As with the real store, a rule sees only the rows that it names, and only what it
//! reports as changed is kept.

use std::collections::{BTreeMap, BTreeSet};

use effectgate_core::call::{CallId, State};
use effectgate_core::digest::Digest;
use effectgate_core::ledger::{
    Account, Command, Mark, Need, Part, Record, Rows, RunRecord, ScheduleRecord, Sealed, Settings,
    Stored, Tables,
};
use effectgate_core::run::RunId;
use effectgate_core::schedule::ScheduleId;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) calls: BTreeMap<CallId, Record>,
    pub(crate) parts: BTreeSet<(CallId, Part)>,
    pub(crate) settings: Settings,
    pub(crate) runs: BTreeMap<RunId, RunRecord>,
    pub(crate) schedules: BTreeMap<ScheduleId, ScheduleRecord>,
    marks: BTreeMap<Mark, CallId>,
    spends: BTreeMap<Account, BTreeMap<Timestamp, i64>>,
    echoes: BTreeMap<CallId, Option<Digest>>,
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
                Need::Mark(mark) => {
                    if let Some(&id) = self.marks.get(&mark) {
                        ids.push(id);
                        tables.marks.load([(mark, Some(id))]);
                    }
                }
                Need::Twins(fingerprint) => ids.extend(
                    self.open().filter(|call| call.fingerprint == fingerprint).map(|call| call.id),
                ),
                Need::Echoes(echo) => ids.extend(
                    self.echoes.iter().filter(|(_, its)| **its == Some(echo)).map(|(id, _)| *id),
                ),
                Need::CallsOf(run) => ids.extend(
                    self.open().filter(|call| call.run_id() == Some(run)).map(|call| call.id),
                ),
                Need::Run(id) => runs.push(id),
                Need::RunNamed(mark) => {
                    let is_named =
                        |run: &&RunRecord| run.key.is_some_and(|(name, _)| name == mark.name);
                    runs.extend(self.runs.values().filter(is_named).map(|run| run.id));
                }
                Need::Schedule(id) => {
                    let found = self.schedules.get(&id);
                    runs.extend(found.and_then(|it| it.last_run));
                    tables.schedules.load(found.map(|it| (id, it.clone())));
                }
                Need::Schedules(_) => tables.schedules.load(self.schedules.clone()),
                Need::Account(account) => {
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
        self.echoes.extend(changes.calls.changed().map(|call| (call.id, call.echo())));
        self.runs.extend(changes.runs.changed().map(|run| (run.id, run.clone())));
        self.schedules.extend(changes.schedules.changed().map(|it| (it.id, it.clone())));
        self.artifacts.extend(
            changes.artifacts.iter().map(|(name, (_, sealed))| (name.clone(), sealed.clone())),
        );
        for (mark, id) in changes.marks.changes() {
            match id {
                Some(id) => self.marks.insert(mark.clone(), *id),
                None => self.marks.remove(mark),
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
