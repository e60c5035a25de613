//! The service. It ignores idempotency keys, so every duplicate shows.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::digest::Digest;
use effectgate_core::ledger::Record;
use effectgate_core::mcp::Answer;
use effectgate_core::outcome::Outcome;
use effectgate_core::reply::Filter;
use effectgate_core::secret::Scrubber;
use effectgate_core::tool::Effect;
use serde_json::{Map, Value, json};

use crate::world::{Flaw, Seen, World};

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
    pub(crate) at: Duration,
    pub(crate) is_answered: bool,
    /// When the request takes effect, which may lie ahead: a node's crash does not recall a request.
    pub(crate) effect_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reply {
    Status(u16),
    /// An MCP result with `isError`.
    ToolError,
    Silence,
}

impl World {
    /// Writes a request. It gives what the sender will learn, and when.
    pub(crate) fn send(&self, call: &Record, digest: Digest) -> (Outcome, Duration) {
        let usual = self.up_to(if self.fault(0.15) { TIMEOUT } else { TIMEOUT / 100 });
        let (reply, effect_after) = match self.fault(0.35).then(|| self.below(7)) {
            _ if self.terms.tools_throw && self.fault(0.2) => {
                (Reply::ToolError, self.chance(0.6).then_some(usual))
            }
            None => (Reply::Status(200), Some(usual)),
            Some(0) => (Reply::Status(422), None),
            Some(1) => (Reply::Status(503), None),
            Some(2) => (Reply::Status(500), Some(usual)),
            // A proxy gives up, and the service behind it carries on.
            Some(3) => (Reply::Status(504), Some(self.up_to(LONGEST_DELAY))),
            Some(4) => (Reply::Silence, None),
            Some(5) => (Reply::Silence, Some(usual)),
            Some(_) => (Reply::Silence, Some(LONGEST_DELAY)),
        };
        let (id, key, now) = (call.id, call.key, self.now());
        self.note(Seen::Send, format_args!("{id}, answered with {reply:?}"));
        if reply == Reply::ToolError && effect_after.is_some() {
            self.note(Seen::ErrorAfterEffect, format_args!("{id}"));
        }
        if let Some(delay) = effect_after {
            self.note(Seen::Effect, format_args!("{id}, in {delay:?}"));
        }
        if key != id {
            self.note(Seen::MakeUp, format_args!("{id} for {key}"));
        }
        let effect_at = effect_after.map(|delay| now + delay);
        let sent = Sent {
            call: id,
            key,
            digest,
            at: now,
            is_answered: reply != Reply::Silence,
            effect_at,
        };
        self.oracle.borrow_mut().sent(sent, &self.database.borrow());

        let wait = if reply == Reply::Silence && self.chance(0.5) { TIMEOUT } else { usual };
        (self.outcome_of(reply), now + wait)
    }

    fn outcome_of(&self, reply: Reply) -> Outcome {
        match reply {
            Reply::Status(status) => {
                Outcome::http(Effect::Write, status, Map::new(), Ok(Value::Null))
            }
            Reply::Silence => Outcome::no_reply(Effect::Write, "silence"),
            Reply::ToolError if self.flaw == Some(Flaw::ToolErrorIsProof) => {
                Outcome::tool_error(Effect::Write, "it threw", true)
            }
            Reply::ToolError => {
                let answer = Answer::Result(json!({"content": [], "isError": true}));
                let filter = Filter::new(Arc::default(), Scrubber::default(), None);
                filter.mcp(Effect::Write, &Value::Null, answer)
            }
        }
    }

    /// Whether an effect with this stamp can be seen by now.
    pub(crate) fn shows(&self, key: CallId) -> bool {
        let is_visible = |sent: &Sent| sent.effect_at.is_some_and(|at| at <= self.now());
        self.oracle.borrow().sends.iter().any(|sent| sent.key == key && is_visible(sent))
    }
}
