//! The earlier calls that bear on a request, read from the rows.

use jiff::Timestamp;

use super::Intent;
use crate::call::{CallId, State};
use crate::ledger::run::ScratchHistory;
use crate::ledger::{Mark, Need, Record, Rows};

/// All that the [rules](super::rules) know of the agent's earlier calls.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    /// The call that the request's key was given before.
    pub(super) keyed: Option<Record>,
    /// The call that `approval_id` or `repeat_of` names, if it is this agent's.
    pub(super) named: Option<Record>,
    /// The call that was last made with the same `repeat_of`.
    pub(super) repeat: Option<Record>,
    /// The calls with the same tool and arguments: those that are open, the newest first, and then the last
    /// success, rejection and doubtful failure.
    pub(super) identical: Vec<Record>,
    /// The write that the agent both made last and sent last, in the request's run or else outside any.
    pub(super) latest_write: Option<CallId>,
    /// What the request's run adds. It is empty outside a run.
    pub(super) attempt: AttemptHistory,
}

/// The identical calls that an attempt may have forgotten.
#[derive(Clone, Debug, Default)]
pub(super) struct AttemptHistory {
    /// When the attempt began.
    pub(super) began: Option<Timestamp>,
    /// The call that the run last asked for.
    pub(super) last_asked: Option<Record>,
    /// The earliest call that an earlier attempt made, and that this attempt's state cannot know of.
    pub(super) owed: Option<Record>,
    /// This attempt has made a new write to the tool of `owed`, or to what that tool copies from.
    pub(super) has_diverged: bool,
    /// A call from just before the checkpoint, which the attempt's state may or may not know of.
    pub(super) before_checkpoint: Option<Record>,
    /// A success from just before a checkpoint, which the agent may have meant when it was given a later call.
    pub(super) passed_over: Option<Record>,
    /// Present if the tool's effects lie in scratch state, which may have been lost since.
    pub(super) scratch: Option<ScratchHistory>,
}

impl History {
    pub(super) fn needs(intent: &Intent) -> Vec<Need> {
        let marks = intent
            .ending_marks()
            .chain([Mark::latest_write(&intent.tenant, &intent.agent)])
            .chain(intent.asking_marks())
            .chain(intent.passed_over_mark())
            .map(Need::Mark);
        let named = intent.named().map(Need::Call);
        let of_run = intent.pass.iter().flat_map(|pass| pass.needs(intent.fingerprint));
        marks.chain(named).chain(of_run).chain([Need::Twins(intent.fingerprint)]).collect()
    }

    pub(super) fn load(intent: &Intent, rows: &mut Rows, now: Timestamp) -> Self {
        let mut identical = rows.twins(intent.fingerprint, now);
        identical.extend(intent.ending_marks().filter_map(|mark| rows.marked(&mark, now)));
        identical.retain(|call| intent.is_from_agent_of(call));
        let named = intent.named().and_then(|id| rows.call(id, now));
        Self {
            keyed: intent.key_mark().and_then(|mark| rows.marked(&mark, now)),
            named: named.filter(|call| intent.is_from_agent_of(call)),
            repeat: intent.repeat_mark().and_then(|mark| rows.marked(&mark, now)),
            identical,
            latest_write: rows.latest_write(&intent.tenant, &intent.agent, intent.run()),
            attempt: AttemptHistory::load(intent, rows, now).unwrap_or_default(),
        }
    }
}

impl AttemptHistory {
    fn load(intent: &Intent, rows: &mut Rows, now: Timestamp) -> Option<Self> {
        let pass = intent.pass.as_ref()?;
        let last_asked = rows.marked(&intent.last_asked_mark()?, now);
        let owed = pass.owed(intent.fingerprint, rows, now);
        let before_checkpoint = pass.before_checkpoint(intent.fingerprint, rows, now);
        let passed_over = rows.marked(&intent.passed_over_mark()?, now);
        let run = rows.run(pass.run)?;
        Some(Self {
            began: Some(run.resumed_at()),
            last_asked,
            has_diverged: owed.as_ref().is_some_and(|call| pass.has_diverged(run, &call.tool)),
            scratch: pass.scratch_history(run),
            owed,
            before_checkpoint,
            passed_over,
        })
    }
}

impl Intent {
    fn named(&self) -> Option<CallId> {
        self.approval_id.or(self.repeat_of)
    }

    fn is_from_agent_of(&self, call: &Record) -> bool {
        call.tenant == self.tenant && call.agent == self.agent
    }

    /// The marks that identical calls left as they ended.
    fn ending_marks(&self) -> impl Iterator<Item = Mark> {
        [State::Succeeded, State::Rejected, State::Failed].into_iter().flat_map(|state| {
            Mark::of_ending(&self.tenant, &self.agent, self.run(), state, self.fingerprint)
        })
    }

    /// The marks that a request leaves by asking for a call.
    pub(super) fn asking_marks(&self) -> impl Iterator<Item = Mark> {
        [self.key_mark(), self.repeat_mark(), self.last_asked_mark()].into_iter().flatten()
    }

    pub(super) fn key_mark(&self) -> Option<Mark> {
        self.key.as_ref().map(|key| Mark::new(&self.tenant, &self.agent, "key", key.as_bytes()))
    }

    fn repeat_mark(&self) -> Option<Mark> {
        let original = self.repeat_of?.to_string();
        Some(Mark::new(&self.tenant, &self.agent, "repeat", original.as_bytes()))
    }

    /// See [`AttemptHistory::passed_over`].
    pub(super) fn passed_over_mark(&self) -> Option<Mark> {
        let kind = format!("passed over in {}", self.run()?);
        Some(Mark::new(&self.tenant, &self.agent, &kind, self.fingerprint.as_bytes()))
    }

    /// The last identical call that the request's run has asked for.
    pub(super) fn last_asked_mark(&self) -> Option<Mark> {
        self.pass.as_ref().map(|_| self.last(State::Pending))
    }

    pub(super) fn last(&self, state: State) -> Mark {
        Mark::last_ended(&self.tenant, &self.agent, self.run(), state, self.fingerprint)
    }
}
