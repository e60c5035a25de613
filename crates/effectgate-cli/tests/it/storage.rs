//! Nothing is sent unrecorded, and recording costs what the design says.

use std::fs;
use std::time::Instant;

use serde_json::json;

use crate::harness::{REFUND, Server, Site, eventually, refund};

#[test]
fn a_locked_database_refuses_the_write() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let lock = site.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let refusal = agent.call(REFUND, refund(7)).refused(503, "unavailable");
    assert_eq!((&refusal["error"]["retryable"], site.shop.count()), (&json!(true), 0));

    drop(lock);
    let sent = agent.call(REFUND, refund(7)).succeeded();
    assert_eq!(site.shop.delivered_calls(), [sent.id()]);
}

#[test]
fn an_outcome_is_not_reported_until_it_is_recorded_and_is_not_lost_meanwhile() {
    let site = Site::with(json!({"lease": "10m"}));
    let stall = site.shop.stall();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let waiting = agent.begin_call(REFUND, refund(7)).unwrap();
    site.shop.await_count(1);

    let lock = site.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    stall.open();
    let call = waiting.answer().unwrap().is("sending", "sent_outcome_unknown");
    drop(lock);
    assert_eq!(agent.outcome(call.id()).succeeded()["result"]["body"], json!({"late": true}));
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_full_disk_refuses_the_write_and_nothing_is_sent_unrecorded() {
    let site = Site::new();
    // With the signal ignored, a write beyond the limit fails as it would on a full disk.
    let cramped = r#"trap "" XFSZ; ulimit -f 1024; exec "$@""#;
    let gate = Server::start(&mut site.in_shell(cramped, "serve --listen 127.0.0.1:0"));

    let mut acknowledged = Vec::new();
    let mut answers = (1..200).map(|amount| gate.client("trusted").call(REFUND, refund(amount)));
    let refusal = answers.find(|answer| {
        acknowledged.extend(answer["id"].as_str().map(str::to_owned));
        answer.status >= 400
    });
    refusal.unwrap().refused(503, "unavailable");
    let too_big_to_hold = json!({"body": {"amount": 1, "note": "x".repeat(1 << 20)}});
    gate.client("support").call(REFUND, too_big_to_hold).refused(503, "unavailable");
    gate.kill();

    assert!(!acknowledged.is_empty());
    assert_eq!(site.shop.delivered_calls(), acknowledged);
    let recorded = site.serve().client("ops").calls();
    assert_eq!(
        recorded.iter().rev().map(|call| call["id"].clone()).collect::<Vec<_>>(),
        acknowledged
    );
}

/// The commits in the write-ahead log. See <https://www.sqlite.org/fileformat.html#wal_file_format>.
fn commits(site: &Site) -> u64 {
    let log = fs::read(site.path(".effectgate/effectgate.db-wal")).unwrap();
    let (header, frames) = log.split_at(32);
    let page_size = u32::from_be_bytes(header[8..12].try_into().unwrap()) as usize;
    let current = frames.chunks_exact(24 + page_size).take_while(|it| it[8..16] == header[16..24]);
    current.filter(|frame| frame[4..8] != [0; 4]).count() as u64
}

#[test]
fn an_allowed_write_is_two_commits_and_its_retry_none() {
    let site = Site::with(json!({"lease": "10m"}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let before = commits(&site);
    for amount in 1..=5 {
        let call = agent.call(REFUND, refund(amount)).succeeded();
        agent.call(REFUND, refund(amount)).replays(&call);
        assert_eq!(commits(&site) - before, 2 * amount);
    }
}

#[test]
fn an_allowed_read_commits_nothing_but_a_later_batch_of_audit_entries() {
    const READS: i64 = 100;
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let (before, start) = (commits(&site), Instant::now());
    for _ in 0..READS {
        agent.call("shop_get_order", json!({"id": "o1"})).succeeded();
    }
    let database = site.database();
    eventually("the audit entries", || {
        let entries =
            database.query_row("SELECT count(*) FROM audit WHERE tenant = 'default'", [], |row| {
                row.get(0)
            });
        (entries.ok() == Some(READS)).then_some(())
    });

    let batches = commits(&site) - before;
    assert!(batches <= start.elapsed().as_secs() + 1, "{batches} in {:?}", start.elapsed());
    assert_eq!((agent.calls().len(), site.shop.count()), (0, READS as usize));
}
