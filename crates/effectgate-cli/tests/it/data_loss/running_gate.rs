//! The database is not taken from under a running gate, or else the gate stops writing.

use std::fs;

use effectgate::{CallRequest, Config, Gate, State};
use serde_json::json;

use super::{assert_says, back_up};
use crate::harness::{
    Client, REFUND, Server, Site, eventually, on_both_databases, on_postgres, refund,
};

on_both_databases!(
    a_restore_is_refused_while_any_gate_is_alive,
    a_key_is_not_rotated_under_a_write_that_is_being_sent
);

on_postgres!(a_database_that_is_made_again_under_a_gate_refuses_writes);

const DATABASE: &str = ".effectgate/effectgate.db";

fn readiness(gate: &Server) -> u16 {
    Client::anonymous(gate.address).get("/readyz").status
}

#[test]
fn a_database_that_is_deleted_moved_or_replaced_refuses_writes() {
    type Mishap = fn(&Site);
    let mishaps: [(&str, Mishap); 5] = [
        ("the folder is deleted", |site| fs::remove_dir_all(site.path(".effectgate")).unwrap()),
        ("a command makes a new database", |site| {
            fs::remove_dir_all(site.path(".effectgate")).unwrap();
            site.cli("calls").exits(0);
        }),
        ("the log is deleted", |site| {
            fs::remove_file(site.path(&format!("{DATABASE}-wal"))).unwrap();
        }),
        ("the file is moved", |site| fs::rename(site.path(DATABASE), site.path("old.db")).unwrap()),
        ("a backup takes its name", |site| fs::rename(back_up(site), site.path(DATABASE)).unwrap()),
    ];
    for (what, mishap) in mishaps {
        eprintln!("{what}");
        let site = Site::with(json!({"lease": "10m"}));
        let gate = site.serve();
        gate.client("trusted").call(REFUND, refund(1)).succeeded();
        mishap(&site);
        for agent in ["trusted", "support"] {
            let refusal = gate.client(agent).call(REFUND, refund(2)).refused(503, "unavailable");
            refusal.saying("deleted, moved or replaced");
        }
        assert_eq!((readiness(&gate), site.shop.count()), (503, 1));
        assert_eq!(site.path(".effectgate").exists(), what != "the folder is deleted");
    }
}

#[test]
fn an_outcome_waits_for_a_moved_folder_to_be_put_back() {
    let site = Site::with(json!({"lease": "10m"}));
    let (stall, gate) = (site.shop.stall(), site.serve());
    let agent = gate.client("trusted");
    let waiting = agent.begin_call(REFUND, refund(1)).unwrap();
    site.shop.await_count(1);
    fs::rename(site.path(".effectgate"), site.path("elsewhere")).unwrap();
    stall.open();
    let call = waiting.answer().unwrap().is("sending", "sent_outcome_unknown");

    fs::rename(site.path("elsewhere"), site.path(".effectgate")).unwrap();
    agent.outcome(call.id()).succeeded();
    assert_eq!(readiness(&gate), 200);
    gate.kill();
    site.serve().client("trusted").call(REFUND, refund(1)).succeeded().replays(&call);
    assert_eq!(site.shop.count(), 1);
}

fn a_database_that_is_made_again_under_a_gate_refuses_writes() {
    let (site, database) = Site::on_postgres();
    let gate = site.serve();
    let keyed = json!({"tool": REFUND, "arguments": refund(1), "idempotency_key": "k"});
    gate.client("trusted").post("/v1/calls", &keyed).succeeded();
    // A drop would deadlock with the gate's reads.
    database.sql("ALTER SCHEMA public RENAME TO lost; CREATE SCHEMA public");
    site.cli("calls").exits(0);

    gate.client("trusted").post("/v1/calls", &keyed).refused(503, "unavailable");
    eventually("it is not ready", || (readiness(&gate) == 503).then_some(()));
    assert_eq!(site.shop.count(), 1);
}

fn a_restore_is_refused_while_any_gate_is_alive(site: Site) {
    let (idle, busy) = (site.serve(), site.serve());
    let restore = format!("restore {} --replace", back_up(&site).display());
    let stall = site.shop.stall();
    let keyed = json!({"tool": REFUND, "arguments": refund(1), "idempotency_key": "k"});
    let waiting = busy.client("trusted").begin("POST", "/v1/calls", &keyed.to_string()).unwrap();
    site.shop.await_count(1);
    assert_says(&site.cli(&restore).exits(2), "stop every gate");

    stall.open();
    let paid = waiting.answer().unwrap();
    idle.client("trusted").outcome(paid.id()).succeeded();
    idle.client("trusted").post("/v1/calls", &keyed).replays(&paid);
    assert_eq!(site.shop.count(), 1);

    // A paused gate could wake at any time, and a killed one cannot.
    busy.stop();
    idle.process.signal("STOP");
    site.cli(&restore).exits(2);
    idle.kill();
    site.cli(&restore).exits(0);
}

fn a_key_is_not_rotated_under_a_write_that_is_being_sent(site: Site) {
    let (stall, gate) = (site.shop.stall(), site.serve());
    let waiting = gate.client("trusted").begin_call(REFUND, refund(1)).unwrap();
    site.shop.await_count(1);
    let key = "YW5vdGhlciBtYXN0ZXIga2V5IGZvciB0aGUgdGVzdHM=";
    assert_says(&site.cli_fed("secret rotate-key --stdin", key).exits(2), "stop every gate");
    stall.open();
    gate.client("trusted").outcome(waiting.answer().unwrap().id()).succeeded();
}

#[tokio::test]
async fn a_gate_that_has_been_closed_stands_in_the_way_of_no_restore() {
    let site = Site::new();
    let (config, file) = (Config::load(site.path("effectgate.yaml")).unwrap(), site.path("backup"));
    let gate = Gate::open(config.clone()).await.unwrap();
    let support = gate.agent("support").unwrap();
    let held = support.call(CallRequest::new(REFUND, refund(1))).await.unwrap();
    effectgate::backup(&config, &file).await.unwrap();
    gate.close().await;

    assert_eq!(effectgate::restore(&config, &file, true).await.unwrap(), 1);
    assert_eq!(support.get(held.id).await.unwrap().state, State::Unknown);
}
