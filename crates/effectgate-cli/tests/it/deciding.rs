//! Who may do what, and who may see it.

use serde_json::{Value, json};

use crate::harness::{Client, Era, Mcp, REFUND, Site, refund};

const MISSING: &str = "call_00000000000000000000000000000000";

#[test]
fn with_no_policy_reads_flow_and_every_write_waits() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let read = agent.call("shop_get_order", json!({"id": "a/b"})).succeeded();
    assert_eq!(read["result"]["body"], json!({"delivery": 1}));
    agent.call("shop_delete_order", json!({"id": "o1"})).held();
    agent.call("shop_search_orders", json!({})).held();
    assert_eq!(site.shop.only_delivery().line, "GET /orders/a%2Fb");
}

#[test]
fn nothing_is_done_without_a_known_token() {
    let site = Site::new();
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    for stranger in [Client::anonymous(gate.address), gate.client("nobody")] {
        let over_mcp = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
        assert_eq!(stranger.post("/mcp", over_mcp).status, 401);
        for answer in [
            stranger.call("shop_get_order", json!({"id": "o1"})),
            stranger.preview(REFUND, refund(7)),
            stranger.show(held.id()),
            stranger.approve(&held),
            stranger.get("/v1/calls"),
            stranger.get("/v1/tools"),
        ] {
            answer.refused(401, "unauthenticated");
        }
    }
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn anothers_call_reads_exactly_like_a_missing_one() {
    let site = Site::new();
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    let attempts = |client: &Client, id: &str| {
        let naming = |key: &str| json!({"tool": REFUND, "arguments": refund(7), key: id});
        [
            client.show(id),
            client.act("approve", id, json!({"digest": held["approval"]["digest"]})),
            client.act("approve", id, json!({"digest": "wrong"})),
            client.act("reject", id, json!({})),
            client.act("cancel", id, json!({})),
            client.act("resolve", id, json!({"outcome": "happened"})),
            client.post("/v1/calls", naming("repeat_of")),
            client.post("/v1/calls", naming("approval_id")),
        ]
        .map(|answer| (answer.status, answer.message.body))
    };
    for name in ["trusted", "rival", "outsider"] {
        let stranger = gate.client(name);
        assert_eq!(attempts(&stranger, held.id()), attempts(&stranger, MISSING), "{name}");
        stranger.show(held.id()).refused(404, "not_found");
        assert_eq!(stranger.calls(), [] as [Value; 0], "{name}");
        assert_eq!(stranger.get("/v1/calls?agent=support")["calls"], json!([]), "{name}");
    }
    gate.client("ops").show(held.id()).held();
    assert_eq!((gate.client("ops").calls().len(), site.shop.connections()), (1, 0));
}

#[test]
fn one_agents_key_or_arguments_never_match_anothers_call() {
    let site =
        Site::with(json!({"agents": {"support": {"level": "high"}, "rival": {"level": "high"}}}));
    let gate = site.serve();
    let mut sent = Vec::new();
    for name in ["support", "trusted", "rival"] {
        let agent = gate.client(name);
        for call in [
            agent.call(REFUND, refund(7)),
            agent.with("idempotency-key", "k1").call(REFUND, refund(8)),
        ] {
            sent.push(call.succeeded().id().to_owned());
        }
    }
    assert_eq!(site.shop.delivered_calls(), sent);
}

#[test]
fn a_hidden_tool_reads_exactly_like_a_missing_one() {
    let site = Site::with(json!({
        "sources": {"shop": {"tenants": ["default"]}},
        "agents": {"trusted": {"tools": ["shop_get_*"]}},
    }));
    let gate = site.serve();
    for (name, visible) in [("trusted", &["shop_get_order"][..]), ("rival", &[])] {
        let agent = gate.client(name);
        let mut mcp = Mcp::http(&agent, Era::Modern);
        let mut attempts = |tool: &str| {
            let direct = mcp.request("tools/call", json!({"name": tool, "arguments": {}}));
            [
                agent.call(tool, refund(7)).refused(404, "unknown_tool").clone(),
                agent.call(tool, json!({"wrong": 1})).clone(),
                agent.preview(tool, refund(7)).clone(),
                agent.get(&format!("/v1/tools/{tool}")).clone(),
                json!([direct["result"], direct["error"]]),
                mcp.call("gate_call", json!({"tool": tool, "arguments": refund(7)})),
            ]
            .map(|answer| answer.to_string().replace(tool, "TOOL"))
        };
        assert_eq!(attempts(REFUND), attempts("shop_create_nothing"), "{name}");
        agent.call("shop:POST /refunds", refund(7)).refused(404, "unknown_tool");

        let listed = agent.get("/v1/tools");
        let listed: Vec<_> =
            listed["tools"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
        assert_eq!(listed, visible);
        let (own, offered): (Vec<_>, Vec<_>) =
            mcp.tool_names().into_iter().partition(|tool| tool.starts_with("gate_"));
        assert_eq!(offered, visible);
        assert!(
            ["gate_call", "gate_wait", "gate_cancel"]
                .iter()
                .all(|it| own.contains(&it.to_string()))
        );
    }
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn a_denial_beats_an_allowance_and_says_only_the_operators_message() {
    let site = Site::with(json!({"policy": [
        {"decision": "allow"},
        {"when": "args.body.amount > 31337", "decision": "deny", "message": "Ask finance."},
        {"when": "args.body.amount < 1337", "decision": "deny"},
    ]}));
    let gate = site.serve();
    let agent = gate.client("support");
    let explained = agent.call(REFUND, refund(50_000)).refused(403, "denied");
    assert_eq!(explained["error"]["message"], "Ask finance.");
    let unexplained = agent.call(REFUND, refund(7)).refused(403, "denied");
    for answer in [explained, unexplained, agent.preview(REFUND, refund(50_000))] {
        let said = answer.to_string().replace(&site.shop.url(), "");
        assert!(!["1337", "args.", "rule"].iter().any(|word| said.contains(word)), "{said}");
    }
    assert_eq!((agent.calls().len(), site.shop.connections()), (0, 0));
    agent.call(REFUND, refund(5000)).succeeded();
}

#[test]
fn a_rule_or_level_that_cannot_be_evaluated_denies() {
    let site = Site::with(json!({
        "sources": {"shop": {"tools": {"startTill": {"level": "args.absent ? 'low' : 'safe'"}}}},
        "policy": [{"tools": [REFUND], "when": "args.body.urgent", "decision": "ask"}],
    }));
    let gate = site.serve();
    let agent = gate.client("trusted");
    agent.call(REFUND, refund(7)).refused(403, "denied");
    agent.call("shop_start_till", json!({})).refused(403, "denied");
    assert_eq!(site.shop.connections(), 0);
    agent.call(REFUND, json!({"body": {"amount": 7, "urgent": false}})).succeeded();
}

#[test]
fn a_read_only_agent_cannot_write_whatever_allows_it() {
    let site = Site::with(json!({
        "agents": {"trusted": {"read_only": true}},
        "policy": [{"decision": "allow"}],
    }));
    let gate = site.serve();
    gate.client("trusted").call(REFUND, refund(7)).refused(403, "denied");
    gate.client("trusted").call("shop_get_order", json!({"id": "o1"})).succeeded();
    assert_eq!(site.shop.only_delivery().line, "GET /orders/o1");
}

#[test]
fn a_level_can_be_computed_from_the_arguments() {
    let level = "args.body.amount > 5000 ? 'high' : 'low'";
    let site = Site::with(json!({
        "sources": {"shop": {"tools": {"createRefund": {"level": level}}}},
        "agents": {"support": {"level": "low"}},
    }));
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(5001)).held();
    gate.client("support").call(REFUND, refund(5000)).succeeded();
    assert_eq!(site.shop.only_delivery().json(), json!({"amount": 5000}));
}

#[test]
fn the_more_specific_tools_entry_wins_key_by_key() {
    let site = Site::with(json!({"sources": {"shop": {"tools": {
        "startTill": {"always_ask": false},
        "*": {"level": "safe", "always_ask": true},
        "POST /till/*": {"level": "high"},
        "searchOrders": {"effect": "read", "always_ask": false},
    }}}}));
    let gate = site.serve();
    let (support, trusted) = (gate.client("support"), gate.client("trusted"));
    let traits = |tool| {
        let tool = support.get(&format!("/v1/tools/{tool}"));
        format!("{} {}", tool.text("/level"), tool.text("/effect"))
    };
    assert_eq!(
        [REFUND, "shop_start_till", "shop_search_orders"].map(traits),
        ["safe write", "high write", "safe read"]
    );
    trusted.call("shop_stop_till", json!({})).held();
    support.call("shop_start_till", json!({})).held();
    trusted.call("shop_start_till", json!({})).succeeded();
    assert_eq!(site.shop.only_delivery().line, "POST /till/start");
}

#[test]
fn the_rate_gate_refuses_one_agent_and_says_when_to_come_back() {
    let site = Site::with(json!({"agents": {"trusted": {"rate": "3/h"}}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    for amount in 1..=3 {
        agent.call(REFUND, refund(amount)).succeeded();
    }
    let refusal = agent.call(REFUND, refund(4)).refused(429, "rate_limited");
    let seconds = refusal["error"]["retry_after"].as_u64().unwrap();
    assert!((3000..=3600).contains(&seconds), "{seconds}");
    assert_eq!(refusal["error"]["retryable"], true);
    assert_eq!(refusal.message.header("retry-after"), Some(seconds.to_string().as_str()));
    assert_eq!(site.shop.count(), 3);
    gate.client("support").call("shop_get_order", json!({"id": "o1"})).succeeded();
}
