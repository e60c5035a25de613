//! Whoever has the database and not the master key cannot rewrite the audit log unseen.

use effectgate_core::digest::Hasher;
use serde_json::{Value, json};

use crate::harness::{REFUND, Site, Sql, on_both_databases, refund};

on_both_databases!(
    a_recomputed_chain_is_found_out,
    a_chain_cannot_be_passed_off_as_unkeyed,
    an_entry_cannot_be_left_for_the_gate_to_chain,
    the_chain_stays_keyed_across_a_rotation
);

const NEW_KEY: &str = "YW5vdGhlciBtYXN0ZXIga2V5IGZvciB0aGUgdGVzdHM=";

fn have_ops_approve(site: &Site, amount: u64) {
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(amount)).held();
    gate.client("ops").approve(&held);
    gate.client("support").outcome(held.id()).succeeded();
    gate.stop();
    site.cli("audit verify").exits(0);
}

/// Names another approver, and computes every hash and the head anew as a chain with no key has them.
fn forge(site: &Site, sql: Sql<'_>) {
    let (mut hash, mut position) = (Hasher::new("audit").finish(), 0);
    for line in site.cli("audit export").exits(0).stdout.lines() {
        let mut entry: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        entry.retain(|name, _| name != "position" && name != "hash");
        if entry["action"] == "approved" {
            entry["by"] = json!("mallory");
        }
        let (tenant, text) = (entry["tenant"].as_str().unwrap(), json!(entry).to_string());
        hash = Hasher::new("audit").digest(hash).text(tenant).text(&text).finish();
        position += 1;
        let text = text.replace('\'', "''");
        sql(&format!(
            "UPDATE audit SET entry = '{text}', hash = '{hash}' WHERE position = {position}"
        ));
    }
    sql(&format!("UPDATE settings SET value = '{position}:{hash}' WHERE name = 'audit head'"));
    assert!(site.cli("audit export").stdout.contains("mallory"));
}

#[track_caller]
fn fault(site: &Site) -> String {
    let found: Value = site.cli("--json audit verify").exits(1).json();
    found["fault"].as_str().unwrap().to_owned()
}

fn a_recomputed_chain_is_found_out(site: Site, sql: Sql<'_>) {
    have_ops_approve(&site, 1);
    forge(&site, sql);
    assert_eq!(fault(&site), "entry 1 has been changed or moved");
    // Nor does the gate's own next entry make it good.
    site.cli(&format!("--agent support call {REFUND} body.amount=2")).exits(3);
    assert_eq!(fault(&site), "entry 1 has been changed or moved");
}

fn a_chain_cannot_be_passed_off_as_unkeyed(site: Site, sql: Sql<'_>) {
    have_ops_approve(&site, 1);
    forge(&site, sql);
    sql("DELETE FROM settings WHERE name NOT IN ('settings', 'audit head')");
    assert_eq!(fault(&site), "the chain's key has been removed or altered");
    // The key that took its place vouches for nothing either.
    assert_eq!(fault(&site), "the chain's key has been removed or altered");
}

fn an_entry_cannot_be_left_for_the_gate_to_chain(site: Site, sql: Sql<'_>) {
    have_ops_approve(&site, 1);
    let next = sql("SELECT count(*) + 1 FROM audit").unwrap();
    sql("INSERT INTO audit (tenant, call, entry, hash)
         SELECT tenant, call, replace(entry, 'ops', 'mallory'), hash FROM audit WHERE entry LIKE '%\"approved\"%'");
    assert_eq!(fault(&site), format!("entry {next} has been changed or moved"));
}

fn the_chain_stays_keyed_across_a_rotation(mut site: Site, sql: Sql<'_>) {
    have_ops_approve(&site, 1);
    let head = site.cli("--json audit verify").json()["head"].as_str().unwrap().to_owned();
    // On PostgreSQL this entry has not joined the chain when the key changes.
    site.cli(&format!("--agent support call {REFUND} body.amount=2")).exits(3);
    site.cli_fed("secret rotate-key --stdin", NEW_KEY).exits(0);
    site.write(".effectgate/master.key", NEW_KEY);
    site.set_env("MASTER_KEY", NEW_KEY);
    site.cli(&format!("audit verify --head {head}")).exits(0);
    have_ops_approve(&site, 3);
    site.cli(&format!("audit verify --head {head}")).exits(0);
    forge(&site, sql);
    assert_eq!(fault(&site), "entry 1 has been changed or moved");
}
