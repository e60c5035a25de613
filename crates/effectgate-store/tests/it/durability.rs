use std::fs;

use effectgate_core::call::State;
use effectgate_core::error::Code;
use effectgate_core::ledger::{Actor, Advance, Event, InitialState};
use effectgate_core::outcome::Outcome;
use effectgate_store::{Admission, Filter, OpenError};
use serde_json::json;
use tokio::task::JoinSet;

use crate::support::*;

on_both_databases!(
    arguments_and_results_come_back_whole_and_are_never_in_the_clear,
    a_commit_that_fails_makes_no_claim_and_fails_alone,
    a_watcher_is_woken_by_another_process,
    a_claimer_keeps_what_another_process_has_changed_of_its_call,
    a_newer_database_is_refused,
    a_store_that_is_open_stops_once_a_later_release_has_migrated_its_database,
    processes_that_start_together_agree_on_one_key,
);

async fn arguments_and_results_come_back_whole_and_are_never_in_the_clear(db: TestDb) {
    let store = db.open().await;
    let proposal = proposal(json!({"note": "private-argument", "id": 9007199254740993_u64}));
    let admission =
        store.admit(draft(&proposal), proposal.clone(), InitialState::Claimed(LEASE)).await;
    let Ok(Admission::Claimed(call, _claim, lease)) = admission else { panic!("{admission:?}") };
    let outcome = Outcome::value(json!("private-result"));
    store.settle(&lease, &outcome, None).await.unwrap();
    // Settling again, as after a commit whose reply was lost, changes nothing.
    assert_eq!(store.settle(&lease, &outcome, None).await.unwrap().state, State::Succeeded);

    let reopened = db.open().await;
    assert_eq!(&reopened.input(call.id).await.unwrap().unwrap().arguments, proposal.arguments());
    assert_eq!(reopened.result(call.id).await.unwrap(), outcome.result);
    let everything = db.contents();
    assert!(everything.contains("shop_refund") && !everything.contains("private-"));
}

async fn a_commit_that_fails_makes_no_claim_and_fails_alone(db: TestDb) {
    let store = db.open().await;
    db.tamper(
        "CREATE TRIGGER poison BEFORE INSERT ON calls WHEN new.session = '7' BEGIN SELECT RAISE(FAIL, 'no'); END",
        "ALTER TABLE calls ADD CHECK (session <> '7')",
    );
    // They queue up behind the first one's commit, and so share a batch.
    let mut admissions = JoinSet::new();
    for n in 0..16 {
        let (store, proposal) = (store.clone(), proposal(json!(n)));
        let mut draft = draft(&proposal);
        draft.intent.session = Some(n.to_string());
        admissions.spawn(async move {
            (n, store.admit(draft, proposal, InitialState::Claimed(LEASE)).await)
        });
    }
    for (n, admission) in admissions.join_all().await {
        match admission {
            Ok(Admission::Claimed(..)) => assert_ne!(n, 7),
            other => assert_eq!((n, other.unwrap_err().code), (7, Code::Unavailable)),
        }
    }
    assert_eq!(store.list(Filter::default(), 100).await.unwrap().len(), 15);
}

async fn a_watcher_is_woken_by_another_process(db: TestDb) {
    let (here, there) = (db.open().await, db.open().await);
    let proposal = proposal(json!(1));
    let call = hold(&here, draft(&proposal), &proposal).await;
    let mut watch = here.watch(call.id);
    let woken = async {
        while read(&here, &call).await.state == State::Pending {
            watch.changed().await;
        }
    };
    let both = async { tokio::join!(woken, approve(&there, &call)) };
    assert!(tokio::time::timeout(LEASE / 20, both).await.is_ok(), "the watcher was never woken");
}

async fn a_claimer_keeps_what_another_process_has_changed_of_its_call(db: TestDb) {
    let (here, there, proposal) = (db.open().await, db.open().await, proposal(json!(1)));
    let admission = here.admit(draft(&proposal), proposal, InitialState::Claimed(LEASE)).await;
    let Ok(Admission::Claimed(call, _claim, lease)) = admission else { panic!("{admission:?}") };
    here.renew(&lease).await.unwrap();
    let (event, by) = (Event::Interrupt, Actor::Operator.into());
    there.execute(Advance { id: call.id, event, by, reason: None }).await.unwrap().unwrap();

    let outcome = Outcome::value(json!(1));
    let settled = here.settle(&lease, &outcome, None).await.unwrap();
    assert_eq!((settled.state, settled.is_interrupted), (State::Succeeded, true));
    assert_eq!(read(&there, &call).await, settled);
}

async fn a_newer_database_is_refused(db: TestDb) {
    db.try_open(None).unwrap();
    db.tamper("PRAGMA user_version = 99", "INSERT INTO format VALUES (99)");
    assert!(matches!(db.try_open(None), Err(OpenError::Newer { found: 99, .. })));
}

async fn a_store_that_is_open_stops_once_a_later_release_has_migrated_its_database(db: TestDb) {
    let (store, proposal) = (db.open().await, proposal(json!(1)));
    store.due_work(LEASE).await.unwrap();
    db.tamper("PRAGMA user_version = 99", "INSERT INTO format VALUES (99)");

    let admission = store.admit(draft(&proposal), proposal, InitialState::Claimed(LEASE)).await;
    for refusal in [admission.unwrap_err(), store.due_work(LEASE).await.unwrap_err()] {
        assert_eq!(refusal.code, Code::Unavailable);
        assert!(refusal.message.contains("migrated") && refusal.hint.contains("upgrade"));
    }
    assert_eq!(store.list(Filter::default(), 1).await.unwrap(), []);
}

#[test]
fn a_missing_or_wrong_master_key_is_refused_and_never_replaced() {
    let db = TestDb::sqlite();
    db.try_open(None).unwrap();
    let file = db.folder().join("master.key");
    let key = fs::read_to_string(&file).unwrap();
    fs::remove_file(&file).unwrap();

    assert!(matches!(db.try_open(None), Err(OpenError::WrongKey)) && !file.exists());
    assert!(matches!(db.try_open(Some(&("A".repeat(43) + "="))), Err(OpenError::WrongKey)));
    assert!(matches!(db.try_open(Some("c2hvcnQ=")), Err(OpenError::MalformedKey)));
    assert!(db.try_open(Some(&key)).is_ok());

    fs::write(&file, &key[..20]).unwrap();
    assert!(matches!(db.try_open(None), Err(OpenError::DamagedKey(path)) if path == file));
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_enter_the_data_folder() {
    use std::os::unix::fs::PermissionsExt;
    let db = TestDb::sqlite();
    db.try_open(None).unwrap();
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(db.folder()), mode(db.folder().join("master.key"))), (0o700, 0o600));
}

async fn processes_that_start_together_agree_on_one_key(db: TestDb) {
    std::thread::scope(|scope| {
        let starts: Vec<_> = (0..6).map(|_| scope.spawn(|| db.try_open(None).map(drop))).collect();
        starts.into_iter().for_each(|start| start.join().unwrap().unwrap());
    });
}
