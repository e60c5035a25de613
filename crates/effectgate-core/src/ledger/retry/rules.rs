//! The rules that tell a retry from a new intent. `docs/retries.md` explains them with examples.
//!
//! Models send no idempotency keys, so without one the gate can only compare tool and arguments. Where that
//! leaves doubt, it refuses or asks a person: it neither repeats a write in silence nor drops one.

use std::time::Duration;

use jiff::Timestamp;

use super::history::History;
use super::{Consent, Intent, Repeat};
use crate::call::{CallId, Delivery, State};
use crate::error::{Code, Error, error, no_such_call, with_hint};
use crate::ledger::Record;
use crate::ledger::run::Undone;
use crate::ledger::time::after;
use crate::plan::Runner;
use crate::tool::{Dedupe, Effect};

/// For how long a success or a rejection bears on an identical request.
pub(in crate::ledger) const WINDOW: Duration = Duration::from_secs(10 * 60);

/// For how long a held call's success does, or a doubtful failure: the agent may come back much later.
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
    /// A plan is going to make it.
    Planned,
    /// Other writes have followed it, so its result may no longer hold.
    Overtaken,
    /// The agent has had its result already.
    Answered,
    /// An earlier attempt made it, and this attempt has since used the tool differently.
    Diverged,
    /// An earlier attempt made it so close to the checkpoint that the agent may not know.
    BeforeCheckpoint,
    /// An earlier attempt made it in scratch state that has gone, and making it again may not be harmless.
    Undone,
}

/// Decides what a request is, given the agent's earlier calls. An error is a request that contradicts them.
pub(super) fn judge<'h>(
    request: &Intent,
    history: &'h History,
    now: Timestamp,
) -> Result<Verdict<'h>, Error> {
    let case = Case { request, history, now };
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
    let case = Case { request, history, now };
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
    let case = Case { request, history, now };
    let ended = case.precedents().map(|(call, _)| call).filter(|call| call.state.is_final());
    ended.max_by_key(|call| call.since).map(|call| call.id)
}

/// How an identical call stands, if it still matters. Of two that could answer a request, the first kind does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Precedent {
    /// A step of a plan that has yet to come to it.
    Planned,
    UnderWay,
    Unknown,
    Rejected,
    Succeeded,
    /// It has failed, with no proof that it had no effect.
    Doubtful,
}

/// What the agent has said about the request.
#[derive(Clone, Copy)]
enum Signal {
    Nothing,
    NewKey,
    RepeatOf,
}

struct Case<'r, 'h> {
    request: &'r Intent,
    history: &'h History,
    now: Timestamp,
}

