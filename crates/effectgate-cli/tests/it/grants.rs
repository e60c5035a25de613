//! An approval can leave authority behind, and no more of it than was given.

use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};

use crate::harness::{
    Answer, Client, REFUND, Server, Site, Upstream, eventually, on_both_databases, refund,
};
use crate::plans::{amounts, refunds, submit};

on_both_databases!(
    a_grant_covers_its_uses_outlives_a_kill_and_then_asks,
    a_grant_covers_only_what_meets_its_condition,
    ten_calls_race_for_one_use_and_one_is_sent,
    a_grant_ends_with_its_time,
    a_revoked_grant_covers_nothing,
    a_raise_covers_any_tool_up_to_the_held_calls_level,
    a_grant_does_not_follow_its_tool_to_a_new_schema_or_url,
    cancelling_a_turn_withdraws_its_held_calls_and_its_grants,
    a_restore_revokes_grants
);

pub(crate) fn approve_with(by: &Client, held: &Answer, grant: Value) -> Answer {
    by.act("approve", held.id(), json!({"digest": held["approval"]["digest"], "grant": grant}))
}

/// Approves `held` with a grant, waits until it has been sent, and gives the grant.
#[track_caller]
pub(crate) fn grant_on(gate: &Server, held: &Answer, grant: Value) -> Value {
    let ops = gate.client("ops");
    let approved = approve_with(&ops, held, grant);
    assert!(approved.status < 300, "{approved:?}");
    ops.outcome(held.id()).succeeded();
    grants(gate).into_iter().find(|it| it["call"] == held.id()).unwrap()
}

/// [`grant_on`] a refund of 0.
#[track_caller]
pub(crate) fn grant(gate: &Server, grant: Value) -> Value {
    grant_on(gate, &gate.client("support").call(REFUND, refund(0)).held(), grant)
}

/// Ten different refunds at once, shared among `gates`.
pub(crate) fn race(gates: &[Server]) -> Vec<Answer> {
    let start = Barrier::new(10);
    thread::scope(|scope| {
        let racers = (1..=10).zip(gates.iter().cycle()).map(|(amount, gate)| {
            let (agent, start) = (gate.client("support"), &start);
            scope.spawn(move || {
                start.wait();
                agent.call(REFUND, refund(amount))
            })
        });
        racers.collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).collect()
    })
}

pub(crate) fn count_in(state: &str, answers: &[Answer]) -> usize {
    answers.iter().filter(|it| it["state"] == state).count()
}

/// Every grant, the newest first.
fn grants(gate: &Server) -> Vec<Value> {
    gate.client("ops").get("/v1/grants?state=all")["grants"].as_array().unwrap().clone()
}

fn revoke(by: &Client, grant: &Value) -> Answer {
    by.post(&format!("/v1/grants/{}/revoke", grant["id"].as_str().unwrap()), json!({}))
}

fn a_grant_covers_its_uses_outlives_a_kill_and_then_asks(mut site: Site) {
    site.edit(json!({"agents": {"trusted": {"level": "safe"}}}));
    let gate = site.serve();
    let made = grant(&gate, json!({"uses": 2}));
    assert_eq!(json!([made["tool"], made["by"], made["uses_left"]]), json!([REFUND, "ops", 2]));
    let agent = gate.client("support");
    gate.client("trusted").call(REFUND, refund(9)).held();
    gate.client("rival").call(REFUND, refund(9)).held();
    agent.call("shop_start_till", json!({})).held();
    // Neither a preview nor a retry takes a use.
    assert_eq!(agent.preview(REFUND, refund(1))["decision"], "allow");
    let first = agent.call(REFUND, refund(1)).succeeded();
    agent.call(REFUND, refund(1)).replays(&first);
    gate.kill();

    let gate = site.serve();
    let agent = gate.client("support");
    agent.call(REFUND, refund(2)).succeeded();
    assert_eq!(agent.preview(REFUND, refund(3))["decision"], "ask");
    agent.call(REFUND, refund(3)).held();
    assert_eq!(grants(&gate)[0]["state"], "used_up");
    assert_eq!(agent.get("/v1/grants")["grants"], json!([]));
    assert_eq!((amounts(&site), site.shop.count()), (vec![0, 1, 2], 3));
}

