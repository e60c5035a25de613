//! The audit log: what it says, what shows that it has been tampered with, and its export.

use std::thread;

use serde_json::{Value, json};

use crate::harness::*;
use crate::harness::{Site, Sql, on_both_databases};

on_both_databases!(
    every_decision_approval_send_and_verdict_is_there_with_who_why_and_the_revision,
    verify_finds_a_changed_a_moved_and_a_removed_entry_and_a_cut_tail,
    the_chain_stays_sound_through_concurrent_writes_pruning_and_a_restore
);

fn lines(run: Run) -> Vec<Value> {
    run.exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The head of a sound chain.
#[track_caller]
fn sound(site: &Site, options: &str) -> String {
    let found = site.cli(format!("--json audit verify {options}").trim()).exits(0).json();
    found["head"].as_str().unwrap().to_owned()
}

#[track_caller]
fn broken(site: &Site, options: &str, words: &str) {
    let run = site.cli(format!("audit verify {options}").trim()).exits(1);
    assert!(run.stdout.contains(words), "no `{words}` in {run:?}");
}

fn every_decision_approval_send_and_verdict_is_there_with_who_why_and_the_revision(mut site: Site) {
    site.edit(json!({"policy": [{"tools": [REFUND], "when": "args.body.amount > 100", "decision": "deny"}]}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    agent.call(REFUND, refund(101)).refused(403, "denied");
    let paid = json!({"body": {"amount": 1, "note": "a private note"}});
    let paid = agent.call(REFUND, paid).held();
    ops.act("approve", paid.id(), json!({"digest": paid["approval"]["digest"], "reason": "due"}));
    agent.outcome(paid.id()).succeeded();
    ops.act("reject", agent.call(REFUND, refund(2)).id(), json!({"reason": "not due"}));
    site.shop.always(Reply::hang_up());
    let lost = gate.client("trusted").call(REFUND, refund(3));
    ops.act("resolve", lost.id(), json!({"outcome": "happened", "reason": "the bank says so"}));
    site.shop.always(Reply::json(200, json!({})));
    agent.call("shop_get_order", json!({"id": "o1"})).succeeded();
    gate.stop();

    let entries = lines(site.cli("audit export"));
    let told: Vec<_> =
        entries.iter().map(|it| json!([it["action"], it["agent"], it["by"]])).collect();
    assert_eq!(
        json!(told),
        json!([
            ["activated", null, "operator"],
            ["denied", "support", "support"],
            ["held", "support", "support"],
            ["approved", "support", "ops"],
            ["claimed", "support", null],
            ["succeeded", "support", null],
            ["held", "support", "support"],
            ["rejected", "support", "ops"],
            ["claimed", "trusted", null],
            ["unknown", "trusted", null],
            ["succeeded", "trusted", "ops"],
            ["read", "support", "support"],
        ])
    );
    for (index, why) in [
        (1, "rule 1"),
        (2, "level"),
        (3, "due"),
        (7, "not due"),
        (8, "level"),
        (10, "the bank says so"),
    ] {
        let entry = &entries[index];
        assert!(entry["why"].as_str().is_some_and(|it| it.contains(why)), "{entry}");
    }
    let revision = entries[0]["revision"].as_str().unwrap();
    assert!(entries.iter().zip(1..).all(|(it, n)| it["position"] == n));
    assert!(entries.iter().all(|it| it["revision"] == revision));
    assert!(!json!(entries).to_string().contains("a private note"));
    assert!(sound(&site, "").starts_with("12:"));

    site.edit(json!({"policy": []}));
    site.cli("activate").exits(0);
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(101)).held();
    let later = lines(site.cli("audit export --after 13"));
    assert_eq!((later.len(), &later[0]["action"]), (1, &json!("held")));
    assert_ne!(later[0]["revision"].as_str().unwrap(), revision);
}

fn verify_finds_a_changed_a_moved_and_a_removed_entry_and_a_cut_tail(site: Site, sql: Sql<'_>) {
    let gate = site.serve();
    // The first entry is the activation.
    (1..=4).for_each(|n| drop(gate.client("support").call(REFUND, refund(n)).held()));
    sound(&site, "");
    sql("INSERT INTO settings SELECT 'copy', value FROM settings WHERE name = 'audit head'");
    gate.client("support").call(REFUND, refund(6)).held();
    gate.stop();
    let head = sound(&site, "");
    let earlier = format!("--head {head}");
    assert!(head.starts_with("6:sha256:"), "{head}");

    for (column, from, to) in [("entry", "support", "trusted"), ("tenant", "default", "other")] {
        let change = |from, to| {
            sql(&format!(
                "UPDATE audit SET {column} = replace({column}, '{from}', '{to}') WHERE position = 2"
            ))
        };
        change(from, to);
        broken(&site, "", "entry 2 has been changed");
        change(to, from);
    }
    let swap = "UPDATE audit SET position = 7 - position WHERE position IN (3, 4)";
    sql(swap);
    broken(&site, "", "entry 3 has been changed or moved");
    sql(swap);
    sql("UPDATE audit SET call = 'x' || call WHERE position = 2");
    broken(&site, "", "entry 2 has been moved out of its call's timeline");
    sql("UPDATE audit SET call = substr(call, 2) WHERE position = 2");
    sql(
        "INSERT INTO audit (position, tenant, call, entry) SELECT 0, tenant, call, entry FROM audit WHERE position = 2",
    );
    broken(&site, "", "slipped in");
    sql("DELETE FROM audit WHERE position = 0");
    assert_eq!(sound(&site, &earlier), head);

    let fifth = &lines(site.cli("audit export"))[4];
    sql("DELETE FROM audit WHERE position = 6");
    broken(&site, "", "has been cut");
    // No row shows what the database's own record of the end would have to be.
    let forged = format!("5:{}", fifth["hash"].as_str().unwrap());
    sql(&format!("UPDATE settings SET value = '{forged}' WHERE name = 'audit head'"));
    broken(&site, "", "has been cut after entry 5");
    // Whoever has kept a copy of that record can put it back, and only a kept head shows this.
    sql(
        "UPDATE settings SET value = (SELECT value FROM settings WHERE name = 'copy') WHERE name = 'audit head'",
    );
    assert_eq!(sound(&site, ""), forged);
    broken(&site, &earlier, "it had 6 entries, and has 5");
    site.cli(&format!("--agent support call {REFUND} body.amount=9")).exits(3);
    broken(&site, &earlier, "up to 6 have been rewritten");

    sql("DELETE FROM audit WHERE position = 3");
    broken(&site, "", "entry 3 has been removed");
    assert!(site.cli("audit verify --head 6").screen().contains("POSITION:sha256"));
}

fn the_chain_stays_sound_through_concurrent_writes_pruning_and_a_restore(
    mut site: Site,
    sql: Sql<'_>,
) {
    site.edit(json!({"retention": "100ms", "approvers": {"ops": {"manages_tenants": true}}}));
    let gates = [site.serve(), site.serve()];
    thread::scope(|scope| {
        for writer in 0..4 {
            let [agent, ops] = ["trusted", "ops"].map(|it| gates[writer % 2].client(it));
            scope.spawn(move || {
                for n in 0..5 {
                    agent.call(REFUND, refund(writer as u64 * 10 + n)).succeeded();
                    let found = ops.get("/v1/audit/verify");
                    assert_eq!((found.status, &found["fault"]), (200, &json!(null)));
                }
            });
        }
    });
    let head = sound(&site, "");
    let earlier = format!("--head {head}");
    assert!(head.starts_with("41:"), "{head}");
    eventually("pruning", || (sql("SELECT count(*) FROM parts") == Some(0)).then_some(()));
    assert_eq!(sound(&site, &earlier), head);

    let file = site.path("backup.db").display().to_string();
    gates[0].client("support").call(REFUND, refund(99)).held();
    site.cli(&format!("backup {file}")).exits(0);
    (100..102).for_each(|n| drop(gates[0].client("trusted").call(REFUND, refund(n))));
    let lost = format!("--head {}", sound(&site, &earlier));
    drop(gates.map(Server::stop));
    site.cli(&format!("restore {file} --replace")).exits(0);
    assert!(sound(&site, &earlier).starts_with("44:"));
    broken(&site, &lost, "has been cut");
}

#[test]
fn in_an_export_a_reason_stays_text() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("support");
    let reasons = [
        ("=1+1", "'=1+1"),
        (" +1", "' +1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1", r"'\u0009=1"),
        ("a,\"b\"\n=1\u{1b}[2J", r#"a,"b"\u000a=1\u001b[2J"#),
        ("größe \u{202e}", r"größe \u202e"),
    ];
    for ((reason, _), n) in reasons.iter().zip(1..) {
        agent.act("cancel", agent.call(REFUND, refund(n)).id(), json!({"reason": reason}));
    }

    let jsonl = site.cli("audit export");
    assert!(!jsonl.stdout.contains(['\u{1b}', '\u{202e}']));
    let entries = lines(jsonl);
    let exact: Vec<_> = entries.iter().skip(2).step_by(2).map(|it| &it["why"]).collect();
    assert_eq!(exact, reasons.map(|(reason, _)| reason));

    let csv = site.cli("audit export --format csv").exits(0).stdout;
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let why = reader.headers().unwrap().iter().position(|it| it == "why").unwrap();
    let cells = reader.records().skip(2).step_by(2).map(|row| row.unwrap()[why].to_owned());
    assert_eq!(cells.collect::<Vec<_>>(), reasons.map(|(_, cell)| cell));
}

#[test]
fn an_admin_reads_only_their_own_tenants_entries_and_others_none() {
    let site = Site::with(json!({"approvers": {"outsider": {"admin": true}}}));
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(7)).held();
    let theirs = gate.client("rival").call(REFUND, refund(7)).held();
    let entries = lines(gate.cli("outsider", "audit export"));
    assert_eq!((entries.len(), &entries[0]["call"]), (1, &theirs["id"]));
    gate.client("support").get("/v1/audit").refused(403, "denied");
    gate.client("ops").get("/v1/audit").refused(403, "denied").saying("audit log");
    for name in ["support", "ops", "outsider"] {
        gate.client(name).get("/v1/audit/verify").refused(403, "denied");
    }
}