impl<'h> Case<'_, 'h> {
    fn by_key(&self) -> Result<Option<&'h Record>, Error> {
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

    /// The result of a call that has been undone would be false.
    fn replay(&self, call: &'h Record) -> Verdict<'h> {
        match self.undone(call) {
            Some(_) => Verdict::Refuse(call, Reason::Undone),
            None => Verdict::Replay(call),
        }
    }

    fn by_approval_id(&self) -> Result<Verdict<'h>, Error> {
        let call = self.history.named.as_ref();
        let call = call.filter(|call| call.fingerprint == self.request.fingerprint);
        call.map(Verdict::Replay).ok_or_else(|| {
            with_hint(
                Code::InvalidApproval,
                "`approval_id` names no call of yours with this tool and these arguments",
                "Nothing was sent. Repeat the held call's tool and arguments exactly, or leave `approval_id` out.",
            )
        })
    }

    fn by_repeat_of(&self) -> Result<Verdict<'h>, Error> {
        let original = self.history.named.as_ref().ok_or_else(no_such_call)?;
        if original.fingerprint != self.request.fingerprint {
            return Err(with_hint(
                Code::BadRequest,
                "`repeat_of` names a call with another tool or other arguments",
                "Repeat that call's tool and arguments exactly, or leave `repeat_of` out.",
            ));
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
        let is_news = repeat.is_unheard || self.is_owed(repeat);
        if is_news && repeat.possibly_effective && self.is_own(repeat) {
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
            Precedent::Succeeded if is_news => Some(Verdict::Replay(repeat)),
            // Having had that result, the agent may mean one more, and have named the same call again.
            Precedent::Succeeded if !is_plain => Some(Verdict::Refuse(repeat, Reason::Answered)),
            Precedent::Succeeded if !self.is_latest(repeat) => {
                Some(Verdict::Refuse(repeat, Reason::Overtaken))
            }
            _ => Some(Verdict::Replay(repeat)),
        }
    }

    /// A resumed attempt makes its requests again, and gets the calls that they made before. Its keys may
    /// well be new, as an SDK's are.
    fn by_earlier_attempts(&self) -> Option<Verdict<'h>> {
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

    /// The earliest step that the request can be. Under a new key, that is one which nobody has asked for.
    fn by_plan(&self) -> Result<Option<&'h Record>, Error> {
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
            with_hint(
                Code::InvalidApproval,
                "`plan` names no plan of yours that has this call still to make",
                "Nothing was sent. Make the plan's next call exactly, or leave `plan` out.",
            )
        })
    }

    fn by_likeness(&self) -> Verdict<'h> {
        let signal = if self.request.key.is_some() { Signal::NewKey } else { Signal::Nothing };
        self.weigh(self.precedents(), signal)
    }

    /// A replay or a refusal prevails, the request's own calls first. Failing that, the strictest consent does.
    fn weigh(
        &self,
        precedents: impl Iterator<Item = (&'h Record, Precedent)>,
        signal: Signal,
    ) -> Verdict<'h> {
        let mut precedents: Vec<_> = precedents.collect();
        precedents.sort_by_key(|(call, kind)| (!self.is_own(call), *kind));
        let mut repeats = Vec::new();
        for (call, kind) in precedents {
            match self.rule(call, kind, signal) {
                Verdict::New(repeat) => repeats.extend(repeat.map(|repeat| (repeat, call, kind))),
                answer => return answer,
            }
        }
        // The approver learns more from a call that has an outcome.
        let strictest = repeats.into_iter().max_by_key(|(repeat, call, kind)| {
            (repeat.consent, *kind > Precedent::UnderWay, call.since)
        });
        Verdict::New(strictest.map(|(repeat, ..)| repeat))
    }

    /// What one identical call makes of the request.
    fn rule(&self, call: &'h Record, kind: Precedent, signal: Signal) -> Verdict<'h> {
        use Precedent::*;
        use Signal::*;
        let new = |consent| Verdict::New(Some(Repeat { of: call.id, consent }));
        let refuse = |reason| Verdict::Refuse(call, reason);
        let is_own = self.is_own(call);
        let is_uncollected = call.is_unheard && !is_the_gates_step(call);

        match (kind, signal) {
            (Succeeded, RepeatOf) => new(Consent::Policy),
            (_, RepeatOf) => new(Consent::Person),

            (Planned, NewKey) => refuse(Reason::Planned),
            (UnderWay, NewKey) if self.request.effect == Effect::Read => Verdict::New(None),
            (UnderWay, NewKey) => new(Consent::Policy),
            (Planned | UnderWay | Unknown | Rejected, _) if is_own => Verdict::Replay(call),
            (Planned | UnderWay | Unknown, _) => refuse(Reason::Elsewhere),
            (Rejected, _) => new(Consent::Person),

            // An SDK makes up a new key when its program runs again, unaware that the first was approved.
            (Succeeded, NewKey) if is_uncollected && call.hold.is_some() => new(Consent::Person),
            (Succeeded, NewKey) => new(Consent::Policy),
            (Succeeded, Nothing) => {
                let is_last_word = is_own && self.is_latest(call) && !is_the_gates_step(call);
                match self.request.dedupe {
                    Dedupe::Window if is_last_word => Verdict::Replay(call),
                    Dedupe::Window if is_own => refuse(Reason::Overtaken),
                    Dedupe::Window => refuse(Reason::Elsewhere),
                    _ if is_last_word && is_uncollected => Verdict::Replay(call),
                    _ => new(Consent::PersonIfAsked),
                }
            }

            (Doubtful, Nothing) if is_own && is_uncollected && call.possibly_effective => {
                Verdict::Replay(call)
            }
            (Doubtful, _) => new(Consent::Person),
        }
    }

    /// The identical calls that still matter.
    fn precedents(&self) -> impl Iterator<Item = (&'h Record, Precedent)> {
        let identical = self.history.identical.iter();
        identical
            .filter_map(|call| Some((call, self.kind_of(call)?)))
            .filter(|(call, kind)| self.still_matters(call, *kind))
    }

    fn kind_of(&self, call: &Record) -> Option<Precedent> {
        Some(match call.state {
            _ if self.undone(call) == Some(Undone::Wholly) => return None,
            State::Pending | State::Ready
                if call.effect == Effect::Write
                    && (call.awaits_turn() || is_the_gates_step(call)) =>
            {
                Precedent::Planned
            }
            State::Pending | State::Ready | State::Sending => Precedent::UnderWay,
            State::Unknown => Precedent::Unknown,
            State::Rejected => Precedent::Rejected,
            State::Succeeded => Precedent::Succeeded,
            State::Failed if call.is_presumed_absent() => Precedent::Doubtful,
            State::Failed if call.possibly_effective && self.request.dedupe != Dedupe::InFlight => {
                Precedent::Doubtful
            }
            State::Failed | State::Expired | State::Cancelled => return None,
        })
    }

    fn still_matters(&self, call: &Record, kind: Precedent) -> bool {
        // A repeat takes a call's place only by succeeding. Otherwise an agent could clear the way by
        // asking for a repeat and cancelling it.
        let is_superseded = (self.history.identical.iter())
            .any(|later| later.state == State::Succeeded && later.created_at > call.since);
        match kind {
            // Reading twice does no harm, so a read is joined only to spare its approver.
            Precedent::UnderWay if self.request.effect == Effect::Read => {
                call.hold.is_some()
                    && self.is_own(call)
                    && !is_later_read(call)
                    && !self.is_lost_read(call)
            }
            Precedent::Planned | Precedent::UnderWay => true,
            Precedent::Unknown => !is_superseded,
            Precedent::Rejected => !is_superseded && self.is_within(WINDOW, call.since),
            Precedent::Succeeded => {
                // No time passes for an agent between its attempts.
                let since = self.history.attempt.began.map_or(call.since, |it| it.max(call.since));
                self.request.dedupe != Dedupe::InFlight && self.is_within(window_of(call), since)
            }
            Precedent::Doubtful => {
                !is_superseded
                    && self.is_within(LONG_WINDOW, call.since)
                    && !(call.possibly_effective && self.is_from_another_firing(call))
            }
        }
    }

    /// Whether `call` was made in the request's run and session.
    fn is_own(&self, call: &Record) -> bool {
        // A plan names no session, and a resumed attempt may have given its own a new name.
        let is_of_any_session = (call.step.is_some() && call.session.is_none())
            || self.history.attempt.began.is_some_and(|began| call.created_at < began);
        call.run_id() == self.request.run()
            && (call.session == self.request.session || is_of_any_session)
    }

    /// Each firing of a schedule is meant to have an effect of its own, and has nobody to ask.
    fn is_from_another_firing(&self, call: &Record) -> bool {
        let runs = self.request.pass.as_ref().zip(call.run);
        runs.is_some_and(|(now, then)| {
            now.run != then.id && now.ceiling.is_some() && then.ceiling.is_some()
        })
    }

    /// Whether an earlier attempt made `call`, and this attempt's state cannot know of it.
    fn is_owed(&self, call: &Record) -> bool {
        self.history.attempt.owed.as_ref() == Some(call)
            || self.request.pass.as_ref().is_some_and(|pass| pass.has_lost(call))
    }

    fn is_from_earlier_attempt(&self, call: &Record) -> bool {
        self.request.pass.as_ref().is_some_and(|pass| pass.has_forgotten(call))
    }

    fn undone(&self, call: &Record) -> Option<Undone> {
        self.history.attempt.scratch?.undone(call)
    }

    fn is_lost_read(&self, call: &Record) -> bool {
        call.is_unanswered_read() && self.is_from_earlier_attempt(call)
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

/// A failure that provably had no effect, and left no reply worth keeping.
fn frees_its_key(call: &Record) -> bool {
    let is_unheld_lost_read = call.is_unanswered_read() && call.hold.is_none();
    call.state == State::Failed && (call.delivery == Delivery::NotSent || is_unheld_lost_read)
}

/// Its result goes to the agent as part of a plan, and not as the answer to a request.
fn is_the_gates_step(call: &Record) -> bool {
    call.step.as_ref().is_some_and(|step| step.run == Runner::Gate)
}

/// A read that is planned for later does not keep anyone from reading now.
fn is_later_read(call: &Record) -> bool {
    call.effect == Effect::Read && call.step.as_ref().is_some_and(|step| !step.has_turn)
}
