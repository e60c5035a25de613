//! Unknown outcomes: lookups, absence, and reports that come late.

use super::*;

#[test]
fn the_claimers_late_outcome_overturns_a_verdict_but_its_doubt_does_not() {
    for (status, state) in [(201, State::Succeeded), (503, State::Failed)] {
        let mut ledger = Ledger::new();
        let claimed = ledger.claim(intent("a"));
        ledger.wait(LEASE);
        ledger
            .advance(claimed.id, Event::Resolve(Verdict::DidNotHappen, Evidence::Person))
            .unwrap();
        let settled = ledger.settle(&claimed, status).unwrap();
        assert_eq!((settled.state, settled.delivery), (state, Delivery::ResponseReceived));
    }
}

#[test]
fn a_tools_late_error_does_not_overturn_a_lookup_that_found_its_effect() {
    let mut ledger = Ledger::new();
    let claimed = ledger.claim(intent("a"));
    ledger.wait(LEASE);
    assert!(ledger.run(Conclude { id: claimed.id, found: Found::Effect, result: None }));
    let settled = ledger.end(&claimed, Outcome::tool_failure(Effect::Write, None)).unwrap();
    assert_eq!((settled.state, settled.possibly_effective), (State::Succeeded, false));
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
    ledger.wait(MINUTE);
    let too_early = ledger.now;
    ledger.wait(LEASE);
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
    ledger.run(NoteShown(next.id));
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
