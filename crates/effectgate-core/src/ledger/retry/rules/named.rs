//! Requests that name their call: by a key, an id or a plan.

use super::identical::{Precedent, Signal};
use super::{Reason, RetryCase, Verdict, WINDOW, is_later_read};
use crate::call::{Delivery, State};
use crate::error::{Code, Error, error, no_such_call, with_hint};
use crate::ledger::run::Undone;
use crate::ledger::{Intent, Record};
use crate::plan::Runner;
use crate::tool::Dedupe;

impl<'h> RetryCase<'_, 'h> {
    pub(super) fn by_key(&self) -> Result<Option<&'h Record>, Error> {
        match &self.history.keyed {
            Some(call) if call.fingerprint != self.request.fingerprint => Err(error(
                Code::IdempotencyConflict,
                "this key was used before, with another tool or other arguments",
            )),
            Some(call) if frees_its_key(call) || self.is_lost_read(call) => Ok(None),
            Some(call) if self.undone(call) == Some(Undone::Wholly) => Ok(None),
            call => Ok(call.as_ref()),
        }
    }

    pub(super) fn by_approval_id(&self) -> Result<Verdict<'h>, Error> {
        let call = self.history.named.as_ref();
        let call = call.filter(|call| call.fingerprint == self.request.fingerprint);
        call.map(Verdict::Replay).ok_or_else(|| {
            let message = "`approval_id` names no call of yours with this tool and these arguments";
            let hint = "Nothing was sent. Repeat the held call's tool and arguments exactly, or leave `approval_id` out.";
            with_hint(Code::InvalidApproval, message, hint)
        })
    }

    pub(super) fn by_repeat_of(&self) -> Result<Verdict<'h>, Error> {
        let original = self.history.named.as_ref().ok_or_else(no_such_call)?;
        if original.fingerprint != self.request.fingerprint {
            let message = "`repeat_of` names a call with another tool or other arguments";
            let hint = "Repeat that call's tool and arguments exactly, or leave `repeat_of` out.";
            return Err(with_hint(Code::BadRequest, message, hint));
        }
        // The agent has had the repeats that earlier attempts made of a call that was passed over.
        let is_passed_over = self.history.attempt.passed_over.as_ref() == Some(original);
        let repeat = self.history.repeat.as_ref().filter(|_| !is_passed_over);
        if let Some(verdict) = repeat.and_then(|it| self.retried_repeat(it)) {
            return Ok(verdict);
        }
        // However long ago it ended, the agent has named it.
        let named = self.kind_of(original).map(|kind| (original, kind));
        Ok(self.weigh(self.precedents().chain(named), Signal::RepeatOf))
    }

    /// A request with `repeat_of` can be retried too, and then finds the `repeat` that it made.
    fn retried_repeat(&self, repeat: &'h Record) -> Option<Verdict<'h>> {
        let is_new = repeat.is_unheard || self.is_owed(repeat);
        if is_new && repeat.possibly_effective && self.is_own(repeat) {
            return Some(self.replay(repeat));
        }
        let kind = self.kind_of(repeat).filter(|_| !self.is_lost_read(repeat))?;
        if self.undone(repeat).is_some() {
            return Some(Verdict::Refuse(repeat, Reason::Undone));
        }
        let is_plain = self.request.dedupe == Dedupe::Window && self.request.key.is_none();
        match kind {
            Precedent::Doubtful => None,
            Precedent::Rejected if !self.is_within(WINDOW, repeat.since) => None,
            _ if !self.is_own(repeat) => Some(Verdict::Refuse(repeat, Reason::Elsewhere)),
            Precedent::Succeeded if is_new => Some(Verdict::Replay(repeat)),
            // Having had that result, the agent may mean one more, and have named the same call again.
            Precedent::Succeeded if !is_plain => Some(Verdict::Refuse(repeat, Reason::Answered)),
            Precedent::Succeeded if !self.is_latest(repeat) => {
                Some(Verdict::Refuse(repeat, Reason::Overtaken))
            }
            _ => Some(Verdict::Replay(repeat)),
        }
    }

    /// The earliest step that the request can be. Under a new key, that is one which nobody has asked for.
    pub(super) fn by_plan(&self) -> Result<Option<&'h Record>, Error> {
        let Intent { key, plan, .. } = self.request;
        let is_candidate = |call: &&Record| match (&call.step, plan) {
            (Some(step), Some(plan)) => step.place.id == *plan,
            (Some(step), None) => {
                step.run == Runner::Agent && self.is_own(call) && !is_later_read(call)
            }
            (None, _) => false,
        };
        let steps = || self.history.identical.iter().filter(is_candidate);
        let earliest = steps()
            .filter(|call| !call.state.is_final() && (key.is_none() || call.awaits_turn()))
            .min_by_key(|call| call.step.as_ref().map(|step| step.place.step));
        if earliest.is_some() || plan.is_none() {
            return Ok(earliest);
        }
        let retried = steps().find(|call| key.is_none() && call.state == State::Succeeded);
        retried.map(Some).ok_or_else(|| {
            let message = "`plan` names no plan of yours that has this call still to make";
            let hint = "Nothing was sent. Make the plan's next call exactly, or leave `plan` out.";
            with_hint(Code::InvalidApproval, message, hint)
        })
    }
}

/// A failure that provably had no effect, and left no reply worth keeping.
fn frees_its_key(call: &Record) -> bool {
    let is_unheld_lost_read = call.is_unanswered_read() && call.hold.is_none();
    call.state == State::Failed && (call.delivery == Delivery::NotSent || is_unheld_lost_read)
}
