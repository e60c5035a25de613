//! A gate of this release takes over from the one that was killed, and goes on with its work.

use std::fs;

use serde_json::{Value, json};

use super::fixture::{Fixture, FixtureCopy, assert_keeps};
use super::host::QUEUED;
use super::scenario::{INTERRUPTED, LABEL, ask_for_host, empty_pack, keyed, push, text};
use super::services::{ACCESS_TOKEN, ACME_KEY, CAPTURED, LOST, SHOP_KEY, STALLED};
use crate::harness::{Client, REFUND, Server, eventually, meta, on_both_databases, refund};

on_both_databases!(
    work_goes_on_though_the_clock_was_set_back,
    everything_is_shown_as_it_was,
    a_retry_finds_what_it_made_and_sends_nothing,
    what_was_held_can_be_approved_and_is_sent_once,
    what_was_ready_is_sent_and_what_was_being_sent_is_not,
    the_vaults_secrets_reach_their_services,
    grants_budgets_pins_and_sessions_still_hold,
    questions_can_be_answered_and_a_servers_goes_back_to_it,
    a_notice_goes_only_to_the_channel_that_had_not_heard,
    a_run_resumes_from_its_checkpoint_and_repeats_no_write,
    a_question_about_a_host_is_not_asked_again,
    a_held_push_and_a_held_document_are_sent_as_they_were_made
);

/// Runs `test` on a young copy of each format's database of this kind.
fn on_each_copy(kind: &str, test: impl Fn(&FixtureCopy, Server)) {
    for fixture in Fixture::all() {
        let copy = fixture.young(kind);
        // The proxy's port is new, and so the revision is.
        copy.world.site.cli("activate").exits(0);
        test(&copy, copy.world.site.serve());
    }
}

/// The amounts of the refunds that have arrived.
fn refunds(copy: &FixtureCopy) -> Vec<Value> {
    copy.world.arrived("POST /refunds").iter().map(|it| it.json()["amount"].take()).collect()
}

fn everything_is_shown_as_it_was(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let replies = fs::read_to_string(copy.folder.join("replies.jsonl")).unwrap();
        assert!(!replies.is_empty());
        for line in copy.shift.json(&replies).lines() {
            let (route, then): (String, Value) = serde_json::from_str(line).unwrap();
            assert_keeps(&then, &gate.client("ops").get(&format!("/v1/{route}")), &route);
        }
    });
}

fn a_retry_finds_what_it_made_and_sends_nothing(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let (support, trusted) = (gate.client("support"), gate.client("trusted"));
        let with_keys = ["call", "forgotten", "plan", "run", "schedule"].map(|name| {
            let (route, by, request) = keyed(name);
            (name, gate.client(by).post(route, request))
        });
        let in_its_session = json!({"tool": REFUND, "arguments": refund(200), "session": "s"});
        let by_fingerprint = [
            ("held", support.post("/v1/calls", in_its_session)),
            ("unknown", trusted.call(REFUND, refund(LOST[0]))),
            ("sending", trusted.call(REFUND, refund(STALLED))),
        ];
        for (name, retry) in with_keys.into_iter().chain(by_fingerprint) {
            assert_eq!((retry.id(), &retry["replayed"]), (copy.fact(name), &json!(true)), "{name}");
        }
        let overtaken =
            support.call("shop_close_shop", json!({})).refused(409, "possible_duplicate");
        assert_eq!(overtaken["error"]["call_id"], copy.fact("approved"));
        gate.stop();
        assert!(refunds(copy).is_empty() && copy.world.times_sent(copy.fact("approved")) == 0);
    });
}

