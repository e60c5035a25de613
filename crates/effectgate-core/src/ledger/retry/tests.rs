//! The retry rules as a table: one identical earlier call, one request, and what the request gets.

use std::time::Duration;

use jiff::Timestamp;

use super::history::{AttemptHistory, History};
use super::rules::{Reason, Verdict, judge};
use super::{Intent, RepeatConsent};
use crate::call::{Delivery, Evidence, Resolution, State, Verdict as Finding, id_from_bits};
use crate::ledger::run::{Exports, ScratchHistory};
use crate::ledger::tests::{draft, intent};
use crate::ledger::time::after;
use crate::ledger::{Hold, Record, RunRef};
use crate::run;
use crate::tool::{Dedupe, Effect};

use Dedupe::{InFlight, UntilAnswered, Window};
use Gets::*;
use Reason::*;
use RepeatConsent::{Person, PersonIfAsked, Policy};
use State::*;
use Twist::*;
use When::*;

/// A [`Verdict`] without its call.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Gets {
    Replay,
    Refusal(Reason),
    Repeat(RepeatConsent),
    Fresh,
}

/// How a row departs from the plainest case: a keyless write, made again at once in the same session.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Twist {
    // The request.
    Tool(Dedupe),
    SameKey,
    NewKey,
    RepeatOf,
    RetriedRepeatOf,
    OtherSession,
    MinutesLater(u64),
    WritesSince,
    // The earlier call.
    Read,
    Held,
    Unheard,
    NotSent,
    NoReply,
    ToolError,
    FoundAbsent,
    // Its place in a resumed run.
    OwedNotice,
    OwedButDiverged,
    JustBeforeCheckpoint,
    PassedOver,
    // The scratch state that it changed, and what has left that.
    ScratchKept,
    ScratchGone,
    KeepsRunning,
    WriteFromInside(When),
    CopiedOut(When),
}

/// A time, by the earlier call.
#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Before = -1,
    During = 0,
    After = 1,
}

