//! Recording a source, and replaying it without the service.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Answer, REFUND, Reply, Server, Site, Upstream, eventually, refund};

const FILE: &str = "shop.cassette.json";
const KEY: &str = "the-shops-own-key";
const ISSUED: &str = "shown-only-once";
const EVENTS: &str = "data: {\"text\":\"Hi\"}\n\ndata: [DONE]\n\n";

fn site(shop: Upstream, mode: &str) -> Site {
    let body = |it| json!({"content": {"application/json": {"schema": {"properties": it}}}});
    let text = json!({"type": "string"});
    let mut site = Site::before(shop);
    site.describe(json!({
        "/refunds": {
            "get": {"operationId": "listRefunds"},
            "post": {"operationId": "createRefund", "requestBody": body(json!({"amount": {"type": "integer"}, "reference": text}))},
        },
        "/chat": {"post": {"operationId": "chat"}},
        "/count": {"get": {"operationId": "count"}},
        "/keys": {"post": {"operationId": "createKey"}},
        "/hooks": {"post": {"operationId": "createHook", "requestBody": body(json!({"secret": text}))}},
    }));
    site.edit_source(json!({
        "auth": {"bearer": {"env": "SHOP_KEY"}},
        "cassette": {"file": FILE, "mode": mode},
        "tools": {
            "createKey": {"response": {"capture": ["$.secret"]}},
            "createHook": {"secret_arguments": ["body.secret"]},
            "createRefund": {"stamp": "body.reference", "reconcile": {
                "tool": "listRefunds",
                "happened": "result.body.reference == call.id",
                "result": "result.body.amount",
            }},
        },
    }));
    site
}

/// Its shop loses the reply to a refund of 13.
fn recorder() -> Site {
    let mut site = site(Upstream::up(), "record");
    site.set_env("SHOP_KEY", KEY);
    let (last, count, own) = (Mutex::new(Value::Null), AtomicUsize::new(0), site.shop.url());
    site.shop.script(move |request| {
        let reply = match &*request.line {
            "POST /refunds" if request.json()["amount"] == 13 => {
                *last.lock() = request.json();
                Reply::hang_up()
            }
            "GET /refunds" => Reply::json(200, last.lock().clone()),
            "GET /count" => Reply::json(200, json!(count.fetch_add(1, SeqCst))),
            "POST /chat" => Reply::events(EVENTS),
            "POST /keys" => Reply::json(201, json!({"secret": ISSUED})),
            _ => Reply::json(
                201,
                json!({"got": request.json(), "by": request.header("authorization")}),
            ),
        };
        reply.header("x-request-id", &own).header("x-ratelimit-remaining", &own[17..])
    });
    site
}

/// An installation that has only the file: no service, no credential and no data.
fn player(recorded: &Site) -> Site {
    let site = site(Upstream::down(), "replay");
    site.write(FILE, &recorded.read(FILE));
    site
}

fn scenario(gate: &Server) {
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    let held = gate.client("support").call(REFUND, refund(7)).held();
    ops.approve(&held);
    let echo = json!({"got": {"amount": 7, "reference": held.id()}, "by": "Bearer [redacted]"});
    assert_eq!(ops.outcome(held.id()).succeeded()["result"]["body"], echo);

    let chat = agent.post("/v1/calls", json!({"tool": "shop_chat", "idempotency_key": "chat"}));
    assert_eq!(chat["result"]["stream"], json!({"events": 2, "end": "complete"}));
    assert_eq!(
        agent.with("idempotency-key", "chat").post("/proxy/shop/chat", "").message.body,
        EVENTS
    );

    let key = agent.call("shop_create_key", json!({})).succeeded();
    assert!(key.text("/result/body/secret").starts_with("secretref_"));
    let hook = agent.call("shop_create_hook", json!({"body": key["result"]["body"]})).succeeded();
    assert_eq!(hook["result"]["body"]["got"]["secret"], "[redacted]");

    let lost = agent.call(REFUND, refund(13)).is("unknown", "sent_outcome_unknown");
    let found = agent.await_state(lost.id(), "succeeded");
    assert_eq!(
        (found.text("/resolution/evidence"), &found["result"]["body"]),
        ("lookup", &json!(13))
    );
}

