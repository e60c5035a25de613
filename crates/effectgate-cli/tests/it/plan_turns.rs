//! Plans whose agent makes the calls itself.

use serde_json::json;

use crate::harness::{REFUND, Site, on_both_databases, refund};
use crate::plans::{amounts, refunds, submit};

on_both_databases!(
    each_step_is_sent_when_its_agent_makes_it_in_its_turn,
    an_sdk_with_fresh_keys_makes_the_steps_through_the_proxy
);

fn each_step_is_sent_when_its_agent_makes_it_in_its_turn(site: Site) {
    let (gate, other) = (site.serve(), site.serve());
    let agent = other.client("support");
    let plan = submit(&gate, &refunds(1..=3, json!({"run": "agent"})));
    agent.call(REFUND, refund(1)).refused(409, "out_of_turn");
    gate.client("ops").approve_plan(&plan).plan_is("running");
    agent.call(REFUND, refund(2)).refused(409, "out_of_turn");
    assert_eq!(site.shop.connections(), 0);

    let first = agent.call(REFUND, refund(1)).succeeded();
    assert_eq!(first["replayed"], false);
    agent.call(REFUND, refund(1)).replays(&first);
    agent.call(REFUND, refund(3)).refused(409, "out_of_turn");
    agent.call(REFUND, refund(2)).succeeded();
    agent.call(REFUND, refund(3)).succeeded();
    agent.plan(&plan).plan_is("succeeded");
    assert_eq!(site.shop.delivered_calls(), plan.steps("id"));
}

fn an_sdk_with_fresh_keys_makes_the_steps_through_the_proxy(site: Site) {
    let gate = site.serve();
    let plan = gate
        .client("ops")
        .approve_plan(&submit(&gate, &refunds([1, 1, 2], json!({"run": "agent"}))));
    let send = |key: &str, amount: u64| {
        gate.client("support")
            .with("idempotency-key", key)
            .post("/proxy/shop/refunds", json!({"amount": amount}))
    };
    send("c", 2).refused(409, "out_of_turn");
    // The retry of a step is not taken for its identical successor.
    for (key, amount, delivery) in [("a", 1, 1), ("a", 1, 1), ("b", 1, 2), ("c", 2, 3), ("c", 2, 3)]
    {
        let answer = send(key, amount);
        assert_eq!(answer["delivery"], delivery, "{key}: {answer:?}");
    }
    send("d", 2).refused(428, "pending");
    assert_eq!(site.shop.delivered_calls(), plan.steps("id"));
}

#[test]
fn any_other_call_is_left_to_policy_unless_it_names_the_plan() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let plan =
        gate.client("ops").approve_plan(&submit(&gate, &refunds([1], json!({"run": "agent"}))));
    let named = |amount| json!({"tool": REFUND, "arguments": refund(amount), "plan": plan.id()});
    assert_eq!(agent.call(REFUND, refund(100)).held().get("plan"), None);
    agent.post("/v1/calls", named(101)).refused(409, "invalid_approval");
    agent
        .with("effectgate-plan", plan.id())
        .get("/proxy/shop/orders/7")
        .refused(409, "invalid_approval");
    gate.client("rival").post("/v1/calls", named(1)).refused(409, "invalid_approval");
    agent.post("/v1/calls", named(1)).succeeded();
    assert_eq!(amounts(&site), [1]);
}

#[test]
fn a_read_is_a_step_only_in_its_turn() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let mut request = refunds(1..=3, json!({"run": "agent"}));
    request["calls"][1] = json!({"tool": "shop_get_order", "arguments": {"id": "7"}});
    let plan = gate.client("ops").approve_plan(&submit(&gate, &request));
    let read = || agent.call("shop_get_order", json!({"id": "7"})).succeeded();
    assert_eq!(read().get("plan"), None);
    agent.call(REFUND, refund(1)).succeeded();
    agent.call(REFUND, refund(3)).refused(409, "out_of_turn");
    assert_eq!(read().id(), plan.steps("id")[1]);
    assert_eq!(read().get("plan"), None);
    agent.call(REFUND, refund(3)).succeeded();
    agent.plan(&plan).plan_is("succeeded");
    assert_eq!(site.shop.count(), 5);
}
