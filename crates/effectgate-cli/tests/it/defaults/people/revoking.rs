//! An approval counts only for as long as its approver could give it again.

use serde_json::json;

use super::{Holder, audited, configure_admin, require};
use crate::grants::approve_with;
use crate::harness::{REFUND, Site, Sql, eventually, on_both_databases, refund};
use crate::plans::{amounts, refunds, submit};

on_both_databases!(
    the_first_approval_stops_counting_when_its_token_is_revoked,
    an_approved_call_in_a_queue_waits_for_a_person_again,
    the_commit_has_the_last_word_on_a_node_that_has_not_heard,
    a_plan_stops_at_its_first_unsent_step_and_goes_on_once_it_is_approved_again,
    an_approver_who_leaves_the_configuration_takes_approvals_and_grants_along,
    approvals_that_have_only_a_name_count_while_a_token_has_that_name
);

fn the_first_approval_stops_counting_when_its_token_is_revoked(mut site: Site) {
    require(&mut site, json!({"count": 2}));
    configure_admin(&mut site, "finance");
    let (here, there) = (site.serve(), site.serve());
    let pat = Holder::from_operator(&site, &here, "approver pat");
    let held = here.client("support").call(REFUND, refund(100)).held();
    let plan = submit(&here, &refunds([101], json!({})));
    pat.approve(&held).held();
    pat.approve_plan(&plan).plan_is("pending");
    // A new token under the name does not inherit what the old one did.
    Holder::from_operator(&site, &here, "approver pat");
    pat.revoke(&site);

    let ops = there.client("ops");
    for approval in [&ops.approve(&held).held(), &ops.approve_plan(&plan).plan_is("pending")] {
        let approval = &approval["approval"];
        assert_eq!((&approval["decided_by"], &approval["voided"]), (&json!(["ops"]), &json!(1)));
    }
    assert_eq!(site.shop.connections(), 0);
    assert_eq!(audited(&site, "approval_voided").len(), 2);
    there.client("finance").approve(&held);
    ops.outcome(held.id()).succeeded();
    assert_eq!(amounts(&site), [100]);
}

fn an_approved_call_in_a_queue_waits_for_a_person_again(site: Site) {
    let (gate, latch) = (site.serve(), site.shop.stall());
    let (ops, pat) = (gate.client("ops"), Holder::from_operator(&site, &gate, "approver pat"));
    let calls = [1, 2, 3].map(|amount| gate.client("support").call(REFUND, refund(amount)).held());
    let [sending, queued, behind] = &calls;
    pat.approve(sending);
    site.shop.await_count(1);
    pat.approve(queued).is("ready", "not_sent");
    ops.approve(behind);
    pat.revoke(&site);
    latch.open();

    ops.outcome(behind.id()).succeeded();
    assert_eq!(amounts(&site), [1, 3]);
    assert_eq!(ops.show(sending.id()).succeeded()["approval"]["decided_by"], json!(["pat"]));
    assert_eq!(ops.show(queued.id()).held()["approval"]["decided_by"], json!([]));
    ops.approve(queued);
    ops.outcome(queued.id()).succeeded();
    assert_eq!(amounts(&site), [1, 3, 2]);
}

fn the_commit_has_the_last_word_on_a_node_that_has_not_heard(site: Site, sql: Sql<'_>) {
    let (gate, latch) = (site.serve(), site.shop.stall());
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let pat = Holder::from_operator(&site, &gate, "approver pat");
    let [first, queued, later] = [1, 2, 3].map(|it| agent.call(REFUND, refund(it)).held());
    approve_with(&pat, &first, json!({}));
    site.shop.await_count(1);
    pat.approve(&queued).is("ready", "not_sent");

    // With the directory's version left as it is, the node goes on believing in the token.
    let revoked = r#"'"revoked_at":"2020-01-01T00:00:00Z"'"#;
    sql(&format!(
        r#"UPDATE directory SET record = REPLACE(record, '"revoked_at":null', {revoked})"#
    ));
    latch.open();
    ops.outcome(first.id()).succeeded();
    pat.approve(&later).refused(403, "denied");
    agent.call(REFUND, refund(4)).held();
    ops.get(&format!("/v1/calls/{}?wait=1", queued.id())).is("ready", "not_sent");

    site.cli("tenant add news").exits(0);
    ops.await_state(queued.id(), "pending");
    assert_eq!(amounts(&site), [1]);
}

