//! The audit chain of an earlier format goes on as a keyed one.

use effectgate_core::ledger::{AuditEntry, Head, Tip};
use serde_json::Value;

use super::fixture::{Fixture, FixtureCopy};
use crate::harness::on_both_databases;

on_both_databases!(
    the_audit_chain_verifies_and_goes_on,
    entries_of_format_1_cannot_be_rewritten_after_the_upgrade,
    a_later_database_cannot_pass_for_one_of_format_1,
    an_upgraded_database_cannot_go_back_unnoticed,
    a_long_backlog_is_verified_and_exported_to_its_end
);

fn position(head: &str) -> u64 {
    head.parse::<Head>().unwrap().position
}

fn verify(copy: &FixtureCopy, code: i32) -> Value {
    copy.world.site.cli("activate").exits(0);
    copy.world.site.cli("--json audit verify").exits(code).json()
}

/// Changes who approved, and computes the whole chain anew as format 1 did.
fn forge(copy: &FixtureCopy) {
    let (database, mut tip) = (&copy.world.database, Tip::default());
    database.execute("DELETE FROM audit WHERE position IS NULL OR position > 20");
    database.execute("UPDATE audit SET entry = replace(entry, '\"by\":\"', '\"by\":\"not ')");
    for row in database.texts("SELECT tenant || ' ' || entry FROM audit ORDER BY position") {
        let (tenant, entry) = row.split_once(' ').unwrap();
        let Head { position, hash } = tip.extend(None, tenant, entry);
        database.execute(&format!("UPDATE audit SET hash = '{hash}' WHERE position = {position}"));
    }
    database.execute(&format!("UPDATE settings SET value = '{}' WHERE name = 'audit head'", tip.0));
}

fn the_audit_chain_verifies_and_goes_on(kind: &str) {
    for fixture in Fixture::all() {
        let copy = fixture.untouched(kind);
        let (site, head) = (&copy.world.site, copy.fact("head"));
        site.cli("activate").exits(0);
        site.cli("tenant add later").exits(0);
        let verified = site.cli(&format!("--json audit verify --head {head}")).exits(0).json();
        let length = position(verified["head"].as_str().unwrap());
        let unkeyed = verified["keyed_after"].as_u64().unwrap();
        assert!(length > position(head) && length > unkeyed, "{verified}");
        assert_eq!(unkeyed >= position(head), fixture.format == 1, "{verified}");
        let says_so = site.cli("audit verify").stdout.contains("had no key until the upgrade");
        assert_eq!(says_so, fixture.format == 1);
    }
}

fn entries_of_format_1_cannot_be_rewritten_after_the_upgrade(kind: &str) {
    let copy = Fixture::of(1).untouched(kind);
    verify(&copy, 0);
    forge(&copy);
    assert_eq!(position(verify(&copy, 1)["head"].as_str().unwrap()), 0);
}

/// The forger has format 1's tables and a log with no key. What they lack is the name by which format 1
/// knew the master key, since a later database has only its own.
fn a_later_database_cannot_pass_for_one_of_format_1(kind: &str) {
    let key_id = |copy: &FixtureCopy| {
        let settings =
            copy.world.database.texts("SELECT value FROM settings WHERE name = 'settings'");
        serde_json::from_str::<Value>(&settings[0]).unwrap()["key_id"].to_string()
    };
    let upgraded = Fixture::of(1).untouched(kind);
    upgraded.world.store();
    for known in [key_id(&upgraded), "null".to_owned()] {
        let copy = Fixture::of(1).untouched(kind);
        forge(&copy);
        let genuine = key_id(&copy);
        copy.world.database.execute(&format!(
            "UPDATE settings SET value = replace(value, '{genuine}', '{known}') WHERE name = 'settings'"
        ));
        assert_eq!(verify(&copy, 1)["fault"], "the chain's key has been removed or altered");
    }
}

/// This forger also has format 1's name for the master key, from a value that was sealed before the upgrade.
fn an_upgraded_database_cannot_go_back_unnoticed(kind: &str) {
    const NOTE: &str = ".effectgate/audit.keyed";
    let upgraded = Fixture::of(1).untouched(kind);
    verify(&upgraded, 0);
    let copy = Fixture::of(1).untouched(kind);
    let site = &copy.world.site;
    site.write(NOTE, &upgraded.world.site.read(NOTE));
    forge(&copy);
    let refusal = site.cli("audit verify").exits(2).stderr;
    assert!(
        refusal.contains("gone back to format 1") && refusal.contains("audit.keyed"),
        "{refusal}"
    );
    assert_eq!(copy.world.database.format(), 1);

    // Whoever went back on purpose does as the error says.
    std::fs::remove_file(site.path(NOTE)).unwrap();
    verify(&copy, 0);
}

/// Entries wait to join the chain both at the upgrade and after it.
fn a_long_backlog_is_verified_and_exported_to_its_end(kind: &str) {
    let copy = Fixture::of(1).untouched(kind);
    let (site, database) = (&copy.world.site, &copy.world.database);
    database.execute(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1500)
         INSERT INTO audit (tenant, call, entry) SELECT tenant, call, entry FROM audit, n WHERE position = 1",
    );
    let before = database.count("audit");
    let entry = &database.texts("SELECT entry FROM audit WHERE position = 1")[0];
    let (entry, store) = (serde_json::from_str::<AuditEntry>(entry).unwrap(), copy.world.store());
    (0..3500).for_each(|_| store.log_later(entry.clone()).unwrap());
    tokio::runtime::Runtime::new().unwrap().block_on(store.flush()).unwrap();

    let verified = verify(&copy, 0);
    let length = position(verified["head"].as_str().unwrap()) as usize;
    assert!(verified["keyed_after"] == before && length >= before + 3500, "{verified}");
    let after = database.count("audit") - 1500;
    let exported = site.cli(&format!("audit export --format csv --after {after}")).exits(0).stdout;
    assert_eq!((exported.lines().count(), exported.matches("position").count()), (1501, 1));
}
