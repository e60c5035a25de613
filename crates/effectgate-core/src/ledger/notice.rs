//! The outbox. A call that needs a person owes a notice, from the commit that makes it so.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Command;
use super::batch::Need;
use super::record::{Record, after};
use super::rows::Rows;
use crate::call::CallId;
use crate::digest::Digest;

/// For how long one process has a notice to itself. It is above what any channel may take.
const TURN: Duration = Duration::from_secs(45);

/// The pauses between tries double from the first to the longest, for as long as the call needs a
/// person, but at most for a day.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
const PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

/// A notice that has yet to reach some channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// When it is next to be tried.
    pub due: Timestamp,
    /// How many tries have failed.
    pub failures: u32,
    /// The channels that it has reached.
    pub reached: Vec<Digest>,
}

impl Notice {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { due: now, failures: 0, reached: Vec::new() }
    }
}

/// Takes the turn to send a call's notice, if that is due, and replies with the call.
#[derive(Clone, Debug)]
pub struct BeginNotice(pub CallId);

impl Command for BeginNotice {
    type Reply = Option<Record>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.0)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut record = rows.call(self.0, now)?;
        record.notice.as_mut().filter(|notice| notice.due <= now)?.due = after(now, TURN);
        rows.put(record.clone());
        Some(record)
    }
}

/// Records how far a notice has got.
#[derive(Clone, Debug)]
pub struct EndNotice {
    /// The call.
    pub id: CallId,
    /// When it took the state that the notice was about.
    pub since: Timestamp,
    /// The channels that it has reached in this try.
    pub reached: Vec<Digest>,
    /// No other is left.
    pub is_done: bool,
}

impl Command for EndNotice {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        let Some(mut record) = rows.call(self.id, now).filter(|call| call.since == self.since)
        else {
            return;
        };
        record.notice.take_if(|_| self.is_done || after(self.since, PATIENCE) <= now);
        if let Some(Notice { due, failures, reached }) = &mut record.notice {
            *due = after(
                now,
                FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_PAUSE),
            );
            *failures += 1;
            reached.extend(&self.reached);
        }
        rows.put(record);
    }
}
