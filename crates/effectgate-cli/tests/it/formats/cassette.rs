//! A cassette that an earlier release has recorded.

use std::fs;

use serde_json::json;

use super::fixture::Fixture;
use super::services::{EVENTS, LOST, NOT_OK, SHOP_KEY};
use super::world::World;
use crate::harness::{REFUND, refund};

const FILE: &str = "shop.cassette.json";

#[test]
fn the_cassette_replays_without_its_service() {
    for fixture in Fixture::all() {
        let mut world = World::new(&fixture.folder, "sqlite");
        world.site.write(FILE, &fs::read_to_string(fixture.folder.join(FILE)).unwrap());
        play(&mut world, "replay");
        assert!(world.arrived("CONNECT shop.invalid:80").is_empty());
    }
}

pub(super) fn record(fixture: &Fixture) {
    let mut world = World::new(&fixture.folder, "sqlite");
    world.site.cli_fed("secret set shop", SHOP_KEY).exits(0);
    play(&mut world, "record");
    fs::write(fixture.folder.join(FILE), world.site.read(FILE)).unwrap();
}

fn play(world: &mut World, mode: &str) {
    world.site.edit_source(json!({"cassette": {"file": FILE, "mode": mode}}));
    let gate = world.site.serve();
    let agent = gate.client("trusted");

    let stamped = agent.call(REFUND, refund(700)).succeeded();
    let sent = json!({"amount": 700, "currency": "eur", "reference": stamped.id()});
    assert_eq!(stamped["result"]["body"], json!({"refunded": sent}));
    let order = agent.call("shop_get_order", json!({"id": "A 1"})).succeeded();
    assert_eq!(order["result"]["body"], json!({"did": "GET /orders/A%201", "größe": 1.5}));
    agent.call(REFUND, refund(NOT_OK)).is("failed", "response_received");
    agent.call(REFUND, refund(LOST[0])).is("unknown", "sent_outcome_unknown");

    let key = agent.call("shop_create_key", json!({"body": {"text": "a key"}})).succeeded();
    assert!(key.text("/result/body/secret").starts_with("secretref_"));
    agent.call("shop_create_hook", json!({"body": key["result"]["body"]})).succeeded();

    let keyed = agent.with("idempotency-key", "chat");
    assert_eq!(keyed.call("shop_chat", json!({}))["result"]["stream"]["end"], "complete");
    assert_eq!(keyed.post("/proxy/shop/chat", "").message.body, EVENTS);
    gate.stop();
}