fn a_grant_covers_only_what_meets_its_condition(site: Site) {
    let gate = site.serve();
    grant(&gate, json!({"when": "args.body.note == 'dev'"}));
    let agent = gate.client("support");
    let to = |note| json!({"body": {"amount": 1, "note": note}});
    agent.call(REFUND, to("all")).held();
    // A condition that cannot be evaluated is not met.
    agent.call(REFUND, refund(2)).held();
    agent.call(REFUND, to("dev")).succeeded();
    assert_eq!(grants(&gate)[0]["uses_left"], 99);
    assert_eq!(amounts(&site), [0, 1]);
}

fn ten_calls_race_for_one_use_and_one_is_sent(site: Site) {
    let gates = [site.serve(), site.serve()];
    grant(&gates[0], json!({"uses": 1}));
    let answers = race(&gates);
    assert_eq!(["succeeded", "pending"].map(|it| count_in(it, &answers)), [1, 9], "{answers:?}");
    drop(gates.map(Server::stop));
    assert_eq!(site.shop.count(), 2);
}

fn a_grant_ends_with_its_time(site: Site) {
    let gate = site.serve();
    let made = grant(&gate, json!({"ttl": "200ms"}));
    eventually("its end", || (grants(&gate)[0]["state"] == "expired").then_some(()));
    gate.client("support").call(REFUND, refund(1)).held();
    assert_eq!(revoke(&gate.client("ops"), &made)["state"], "expired");
    assert_eq!(amounts(&site), [0]);
}

fn a_revoked_grant_covers_nothing(site: Site) {
    let (gate, other) = (site.serve(), site.serve());
    let made = grant(&gate, json!({}));
    for stranger in ["outsider", "rival", "trusted"].map(|name| gate.client(name)) {
        revoke(&stranger, &made).refused(404, "not_found");
        assert_eq!(stranger.get("/v1/grants?state=all&agent=support")["grants"], json!([]));
    }
    other.client("support").call(REFUND, refund(1)).succeeded();
    for _ in 0..2 {
        assert_eq!(revoke(&gate.client("ops"), &made)["state"], "revoked");
    }
    other.client("support").call(REFUND, refund(2)).held();
    assert_eq!(amounts(&site), [0, 1]);
}

fn a_raise_covers_any_tool_up_to_the_held_calls_level(mut site: Site) {
    site.edit_source(json!({"tools": {"searchOrders": {"always_ask": true}}}));
    site.edit(json!({"policy": [
        {"tools": ["shop_stop_till"], "decision": "ask"},
        {"tools": [REFUND], "when": "args.body.amount > 100", "decision": "deny"},
    ]}));
    let gate = site.serve();
    let made = grant(&gate, json!({"raise": true}));
    assert_eq!(json!([made["tool"], made["level"]]), json!([null, "medium"]));

    let agent = gate.client("support");
    agent.call("shop_start_till", json!({})).succeeded();
    agent.call("shop_delete_order", json!({"id": "7"})).held();
    agent.call("shop_search_orders", json!({})).held();
    agent.call(REFUND, refund(101)).refused(403, "denied");
    let by_rule = agent.call("shop_stop_till", json!({})).held();
    approve_with(&gate.client("ops"), &by_rule, json!({"raise": true}))
        .refused(409, "invalid_approval");
    assert_eq!(site.shop.count(), 2);
}

fn a_grant_does_not_follow_its_tool_to_a_new_schema_or_url(mut site: Site) {
    let (gate, elsewhere) = (site.serve(), Upstream::up());
    grant(&gate, json!({}));
    site.edit(json!({"approval_ttl": "2h"}));
    let gate = site.revise(gate);
    gate.client("support").call(REFUND, refund(1)).succeeded();

    site.loosen_schema();
    let gate = site.revise(gate);
    grant_on(&gate, &gate.client("support").call(REFUND, refund(2)).held(), json!({}));

    site.edit_source(json!({"url": elsewhere.url()}));
    let gate = site.revise(gate);
    gate.client("support").call(REFUND, refund(3)).held();
    assert_eq!((amounts(&site), elsewhere.connections()), (vec![0, 1, 2], 0));
}

