//! Restoring, retention and the audit log.

use super::*;

#[test]
fn a_restore_doubts_every_unfinished_call_and_holds_writes() {
    let mut ledger = Ledger::new();
    let calls = [
        ledger.begin(intent("a"), InitialState::Held),
        ledger.approved(intent("b")),
        ledger.claim(intent("c")),
    ];
    let done = ledger.send(intent("d"), 200);
    ledger.wait(2 * HOUR);
    ledger.run(DoubtCalls(calls.iter().chain([&done]).map(|call| call.id).collect()));
    ledger.run(Restored { replaced: Directory::default(), unfinished: calls.len() });
    assert_eq!(calls.each_ref().map(|call| ledger.state(call)), [State::Unknown; 3]);
    assert_eq!(ledger.state(&done), State::Succeeded);

    assert_eq!(
        ledger.admit(intent("e"), InitialState::Claimed(LEASE)).unwrap_err().code,
        Code::Unavailable
    );
    ledger.run(Release);
    ledger.claim(intent("e"));
}

#[test]
fn retention_spares_what_is_open_or_recent_and_a_key_outlives_its_result() {
    let mut ledger = Ledger::new();
    let (old, unknown) = (ledger.send(keyed("a", "k"), 200), ledger.send(intent("b"), 503));
    ledger.wait(HOUR);
    let recent = ledger.send(intent("c"), 200);
    ledger.rows.tables.parts.clear();
    ledger.run(Forget { ids: vec![old.id, unknown.id, recent.id], retention: HOUR });
    let removed: Vec<_> = ledger.rows.tables.parts.keys().copied().collect();
    assert_eq!(removed, [(old.id, Part::Input), (old.id, Part::Result)]);
    assert_eq!(ledger.retry(keyed("a", "k")), Ok(Some(old.id)));
}

#[test]
fn every_change_of_state_is_audited_with_it() {
    let mut ledger = Ledger::new();
    let approved = ledger.approved(intent("a"));
    let claimed = ledger.take(&approved).unwrap();
    ledger.settle(&claimed, 200).unwrap();
    let audit = ledger.rows.tables.audit;
    let seen: Vec<_> = audit.iter().map(|entry| (entry.action, entry.by.as_deref())).collect();
    assert_eq!(
        seen,
        [
            (AuditAction::Held, Some("support")),
            (AuditAction::Approved, Some("operator")),
            (AuditAction::Claimed, None),
            (AuditAction::Succeeded, None),
        ]
    );
    assert!(audit.iter().all(|entry| entry.revision == Some(digest("revision"))));
}
