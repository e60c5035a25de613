//! Rules that count what they let through.

use serde_json::{Value, json};

use crate::grants::{count_in, grant, race};
use crate::harness::{
    REFUND, Reply, Server, Site, Upstream, eventually, on_both_databases, refund,
};
use crate::plans::{amounts, refunds, run};

on_both_databases!(
    a_count_outlives_a_kill_and_then_asks,
    a_sum_lets_through_what_fits,
    ten_calls_race_for_the_last_of_a_budget_and_one_is_sent,
    ten_calls_of_two_agents_race_for_a_cap_and_the_rest_are_refused,
    what_was_spent_leaves_the_window,
    only_what_provably_had_no_effect_is_given_back,
    a_cap_holds_for_approved_and_granted_calls
);

fn rule(decision: &str, mut budget: Value) -> Value {
    budget.as_object_mut().unwrap().entry("per").or_insert("24h".into());
    json!({"tools": [REFUND], "decision": decision, "budget": budget})
}

fn allow(site: &mut Site, budget: Value) {
    site.edit(json!({"policy": [rule("allow", budget)]}));
}

/// Of the first budget.
fn used(gate: &Server) -> Value {
    gate.client("ops").get("/v1/budgets")["budgets"][0]["used"].clone()
}

fn a_count_outlives_a_kill_and_then_asks(mut site: Site) {
    allow(&mut site, json!({"count": 2}));
    let gate = site.serve();
    let agent = gate.client("support");
    // Neither a preview, a retry nor another tenant takes any of it.
    assert_eq!(agent.preview(REFUND, refund(1))["decision"], "allow");
    let first = agent.call(REFUND, refund(1)).succeeded();
    agent.call(REFUND, refund(1)).replays(&first);
    gate.client("rival").call(REFUND, refund(9)).succeeded();
    gate.kill();

    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    gate.client("trusted").call(REFUND, refund(2)).succeeded();
    assert_eq!(agent.preview(REFUND, refund(3))["decision"], "ask");
    let over = agent.call(REFUND, refund(3)).held();
    let review = &ops.show(over.id())["review"];
    assert_eq!(review["why"], "it is over the budget of rule 1");
    assert_eq!(review["rule"]["budget"]["count"], 2);
    ops.approve(&over);
    agent.outcome(over.id()).succeeded();
    assert_eq!((used(&gate), amounts(&site)), (json!(2), vec![1, 9, 2, 3]));
    agent.get("/v1/budgets").refused(403, "denied");
}

fn a_sum_lets_through_what_fits(mut site: Site) {
    allow(&mut site, json!({"sum": "args.body.amount", "max": 100}));
    let gate = site.serve();
    let agent = gate.client("support");
    agent.call(REFUND, refund(101)).held();
    agent.call(REFUND, refund(60)).succeeded();
    agent.call(REFUND, refund(41)).held();
    agent.call(REFUND, refund(i64::MAX as u64)).held();
    assert!(site.cli("grant budgets").exits(0).stdout.contains("40 of 100"));
    agent.call(REFUND, refund(40)).succeeded();
    agent.call(REFUND, refund(1)).held();
    assert_eq!((used(&gate), amounts(&site)), (json!(100), vec![60, 40]));
}

fn ten_calls_race_for_the_last_of_a_budget_and_one_is_sent(mut site: Site) {
    allow(&mut site, json!({"count": 2}));
    let gates = [site.serve(), site.serve()];
    gates[0].client("support").call(REFUND, refund(0)).succeeded();
    let answers = race(&gates);
    assert_eq!(["succeeded", "pending"].map(|it| count_in(it, &answers)), [1, 9], "{answers:?}");
    drop(gates.map(Server::stop));
    assert_eq!(site.shop.count(), 2);
}

fn ten_calls_of_two_agents_race_for_a_cap_and_the_rest_are_refused(mut site: Site) {
    allow(&mut site, json!({"count": 1, "over": "deny"}));
    let gates = [site.serve(), site.serve()];
    let agents = [gates[0].client("support"), gates[1].client("trusted")];
    let begun = (1..=10).zip(agents.iter().cycle()).map(|(n, it)| it.begin_call(REFUND, refund(n)));
    let answers = begun.collect::<Vec<_>>().into_iter().map(|it| it.unwrap().answer().unwrap());
    let (sent, refused): (Vec<_>, Vec<_>) = answers.partition(|it| it.status == 200);
    for answer in refused {
        let answer = answer.refused(429, "budget_exhausted");
        let wait: u64 = answer.message.header("retry-after").unwrap().parse().unwrap();
        assert!((86_000..87_000).contains(&wait), "{wait}");
    }
    drop(gates.map(Server::stop));
    assert_eq!((sent.len(), site.shop.count()), (1, 1));
}

