//! No write is repeated in silence, whichever session or run of its agent asks for it.

use effectgate_core::call::State;
use effectgate_core::ledger::Record;
use effectgate_core::tool::Dedupe;

use super::{Oracle, Promise, WINDOW};
use crate::database::Database;

impl Oracle {
    /// Checks a call that has just been stored and claimed with nobody asked.
    pub(crate) fn check_unasked(&mut self, call: &Record, database: &Database) {
        let has_key = self.requests[&call.id].request.key.is_some();
        let identical = || database.calls.values().filter(|it| it.fingerprint == call.fingerprint);
        let is_superseded = |earlier: &Record| {
            identical().any(|it| it.state == State::Succeeded && it.created_at > earlier.since)
        };
        let is_in_the_way = |earlier: &Record| match earlier.state {
            State::Pending | State::Ready | State::Sending => !has_key,
            State::Unknown => !is_superseded(earlier),
            State::Rejected => call.created_at < earlier.since + WINDOW && !is_superseded(earlier),
            _ => false,
        };
        let is_barred = identical().filter(|it| it.since < call.created_at).any(is_in_the_way);
        let what = "it repeats an open, unknown or rejected call, and nobody was asked";
        self.require(!is_barred, Promise::RepeatAsks, call.id, what);
    }

    /// Checks that a request which may have been a retry had no second effect, unless a person chose that.
    pub(super) fn check_keyless(&mut self, call: &Record, dedupe: Dedupe, database: &Database) {
        let request = self.requests[&call.id].request;
        let may_be_retry = request.key.or(request.repeat_of).is_none() && request.run.is_none();
        if !may_be_retry || dedupe == Dedupe::InFlight || !self.has_effect(call.id) {
            return;
        }
        let is_flagged = call.hold.as_ref().is_some_and(|hold| hold.repeats.is_some());
        let is_original = |first: &Record| {
            let may_be_repeated = first.possibly_effective || dedupe == Dedupe::UntilAnswered;
            first.fingerprint == call.fingerprint
                && first.created_at < call.created_at
                && call.created_at < first.created_at + WINDOW
                && self.has_effect(first.id)
                && !(is_flagged && may_be_repeated)
        };
        let is_duplicate = database.calls.values().any(is_original);
        self.require(!is_duplicate, Promise::P3, call.id, "a retry had a second effect");
    }
}
