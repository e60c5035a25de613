//! Requests of an attempt that has resumed a run, and may have forgotten what earlier attempts did.

use super::{Reason, RetryCase, Verdict, window_of};
use crate::call::State;
use crate::ledger::Record;
use crate::ledger::run::Undone;
use crate::ledger::time::after;
use crate::tool::{Dedupe, Effect};

impl<'h> RetryCase<'_, 'h> {
    /// A resumed attempt makes its requests again, and gets the calls that they made before. Its keys may
    /// well be new, as an SDK's are.
    pub(super) fn by_earlier_attempts(&self) -> Option<Verdict<'h>> {
        let attempt = &self.history.attempt;
        let last_asked = attempt.last_asked.as_ref().filter(|_| self.request.key.is_none());
        let is_windowed = self.request.dedupe == Dedupe::Window;

        if let Some(owed) = &attempt.owed {
            // If this same request would not have made `owed`, that was repeated on purpose, and a retry
            // of the call before must not use it up.
            let retried = last_asked.filter(|last| {
                last.state == State::Succeeded
                    && is_windowed
                    && self.is_latest(last)
                    && owed.created_at < after(last.since, window_of(last))
            });
            let is_stale = owed.state == State::Succeeded && !is_windowed && attempt.has_diverged;
            return Some(match retried {
                _ if self.undone(owed).is_some() => Verdict::Refuse(owed, Reason::Undone),
                Some(last) => Verdict::Replay(last),
                None if is_stale => Verdict::Refuse(owed, Reason::Diverged),
                None => Verdict::Replay(owed),
            });
        }
        // Only a keyless request to a windowed tool is safe in the hands of the ordinary rules.
        if let Some(call) = &attempt.before_checkpoint
            && call.state == State::Succeeded
            && call.effect == Effect::Write
            && !(is_windowed && self.request.key.is_none())
        {
            return Some(Verdict::Refuse(call, Reason::BeforeCheckpoint));
        }
        // A hosted agent waits for a held call by repeating it, whatever the tool's `dedupe`.
        let awaited = last_asked.filter(|last| {
            last.is_unheard
                && last.thread.followed_by.is_none()
                && self.is_own(last)
                && !self.is_lost_read(last)
                && self.undone(last).is_none()
        });
        awaited.map(Verdict::Replay)
    }

    /// The result of a call that has been undone would be false.
    pub(super) fn replay(&self, call: &'h Record) -> Verdict<'h> {
        match self.undone(call) {
            Some(_) => Verdict::Refuse(call, Reason::Undone),
            None => Verdict::Replay(call),
        }
    }

    /// Whether an earlier attempt made `call`, and this attempt's state cannot know of it.
    pub(super) fn is_owed(&self, call: &Record) -> bool {
        self.history.attempt.owed.as_ref() == Some(call)
            || self.request.attempt_token.as_ref().is_some_and(|token| token.has_lost(call))
    }

    pub(super) fn undone(&self, call: &Record) -> Option<Undone> {
        self.history.attempt.scratch?.undone(call)
    }

    pub(super) fn is_lost_read(&self, call: &Record) -> bool {
        call.is_unanswered_read()
            && self.request.attempt_token.as_ref().is_some_and(|token| token.has_forgotten(call))
    }
}
