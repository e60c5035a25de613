//! What refuses a plan, and what stops one.

use serde_json::json;

use crate::harness::{Reply, Site, on_both_databases};
use crate::plans::{amounts, refunds, run, submit};

on_both_databases!(
    a_budget_stops_the_plan_before_the_step_that_it_does_not_cover,
    no_step_is_sent_after_the_deadline
);

fn a_budget_stops_the_plan_before_the_step_that_it_does_not_cover(site: Site) {
    let gate = site.serve();
    site.shop.always(Reply::json(201, json!({"id": "re_1"})));
    let two = run(&gate, &refunds([10, 11], json!({}))).plan_is("succeeded");
    for (first, what) in [(20, "requests"), (30, "bytes_out"), (40, "bytes_in")] {
        let plan =
            run(&gate, &refunds(first..first + 4, json!({"budget": {what: two["used"][what]}})));
        assert_eq!(
            plan.steps("state"),
            ["succeeded", "succeeded", "cancelled", "cancelled"],
            "{what}"
        );
        assert_eq!((plan.text("/error/code"), &plan["used"]), ("budget_exhausted", &two["used"]));
        plan.plan_is("failed");
    }
    let cut =
        run(&gate, &refunds([50, 51], json!({"budget": {"bytes_in": 5.0}}))).plan_is("failed");
    assert_eq!(
        (cut.text("/error/code"), cut.steps("state")),
        ("budget_exhausted", vec!["succeeded", "cancelled"])
    );
    gate.stop();
    assert_eq!(amounts(&site), [10, 11, 20, 21, 30, 31, 40, 41, 50]);
}

fn no_step_is_sent_after_the_deadline(site: Site) {
    let (gate, latch) = (site.serve(), site.shop.stall());
    let ops = gate.client("ops");
    let plan =
        ops.approve_plan(&submit(&gate, &refunds(1..=3, json!({"budget": {"deadline": 3}}))));
    ops.await_state(plan.steps("id")[1], "expired");
    latch.open();
    ops.plan_outcome(&plan).plan_is("expired");
    gate.stop();
    assert!(amounts(&site).iter().all(|amount| *amount == 1));
}

#[test]
fn one_call_that_would_be_refused_refuses_the_whole() {
    let site =
        Site::with(json!({"policy": [{"when": "args.body.amount > 100", "decision": "deny"}]}));
    let gate = site.serve();
    submit(&gate, &refunds([1, 2, 300], json!({}))).refused(403, "denied").saying("step 3");
    let mut invalid = refunds([1, 2], json!({}));
    invalid["calls"][1]["arguments"] = json!({"body": {}});
    submit(&gate, &invalid).refused(422, "invalid_arguments").saying("step 2");
    submit(&gate, &refunds([1], json!({"budget": {"requests": 1.5}})))
        .refused(400, "bad_request")
        .saying("budget");
    submit(&gate, &refunds([], json!({}))).refused(400, "bad_request");
    submit(&gate, &refunds([1; 17], json!({}))).refused(413, "too_large");
    submit(&gate, &refunds([1; 1001], json!({}))).refused(413, "too_large");
    assert_eq!((gate.client("ops").calls().len(), site.shop.connections()), (0, 0));
}

#[test]
fn a_read_only_plan_takes_reads_and_no_write() {
    let site = Site::new();
    let gate = site.serve();
    let mut plan = refunds([1, 2], json!({"read_only": true}));
    plan["calls"][0] = json!({"tool": "shop_get_order", "arguments": {"id": "7"}});
    submit(&gate, &plan).refused(403, "denied").saying("step 2");
    plan["calls"][1] = plan["calls"][0].clone();
    let done = run(&gate, &plan).plan_is("succeeded");
    assert_eq!(
        gate.client("support").show(done.steps("id")[1])["result"]["body"],
        json!({"delivery": 2})
    );
}

#[test]
fn a_step_that_a_reload_denies_is_not_sent_nor_any_after_it() {
    let mut site = Site::new();
    let (gate, latch) = (site.serve(), site.shop.stall());
    let ops = gate.client("ops");
    let plan = ops.approve_plan(&submit(&gate, &refunds([1, 2, 300, 4], json!({}))));
    site.shop.await_count(1);
    site.edit(json!({"policy": [{"when": "args.body.amount > 100", "decision": "deny"}]}));
    gate.process.signal("HUP");
    ops.await_state(plan.steps("id")[2], "cancelled");
    latch.open();
    ops.plan_outcome(&plan).plan_is("cancelled").saying("step 3").saying("denied");
    gate.stop();
    assert_eq!(amounts(&site), [1, 2]);
}

#[test]
fn a_response_policy_that_cannot_be_applied_stops_the_plan() {
    let tools = json!({"createRefund": {"response": {"capture": ["$.secret"]}}});
    let site = Site::with(json!({"sources": {"shop": {"tools": tools}}}));
    let gate = site.serve();
    let plan = run(&gate, &refunds([1, 2], json!({}))).plan_is("failed").saying("step 1");
    assert_eq!(plan.steps("state"), ["succeeded", "cancelled"]);
    gate.stop();
    assert_eq!(amounts(&site), [1]);
}
