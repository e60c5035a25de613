//! Unknown outcomes that settle themselves, and those that must not.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Answer, Client, Message, REFUND, Reply, Site, eventually, refund};

/// A shop whose refunds are stamped and can be listed, and which loses the reply to every write.
fn shop() -> Site {
    let parameter = |name, place| json!({"name": name, "in": place, "schema": {"type": "string"}});
    let body = |it| json!({"content": {"application/json": {"schema": {"properties": it}}}});
    let mut site = Site::new();
    site.describe(json!({
        "/refunds": {
            "get": {"operationId": "listRefunds", "parameters": [parameter("after", "query")]},
            "post": {
                "operationId": "createRefund",
                "requestBody": body(json!({"amount": {"type": "integer"}, "reference": {"type": "string"}})),
            },
        },
        "/orders/{id}": {
            "parameters": [parameter("id", "path")],
            "get": {"operationId": "getOrder"},
            "delete": {"operationId": "deleteOrder"},
            "put": {"operationId": "putOrder", "requestBody": body(json!({"note": {"type": "string"}}))},
        },
    }));
    site.edit_source(json!({"tools": {"createRefund": {"stamp": "body.reference", "reconcile": {
        "tool": "listRefunds",
        "happened": "result.body.data.exists(r, r.reference == call.id)",
        "absent": "!result.body.has_more && !result.body.data.exists(r, r.reference == call.id)",
        "result": "result.body.data.filter(r, r.reference == call.id)[0]",
    }}}}));
    answer_reads(&site, |_| Reply::json(503, json!({})));
    site
}

fn edit_lookup(site: &mut Site, patch: Value) {
    site.edit_source(json!({"tools": {"createRefund": {"reconcile": patch}}}));
}

/// Makes absence count a few seconds after the call, and gives the least that must pass.
fn hasten_absence(site: &mut Site) -> Duration {
    site.edit(json!({"lease": "2s", "sources": {"shop": {"timeout": "2s"}}}));
    edit_lookup(site, json!({"absent_after": "2s"}));
    Duration::from_secs(4)
}

fn is_read(request: &Message) -> bool {
    request.line.starts_with("GET ")
}

fn answer_reads(site: &Site, answer: impl Fn(&Message) -> Reply + Send + Sync + 'static) {
    site.shop.script(move |it| if is_read(it) { answer(it) } else { Reply::hang_up() });
}

fn page(references: &[&str], has_more: bool) -> Value {
    let data: Vec<_> = references.iter().map(|it| json!({"reference": it})).collect();
    json!({"data": data, "has_more": has_more})
}

fn reveal(site: &Site, id: &str) {
    let reply = Reply::json(200, page(&["another", id], false));
    answer_reads(site, move |_| reply.clone());
}

fn writes(site: &Site) -> Vec<Message> {
    site.shop.deliveries().into_iter().filter(|it| !is_read(it)).collect()
}

fn reads(site: &Site, path: &str) -> usize {
    site.shop.deliveries().iter().filter(|it| it.line == format!("GET {path}")).count()
}

/// One call's lookups never overlap, so all but the last of these have been judged.
#[track_caller]
fn await_reads(site: &Site, path: &str, count: usize) {
    eventually("a lookup", || (reads(site, path) >= count).then_some(()));
}

#[track_caller]
fn lose_refund(agent: &Client) -> Answer {
    agent.call(REFUND, refund(7)).is("unknown", "sent_outcome_unknown")
}

#[track_caller]
fn settled(client: &Client, id: &str, state: &str, evidence: &str) -> Answer {
    let call = client.await_state(id, state);
    assert_eq!(
        (call.text("/resolution/evidence"), call.text("/resolution/by")),
        (evidence, "gate")
    );
    call
}

#[test]
fn a_lost_reply_is_settled_by_a_lookup_and_the_waiter_gets_the_result() {
    let site = shop();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let lost = lose_refund(&agent);
    // It asks for longer than the client will wait, so only being woken gets it an answer.
    let waiter = agent.begin("GET", &format!("/v1/calls/{}?wait=600", lost.id()), "").unwrap();
    reveal(&site, lost.id());

    let woken = waiter.answer().unwrap();
    assert_eq!(woken["state"], "succeeded", "{woken:?}");
    assert_eq!(woken["result"]["body"], json!({"reference": lost.id()}));
    settled(&agent, lost.id(), "succeeded", "lookup");
    assert_eq!(agent.call(REFUND, refund(7)).replays(&lost)["result"], woken["result"]);
    gate.stop();
    assert_eq!(writes(&site).len(), 1);
}