fn cancelling_a_turn_withdraws_its_held_calls_and_its_grants(site: Site) {
    let gate = site.serve();
    let agent = gate.client("support");
    let in_turn = |turn, tool, arguments| {
        let call = json!({"tool": tool, "arguments": arguments, "session": "s", "turn": turn});
        agent.post("/v1/calls", call).held()
    };
    let [granting, held] = [0, 1].map(|amount| in_turn("1", REFUND, refund(amount)));
    let asked = in_turn("1", "gate_ask", json!({"question": "Which?"}));
    let later = in_turn("2", REFUND, refund(2));
    grant_on(&gate, &granting, json!({}));
    grant_on(&gate, &in_turn("2", "shop_search_orders", json!({})), json!({}));

    let turn = json!({"session": "s", "turn": "1"});
    for stranger in ["trusted", "outsider"] {
        assert_eq!(gate.client(stranger).post("/v1/calls/cancel", &turn)["calls"], json!([]));
    }
    assert_eq!(grants(&gate)[1]["state"], "active");
    assert_eq!(agent.post("/v1/calls/cancel", &turn).steps("id"), [asked.id(), held.id()]);
    gate.client("ops").approve(&held).refused(409, "already_decided");
    agent.show(later.id()).held();
    let states: Vec<_> = grants(&gate).iter().map(|it| it["state"].clone()).collect();
    assert_eq!(states, ["active", "revoked"]);
    agent.call(REFUND, refund(3)).held();
    assert_eq!(amounts(&site), [0]);
}

fn a_restore_revokes_grants(site: Site) {
    let (gate, file) = (site.serve(), site.path("backup.db").display().to_string());
    grant(&gate, json!({"uses": 1}));
    site.cli(&format!("backup {file}")).exits(0);
    gate.client("support").call(REFUND, refund(1)).succeeded();
    gate.stop();

    site.cli(&format!("restore {file} --replace")).exits(0);
    site.cli("restore --release").exits(0);
    let gate = site.serve();
    assert_eq!(grants(&gate)[0]["state"], "revoked");
    gate.client("support").call(REFUND, refund(2)).held();
    assert_eq!(amounts(&site), [0, 1]);
}

#[test]
fn a_grant_that_cannot_be_made_approves_nothing() {
    let mut site = Site::new();
    site.edit_source(json!({"tools": {"startTill": {"always_ask": true}}}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let held = agent.call(REFUND, refund(1)).held();
    for faulty in [
        json!({"uses": 0}),
        json!({"uses": 10_001}),
        json!({"ttl": 0}),
        json!({"ttl": "31d"}),
        json!({"when": "args.body.amount <"}),
        json!({"when": "amount < 5"}),
        json!({"when": ""}),
        json!({"wen": "true"}),
    ] {
        approve_with(&ops, &held, faulty).refused(400, "bad_request");
    }
    approve_with(&agent, &held, json!({})).refused(403, "denied");
    approve_with(&gate.client("outsider"), &held, json!({})).refused(404, "not_found");
    ops.act("approve", held.id(), json!({"grant": {}})).refused(409, "invalid_approval");

    let always = agent.call("shop_start_till", json!({})).held();
    assert_eq!(ops.show(always.id())["review"]["may_grant"], false);
    approve_with(&ops, &always, json!({})).refused(409, "invalid_approval");
    let plan = submit(&gate, &refunds([5], json!({})));
    let with_grant = json!({"digest": plan["approval"]["digest"], "grant": {}});
    assert!(ops.post(&format!("/v1/plans/{}/approve", plan.id()), with_grant).status >= 400);

    agent.show(held.id()).held();
    assert_eq!((grants(&gate).len(), site.shop.connections()), (0, 0));
}

#[test]
fn a_grant_lifts_only_what_asked_for_its_call() {
    let site = Site::with(json!({"policy": [
        {"tools": [REFUND], "decision": "ask"},
        {"tools": [REFUND], "when": "args.body.amount > 100", "decision": "ask"},
    ]}));
    let gate = site.serve();
    grant(&gate, json!({}));
    gate.client("support").call(REFUND, refund(100)).succeeded();
    gate.client("support").call(REFUND, refund(101)).held();
    assert_eq!(amounts(&site), [0, 100]);
}

#[test]
fn the_cli_makes_lists_and_revokes_a_grant() {
    let site = Site::new();
    let call =
        |amount| site.cli(&format!("--json --agent support call {REFUND} body.amount={amount}"));
    let held = call(1).exits(3).json();
    let bounds = "--uses 5 --ttl 10m --when args.body.amount<50";
    site.cli(&format!("approve {} --yes {bounds}", held["id"].as_str().unwrap())).exits(0);
    call(2).exits(0);
    call(50).exits(3);
    assert!(site.cli("grant list").exits(0).stdout.contains("4 of 5"));

    let listed = site.cli("--json grant list").exits(0).json();
    site.cli(&format!("grant revoke {}", listed["grants"][0]["id"].as_str().unwrap())).exits(0);
    call(3).exits(3);
    assert!(site.cli("grant list --all").exits(0).stdout.contains("revoked"));
    assert_eq!(amounts(&site), [1, 2]);
}