fn what_was_held_can_be_approved_and_is_sent_once(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let (ops, support) = (gate.client("ops"), gate.client("support"));
        for (name, approver) in [("held", "ops"), ("endorsed", "finance")] {
            let held = ops.show(copy.fact(name)).held();
            gate.client(approver).approve(&held);
            ops.outcome(held.id()).succeeded();
            ops.approve(&held).refused(409, "already_decided");
        }
        let plan = |name| ops.get(&format!("/v1/plans/{}", copy.fact(name)));
        ops.approve_plan(&plan("held plan"));
        ops.plan_outcome(&plan("held plan")).plan_is("succeeded");
        support.call(REFUND, refund(1004)).succeeded();
        ops.plan_outcome(&plan("running plan")).plan_is("succeeded");
        gate.stop();

        assert_eq!(refunds(copy), [200, 200_000, 1010, 1011, 1004]);
        let sent = json!({"amount": 200, "currency": "eur", "reference": copy.fact("held")});
        assert_eq!(copy.world.arrived("POST /refunds")[0].json(), sent);
    });
}

fn a_question_about_a_host_is_not_asked_again(kind: &str) {
    let copy = Fixture::latest().young(kind);
    copy.world.site.cli("activate").exits(0);
    let gate = copy.world.site.serve();
    let ask = || ask_for_host(&gate, copy.fact("acme's token"));
    assert_eq!(ask().refused(428, "pending")["error"]["call_id"], copy.fact("host"));
    copy.world.site.cli(&format!("reject {}", copy.fact("host"))).exits(0);
    ask().refused(403, "denied");
}

fn a_held_push_and_a_held_document_are_sent_as_they_were_made(kind: &str) {
    let copy = Fixture::latest().young(kind);
    copy.world.site.cli("activate").exits(0);
    let (gate, store) = (copy.world.site.serve(), copy.world.store());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let kept = |agent| runtime.block_on(store.attached_bytes("default", agent)).unwrap();
    assert!(kept("support") > empty_pack().len() as u64 && kept("trusted") == 0);
    assert_eq!(
        push(&gate.client("support")).message.header("effectgate-call"),
        Some(copy.fact("push"))
    );

    let ops = gate.client("ops");
    for name in ["push", "document"] {
        let held = ops.show(copy.fact(name)).held();
        ops.approve(&held);
        ops.outcome(held.id()).succeeded();
    }
    let [push] = &copy.world.arrived("POST /team/app.git/git-receive-pack")[..] else { panic!() };
    assert!(push.bytes.ends_with(&empty_pack()));
    let sent =
        copy.world.arrived("POST /graphql").into_iter().filter(|it| !it.body.contains("__schema"));
    assert_eq!(
        sent.map(|it| it.json()["variables"].take()).collect::<Value>(),
        json!([{"by_1": 1, "by_2": 2}])
    );
    assert_eq!(kept("support"), 0);
}

fn what_was_ready_is_sent_and_what_was_being_sent_is_not(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let ops = gate.client("ops");
        ops.outcome(copy.fact("ready")).succeeded();
        ops.show(copy.fact("sending")).is("unknown", "sent_outcome_unknown");
        // Only the journal knows that it had started.
        let command = ops.await_state(copy.fact("command"), "succeeded");
        assert_eq!(command["result"]["body"]["stopped_by"], "crash");
        gate.stop();
        assert_eq!(["ready", "sending"].map(|name| copy.world.times_sent(copy.fact(name))), [1, 0]);
    });
}

fn the_vaults_secrets_reach_their_services(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let bearer = |token: &str| format!("Bearer {token}");
        let with =
            |name| Client::anonymous(gate.address).with("authorization", bearer(copy.fact(name)));
        let trusted = gate.client("trusted");
        trusted
            .call("shop_create_hook", json!({"body": {"secret": copy.fact("reference")}}))
            .succeeded();
        trusted.call("notes_list_notes", json!({})).succeeded();
        with("acme's token").call("shop_get_order", json!({"id": "acme"})).succeeded();
        with("revoked token").get("/v1/calls").refused(401, "unauthenticated");

        for (line, secret) in [
            ("POST /hooks", SHOP_KEY),
            ("GET /notes", ACCESS_TOKEN),
            ("GET /orders/acme", ACME_KEY),
        ] {
            assert_eq!(copy.world.arrived(line)[0].header("authorization"), Some(&*bearer(secret)));
        }
        assert_eq!(copy.world.arrived("POST /hooks")[0].json(), json!({"secret": CAPTURED}));
        assert!(copy.world.arrived("POST /token").is_empty());
    });
}

