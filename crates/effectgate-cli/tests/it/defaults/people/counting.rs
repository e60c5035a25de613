//! One person is one approver, however many tokens they make.

use serde_json::json;

use super::{Holder, audited, configure_admin, require, signed_in};
use crate::harness::{REFUND, Server, Site, eventually, on_both_databases, refund};
use crate::plans::{amounts, refunds, submit};

on_both_databases!(
    an_admins_tokens_count_as_that_admin_until_another_person_confirms_them,
    a_quorum_that_cannot_be_met_is_reported_with_its_fix
);

fn an_admins_tokens_count_as_that_admin_until_another_person_confirms_them(mut site: Site) {
    require(&mut site, json!({"count": 2}));
    configure_admin(&mut site, "finance");
    let gate = site.serve();
    let ops = gate.client("ops");
    let second = Holder::made_by(&ops, &gate, "admin", "second");
    let third = Holder::made_by(&second, &gate, "admin", "third");
    let held = gate.client("support").call(REFUND, refund(100)).held();
    let plan = submit(&gate, &refunds([101], json!({})));
    ops.approve(&held).held();
    third.approve_plan(&plan).plan_is("pending");

    let link = third.post("/v1/login", "{}");
    let link = link.text("/url").split_once('#').unwrap().1;
    let sessions = [json!({"token": second.secret}), json!({"link": link})];
    let [by_token, by_link] = sessions.map(|proof| signed_in(&gate, proof));
    for same in [&second, &third, &by_token, &by_link] {
        same.approve(&held).refused(409, "already_decided").saying("count as `ops`");
    }
    for same in [&ops, &second] {
        same.approve_plan(&plan).refused(409, "already_decided");
    }
    for same in [&ops, &second, &third] {
        for token in [&second, &third] {
            same.post(&token.route("confirm"), "{}").refused(403, "denied");
        }
    }
    assert_eq!(site.shop.connections(), 0);

    let confirmed = gate.client("finance").post(&second.route("confirm"), "{}");
    assert_eq!((confirmed.text("/made_by"), confirmed.text("/confirmed_by")), ("ops", "finance"));
    // Either of the two may have made `third`, and may still have it.
    second.approve_plan(&plan).refused(409, "already_decided");
    second.post(&third.route("confirm"), "{}").refused(403, "denied");
    third.approve(&held).refused(409, "already_decided");
    second.approve(&held);
    ops.outcome(held.id()).succeeded();

    site.cli(&format!("token confirm {}", third.id)).exits(0);
    ops.plan_outcome(&ops.approve_plan(&plan)).plan_is("succeeded");
    assert_eq!(amounts(&site), [100, 101]);
    let confirmers = audited(&site, "token_confirmed");
    assert_eq!(Vec::from_iter(confirmers.iter().map(|it| &it["by"])), ["finance", "operator"]);
}

#[test]
fn a_second_token_or_another_letter_case_makes_no_second_person() {
    let mut site = Site::new();
    require(&mut site, json!({"count": 2}));
    let gate = site.serve();
    let ops = gate.client("ops");
    let pat = Holder::from_operator(&site, &gate, "admin pat");
    let held = gate.client("support").call(REFUND, refund(100)).held();
    pat.approve(&held).held();
    for same in [
        Holder::from_operator(&site, &gate, "approver Pat"),
        Holder::made_by(&pat, &gate, "approver", "pat"),
        Holder::made_by(&ops, &gate, "approver", "PAT"),
    ] {
        same.approve(&held).refused(409, "already_decided");
    }
    for taken in ["OPS", "Operator"] {
        ops.post("/v1/tokens", json!({"role": "admin", "name": taken})).refused(400, "bad_request");
    }
    assert_eq!(site.shop.connections(), 0);

    Holder::from_operator(&site, &gate, "approver sam").approve(&held);
    ops.outcome(held.id()).succeeded();
}

