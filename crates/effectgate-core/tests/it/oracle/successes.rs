//! Each success that an agent is told of has an effect of its own, or answers a true retry.
//!
//! A success is the agent's own if its call was made for the same [purpose](Request::purpose). The gate
//! never sees a purpose. So a request for a new one also counts as a true retry, where it is the very
//! request that a retry would be: see [`Oracle::looks_like_a_retry`].

use std::time::Duration;

use effectgate_core::call::{CallId, State};
use effectgate_core::ledger::Record;
use effectgate_core::tool::Dedupe;

use super::{Asked, Oracle, Promise};
use crate::request::Request;
use crate::world::{Seen, World};

impl World {
    /// Checks a call that a client is being shown as the outcome of `request`.
    pub(crate) fn check_success(&self, request: &Request, call: &Record) {
        if call.state != State::Succeeded {
            return;
        }
        let mut oracle = self.oracle.borrow_mut();
        if oracle.requests[&call.id].request.purpose != request.purpose {
            self.note(Seen::TakenForRetry, format_args!("{} for {request:?}", call.id));
            let mut tries =
                oracle.requests.values().filter(|it| it.request.purpose == request.purpose);
            let is_retry = tries.any(|it| oracle.looks_like_a_retry(it, call, self.terms.dedupe));
            let what = "its success was passed off as that of another write";
            oracle.require(is_retry, Promise::OwnEffect, call.id, what);
        }
        let has_effect = oracle.has_effect(call.id);
        oracle.require(has_effect, Promise::OwnEffect, call.id, "it succeeded without an effect");
        oracle.received.entry(call.id).or_insert(self.now());
    }
}

impl Oracle {
    /// Whether nothing tells `asked` from a retry of the request that made `call`.
    fn looks_like_a_retry(&self, asked: &Asked, call: &Record, dedupe: Dedupe) -> bool {
        let (request, original) = (&asked.request, &self.requests[&call.id].request);
        if request.scope() != original.scope() || request.fingerprint() != call.fingerprint {
            return false;
        }
        let was_open = asked.at < time_of_ending(call);
        let was_received = self.received.get(&call.id).is_some_and(|at| *at < asked.at);
        let is_last_word = !self.has_write_between(call.id, asked.at);
        let is_in_window = dedupe == Dedupe::Window && request.key.is_none() && is_last_word;

        match (request.repeat_of, request.key) {
            // `repeat_of` names a repeat, until the agent has had that repeat's result.
            (Some(_), _) => {
                request.repeat_of == original.repeat_of && (!was_received || is_in_window)
            }
            // An SDK makes up a new key when its program retries a write whose outcome is unknown.
            (None, Some(_)) => was_open && call.doubt.is_some(),
            (None, None) => {
                let is_awaited = dedupe == Dedupe::UntilAnswered && !was_received && is_last_word;
                was_open || is_awaited || is_in_window
            }
        }
    }

    /// Whether the agent asked for another write after `call` was sent, and that was sent before `until`.
    fn has_write_between(&self, call: CallId, until: Duration) -> bool {
        let Some(first) = self.sends.iter().find(|sent| sent.call == call) else { return false };
        self.sends.iter().any(|other| {
            let asked = &self.requests[&other.call];
            asked.request.agent == self.requests[&call].request.agent
                && first.at < asked.at
                && other.at < until
        })
    }
}

fn time_of_ending(call: &Record) -> Duration {
    call.since.as_duration().unsigned_abs()
}
