//! Calls that follow one another under one approval, because their server wanted more input.
//!
//! ```text
//! call (failed, input_required) → question → call → …
//! ```
//!
//! Each begins in the commit that ends the one before, and all have one fingerprint. So there is no
//! moment at which a retry finds nothing to join.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::after;
use super::{Command, DedupeKey, Hold, Need, Part, Record, Rows, Sealed};
use crate::call::{CallId, Delivery, State};
use crate::policy::Asker;
use crate::question::ASK;
use crate::tool::Effect;

/// How often one call can be continued.
const MAX_ROUNDS: u8 = 8;

/// A call's place in a series of calls and questions that continue one request to an MCP server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    /// The previous call or question of the series.
    pub follows: Option<CallId>,
    /// The next call or question of the series.
    pub followed_by: Option<CallId>,
    /// How many calls of the series were sent before this call.
    round: u8,
    /// The call is a question that its agent may answer too.
    pub is_open_to_agent: bool,
}

impl Thread {
    pub(super) fn is_alone(&self) -> bool {
        *self == Self::default()
    }
}

/// What is to follow a call or a question.
#[derive(Clone, Debug)]
pub struct Continuation {
    /// The id that the continuation will have.
    pub id: CallId,
    /// The arguments of what follows, and what the server is to get back.
    pub input: Sealed,
    /// Whether a question or a call follows.
    pub kind: ContinuationKind,
    /// How long the continuation may wait, if there is no approval whose time it shares.
    pub ttl: Duration,
}

/// The kinds of [`Continuation`].
#[derive(Clone, Copy, Debug)]
pub enum ContinuationKind {
    /// A question, which the agent may or may not answer itself.
    Question {
        /// See [`Thread::is_open_to_agent`].
        is_open_to_agent: bool,
    },
    /// A call that continues the original call, with the same tool and arguments.
    Call,
}

impl Continuation {
    /// Names this as what follows `call`, which is about to end, unless nothing may.
    pub(super) fn follow(&self, call: &mut Record, rows: &mut Rows, now: Timestamp) -> bool {
        let may = call.step.is_none()
            && !call.is_interrupted
            && call.resolution.is_none()
            && call.thread.round < MAX_ROUNDS
            && call.run.is_none_or(|run_ref| {
                run_ref.admit(call, rows, now).is_ok()
                    && (matches!(self.kind, ContinuationKind::Call)
                        || run_ref.may_wait(&call.tool, rows, now).is_ok())
            });
        call.thread.followed_by = may.then_some(self.id);
        may
    }

    /// Stores this continuation as what follows `last`. `call` is the call that it continues.
    pub(super) fn begin(&self, call: &Record, last: CallId, rows: &mut Rows, now: Timestamp) {
        let approval = call.hold.clone();
        let approval =
            approval.unwrap_or(Hold { expires_at: after(now, self.ttl), ..Hold::default() });
        let expires_at = approval.expires_at;
        let round = call.thread.round + 1;
        let blank = Record {
            id: self.id,
            thread: Thread { follows: Some(last), round, ..Thread::default() },
            grounds: format!("it continues {}", call.id),
            state: State::Ready,
            delivery: Delivery::NotSent,
            error: None,
            created_at: now,
            since: now,
            due: Some(expires_at),
            spends: Vec::new(),
            notice: None,
            fence: None,
            doubt: None,
            resolution: None,
            is_interrupted: false,
            is_unheard: false,
            forgotten: false,
            ..call.clone()
        };
        let record = match self.kind {
            ContinuationKind::Call => {
                Record { hold: Some(Hold { approved_at: Some(now), ..approval }), ..blank }
            }
            ContinuationKind::Question { is_open_to_agent } => Record {
                tool: ASK.to_owned(),
                source: None,
                effect: Effect::Read,
                thread: Thread { is_open_to_agent, ..blank.thread.clone() },
                ..blank
            }
            .held(Hold { expires_at, asks: vec![Asker::Always], ..Hold::default() }),
        };
        if record.effect == Effect::Write {
            let dedupe_key = DedupeKey::latest_write(&record.tenant, &record.agent);
            rows.set_latest_write(&dedupe_key, record.run_id(), Some(record.id));
        }
        rows.audit(&record, None, Some(&record.grounds));
        rows.attach(&record, Part::Input, &self.input);
        rows.put(record);
    }
}

/// Keeps a part of the agent's answer with a server's question.
#[derive(Clone, Debug)]
pub struct Amend {
    /// The question.
    pub id: CallId,
    /// The question's input, with the part of the answer added.
    pub input: Sealed,
}

impl Command for Amend {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        if let Some(question) = rows.call(self.id, now).filter(Record::awaits_agent) {
            rows.attach(&question, Part::Input, &self.input);
        }
    }
}

impl Record {
    /// Whether the call is a pending question that its agent may answer.
    pub fn awaits_agent(&self) -> bool {
        self.thread.is_open_to_agent && self.state == State::Pending
    }

    /// Whether the call is a question from the server of an earlier call.
    pub fn is_servers_question(&self) -> bool {
        self.tool == ASK && self.thread.follows.is_some()
    }
}