#[test]
fn whoever_manages_tenants_is_one_person_in_each_of_them() {
    let mut site = Site::new();
    require(&mut site, json!({"count": 2}));
    site.edit(json!({"approvers": {"ops": {"manages_tenants": true}}}));
    let gate = site.serve();
    let [first, second] = ["first", "second"].map(|name| {
        let wanted = json!({"role": "approver", "name": name, "tenant": "other"});
        Holder::of(&gate, &gate.client("ops").post("/v1/tokens", wanted))
    });
    let held = gate.client("rival").call(REFUND, refund(100)).held();
    first.approve(&held).held();
    second.approve(&held).refused(409, "already_decided");
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn an_admins_token_does_not_become_an_approver_who_is_configured_later() {
    let mut site = Site::new();
    require(&mut site, json!({"count": 1}));
    let gate = site.serve();
    let early = Holder::made_by(&gate.client("ops"), &gate, "approver", "legal");
    configure_admin(&mut site, "legal");
    require(&mut site, json!({"from": ["legal"]}));
    let gate = site.revise(gate);
    let held = gate.client("support").call(REFUND, refund(100)).held();
    early.at(&gate).approve(&held).refused(403, "denied");
    assert_eq!(site.shop.connections(), 0);
}

/// A gate that wants two people, where the admin `before` has made a token and then become `after`.
fn renamed_after_making(role: &str) -> (Site, Server, Holder) {
    let mut site = Site::new();
    require(&mut site, json!({"count": 2}));
    configure_admin(&mut site, "before");
    let gate = site.serve();
    let own = Holder::made_by(&gate.client("before"), &gate, role, "dana");
    configure_admin(&mut site, "after");
    site.edit(json!({"approvers": {"before": null}}));
    let gate = site.revise(gate);
    (site, gate, own)
}

#[test]
fn an_admin_who_is_renamed_is_still_one_person_with_their_tokens() {
    let (site, gate, own) = renamed_after_making("approver");
    let renamed = gate.client("after");
    Holder::made_by(&renamed, &gate, "admin", "before");

    let held = gate.client("support").call(REFUND, refund(100)).held();
    renamed.approve(&held).held();
    own.at(&gate).approve(&held).refused(409, "already_decided");
    renamed.post(&own.route("confirm"), "{}").refused(403, "denied");
    assert_eq!(site.shop.connections(), 0);

    site.cli(&format!("token confirm {}", own.id)).exits(0);
    own.at(&gate).approve(&held);
    renamed.outcome(held.id()).succeeded();
}

#[test]
fn a_renamed_admin_gains_no_person_through_a_token_with_their_old_name() {
    let (site, gate, own) = renamed_after_making("admin");
    let (renamed, own) = (gate.client("after"), own.at(&gate));
    Holder::made_by(&renamed, &gate, "admin", "before");

    let held = gate.client("support").call(REFUND, refund(100)).held();
    renamed.approve(&held).held();
    for name in ["before", "lee"] {
        let second = Holder::made_by(&own, &gate, "approver", name);
        second.approve(&held).refused(409, "already_decided");
        renamed.post(&second.route("confirm"), "{}").refused(403, "denied");
    }
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn an_approval_under_a_borrowed_name_is_traced_to_its_token() {
    let mut site = Site::new();
    require(&mut site, json!({"count": 2}));
    let gate = site.serve();
    let pat = Holder::from_operator(&site, &gate, "approver pat");
    let borrowed = Holder::made_by(&gate.client("ops"), &gate, "approver", "pat");
    let held = gate.client("support").call(REFUND, refund(100)).held();
    borrowed.approve(&held).held();
    pat.approve(&held).refused(409, "already_decided").saying("another token of `pat`");
    assert_eq!(audited(&site, "endorsed")[0]["token"], borrowed.id);
}

#[test]
fn an_admin_whom_a_rule_names_takes_the_place_of_their_own_token() {
    let mut site = Site::new();
    configure_admin(&mut site, "finance");
    let rules = [json!({"count": 2}), json!({"from": ["ops"]})];
    let rules = rules.map(|it| json!({"decision": "ask", "approvals": it}));
    site.edit(json!({"approvers": {"ops": {"admin": true}}, "policy": rules}));
    let gate = site.serve();
    let ops = gate.client("ops");
    let held = gate.client("support").call(REFUND, refund(100)).held();
    Holder::made_by(&ops, &gate, "approver", "intern").approve(&held).held();
    assert_eq!(ops.approve(&held).held()["approval"]["decided_by"], json!(["ops"]));
    gate.client("finance").approve(&held);
    ops.outcome(held.id()).succeeded();
}

#[test]
fn a_chain_of_unconfirmed_tokens_has_a_limit_and_a_console_session_confirms_none() {
    let mut site = Site::new();
    require(&mut site, json!({"count": 2}));
    let gate = site.serve();
    let mut last = Holder::made_by(&gate.client("ops"), &gate, "admin", "a1");
    for number in 2..=16 {
        last = Holder::made_by(&last, &gate, "admin", &format!("a{number}"));
    }
    last.post("/v1/tokens", json!({"role": "admin", "name": "a17"})).refused(413, "too_large");
    let pat = Holder::from_operator(&site, &gate, "admin pat");
    let browser = signed_in(&gate, json!({"token": pat.secret}));
    browser.post(&last.route("confirm"), "{}").refused(401, "unauthenticated");
    assert_eq!(pat.post(&last.route("confirm"), "{}").status, 200);
    Holder::made_by(&last, &gate, "admin", "a17");
}

fn a_quorum_that_cannot_be_met_is_reported_with_its_fix(mut site: Site) {
    require(&mut site, json!({"count": 2}));
    site.edit(json!({"agents": {"rival": null}}));
    let unmet = |site: &Site| {
        let report = site.cli("--json doctor").exits(0).json();
        let findings = report["findings"].as_array().unwrap().iter();
        let unmet = findings.filter(|it| it["check"] == "unmet_quorum");
        Vec::from_iter(unmet.map(|it| it["message"].as_str().unwrap().to_owned()))
    };
    let before = unmet(&site);
    assert!(before.len() == 1 && before[0].contains("token create approver"), "{before:?}");
    assert!(!site.path(".effectgate/effectgate.db").exists());

    let gate = site.serve();
    let ops = gate.client("ops");
    let second = Holder::made_by(&ops, &gate, "approver", "second");
    let fix = format!("effectgate token confirm {}", second.id);
    let held = gate.client("support").call(REFUND, refund(100)).held();
    let plan = submit(&gate, &refunds([101], json!({})));
    assert!(unmet(&site)[0].contains(&fix));
    assert!(ops.plan(&plan).text("/approval/shortfall").contains(&fix));
    assert!(ops.approve(&held).text("/approval/shortfall").contains(&fix));
    assert!(gate.cli("ops", &format!("show {}", held.id())).stdout.contains(&fix));

    site.cli(&format!("token confirm {}", second.id)).exits(0);
    assert_eq!(unmet(&site), [""; 0]);
    eventually("enough people", || {
        ops.show(held.id())["approval"]["shortfall"].is_null().then_some(())
    });
    second.approve(&held);
    ops.outcome(held.id()).succeeded();
}

#[test]
fn a_rule_that_names_another_tenants_approver_is_reported_too() {
    let mut site = Site::new();
    require(&mut site, json!({"count": 2, "from": ["ops", "outsider"]}));
    assert!(site.cli("doctor").exits(0).stdout.contains("`outsider` cannot"));
    let held = site.serve().client("support").call(REFUND, refund(100)).held();
    assert!(held.text("/approval/shortfall").contains("`outsider` cannot"));
}
