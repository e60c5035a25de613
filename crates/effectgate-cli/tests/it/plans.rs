//! Many calls, and one approval.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::harness::{
    Answer, Client, Era, Mcp, REFUND, Reply, Server, Site, eventually, meta, on_both_databases,
    refund, text,
};

/// A plan of refunds, with `terms` as its other fields.
pub(crate) fn refunds(amounts: impl IntoIterator<Item = u64>, mut terms: Value) -> Value {
    terms["calls"] =
        amounts.into_iter().map(|it| json!({"tool": REFUND, "arguments": refund(it)})).collect();
    terms
}

pub(crate) fn submit(gate: &Server, plan: &Value) -> Answer {
    gate.client("support").post("/v1/plans", plan)
}

/// Submits and approves a plan, and gives it once it is final.
#[track_caller]
pub(crate) fn run(gate: &Server, plan: &Value) -> Answer {
    let ops = gate.client("ops");
    ops.plan_outcome(&ops.approve_plan(&submit(gate, plan).plan_is("pending")))
}

/// The amounts that the shop was asked for, in order.
pub(crate) fn amounts(site: &Site) -> Vec<u64> {
    site.shop.deliveries().iter().filter_map(|it| it.json()["amount"].as_u64()).collect()
}

fn end(by: &Client, command: &str, plan: &Answer) -> Answer {
    by.post(&format!("/v1/plans/{}/{command}", plan.id()), json!({"reason": "Not now"}))
}

on_both_databases!(
    one_approval_sends_forty_refunds_in_order_and_one_at_a_time_from_two_nodes,
    a_crash_pauses_the_plan_until_its_unknown_step_is_resolved,
    a_failed_step_cancels_the_rest,
    cancelling_spares_only_the_step_that_is_being_sent,
    an_identical_plan_is_the_earlier_one_unless_it_is_repeated_on_purpose,
    a_plan_whose_work_may_have_been_undone_is_not_replayed_as_a_success
);

fn one_approval_sends_forty_refunds_in_order_and_one_at_a_time_from_two_nodes(site: Site) {
    let (a, b) = (site.serve(), site.serve());
    let (ops, overlaps) = (b.client("ops"), Arc::new(AtomicUsize::new(0)));
    let (witness, found) = (ops.clone(), Arc::clone(&overlaps));
    let in_flight = AtomicUsize::new(0);
    site.shop.script(move |_| {
        found.fetch_add(in_flight.fetch_add(1, SeqCst), SeqCst);
        // This keeps the step open while the gate has the chance to send another.
        witness.get("/v1/plans");
        in_flight.fetch_sub(1, SeqCst);
        Reply::json(201, json!({}))
    });
    let plan = submit(&a, &refunds(1..=40, json!({}))).plan_is("pending");
    assert_eq!(
        (&ops.plan(&plan)["calls"][39]["arguments"], site.shop.connections()),
        (&refund(40), 0)
    );

    ops.approve_plan(&plan);
    let done = a.client("support").plan_outcome(&plan).plan_is("succeeded");
    assert_eq!([&done["done"], &done["used"]["requests"], &done["used"]["bytes_in"]], [40, 40, 80]);
    assert_eq!(
        ops.show(plan.steps("id")[6]).succeeded()["plan"],
        json!({"id": plan.id(), "step": 7})
    );
    a.stop();
    b.stop();
    assert_eq!(site.shop.delivered_calls(), plan.steps("id"));
    assert_eq!((amounts(&site), overlaps.load(SeqCst)), ((1..=40).collect(), 0));
}

