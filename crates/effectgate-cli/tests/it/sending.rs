//! A write is sent at most once, and its delivery is told truthfully.

use std::thread;

use serde_json::json;

use crate::harness::{Answer, REFUND, Reply, Site, Upstream, eventually, refund};

#[test]
fn a_closed_port_is_not_sent_and_may_be_tried_again() {
    let site = Site::before(Upstream::down());
    let gate = site.serve();
    let agent = gate.client("trusted").with("idempotency-key", "k1");
    let refused = agent.call(REFUND, refund(7)).is("failed", "not_sent");
    assert_eq!(refused["error"]["retryable"], true);

    site.shop.listen(None);
    let sent = agent.call(REFUND, refund(7)).succeeded();
    assert_eq!(site.shop.delivered_calls(), [sent.id()]);
}

#[test]
fn a_hang_up_after_the_request_is_unknown_and_never_resent() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    // HTTP clients like to resend when a connection that they have used before is closed.
    let warm_up = agent.call(REFUND, refund(1)).succeeded();

    site.shop.always(Reply::hang_up());
    let lost = agent.call(REFUND, refund(7)).is("unknown", "sent_outcome_unknown");
    assert_eq!(lost["error"]["retryable"], false);
    agent.call(REFUND, refund(7)).is("unknown", "sent_outcome_unknown").replays(&lost);
    gate.stop();
    assert_eq!(site.shop.delivered_calls(), [warm_up.id(), lost.id()]);
}

