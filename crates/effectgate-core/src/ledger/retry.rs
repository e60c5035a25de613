//! Telling a retry from a new intent.
//!
//! Models send no idempotency keys, so without one this is a heuristic. It is built never to repeat
//! a write in silence, and never to drop one in silence.

use std::time::Duration;

use jiff::Timestamp;

use super::Command;
use super::record::{Record, after};
use super::rows::{Mark, Need, Rows};
use crate::call::{CallId, Delivery, State};
use crate::digest::Digest;
use crate::error::{Code, Error, error, no_such_call, with_hint};
use crate::tool::Dedupe;

/// For how long a success or a rejection answers an identical request.
const WINDOW: Duration = Duration::from_secs(10 * 60);

/// The same for a success that was held first: its agent may come back much later.
const HELD_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// All that says whether a request has been made before.
#[derive(Clone, Debug)]
pub struct Intent {
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// Covers the agent, the tool and the arguments.
    pub fingerprint: Digest,
    /// The tool's setting.
    pub dedupe: Dedupe,
    /// A program's idempotency key.
    pub key: Option<String>,
    /// The call that is to be repeated on purpose.
    pub repeat_of: Option<CallId>,
    /// The call that the agent takes this one to be.
    pub approval_id: Option<CallId>,
}

/// What a request turned out to be.
#[derive(Clone, Debug, PartialEq)]
pub enum Recognition {
    /// A retry of this call.
    Known(Box<Record>),
    /// A new intent.
    New {
        /// The unsettled or rejected call that it would repeat, if any. Only a person may allow that.
        despite: Option<CallId>,
    },
}

/// Finds the call that a request is a retry of.
#[derive(Clone, Debug)]
pub struct Recognise(pub Intent);

impl Command for Recognise {
    type Reply = Result<Recognition, Error>;

    fn needs(&self) -> Vec<Need> {
        self.0.needs()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.recognise(rows, now)
    }
}

impl Intent {
    pub(super) fn needs(&self) -> Vec<Need> {
        let marks =
            [self.latest(), self.overridden(), Mark::latest_write(&self.tenant, &self.agent)];
        let marks =
            marks.into_iter().chain(self.key_mark()).chain(self.repeat_mark()).map(Need::Mark);
        marks.chain(self.repeat_of.into_iter().chain(self.approval_id).map(Need::Call)).collect()
    }

    pub(super) fn recognise(&self, rows: &mut Rows, now: Timestamp) -> Result<Recognition, Error> {
        if let Some(call) = self.by_key(rows, now)? {
            return Ok(Recognition::Known(Box::new(call)));
        }
        let recognition = match (self.approval_id, self.repeat_of) {
            (Some(id), _) => self.by_approval(id, rows, now)?,
            (None, Some(id)) => self.as_repeat(id, rows, now)?,
            (None, None) => self.by_fingerprint(rows, now)?,
        };
        // A key that was answered with a call must keep giving that call, whatever becomes of it.
        if let (Recognition::Known(call), Some(key)) = (&recognition, self.key_mark()) {
            rows.set_mark(key, Some(call.id));
        }
        Ok(recognition)
    }

    /// Leaves the marks by which retries will find the new call `id`.
    pub(super) fn remember(&self, id: CallId, despite: Option<CallId>, rows: &mut Rows) {
        for mark in [self.latest()].into_iter().chain(self.key_mark()).chain(self.repeat_mark()) {
            rows.set_mark(mark, Some(id));
        }
        rows.set_mark(self.overridden(), despite);
    }

    fn by_key(&self, rows: &mut Rows, now: Timestamp) -> Result<Option<Record>, Error> {
        match self.key_mark().and_then(|key| rows.marked(&key, now)) {
            Some(call) if call.fingerprint != self.fingerprint => Err(error(
                Code::IdempotencyConflict,
                "this key was used before, with another tool or other arguments",
            )),
            Some(call) if (call.state, call.delivery) == (State::Failed, Delivery::NotSent) => {
                Ok(None)
            }
            call => Ok(call),
        }
    }

