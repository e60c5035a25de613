//! Rules that want several approvers, or certain ones.

use serde_json::{Value, json};

use crate::grants::approve_with;
use crate::harness::{REFUND, Site, on_both_databases, refund, token};
use crate::plans::{amounts, refunds, submit};

on_both_databases!(
    two_approvals_must_come_from_two_people_and_the_first_outlives_a_kill,
    approvers_who_race_send_once,
    a_plan_needs_the_approvers_of_each_of_its_steps
);

/// Adds the approvers `finance` and `legal`, and a rule that asks for each of `quorums`.
fn require(site: &mut Site, quorums: &[Value]) {
    for name in ["finance", "legal"] {
        site.set_env(name, token(name));
        site.edit(json!({"approvers": {name: {"token": {"env": name}}}}));
    }
    let rule = |it| json!({"when": "args.body.amount >= 100", "decision": "ask", "approvals": it});
    site.edit(json!({"policy": quorums.iter().map(rule).collect::<Value>()}));
}

fn two_approvals_must_come_from_two_people_and_the_first_outlives_a_kill(mut site: Site) {
    require(&mut site, &[json!({"count": 2})]);
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(100)).held();
    assert_eq!(held["approval"]["quorums"][0]["count"], 2);
    let ops = gate.client("ops");
    approve_with(&ops, &held, json!({})).refused(409, "invalid_approval");
    assert_eq!(ops.approve(&held).held()["approval"]["decided_by"], json!(["ops"]));
    gate.kill();

    let gate = site.serve();
    gate.client("ops").approve(&held).refused(409, "already_decided");
    gate.client("outsider").approve(&held).refused(404, "not_found");
    assert_eq!(site.shop.connections(), 0);
    gate.client("finance").approve(&held);
    let sent = gate.client("support").outcome(held.id()).succeeded();
    assert_eq!(sent["approval"]["decided_by"], json!(["ops", "finance"]));
    assert_eq!(site.shop.delivered_calls(), [held.id()]);
}

fn approvers_who_race_send_once(mut site: Site) {
    require(&mut site, &[json!({"count": 2})]);
    let gates = [site.serve(), site.serve()];
    let held = gates[0].client("support").call(REFUND, refund(100)).held();
    let path = format!("/v1/calls/{}/approve", held.id());
    let body = json!({"digest": held["approval"]["digest"]}).to_string();
    let accepted = |names: [&str; 4]| {
        let begun = names.iter().zip(gates.iter().cycle());
        let begun =
            begun.map(|(name, gate)| gate.client(name).begin("POST", &path, &body).unwrap());
        let answers = begun.collect::<Vec<_>>().into_iter().map(|it| it.answer().unwrap());
        answers.filter(|it| it.status < 300).count()
    };
    assert_eq!((accepted(["ops"; 4]), site.shop.connections()), (1, 0));
    assert_eq!(accepted(["finance", "legal", "legal", "finance"]), 1);
    gates[0].client("support").outcome(held.id()).succeeded();
    assert_eq!(site.shop.count(), 1);
}

fn a_plan_needs_the_approvers_of_each_of_its_steps(mut site: Site) {
    require(&mut site, &[json!({"count": 2, "from": ["ops", "finance"]})]);
    let gate = site.serve();
    let (plan, ops) = (submit(&gate, &refunds([1, 100], json!({}))), gate.client("ops"));
    ops.approve_plan(&plan).plan_is("pending");
    ops.approve_plan(&plan).refused(409, "already_decided");
    gate.client("legal").approve_plan(&plan).refused(403, "denied");
    assert_eq!(site.shop.connections(), 0);
    ops.plan_outcome(&gate.client("finance").approve_plan(&plan)).plan_is("succeeded");
    assert_eq!(amounts(&site), [1, 100]);
}

#[test]
fn only_those_who_are_named_count_and_one_rejection_is_enough() {
    let mut site = Site::new();
    require(&mut site, &[json!({"count": 2, "from": ["ops", "finance"]})]);
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(100)).held();
    gate.client("legal").approve(&held).refused(403, "denied");
    site.cli(&format!("approve {} --yes", held.id())).exits(1);
    gate.cli("ops", &format!("approve {} --yes", held.id())).exits(3);
    gate.client("finance").act("reject", held.id(), json!({})).is("rejected", "not_sent");
    gate.client("finance").approve(&held).refused(409, "already_decided");
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn two_rules_need_an_approver_each_and_neither_can_grant_for_the_other() {
    let mut site = Site::new();
    require(&mut site, &[json!({"from": ["finance"]}), json!({"from": ["legal"]})]);
    let gate = site.serve();
    let [agent, finance, legal] = ["support", "finance", "legal"].map(|name| gate.client(name));
    let held = agent.call(REFUND, refund(100)).held();
    assert_eq!(finance.show(held.id())["review"]["may_grant"], false);
    approve_with(&finance, &held, json!({})).refused(409, "invalid_approval");
    finance.approve(&held).held();
    approve_with(&legal, &held, json!({})).refused(409, "invalid_approval");
    legal.approve(&held);
    agent.outcome(held.id()).succeeded();
    agent.call(REFUND, refund(101)).held();
    assert_eq!(amounts(&site), [100]);
}

#[test]
fn only_someone_who_meets_every_rule_alone_can_leave_a_grant() {
    let mut site = Site::new();
    require(&mut site, &[json!({"from": ["finance", "ops"]}), json!({"from": ["legal", "ops"]})]);
    let gate = site.serve();
    let agent = gate.client("support");
    let held = agent.call(REFUND, refund(100)).held();
    gate.client("finance").approve(&held).held();
    approve_with(&gate.client("legal"), &held, json!({})).refused(409, "invalid_approval");
    approve_with(&gate.client("ops"), &held, json!({}));
    agent.outcome(held.id()).succeeded();
    agent.call(REFUND, refund(101)).succeeded();
}

#[test]
fn a_call_that_was_held_before_a_rule_wanted_two_is_not_sent_on_one_approval() {
    let mut site = Site::new();
    let gate = site.serve();
    let [small, large] = [1, 100].map(|it| gate.client("support").call(REFUND, refund(it)).held());
    require(&mut site, &[json!({"count": 2})]);
    let gate = site.revise(gate);
    let ops = gate.client("ops");
    ops.approve(&large);
    ops.outcome(large.id()).is("cancelled", "not_sent").saying("approvers");
    ops.approve(&small);
    ops.outcome(small.id()).succeeded();
    assert_eq!(amounts(&site), [1]);
}
