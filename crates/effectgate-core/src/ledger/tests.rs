use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value};

use super::*;
use crate::call::{CallId, Delivery, Evidence, State, Verdict, id_from_bits};
use crate::digest::{Digest, Hasher};
use crate::error::{Code, Error, error};
use crate::outcome::Outcome;
use crate::policy::Origin;
use crate::tool::{Dedupe, Effect};

pub(super) const LEASE: Duration = Duration::from_secs(10);
const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn digest(of: &str) -> Digest {
    Hasher::new("test").text(of).finish()
}

pub(super) fn intent(what: &str) -> Intent {
    Intent {
        tenant: "default".into(),
        agent: "support".into(),
        fingerprint: digest(what),
        dedupe: Dedupe::Window,
        key: None,
        repeat_of: None,
        approval_id: None,
        plan: None,
        effect: Effect::Write,
        pass: None,
    }
}

pub(super) fn keyed(what: &str, key: &str) -> Intent {
    Intent { key: Some(key.into()), ..intent(what) }
}

fn repeat(what: &str, of: &Record) -> Intent {
    Intent { repeat_of: Some(of.id), ..intent(what) }
}

/// The rules over rows that are all in memory, with a clock of their own.
pub(super) struct Ledger {
    rows: Rows,
    now: Timestamp,
    ids: u128,
}

impl Ledger {
    pub(super) fn new() -> Self {
        let mut ledger = Self { rows: Rows::default(), now: Timestamp::UNIX_EPOCH, ids: 0 };
        ledger.run(Activate { revision: digest("revision"), replace: true });
        ledger
    }

    pub(super) fn run<C: Command>(&mut self, command: C) -> C::Reply {
        self.pass(Duration::from_micros(1));
        command.decide(&mut self.rows, self.now)
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.now = record::after(self.now, time);
    }

    pub(super) fn admit(&mut self, intent: Intent, entrance: Entrance) -> Result<Admitted, Error> {
        self.ids += 1;
        let (id, digest_of_call) = (id_from_bits(self.ids), intent.fingerprint);
        let key = match self.run(Recognise(intent.clone())) {
            Ok(Recognition::New { key: Some(key), .. }) => key,
            _ => id,
        };
        let draft = Draft {
            id,
            profile: None,
            intent,
            tool: "shop_refund".into(),
            source: Some("shop".into()),

            origin: Origin::Rest,
            session: None,
            turn: None,
            revision: digest("revision"),
            grounds: "rule 1".into(),
            standing: Default::default(),
            approval_ttl: HOUR,
        };
        self.run(Admit { draft, digest: digest_of_call, key, input: Arc::new([]), entrance })
    }

    pub(super) fn begin(&mut self, intent: Intent, entrance: Entrance) -> Record {
        match self.admit(intent, entrance) {
            Ok(Admitted::New(record)) => record,
            other => panic!("expected a new call, got {other:?}"),
        }
    }

    pub(super) fn claim(&mut self, intent: Intent) -> Record {
        self.begin(intent, Entrance::Claimed(LEASE))
    }

    /// Sends an allowed call, which the upstream answers with `status`.
    pub(super) fn send(&mut self, intent: Intent, status: u16) -> Record {
        let claimed = self.claim(intent);
        self.settle(&claimed, status).unwrap()
    }

    pub(super) fn settle(&mut self, claimed: &Record, status: u16) -> Result<Record, Error> {
        let ending = Outcome::http(Effect::Write, status, Map::new(), Ok(Value::Null)).ending;
        self.run(Settle {
            secrets: Vec::new(),
            sequel: None,
            id: claimed.id,
            fence: claimed.fence.unwrap(),
            ending,
            result: None,
        })
    }

    pub(super) fn advance(&mut self, id: CallId, event: Event) -> Result<Record, Error> {
        self.run(Advance { id, event, by: Actor::Operator, reason: None })
    }

    pub(super) fn approved(&mut self, intent: Intent) -> Record {
        let held = self.begin(intent, Entrance::Held);
        self.advance(held.id, Event::Approve(held.digest.to_string())).unwrap()
    }

    pub(super) fn take(&mut self, call: &Record) -> Result<Record, Error> {
        self.run(Take {
            charges: Vec::new(),
            id: call.id,
            key: call.key,
            tenant: call.tenant.clone(),
            agent: call.agent.clone(),
            digest: call.digest,
            revision: digest("revision"),
            lease: LEASE,
        })
    }

    pub(super) fn state(&mut self, call: &Record) -> State {
        self.run(Read { id: call.id, by: Actor::Operator }).unwrap().state
    }