    fn by_approval(
        &self,
        id: CallId,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<Recognition, Error> {
        let call = rows.call(id, now).filter(|call| call.fingerprint == self.fingerprint);
        call.map(|call| Recognition::Known(Box::new(call))).ok_or_else(|| {
            let hint = "Nothing was sent. Repeat the held call's tool and arguments exactly, or leave `approval_id` out.";
            with_hint(Code::InvalidApproval, "`approval_id` names no call of yours with this tool and these arguments", hint)
        })
    }

    fn as_repeat(&self, id: CallId, rows: &mut Rows, now: Timestamp) -> Result<Recognition, Error> {
        let is_own = |call: &Record| call.tenant == self.tenant && call.agent == self.agent;
        let original = rows.call(id, now).filter(is_own).ok_or_else(no_such_call)?;
        if original.fingerprint != self.fingerprint {
            let hint = "Repeat that call's tool and arguments exactly, or leave `repeat_of` out.";
            return Err(with_hint(
                Code::BadRequest,
                "`repeat_of` names a call with another tool or other arguments",
                hint,
            ));
        }
        if let Some(repeat) = self.repeat_mark().and_then(|mark| rows.marked(&mark, now))
            && (!had_no_effect(&repeat) || stands_in_the_way(&repeat, now))
        {
            return Ok(Recognition::Known(Box::new(repeat)));
        }
        let despite = match self.obstacle(rows, now) {
            Some(obstacle) => Some(obstacle.id),
            None => (!original.state.is_final() || original.state == State::Rejected).then_some(id),
        };
        Ok(Recognition::New { despite })
    }

    fn by_fingerprint(&self, rows: &mut Rows, now: Timestamp) -> Result<Recognition, Error> {
        let known = |call| Ok(Recognition::Known(Box::new(call)));
        // A new key is a new intent, which only an obstacle stops.
        let latest = rows.marked(&self.latest(), now).filter(|_| self.key.is_none());
        match latest {
            Some(call) if !call.state.is_final() => known(call),
            Some(call) if call.state == State::Succeeded && self.is_recent(&call, now) => {
                if rows.mark(&Mark::latest_write(&self.tenant, &self.agent)) == Some(call.id) {
                    return known(call);
                }
                let message = format!(
                    "the same write succeeded as {}, and other writes have followed it",
                    call.id
                );
                Err(Error { call_id: Some(call.id), ..error(Code::PossibleDuplicate, message) })
            }
            _ => self.obstacle(rows, now).map_or(Ok(Recognition::New { despite: None }), known),
        }
    }

    /// The identical call that is unknown or was just rejected.
    ///
    /// A repeat of it takes over only by succeeding. Otherwise an agent could clear the way by asking
    /// for a repeat and cancelling it.
    fn obstacle(&self, rows: &mut Rows, now: Timestamp) -> Option<Record> {
        match rows.marked(&self.latest(), now)? {
            latest if stands_in_the_way(&latest, now) => Some(latest),
            latest if latest.state == State::Succeeded => None,
            _ => rows.marked(&self.overridden(), now).filter(|call| stands_in_the_way(call, now)),
        }
    }

    fn is_recent(&self, success: &Record, now: Timestamp) -> bool {
        let window = if success.hold.is_some() { HELD_WINDOW } else { WINDOW };
        self.dedupe == Dedupe::Window && now < after(success.since, window)
    }

    /// The latest call with this fingerprint.
    fn latest(&self) -> Mark {
        self.mark("fingerprint", self.fingerprint.as_bytes())
    }

    /// The obstacle that the latest call was made in spite of.
    fn overridden(&self) -> Mark {
        self.mark("overridden", self.fingerprint.as_bytes())
    }

    fn key_mark(&self) -> Option<Mark> {
        self.key.as_ref().map(|key| self.mark("key", key.as_bytes()))
    }

    fn repeat_mark(&self) -> Option<Mark> {
        self.repeat_of.map(|id| self.mark("repeat", id.to_string().as_bytes()))
    }

    fn mark(&self, kind: &str, value: &[u8]) -> Mark {
        Mark::new(&self.tenant, &self.agent, kind, value)
    }
}

fn stands_in_the_way(call: &Record, now: Timestamp) -> bool {
    call.state == State::Unknown
        || (call.state == State::Rejected && now < after(call.since, WINDOW))
}

fn had_no_effect(call: &Record) -> bool {
    call.state.is_final() && call.state != State::Succeeded
}
