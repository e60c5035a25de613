//! Telling a retry from a new intent.
//!
//! [`history`] reads the earlier calls, [`rules::judge`] decides, and this module sets the dedupe keys by which
//! the next request will find the call.

mod history;
mod rules;

use jiff::Timestamp;

pub(super) use self::history::DedupeKeys;
use self::history::History;
pub(super) use self::rules::{LONG_WINDOW, WINDOW};
use self::rules::{Reason, Verdict};
use super::{AttemptToken, Command, Need, Record, Rows, RunRef};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::error::{Code, Error, error, with_hint};
use crate::plan::{PlanId, Runner};
use crate::run::RunId;
use crate::tool::{Dedupe, Effect};

/// All that says whether a request has been made before.
#[derive(Clone, Debug)]
pub struct Intent {
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// The agent's own name for the conversation.
    pub session: Option<String>,
    /// Covers the agent, the tool and the arguments.
    pub fingerprint: Digest,
    /// Whether the tool may change anything.
    pub effect: Effect,
    /// The tool's setting.
    pub dedupe: Dedupe,
    /// A program's idempotency key.
    pub key: Option<String>,
    /// The call that is to be repeated on purpose.
    pub repeat_of: Option<CallId>,
    /// The call that the agent takes this one to be.
    pub approval_id: Option<CallId>,
    /// The plan that the request must be a step of.
    pub plan: Option<PlanId>,
    /// The attempt that makes the request.
    pub attempt_token: Option<AttemptToken>,
}

/// What a request turned out to be.
#[derive(Clone, Debug, PartialEq)]
pub enum Recognition {
    /// A retry of this call.
    Known(Box<Record>),
    /// A new intent.
    New {
        /// The identical call that it would repeat, if one still matters.
        repeat: Option<Repeat>,
        /// The upstream key that it must use, if it makes up for a call that is only presumed absent.
        key: Option<CallId>,
    },
}

/// How a new call stands to an identical earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeat {
    /// The earlier call, which an approver is shown.
    pub of: CallId,
    /// Who must agree to the repeat.
    pub consent: RepeatConsent,
}

/// Who must agree before a call is repeated, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RepeatConsent {
    /// The agent has said that it means a new call, so the policy decides as it does for any other.
    Policy,
    /// A person, if the policy asks for one anyway. If it does not, the request is `possible_duplicate`.
    PersonIfAsked,
    /// A person, whatever the policy and the grants allow.
    Person,
}

impl Repeat {
    /// Whether the new call is held even if the policy allows it.
    pub fn needs_a_person(self) -> bool {
        self.consent == RepeatConsent::Person
    }

    /// Refuses the new call if it must not go out with nobody asked.
    pub(super) fn may_go_unasked(self) -> Result<(), Error> {
        match self.consent {
            RepeatConsent::Policy => Ok(()),
            _ => Err(possible_duplicate(self.of, State::Succeeded, Reason::Answered)),
        }
    }
}

/// Finds the call that a request is a retry of.
#[derive(Clone, Debug)]
pub struct Recognise(pub Intent);

impl Command for Recognise {
    type Reply = Result<Recognition, Error>;

    fn needs(&self) -> Vec<Need> {
        self.0.needs(&self.0.dedupe_keys())
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.recognise(&self.0.dedupe_keys(), rows, now)
    }
}

/// Finds the pending or rejected call that would answer a request for being identical. It sets no dedupe key.
#[derive(Clone, Debug)]
pub struct FindSuperseded(pub Intent);

impl Command for FindSuperseded {
    type Reply = Option<Record>;

    fn needs(&self) -> Vec<Need> {
        self.0.needs(&self.0.dedupe_keys())
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self(intent) = self;
        let history = History::load(intent, &intent.dedupe_keys(), rows, now);
        let Ok(Verdict::Replay(call)) = rules::judge(intent, &history, now) else { return None };
        let is_named = history.named.is_some() || history.keyed.as_ref() == Some(call);
        let is_unsent = matches!(call.state, State::Pending | State::Rejected);
        (is_unsent && !is_named && call.step.is_none()).then(|| call.clone())
    }
}

impl Intent {
    /// Refuses an attempt that may not make the request, and gives the [`RunRef`] for a new call.
    pub(super) fn run_ref(&self, rows: &Rows, now: Timestamp) -> Result<Option<RunRef>, Error> {
        self.attempt_token.as_ref().map(|token| token.check(self.effect, rows, now)).transpose()
    }

    pub(super) fn run(&self) -> Option<RunId> {
        self.attempt_token.as_ref().map(|token| token.run)
    }

