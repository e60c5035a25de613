//! Whose call an identical request gets: across sessions and reconnects, and after the state has changed.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{
    Answer, Client, Era, REFUND, Reply, Site, merge, meta, on_both_databases, refund,
};

on_both_databases!(
    a_session_is_not_given_another_sessions_success,
    a_session_does_not_share_the_approval_of_another,
    cancelling_one_sessions_turn_leaves_the_others_call,
    a_key_holds_across_sessions_and_reconnects,
    a_retry_without_a_key_finds_its_call_after_a_reconnect,
    no_session_or_reconnect_gets_round_an_unknown_write,
    no_session_or_reconnect_gets_round_an_open_or_a_rejected_write,
    closing_a_reopened_issue_is_no_success_unless_it_is_sent,
    closing_a_reopened_issue_asks_again_if_the_first_close_did,
);

const UPDATE_ISSUE: &str = "shop_update_issue";

/// Asks for the one refund that these tests repeat, in the first turn of `session`.
fn refund_in(agent: &Client, session: &str, more: Value) -> Answer {
    let mut request =
        json!({"tool": REFUND, "arguments": refund(700), "session": session, "turn": "1"});
    merge(&mut request, more);
    agent.post("/v1/calls", request)
}

/// Asks for that refund on a new MCP connection, which has a new process too. Gives the tool's result.
fn refund_after_reconnect(site: &Site, agent: &str, key: Option<&str>) -> Value {
    let meta = key.map_or(json!({}), |key| json!({"dev.effectgate/idempotency_key": key}));
    let request = json!({"name": REFUND, "arguments": refund(700), "_meta": meta});
    site.mcp(agent, Era::Legacy).request("tools/call", request)["result"].take()
}

fn cancel_turn(agent: &Client, session: &str) -> Vec<Value> {
    let cancelled = agent.post("/v1/calls/cancel", json!({"session": session, "turn": "1"}));
    cancelled["calls"].as_array().unwrap().iter().map(|call| call["id"].clone()).collect()
}

#[track_caller]
fn assert_is_duplicate(answer: Answer, of: &Answer) {
    assert_eq!(answer.refused(409, "possible_duplicate").text("/error/call_id"), of.id());
}

fn a_session_is_not_given_another_sessions_success(site: Site) {
    let gate = site.serve();
    let agent = gate.client("trusted");
    let first = refund_in(&agent, "ann", json!({})).succeeded();
    assert_is_duplicate(refund_in(&agent, "bob", json!({})), &first);
    refund_in(&agent, "ann", json!({})).replays(&first);
    assert_eq!(site.shop.count(), 1);

    let second = refund_in(&agent, "bob", json!({"repeat_of": first.id()})).succeeded();
    refund_in(&agent, "bob", json!({})).replays(&second);
    // The first session may be told of its own call or refused, but never of the second's.
    assert_ne!(refund_in(&agent, "ann", json!({}))["id"], second.id());
    assert_eq!(site.shop.delivered_calls(), [first.id(), second.id()]);
}

fn a_session_does_not_share_the_approval_of_another(site: Site) {
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let held = refund_in(&agent, "ann", json!({})).held();
    assert_is_duplicate(refund_in(&agent, "bob", json!({})), &held);
    assert!(cancel_turn(&agent, "bob").is_empty());

    ops.approve(&held);
    ops.outcome(held.id()).succeeded();
    assert_is_duplicate(refund_in(&agent, "bob", json!({})), &held);
    refund_in(&agent, "ann", json!({})).succeeded().replays(&held);
    assert_eq!(site.shop.delivered_calls(), [held.id()]);
}

fn cancelling_one_sessions_turn_leaves_the_others_call(site: Site) {
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let first = refund_in(&agent, "ann", json!({})).held();
    let second = refund_in(&agent, "bob", json!({"repeat_of": first.id()})).held();
    // Each waits for its call by asking again.
    refund_in(&agent, "ann", json!({})).replays(&first);
    refund_in(&agent, "bob", json!({})).replays(&second);

    assert_eq!(cancel_turn(&agent, "ann"), [first.id()]);
    ops.approve(&ops.show(second.id()).held());
    ops.outcome(second.id()).succeeded();
    assert_eq!(site.shop.delivered_calls(), [second.id()]);
}

fn a_key_holds_across_sessions_and_reconnects(site: Site) {
    let gate = site.serve();
    let (agent, key) = (gate.client("trusted"), json!({"idempotency_key": "invoice-7"}));
    let first = refund_in(&agent, "ann", key.clone()).succeeded();
    refund_in(&agent, "bob", key).succeeded().replays(&first);
    let again = refund_after_reconnect(&site, "trusted", Some("invoice-7"));
    assert_eq!(meta(&again)["id"], first.id());
    assert_eq!(site.shop.count(), 1);
}

