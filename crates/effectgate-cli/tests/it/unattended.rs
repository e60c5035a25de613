//! Scheduled work never waits for a person, and nothing lifts its ceiling.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;
use crate::harness::{Site, on_both_databases};

on_both_databases!(
    each_refusal_has_its_code_and_its_notice_and_makes_no_approval,
    no_rule_or_grant_lifts_the_ceiling_or_the_agents_level,
    a_firing_does_not_wait_on_a_held_call_that_is_like_its_own,
    rules_see_that_a_call_comes_from_a_schedule,
    the_next_firing_starts_clean
);

/// Schedules each request once, and asserts that its run is refused with that code.
#[track_caller]
fn assert_refused<const N: usize>(ops: &Client, cases: [(Value, &str); N]) -> [Answer; N] {
    cases.map(|(request, code)| (ops.schedule_soon(request), code)).map(|(schedule, code)| {
        let run = ops.first_firing(&schedule);
        let found = ["/state", "/refusal/code", "/error/code"].map(|it| run.text(it));
        assert_eq!(found, ["failed", code, code], "{run:?}");
        run
    })
}

fn calling(tool: &str, arguments: Value) -> Value {
    json!({"agent": "trusted", "tool": tool, "arguments": arguments, "ceiling": "high"})
}

fn each_refusal_has_its_code_and_its_notice_and_makes_no_approval(site: Site) {
    let mut site = with_admins(site);
    let receiver = Upstream::up();
    site.set_env("HOOK_SECRET", format!("whsec_{}", BASE64_STANDARD.encode([7; 32])));
    site.edit_source(json!({"tools": {
        "startTill": {"always_ask": true},
        "stopTill": {"unattended": "forbidden"},
        "deleteOrder": {"level": "int(args.id) > 9 ? 'high' : 'low'"},
    }}));
    let rule = |amount: u64, decision: &str| json!({"tools": [REFUND], "when": format!("args.body.amount == {amount}"), "decision": decision});
    let mut capped = rule(3, "allow");
    capped["budget"] = json!({"sum": "args.body.amount", "max": 2, "per": "1h", "over": "deny"});
    let mut soft = rule(4, "allow");
    soft["budget"] = json!({"sum": "args.body.amount", "max": 2, "per": "1h", "over": "ask"});
    site.edit(json!({
        "notify": [{"webhook": receiver.url(), "secret": {"env": "HOOK_SECRET"}}],
        "policy": [rule(1, "ask"), rule(2, "deny"), capped, soft],
    }));
    let gate = site.serve();
    let ops = gate.client("ops");
    let runs = assert_refused(
        &ops,
        [
            (refunding(json!({"ceiling": null})), "level_exceeded"),
            (refunding(json!({"agent": "support", "ceiling": "high"})), "level_exceeded"),
            (calling("shop_start_till", json!({})), "always_asks"),
            (calling("shop_stop_till", json!({})), "unattended_forbidden"),
            (calling("shop_delete_order", json!({"id": "no number"})), "level_unknown"),
            (calling(REFUND, refund(1)), "needs_interaction"),
            (calling(REFUND, refund(2)), "denied"),
            (calling(REFUND, refund(3)), "budget_exhausted"),
            (calling(REFUND, refund(4)), "needs_interaction"),
        ],
    );
    assert_eq!((ops.calls(), site.shop.count()), (Vec::new(), 0));

    for run in &runs {
        let about = |notice: &Value| notice["data"]["id"] == run.id();
        let find = || receiver.deliveries().iter().map(Message::json).find(about);
        let notice = eventually("a notice", find);
        assert!(notice["data"]["url"].as_str().unwrap().ends_with(run.id()), "{notice}");
        let timeline = ops.get(&format!("/v1/runs/{}/timeline", run.id()));
        let moments = timeline["moments"].as_array().unwrap().iter();
        let refusals = moments.filter(|it| it["kind"] == "refusal").map(|it| &it["name"]);
        assert_eq!(refusals.collect::<Vec<_>>(), [&run["refusal"]["code"]]);
    }
    assert!(receiver.deliveries().iter().all(|it| it.json()["type"] == "run.blocked"));

    let shown = gate.cli("ops", &format!("run show {}", runs[0].id())).exits(1);
    assert!(shown.stdout.contains("level_exceeded"), "{shown:#?}");
    gate.client("trusted").call("shop_stop_till", json!({})).succeeded();
}

fn no_rule_or_grant_lifts_the_ceiling_or_the_agents_level(site: Site) {
    let mut site = with_admins(site);
    site.edit(json!({"policy": [{"tools": ["shop_start_till"], "decision": "allow"}]}));
    let gate = site.serve();
    let (ops, support) = (gate.client("ops"), gate.client("support"));
    for (tool, arguments, grant) in [
        (REFUND, refund(1), json!({})),
        ("shop_delete_order", json!({"id": "1"}), json!({"raise": true})),
    ] {
        let held = support.call(tool, arguments).held();
        let approval = json!({"digest": held["approval"]["digest"], "grant": grant});
        ops.act("approve", held.id(), approval);
        support.outcome(held.id()).succeeded();
    }
    support.call(REFUND, refund(2)).succeeded();
    support.call("shop_start_till", json!({})).succeeded();
    let grants = ops.get("/v1/grants");

    let exceeding = |agent: &str, ceiling: &str, tool: &str, arguments: Value| {
        let request =
            json!({"agent": agent, "ceiling": ceiling, "tool": tool, "arguments": arguments});
        (request, "level_exceeded")
    };
    assert_refused(
        &ops,
        [
            exceeding("trusted", "low", "shop_start_till", json!({})),
            exceeding("support", "high", "shop_start_till", json!({})),
            exceeding("support", "high", REFUND, refund(3)),
            exceeding("support", "high", "shop_stop_till", json!({})),
        ],
    );
    assert_eq!((&*ops.get("/v1/grants"), site.shop.count()), (&*grants, 4));
}

fn a_firing_does_not_wait_on_a_held_call_that_is_like_its_own(site: Site) {
    let site = with_admins(site);
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    let ops = gate.client("ops");
    let run = ops.first_firing(&ops.schedule_soon(refunding(json!({"agent": "support"}))));
    assert_eq!(run["state"], "failed", "{run:?}");
    ops.show(held.id()).held();
    assert_eq!(site.shop.count(), 0);
}

fn rules_see_that_a_call_comes_from_a_schedule(site: Site) {
    let mut site = with_admins(site);
    site.edit(json!({"policy": [{"when": "origin == 'schedule'", "decision": "deny"}]}));
    let gate = site.serve();
    assert_refused(&gate.client("ops"), [(refunding(json!({})), "denied")]);
    gate.client("trusted").call(REFUND, refund(7)).succeeded();
    assert_eq!(site.shop.count(), 1);
}

fn the_next_firing_starts_clean(site: Site) {
    let site = with_admins(site);
    let gate = site.serve();
    let ops = gate.client("ops");
    let schedule = ops.schedule(refunding(json!({"every": "1s", "ceiling": "low"})));
    assert_eq!(ops.first_firing(&schedule).text("/refusal/code"), "level_exceeded");
    assert_eq!(site.shop.count(), 0);

    ops.update_schedule(&schedule, json!({"ceiling": "medium"})).schedule_is("active");
    site.shop.await_count(1);
    ops.steer("cancel", &schedule);
    let last = ops.firings(&schedule).pop().unwrap();
    assert_eq!((last.text("/state"), &last["refusal"]), ("succeeded", &json!(null)));
}
