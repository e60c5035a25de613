//! What a change of configuration does to a running gate, and to the calls that it holds.

use serde_json::json;

use crate::harness::{REFUND, Site, Upstream, eventually, refund};

/// Holds a refund, makes `change`, reloads, and expects the refund to be cancelled for `reason`.
fn cancels_a_held_call(reason: &str, change: impl FnOnce(&mut Site)) {
    let mut site = Site::new();
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    change(&mut site);
    gate.process.signal("HUP");

    let ops = gate.client("ops");
    ops.await_state(held.id(), "cancelled").is("cancelled", "not_sent").saying(reason);
    ops.approve(&held).refused(409, "already_decided");
    gate.stop();
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn a_new_url_cancels_a_held_call() {
    let elsewhere = Upstream::up();
    cancels_a_held_call("URL", |site| site.edit_source(json!({"url": elsewhere.url()})));
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn a_new_schema_cancels_a_held_call() {
    cancels_a_held_call("schema", |site| {
        let changed = site.read("shop.yaml").replace("amount: {type: integer}", "amount: {}");
        site.write("shop.yaml", &changed);
    });
}

#[test]
fn a_new_credential_reference_cancels_a_held_call() {
    cancels_a_held_call("credential", |site| {
        site.write("key", "another-accounts-key");
        site.edit_source(json!({"auth": {"bearer": {"file": "key"}}}));
    });
}

#[test]
fn a_new_denial_cancels_a_held_call() {
    cancels_a_held_call("denied", |site| site.edit(json!({"policy": [{"decision": "deny"}]})));
}

#[test]
fn activating_an_edited_file_moves_a_running_gate_and_spares_other_calls() {
    let mut site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let [small, large] = [7, 7000].map(|amount| agent.call(REFUND, refund(amount)).held());

    site.edit(json!({"policy": [{"when": "args.body.amount > 100", "decision": "deny"}]}));
    assert_eq!(agent.preview(REFUND, refund(500))["decision"], "ask");
    site.cli("activate").exits(0);
    // The gate may not have noticed yet. It must not act on its old revision even so.
    let early = gate.client("trusted").call(REFUND, refund(500));
    assert!([403, 503].contains(&early.status), "{early:?}");
    eventually("the new revision", || {
        (agent.preview(REFUND, refund(500))["decision"] == "deny").then_some(())
    });

    agent.show(large.id()).is("cancelled", "not_sent");
    gate.client("ops").approve(&small);
    agent.outcome(small.id()).succeeded();
    assert_eq!(site.shop.delivered_calls(), [small.id()]);
}

#[test]
fn a_faulty_file_changes_nothing_on_reload() {
    let mut site = Site::new();
    let mut gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();

    site.edit(json!({"policy": [{"decision": "deny"}], "leese": "1s"}));
    gate.process.signal("HUP");
    gate.process.watch("a complaint", |it| it.stderr().contains("`leese`").then_some(()));
    gate.client("support").show(held.id()).held();
    gate.client("trusted").call(REFUND, refund(8)).succeeded();
}

#[test]
fn a_removed_agents_token_stops_working_on_reload() {
    let mut site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let held = agent.call(REFUND, refund(7)).held();

    site.edit(json!({"agents": {"support": null}}));
    gate.process.signal("HUP");
    gate.client("ops").await_state(held.id(), "cancelled");
    agent.call("shop_get_order", json!({"id": "o1"})).refused(401, "unauthenticated");
    assert_eq!(site.shop.connections(), 0);
}