fn a_retry_without_a_key_finds_its_call_after_a_reconnect(site: Site) {
    let gate = site.serve();
    let ops = gate.client("ops");
    let ask = || meta(&refund_after_reconnect(&site, "support", None)).clone();
    let held = ops.show(ask()["id"].as_str().unwrap()).held();
    assert_eq!(ask()["id"], held.id());

    ops.approve(&held);
    ops.outcome(held.id()).succeeded();
    let paid = ask();
    assert_eq!((&paid["id"], &paid["state"]), (&json!(held.id()), &json!("succeeded")));
    assert_eq!(site.shop.count(), 1);
}

/// Asks for the refund from other sessions, with each of `keys`, and after a reconnect. None may succeed.
fn try_elsewhere(site: &Site, agent: &Client, name: &str, keys: &[Option<&str>]) {
    for (session, key) in ["bob", "cat"].into_iter().zip(keys) {
        let answer = refund_in(agent, session, json!({"idempotency_key": key}));
        let is_stopped =
            answer["state"] == "pending" || answer["error"]["code"] == "possible_duplicate";
        assert!(is_stopped, "{answer:?}");
        cancel_turn(agent, session);
    }
    let result = refund_after_reconnect(site, name, None);
    assert_eq!(result["isError"], true, "{result}");
}

fn no_session_or_reconnect_gets_round_an_unknown_write(site: Site) {
    site.shop.always(Reply::hang_up());
    let gate = site.serve();
    let agent = gate.client("trusted");
    let lost = refund_in(&agent, "ann", json!({})).is("unknown", "sent_outcome_unknown");
    try_elsewhere(&site, &agent, "trusted", &[None, Some("new")]);
    refund_in(&agent, "ann", json!({})).replays(&lost);
    assert_eq!(site.shop.count(), 1);
}

fn no_session_or_reconnect_gets_round_an_open_or_a_rejected_write(mut site: Site) {
    let gate = site.serve();
    let held = refund_in(&gate.client("support"), "ann", json!({})).held();
    // From here on, nothing but that call keeps a refund from being sent.
    site.edit(json!({"agents": {"support": {"level": "high"}}}));
    let gate = site.revise(gate);
    let agent = gate.client("support");
    // Beside a call that is merely open, a new key would be a new intent.
    try_elsewhere(&site, &agent, "support", &[None]);
    assert_eq!(site.shop.count(), 0);

    gate.client("ops").act("reject", held.id(), json!({})).is("rejected", "not_sent");
    try_elsewhere(&site, &agent, "support", &[None, Some("new")]);
    assert_eq!(site.shop.count(), 0);
    agent.call(REFUND, refund(1)).succeeded();
}

/// Makes the shop a tracker with one open issue, and gives that issue's state.
fn track_an_issue(site: &Site) -> Arc<Mutex<Value>> {
    let body = json!({"content": {"application/json": {"schema": {"type": "object"}}}});
    site.describe(
        json!({"/issue": {"patch": {"operationId": "updateIssue", "requestBody": body}}}),
    );
    let state = Arc::new(Mutex::new(json!("open")));
    let stored = Arc::clone(&state);
    site.shop.script(move |request| {
        *stored.lock() = request.json()["state"].take();
        Reply::json(200, request.json())
    });
    state
}

fn close() -> Value {
    json!({"body": {"state": "closed"}})
}

fn closing_a_reopened_issue_is_no_success_unless_it_is_sent(site: Site) {
    let issue = track_an_issue(&site);
    let gate = site.serve();
    let agent = gate.client("trusted");
    let first = agent.call(UPDATE_ISSUE, close()).succeeded();
    *issue.lock() = json!("open");

    assert_is_duplicate(agent.call(UPDATE_ISSUE, close()), &first);
    assert_eq!(site.shop.count(), 1);
    let on_purpose = json!({"tool": UPDATE_ISSUE, "arguments": close(), "repeat_of": first.id()});
    agent.post("/v1/calls", on_purpose).succeeded();
    assert_eq!((issue.lock().clone(), site.shop.count()), (json!("closed"), 2));
}

fn closing_a_reopened_issue_asks_again_if_the_first_close_did(site: Site) {
    let issue = track_an_issue(&site);
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let first = agent.call(UPDATE_ISSUE, close()).held();
    ops.approve(&first);
    ops.outcome(first.id()).succeeded();
    // The agent has not had this result yet, so it is asking after its call.
    agent.call(UPDATE_ISSUE, close()).succeeded().replays(&first);
    *issue.lock() = json!("open");

    let second = agent.call(UPDATE_ISSUE, close()).held();
    assert_eq!(ops.show(second.id()).text("/approval/repeats/id"), first.id());
    ops.approve(&second);
    agent.outcome(second.id()).succeeded();
    assert_eq!((issue.lock().clone(), site.shop.count()), (json!("closed"), 2));
}