fn a_crash_pauses_the_plan_until_its_unknown_step_is_resolved(mut site: Site) {
    site.edit(json!({"lease": "2s"}));
    let gate = site.serve();
    site.shop.script(|request| match Reply::json(201, json!({})) {
        reply if request.json()["amount"] == 3 => reply.unfinished(),
        reply => reply,
    });
    let plan = gate.client("ops").approve_plan(&submit(&gate, &refunds(1..=5, json!({}))));
    site.shop.await_count(3);
    gate.kill();

    let gate = site.serve();
    let ops = gate.client("ops");
    let paused =
        eventually("a pause", || Some(ops.plan(&plan)).filter(|it| it["state"] == "paused"));
    assert_eq!(paused.steps("state"), ["succeeded", "succeeded", "unknown", "ready", "ready"]);
    assert_eq!([&paused["done"], &paused["used"]["requests"]], [2, 3]);
    assert_eq!(amounts(&site), [1, 2, 3]);

    ops.act("resolve", plan.steps("id")[2], json!({"outcome": "happened"}));
    // Nobody needs to look at the plan for it to go on.
    site.shop.await_count(5);
    assert_eq!(ops.plan_outcome(&plan).plan_is("succeeded")["used"]["requests"], 5);
    assert_eq!(site.shop.delivered_calls(), plan.steps("id"));
}

fn a_failed_step_cancels_the_rest(site: Site) {
    let gate = site.serve();
    site.shop.script(|it| Reply::json(if it.json()["amount"] == 2 { 402 } else { 201 }, json!({})));
    let plan = run(&gate, &refunds(1..=5, json!({}))).plan_is("failed").saying("step 2");
    assert_eq!(plan.steps("state"), ["succeeded", "failed", "cancelled", "cancelled", "cancelled"]);
    submit(&gate, &refunds(1..=5, json!({}))).replays(&plan);
    gate.stop();
    assert_eq!(amounts(&site), [1, 2]);
}

fn cancelling_spares_only_the_step_that_is_being_sent(site: Site) {
    let (gate, latch) = (site.serve(), site.shop.stall());
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let plan = ops.approve_plan(&submit(&gate, &refunds(1..=3, json!({}))));
    site.shop.await_count(1);
    assert_eq!(
        end(&agent, "cancel", &plan).plan_is("cancelled").steps("state"),
        ["sending", "cancelled", "cancelled"]
    );
    latch.open();
    ops.outcome(plan.steps("id")[0]).succeeded();
    assert_eq!(ops.plan(&plan).plan_is("cancelled")["done"], 1);
    gate.stop();
    assert_eq!(amounts(&site), [1]);
}

fn an_identical_plan_is_the_earlier_one_unless_it_is_repeated_on_purpose(site: Site) {
    let gate = site.serve();
    let (ops, request) = (gate.client("ops"), refunds([1, 2], json!({})));
    let plan = submit(&gate, &request);
    submit(&gate, &request).replays(&plan);
    submit(&gate, &refunds([2, 3], json!({}))).refused(409, "possible_duplicate");
    let alone = json!({"tool": REFUND, "arguments": refund(2), "idempotency_key": "new"});
    gate.client("support").post("/v1/calls", alone).refused(409, "possible_duplicate");
    ops.plan_outcome(&ops.approve_plan(&plan));
    submit(&gate, &request).plan_is("succeeded").replays(&plan);

    let again = run(&gate, &refunds([1, 2], json!({"repeat_of": plan.id()}))).plan_is("succeeded");
    assert_eq!(again["calls"][1]["plan"]["repeats"], plan.steps("id")[1]);
    let rejected = end(&ops, "reject", &submit(&gate, &refunds([3], json!({}))));
    submit(&gate, &refunds([3], json!({})))
        .plan_is("rejected")
        .replays(&rejected)
        .saying("Not now");

    let keyed = |amount| submit(&gate, &refunds([amount], json!({"idempotency_key": "one"})));
    keyed(4).plan_is("pending");
    keyed(5).refused(409, "idempotency_conflict");
    assert_eq!(amounts(&site), [1, 2, 1, 2]);
}

