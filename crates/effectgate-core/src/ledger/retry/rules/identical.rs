//! What the agent's identical calls make of a request. `RetryCase::rule` is the table in `docs/concepts/retries.md`.

use super::{LONG_WINDOW, Reason, RetryCase, Verdict, WINDOW, is_later_read, window_of};
use crate::call::State;
use crate::ledger::run::Undone;
use crate::ledger::{Record, Repeat, RepeatConsent};
use crate::plan::Runner;
use crate::tool::{Dedupe, Effect};

/// How an identical call stands, if it still matters. Of two that could answer a request, the first kind does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedent {
    /// A step of a plan that has yet to come to it.
    Planned,
    UnderWay,
    Unknown,
    Rejected,
    Succeeded,
    /// The call has failed, with no proof that it had no effect.
    Doubtful,
}

/// What the agent has said about the request.
#[derive(Clone, Copy)]
pub(super) enum Signal {
    Nothing,
    NewKey,
    RepeatOf,
}

impl<'h> RetryCase<'_, 'h> {
    pub(super) fn by_likeness(&self) -> Verdict<'h> {
        let signal = if self.request.key.is_some() { Signal::NewKey } else { Signal::Nothing };
        self.weigh(self.precedents(), signal)
    }

    /// A replay or a refusal prevails, the request's own calls first. Failing that, the strictest consent does.
    pub(super) fn weigh(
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
        let was_awaited = call.hold.is_some() || call.doubt.is_some();

        match (kind, signal) {
            (Succeeded, RepeatOf) => new(RepeatConsent::Policy),
            (_, RepeatOf) => new(RepeatConsent::Person),

            (Planned, NewKey) => refuse(Reason::Planned),
            (UnderWay, NewKey) if self.request.effect == Effect::Read => Verdict::New(None),
            (UnderWay, NewKey) => new(RepeatConsent::Policy),
            (Planned | UnderWay | Unknown | Rejected, _) if is_own => Verdict::Replay(call),
            (Planned | UnderWay | Unknown, _) => refuse(Reason::Elsewhere),
            (Rejected, _) => new(RepeatConsent::Person),

            (Succeeded, Nothing) if self.collects_a_read() => Verdict::Replay(call),
            (Succeeded, _) if self.request.dedupe == Dedupe::InFlight => new(RepeatConsent::Policy),
            // An SDK makes up a new key when its program runs again, unaware that the first went through.
            (Succeeded, NewKey) if is_uncollected && was_awaited => new(RepeatConsent::Person),
            (Succeeded, NewKey) => new(RepeatConsent::Policy),
            (Succeeded, Nothing) => {
                let is_last_word = is_own && self.is_latest(call) && !is_the_gates_step(call);
                match self.request.dedupe {
                    Dedupe::Window if is_last_word => Verdict::Replay(call),
                    Dedupe::Window if is_own => refuse(Reason::Overtaken),
                    Dedupe::Window => refuse(Reason::Elsewhere),
                    _ if is_last_word && is_uncollected => Verdict::Replay(call),
                    _ => new(RepeatConsent::PersonIfAsked),
                }
            }

            (Doubtful, Nothing) if is_own && is_uncollected && call.possibly_effective => {
                Verdict::Replay(call)
            }
            (Doubtful, _) => new(RepeatConsent::Person),
        }
    }

    /// The identical calls that still matter.
    pub(super) fn precedents(&self) -> impl Iterator<Item = (&'h Record, Precedent)> {
        let identical = self.history.identical.iter();
        let all = identical.filter_map(|call| Some((call, self.kind_of(call)?)));
        all.filter(|(call, kind)| self.still_matters(call, *kind))
    }

    pub(super) fn kind_of(&self, call: &Record) -> Option<Precedent> {
        let is_planned = call.awaits_turn() || is_the_gates_step(call);
        Some(match call.state {
            _ if self.undone(call) == Some(Undone::Wholly) => return None,
            _ if call.is_unsent() && call.effect == Effect::Write && is_planned => {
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

    /// Whether the request is a read whose client can get the result of a held call only by asking again.
    fn collects_a_read(&self) -> bool {
        self.request.effect == Effect::Read && self.request.dedupe == Dedupe::UntilAnswered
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
            Precedent::Succeeded if self.collects_a_read() => {
                call.is_unheard
                    && self.is_own(call)
                    && !is_the_gates_step(call)
                    && self.is_within(WINDOW, call.since)
            }
            Precedent::Doubtful if self.collects_a_read() => false,
            Precedent::Planned | Precedent::UnderWay => true,
            Precedent::Unknown => !is_superseded,
            Precedent::Rejected => !is_superseded && self.is_within(WINDOW, call.since),
            Precedent::Succeeded => {
                // No time passes for an agent between its attempts.
                let since = self.history.attempt.began.map_or(call.since, |it| it.max(call.since));
                let is_uncollected =
                    call.effect == Effect::Write && call.hold.is_some() && call.is_unheard;
                (self.request.dedupe != Dedupe::InFlight || is_uncollected)
                    && self.is_within(window_of(call), since)
            }
            Precedent::Doubtful => !is_superseded && self.is_within(LONG_WINDOW, call.since),
        }
    }
}

/// Whether the call's result goes to the agent as part of a plan, and not as the answer to a request.
fn is_the_gates_step(call: &Record) -> bool {
    call.step.as_ref().is_some_and(|step| step.run == Runner::Gate)
}