    /// The call that `intent` is taken to be a retry of.
    pub(super) fn retry(&mut self, intent: Intent) -> Result<Option<CallId>, Code> {
        match self.run(Recognise(intent)).map_err(|error| error.code)? {
            Recognition::Known(call) => Ok(Some(call.id)),
            Recognition::New { .. } => Ok(None),
        }
    }
}

#[test]
fn a_retry_joins_a_call_that_is_under_way() {
    let mut ledger = Ledger::new();
    let calls = [
        ledger.begin(intent("a"), Entrance::Held),
        ledger.approved(intent("b")),
        ledger.claim(intent("c")),
    ];
    for (what, call) in ["a", "b", "c"].into_iter().zip(calls) {
        assert_eq!(ledger.admit(intent(what), Entrance::Claimed(LEASE)), Ok(Admitted::Known(call)));
    }
    assert_eq!(ledger.retry(Intent { agent: "other".into(), ..intent("a") }), Ok(None));
}

#[test]
fn a_success_is_replayed_for_ten_minutes_or_for_a_day_if_it_was_held() {
    let mut ledger = Ledger::new();
    let allowed = ledger.send(intent("a"), 200);
    ledger.pass(9 * MINUTE);
    assert_eq!(ledger.retry(intent("a")), Ok(Some(allowed.id)));
    assert_eq!(ledger.retry(Intent { dedupe: Dedupe::InFlight, ..intent("a") }), Ok(None));
    ledger.pass(MINUTE);
    assert_eq!(ledger.retry(intent("a")), Ok(None));

    let held = ledger.approved(intent("b"));
    let claimed = ledger.take(&held).unwrap();
    ledger.settle(&claimed, 200).unwrap();
    ledger.pass(23 * HOUR);
    assert_eq!(ledger.retry(intent("b")), Ok(Some(held.id)));
    ledger.pass(HOUR);
    assert_eq!(ledger.retry(intent("b")), Ok(None));
}

#[test]
fn start_stop_start_needs_repeat_of_which_is_itself_recognised() {
    let mut ledger = Ledger::new();
    let start = ledger.send(intent("start"), 200);
    ledger.send(intent("stop"), 200);
    let refusal = ledger.run(Recognise(intent("start"))).unwrap_err();
    assert_eq!((refusal.code, refusal.call_id), (Code::PossibleDuplicate, Some(start.id)));

    let again = ledger.send(repeat("start", &start), 200);
    ledger.send(repeat("start", &again), 200);
    assert_eq!(ledger.retry(repeat("start", &start)), Ok(Some(again.id)));
    assert_eq!(ledger.retry(repeat("stop", &start)), Err(Code::BadRequest));
    assert_eq!(
        ledger.retry(Intent { agent: "other".into(), ..repeat("start", &start) }),
        Err(Code::NotFound)
    );
}

#[test]
fn a_failure_leaves_the_way_clear() {
    let mut ledger = Ledger::new();
    ledger.send(intent("a"), 422);
    assert_eq!(ledger.retry(intent("a")), Ok(None));
}

#[test]
fn a_key_keeps_its_call_unless_nothing_was_sent() {
    let mut ledger = Ledger::new();
    ledger.begin(keyed("a", "k"), Entrance::Failed(error(Code::Unreachable, "closed")));
    let refused = ledger.send(keyed("a", "k"), 422);
    ledger.pass(1000 * HOUR);
    assert_eq!(ledger.retry(keyed("a", "k")), Ok(Some(refused.id)));
    assert_eq!(ledger.retry(keyed("b", "k")), Err(Code::IdempotencyConflict));

    ledger.send(keyed("c", "first"), 200);
    assert_eq!(ledger.retry(keyed("c", "second")), Ok(None));
}

#[test]
fn a_new_key_does_not_get_round_an_unknown_call_even_once_that_is_resolved() {
    let mut ledger = Ledger::new();
    let unknown = ledger.send(keyed("a", "first"), 503);
    assert_eq!(ledger.retry(keyed("a", "second")), Ok(Some(unknown.id)));
    ledger.advance(unknown.id, Event::Resolve(Verdict::Happened, Evidence::Person)).unwrap();
    assert_eq!(ledger.retry(keyed("a", "second")), Ok(Some(unknown.id)));
}

