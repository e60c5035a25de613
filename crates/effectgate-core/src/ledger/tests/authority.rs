//! What gives the right to send a call, and what ends it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn an_approval_is_bound_to_the_digest_and_never_comes_from_an_agent() {
    let mut ledger = Ledger::new();
    let held = ledger.begin(intent("a"), InitialState::Held);
    let configured = [("ops".into(), "default".into())].into();
    let approvers = Approvers { tenant: "default".into(), configured, revision: None };
    let mut approve = |by: Actor, digest: Digest| {
        let by = Decider { approvers: approvers.clone(), ..by.into() };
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
        (ledger.begin(intent("a"), InitialState::Held), ledger.approved(intent("b")));
    ledger.wait(HOUR);
    assert!(ledger.advance(pending.id, Event::Approve(pending.digest.to_string())).is_err());
    assert!(ledger.take(&ready).is_err());
    assert_eq!([ledger.state(&pending), ledger.state(&ready)], [State::Expired; 2]);

    let ready = ledger.approved(intent("c"));
    ledger.run(Activate::new(digest("next revision")));
    assert_eq!(ledger.take(&ready).unwrap_err().code, Code::Unavailable);
    assert_eq!(
        ledger.admit(intent("d"), InitialState::Claimed(LEASE)).unwrap_err().code,
        Code::Unavailable
    );
}

#[test]
fn a_lease_lapses_into_unknown_unless_it_is_renewed() {
    let mut ledger = Ledger::new();
    let claimed = ledger.claim(intent("a"));
    let renew = Event::Renew(claimed.fence.unwrap(), LEASE);
    ledger.wait(LEASE / 2);
    ledger.advance(claimed.id, renew.clone()).unwrap();
    ledger.wait(LEASE * 3 / 4);
    assert_eq!(ledger.state(&claimed), State::Sending);
    ledger.wait(LEASE);
    assert!(ledger.advance(claimed.id, renew).is_err());
    assert_eq!(ledger.state(&claimed), State::Unknown);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_order_of_events_claims_a_call_twice_or_unapproved(steps in prop::collection::vec(0..12_u8, 1..30)) {
        let mut ledger = Ledger::new();
        let call = ledger.begin(intent("a"), InitialState::Held);
        let (mut approved, mut claims) = (false, Vec::new());
        for step in steps {
            match step {
                0..=2 => approved |= ledger.advance(call.id, Event::Approve(call.digest.to_string())).is_ok(),
                3..=5 => claims.extend(ledger.take(&call)),
                6 => ledger.wait(LEASE),
                7 => drop(ledger.advance(call.id, Event::Cancel)),
                8 => drop(ledger.advance(call.id, Event::Resolve(Verdict::DidNotHappen, Evidence::Person))),
                9 => drop(ledger.advance(call.id, Event::Obstruct(error(Code::Unreachable, "closed")))),
                _ => drop(claims.first().map(|claimed| ledger.settle(claimed, [422, 503][usize::from(step % 2)]))),
            }
            prop_assert!(claims.len() <= usize::from(approved));
        }
    }
}
