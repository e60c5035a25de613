//! The service. It ignores idempotency keys, so every duplicate shows.

use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::digest::Digest;
use effectgate_core::ledger::Record;
use effectgate_core::outcome::Outcome;
use effectgate_core::tool::Effect;
use serde_json::{Map, Value};

use crate::world::{Seen, World};

const TIMEOUT: Duration = Duration::from_secs(12);
const ABSENT_AFTER: Duration = Duration::from_secs(3);

/// The service's side of the bargain: a request takes effect within this time, or never.
pub(crate) const LONGEST_DELAY: Duration = TIMEOUT.saturating_add(ABSENT_AFTER);

/// A request that left a node, and its fate.
pub(crate) struct Sent {
    pub(crate) call: CallId,
    /// The stamp that a lookup searches for.
    pub(crate) key: CallId,
    pub(crate) digest: Digest,
    pub(crate) is_answered: bool,
    /// When it takes effect, which may lie ahead: a node's crash does not recall a request.
    pub(crate) effect_at: Option<Duration>,
}

impl World {
    /// Writes a request. It gives what the sender will learn, and when.
    pub(crate) fn send(&self, call: &Record, digest: Digest) -> (Outcome, Duration) {
        let usual = self.up_to(if self.fault(0.15) { TIMEOUT } else { TIMEOUT / 100 });
        let (status, effect_after) = match self.fault(0.35).then(|| self.below(7)) {
            None => (Some(200), Some(usual)),
            Some(0) => (Some(422), None),
            Some(1) => (Some(503), None),
            Some(2) => (Some(500), Some(usual)),
            // A proxy gives up, and the service behind it carries on.
            Some(3) => (Some(504), Some(self.up_to(LONGEST_DELAY))),
            Some(4) => (None, None),
            Some(5) => (None, Some(usual)),
            Some(_) => (None, Some(LONGEST_DELAY)),
        };
        let (id, key, now) = (call.id, call.key, self.now());
        self.note(Seen::Send, format_args!("{id}, answered {status:?}"));
        if let Some(delay) = effect_after {
            self.note(Seen::Effect, format_args!("{id}, in {delay:?}"));
        }
        if key != id {
            self.note(Seen::MakeUp, format_args!("{id} for {key}"));
        }
        let effect_at = effect_after.map(|delay| now + delay);
        let sent = Sent { call: id, key, digest, is_answered: status.is_some(), effect_at };
        self.oracle.borrow_mut().sent(sent, &self.database.borrow());

        let silence = || Outcome::no_reply(Effect::Write, "silence");
        match status {
            Some(status) => {
                (Outcome::http(Effect::Write, status, Map::new(), Ok(Value::Null)), now + usual)
            }
            None => (silence(), now + if self.chance(0.5) { TIMEOUT } else { usual }),
        }
    }

    /// Whether an effect with this stamp can be seen by now.
    pub(crate) fn shows(&self, key: CallId) -> bool {
        let is_visible = |sent: &Sent| sent.effect_at.is_some_and(|at| at <= self.now());
        self.oracle.borrow().sends.iter().any(|sent| sent.key == key && is_visible(sent))
    }
}