#[test]
fn the_stamp_is_the_gates_alone_and_a_retry_still_matches() {
    let site = shop();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let tool = agent.get(&format!("/v1/tools/{REFUND}")).to_string();
    assert!(tool.contains("amount") && !tool.contains("reference"), "{tool}");
    let own = json!({"body": {"amount": 7, "reference": "mine"}});
    assert_eq!(agent.call(REFUND, own)["error"]["code"], "invalid_arguments");

    let lost = lose_refund(&agent);
    agent.call(REFUND, refund(7)).replays(&lost);
    gate.stop();
    let sent: Vec<_> = writes(&site).iter().map(Message::json).collect();
    assert_eq!(sent, [json!({"amount": 7, "reference": lost.id()})]);
}

/// `reply` is given to every lookup, until well after absence would have counted.
#[track_caller]
fn stays_unknown(reply: Reply) {
    let mut site = shop();
    hasten_absence(&mut site);
    answer_reads(&site, move |_| reply.clone());
    let gate = site.serve();
    let agent = gate.client("trusted");
    let lost = lose_refund(&agent);
    await_reads(&site, "/refunds", 4);
    agent.show(lost.id()).is("unknown", "sent_outcome_unknown");
    gate.stop();
    assert_eq!(writes(&site).len(), 1);
}

#[test]
fn a_lookup_that_is_refused_or_fails_or_sees_only_a_first_page_settles_nothing() {
    std::thread::scope(|scope| {
        for (status, has_more) in [(401, false), (503, false), (200, true)] {
            scope.spawn(move || stays_unknown(Reply::json(status, page(&["another"], has_more))));
        }
    });
}

#[test]
fn a_lookup_follows_pages() {
    let mut site = shop();
    let next = json!({"after": "result.body.data[0].reference"});
    edit_lookup(
        &mut site,
        json!({"next_page": {"when": "result.body.has_more", "arguments": next}}),
    );
    let gate = site.serve();
    let agent = gate.client("trusted");
    let lost = lose_refund(&agent);
    let id = lost.id().to_owned();
    answer_reads(&site, move |request| match request.line.as_str() {
        "GET /refunds" => Reply::json(200, page(&["a"], true)),
        "GET /refunds?after=a" => Reply::json(200, page(&["b"], true)),
        _ => Reply::json(200, page(&[&id], false)),
    });
    settled(&agent, lost.id(), "succeeded", "lookup");
    assert_eq!((reads(&site, "/refunds?after=b"), writes(&site).len()), (1, 1));
}

#[test]
fn a_call_that_was_in_flight_at_a_kill_is_looked_up_after_the_restart() {
    let mut site = shop();
    site.edit(json!({"lease": "2s"}));
    let stall = site.shop.stall();
    let gate = site.serve();
    let _waiting = gate.client("trusted").begin_call(REFUND, refund(7)).unwrap();
    site.shop.await_count(1);
    gate.kill();
    stall.open();

    let id = site.shop.delivered_calls().remove(0);
    reveal(&site, &id);
    let gate = site.serve();
    settled(&gate.client("trusted"), &id, "succeeded", "lookup");
    gate.stop();
    assert_eq!(writes(&site).len(), 1);
}

#[test]
fn lookups_go_on_after_a_kill_though_the_policy_now_denies_both_tools() {
    let mut site = shop();
    let gate = site.serve();
    let lost = lose_refund(&gate.client("trusted"));
    await_reads(&site, "/refunds", 1);
    gate.kill();

    site.edit(json!({"policy": [{"tools": ["shop_*"], "decision": "deny"}]}));
    reveal(&site, lost.id());
    let gate = site.serve();
    let agent = gate.client("trusted");
    assert_eq!(agent.call(REFUND, refund(8))["error"]["code"], "denied");
    settled(&agent, lost.id(), "succeeded", "lookup");
    gate.stop();
    assert_eq!(writes(&site).len(), 1);
}

