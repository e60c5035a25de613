//! A backup is whole or is not there, and each error names the file that is at fault.

use std::fs;

use rusqlite::Connection;
use serde_json::json;

use super::{assert_says, back_up, backup_path};
use crate::harness::{Process, REFUND, Site, on_both_databases, refund};

on_both_databases!(
    a_damaged_backup_is_named_and_changes_nothing,
    a_backup_that_fails_or_is_killed_leaves_nothing_behind,
    a_restore_removes_no_secret_unless_it_is_told_to_replace
);

const PAGE: usize = 4096;

fn a_damaged_backup_is_named_and_changes_nothing(site: Site) {
    let gate = site.serve();
    let paid = gate.client("trusted").call(REFUND, refund(1)).succeeded();
    site.write(".effectgate/workspaces/box/default/trusted/notes", "in the backup");
    let file = back_up(&site);
    site.write(".effectgate/workspaces/box/default/trusted/notes", "later");
    let later = gate.client("trusted").call(REFUND, refund(2)).succeeded();
    gate.stop();

    let whole = fs::read(&file).unwrap();
    let page_of_calls: i64 = Connection::open(&file)
        .unwrap()
        .query_row("SELECT rootpage FROM sqlite_schema WHERE name = 'calls'", [], |row| row.get(0))
        .unwrap();
    let calls = (page_of_calls as usize - 1) * PAGE;
    let edit = |change: &dyn Fn(&mut Vec<u8>)| {
        let mut bytes = whole.clone();
        change(&mut bytes);
        fs::write(&file, bytes).unwrap();
    };
    let run = |sql: &str| {
        edit(&|_| {});
        Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    };
    let damages: [(&str, &dyn Fn()); 7] = [
        ("a page of zeros", &|| edit(&|bytes| bytes[calls..][..PAGE].fill(0))),
        ("cut short", &|| edit(&|bytes| bytes.truncate(bytes.len() / 2))),
        ("empty", &|| edit(&Vec::clear)),
        ("a record that is no JSON", &|| run("UPDATE calls SET record = '[' || record")),
        ("a lost key", &|| run("DELETE FROM marks")),
        ("a changed file", &|| run("UPDATE backup_attachment SET sealed = zeroblob(99)")),
        ("files cut short", &|| run("DELETE FROM backup_attachment WHERE number > 0")),
    ];
    for (what, damage) in damages {
        eprintln!("{what}");
        damage();
        let refusal = site.cli(&format!("restore {} --replace", file.display())).exits(2);
        assert!(refusal.stderr.starts_with(&format!("error: {} ", file.display())), "{refusal:#?}");
        assert_says(&refusal, "damaged");
        assert!(!refusal.stderr.contains("move it away"), "{refusal:#?}");
    }

    assert_eq!(site.read(".effectgate/workspaces/box/default/trusted/notes"), "later");
    assert_eq!(fs::read_dir(site.path(".effectgate/workspaces")).unwrap().count(), 1);
    let gate = site.serve();
    for call in [paid, later] {
        gate.client("ops").show(call.id()).succeeded();
    }
    gate.client("trusted").call(REFUND, refund(3)).succeeded();
}

fn a_backup_that_fails_or_is_killed_leaves_nothing_behind(site: Site) {
    let gate = site.serve();
    let large = json!({"body": {"amount": 1, "note": "x".repeat(3 << 20)}});
    gate.client("support").call(REFUND, large).held();
    gate.stop();
    let file = backup_path(&site);
    let line = format!("backup {}", file.display());
    let assert_nothing_is_left = || {
        let left: Vec<_> = fs::read_dir(site.path("backups")).unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
    };
    // Beyond this size a write raises a signal or, if that is ignored, fails as on a full disk.
    let cramped = |first: &str| {
        Process::run(&mut site.in_shell(&format!(r#"{first}; ulimit -f 1024; exec "$@""#), &line))
    };

    let refusal = cramped(r#"trap "" XFSZ"#).exits(2);
    assert_says(&refusal, &format!("{} cannot be written", file.display()));
    assert_nothing_is_left();
    assert_eq!(cramped("ulimit -c 0").code, None, "the signal ends it");
    assert_nothing_is_left();

    site.cli(&line).exits(0);
    assert_eq!(fs::read_dir(site.path("backups")).unwrap().count(), 1);
}

fn a_restore_removes_no_secret_unless_it_is_told_to_replace(site: Site) {
    site.cli("activate").exits(0);
    let restore = format!("restore {}", back_up(&site).display());
    site.cli_fed("secret set shown_once", "the-only-copy").exits(0);
    assert_says(&site.cli(&restore).exits(2), "--replace");
    assert!(site.cli("secret list").exits(0).stdout.contains("shown_once"));
}

#[test]
fn a_backup_can_be_restored_from_a_pipe() {
    let site = Site::new();
    site.cli("--agent support call shop_create_refund body.amount=7").exits(3);
    let mut restore =
        site.in_shell(r#"cat "$BACKUP" | "$@""#, "--json restore /dev/stdin --replace");
    let restored = Process::run(restore.env("BACKUP", back_up(&site)));
    assert_eq!(restored.exits(0).json()["unfinished"], 1);
}
