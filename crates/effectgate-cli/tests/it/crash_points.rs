//! The gate aborts at each point around commit and send. Then it is restarted, and the agent retries.

use serde_json::json;

use self::Left::{Approved, Held, Nothing, Succeeded, Unknown};
use crate::harness::{Answer, Client, REFUND, Server, Site, on_both_databases, refund};

on_both_databases!(
    an_allowed_write_is_sent_at_most_once_wherever_the_gate_dies,
    an_approved_write_is_sent_at_most_once_wherever_the_gate_dies
);

const SIGABRT: i32 = 6;

/// What the database must hold after the crash.
#[derive(Clone, Copy, PartialEq)]
enum Left {
    Nothing,
    Held,
    Approved,
    Unknown,
    Succeeded,
}

/// Its name, what a crash there leaves, and how often the shop has had the request by then.
type Point = (&'static str, Left, usize);

const ALLOWED: &[Point] = &[
    ("before connecting", Nothing, 0),
    ("after connecting", Nothing, 0),
    ("before committing claimed", Nothing, 0),
    ("after committing claimed", Unknown, 0),
    ("before sending", Unknown, 0),
    ("after sending", Unknown, 1),
    ("before committing succeeded", Unknown, 1),
    ("after committing succeeded", Succeeded, 1),
];

const APPROVED: &[Point] = &[
    ("before committing held", Nothing, 0),
    ("after committing held", Held, 0),
    ("before committing approved", Held, 0),
    ("after committing approved", Approved, 0),
    ("before connecting", Approved, 0),
    ("after connecting", Approved, 0),
    ("before committing claimed", Approved, 0),
    ("after committing claimed", Unknown, 0),
    ("before sending", Unknown, 0),
    ("after sending", Unknown, 1),
    ("before committing succeeded", Unknown, 1),
    ("after committing succeeded", Succeeded, 1),
];

fn crash(site: &Site, agent: &str, (point, _, delivered): Point) {
    println!("crashing {point}");
    let mut command = site.command("serve --listen 127.0.0.1:0");
    // A core dump goes with the site.
    let gate = Server::start(command.env("EFFECTGATE_CRASH_AT", point).current_dir(site.path("")));
    if let Ok(held) = gate.client(agent).begin_call(REFUND, refund(7)).unwrap().answer() {
        let held = held.held();
        let path = format!("/v1/calls/{}/approve", held.id());
        let body = json!({"digest": held["approval"]["digest"]}).to_string();
        // The answer races with the crash.
        let _ = gate.client("ops").begin("POST", &path, &body).unwrap().answer();
    }
    let run = gate.process.finish();
    assert_eq!(run.signal, Some(SIGABRT), "{run:#?}");
    assert_eq!(site.shop.count(), delivered);
}

fn recover(site: &Site, agent: &str, (point, left, delivered): Point) {
    println!("recovering from a crash {point}");
    let gate = site.serve();
    let (agent, ops) = (gate.client(agent), gate.client("ops"));
    let calls = ops.calls();
    assert_eq!(calls.len(), usize::from(left != Nothing), "{calls:?}");
    let stored = || calls[0]["id"].as_str().unwrap();
    let retry = || agent.call(REFUND, refund(7));

    let call = match left {
        Nothing => complete(retry(), &agent, &ops),
        Held => complete(retry().held().replays(&ops.show(stored())), &agent, &ops),
        Approved | Succeeded => ops.outcome(stored()).succeeded(),
        Unknown => ops.await_state(stored(), "unknown").is("unknown", "sent_outcome_unknown"),
    };
    let again = retry().replays(&call);
    assert_eq!(again["state"], call["state"]);
    assert_eq!(ops.calls().len(), 1);
    gate.stop();
    let deliveries = if left == Unknown { delivered } else { 1 };
    assert_eq!(site.shop.delivered_calls(), vec![call.id(); deliveries]);
}

fn complete(call: Answer, agent: &Client, ops: &Client) -> Answer {
    if call["state"] == "pending" {
        ops.approve(&call);
    }
    agent.outcome(call.id()).succeeded()
}

fn survives(agent: &str, points: &[Point], kind: &str) {
    let sites: Vec<_> = points.iter().map(|_| Site::on(kind)).collect();
    // All crash first, so that their leases run out together.
    sites.iter().zip(points).for_each(|((site, _), point)| crash(site, agent, *point));
    sites.iter().zip(points).for_each(|((site, _), point)| recover(site, agent, *point));
}

fn an_allowed_write_is_sent_at_most_once_wherever_the_gate_dies(kind: &str) {
    survives("trusted", ALLOWED, kind);
}

fn an_approved_write_is_sent_at_most_once_wherever_the_gate_dies(kind: &str) {
    survives("support", APPROVED, kind);
}