fn a_plan_stops_at_its_first_unsent_step_and_goes_on_once_it_is_approved_again(site: Site) {
    let (gate, latch) = (site.serve(), site.shop.stall());
    let (ops, pat) = (gate.client("ops"), Holder::from_operator(&site, &gate, "approver pat"));
    let plan = submit(&gate, &refunds([1, 2, 3], json!({})));
    pat.approve_plan(&plan);
    site.shop.await_count(1);
    pat.revoke(&site);
    latch.open();

    let stopped =
        eventually("a stop", || Some(ops.plan(&plan)).filter(|it| it["state"] != "running"));
    assert_eq!(stopped.plan_is("pending").steps("state"), ["succeeded", "pending", "pending"]);
    assert_eq!(amounts(&site), [1]);
    ops.plan_outcome(&ops.approve_plan(&plan)).plan_is("succeeded");
    assert_eq!(amounts(&site), [1, 2, 3]);
}

#[test]
fn a_plan_that_is_rejected_halfway_still_answers_its_retry_and_an_agent_makes_no_further_step() {
    let site = Site::new();
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let pat = Holder::from_operator(&site, &gate, "approver pat");
    let request = refunds([1, 2], json!({"run": "agent"}));
    let plan = submit(&gate, &request);
    pat.approve_plan(&plan).plan_is("running");
    agent.outcome(agent.call(REFUND, refund(1)).id()).succeeded();
    ops.plan(&plan);
    pat.revoke(&site);

    agent.call(REFUND, refund(2)).held();
    ops.post(&format!("/v1/plans/{}/reject", plan.id()), "{}").plan_is("rejected");
    submit(&gate, &request).replays(&plan);
    assert_eq!(amounts(&site), [1]);
}

