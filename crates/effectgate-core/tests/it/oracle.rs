//! The promises, checked against what people were told and what the upstream saw.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::mem;
use std::time::Duration;

use effectgate_core::call::{CallId, Delivery, State};
use effectgate_core::ledger::{Part, Record};
use effectgate_core::run::RunId;
use effectgate_core::schedule::ScheduleId;
use jiff::Timestamp;

use crate::database::Database;
use crate::request::{HELD_TOOL, Request};
use crate::upstream::Sent;

/// For how long a retry without a key is promised to be recognised.
pub(crate) const WINDOW: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Promise {
    /// What was approved is what is sent.
    P2,
    /// A write is sent at most once.
    P3,
    /// Delivery and state are truthful.
    P4,
    /// What was acknowledged survives.
    P5,
    /// An attempt that is over, and a run that has ended, change nothing.
    Fence,
    /// Each of a run's writes has one effect, and each firing or key one run.
    Once,
    /// Unattended work asks nobody, and stops at its first refusal.
    Unattended,
    /// Once faults stop, every call and every run ends.
    Settles,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Breach {
    pub(crate) promise: Promise,
    /// A call, a run or a schedule.
    pub(crate) about: String,
    pub(crate) what: &'static str,
}

#[derive(Default)]
pub(crate) struct Oracle {
    pub(crate) breaches: Vec<Breach>,
    pub(crate) sends: Vec<Sent>,
    /// The times for which each schedule has made a run.
    pub(crate) firings: BTreeSet<(ScheduleId, Timestamp)>,
    /// How long each run's timeline is.
    pub(crate) moments: BTreeMap<RunId, u64>,
    requests: BTreeMap<CallId, Request>,
    /// The calls that each client's key has made, or been answered with.
    keys: BTreeMap<CallId, BTreeSet<CallId>>,
    approvals: BTreeSet<(CallId, String)>,
    acknowledged: Vec<Record>,
}

impl Oracle {
    pub(crate) fn proposed(&mut self, id: CallId, request: Request) {
        self.requests.insert(id, request);
        self.answered(request, id);
    }

    pub(crate) fn answered(&mut self, request: Request, id: CallId) {
        if let Some(key) = request.key {
            self.keys.entry(key).or_default().insert(id);
        }
    }

    pub(crate) fn approved(&mut self, id: CallId, digest: String) {
        self.approvals.insert((id, digest));
    }

    pub(crate) fn acknowledged(&mut self, told: Record, database: &Database) {
        self.check_kept(&told, database);
        self.acknowledged.push(told);
    }

    pub(crate) fn sent(&mut self, sent: Sent, database: &Database) {
        let (id, call) = (sent.call, database.calls.get(&sent.call));
        let is_first = self.sends.iter().all(|earlier| earlier.call != id);
        self.require(is_first, Promise::P3, id, "it was sent twice");

        let is_as_decided = call.is_some_and(|it| (it.digest, it.key) == (sent.digest, sent.key));
        self.require(is_as_decided, Promise::P2, id, "what was sent is not what was decided");
        let needs_person = self.requests[&id].tool == HELD_TOOL
            || sent.key != id
            || call.is_some_and(|call| call.hold.is_some());
        let is_approved = self.approvals.contains(&(id, sent.digest.to_string()));
        self.require(is_approved || !needs_person, Promise::P2, id, "it was sent unapproved");

        self.sends.push(sent);
        call.into_iter().for_each(|call| self.check_truth(call));
    }

    pub(crate) fn check_truth(&mut self, call: &Record) {
        let sent = self.sends.iter().find(|sent| sent.call == call.id);
        let delivery_holds = match call.delivery {
            Delivery::NotSent => sent.is_none(),
            Delivery::ResponseReceived => sent.is_some_and(|sent| sent.is_answered),
            _ => true,
        };
        let state_holds = match call.state {
            State::Sending | State::Unknown => call.delivery != Delivery::NotSent,
            State::Succeeded => self.has_effect(call.id),
            State::Failed => !self.has_effect(call.id),
            _ => sent.is_none(),
        };
        self.require(delivery_holds, Promise::P4, call.id, "its delivery is untrue");
        self.require(state_holds, Promise::P4, call.id, "its state is untrue");
    }

    pub(crate) fn finish(&mut self, database: &Database) {
        for told in mem::take(&mut self.acknowledged) {
            self.check_kept(&told, database);
        }
        for calls in mem::take(&mut self.keys).into_values() {
            if let Some(second) = calls.into_iter().filter(|id| self.has_effect(*id)).nth(1) {
                self.require(false, Promise::P3, second, "its key had two effects");
            }
        }
        for call in database.calls.values() {
            self.require(call.state.is_final(), Promise::Settles, call.id, "it never ended");
            let is_duplicate = self.is_keyless_duplicate(call, database);
            self.require(!is_duplicate, Promise::P3, call.id, "a retry had a second effect");
        }
        self.finish_runs(database);
    }

    fn is_keyless_duplicate(&self, call: &Record, database: &Database) -> bool {
        let Request { key, repeat_of, run, .. } = self.requests[&call.id];
        let is_original = |first: &Record| {
            first.fingerprint == call.fingerprint
                && first.created_at < call.created_at
                && call.created_at < first.created_at + WINDOW
                && self.has_effect(first.id)
        };
        key.or(repeat_of).is_none()
            && run.is_none()
            && self.has_effect(call.id)
            && database.calls.values().any(is_original)
    }

    fn check_kept(&mut self, told: &Record, database: &Database) {
        let id = told.id;
        let decision = |call: &Record| call.hold.clone().filter(|hold| !hold.decided_by.is_empty());
        let has = |part| database.parts.contains(&(id, part));
        // Absence is an inference, which stands only until the claimer reports.
        let is_last_word =
            told.state.is_final() && !(told.is_presumed_absent() && told.fence.is_some());
        let is_kept = database.calls.get(&id).is_some_and(|kept| {
            kept.digest == told.digest
                && (decision(told).is_none() || decision(told) == decision(kept))
                && (!is_last_word || kept.state == told.state)
                && has(Part::Input)
                && (told.state != State::Succeeded || has(Part::Result))
        });
        self.require(is_kept, Promise::P5, id, "what was acknowledged is gone");
    }

    pub(crate) fn has_effect(&self, id: CallId) -> bool {
        self.sends.iter().any(|sent| sent.call == id && sent.effect_at.is_some())
    }

    pub(crate) fn require(
        &mut self,
        holds: bool,
        promise: Promise,
        about: impl Display,
        what: &'static str,
    ) {
        if !holds {
            self.breaches.push(Breach { promise, about: about.to_string(), what });
        }
    }
}
