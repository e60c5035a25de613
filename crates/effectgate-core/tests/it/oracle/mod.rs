//! The promises, checked against what people were told and what the upstream saw.

mod budget;
mod repeats;
mod successes;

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
use crate::terms::Terms;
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
    /// Each success that an agent is told of has an effect of its own, or answers a true retry.
    OwnEffect,
    /// An open, unknown or rejected call is not repeated with nobody asked.
    RepeatAsks,
    /// The upstream has no more effects than a budget allows.
    Budget,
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

/// A request, and when it reached a node.
struct Asked {
    request: Request,
    at: Duration,
}

#[derive(Default)]
pub(crate) struct Oracle {
    pub(crate) breaches: Vec<Breach>,
    pub(crate) sends: Vec<Sent>,
    /// The times for which each schedule has made a run.
    pub(crate) firings: BTreeSet<(ScheduleId, Timestamp)>,
    /// How long each run's timeline is.
    pub(crate) moments: BTreeMap<RunId, u64>,
    /// Each attempt that was given the call of another step, with the tool.
    pub(crate) shifts: BTreeSet<(RunId, u32, &'static str)>,
    /// Every request, by the id that its call has if it made one.
    requests: BTreeMap<CallId, Asked>,
    /// When a client was first told of each success.
    received: BTreeMap<CallId, Duration>,
    /// The calls that each client's key has made, or been answered with.
    keys: BTreeMap<CallId, BTreeSet<CallId>>,
    approvals: BTreeSet<(CallId, String)>,
    acknowledged: Vec<Record>,
}

impl Oracle {
    pub(crate) fn asked(&mut self, id: CallId, request: Request, at: Duration) {
        self.requests.insert(id, Asked { request, at });
        self.answered(request, id);
    }

    /// The request that made this call.
    pub(crate) fn request_of(&self, id: CallId) -> Request {
        self.requests[&id].request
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
        let needs_person = self.request_of(id).tool == HELD_TOOL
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
            State::Failed => call.possibly_effective || !self.has_effect(call.id),
            _ => sent.is_none(),
        };
        self.require(delivery_holds, Promise::P4, call.id, "its delivery is untrue");
        self.require(state_holds, Promise::P4, call.id, "its state is untrue");
    }

    pub(crate) fn finish(&mut self, terms: &Terms, database: &Database) {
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
            self.check_keyless(call, terms.dedupe, database);
        }
        terms.budget.iter().for_each(|budget| self.check_budget(budget));
        self.finish_runs(terms.dedupe, database);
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
