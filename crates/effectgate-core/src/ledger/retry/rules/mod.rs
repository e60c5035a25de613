//! The rules that tell a retry from a new intent. `docs/concepts/retries.md` explains them with examples.
//!
//! Models send no idempotency keys, so without one the gate can only compare tool and arguments. Where that
//! leaves doubt, it refuses or asks a person: it neither repeats a write in silence nor drops one.

mod identical;
mod named;
mod resumed;

use std::time::Duration;

use jiff::Timestamp;

use super::history::History;
use super::{Intent, Repeat};
use crate::call::CallId;
use crate::error::Error;
use crate::ledger::Record;
use crate::ledger::time::after;
use crate::tool::Effect;

/// For how long a success or a rejection bears on an identical request.
pub(in crate::ledger) const WINDOW: Duration = Duration::from_secs(10 * 60);

/// For how long a held call's success, or a doubtful failure, bears on an identical request. The agent may come back
/// much later.
pub(in crate::ledger) const LONG_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// What a request gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict<'h> {
    /// This earlier call, of which the request is a retry.
    Replay(&'h Record),
    /// `possible_duplicate` of this call.
    Refuse(&'h Record, Reason),
    /// A call of its own.
    New(Option<Repeat>),
}

/// Why a request can be neither replayed nor sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// The identical call belongs to another run or session.
    Elsewhere,
    /// A plan is going to make the call.
    Planned,
    /// Other writes have followed the call, so its result may no longer hold.
    Overtaken,
    /// The agent has had the call's result already.
    Answered,
    /// An earlier attempt made the call, and this attempt has since used the tool differently.
    Diverged,
    /// An earlier attempt made the call so close to the checkpoint that the agent may not know.
    BeforeCheckpoint,
    /// An earlier attempt made the call in scratch state that has gone, and making it again may not be harmless.
    Undone,
}

/// Decides what a request is, given the agent's earlier calls. An error is a request that contradicts them.
pub(super) fn judge<'h>(
    request: &Intent,
    history: &'h History,
    now: Timestamp,
) -> Result<Verdict<'h>, Error> {
    let case = RetryCase { request, history, now };
    let verdict = if let Some(call) = case.by_key()? {
        case.replay(call)
    } else if request.approval_id.is_some() {
        case.by_approval_id()?
    } else if request.repeat_of.is_some() && request.plan.is_none() {
        case.by_repeat_of()?
    } else if let Some(verdict) = case.by_earlier_attempts() {
        verdict
    } else if let Some(step) = case.by_plan()? {
        Verdict::Replay(step)
    } else {
        case.by_likeness()
    };
    // An agent that was behind its checkpoint has been given each identical call one request too early, and
    // only a request for one more shows that.
    Ok(match (verdict, &history.attempt.passed_over) {
        (Verdict::New(_), Some(call)) if request.repeat_of != Some(call.id) => {
            Verdict::Refuse(call, Reason::BeforeCheckpoint)
        }
        _ => verdict,
    })
}

/// The upstream key that a new call must reuse: that of an identical call which a lookup did not find. Absence
/// is an inference, and a service that honours keys can still tell.
pub(super) fn key_to_reuse(request: &Intent, history: &History, now: Timestamp) -> Option<CallId> {
    let case = RetryCase { request, history, now };
    let (absent, _) = case.precedents().find(|(call, _)| call.is_presumed_absent())?;
    // Two calls under one stamp would each be taken for the other.
    let is_in_use = |call: &Record| !call.state.is_final() && call.key == absent.key;
    (!history.identical.iter().any(is_in_use)).then_some(absent.key)
}

/// The latest identical call that has ended and still matters, for the approver of a plan to see.
pub(super) fn last_precedent(
    request: &Intent,
    history: &History,
    now: Timestamp,
) -> Option<CallId> {
    let case = RetryCase { request, history, now };
    let ended = case.precedents().map(|(call, _)| call).filter(|call| call.state.is_final());
    ended.max_by_key(|call| call.since).map(|call| call.id)
}

/// One request, with all that is known when it comes.
struct RetryCase<'r, 'h> {
    request: &'r Intent,
    history: &'h History,
    now: Timestamp,
}

impl RetryCase<'_, '_> {
    /// Whether `call` was made in the request's run and session.
    fn is_own(&self, call: &Record) -> bool {
        // A plan names no session, and a resumed attempt may have given its own a new name.
        let is_of_any_session = (call.step.is_some() && call.session.is_none())
            || self.history.attempt.began.is_some_and(|began| call.created_at < began);
        call.run_id() == self.request.run()
            && (call.session == self.request.session || is_of_any_session)
    }

    fn is_latest(&self, call: &Record) -> bool {
        self.history.latest_write == Some(call.id)
    }

    fn is_within(&self, window: Duration, since: Timestamp) -> bool {
        self.now < after(since, window)
    }
}

fn window_of(success: &Record) -> Duration {
    if success.hold.is_some() { LONG_WINDOW } else { WINDOW }
}

/// A read that is planned for later does not keep anyone from reading now.
fn is_later_read(call: &Record) -> bool {
    call.effect == Effect::Read && call.step.as_ref().is_some_and(|step| !step.has_turn)
}