#[test]
fn a_rejection_answers_for_ten_minutes() {
    let mut ledger = Ledger::new();
    let held = ledger.begin(intent("a"), Entrance::Held);
    ledger.advance(held.id, Event::Reject).unwrap();
    assert_eq!(ledger.retry(intent("a")), Ok(Some(held.id)));
    assert_eq!(ledger.retry(keyed("a", "new")), Ok(Some(held.id)));
    ledger.pass(10 * MINUTE);
    assert_eq!(ledger.retry(intent("a")), Ok(None));
    assert_eq!(ledger.claim(repeat("a", &held)).state, State::Pending);
}

#[test]
fn repeating_an_unknown_call_asks_and_cancelling_that_clears_nothing() {
    let mut ledger = Ledger::new();
    let unknown = ledger.send(intent("a"), 503);
    let again = ledger.claim(repeat("a", &unknown));
    assert_eq!(again.state, State::Pending);
    assert_eq!(ledger.retry(keyed("a", "new")), Ok(Some(unknown.id)));

    ledger.advance(again.id, Event::Cancel).unwrap();
    assert_eq!(ledger.retry(intent("a")), Ok(Some(unknown.id)));
    assert_eq!(ledger.claim(repeat("a", &again)).state, State::Pending);
}

#[test]
fn a_cancelled_repeat_does_not_hide_the_call_that_is_still_under_way() {
    let mut ledger = Ledger::new();
    let sending = ledger.claim(intent("a"));
    let again = ledger.claim(repeat("a", &sending));
    ledger.advance(again.id, Event::Cancel).unwrap();
    assert_eq!(ledger.retry(intent("a")), Ok(Some(sending.id)));
    ledger.settle(&sending, 200).unwrap();
    assert_eq!(ledger.retry(intent("a")), Err(Code::PossibleDuplicate));
}

#[test]
fn an_overlapping_twin_does_not_hide_an_unknown_or_rejected_call() {
    for status in [200, 409] {
        let mut ledger = Ledger::new();
        let first = ledger.claim(keyed("a", "first"));
        ledger.send(keyed("a", "second"), status);
        ledger.settle(&first, 503).unwrap();
        assert_eq!(
            [ledger.retry(intent("a")), ledger.retry(keyed("a", "third"))],
            [Ok(Some(first.id)); 2]
        );
    }
    let mut ledger = Ledger::new();
    let [first, _] = ["first", "second"].map(|key| ledger.begin(keyed("a", key), Entrance::Held));
    ledger.advance(first.id, Event::Reject).unwrap();
    assert_eq!(ledger.retry(keyed("a", "third")), Ok(Some(first.id)));
}

#[test]
fn an_approved_repeat_that_succeeds_takes_over_from_an_unknown_call() {
    let mut ledger = Ledger::new();
    let unknown = ledger.send(intent("a"), 503);
    let again = ledger.approved(repeat("a", &unknown));
    let claimed = ledger.take(&again).unwrap();
    ledger.settle(&claimed, 200).unwrap();
    assert_eq!(ledger.retry(intent("a")), Ok(Some(again.id)));
}

#[test]
fn a_write_is_replayed_only_if_no_other_was_made_or_sent_after_it() {
    let mut ledger = Ledger::new();
    ledger.send(intent("start"), 200);
    let stop = ledger.approved(intent("stop"));
    assert_eq!(ledger.retry(intent("start")), Err(Code::PossibleDuplicate));

    ledger.send(intent("resume"), 200);
    ledger.take(&stop).unwrap();
    assert_eq!(ledger.retry(intent("resume")), Err(Code::PossibleDuplicate));
}

#[test]
fn an_approval_id_must_match_the_request() {
    let mut ledger = Ledger::new();
    let held = ledger.begin(intent("a"), Entrance::Held);
    assert_eq!(
        ledger.retry(Intent { approval_id: Some(held.id), ..intent("a") }),
        Ok(Some(held.id))
    );
    assert_eq!(
        ledger.retry(Intent { approval_id: Some(held.id), ..intent("b") }),
        Err(Code::InvalidApproval)
    );
}

#[test]
fn an_approval_is_bound_to_the_digest_and_never_comes_from_an_agent() {
    let mut ledger = Ledger::new();
    let held = ledger.begin(intent("a"), Entrance::Held);
    let mut approve = |by, digest: Digest| {
        let approval =
            Advance { id: held.id, event: Event::Approve(digest.to_string()), by, reason: None };
        ledger.run(approval).map(|call| call.state).map_err(|error| error.code)
    };
    let approver = |tenant: &str| Actor::Approver { tenant: tenant.into(), name: "ops".into() };
    let agent = Actor::Agent { tenant: "default".into(), name: "support".into() };
    assert_eq!(approve(agent, held.digest), Err(Code::Denied));
    assert_eq!(approve(approver("other"), held.digest), Err(Code::NotFound));
    assert_eq!(approve(approver("default"), digest("b")), Err(Code::InvalidApproval));
    assert_eq!(approve(approver("default"), held.digest), Ok(State::Ready));
    assert_eq!(approve(approver("default"), held.digest), Err(Code::AlreadyDecided));

    let altered = Record { digest: digest("b"), ..held };
    assert_eq!(ledger.take(&altered).unwrap_err().code, Code::InvalidApproval);
}

