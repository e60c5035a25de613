//! Retention, backup and restore.

use serde_json::json;

use crate::harness::*;

#[test]
fn retention_removes_arguments_and_results_and_the_key_still_stops_a_retry() {
    let site = Site::with(json!({"retention": "300ms"}));
    let gate = site.serve();
    let keyed = json!({"tool": REFUND, "arguments": refund(7), "idempotency_key": "k"});
    let held = gate.client("support").call(REFUND, refund(8)).held();
    let done = gate.client("trusted").post("/v1/calls", &keyed).succeeded();

    let ops = gate.client("ops");
    let old = eventually("it is forgotten", || {
        Some(ops.show(done.id())).filter(|call| call["result"]["truncated"] == true)
    });
    assert_eq!((old.get("arguments"), &old["result"]["body"]), (None, &json!(null)));
    let parts = "SELECT group_concat(DISTINCT call) FROM parts";
    assert_eq!(
        site.database().query_row(parts, [], |row| row.get::<_, String>(0)).unwrap(),
        held.id()
    );

    gate.client("trusted").post("/v1/calls", &keyed).succeeded().replays(&done);
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_restore_doubts_what_was_unfinished_and_holds_writes_until_they_are_released() {
    let site = Site::new();
    let file = site.path("backup.db").display().to_string();
    let gate = site.serve();
    let done = gate.client("trusted").call(REFUND, refund(1)).succeeded();
    let held = gate.client("support").call(REFUND, refund(2)).held();
    site.cli(&format!("backup {file}")).exits(0);
    assert!(site.cli(&format!("backup {file}")).exits(2).stderr.contains("never overwrites"));

    // The backup knows nothing of this.
    gate.client("ops").approve(&held);
    gate.client("support").outcome(held.id()).succeeded();
    gate.stop();

    assert!(site.cli(&format!("restore {file}")).exits(2).stderr.contains("--replace"));
    assert_eq!(
        site.cli(&format!("--json restore {file} --replace")).exits(0).json()["unfinished"],
        1
    );
    let gate = site.serve();
    assert_eq!(gate.client("trusted").show(done.id()).succeeded()["result"], done["result"]);
    gate.client("ops").approve(&held).refused(409, "already_decided");
    gate.client("support")
        .call(REFUND, refund(2))
        .is("unknown", "sent_outcome_unknown")
        .replays(&held);
    gate.client("trusted").call(REFUND, refund(3)).refused(503, "unavailable").saying("restored");
    assert_eq!(site.shop.count(), 2);

    site.cli("restore --release").exits(0);
    gate.client("trusted").call(REFUND, refund(3)).succeeded();
}

#[test]
fn a_restore_needs_a_backup_and_its_master_key_and_otherwise_changes_nothing() {
    let (site, elsewhere) = (Site::new(), Site::new());
    let file = site.path("backup.db").display().to_string();
    let id = site
        .cli("--json --agent support call shop_create_refund body.amount=7")
        .exits(3)
        .json()["id"]
        .take();
    site.cli(&format!("backup {file}")).exits(0);

    let not_a_backup = format!("restore {} --replace", site.path("shop.yaml").display());
    assert!(site.cli(&not_a_backup).exits(2).stderr.contains("is not a backup"));
    assert_eq!(site.cli("--json calls").exits(0).json()["calls"][0]["state"], "pending");

    assert!(elsewhere.cli(&format!("restore {file}")).exits(2).stderr.contains("master key"));
    elsewhere.write(".effectgate/master.key", &site.read(".effectgate/master.key"));
    elsewhere.cli(&format!("restore {file}")).exits(0);
    let shown = elsewhere.cli(&format!("--json show {}", id.as_str().unwrap())).exits(0).json();
    assert_eq!((&shown["state"], &shown["arguments"]), (&json!("unknown"), &refund(7)));
}
