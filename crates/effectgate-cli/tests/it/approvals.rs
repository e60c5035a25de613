//! A held call waits for a person, and what they approve is what is sent.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::harness::{
    Answer, Process, REFUND, Server, Site, Upstream, eventually, on_both_databases, refund,
};

on_both_databases!(
    a_held_call_outlives_a_kill_and_is_sent_once_on_approval,
    the_upstreams_time_out_starts_at_sending,
    approving_twice_sends_once_and_the_result_can_be_read_again,
    an_approval_needs_the_calls_own_digest_and_an_approvers_token,
    the_approver_sees_every_field_with_nothing_invisible,
    a_changed_url_or_schema_cancels_a_held_call_and_says_why,
    the_button_of_an_expired_call_leaves_the_next_one_pending
);

fn a_held_call_outlives_a_kill_and_is_sent_once_on_approval(site: Site) {
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    gate.kill();

    let gate = site.serve();
    assert_eq!(site.shop.connections(), 0);
    let approved = gate.client("ops").approve(&held);
    assert_eq!(approved["approval"]["decided_by"], json!(["ops"]));
    site.shop.await_count(1);
    gate.client("support").outcome(held.id()).succeeded();
    gate.stop();
    assert_eq!(site.shop.delivered_calls(), [held.id()]);
}

#[test]
fn the_request_that_is_sent_is_the_one_that_the_approver_saw() {
    let site = Site::new();
    let gate = site.serve();
    let ops = gate.client("ops");
    let arguments = json!({"body": {"amount": "700", "note": "größe \"L\"", "tier": null}});
    let shown = ops.show(gate.client("support").call(REFUND, arguments).id()).held();
    ops.approve(&shown);
    ops.outcome(shown.id()).succeeded();

    let sent = site.shop.only_delivery();
    let (method, path) = sent.line.split_once(' ').unwrap();
    assert_eq!(shown["request"]["method"], method);
    assert_eq!(shown["request"]["url"], format!("{}{path}", site.shop.url()));
    assert_eq!(shown["request"]["body"], sent.json());
    assert_eq!(sent.json(), json!({"amount": 700, "note": "größe \"L\"", "tier": null}));
}

fn the_upstreams_time_out_starts_at_sending(mut site: Site) {
    site.edit_source(json!({"timeout": "1s"}));
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    // Only time itself can pass the time-out.
    thread::sleep(Duration::from_millis(1500));
    gate.client("ops").approve(&held);
    gate.client("support").outcome(held.id()).succeeded();
    assert_eq!(site.shop.count(), 1);
}

fn approving_twice_sends_once_and_the_result_can_be_read_again(site: Site) {
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let held = agent.call(REFUND, refund(7)).held();
    agent.call(REFUND, refund(7)).held().replays(&held);

    assert!(ops.approve(&held).status < 300);
    ops.approve(&held).refused(409, "already_decided");
    let first = agent.outcome(held.id()).succeeded();
    ops.approve(&held).refused(409, "already_decided");
    ops.act("reject", held.id(), json!({})).refused(409, "already_decided");

    assert_eq!(first["result"]["body"], json!({"delivery": 1}));
    assert_eq!(*agent.show(held.id()), *first);
    assert_eq!(agent.call(REFUND, refund(7)).replays(&held)["result"], first["result"]);
    gate.client("trusted").show(held.id()).refused(404, "not_found");
    gate.stop();
    assert_eq!(site.shop.count(), 1);
}

fn a_changed_url_or_schema_cancels_a_held_call_and_says_why(mut site: Site) {
    let (mut gate, elsewhere) = (site.serve(), Upstream::up());
    for reason in ["schema", "URL"] {
        let held = gate.client("support").call(REFUND, refund(7)).held();
        match reason {
            "URL" => site.edit_source(json!({"url": elsewhere.url()})),
            _ => site.loosen_schema(),
        }
        gate = site.revise(gate);
        let ops = gate.client("ops");
        ops.await_state(held.id(), "cancelled").is("cancelled", "not_sent").saying(reason);
        ops.approve(&held).refused(409, "already_decided");
    }
    gate.stop();
    assert_eq!((site.shop.connections(), elsewhere.connections()), (0, 0));
}