#[test]
fn authority_ends_by_the_clock_and_with_its_revision() {
    let mut ledger = Ledger::new();
    let (pending, ready) =
        (ledger.begin(intent("a"), Entrance::Held), ledger.approved(intent("b")));
    ledger.pass(HOUR);
    assert!(ledger.advance(pending.id, Event::Approve(pending.digest.to_string())).is_err());
    assert!(ledger.take(&ready).is_err());
    assert_eq!([ledger.state(&pending), ledger.state(&ready)], [State::Expired; 2]);

    let ready = ledger.approved(intent("c"));
    ledger.run(Activate { revision: digest("next revision"), replace: true });
    assert_eq!(ledger.take(&ready).unwrap_err().code, Code::Unavailable);
    assert_eq!(
        ledger.admit(intent("d"), Entrance::Claimed(LEASE)).unwrap_err().code,
        Code::Unavailable
    );
}

#[test]
fn a_lease_lapses_into_unknown_unless_it_is_renewed() {
    let mut ledger = Ledger::new();
    let claimed = ledger.claim(intent("a"));
    let renew = Event::Renew(claimed.fence.unwrap(), LEASE);
    ledger.pass(LEASE / 2);
    ledger.advance(claimed.id, renew.clone()).unwrap();
    ledger.pass(LEASE * 3 / 4);
    assert_eq!(ledger.state(&claimed), State::Sending);
    ledger.pass(LEASE);
    assert!(ledger.advance(claimed.id, renew).is_err());
    assert_eq!(ledger.state(&claimed), State::Unknown);
}

#[test]
fn the_claimers_late_outcome_overturns_a_verdict_but_its_doubt_does_not() {
    for (status, state) in [(201, State::Succeeded), (503, State::Failed)] {
        let mut ledger = Ledger::new();
        let claimed = ledger.claim(intent("a"));
        ledger.pass(LEASE);
        ledger
            .advance(claimed.id, Event::Resolve(Verdict::DidNotHappen, Evidence::Person))
            .unwrap();
        let settled = ledger.settle(&claimed, status).unwrap();
        assert_eq!((settled.state, settled.delivery), (state, Delivery::ResponseReceived));
    }
}

