use std::time::Duration;

use effectgate_core::call::State;
use effectgate_core::error::Code;
use effectgate_core::ledger::{Approvers, Draft, InitialState};
use effectgate_core::outcome::Outcome;
use effectgate_store::Admission;
use serde_json::json;
use tokio::task::JoinSet;

use crate::support::*;

on_both_databases!(
    racing_claims_have_one_winner,
    identical_calls_through_two_writers_make_one_claim,
    a_worker_that_read_a_call_as_ready_cannot_claim_it_after_another_has,
    only_the_approved_request_can_be_claimed,
    a_crowd_of_held_twins_does_not_hide_an_unknown_call,
    a_claim_cannot_be_spent_past_its_lease,
    each_lane_offers_its_earliest_approval_until_that_has_settled,
    writers_that_race_over_several_agents_do_not_deadlock,
);

async fn racing_claims_have_one_winner(db: TestDb) {
    let (a, b) = (db.open().await, db.open().await);
    for round in 0..20 {
        let proposal = proposal(json!(round));
        let call = hold(&a, draft(&proposal), &proposal).await;
        approve(&a, &call).await;
        let claims = tokio::join!(
            a.take(call.id, proposal.clone(), revision(), Approvers::default(), LEASE, Vec::new()),
            b.take(call.id, proposal.clone(), revision(), Approvers::default(), LEASE, Vec::new()),
        );
        assert!(claims.0.is_ok() != claims.1.is_ok(), "{claims:?}");
    }
}

async fn identical_calls_through_two_writers_make_one_claim(db: TestDb) {
    let stores = [db.open().await, db.open().await];
    let mut admissions = JoinSet::new();
    for store in stores.iter().cycle().take(20) {
        let (store, proposal) = (store.clone(), proposal(json!(1)));
        admissions.spawn(async move {
            store.admit(draft(&proposal), proposal, InitialState::Claimed(LEASE)).await
        });
    }
    let admissions = admissions.join_all().await;
    let count =
        |is: fn(&Admission) -> bool| admissions.iter().flatten().filter(|it| is(it)).count();
    assert_eq!(count(|it| matches!(it, Admission::Claimed(..))), 1);
    assert_eq!(count(|it| matches!(it, Admission::Known(..))), 19);
}

async fn a_worker_that_read_a_call_as_ready_cannot_claim_it_after_another_has(db: TestDb) {
    let (stalled, other) = (db.open().await, db.open().await);
    let proposal = proposal(json!(1));
    let call = hold(&other, draft(&proposal), &proposal).await;
    approve(&other, &call).await;
    assert_eq!(stalled.due_work(Duration::MAX).await.unwrap().heads[0].state, State::Ready);

    // The other worker claims it and dies, and its lease lapses.
    drop(
        other
            .take(
                call.id,
                proposal.clone(),
                revision(),
                Approvers::default(),
                Duration::ZERO,
                Vec::new(),
            )
            .await
            .unwrap(),
    );

    let refusal = stalled
        .take(call.id, proposal, revision(), Approvers::default(), LEASE, Vec::new())
        .await
        .unwrap_err();
    assert_eq!(refusal.code, Code::AlreadyDecided);
    assert_eq!(read(&stalled, &call).await.state, State::Unknown);
}

async fn a_crowd_of_held_twins_does_not_hide_an_unknown_call(db: TestDb) {
    let store = db.open().await;
    let admit = async |key: u32, initial_state| {
        let proposal = proposal(json!(1));
        let mut draft = draft(&proposal);
        draft.intent.key = Some(key.to_string());
        store.admit(draft, proposal, initial_state).await.unwrap()
    };
    for key in 0..40 {
        assert!(matches!(admit(key, InitialState::Held).await, Admission::Stored(_)));
    }
    let Admission::Claimed(lost, ..) = admit(40, InitialState::Claimed(Duration::ZERO)).await
    else {
        panic!("a new key is a new call");
    };
    assert_eq!(read(&store, &lost).await.state, State::Unknown);
    let retry = admit(41, InitialState::Claimed(LEASE)).await;
    assert!(matches!(&retry, Admission::Known(call) if call.id == lost.id), "{retry:?}");
}

async fn only_the_approved_request_can_be_claimed(db: TestDb) {
    let store = db.open().await;
    let approved = proposal(json!({"amount": 5}));
    let call = hold(&store, draft(&approved), &approved).await;
    approve(&store, &call).await;

    let refusal = store
        .take(
            call.id,
            proposal(json!({"amount": 500})),
            revision(),
            Approvers::default(),
            LEASE,
            Vec::new(),
        )
        .await
        .unwrap_err();
    assert_eq!(refusal.code, Code::InvalidApproval);
    let (claim, _) = store
        .take(call.id, approved, revision(), Approvers::default(), LEASE, Vec::new())
        .await
        .unwrap();
    assert_eq!(claim.spend().unwrap().arguments()["amount"], 5);
}

async fn a_claim_cannot_be_spent_past_its_lease(db: TestDb) {
    let proposal = proposal(json!(1));
    let admission = db
        .open()
        .await
        .admit(draft(&proposal), proposal, InitialState::Claimed(Duration::ZERO))
        .await;
    let Ok(Admission::Claimed(_, claim, _)) = admission else { panic!("{admission:?}") };
    assert!(claim.spend().is_err());
}

async fn each_lane_offers_its_earliest_approval_until_that_has_settled(db: TestDb) {
    let store = db.open().await;
    let proposals = [0, 1, 2].map(|n| proposal(json!(n)));
    let first = hold(&store, draft(&proposals[0]), &proposals[0]).await;
    let second = hold(&store, draft(&proposals[1]), &proposals[1]).await;
    let elsewhere =
        hold(&store, Draft { source: Some("zoo".into()), ..draft(&proposals[2]) }, &proposals[2])
            .await;
    for call in [&second, &first, &elsewhere] {
        approve(&store, call).await;
    }
    let heads = async || {
        store
            .due_work(Duration::MAX)
            .await
            .unwrap()
            .heads
            .iter()
            .map(|call| call.id)
            .collect::<Vec<_>>()
    };

    let (_claim, lease) = store
        .take(second.id, proposals[1].clone(), revision(), Approvers::default(), LEASE, Vec::new())
        .await
        .unwrap();
    assert_eq!(heads().await, [second.id, elsewhere.id]);
    store.settle(&lease, &Outcome::value(json!(null)), None).await.unwrap();
    assert_eq!(heads().await, [first.id, elsewhere.id]);
}

async fn writers_that_race_over_several_agents_do_not_deadlock(db: TestDb) {
    let stores = [db.open().await, db.open().await, db.open().await, db.open().await];
    let mut agents = ["a", "b", "c", "d", "e", "f"];
    for round in 0..10 {
        let mut admissions = JoinSet::new();
        for store in &stores {
            // Each writer's batch names the agents in another order.
            agents.rotate_left(1);
            agents.swap(0, 3);
            for agent in agents {
                let (store, proposal) = (store.clone(), proposal_by(agent, json!(round)));
                admissions.spawn(async move {
                    store.admit(draft(&proposal), proposal, InitialState::Claimed(LEASE)).await
                });
            }
        }
        // The database would end a deadlock by failing one of them.
        let admissions = admissions.join_all().await.into_iter().map(Result::unwrap);
        let claims = admissions.filter(|it| matches!(it, Admission::Claimed(..)));
        assert_eq!(claims.count(), agents.len());
    }
}