#[rustfmt::skip]
const TABLE: &[(State, &[Twist], Gets)] = &[
    // A key names its call, wherever and whenever it is used.
    (Succeeded, &[SameKey, OtherSession, WritesSince, MinutesLater(9999)], Replay),
    (Failed,    &[SameKey],                                        Replay),
    (Failed,    &[SameKey, ToolError],                             Replay),
    (Failed,    &[SameKey, NotSent],                               Fresh),
    (Failed,    &[SameKey, Read, NoReply],                         Fresh),

    // A call that is under way.
    (Pending,   &[Held],                                           Replay),
    (Sending,   &[Tool(InFlight)],                                 Replay),
    (Pending,   &[Held, OtherSession],                             Refusal(Elsewhere)),
    (Sending,   &[Tool(InFlight), OtherSession],                   Refusal(Elsewhere)),
    (Pending,   &[Held, NewKey],                                   Repeat(Policy)),
    (Sending,   &[RepeatOf],                                       Repeat(Person)),
    (Pending,   &[Read, Held],                                     Replay),
    (Pending,   &[Read, Held, OtherSession],                       Fresh),
    (Sending,   &[Read],                                           Fresh),
    (Succeeded, &[Read, Held, Unheard, Tool(InFlight)],            Fresh),
    (Succeeded, &[Read, Held, Unheard, Tool(UntilAnswered)],       Replay),
    (Succeeded, &[Read, Held, Tool(UntilAnswered)],                Fresh),
    (Succeeded, &[Read, Held, Unheard, Tool(UntilAnswered), OtherSession], Fresh),
    (Succeeded, &[Read, Held, Unheard, Tool(UntilAnswered), MinutesLater(10)], Fresh),

    // An unknown outcome.
    (Unknown,   &[MinutesLater(9999)],                             Replay),
    (Unknown,   &[NewKey, Tool(InFlight)],                         Replay),
    (Unknown,   &[OtherSession],                                   Refusal(Elsewhere)),
    (Unknown,   &[OtherSession, NewKey],                           Refusal(Elsewhere)),
    (Unknown,   &[RepeatOf],                                       Repeat(Person)),

    // A rejection.
    (Rejected,  &[Held, MinutesLater(9)],                          Replay),
    (Rejected,  &[Held, NewKey],                                   Replay),
    (Rejected,  &[Held, OtherSession],                             Repeat(Person)),
    (Rejected,  &[Held, MinutesLater(10)],                         Fresh),
    (Rejected,  &[Held, MinutesLater(10), RepeatOf],               Repeat(Person)),

    // A success.
    (Succeeded, &[MinutesLater(9)],                                Replay),
    (Succeeded, &[MinutesLater(10)],                               Fresh),
    (Succeeded, &[Held, MinutesLater(1439)],                       Replay),
    (Succeeded, &[Held, MinutesLater(1440)],                       Fresh),
    (Succeeded, &[WritesSince],                                    Refusal(Overtaken)),
    (Succeeded, &[OtherSession],                                   Refusal(Elsewhere)),
    (Succeeded, &[NewKey],                                         Repeat(Policy)),
    (Succeeded, &[NewKey, Held],                                   Repeat(Policy)),
    (Succeeded, &[NewKey, Held, Unheard],                          Repeat(Person)),
    (Succeeded, &[RepeatOf, MinutesLater(9999)],                   Repeat(Policy)),
    (Succeeded, &[RetriedRepeatOf],                                Replay),
    (Succeeded, &[RetriedRepeatOf, WritesSince],                   Refusal(Overtaken)),
    (Succeeded, &[RetriedRepeatOf, WritesSince, Unheard],          Replay),
    (Succeeded, &[RetriedRepeatOf, NewKey],                        Refusal(Answered)),
    (Succeeded, &[RetriedRepeatOf, OtherSession],                  Refusal(Elsewhere)),
    (Succeeded, &[Tool(InFlight)],                                 Fresh),
    (Succeeded, &[Tool(InFlight), OtherSession],                   Fresh),
    (Succeeded, &[Tool(InFlight), Held],                           Fresh),
    (Succeeded, &[Tool(InFlight), Held, Unheard],                  Repeat(Policy)),
    (Succeeded, &[Tool(UntilAnswered)],                            Repeat(PersonIfAsked)),
    (Succeeded, &[Tool(UntilAnswered), Unheard],                   Replay),
    (Succeeded, &[Tool(UntilAnswered), Unheard, WritesSince],      Repeat(PersonIfAsked)),
    (Succeeded, &[Tool(UntilAnswered), Unheard, OtherSession],     Repeat(PersonIfAsked)),
    (Succeeded, &[Tool(UntilAnswered), MinutesLater(10)],          Fresh),
    (Succeeded, &[Tool(UntilAnswered), RetriedRepeatOf],           Refusal(Answered)),
    (Succeeded, &[Tool(UntilAnswered), RetriedRepeatOf, Unheard],  Replay),

    // A failure leaves the way clear only with proof that it had no effect.
    (Failed,    &[],                                               Fresh),
    (Expired,   &[Held],                                           Fresh),
    (Cancelled, &[Held, RepeatOf],                                 Fresh),
    (Failed,    &[FoundAbsent, Tool(InFlight)],                    Repeat(Person)),
    (Failed,    &[ToolError],                                      Repeat(Person)),
    (Failed,    &[ToolError, NewKey, OtherSession],                Repeat(Person)),
    (Failed,    &[ToolError, RetriedRepeatOf],                     Repeat(Person)),
    (Failed,    &[ToolError, Held, Unheard],                       Replay),
    (Failed,    &[ToolError, Tool(InFlight)],                      Fresh),
    (Failed,    &[ToolError, MinutesLater(1440)],                  Fresh),

    // A resumed attempt.
    (Succeeded, &[OwedNotice, NewKey, Tool(InFlight), WritesSince],      Replay),
    (Failed,    &[OwedNotice],                                           Replay),
    (Succeeded, &[OwedButDiverged],                                Replay),
    (Succeeded, &[OwedButDiverged, Tool(InFlight)],                Refusal(Diverged)),
    (Succeeded, &[JustBeforeCheckpoint],                           Replay),
    (Succeeded, &[JustBeforeCheckpoint, NewKey],                   Refusal(BeforeCheckpoint)),
    (Succeeded, &[JustBeforeCheckpoint, Tool(InFlight)],           Refusal(BeforeCheckpoint)),
    (Succeeded, &[JustBeforeCheckpoint, Tool(UntilAnswered)],      Refusal(BeforeCheckpoint)),
    (Succeeded, &[JustBeforeCheckpoint, Tool(InFlight), RepeatOf], Repeat(Policy)),
    (Succeeded, &[JustBeforeCheckpoint, RetriedRepeatOf, NewKey],  Refusal(Answered)),
    (Succeeded, &[OwedNotice, RetriedRepeatOf, NewKey, WritesSince],     Replay),
    (Failed,    &[OwedNotice, RetriedRepeatOf, ToolError, Tool(InFlight)], Replay),
    (Succeeded, &[PassedOver, NewKey],                             Refusal(BeforeCheckpoint)),
    (Succeeded, &[PassedOver, MinutesLater(10)],                   Refusal(BeforeCheckpoint)),
    (Succeeded, &[PassedOver, RetriedRepeatOf],                    Repeat(Policy)),

    // A call to scratch state is made again once that has gone, unless some of its effects may stand.
    (Succeeded, &[OwedNotice, ScratchKept, WriteFromInside(During)],     Replay),
    (Succeeded, &[SameKey, ScratchKept],                           Replay),
    (Pending,   &[Held, NotSent, ScratchGone],                     Replay),
    (Succeeded, &[ScratchGone],                                    Fresh),
    (Unknown,   &[ScratchGone],                                    Fresh),
    (Sending,   &[ScratchGone],                                    Fresh),
    (Succeeded, &[SameKey, ScratchGone],                           Fresh),
    (Succeeded, &[SameKey, ScratchGone, WriteFromInside(Before)],  Fresh),
    (Succeeded, &[SameKey, ScratchGone, WriteFromInside(During)],  Refusal(Undone)),
    (Succeeded, &[SameKey, ScratchGone, WriteFromInside(After)],   Fresh),
    (Sending,   &[SameKey, ScratchGone, WriteFromInside(After)],   Refusal(Undone)),
    (Succeeded, &[SameKey, ScratchGone, WriteFromInside(After), KeepsRunning], Refusal(Undone)),
    (Succeeded, &[SameKey, ScratchGone, CopiedOut(Before)],        Fresh),
    (Succeeded, &[SameKey, ScratchGone, CopiedOut(After)],         Refusal(Undone)),
    (Succeeded, &[OwedNotice, ScratchGone, CopiedOut(After)],            Refusal(Undone)),
    (Succeeded, &[RetriedRepeatOf, ScratchGone, CopiedOut(After)], Refusal(Undone)),
];

