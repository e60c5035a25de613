//! The commands that look after the database as a whole.

use std::time::Duration;

use jiff::Timestamp;

use super::time::after;
use super::{AuditEntry, Command, Need, Record, Rows};
use crate::call::CallId;

/// Lets time pass for calls that are due, so that they expire with nobody asking.
#[derive(Clone, Debug)]
pub struct Lapse(pub Vec<CallId>);

impl Command for Lapse {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        self.0.iter().copied().map(Need::Call).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        for id in &self.0 {
            rows.shared_call(*id, now);
        }
    }
}

/// Removes the arguments and results of calls that ended long enough ago. The calls and their keys
/// stay, so that a late retry is still not sent.
#[derive(Clone, Debug)]
pub struct Forget {
    /// The calls.
    pub ids: Vec<CallId>,
    /// For how long they are kept.
    pub retention: Duration,
}

impl Command for Forget {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        self.ids.iter().copied().map(Need::Call).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        let is_old =
            |call: &Record| call.ended().is_some_and(|at| after(at, self.retention) <= now);
        for id in &self.ids {
            if let Some(call) = rows.call(*id, now).filter(is_old) {
                rows.forget(call);
            }
        }
    }
}

/// Adds audit entries for things that made no stored call.
#[derive(Clone, Debug)]
pub struct Log(pub Vec<AuditEntry>);

impl Command for Log {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        Vec::new()
    }

    fn decide(&self, rows: &mut Rows, _: Timestamp) {
        self.0.iter().cloned().for_each(|entry| rows.log(entry));
    }
}
