//! The calls that are being sent, kept by the writer so that settling a call need not read it back.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use effectgate_core::call::{CallId, State};
use effectgate_core::ledger::{Record, Tables};

/// Calls in the state `sending`, exactly as one connection's last commit left them.
#[derive(Default)]
pub(crate) struct CallCache {
    calls: HashMap<CallId, Arc<Record>>,
    foreign_commits: i64,
}

impl CallCache {
    /// The cache to use in a transaction that has the write lock. It is empty if another connection has
    /// committed since it was filled, and there is none if the driver cannot tell.
    pub(crate) fn checked(cache: Option<Self>, foreign_commits: Option<i64>) -> Option<Self> {
        let foreign_commits = foreign_commits?;
        let current = cache.filter(|cache| cache.foreign_commits == foreign_commits);
        Some(current.unwrap_or_else(|| Self { foreign_commits, ..Self::default() }))
    }

    /// Moves out the calls that are `wanted`, and leaves in `wanted` the ids that must still be read.
    pub(crate) fn take(&mut self, wanted: &mut BTreeSet<CallId>) -> Vec<(CallId, Arc<Record>)> {
        let mut found = Vec::new();
        wanted.retain(|id| self.calls.remove_entry(id).map(|entry| found.push(entry)).is_none());
        found
    }

    /// Adds the calls that a committed batch has left in the state `sending`.
    pub(crate) fn refilled(mut self, committed: &Tables) -> Self {
        let sending = committed.calls.values().filter(|call| call.state == State::Sending);
        self.calls.extend(sending.map(|call| (call.id, Arc::clone(call))));
        self
    }
}