const THEN: Timestamp = Timestamp::UNIX_EPOCH;

fn earlier_call(state: State, twists: &[Twist]) -> Record {
    let first = Intent { session: Some("one".into()), ..intent("pay") };
    let digest = first.fingerprint;
    let mut call = draft(id_from_bits(1), first).into_record(digest, THEN);
    (call.state, call.delivery) = (state, Delivery::ResponseReceived);
    for twist in twists {
        match twist {
            Read => call.effect = Effect::Read,
            Held => call.hold = Some(Hold::default()),
            Unheard => call.is_unheard = true,
            NotSent => call.delivery = Delivery::NotSent,
            NoReply => call.delivery = Delivery::SentOutcomeUnknown,
            ToolError => call.possibly_effective = true,
            ScratchKept | ScratchGone => {
                call.run = Some(RunRef::of_first_attempt(run::id_from_bits(1)))
            }
            FoundAbsent => {
                let (outcome, evidence) = (Finding::DidNotHappen, Evidence::Absence);
                call.resolution = Some(Resolution {
                    outcome,
                    evidence,
                    by: "gate".into(),
                    reason: None,
                    via: None,
                });
            }
            _ => {}
        }
    }
    call
}

fn scratch_history(call: &Record, twists: &[Twist]) -> Option<ScratchHistory> {
    let time = |when: When| Timestamp::from_second(when as i64).unwrap();
    let mut exports = Exports::default();
    for twist in twists {
        match *twist {
            WriteFromInside(when) => exports.writes = Some((time(when), time(when))),
            CopiedOut(when) => exports.copied_at = Some(time(when)),
            _ => {}
        }
    }
    Some(ScratchHistory {
        run: call.run_id()?,
        resumed_at: time(After),
        since: time(if twists.contains(&ScratchGone) { After } else { Before }),
        keeps_running: twists.contains(&KeepsRunning),
        exports,
    })
}

fn verdict_on(call: &Record, twists: &[Twist]) -> Gets {
    let has = |twist| twists.contains(&twist);
    let call_if = |condition: bool| condition.then(|| call.clone());
    let (mut dedupe, mut now) = (Window, THEN);
    for twist in twists {
        match *twist {
            Tool(setting) => dedupe = setting,
            MinutesLater(minutes) => now = after(THEN, Duration::from_secs(60 * minutes)),
            _ => {}
        }
    }
    let names_it = has(RepeatOf) || has(RetriedRepeatOf);
    let request = Intent {
        session: Some(if has(OtherSession) { "two" } else { "one" }.into()),
        effect: call.effect,
        dedupe,
        key: (has(SameKey) || has(NewKey)).then(|| "key".into()),
        repeat_of: names_it.then_some(call.id),
        attempt_token: call.run.map(RunRef::attempt_token),
        ..intent("pay")
    };
    let history = History {
        keyed: call_if(has(SameKey)),
        named: call_if(names_it),
        repeat: call_if(has(RetriedRepeatOf)),
        identical: vec![call.clone()],
        latest_write: (!has(WritesSince)).then_some(call.id),
        attempt: AttemptHistory {
            owed: call_if(has(OwedNotice) || has(OwedButDiverged)),
            has_diverged: has(OwedButDiverged),
            before_checkpoint: call_if(has(JustBeforeCheckpoint)),
            passed_over: call_if(has(PassedOver)),
            scratch: scratch_history(call, twists),
            ..AttemptHistory::default()
        },
    };
    match judge(&request, &history, now).unwrap() {
        Verdict::Replay(_) => Replay,
        Verdict::Refuse(_, reason) => Refusal(reason),
        Verdict::New(repeat) => repeat.map_or(Fresh, |repeat| Repeat(repeat.consent)),
    }
}

#[test]
fn each_request_gets_what_the_table_says() {
    for (state, twists, expected) in TABLE {
        let call = earlier_call(*state, twists);
        assert_eq!(verdict_on(&call, twists), *expected, "{state} with {twists:?}");
    }
}
