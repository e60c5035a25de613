//! The earlier calls that bear on a request, read from the rows.

use jiff::Timestamp;

use super::Intent;
use crate::call::{CallId, State};
use crate::ledger::run::ScratchHistory;
use crate::ledger::{DedupeKey, Need, Record, Rows};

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

/// The dedupe keys under which a request looks for earlier calls. Each takes a hash, so they are made once.
#[derive(Clone, Debug)]
pub(in crate::ledger) struct DedupeKeys {
    /// The keys that identical calls set as they ended.
    ending: Vec<DedupeKey>,
    pub(super) latest_write: DedupeKey,
    pub(super) key: Option<DedupeKey>,
    repeat: Option<DedupeKey>,
    /// The last identical call that the request's run has asked for.
    pub(super) last_asked: Option<DedupeKey>,
    /// See [`AttemptHistory::passed_over`].
    pub(super) passed_over: Option<DedupeKey>,
}

impl DedupeKeys {
    /// The keys that a request sets by asking for a call.
    pub(super) fn asking(&self) -> impl Iterator<Item = &DedupeKey> {
        [&self.key, &self.repeat, &self.last_asked].into_iter().flatten()
    }
}

impl History {
    pub(super) fn load(
        intent: &Intent,
        keys: &DedupeKeys,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Self {
        let mut identical = rows.identical_calls(intent.fingerprint, now);
        identical.extend(keys.ending.iter().filter_map(|key| rows.marked(key, now)));
        identical.retain(|call| intent.is_from_agent_of(call));
        let named = intent.named().and_then(|id| rows.call(id, now));
        Self {
            keyed: keys.key.as_ref().and_then(|key| rows.marked(key, now)),
            named: named.filter(|call| intent.is_from_agent_of(call)),
            repeat: keys.repeat.as_ref().and_then(|key| rows.marked(key, now)),
            identical,
            latest_write: rows.latest_write(&keys.latest_write, intent.run()),
            attempt: AttemptHistory::load(intent, keys, rows, now).unwrap_or_default(),
        }
    }
}

impl AttemptHistory {
    fn load(intent: &Intent, keys: &DedupeKeys, rows: &mut Rows, now: Timestamp) -> Option<Self> {
        let token = intent.attempt_token.as_ref()?;
        let last_asked = rows.marked(keys.last_asked.as_ref()?, now);
        let owed = token.owed(intent.fingerprint, rows, now);
        let before_checkpoint = token.before_checkpoint(intent.fingerprint, rows, now);
        let passed_over = rows.marked(keys.passed_over.as_ref()?, now);
        let run = rows.run(token.run)?;
        Some(Self {
            began: Some(run.resumed_at()),
            last_asked,
            has_diverged: owed.as_ref().is_some_and(|call| token.has_diverged(run, &call.tool)),
            scratch: token.scratch_history(run),
            owed,
            before_checkpoint,
            passed_over,
        })
    }
}

impl Intent {
    pub(in crate::ledger) fn dedupe_keys(&self) -> DedupeKeys {
        let Self { tenant, agent, fingerprint, .. } = self;
        let dedupe_key = |kind: &str, value: &[u8]| DedupeKey::new(tenant, agent, kind, value);
        let ending = |state| DedupeKey::of_ending(tenant, agent, self.run(), state, *fingerprint);
        let endings = [State::Succeeded, State::Rejected, State::Failed];
        let passed_over =
            |run| dedupe_key(&format!("passed over in {run}"), fingerprint.as_bytes());
        DedupeKeys {
            ending: endings.into_iter().flat_map(ending).collect(),
            latest_write: DedupeKey::latest_write(tenant, agent),
            key: self.key.as_ref().map(|key| dedupe_key("key", key.as_bytes())),
            repeat: self.repeat_of.map(|id| dedupe_key("repeat", id.to_string().as_bytes())),
            last_asked: self.run().map(|_| self.last(State::Pending)),
            passed_over: self.run().map(passed_over),
        }
    }

    /// The rows that [`History::load`] reads.
    pub(in crate::ledger) fn needs(&self, keys: &DedupeKeys) -> Vec<Need> {
        let all = keys.ending.iter().chain([&keys.latest_write]).chain(keys.asking());
        let keys = all.chain(&keys.passed_over).cloned().map(Need::DedupeKey);
        let named = self.named().map(Need::Call);
        let of_run = self.attempt_token.iter().flat_map(|token| token.needs(self.fingerprint));
        keys.chain(named).chain(of_run).chain([Need::Identical(self.fingerprint)]).collect()
    }

    fn named(&self) -> Option<CallId> {
        self.approval_id.or(self.repeat_of)
    }

    fn is_from_agent_of(&self, call: &Record) -> bool {
        call.tenant == self.tenant && call.agent == self.agent
    }

    pub(super) fn last(&self, state: State) -> DedupeKey {
        DedupeKey::last_ended(&self.tenant, &self.agent, self.run(), state, self.fingerprint)
    }
}
