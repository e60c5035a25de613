//! Finding out what became of a call whose outcome is unknown. It only ever observes.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::{GIVE_UP_AFTER, after, next_try};
use super::{Actor, Command, Event, Need, Part, Record, Rows, Sealed};
use crate::call::{CallId, Evidence, State, Verdict};

/// What is kept of a call that is, or once was, `unknown`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    /// When the call's outcome became unknown.
    pub since: Timestamp,
    /// The end of the call's last lease, after which no claimer began to write it.
    pub lease_end: Timestamp,
    /// How many lookups have begun.
    pub lookups: u32,
    /// When the next lookup is due; none once the call is settled, or left to a person.
    pub next_lookup: Option<Timestamp>,
    /// Another call has been claimed under its key, so a lookup can no longer tell the two apart.
    pub made_up_for: bool,
    /// See [`Ending::has_baseline`](crate::outcome::Ending::has_baseline).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_baseline: bool,
}

impl Doubt {
    pub(super) fn new(lease_end: Timestamp, now: Timestamp) -> Self {
        let next_lookup = Some(next_try(now, 0));
        Self {
            since: now,
            lease_end,
            lookups: 0,
            next_lookup,
            made_up_for: false,
            has_baseline: false,
        }
    }
}

/// Takes the turn to look a call up, if that is due. It replies with the call, and the time.
///
/// The next turn is set here, so one process has each, and a crash loses only that one.
#[derive(Clone, Debug)]
pub struct BeginLookup(pub CallId);

impl Command for BeginLookup {
    type Reply = Option<(Record, Timestamp)>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.0)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut record = rows.call(self.0, now)?;
        let doubt = record.doubt.as_mut()?;
        doubt.next_lookup.filter(|due| *due <= now)?;
        doubt.lookups += 1;
        doubt.next_lookup = Some(next_try(now, doubt.lookups))
            .filter(|next| *next < after(doubt.since, GIVE_UP_AFTER));
        rows.put(record.clone());
        Some((record, now))
    }
}

/// What a lookup found.
#[derive(Clone, Debug)]
pub enum Found {
    /// The call's own effect.
    Effect,
    /// A change to the state that the call was to bring about, which does not prove that it did. The text says which.
    State(&'static str),
    /// No trace of the call.
    Nothing {
        /// When the lookup began.
        at: Timestamp,
        /// For how long after the lease the request could still take effect: its time-out, and `absent_after`.
        wait: Duration,
    },
}

/// Settles an unknown call by what a lookup found, if that is enough. It replies whether it was.
#[derive(Clone, Debug)]
pub struct Conclude {
    /// The call.
    pub id: CallId,
    /// The finding.
    pub found: Found,
    /// What the agent gets in place of the reply.
    pub result: Option<Sealed>,
}

impl Command for Conclude {
    type Reply = bool;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> bool {
        let unknown = rows.call(self.id, now).filter(|call| call.state == State::Unknown);
        let Some(doubt) = unknown.and_then(|call| call.doubt) else { return false };
        let (verdict, evidence, reason) = match self.found {
            Found::Effect => {
                (Verdict::Happened, Evidence::Lookup, "a lookup found its effect".to_owned())
            }
            Found::State(which) => {
                (Verdict::Happened, Evidence::StateObserved, format!("state observed: {which}"))
            }
            // It may yet be on its way.
            Found::Nothing { at, wait } if at < after(doubt.lease_end, wait) => return false,
            Found::Nothing { .. } => {
                (Verdict::DidNotHappen, Evidence::Absence, "a lookup found no trace of it".into())
            }
        };
        let event = Event::Resolve(verdict, evidence);
        let settled = rows.advance(self.id, &event, &Actor::Gate, Some(&reason), now);
        if let (Ok(record), Some(result)) = (&settled, &self.result) {
            rows.attach(record, Part::Result, result);
        }
        settled.is_ok()
    }
}
