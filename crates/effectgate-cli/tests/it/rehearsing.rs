//! `policy test` and `policy replay`.

use serde_json::{Value, json};

use crate::harness::*;
use crate::harness::{Site, on_both_databases};

on_both_databases!(replay_shows_what_a_new_configuration_decides_differently_and_activates_nothing);

const CASES: &str = "
- name: a large refund is denied
  agent: trusted
  tool: shop_create_refund
  arguments: {body: {amount: 101}}
  expect: deny
- {agent: trusted, tool: shop_create_refund, arguments: {body: {amount: '100'}}, expect: allow}
- {agent: support, tool: shop_create_refund, arguments: {body: {amount: 100}}, expect: ask}
- {agent: trusted, tool: shop_stop_till, origin: mcp, expect: deny}
- {agent: trusted, tool: shop_stop_till, expect: allow}
- {agent: trusted, tool: shop_start_till, now: 2030-01-01T23:00:00Z, expect: ask}
- {agent: trusted, tool: shop_start_till, now: 2030-01-01T12:00:00Z, expect: allow}
";

fn over(amount: u64, decision: &str) -> Value {
    json!({"tools": [REFUND], "when": format!("args.body.amount > {amount}"), "decision": decision})
}

fn site() -> Site {
    Site::with(json!({"policy": [
        over(100, "deny"),
        {"tools": ["shop_stop_till"], "when": "origin == 'mcp'", "decision": "deny"},
        {"tools": ["shop_start_till"], "when": "now.getHours() >= 22", "decision": "ask"},
    ]}))
}

fn test(site: &Site, cases: &str) -> Run {
    site.write("cases.yaml", cases);
    site.cli(&format!("policy test {}", site.path("cases.yaml").display()))
}

#[test]
fn cases_are_decided_as_calls_would_be_and_nothing_is_sent_or_stored() {
    let site = site();
    for cases in [CASES.to_owned(), format!("\u{feff}{}", CASES.replace('\n', "\r\n"))] {
        let run = test(&site, &cases).exits(0);
        assert!(run.stdout.contains("7 passed, 0 failed"), "{run:?}");
    }
    assert_eq!((site.shop.connections(), site.path(".effectgate").exists()), (0, false));

    let run = test(&site, &CASES.replace("101", "99")).exits(1);
    let failure = run.stdout.lines().find(|line| line.starts_with("FAILED")).unwrap();
    assert!(failure.contains("a large refund") && failure.contains("expected deny, and got allow"));
    assert!(run.stdout.contains("6 passed, 1 failed"), "{run:?}");
}

#[test]
fn a_mistaken_case_does_not_pass_for_a_denial() {
    let site = site();
    for (case, code, words) in [
        ("agent: trusted, tool: shop_stop_til", 1, "did you mean `shop_stop_till`?"),
        ("agent: trustd, tool: shop_stop_till", 1, "did you mean `trusted`?"),
        ("agent: trusted, tool: shop_create_refund, arguments: {body: {amout: 101}}", 1, "amout"),
        ("agent: trusted, tool: shop_stop_till, argument: {}", 2, "cases.yaml"),
    ] {
        let run = test(&site, &format!("- {{{case}, expect: deny}}")).exits(code);
        assert!(run.screen().contains(words), "{run:?}");
    }
    for nothing in ["", "[]", "# none yet\n"] {
        assert!(test(&site, nothing).exits(2).stderr.contains("cases.yaml"));
    }
}

fn replay_shows_what_a_new_configuration_decides_differently_and_activates_nothing(mut site: Site) {
    let gate = site.serve();
    let (trusted, support) = (gate.client("trusted"), gate.client("support"));
    // More than a page of them, with the ones that matter on both sides.
    let first = trusted.call(REFUND, refund(500)).succeeded();
    (1..=70).for_each(|amount| drop(support.call(REFUND, refund(amount)).held()));
    trusted.call(REFUND, refund(1)).succeeded();
    support.call("gate_ask", json!({"question": "Why?"})).held();
    let last = support.call(REFUND, refund(2000)).held();
    let same = site.cli("--json policy replay").exits(0).json();
    assert_eq!(same, json!({"calls": 73, "skipped": 0, "changed": []}));

    let active = site.read("effectgate.yaml");
    let mut draft: Value = serde_json::from_str(&active).unwrap();
    draft["policy"] = json!([over(100, "ask"), over(1000, "deny")]);
    site.write("new.yaml", &draft.to_string());
    let mut replay = effectgate();
    replay.envs(site.env.clone()).arg("--config").arg(site.path("new.yaml"));
    let found = Process::run(replay.args(["--json", "policy", "replay"])).exits(0).json();
    let changed = found["changed"].as_array().unwrap().iter();
    let changed: Value =
        changed.map(|it| json!([it["id"], it["was"], it["now"], it["why"]])).collect();
    assert_eq!(
        changed,
        json!([[last.id(), "ask", "deny", "rule 2"], [first.id(), "allow", "ask", "rule 1"]])
    );
    support.show(last.id()).held();
    trusted.call(REFUND, refund(2000)).succeeded();
    gate.stop();

    site.edit(json!({"agents": {"trusted": null}}));
    let shown = site.cli("policy replay").exits(0).stdout;
    assert!(shown.contains("3 of 74") && shown.contains("no longer exists"), "{shown}");
    assert_eq!(site.cli("--json policy replay --since 1ms").exits(0).json()["calls"], 0);
    assert_eq!(site.shop.count(), 3);
}

#[test]
fn replay_counts_the_calls_whose_arguments_are_gone() {
    let site = Site::with(json!({"retention": "100ms"}));
    let gate = site.serve();
    let done = gate.client("trusted").call(REFUND, refund(7)).succeeded();
    eventually("pruning", || {
        gate.client("ops").show(done.id()).as_object()?.get("arguments").is_none().then_some(())
    });
    let found = site.cli("--json policy replay").exits(0).json();
    assert_eq!(found, json!({"calls": 0, "skipped": 1, "changed": []}));
}