#[test]
fn lookups_go_on_once_the_approval_has_expired() {
    let mut site = shop();
    site.edit(json!({"approval_ttl": "6s"}));
    let gate = site.serve();
    let agent = gate.client("support");
    let held = agent.call(REFUND, refund(7)).held();
    gate.client("ops").approve(&held);
    agent.await_state(held.id(), "unknown");
    let younger = agent.call(REFUND, refund(8));
    agent.await_state(younger.id(), "expired");

    reveal(&site, held.id());
    settled(&agent, held.id(), "succeeded", "lookup");
    gate.stop();
    assert_eq!(writes(&site).len(), 1);
}

#[test]
fn absence_counts_only_late_and_the_next_try_asks_and_reuses_the_key_and_the_stamp() {
    let mut site = shop();
    let least = hasten_absence(&mut site);
    answer_reads(&site, |_| Reply::json(200, page(&[], false)));
    let gate = site.serve();
    let (agent, start) = (gate.client("trusted"), Instant::now());
    let lost = lose_refund(&agent);
    settled(&agent, lost.id(), "failed", "absence");
    assert!(start.elapsed() >= least);

    let next = agent.call(REFUND, refund(7)).held();
    assert_ne!(next.id(), lost.id());
    assert_eq!(writes(&site).len(), 1);
    // Its reply is lost too, and it is found by the first one's stamp.
    reveal(&site, lost.id());
    gate.client("ops").approve(&next);
    settled(&agent, next.id(), "succeeded", "lookup");
    gate.stop();
    let sent = writes(&site);
    assert_eq!(sent.len(), 2);
    for write in sent {
        assert_eq!(write.header("idempotency-key"), Some(lost.id()));
        assert_eq!(write.json()["reference"], lost.id());
    }
}

/// Has the agent read these orders as they are before its writes.
fn read_orders(site: &Site, agent: &Client, ids: &[&str]) {
    answer_reads(site, |_| Reply::json(200, json!({"note": "old"})));
    for id in ids {
        agent.call("shop_get_order", json!({"id": id})).succeeded();
    }
}

fn delete_order(agent: &Client, id: &str) -> Answer {
    agent.call("shop_delete_order", json!({"id": id}))
}

fn put_order(agent: &Client, id: &str) -> Answer {
    agent.call("shop_put_order", json!({"id": id, "body": {"note": "new"}}))
}

#[test]
fn a_delete_or_a_put_is_settled_only_by_the_state_that_it_was_to_bring_about() {
    let site = shop();
    let gate = site.serve();
    let agent = gate.client("trusted");
    read_orders(&site, &agent, &["gone", "changed", "there", "same"]);
    answer_reads(&site, |request| match request.line.as_str() {
        "GET /orders/gone" => Reply::json(404, json!({})),
        "GET /orders/changed" => Reply::json(200, json!({"id": "changed", "note": "new"})),
        _ => Reply::json(200, json!({"note": "old"})),
    });
    let done = [delete_order(&agent, "gone"), put_order(&agent, "changed")];
    let open = [("there", delete_order(&agent, "there")), ("same", put_order(&agent, "same"))];
    for call in done {
        let call = settled(&agent, call.id(), "succeeded", "state_observed");
        assert!(call.text("/resolution/reason").starts_with("state observed"), "{call:?}");
    }
    for (order, call) in open {
        await_reads(&site, &format!("/orders/{order}"), 3);
        agent.show(call.id()).is("unknown", "sent_outcome_unknown");
    }
    gate.stop();
    assert_eq!(writes(&site).len(), 4);
}

#[test]
fn no_read_is_sent_where_reconcile_is_off() {
    let mut site = shop();
    site.edit_source(json!({"tools": {"deleteOrder": {"reconcile": "off"}}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    read_orders(&site, &agent, &["off", "younger"]);
    answer_reads(&site, |_| Reply::json(404, json!({})));
    let lost = delete_order(&agent, "off");
    // By the second lookup of a younger call, its turn has come and gone.
    put_order(&agent, "younger");
    await_reads(&site, "/orders/younger", 3);
    agent.show(lost.id()).is("unknown", "sent_outcome_unknown");
    gate.stop();
    assert_eq!(reads(&site, "/orders/off"), 1, "only the agent's own");
}

#[test]
fn a_lookup_that_names_a_write_is_a_configuration_error() {
    let mut site = shop();
    edit_lookup(&mut site, json!({"tool": "deleteOrder"}));
    let run = site.cli("tools").exits(2);
    assert!(run.stderr.contains("a lookup must only observe"), "{run:#?}");
}
