//! The tables. As with the real store, a rule sees only the rows that it names, and only what it
//! reports as changed is kept.

use std::collections::{BTreeMap, BTreeSet};

use effectgate_core::call::{CallId, State};
use effectgate_core::ledger::{Changes, Command, Mark, Need, Part, Record, Rows, Settings, Stored};
use jiff::Timestamp;

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) calls: BTreeMap<CallId, Record>,
    pub(crate) parts: BTreeSet<(CallId, Part)>,
    pub(crate) settings: Settings,
    marks: BTreeMap<Mark, CallId>,
}

impl Database {
    /// Runs a command before any node has started.
    pub(crate) fn set_up(&mut self, command: &impl Command) {
        let mut rows = self.load(command.needs(), |_| {});
        command.decide(&mut rows, Timestamp::UNIX_EPOCH);
        self.save(&rows.take_changes());
    }

    /// `tamper` may alter each call on its way to the rules.
    pub(crate) fn load(&self, needs: Vec<Need>, tamper: impl Fn(&mut Record)) -> Rows {
        let (mut ids, mut marks) = (Vec::new(), BTreeMap::new());
        for need in needs {
            match need {
                Need::Call(id) => ids.push(id),
                Need::Mark(mark) => {
                    if let Some(&id) = self.marks.get(&mark) {
                        ids.push(id);
                        marks.insert(mark, id);
                    }
                }
                Need::Twins(fingerprint) => ids.extend(
                    self.open().filter(|call| call.fingerprint == fingerprint).map(|call| call.id),
                ),
                // Settings are always loaded, and no schedule touches the directory.
                _ => {}
            }
        }
        let mut calls = BTreeMap::new();
        for call in ids.iter().filter_map(|id| self.calls.get(id)) {
            tamper(calls.entry(call.id).or_insert_with(|| call.clone()));
        }
        Rows::loaded(Stored { calls, marks, settings: self.settings, ..Stored::default() })
    }

    pub(crate) fn save(&mut self, changes: &Changes) {
        self.calls.extend(changes.calls.iter().map(|call| (call.id, call.clone())));
        for (mark, id) in &changes.marks {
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
        self.settings = changes.settings.unwrap_or(self.settings);
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Record> {
        self.calls.values().filter(|call| !call.state.is_final())
    }

    pub(crate) fn unsent(&self) -> Vec<Record> {
        let is_unsent = |call: &&Record| matches!(call.state, State::Pending | State::Ready);
        self.open().filter(is_unsent).cloned().collect()
    }
}