#[test]
fn a_token_that_expires_takes_its_approvals_and_grants_along_with_nobody_asking() {
    let mut site = Site::new();
    require(&mut site, json!({"count": 2}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let pat = Holder::from_operator(&site, &gate, "approver pat");
    let [small, large] = [1, 100].map(|amount| agent.call(REFUND, refund(amount)).held());
    approve_with(&pat, &small, json!({}));
    agent.outcome(small.id()).succeeded();
    agent.call(REFUND, refund(2)).succeeded();
    pat.approve(&large).held();
    assert_eq!(ops.post(&pat.route("expire"), json!({"after": 1})).status, 200);

    let state = || ops.get("/v1/grants?state=all")["grants"][0]["state"].clone();
    eventually("the grant's end", || (state() == "revoked").then_some(()));
    assert_eq!(ops.show(large.id()).held()["approval"]["decided_by"], json!([]));
    agent.call(REFUND, refund(3)).held();
    assert_eq!(amounts(&site), [1, 2]);
}

fn an_approver_who_leaves_the_configuration_takes_approvals_and_grants_along(mut site: Site) {
    require(&mut site, json!({"count": 2}));
    for name in ["leaver", "mover"] {
        configure_admin(&mut site, name);
    }
    let gate = site.serve();
    let call = |amount| gate.client("support").call(REFUND, refund(amount)).held();
    let [small, first, second] = [1, 100, 101].map(call);
    approve_with(&gate.client("leaver"), &small, json!({}));
    gate.client("ops").outcome(small.id()).succeeded();
    gate.client("leaver").approve(&first).held();
    gate.client("mover").approve(&second).held();

    site.edit(json!({"approvers": {"leaver": null, "mover": {"tenant": "other"}}}));
    let gate = site.revise(gate);
    for held in [first, second] {
        let approved = gate.client("ops").approve(&held).held();
        assert_eq!(approved["approval"]["decided_by"], json!(["ops"]));
    }
    gate.client("support").call(REFUND, refund(2)).held();
    assert_eq!(amounts(&site), [1]);
}

#[test]
fn an_approved_call_waits_again_when_its_approver_leaves_a_rules_names() {
    let mut site = Site::new();
    configure_admin(&mut site, "leaver");
    require(&mut site, json!({"from": ["ops", "leaver"]}));
    let (gate, latch) = (site.serve(), site.shop.stall());
    let [first, held] = [1, 100].map(|it| gate.client("support").call(REFUND, refund(it)).held());
    gate.client("ops").approve(&first);
    site.shop.await_count(1);
    gate.client("leaver").approve(&held).is("ready", "not_sent");
    gate.kill();
    latch.open();

    require(&mut site, json!({"from": ["ops"]}));
    site.edit(json!({"approvers": {"leaver": null}}));
    let activated = site.cli("--json activate --yes").exits(0).json();
    assert_eq!(activated["cancelled"], json!([]));
    let gate = site.serve();
    let ops = gate.client("ops");
    ops.show(held.id()).held();
    ops.approve(&held);
    ops.outcome(held.id()).succeeded();
}

#[test]
fn a_held_call_is_cancelled_at_once_if_the_new_rules_leave_no_way_to_approve_it() {
    let two_of = |names: [&str; 2]| json!({"count": 2, "from": names});
    for (before, after, is_cancelled) in [
        (json!({"from": ["leaver"]}), json!({"from": ["ops"]}), true),
        (json!({"from": ["finance"]}), json!({"from": ["ops"]}), true),
        (two_of(["ops", "leaver"]), two_of(["ops", "finance"]), true),
        (two_of(["ops", "leaver"]), json!({"from": ["ops"]}), true),
        (json!({"count": 1}), json!({"count": 2}), true),
        (json!({"count": 2}), two_of(["ops", "finance"]), false),
        (two_of(["ops", "finance"]), json!({"from": ["ops"]}), false),
    ] {
        let mut site = Site::new();
        for name in ["leaver", "finance"] {
            configure_admin(&mut site, name);
        }
        require(&mut site, before.clone());
        let gate = site.serve();
        let held = gate.client("support").call(REFUND, refund(100)).held();
        let plan = submit(&gate, &refunds([101], json!({})));
        require(&mut site, after.clone());
        site.edit(json!({"approvers": {"leaver": null}}));
        let gate = site.revise(gate);
        let ops = gate.client("ops");
        if is_cancelled {
            ops.show(held.id()).is("cancelled", "not_sent").saying("approvers");
            ops.plan(&plan).plan_is("cancelled");
        } else {
            ops.plan(&plan).plan_is("pending");
            ops.approve(&held).held();
            gate.client("finance").approve(&held);
            ops.outcome(held.id()).succeeded();
        }
        assert_eq!(site.shop.count(), usize::from(!is_cancelled), "{before} to {after}");
    }
}

#[test]
fn a_held_call_is_cancelled_at_once_if_an_approval_that_it_has_no_longer_helps() {
    for (first, is_cancelled) in [("leaver", true), ("finance", false)] {
        let mut site = Site::new();
        for name in ["leaver", "finance"] {
            configure_admin(&mut site, name);
        }
        require(&mut site, json!({"count": 2, "from": ["leaver", "finance", "ops"]}));
        let gate = site.serve();
        let held = gate.client("support").call(REFUND, refund(100)).held();
        gate.client(first).approve(&held).held();
        require(&mut site, json!({"count": 2, "from": ["finance", "ops"]}));
        let gate = site.revise(gate);
        let ops = gate.client("ops");
        if is_cancelled {
            ops.show(held.id()).is("cancelled", "not_sent").saying("approvers");
        } else {
            ops.approve(&held);
            ops.outcome(held.id()).succeeded();
        }
    }
}

fn approvals_that_have_only_a_name_count_while_a_token_has_that_name(mut site: Site, sql: Sql<'_>) {
    require(&mut site, json!({"count": 2}));
    let gate = site.serve();
    let (ops, pat) = (gate.client("ops"), Holder::from_operator(&site, &gate, "approver pat"));
    let [first, second] =
        [100, 101].map(|it| gate.client("support").call(REFUND, refund(it)).held());
    for held in [&first, &second] {
        pat.approve(held).held();
    }
    // Format 1 stores them so.
    let vote = json!({"by": "pat", "via": "rest", "token": pat.id});
    sql(&format!(r#"UPDATE calls SET record = REPLACE(record, '{vote}', '"pat"')"#));
    assert_eq!(ops.show(first.id())["approval"]["votes"][0]["via"], json!(null));

    ops.approve(&first);
    ops.outcome(first.id()).succeeded();
    Holder::made_by(&ops, &gate, "approver", "pat");
    pat.revoke(&site);
    ops.approve(&second).held();
    assert_eq!(amounts(&site), [100]);
}