#[test]
fn lookups_back_off_from_a_second_to_five_minutes_and_end_after_a_day() {
    let mut ledger = Ledger::new();
    let mut call = ledger.send(intent("a"), 503);
    let mut pauses = Vec::new();
    while let Some(due) = call.next_lookup() {
        assert!(ledger.run(BeginLookup(call.id)).is_none());
        pauses.push(ledger.now.duration_until(due).as_secs_f64().round() as u64);
        ledger.now = due;
        call = ledger.run(BeginLookup(call.id)).unwrap().0;
    }
    assert_eq!(pauses[..11], [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    assert!((86_100..=86_400).contains(&pauses.iter().sum::<u64>()));
    assert_eq!(call.state, State::Unknown);
}

/// A call whose claimer has gone silent, and which a lookup has found no trace of.
fn presumed_absent(ledger: &mut Ledger) -> Record {
    let claimed = ledger.claim(intent("a"));
    let conclude =
        |at| Conclude { id: claimed.id, found: Found::Nothing { at, wait: MINUTE }, result: None };
    ledger.pass(MINUTE);
    let too_early = ledger.now;
    ledger.pass(LEASE);
    assert!(!ledger.run(conclude(too_early)));
    assert!(ledger.run(conclude(ledger.now)));
    assert_eq!(ledger.state(&claimed), State::Failed);
    claimed
}

#[test]
fn the_call_after_an_absence_asks_and_reuses_its_key() {
    let mut ledger = Ledger::new();
    let first = presumed_absent(&mut ledger);
    let next = ledger.claim(keyed("a", "new"));
    assert_eq!((next.state, next.key), (State::Pending, first.id));

    ledger.advance(next.id, Event::Approve(next.digest.to_string())).unwrap();
    let claimed = ledger.take(&next).unwrap();
    ledger.settle(&claimed, 200).unwrap();
    let later = ledger.claim(keyed("a", "newer"));
    assert_eq!((later.state, later.key), (State::Sending, later.id));
}

#[test]
fn a_late_success_overturns_an_absence_and_stops_the_call_that_followed() {
    let mut ledger = Ledger::new();
    let first = presumed_absent(&mut ledger);
    let next = ledger.approved(intent("a"));
    assert_eq!(ledger.settle(&first, 201).unwrap().state, State::Succeeded);
    assert!(ledger.take(&next).is_err());
    assert_eq!(ledger.state(&next), State::Cancelled);
}

#[test]
fn only_one_call_at_a_time_makes_up_for_an_absence() {
    let mut ledger = Ledger::new();
    let first = presumed_absent(&mut ledger);
    let [next, other] = ["b", "c"].map(|key| ledger.claim(keyed("a", key)));
    assert_eq!((next.key, other.key, other.state), (first.id, other.id, State::Pending));
}

#[test]
fn a_late_report_of_doubt_reopens_an_absence() {
    let mut ledger = Ledger::new();
    let first = presumed_absent(&mut ledger);
    let reopened = ledger.settle(&first, 503).unwrap();
    assert!(reopened.state == State::Unknown && reopened.next_lookup().is_some());
}

#[test]
fn a_restore_doubts_every_unfinished_call_and_holds_writes() {
    let mut ledger = Ledger::new();
    let calls = [
        ledger.begin(intent("a"), Entrance::Held),
        ledger.approved(intent("b")),
        ledger.claim(intent("c")),
    ];
    let done = ledger.send(intent("d"), 200);
    ledger.pass(2 * HOUR);
    ledger.run(Restored(calls.iter().chain([&done]).map(|call| call.id).collect()));
    assert_eq!(calls.each_ref().map(|call| ledger.state(call)), [State::Unknown; 3]);
    assert_eq!(ledger.state(&done), State::Succeeded);

    assert_eq!(
        ledger.admit(intent("e"), Entrance::Claimed(LEASE)).unwrap_err().code,
        Code::Unavailable
    );
    ledger.run(Release);
    ledger.claim(intent("e"));
}

#[test]
fn retention_spares_what_is_open_or_recent_and_a_key_outlives_its_result() {
    let mut ledger = Ledger::new();
    let (old, unknown) = (ledger.send(keyed("a", "k"), 200), ledger.send(intent("b"), 503));
    ledger.pass(HOUR);
    let recent = ledger.send(intent("c"), 200);
    ledger.rows.take_changes();
    ledger.run(Forget { ids: vec![old.id, unknown.id, recent.id], retention: HOUR });
    let removed: Vec<_> = ledger.rows.take_changes().parts.into_keys().collect();
    assert_eq!(removed, [(old.id, Part::Input), (old.id, Part::Result)]);
    assert_eq!(ledger.retry(keyed("a", "k")), Ok(Some(old.id)));
}

#[test]
fn every_change_of_state_is_audited_with_it() {
    let mut ledger = Ledger::new();
    let approved = ledger.approved(intent("a"));
    let claimed = ledger.take(&approved).unwrap();
    ledger.settle(&claimed, 200).unwrap();
    let audit = ledger.rows.take_changes().audit;
    let seen: Vec<_> = audit.iter().map(|entry| (entry.action, entry.by.as_deref())).collect();
    assert_eq!(
        seen,
        [
            (Action::Held, Some("support")),
            (Action::Approved, Some("operator")),
            (Action::Claimed, None),
            (Action::Succeeded, None),
        ]
    );
    assert!(audit.iter().all(|entry| entry.revision == Some(digest("revision"))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_order_of_events_claims_a_call_twice_or_unapproved(steps in prop::collection::vec(0..12_u8, 1..30)) {
        let mut ledger = Ledger::new();
        let call = ledger.begin(intent("a"), Entrance::Held);
        let (mut approved, mut claims) = (false, Vec::new());
        for step in steps {
            match step {
                0..=2 => approved |= ledger.advance(call.id, Event::Approve(call.digest.to_string())).is_ok(),
                3..=5 => claims.extend(ledger.take(&call)),
                6 => ledger.pass(LEASE),
                7 => drop(ledger.advance(call.id, Event::Cancel)),
                8 => drop(ledger.advance(call.id, Event::Resolve(Verdict::DidNotHappen, Evidence::Person))),
                9 => drop(ledger.advance(call.id, Event::Obstruct(error(Code::Unreachable, "closed")))),
                _ => drop(claims.first().map(|claimed| ledger.settle(claimed, [422, 503][usize::from(step % 2)]))),
            }
            prop_assert!(claims.len() <= usize::from(approved));
        }
    }
}