    pub(super) fn recognise(
        &self,
        keys: &DedupeKeys,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<Recognition, Error> {
        let run_ref = self.run_ref(rows, now)?;
        let history = History::load(self, keys, rows, now);
        match rules::judge(self, &history, now)? {
            Verdict::New(repeat) => {
                Ok(Recognition::New { repeat, key: rules::key_to_reuse(self, &history, now) })
            }
            Verdict::Refuse(call, reason) => {
                // The attempt has now been told of that call, which is no longer owed to it.
                if matches!(reason, Reason::Diverged | Reason::Undone) {
                    rows.put(Record { run: run_ref, ..call.clone() });
                }
                Err(possible_duplicate(call.id, call.state, reason))
            }
            Verdict::Replay(call) => {
                let mut call = call.clone();
                if self.start_step(&mut call, now)? {
                    rows.put(call.clone());
                    self.remember(keys, &call, rows);
                }
                if let Some(run_ref) = run_ref {
                    self.adopt(&mut call, run_ref, keys, &history, rows, now)?;
                }
                // A key that was answered with a call must keep giving that call, whatever becomes of it.
                if let Some(key) = &keys.key {
                    rows.set_dedupe_key(key, Some(call.id));
                }
                Ok(Recognition::Known(Box::new(call)))
            }
        }
    }

    /// Sets the dedupe keys by which retries will find a new call.
    pub(super) fn remember(&self, keys: &DedupeKeys, call: &Record, rows: &mut Rows) {
        for dedupe_key in keys.asking() {
            rows.set_dedupe_key(dedupe_key, Some(call.id));
        }
        // The rules let a new call through only if it repeats the one that was passed over.
        if let Some(dedupe_key) = self.repeat_of.and(keys.passed_over.as_ref()) {
            rows.set_dedupe_key(dedupe_key, None);
        }
        if call.effect == Effect::Write && !call.state.is_final() {
            rows.set_latest_write(&keys.latest_write, self.run(), Some(call.id));
            self.attempt_token.iter().for_each(|token| token.note_write(call.since, rows));
        }
    }

    /// The identical call that a person should know of before approving this one as a step of a plan. An
    /// identical write that has not ended is in the way.
    pub(super) fn precedent(
        &self,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<Option<CallId>, Error> {
        let history = History::load(self, &self.dedupe_keys(), rows, now);
        let is_open_write = |call: &&Record| call.effect == Effect::Write && !call.state.is_final();
        if let Some(Record { id, state, .. }) = history.identical.iter().find(is_open_write) {
            let message = format!("the same write is {state} as {id}");
            let hint = "Nothing was sent. Wait for that call or cancel it, or leave this step out.";
            let refusal = with_hint(Code::PossibleDuplicate, message, hint);
            return Err(Error { call_id: Some(*id), ..refusal });
        }
        Ok(rules::last_precedent(self, &history, now))
    }

    /// Queues `call` for sending, if it is a step that its agent was to ask for, and says whether it was.
    fn start_step(&self, call: &mut Record, now: Timestamp) -> Result<bool, Error> {
        let is_the_agents = call.step.as_ref().is_some_and(|step| step.run == Runner::Agent);
        if !(is_the_agents && call.awaits_turn()) {
            return Ok(false);
        }
        if call.run_id() != self.run() {
            return Err(possible_duplicate(call.id, call.state, Reason::Planned));
        }
        call.take_turn(now)?;
        Ok(true)
    }

    /// Has an attempt take a call that it is answered with as one that it has just made, so that its retries
    /// find that call even if an earlier attempt went further. Only a key or an id leads to another run's.
    fn adopt(
        &self,
        call: &mut Record,
        run_ref: RunRef,
        keys: &DedupeKeys,
        history: &History,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<(), Error> {
        let is_own = call.run_id() == Some(run_ref.id);
        if is_own {
            call.hear(rows, now);
        } else if call.state == State::Pending {
            run_ref.may_wait(&call.tool, rows, now)?;
        }
        if call.run == Some(run_ref) {
            return Ok(());
        }
        self.pass_over(call, keys, history, rows);
        rows.change_run(run_ref.id, |run| run.note_call(call));
        let succeeded = self.last(State::Succeeded);
        if is_own || rows.marked(&succeeded, now).is_none_or(|marked| marked.id != call.id) {
            rows.log_call_moment(run_ref.id, call, "replayed", now);
        }
        if is_own {
            call.run = Some(run_ref);
            rows.put(call.clone());
            if let Some(key) = &keys.last_asked {
                rows.set_dedupe_key(key, Some(call.id));
            }
        }
        if call.state == State::Succeeded || !call.state.is_final() {
            rows.set_dedupe_key(&succeeded, Some(call.id));
            if call.effect == Effect::Write {
                rows.set_latest_write(&keys.latest_write, Some(run_ref.id), Some(call.id));
            }
        }
        Ok(())
    }

    /// Notes the success from just before the checkpoint that the request may have meant in place of `given`.
    fn pass_over(&self, given: &Record, keys: &DedupeKeys, history: &History, rows: &mut Rows) {
        // An `in_flight` tool's identical writes are meant, and count from the checkpoint.
        let is_ambiguous = self.dedupe != Dedupe::InFlight
            && self.repeat_of.is_none()
            && history.keyed.as_ref().is_none_or(|keyed| keyed.id != given.id);
        if is_ambiguous
            && let Some(call) = &history.attempt.before_checkpoint
            && (call.state == State::Succeeded && call.id != given.id)
            && let Some(dedupe_key) = &keys.passed_over
        {
            rows.set_dedupe_key(dedupe_key, Some(call.id));
        }
    }
}

fn possible_duplicate(id: CallId, state: State, reason: Reason) -> Error {
    let message = match reason {
        Reason::Elsewhere => {
            format!("another run or session made the same write, as {id} ({state})")
        }
        Reason::Planned => format!("a plan is going to make the same write, as {id}"),
        Reason::Overtaken => {
            format!("the same write succeeded as {id}, and other writes have followed it")
        }
        Reason::Answered => {
            format!("the same write succeeded as {id}, and what it did may have changed since")
        }
        Reason::Diverged => {
            format!("an earlier attempt made the same write, as {id}, and others have followed it")
        }
        Reason::BeforeCheckpoint => {
            format!("an earlier attempt made the same write, as {id}, just before the checkpoint")
        }
        Reason::Undone => {
            let message = format!(
                "an earlier attempt made the same call, as {id}, in a sandbox that has gone with its unpublished files; \
                 what it published, or sent through the gate, stands"
            );
            let hint = "Nothing was run. See what the workspace holds. If the call is still needed, make it again, with a new key if it had one.";
            let refusal = with_hint(Code::PossibleDuplicate, message, hint);
            return Error { call_id: Some(id), ..refusal };
        }
    };
    Error { call_id: Some(id), ..error(Code::PossibleDuplicate, message) }
}

#[cfg(test)]
mod tests;