fn the_button_of_an_expired_call_leaves_the_next_one_pending(mut site: Site) {
    site.edit(json!({"approval_ttl": "300ms"}));
    let gate = site.serve();
    let old = gate.client("support").call(REFUND, refund(7));
    gate.client("support").await_state(old.id(), "expired");

    site.edit(json!({"approval_ttl": "1h"}));
    let gate = site.revise(gate);
    assert_stale_approval_does_nothing(&site, &gate, &old);
}

/// Holds the same refund again, and then approves the `old` one.
#[track_caller]
fn assert_stale_approval_does_nothing(site: &Site, gate: &Server, old: &Answer) {
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let new = agent.call(REFUND, refund(7)).held();
    ops.approve(old).refused(409, "already_decided").saying("expired");
    agent.show(old.id()).is("expired", "not_sent");
    agent.show(new.id()).held();
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn an_expired_calls_approval_does_nothing_for_a_newer_one() {
    let mut site = Site::with(json!({"approval_ttl": "300ms"}));
    let gate = site.serve();
    let old = gate.client("support").call(REFUND, refund(7));
    // Asking the gate would itself let the call expire.
    let database = site.database();
    eventually("expiry with nobody asking", || {
        database.query_row("SELECT 1 FROM calls WHERE state = 'expired'", [], |_| Ok(())).ok()
    });
    gate.stop();

    site.edit(json!({"approval_ttl": "1h"}));
    let gate = site.serve();
    assert_stale_approval_does_nothing(&site, &gate, &old);
}

fn an_approval_needs_the_calls_own_digest_and_an_approvers_token(site: Site) {
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let [small, large] = [7, 7000].map(|amount| agent.call(REFUND, refund(amount)).held());

    let wrong = small.text("/approval/digest");
    ops.act("approve", large.id(), json!({"digest": wrong})).refused(409, "invalid_approval");
    ops.act("approve", large.id(), json!({})).refused(409, "invalid_approval");
    site.cli(&format!("approve {} --yes --digest {wrong}", large.id())).exits(1);
    agent.approve(&large).refused(403, "denied");
    agent.act("reject", large.id(), json!({})).refused(403, "denied");
    gate.cli("support", &format!("approve {} --yes", large.id())).exits(1);
    ops.call(REFUND, refund(7)).refused(403, "denied");

    agent.show(large.id()).held();
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn an_approval_id_does_not_cover_other_arguments() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let held = agent.call(REFUND, refund(7)).held();
    gate.client("ops").approve(&held);
    agent.outcome(held.id()).succeeded();

    let under_it = |n| json!({"tool": REFUND, "arguments": refund(n), "approval_id": held.id()});
    agent.post("/v1/calls", under_it(7000)).refused(409, "invalid_approval");
    agent.post("/v1/calls", under_it(7)).succeeded().replays(&held);
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_rejection_answers_the_retry_and_nobody_is_asked_again() {
    let site = Site::new();
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let held = agent.call(REFUND, refund(7)).held();
    site.cli(&format!("reject {} --reason already-refunded", held.id())).exits(0);

    let retry = agent.call(REFUND, refund(7)).is("rejected", "not_sent");
    retry.replays(&held).saying("already-refunded");
    ops.approve(&held).refused(409, "already_decided");
    assert_eq!((ops.calls().len(), site.shop.connections()), (1, 0));
}

fn the_approver_sees_every_field_with_nothing_invisible(site: Site) {
    let gate = site.serve();
    let padding = "x".repeat(100_000);
    let details = json!({
        "a_markup": "<script>alert(1)</script>",
        "b_escapes": "\u{1b}[2J\u{9b}1A\r",
        "c_key\u{202e}": "pay \u{202e}01\u{200b}",
        "d_padding": padding,
        "e_last": "the very end",
    });
    let arguments = json!({"body": {"details": details, "amount": 987_654}});
    let held = gate.client("support").call(REFUND, arguments).held();

    let id = held.id();
    for run in [
        site.cli(&format!("show {id}")),
        gate.cli("ops", &format!("show {id}")),
        site.cli(&format!("approve {id} --yes")).exits(0),
    ] {
        let screen = run.screen();
        let hidden = |it: char| (it.is_control() && it != '\n') || "\u{202e}\u{200b}".contains(it);
        assert_eq!(screen.chars().find(|it| hidden(*it)), None);
        let fields = ["<script>alert(1)</script>", "the very end", "987654", &padding];
        let escapes = [r"\u001b[2J\u009b1A", r"c_key\u202e", r"pay \u202e01\u200b"];
        for expected in fields.into_iter().chain(escapes).chain(["POST", &site.shop.url()]) {
            assert!(
                screen.contains(expected),
                "{expected:.40} in {}",
                screen.replace(&padding, "…")
            );
        }
    }
    assert_eq!(site.shop.only_delivery().json(), json!({"details": details, "amount": 987_654}));
}

#[test]
fn the_cli_alone_holds_approves_and_sends() {
    let site = Site::new();
    let held = site.cli("--json --agent support call shop_create_refund body.amount=7").exits(3);
    let id = held.json()["id"].as_str().unwrap().to_owned();
    assert!(site.cli("calls --state pending").exits(0).stdout.contains(&id));
    site.cli(&format!("wait {id} --timeout 100ms")).exits(3);
    assert_eq!(site.shop.connections(), 0);

    let waiter = Process::spawn(&mut site.command(&format!("--json wait {id} --timeout 50s")));
    site.cli(&format!("approve {id} --yes")).exits(0);
    let call = waiter.finish().exits(0).json();
    assert_eq!(call["approval"]["decided_by"], json!(["operator"]));
    assert!(!site.cli("calls --state pending").exits(0).stdout.contains(&id));
    assert_eq!(site.shop.delivered_calls(), [id]);
}

#[test]
fn approved_calls_wait_for_an_upstream_that_is_down_and_go_out_once_in_order() {
    let site = Site::before(Upstream::down());
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let held = [0, 1, 2, 3, 4].map(|amount| agent.call(REFUND, refund(amount)).held());
    let order = [3, 0, 4, 1, 2].map(|n| &held[n]);
    for call in order {
        ops.approve(call).is("ready", "not_sent");
    }
    let obstructed = eventually("a first try", || {
        Some(agent.show(order[0].id())).filter(|call| call["error"]["code"] == "unreachable")
    });
    obstructed.is("ready", "not_sent");
    // The approvals and their order were acknowledged, so they outlive the process.
    gate.kill();

    let gate = site.serve();
    site.shop.listen(None);
    for call in order {
        gate.client("support").outcome(call.id()).succeeded();
    }
    gate.stop();
    assert_eq!(site.shop.delivered_calls(), order.map(|call| call.id()));
}

#[test]
fn an_approved_call_can_be_cancelled_until_it_is_sent() {
    let site = Site::before(Upstream::down());
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let [withdrawn, kept] = [1, 2].map(|amount| agent.call(REFUND, refund(amount)).held());
    ops.approve(&withdrawn).is("ready", "not_sent");
    ops.approve(&kept).is("ready", "not_sent");
    agent.act("cancel", withdrawn.id(), json!({})).is("cancelled", "not_sent");

    let stall = site.shop.stall();
    site.shop.listen(None);
    site.shop.await_count(1);
    agent.act("cancel", kept.id(), json!({})).refused(409, "already_decided");
    stall.open();
    agent.outcome(kept.id()).succeeded();
    assert_eq!(site.shop.delivered_calls(), [kept.id()]);
}
