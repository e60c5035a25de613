//! Which requests are taken for retries.

use super::*;

#[test]
fn a_retry_joins_a_call_that_is_under_way() {
    let mut ledger = Ledger::new();
    let calls = [
        ledger.begin(intent("a"), InitialState::Held),
        ledger.approved(intent("b")),
        ledger.claim(intent("c")),
    ];
    for (what, call) in ["a", "b", "c"].into_iter().zip(calls) {
        assert_eq!(
            ledger.admit(intent(what), InitialState::Claimed(LEASE)),
            Ok(Admitted::Known(call.into()))
        );
    }
    assert_eq!(ledger.retry(Intent { agent: "other".into(), ..intent("a") }), Ok(None));
}

#[test]
fn a_success_is_replayed_for_ten_minutes_or_for_a_day_if_it_was_held() {
    let mut ledger = Ledger::new();
    let allowed = ledger.send(intent("a"), 200);
    ledger.wait(9 * MINUTE);
    assert_eq!(ledger.retry(intent("a")), Ok(Some(allowed.id)));
    assert_eq!(ledger.retry(Intent { dedupe: Dedupe::InFlight, ..intent("a") }), Ok(None));
    ledger.wait(MINUTE);
    assert_eq!(ledger.retry(intent("a")), Ok(None));

    let held = ledger.approved(intent("b"));
    let claimed = ledger.take(&held).unwrap();
    ledger.settle(&claimed, 200).unwrap();
    ledger.wait(23 * HOUR);
    assert_eq!(ledger.retry(intent("b")), Ok(Some(held.id)));
    ledger.wait(HOUR);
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
    assert_eq!(ledger.retry(repeat("start", &start)), Ok(Some(again.id)));
    ledger.send(repeat("start", &again), 200);
    assert_eq!(ledger.retry(repeat("start", &start)), Err(Code::PossibleDuplicate));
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
    ledger.begin(keyed("a", "k"), InitialState::Failed(error(Code::Unreachable, "closed")));
    let refused = ledger.send(keyed("a", "k"), 422);
    ledger.wait(1000 * HOUR);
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
    let held = ledger.begin(intent("a"), InitialState::Held);
    ledger.advance(held.id, Event::Reject).unwrap();
    assert_eq!(ledger.retry(intent("a")), Ok(Some(held.id)));
    assert_eq!(ledger.retry(keyed("a", "new")), Ok(Some(held.id)));
    ledger.wait(10 * MINUTE);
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
fn an_overlapping_identical_call_does_not_hide_an_unknown_or_rejected_call() {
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
    let [first, _] =
        ["first", "second"].map(|key| ledger.begin(keyed("a", key), InitialState::Held));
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
fn a_write_is_not_replayed_if_an_earlier_one_ended_after_it() {
    let mut ledger = Ledger::new();
    let stop = ledger.claim(intent("stop"));
    let start = ledger.send(intent("start"), 200);
    assert_eq!(ledger.retry(intent("start")), Ok(Some(start.id)));
    ledger.settle(&stop, 200).unwrap();
    assert_eq!(ledger.retry(intent("start")), Err(Code::PossibleDuplicate));
}

#[test]
fn a_new_key_asks_until_the_agent_has_heard_that_its_unknown_call_happened() {
    let mut ledger = Ledger::new();
    let unknown = ledger.send(keyed("a", "first"), 503);
    ledger.advance(unknown.id, Event::Resolve(Verdict::Happened, Evidence::Person)).unwrap();
    assert_eq!(ledger.claim(keyed("a", "second")).state, State::Pending);
    ledger.run(NoteShown(unknown.id));
    assert_eq!(ledger.claim(keyed("a", "third")).state, State::Sending);
}

#[test]
fn an_approval_id_must_match_the_request() {
    let mut ledger = Ledger::new();
    let held = ledger.begin(intent("a"), InitialState::Held);
    assert_eq!(
        ledger.retry(Intent { approval_id: Some(held.id), ..intent("a") }),
        Ok(Some(held.id))
    );
    assert_eq!(
        ledger.retry(Intent { approval_id: Some(held.id), ..intent("b") }),
        Err(Code::InvalidApproval)
    );
}
