//! What only a database across a network can suffer.

use std::time::Duration;

use effectgate_core::call::State;
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::InitialState;
use effectgate_store::{Admission, Store};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::postgres::Line;
use crate::support::on_postgres;
use crate::support::*;

on_postgres!(
    a_writer_that_pauses_in_its_transaction_loses_its_locks_and_its_claim,
    a_commit_whose_reply_is_lost_makes_no_claim_and_nor_does_its_retry
);

const PATIENCE: Duration = Duration::from_secs(60);

/// Always the same call.
async fn claim(store: &Store) -> Result<Admission, Error> {
    let proposal = proposal(json!(1));
    store.admit(draft(&proposal), proposal, InitialState::Claimed(LEASE)).await
}

async fn a_writer_that_pauses_in_its_transaction_loses_its_locks_and_its_claim(db: TestDb) {
    let other = db.open().await;
    let (paused, relay) = db.open_through_relay();
    relay.set(Line::SwallowsCommit);
    let meanwhile = async {
        while !relay.is_open() {
            sleep(Duration::from_millis(5)).await;
        }
        claim(&other).await
    };
    let both = async { tokio::join!(claim(&paused), meanwhile) };
    let (lost, won) = timeout(PATIENCE, both).await.unwrap();
    assert_eq!(lost.unwrap_err().code, Code::Unavailable);
    assert!(matches!(won, Ok(Admission::Claimed(..))), "{won:?}");
}

async fn a_commit_whose_reply_is_lost_makes_no_claim_and_nor_does_its_retry(db: TestDb) {
    db.open().await;
    let (store, relay) = db.open_through_relay();
    relay.set(Line::LosesCommitReply);
    assert_eq!(claim(&store).await.unwrap_err().code, Code::Unavailable);

    let retry = claim(&store).await;
    assert!(
        matches!(&retry, Ok(Admission::Known(call)) if call.state == State::Sending),
        "{retry:?}"
    );
}