#[test]
fn a_refusal_by_the_upstream_is_failed_and_answered() {
    let site = Site::new();
    site.shop.always(Reply::json(422, json!({"why": "too old"})));
    let gate = site.serve();
    let call = gate.client("trusted").call(REFUND, refund(7)).is("failed", "response_received");
    assert_eq!(call["error"]["retryable"], false);
    assert_eq!(call["result"]["status"], 422);
    assert_eq!(call["result"]["body"], json!({"why": "too old"}));
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_client_that_hangs_up_and_repeats_gets_its_first_call() {
    let site = Site::new();
    let stall = site.shop.stall();
    let gate = site.serve();
    let agent = gate.client("trusted");

    let impatient = agent.begin_call(REFUND, refund(7)).unwrap();
    site.shop.await_count(1);
    drop(impatient);
    let first = agent.show(&site.shop.delivered_calls()[0]).is("sending", "sent_outcome_unknown");

    let repeat = agent.begin_call(REFUND, refund(7)).unwrap();
    stall.open();
    let repeat = repeat.answer().unwrap().succeeded().replays(&first);
    assert_eq!(repeat["result"]["body"], json!({"late": true}));
    gate.stop();
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn twenty_identical_calls_on_two_processes_are_one_delivery() {
    let site = Site::new();
    let stall = site.shop.stall();
    let gates = [site.serve(), site.serve()];
    let spellings = [
        json!({"body": {"amount": 7, "note": "n", "details": {"a": 1, "b": 2}}}),
        json!({"body": {"note": "n", "details": {"b": 2, "a": 1}, "amount": 7}}),
        json!({"body": {"details": {"a": 1, "b": 2}, "amount": 7, "note": "n"}}),
    ];
    let begin =
        |n: usize| gates[n % 2].client("trusted").begin_call(REFUND, spellings[n % 3].clone());
    let racing: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..20).map(|n| scope.spawn(move || begin(n).unwrap())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    site.shop.await_count(1);
    stall.open();

    let calls: Vec<Answer> =
        racing.into_iter().map(|it| it.answer().unwrap().succeeded()).collect();
    assert_eq!(calls.iter().filter(|call| call["replayed"] == false).count(), 1);
    for call in &calls {
        assert_eq!(site.shop.delivered_calls(), [call.id()]);
    }
}

#[test]
fn a_kill_while_the_upstream_stalls_is_unknown_whatever_the_client_repeats() {
    let site = Site::with(json!({"lease": "1s"}));
    let stall = site.shop.stall();
    let gate = site.serve();
    let _waiting = gate.client("trusted").begin_call(REFUND, refund(7)).unwrap();
    site.shop.await_count(1);
    gate.kill();
    stall.open();

    let gate = site.serve();
    let agent = gate.client("trusted");
    let lost = agent.call(REFUND, refund(7)).is("unknown", "sent_outcome_unknown");
    agent.call(REFUND, json!({"body": {"amount": "7"}})).replays(&lost);
    agent.call("shop:POST /refunds", refund(7)).replays(&lost);
    agent.with("idempotency-key", "a new key").call(REFUND, refund(7)).replays(&lost);
    let on_purpose = json!({"tool": REFUND, "arguments": refund(7), "repeat_of": lost.id()});
    let repeat = agent.post("/v1/calls", on_purpose).held();
    agent.act("cancel", repeat.id(), json!({})).is("cancelled", "not_sent");
    agent.call(REFUND, refund(7)).replays(&lost);
    gate.stop();
    assert_eq!(site.shop.delivered_calls(), [lost.id()]);
}

#[test]
fn a_server_error_or_a_redirect_is_unknown_and_nothing_is_resent_or_followed() {
    let (site, elsewhere) = (Site::new(), Upstream::up());
    let gate = site.serve();
    let agent = gate.client("trusted");
    let mut sent = Vec::new();
    for status in [503, 307] {
        let reply = Reply::json(status, json!({})).header("retry-after", "0");
        site.shop.always(reply.header("location", format!("{}/refunds", elsewhere.url())));
        let call = agent.call(REFUND, refund(status.into())).is("unknown", "response_received");
        assert_eq!(call["result"]["status"], status);
        assert_eq!(call["error"]["retryable"], false);
        agent.call(REFUND, refund(status.into())).replays(&call);
        sent.push(call.id().to_owned());
    }
    gate.stop();
    assert_eq!((site.shop.delivered_calls(), elsewhere.connections()), (sent, 0));
}

#[test]
fn a_write_that_was_accepted_succeeds_whatever_its_body() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let json = |status, body: &str| Reply::bytes(status, "application/json", body);
    let fifty_megabytes = json(200, &" ".repeat(1000)).repeated(50_000);
    let replies = [
        (json(204, ""), json!(null), false),
        (json(201, r#"{"id": ["no string"]}"#), json!({"id": ["no string"]}), false),
        (json(201, "{oops"), json!("{oops"), false),
        (json(200, r#"{"id": "#).cut_off(), json!(null), true),
        (fifty_megabytes.clone(), json!(null), true),
        (fifty_megabytes.streamed(), json!(null), true),
    ];
    for (amount, (reply, body, truncated)) in (1..).zip(replies) {
        site.shop.always(reply);
        let call = agent.call(REFUND, refund(amount)).succeeded();
        assert_eq!(call["result"]["body"], body);
        assert_eq!(call["result"]["truncated"], truncated, "reply {amount}");
        agent.call(REFUND, refund(amount)).succeeded().replays(&call);
    }
    assert_eq!(site.shop.count(), 6);
}

#[test]
fn start_stop_start_is_a_possible_duplicate_and_runs_with_repeat_of() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let start = agent.call("shop_start_till", json!({})).succeeded();
    let stop = agent.call("shop_stop_till", json!({})).succeeded();
    let doubt = agent.call("shop_start_till", json!({})).refused(409, "possible_duplicate");
    assert_eq!((doubt.text("/error/call_id"), site.shop.count()), (start.id(), 2));

    let on_purpose = json!({"tool": "shop_start_till", "arguments": {}, "repeat_of": start.id()});
    let again = agent.post("/v1/calls", &on_purpose).succeeded();
    agent.post("/v1/calls", &on_purpose).succeeded().replays(&again);
    assert_eq!(site.shop.delivered_calls(), [start.id(), stop.id(), again.id()]);
}

#[test]
fn a_retry_gets_its_call_though_policy_now_denies_the_tool() {
    let mut site = Site::new();
    let sent = site.serve().client("trusted").call(REFUND, refund(7)).succeeded();

    site.edit(json!({"policy": [{"tools": [REFUND], "decision": "deny"}]}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    agent.call(REFUND, refund(8)).refused(403, "denied");
    agent.call(REFUND, refund(7)).succeeded().replays(&sent);
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_key_names_one_call_and_a_new_key_a_new_one() {
    let site = Site::new();
    let gate = site.serve();
    let keyed = |key, amount| {
        let request = json!({"tool": REFUND, "arguments": refund(amount), "idempotency_key": key});
        gate.client("trusted").post("/v1/calls", request)
    };
    let first = keyed("k1", 7).succeeded();
    let second = keyed("k2", 7).succeeded();
    keyed("k1", 7).replays(&first);
    gate.client("trusted").with("idempotency-key", "k1").call(REFUND, refund(7)).replays(&first);
    keyed("k1", 8).refused(409, "idempotency_conflict");
    assert_eq!(site.shop.delivered_calls(), [first.id(), second.id()]);
}

#[test]
fn a_persons_verdict_settles_an_unknown_call() {
    let site = Site::new();
    site.shop.always(Reply::hang_up());
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    let verdict = |outcome| json!({"outcome": outcome, "reason": "the ledger says so"});
    let lose = |amount| agent.call(REFUND, refund(amount)).is("unknown", "sent_outcome_unknown");

    let paid = lose(1);
    agent.act("resolve", paid.id(), verdict("did_not_happen")).refused(403, "denied");
    ops.act("resolve", paid.id(), verdict("happened")).is("succeeded", "sent_outcome_unknown");
    ops.act("resolve", paid.id(), verdict("did_not_happen")).refused(409, "already_decided");
    assert_eq!(agent.call(REFUND, refund(1)).replays(&paid)["resolution"]["by"], "ops");

    let unpaid = lose(2);
    site.cli(&format!("resolve {} did_not_happen", unpaid.id())).exits(0);
    let settled = agent.show(unpaid.id()).is("failed", "sent_outcome_unknown");
    assert_eq!(settled["resolution"]["by"], "operator");
    site.shop.always(Reply::json(201, json!({})));
    let anew = agent.call(REFUND, refund(2)).succeeded();
    assert_eq!(site.shop.delivered_calls(), [paid.id(), unpaid.id(), anew.id()]);
}

#[test]
fn a_gate_that_is_told_to_stop_records_the_write_under_way() {
    let site = Site::new();
    let stall = site.shop.stall();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let waiting = agent.begin_call(REFUND, refund(7)).unwrap();
    site.shop.await_count(1);

    gate.process.signal("TERM");
    eventually("the gate to turn requests away", || {
        let probe = agent.begin("GET", "/readyz", "").and_then(|probe| probe.answer());
        (!probe.is_ok_and(|answer| answer.status == 200)).then_some(())
    });
    stall.open();
    let call = waiting.answer().unwrap().succeeded();
    gate.process.finish().exits(0);
    site.serve().client("trusted").show(call.id()).succeeded();
}