fn record(site: &Site, calls: impl FnOnce(&Server)) -> String {
    let gate = site.serve();
    calls(&gate);
    gate.stop();
    site.read(FILE)
}

fn count(gate: &Server) -> Value {
    gate.client("trusted").call("shop_count", json!({})).succeeded()["result"]["body"].clone()
}

#[track_caller]
fn missed(call: Answer, cause: &str) -> Answer {
    assert_eq!(call.text("/error/code"), "not_recorded");
    call.is("failed", "not_sent").saying(cause)
}

#[test]
fn the_same_exchanges_give_the_same_bytes_and_no_secret() {
    let (first, second) = (recorder(), recorder());
    let text = record(&first, scenario);
    assert_eq!(record(&second, scenario), text);
    assert!(![KEY, ISSUED, "127.0.0.1"].iter().any(|it| text.contains(it)), "{text}");
    assert!(
        ["call_THIS", "secretref_CAPTURED", "\"lost\""].iter().all(|it| text.contains(it)),
        "{text}"
    );

    let over_it = recorder();
    over_it.write(FILE, &text);
    assert_eq!(record(&over_it, scenario), text);
}

#[test]
fn a_replay_needs_neither_the_service_nor_its_credential() {
    let recorded = recorder();
    let text = record(&recorded, scenario);
    let site = player(&recorded);
    assert_eq!(record(&site, scenario), text);
}

#[test]
fn identical_reads_get_their_replies_in_order_and_then_the_last() {
    let recorded = recorder();
    record(&recorded, |gate| assert_eq!([count(gate), count(gate)], [0, 1]));
    // A later recording keeps what it does not make again.
    record(&recorded, |gate| drop(gate.client("trusted").call(REFUND, refund(7))));
    let site = player(&recorded);
    let gate = site.serve();
    assert_eq!([(); 3].map(|()| count(&gate)), [0, 1, 1]);
    gate.process.signal("HUP");
    eventually("a fresh start", || (count(&gate) == 0).then_some(()));
}

#[test]
fn a_miss_says_why_and_never_reaches_the_service() {
    let mut site = recorder();
    record(&site, |gate| {
        count(gate);
        gate.client("rival").call("shop_list_refunds", json!({})).succeeded();
        gate.client("trusted")
            .with("idempotency-key", "recorded")
            .call(REFUND, refund(7))
            .succeeded();
    });
    let connections = site.shop.connections();
    let tools = json!({"count": {"response": {"suppress": ["$.email"]}}});
    site.edit_source(json!({"cassette": {"mode": "replay"}, "tools": tools}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    let keyed = |key| agent.with("idempotency-key", key).call(REFUND, refund(7));
    missed(agent.call(REFUND, refund(8)), "nearest").saying(r#""amount":7"#);
    missed(agent.call("shop_list_refunds", json!({})), "no request");
    keyed("one").succeeded();
    missed(keyed("two"), "more often");
    missed(agent.call("shop_count", json!({})), "response policy has changed");

    let held = gate.client("support").call(REFUND, refund(9)).held();
    ops.approve(&held);
    missed(ops.outcome(held.id()), "nearest");
    assert_eq!(site.shop.connections(), connections);
}

#[test]
fn a_call_that_was_held_in_a_replay_is_never_sent_for_real() {
    let mut site = recorder();
    site.write(FILE, "");
    site.edit_source(json!({"cassette": {"mode": "replay"}}));
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    site.edit_source(json!({"cassette": {"mode": "record"}}));
    gate.process.signal("HUP");
    gate.client("ops").await_state(held.id(), "cancelled");
    assert_eq!(site.shop.connections(), 0);
}
