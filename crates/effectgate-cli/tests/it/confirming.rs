//! What the gate reads about a held call, for whoever decides it.

use serde_json::{Value, json};

use crate::grants::{count_in, grant, race};
use crate::harness::{REFUND, Reply, Site, on_both_databases, refund};
use crate::plans::{amounts, refunds, submit};

on_both_databases!(
    it_is_read_once_outlives_a_kill_and_is_shown_to_approvers_only,
    calls_that_lose_a_race_for_a_grant_are_confirmed_before_they_are_held
);

/// A refund is confirmed by reading the order that `id` names.
fn confirm_by(site: &mut Site, id: &str) {
    let confirm = json!({"tool": "getOrder", "arguments": {"id": id}});
    site.edit_source(json!({"tools": {"createRefund": {"confirm": confirm}}}));
}

fn for_order(id: &str) -> Value {
    json!({"body": {"amount": 7, "note": id}})
}

fn requests(site: &Site) -> Vec<String> {
    site.shop.deliveries().into_iter().map(|it| it.line).collect()
}

fn it_is_read_once_outlives_a_kill_and_is_shown_to_approvers_only(mut site: Site) {
    confirm_by(&mut site, "args.body.note");
    let order = json!({"customer": "Ada Lovelace\u{202e}", "total": 70});
    site.shop.always(Reply::json(200, order.clone()));
    let gate = site.serve();
    let agent = gate.client("support");
    agent.preview(REFUND, for_order("o1"));
    let held = agent.call(REFUND, for_order("o1")).held();
    agent.call(REFUND, for_order("o1")).replays(&held);
    assert!(!format!("{held:?} {:?}", agent.show(held.id())).contains("Lovelace"));
    gate.kill();

    site.shop.always(Reply::json(200, json!({"customer": "someone else"})));
    let gate = site.serve();
    let ops = gate.client("ops");
    assert_eq!(ops.show(held.id())["review"]["confirmation"], order);
    let screen = gate.cli("ops", &format!("show {}", held.id())).stdout;
    assert!(screen.contains(r"Ada Lovelace\u202e"), "{screen}");
    ops.approve(&held);
    assert_eq!(ops.outcome(held.id()).succeeded()["review"]["confirmation"], order);
    assert_eq!(requests(&site), ["GET /orders/o1", "POST /refunds"]);
}

fn calls_that_lose_a_race_for_a_grant_are_confirmed_before_they_are_held(mut site: Site) {
    confirm_by(&mut site, "string(args.body.amount)");
    let gates = [site.serve(), site.serve()];
    grant(&gates[0], json!({"uses": 1}));
    let answers = race(&gates);
    assert_eq!(["succeeded", "pending"].map(|it| count_in(it, &answers)), [1, 9], "{answers:?}");
    for answer in answers {
        let shown = gates[0].client("ops").show(answer.id());
        assert_eq!(shown["review"]["confirmation"].is_object(), answer["state"] == "pending");
    }
    assert_eq!((amounts(&site).len(), site.shop.count()), (2, 12));
}

#[test]
fn a_call_that_cannot_be_confirmed_is_not_held_and_an_allowed_one_needs_none() {
    let mut site = Site::new();
    confirm_by(&mut site, "args.body.note");
    let gate = site.serve();
    let agent = gate.client("support");
    agent.call(REFUND, refund(7)).refused(424, "not_confirmed").saying("`id`");
    site.shop.always(Reply::json(404, json!({"error": "for approvers only"})));
    let refusal = agent.call(REFUND, for_order("o1")).refused(424, "not_confirmed");
    assert!(!refusal.to_string().contains("for approvers only"));
    assert_eq!(gate.client("ops").calls().len(), 0);

    site.shop.always(Reply::json(200, json!({})));
    gate.client("trusted").call(REFUND, for_order("o1")).succeeded();
    assert_eq!(requests(&site), ["GET /orders/o1", "POST /refunds"]);
}

#[test]
fn it_is_sealed_and_has_no_credential_and_no_suppressed_field() {
    let mut site = Site::new();
    confirm_by(&mut site, "args.body.note");
    site.set_env("SHOP_KEY", "the-key-of-the-shop-0123456789");
    site.edit_source(json!({
        "auth": {"bearer": {"env": "SHOP_KEY"}},
        "tools": {"getOrder": {"response": {"suppress": ["$.card"]}}},
    }));
    site.shop.script(|request| {
        let echo = request.header("authorization");
        Reply::json(200, json!({"customer": "Lovelace", "card": "4242-4242", "echo": echo}))
    });
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, for_order("o1")).held();
    let shown = gate.client("ops").show(held.id()).to_string();
    assert!(shown.contains("Lovelace") && !site.data().contains("Lovelace"));
    assert!(!shown.contains("the-key-of") && !shown.contains("4242-4242"), "{shown}");
}

#[test]
fn each_step_of_a_plan_has_its_own() {
    let mut site = Site::new();
    confirm_by(&mut site, "string(args.body.amount)");
    site.shop.script(|request| Reply::json(200, json!(request.line)));
    let gate = site.serve();
    let shown = gate.client("ops").plan(&submit(&gate, &refunds([1, 2], json!({}))));
    let confirmed = [0, 1].map(|step| &shown["calls"][step]["review"]["confirmation"]);
    assert_eq!(confirmed, ["GET /orders/1", "GET /orders/2"]);

    site.shop.always(Reply::json(404, json!({})));
    submit(&gate, &refunds([1, 2], json!({}))).replays(&shown);
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn it_cannot_name_a_write() {
    let mut site = Site::new();
    site.edit_source(json!({"tools": {"createRefund": {"confirm": {"tool": "startTill"}}}}));
    assert!(site.cli("calls").exits(2).stderr.contains("must only observe"));
}