fn a_plan_whose_work_may_have_been_undone_is_not_replayed_as_a_success(site: Site) {
    let gate = site.serve();
    let plan_of = |tool, arguments| json!({"calls": [{"tool": tool, "arguments": arguments}]});
    let start = plan_of("shop_start_till", json!({}));
    let started = run(&gate, &start).plan_is("succeeded");
    submit(&gate, &start).replays(&started);
    run(&gate, &plan_of("shop_stop_till", json!({}))).plan_is("succeeded");
    submit(&gate, &start).refused(409, "possible_duplicate").saying(started.id());

    // Anyone may have brought the order back, so only the first answer is the old plan.
    let delete = plan_of("shop_delete_order", json!({"id": "A-1"}));
    let deleted = run(&gate, &delete).plan_is("succeeded");
    submit(&gate, &delete).replays(&deleted);
    submit(&gate, &delete).refused(409, "possible_duplicate");
    assert_eq!(site.shop.count(), 3);

    // Once held writes have gone out, no call at all is the agent's latest.
    let (agent, ops, refunding) =
        (gate.client("support"), gate.client("ops"), refunds([1], json!({})));
    ops.plan_outcome(&ops.approve_plan(&submit(&gate, &refunding)));
    submit(&gate, &refunding).plan_is("succeeded");
    for held in [200, 300].map(|amount| agent.call(REFUND, refund(amount)).held()) {
        ops.approve(&held);
    }
    site.shop.await_count(6);
    submit(&gate, &refunding).refused(409, "possible_duplicate");
}

#[test]
fn only_a_person_approves_and_only_the_whole_that_they_saw() {
    let site = Site::new();
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    let plan = agent.post("/v1/plans", refunds([1, 2], json!({}))).plan_is("pending");
    agent.approve_plan(&plan).refused(403, "denied");
    let step = ops.show(plan.steps("id")[0]);
    let digest = json!({"digest": step["approval"]["digest"]});
    ops.post(&format!("/v1/plans/{}/approve", plan.id()), digest).refused(409, "invalid_approval");
    ops.approve(&step).refused(409, "invalid_approval").saying("step of a plan");
    assert_eq!(ops.plan(&plan).plan_is("pending").steps("state"), ["pending"; 2]);

    agent.act("cancel", plan.steps("id")[1], json!({}));
    ops.approve_plan(&plan).refused(409, "already_decided");
    gate.stop();
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn the_cli_runs_a_plan_with_no_gate_running() {
    let site = Site::new();
    site.write("plan.json", &refunds(1..=3, json!({})).to_string());
    let line = format!("--agent support --json plan submit {}", site.path("plan.json").display());
    let plan = site.cli(&line).exits(3).json();
    let id = plan["id"].as_str().unwrap();
    assert!(site.cli("plan list").exits(0).stdout.contains(id));
    let shown = site.cli(&format!("plan show {id}")).exits(0).stdout;
    assert_eq!((shown.matches("/refunds").count(), site.shop.connections()), (3, 0), "{shown}");

    site.cli(&format!("plan approve {id} --yes")).exits(0);
    assert_eq!(site.cli(&line).exits(0).json()["replayed"], true);
    assert_eq!(amounts(&site), [1, 2, 3]);
}

#[test]
fn gate_plan_submits_and_gate_wait_follows() {
    let site = Site::new();
    let gate = site.serve();
    let ops = gate.client("ops");
    let interfaces =
        [site.mcp("support", Era::Legacy), Mcp::http(&gate.client("support"), Era::Modern)];
    for (first, mut mcp) in [1, 3].into_iter().zip(interfaces) {
        let held = mcp.call("gate_plan", refunds([first, first + 1], json!({})));
        let id = held["_meta"]["dev.effectgate/plan"]["id"].as_str().unwrap();
        assert!(held["isError"] == true && text(&held).contains("gate_wait"), "{held}");
        let plan = ops.plan_outcome(&ops.approve_plan(&ops.get(&format!("/v1/plans/{id}"))));

        let done = mcp.call("gate_wait", json!({"call_id": id}));
        assert!(done["isError"] == false && text(&done).contains("2 of 2"), "{done}");
        let step = mcp.call("gate_wait", json!({"call_id": plan.steps("id")[1]}));
        assert_eq!(meta(&step)["state"], "succeeded");
    }
    assert_eq!(amounts(&site), [1, 2, 3, 4]);
}