fn grants_budgets_pins_and_sessions_still_hold(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let support = gate.client("support");
        support.call(LABEL, text("rude")).held();
        support.call(LABEL, text("the last use")).succeeded();
        support.call(LABEL, text("one too many")).held();
        support.call(REFUND, refund(41)).held();
        support.call(REFUND, refund(40)).succeeded();

        gate.client("trusted").call("desk_move", json!({})).succeeded();
        gate.client("trusted").call("desk_wipe", json!({})).refused(403, "denied");
        let browser = Client::anonymous(gate.address).with("cookie", copy.fact("cookie"));
        assert_eq!(browser.with("effectgate-csrf", copy.fact("csrf")).get("/v1/me")["name"], "ops");
    });
}

fn questions_can_be_answered_and_a_servers_goes_back_to_it(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let ops = gate.client("ops");
        let respond =
            |name, answer: Value| ops.act("respond", copy.fact(name), json!({"answer": answer}));
        respond("question", json!("neither")).refused(422, "invalid_arguments");
        respond("question", json!("that")).succeeded();

        let answered = respond("servers question", json!({"room": "south"})).succeeded();
        ops.outcome(answered.text("/followed_by")).succeeded();
        let requests = copy.world.arrived("POST /mcp").into_iter().map(|it| it.json());
        let calls: Vec<_> = requests.filter(|it| it["method"] == "tools/call").collect();
        let continued = json!({"params": {
            "arguments": {"day": 2},
            "inputResponses": {"where": {"content": {"room": "south"}}},
            "requestState": "the-servers-state",
        }});
        assert_keeps(&json!([continued]), &json!(calls), "the server's calls");
    });
}

fn a_notice_goes_only_to_the_channel_that_had_not_heard(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let told =
            |line| copy.world.arrived(line).iter().any(|it| it.body.contains(copy.fact("held")));
        eventually("the notice", || told("POST /second").then_some(()));
        gate.stop();
        assert!(!told("POST /first"));
    });
}

fn a_run_resumes_from_its_checkpoint_and_repeats_no_write(kind: &str) {
    on_each_copy(kind, |copy, gate| {
        let host = &copy.world.host;
        assert_eq!(host.start_of(INTERRUPTED)["restored"], json!({"working on": INTERRUPTED}));
        let write = json!({"tool": LABEL, "arguments": text("after the checkpoint")});
        let repeated = host.agent(&gate, INTERRUPTED).call("gate_call", write);
        assert_eq!(meta(&repeated)["id"], copy.fact("write of the run"));

        for (name, goal) in [("running run", INTERRUPTED), ("queued run", QUEUED)] {
            host.finish(goal);
            assert_eq!(host.start_of(goal)["input"], json!({"for": goal}));
            let run = gate.client("ops").get(&format!("/v1/runs/{}?wait=30", copy.fact(name)));
            assert_eq!((run.text("/state"), &run["output"]), ("succeeded", &json!({"did": goal})));
        }
        gate.stop();
        assert!(copy.world.arrived("POST /labels").is_empty());
    });
}

fn work_goes_on_though_the_clock_was_set_back(kind: &str) {
    let mut copy = Fixture::latest().ahead_of_the_clock(kind);
    copy.world.site.edit(json!({"lease": "3s"}));
    copy.world.site.cli("activate").exits(0);
    let gate = copy.world.site.serve();
    let ops = gate.client("ops");
    ops.await_state(copy.fact("sending"), "unknown");
    ops.await_state(copy.fact("ready"), "succeeded");
    // Its journal is read only once the lease on its sandbox has run out too.
    ops.await_state(copy.fact("command"), "succeeded");
    for goal in [INTERRUPTED, QUEUED] {
        copy.world.host.finish(goal);
        assert_eq!(copy.world.host.start_of(goal)["input"], json!({"for": goal}));
    }
    let is_told =
        || copy.world.arrived("POST /second").iter().any(|it| it.body.contains(copy.fact("held")));
    eventually("the notice", || is_told().then_some(()));
    assert_eq!(copy.world.times_sent(copy.fact("sending")), 0);
}
