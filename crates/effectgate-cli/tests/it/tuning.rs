//! What the operator says of single tools: their arguments, their effect and their replies.

use serde_json::{Value, json};

use crate::harness::{Era, Mcp, REFUND, Reply, Site, refund, text};

const NOTE: &str = "booked-by-the-gate";

fn tuned(tools: Value) -> Site {
    Site::with(json!({"sources": {"shop": {"tools": tools}}}))
}

fn with_fixed_note() -> Site {
    tuned(json!({"createRefund": {"fixed": {"body.note": NOTE}}}))
}

#[test]
fn a_fixed_argument_is_hidden_from_the_agent_and_refused_from_it() {
    let site = with_fixed_note();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let listing = Mcp::http(&agent, Era::Modern).request("tools/list", json!({}));
    for shown in [agent.get(&format!("/v1/tools/{REFUND}")).to_string(), listing.to_string()] {
        assert!(shown.contains(r#""urgent""#), "{shown}");
        assert!(!shown.contains(r#""note""#) && !shown.contains(NOTE), "{shown}");
    }

    let as_text = json!({"amount": 7, "note": "mine"}).to_string();
    for body in
        [json!({"amount": 7, "note": "mine"}), json!({"amount": 7, "note": NOTE}), as_text.into()]
    {
        agent.call(REFUND, json!({"body": body})).refused(422, "invalid_arguments").saying("note");
    }
    agent.call(REFUND, refund(7)).succeeded();
    assert_eq!(site.shop.only_delivery().json(), json!({"amount": 7, "note": NOTE}));
}

#[test]
fn a_fixed_parameter_goes_to_the_tools_that_have_it_and_the_specific_entry_wins() {
    let site =
        tuned(json!({"*": {"fixed": {"id": "any"}}, "deleteOrder": {"fixed": {"id": "old"}}}));
    for tool in ["shop_get_order", "shop_delete_order", "shop_start_till"] {
        site.cli(&format!("--agent trusted call {tool}")).exits(0);
    }
    let lines: Vec<_> = site.shop.deliveries().into_iter().map(|it| it.line).collect();
    assert_eq!(lines, ["GET /orders/any", "DELETE /orders/old", "POST /till/start"]);
}

#[test]
fn policy_and_the_approver_see_a_fixed_argument_and_it_survives_the_hold() {
    let mut site = with_fixed_note();
    site.edit(
        json!({"policy": [{"when": format!("args.body.note == '{NOTE}'"), "decision": "ask"}]}),
    );
    let gate = site.serve();
    let held = gate.client("trusted").call(REFUND, refund(7)).held();
    assert!(!held.to_string().contains(NOTE), "{}", *held);
    assert_eq!(gate.client("ops").show(held.id())["arguments"]["body"]["note"], NOTE);
    gate.kill();

    // A new revision checks the held call again, with the fixed value among its stored arguments.
    site.edit(json!({"agents": {"rival": null}}));
    let gate = site.serve();
    gate.client("ops").approve(&held);
    gate.client("trusted").outcome(held.id()).succeeded();
    assert_eq!(site.shop.only_delivery().json(), json!({"amount": 7, "note": NOTE}));
}

#[test]
fn a_new_fixed_value_cancels_a_held_call() {
    let mut site = with_fixed_note();
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    site.edit_source(json!({"tools": {"createRefund": {"fixed": {"body.note": "another"}}}}));
    gate.process.signal("HUP");
    gate.client("ops").await_state(held.id(), "cancelled").is("cancelled", "not_sent");
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn a_slip_in_a_tools_entry_stops_the_start() {
    for (entry, words) in [
        (json!({"fixed": {"note": "x"}}), "body.NAME"),
        (json!({"failed_when": "reslt.status == 200"}), "reslt"),
        (json!({"response": {"suppress": ["secret"]}}), "JSONPath"),
        (json!({"next": [{"tool": "getOrdr"}]}), "`getOrder`"),
    ] {
        let run = tuned(json!({"createRefund": entry})).cli("tools").exits(2);
        assert!(run.stderr.contains(words), "{run:#?}");
    }
}

#[test]
fn effect_makes_a_read_of_a_post_and_a_write_of_a_get() {
    let site = tuned(json!({"searchOrders": {"effect": "read"}, "getOrder": {"effect": "write"}}));
    let gate = site.serve();
    let agent = gate.client("support");
    let as_read = |tool, arguments| {
        agent.post("/v1/calls", json!({"tool": tool, "arguments": arguments, "read_only": true}))
    };
    for delivery in [1, 2] {
        let search = as_read("shop_search_orders", json!({})).succeeded();
        assert_eq!(search["result"]["body"]["delivery"], delivery);
    }

    let order = json!({"id": "o1"});
    as_read("shop_get_order", order.clone()).refused(403, "denied");
    let held = agent.call("shop_get_order", order).held();
    gate.client("ops").approve(&held);
    agent.outcome(held.id()).succeeded();
    assert_eq!(site.shop.delivered_calls(), ["none", "none", held.id()]);
}

#[test]
fn a_200_under_failed_when_fails_and_the_next_try_is_a_new_call() {
    let site = tuned(json!({"*": {"failed_when": "has(result.body.ok) && !result.body.ok"}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    site.shop.always(Reply::json(200, json!({"ok": false, "error": "no_funds"})));
    let failed = agent.call(REFUND, refund(7)).is("failed", "response_received");
    assert_eq!(failed["result"]["body"]["error"], "no_funds");
    agent.call("shop_get_order", json!({"id": "o1"})).is("failed", "response_received");

    // The condition cannot be evaluated on text, so it does not hold.
    site.shop.always(Reply::bytes(200, "text/plain", "done"));
    let next = agent.call(REFUND, refund(7)).succeeded();
    agent.call(REFUND, refund(7)).replays(&next);
    assert_ne!(failed.id(), next.id());
    assert_eq!(site.shop.delivered_calls(), [failed.id(), "none", next.id()]);
}

#[test]
fn a_reply_under_unknown_when_is_never_sent_again() {
    let site = tuned(json!({"createRefund": {
        "failed_when": "!result.body.ok",
        "unknown_when": "result.body.error == 'timeout'",
    }}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    for (sent, status) in [(1, 200), (2, 400)] {
        site.shop.always(Reply::json(status, json!({"ok": false, "error": "timeout"})));
        let arguments = refund(status.into());
        let call = agent.call(REFUND, arguments.clone()).is("unknown", "response_received");
        agent.call(REFUND, arguments).replays(&call).is("unknown", "response_received");
        assert_eq!(site.shop.count(), sent);
    }
}

#[test]
fn a_suppressed_field_is_in_no_reply_and_not_in_the_database() {
    const SECRET: &str = "canary-7f3a9c";
    let site = tuned(json!({"*": {
        "response": {"suppress": ["$.keys[*].secret"]},
        "next": [{"tool": "getOrder", "arguments": {"id": "result.body.keys[0].secret"}}],
    }}));
    let key = json!({"name": "kept-in-view", "secret": SECRET});
    let body = json!({"keys": [key, key]});
    site.shop.always(Reply::json(200, body.clone()));
    let gate = site.serve();
    let agent = gate.client("trusted");

    let write = agent.call(REFUND, refund(7)).succeeded();
    assert_eq!(write["result"]["body"]["keys"][1]["name"], "kept-in-view");
    // A read with a further page is stored too.
    let read = json!({"tool": "shop_get_order", "arguments": {"id": "o1"}, "limit": 1});
    let mut seen = vec![
        write.to_string(),
        agent.get(&format!("/v1/calls/{}?fields=keys.secret", write.id())).to_string(),
        gate.client("ops").show(write.id()).to_string(),
        text(&Mcp::http(&agent, Era::Modern).call("gate_read", read)),
    ];
    site.shop.always(Reply::json(422, body));
    seen.push(agent.call(REFUND, refund(8)).is("failed", "response_received").to_string());
    site.shop.always(Reply::bytes(200, "text/plain", format!("secret={SECRET}")));
    seen.push(agent.call(REFUND, refund(9)).succeeded().to_string());

    seen.push(gate.stop().screen());
    assert_eq!(seen.iter().find(|text| text.contains(SECRET)), None);
    assert_eq!([write.id(), SECRET].map(|text| site.data().contains(text)), [true, false]);
}
