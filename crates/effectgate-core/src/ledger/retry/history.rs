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

/// The marks under which a request looks for earlier calls. Each takes a hash, so they are made once.
#[derive(Clone, Debug)]
pub(in crate::ledger) struct Marks {
    /// The marks that identical calls left as they ended.
    ending: Vec<Mark>,
    pub(super) latest_write: Mark,
    pub(super) key: Option<Mark>,
    repeat: Option<Mark>,
    /// The last identical call that the request's run has asked for.
    pub(super) last_asked: Option<Mark>,
    /// See [`AttemptHistory::passed_over`].
    pub(super) passed_over: Option<Mark>,
}

impl Marks {
    /// The marks that a request leaves by asking for a call.
    pub(super) fn asking(&self) -> impl Iterator<Item = &Mark> {
        [&self.key, &self.repeat, &self.last_asked].into_iter().flatten()
    }
}

impl History {
    pub(super) fn load(intent: &Intent, marks: &Marks, rows: &mut Rows, now: Timestamp) -> Self {
        let mut identical = rows.twins(intent.fingerprint, now);
        identical.extend(marks.ending.iter().filter_map(|mark| rows.marked(mark, now)));
        identical.retain(|call| intent.is_from_agent_of(call));
        let named = intent.named().and_then(|id| rows.call(id, now));
        Self {
            keyed: marks.key.as_ref().and_then(|mark| rows.marked(mark, now)),
            named: named.filter(|call| intent.is_from_agent_of(call)),
            repeat: marks.repeat.as_ref().and_then(|mark| rows.marked(mark, now)),
            identical,
            latest_write: rows.latest_write(&marks.latest_write, intent.run()),
            attempt: AttemptHistory::load(intent, marks, rows, now).unwrap_or_default(),
        }
    }
}

impl AttemptHistory {
    fn load(intent: &Intent, marks: &Marks, rows: &mut Rows, now: Timestamp) -> Option<Self> {
        let pass = intent.pass.as_ref()?;
        let last_asked = rows.marked(marks.last_asked.as_ref()?, now);
        let owed = pass.owed(intent.fingerprint, rows, now);
        let before_checkpoint = pass.before_checkpoint(intent.fingerprint, rows, now);
        let passed_over = rows.marked(marks.passed_over.as_ref()?, now);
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
    pub(in crate::ledger) fn marks(&self) -> Marks {
        let Self { tenant, agent, fingerprint, .. } = self;
        let mark = |kind: &str, value: &[u8]| Mark::new(tenant, agent, kind, value);
        let ending = |state| Mark::of_ending(tenant, agent, self.run(), state, *fingerprint);
        let endings = [State::Succeeded, State::Rejected, State::Failed];
        let passed_over = |run| mark(&format!("passed over in {run}"), fingerprint.as_bytes());
        Marks {
            ending: endings.into_iter().flat_map(ending).collect(),
            latest_write: Mark::latest_write(tenant, agent),
            key: self.key.as_ref().map(|key| mark("key", key.as_bytes())),
            repeat: self.repeat_of.map(|id| mark("repeat", id.to_string().as_bytes())),
            last_asked: self.run().map(|_| self.last(State::Pending)),
            passed_over: self.run().map(passed_over),
        }
    }

    /// The rows that [`History::load`] reads.
    pub(in crate::ledger) fn needs(&self, marks: &Marks) -> Vec<Need> {
        let all = marks.ending.iter().chain([&marks.latest_write]).chain(marks.asking());
        let marks = all.chain(&marks.passed_over).cloned().map(Need::Mark);
        let named = self.named().map(Need::Call);
        let of_run = self.pass.iter().flat_map(|pass| pass.needs(self.fingerprint));
        marks.chain(named).chain(of_run).chain([Need::Twins(self.fingerprint)]).collect()
    }

    fn named(&self) -> Option<CallId> {
        self.approval_id.or(self.repeat_of)
    }

    fn is_from_agent_of(&self, call: &Record) -> bool {
        call.tenant == self.tenant && call.agent == self.agent
    }

    pub(super) fn last(&self, state: State) -> Mark {
        Mark::last_ended(&self.tenant, &self.agent, self.run(), state, self.fingerprint)
    }
}