fn what_was_spent_leaves_the_window(mut site: Site) {
    allow(&mut site, json!({"count": 1, "per": "400ms", "over": "deny"}));
    let gate = site.serve();
    let (agent, start) = (gate.client("support"), std::time::Instant::now());
    for amount in 1..=3 {
        eventually("room", || {
            Some(agent.call(REFUND, refund(amount))).filter(|it| it.status != 429)
        })
        .succeeded();
    }
    assert!(start.elapsed().as_millis() >= 800);
    eventually("an empty window", || (used(&gate) == 0).then_some(()));
    assert_eq!(amounts(&site), [1, 2, 3]);
}

fn only_what_provably_had_no_effect_is_given_back(mut site: Site) {
    allow(&mut site, json!({"sum": "args.body.amount", "max": 100, "over": "deny"}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    site.shop.always(Reply::json(422, json!({"error": "no such order"})));
    agent.call(REFUND, refund(100)).is("failed", "response_received");
    assert_eq!(used(&gate), 0);

    site.shop.always(Reply::hang_up());
    let [did, did_not] =
        [60, 40].map(|it| agent.call(REFUND, refund(it)).is("unknown", "sent_outcome_unknown"));
    agent.call(REFUND, refund(1)).refused(429, "budget_exhausted");
    ops.act("resolve", did.id(), json!({"outcome": "happened"}));
    assert_eq!(used(&gate), 100);
    for _ in 0..2 {
        ops.act("resolve", did_not.id(), json!({"outcome": "did_not_happen"}));
        assert_eq!(used(&gate), 60);
    }
    assert_eq!(amounts(&site), [100, 60, 40]);
}

fn a_cap_holds_for_approved_and_granted_calls(mut site: Site) {
    site.edit(json!({"policy": [rule("ask", json!({"count": 3}))]}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let [fits, too_late] = [1, 2].map(|amount| agent.call(REFUND, refund(amount)).held());
    assert_eq!(used(&gate), 0);
    grant(&gate, json!({}));
    agent.call(REFUND, refund(3)).succeeded();
    ops.approve(&fits);
    agent.outcome(fits.id()).succeeded();

    ops.approve(&too_late);
    let failed = agent.outcome(too_late.id()).is("failed", "not_sent");
    assert_eq!(failed["error"]["code"], "budget_exhausted");
    agent.call(REFUND, refund(4)).refused(429, "budget_exhausted");
    assert_eq!(ops.get("/v1/grants")["grants"][0]["uses_left"], 99);
    assert_eq!((used(&gate), amounts(&site)), (json!(3), vec![0, 3, 1]));
}

#[test]
fn a_cap_stops_a_plan() {
    let site = Site::with(json!({"policy": [rule("ask", json!({"count": 2}))]}));
    let gate = site.serve();
    let plan = run(&gate, &refunds(1..=4, json!({}))).plan_is("failed");
    assert_eq!(plan.steps("state"), ["succeeded", "succeeded", "failed", "cancelled"]);
    assert_eq!(amounts(&site), [1, 2]);
}

#[test]
fn a_call_that_could_not_connect_takes_nothing() {
    let mut site = Site::before(Upstream::down());
    allow(&mut site, json!({"count": 1}));
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(1)).is("failed", "not_sent");
    site.shop.listen(None);
    gate.client("support").call(REFUND, refund(1)).succeeded();
}

#[test]
fn a_kill_in_mid_send_gives_nothing_back() {
    let mut site = Site::with(json!({"lease": "1s"}));
    allow(&mut site, json!({"count": 1}));
    let (gate, stall) = (site.serve(), site.shop.stall());
    let _unanswered = gate.client("support").begin_call(REFUND, refund(1));
    site.shop.await_count(1);
    gate.kill();
    stall.open();

    let gate = site.serve();
    let agent = gate.client("support");
    agent.await_state(&site.shop.delivered_calls()[0], "unknown");
    agent.call(REFUND, refund(2)).held();
    assert_eq!(amounts(&site), [1]);
}

#[test]
fn an_amount_that_is_negative_missing_or_no_number_is_denied_and_fractions_add_up() {
    let mut site = Site::new();
    allow(&mut site, json!({"sum": "args.body.details.price", "max": 0.3}));
    let gate = site.serve();
    let agent = gate.client("support");
    let priced = |price: Value| json!({"body": {"amount": 1, "details": {"price": price}}});
    agent.call(REFUND, refund(1)).refused(403, "denied");
    for price in [json!(-1), json!(-0.5), json!(null), json!("0.1"), json!(true), json!([1])] {
        agent.call(REFUND, priced(price)).refused(403, "denied");
    }
    for huge in [json!(u64::MAX), json!(1e300)] {
        agent.call(REFUND, priced(huge)).held();
    }
    assert_eq!(site.shop.connections(), 0);
    agent.call(REFUND, priced(json!(0.1))).succeeded();
    agent.call(REFUND, priced(json!(0.2))).succeeded();
    agent.call(REFUND, priced(json!(0.01))).held();
    // Rounding must not make any amount free.
    agent.call(REFUND, priced(json!(0.000_000_4))).held();
    assert_eq!((used(&gate), site.shop.count()), (json!(0.3), 2));
}

#[test]
fn every_budget_that_matches_is_enforced_and_a_refused_call_takes_from_none() {
    let sum = rule("allow", json!({"sum": "args.body.amount", "max": 10, "over": "deny"}));
    let site = Site::with(json!({"policy": [rule("allow", json!({"count": 2})), sum]}));
    let gate = site.serve();
    let agent = gate.client("support");
    agent.call(REFUND, refund(5)).succeeded();
    agent.call(REFUND, refund(6)).refused(429, "budget_exhausted");
    assert_eq!(agent.preview(REFUND, refund(6))["decision"], "deny");
    agent.call(REFUND, refund(1)).succeeded();
    agent.call(REFUND, refund(2)).held();
    // No wait would make room for this one.
    let never = agent.call(REFUND, refund(11)).refused(429, "budget_exhausted");
    assert_eq!(never["error"]["retryable"], false);
    assert_eq!(amounts(&site), [5, 1]);
}

#[test]
fn reads_are_counted_too() {
    let budget = json!({"count": 2, "per": "1h", "over": "deny"});
    let site = Site::with(json!({"policy": [{"decision": "allow", "budget": budget}]}));
    let gate = site.serve();
    let read = || gate.client("support").call("shop_get_order", json!({"id": "7"}));
    read().succeeded();
    site.shop.always(Reply::json(500, json!({})));
    assert_eq!(read()["state"], "failed");
    read().refused(429, "budget_exhausted");
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn a_named_budget_keeps_its_count_when_its_rule_is_edited() {
    let named = |count, when| {
        let mut rule = rule("allow", json!({"count": count}));
        (rule["name"], rule["when"]) = (json!("refunds"), json!(when));
        json!({"policy": [rule]})
    };
    let mut site = Site::with(named(1, "true"));
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(1)).succeeded();
    site.edit(named(2, "args.body.amount < 100"));
    let gate = site.revise(gate);
    gate.client("support").call(REFUND, refund(2)).succeeded();
    gate.client("support").call(REFUND, refund(3)).held();
}

#[test]
fn a_grant_lifts_a_budget_only_while_its_rule_is_the_same() {
    let named = |when| {
        let mut rule = rule("allow", json!({"count": 1}));
        (rule["name"], rule["when"]) = (json!("refunds"), json!(when));
        json!({"policy": [rule]})
    };
    let mut site = Site::with(named("args.body.amount < 10"));
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(1)).succeeded();
    crate::grants::grant(&gate, json!({}));
    gate.client("support").call(REFUND, refund(2)).succeeded();
    site.edit(named("args.body.amount < 1000"));
    site.revise(gate).client("support").call(REFUND, refund(900)).held();
}

#[test]
fn a_faulty_budget_stops_the_start() {
    let count = || rule("allow", json!({"count": 1}));
    for (policy, words) in [
        (json!([rule("allow", json!({"sum": "args.body.amount"}))]), "a budget is"),
        (json!([rule("allow", json!({"sum": "1", "max": -1}))]), "from 0"),
        (json!([rule("allow", json!({"count": 1, "over": "allow"}))]), "`over`"),
        (json!([rule("deny", json!({"count": 1}))]), "denies"),
        (json!([count(), count()]), "`name`"),
    ] {
        let run = Site::with(json!({"policy": policy})).cli("calls").exits(2);
        assert!(run.stderr.contains(words), "{run:?}");
    }
}
