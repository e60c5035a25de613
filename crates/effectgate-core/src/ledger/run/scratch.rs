//! Calls whose effects lie in scratch state, such as a sandbox's files, which can be lost.
//!
//! A resumed attempt is normally given the results of the writes that earlier attempts made. Once the scratch
//! state has gone, those writes are undone, and their results would be false. Making them again is right,
//! unless some of what they did has left the scratch state, and would then be done twice.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AttemptToken, RunRecord};
use crate::call::{Delivery, State};
use crate::ledger::{Command, Need, Record, Rows};
use crate::run::RunId;

/// What a tool does with scratch state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scratch {
    /// The tool changes scratch state.
    Changes {
        /// When the present state began. Whatever was done to it earlier is lost.
        since: Timestamp,
        /// The work goes on after the call has ended, as a started process does.
        keeps_running: bool,
    },
    /// The tool copies from scratch state to somewhere that lasts.
    Exports {
        /// The tools that change what it would copy.
        changed_by: Vec<String>,
    },
}

/// How much of a call's effect was lost with its scratch state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ledger) enum Undone {
    /// Nothing is left of the call's effect.
    Wholly,
    /// The call may have made writes through the gate, or its work may have been exported. Those effects stand.
    InPart,
}

/// When effects have left a run's scratch state. Which call caused them is not known, only when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::ledger) struct Exports {
    /// The first and the last write that was made through the gate from inside.
    pub(in crate::ledger) writes: Option<(Timestamp, Timestamp)>,
    /// The last time that something was copied out.
    pub(in crate::ledger) copied_at: Option<Timestamp>,
}

/// All that says which calls of earlier attempts have been undone.
#[derive(Clone, Copy, Debug)]
pub(in crate::ledger) struct ScratchHistory {
    pub(in crate::ledger) run: RunId,
    /// When the present attempt began.
    pub(in crate::ledger) resumed_at: Timestamp,
    /// When the present scratch state began.
    pub(in crate::ledger) since: Timestamp,
    pub(in crate::ledger) keeps_running: bool,
    pub(in crate::ledger) exports: Exports,
}

impl ScratchHistory {
    /// None if `call` stands, because it was never sent, or was sent to the present state.
    pub(in crate::ledger) fn undone(&self, call: &Record) -> Option<Undone> {
        // A call that was settled after a crash has its claim still, and ended much later than it ran.
        let ran_at = call.fence.map_or(call.since, |fence| fence.claimed_at());
        let is_undone = call.run_id() == Some(self.run)
            && call.created_at < self.resumed_at
            && call.delivery != Delivery::NotSent
            && ran_at < self.since;

        let Exports { writes, copied_at } = self.exports;
        let has_ended = !self.keeps_running && call.state != State::Sending;
        let may_have_written = writes.is_some_and(|(first, last)| {
            call.created_at <= last && !(has_ended && call.since < first)
        });
        let may_be_copied = copied_at.is_some_and(|at| call.created_at <= at);
        let extent =
            if may_have_written || may_be_copied { Undone::InPart } else { Undone::Wholly };
        is_undone.then_some(extent)
    }
}

impl AttemptToken {
    /// This token, for a call to a tool that works on scratch state.
    #[must_use]
    pub fn using(&self, scratch: Scratch) -> Self {
        let mut token = self.clone();
        token.scratch = Some(scratch);
        token
    }

    /// Present if the call is to a tool that changes scratch state.
    pub(in crate::ledger) fn scratch_history(&self, run: &RunRecord) -> Option<ScratchHistory> {
        let Some(Scratch::Changes { since, keeps_running }) = self.scratch else { return None };
        let (resumed_at, exports) = (run.resumed_at(), run.exports);
        Some(ScratchHistory { run: run.id, resumed_at, since, keeps_running, exports })
    }

    /// Whether this attempt has made new writes after which an earlier result of `tool` may no longer hold.
    pub(in crate::ledger) fn has_diverged(&self, run: &RunRecord, tool: &str) -> bool {
        let changed_by = match &self.scratch {
            Some(Scratch::Exports { changed_by }) => changed_by.as_slice(),
            _ => &[],
        };
        run.has_diverged(tool) || changed_by.iter().any(|tool| run.has_diverged(tool))
    }

    /// Notes a write that is made with this token, if the write comes from inside one of the run's own calls.
    pub(in crate::ledger) fn note_write(&self, at: Timestamp, rows: &mut Rows) {
        if self.attempt().is_none() {
            rows.change_run(self.run, |run| {
                let (first, last) = run.exports.writes.unwrap_or((at, at));
                run.exports.writes = Some((first.min(at), last.max(at)));
            });
        }
    }
}

impl RunRecord {
    /// Whether its attempt knows nothing of scratch state that began at `made_at`, and was last known to
    /// exist at `seen_at`. The attempt is then going to do that work again, and has lost nothing.
    pub(in crate::ledger) fn starts_over(&self, made_at: Timestamp, seen_at: Timestamp) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| {
            seen_at < attempt.started_at && attempt.restored.is_none_or(|taken| taken < made_at)
        })
    }
}

/// Notes that something is about to be copied out of a run's scratch state.
#[derive(Clone, Debug)]
pub struct NoteExport(pub RunId);

impl Command for NoteExport {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Run(self.0)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        rows.change_run(self.0, |run| run.exports.copied_at = Some(now));
    }
}
