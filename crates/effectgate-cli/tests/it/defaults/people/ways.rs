//! Each decision records how it came. `tests/e2e/test_terminal.py` has those that need a terminal.

use effectgate::{CallRequest, Config, Gate, Via};
use serde_json::{Value, json};

use super::{audited, signed_in};
use crate::harness::{Answer, REFUND, Reply, Site, on_both_databases, refund, token};
use crate::plans::{refunds, submit};

on_both_databases!(an_approval_says_how_it_came_in_the_call_and_in_the_audit_log);

fn ways(site: &Site, action: &str) -> Value {
    audited(site, action).iter().map(|entry| entry["via"].clone()).collect()
}

fn an_approval_says_how_it_came_in_the_call_and_in_the_audit_log(site: Site) {
    let gate = site.serve();
    let (ops, browser) = (gate.client("ops"), signed_in(&gate, json!({"token": token("ops")})));
    let approve = |held: &Answer| format!("approve {} --yes", held.id());
    type Approve<'a> = &'a dyn Fn(&Answer);
    let approvals: [(&str, Approve<'_>); 5] = [
        ("rest", &|held| drop(ops.approve(held))),
        ("console", &|held| drop(browser.approve(held))),
        ("console", &|held| drop(browser.with("effectgate-via", "terminal").approve(held))),
        ("script", &|held| drop(gate.cli("ops", &approve(held)).exits(0))),
        ("script", &|held| drop(site.cli(&approve(held)).exits(0))),
    ];
    for ((via, approve), amount) in approvals.iter().zip(1..) {
        let held = gate.client("support").call(REFUND, refund(amount)).held();
        for forged in ["console", "library"] {
            ops.with("effectgate-via", forged).approve(&held).refused(400, "bad_request");
        }
        approve(&held);
        assert_eq!(ops.outcome(held.id()).succeeded().text("/approval/votes/0/via"), *via);
        let shown = gate.cli("ops", &format!("show {}", held.id())).stdout;
        assert!(shown.contains(&format!("({via})")), "{shown}");
    }
    assert_eq!(ways(&site, "approved"), json!(approvals.map(|(via, _)| via)));
}

#[test]
fn so_do_a_rejection_an_answer_a_verdict_and_the_decision_on_a_plan() {
    let site = Site::new();
    let gate = site.serve();
    let (agent, browser) =
        (gate.client("support"), signed_in(&gate, json!({"token": token("ops")})));
    let (held, question) = (agent.call(REFUND, refund(1)), json!({"question": "Which?"}));
    let question = agent.call("gate_ask", question);
    let [approved, rejected] = [2, 3].map(|it| submit(&gate, &refunds([it], json!({}))));
    for decided in [
        browser.act("reject", held.id(), json!({})),
        browser.act("respond", question.id(), json!({"answer": "This one"})),
        browser.post(&format!("/v1/plans/{}/reject", rejected.id()), "{}"),
        browser.plan_outcome(&browser.approve_plan(&approved)),
    ] {
        assert_eq!(decided["approval"]["votes"], json!([{"by": "ops", "via": "console"}]));
    }
    site.shop.always(Reply::hang_up());
    let unknown = gate.client("trusted").call(REFUND, refund(4));
    let settled = gate.client("ops").act("resolve", unknown.id(), json!({"outcome": "happened"}));
    assert_eq!(settled.text("/resolution/via"), "rest");

    assert_eq!(ways(&site, "rejected"), json!(["console", "console"]));
    assert_eq!(ways(&site, "approved"), json!(["console"]));
    assert_eq!(ways(&site, "succeeded"), json!(["console", null, "rest"]));
}

#[tokio::test]
async fn a_programs_approval_comes_through_the_library() {
    let site = Site::new();
    let gate = Gate::open(Config::load(site.path("effectgate.yaml")).unwrap()).await.unwrap();
    let held = gate.agent("support").unwrap().call(CallRequest::new(REFUND, refund(1))).await;
    let held = held.unwrap();
    let approved = gate.operator().approve(held.id, &held.approval.unwrap().digest, None).await;
    assert_eq!(approved.unwrap().approval.unwrap().votes[0].via, Some(Via::Library));
    gate.close().await;
}
