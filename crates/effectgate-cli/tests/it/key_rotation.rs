//! `secret rotate-key` loses nothing, wherever it is interrupted.

use serde_json::json;

use crate::harness::{
    Answer, Line, Process, REFUND, Relay, Server, Site, eventually, on_postgres, refund,
};

on_postgres!(
    a_named_key_is_replaced_on_postgres_and_the_old_one_is_refused,
    a_crash_while_rotating_on_postgres_leaves_one_key_that_opens_everything
);

const NEW_KEY: &str = "YW5vdGhlciBtYXN0ZXIga2V5IGZvciB0aGUgdGVzdHM=";
const KEY_FILE: &str = ".effectgate/master.key";

/// Each point, and whether the new key is in force after a crash there.
const POINTS: [(&str, bool); 2] =
    [("before committing a key", false), ("after committing a key", true)];

/// One of each thing that is sealed: a secret, a result, and a held call's arguments.
struct Sealed {
    done: Answer,
    held: Answer,
}

impl Sealed {
    fn in_site(site: &mut Site) -> (Self, Server) {
        site.edit_source(json!({"auth": {"bearer": {"vault": "shop"}}}));
        site.edit(json!({"approvers": {"ops": {"admin": true}}}));
        site.cli_fed("secret set shop", "sealed-key").exits(0);
        let gate = site.serve();
        let done = gate.client("trusted").call(REFUND, refund(1)).succeeded();
        (Self { done, held: gate.client("support").call(REFUND, refund(2)).held() }, gate)
    }

    fn survives(&self, site: &Site) {
        let gate = site.serve();
        let retry = gate.client("trusted").call(REFUND, refund(1)).replays(&self.done);
        assert_eq!(retry["result"], self.done["result"]);
        gate.client("support").call(REFUND, refund(2)).held().replays(&self.held);
        gate.client("ops").approve(&self.held);
        gate.client("support").outcome(self.held.id()).succeeded();
        gate.stop();
        let [_, sent] = &site.shop.deliveries()[..] else { panic!("not two deliveries") };
        assert_eq!(sent.json(), refund(2)["body"]);
        assert_eq!(sent.header("authorization"), Some("Bearer sealed-key"));
    }
}

#[track_caller]
fn assert_key_is_refused(site: &Site) {
    assert!(site.cli("calls").exits(2).stderr.contains("master key"));
}

/// For a gate that has outlived its key.
fn assert_refuses_everything(gate: Server) {
    let (agent, secret) = (gate.client("trusted"), json!({"name": "shop", "value": "stale"}));
    assert_eq!(gate.client("ops").post("/v1/secrets", secret).status, 503);
    let is_for_the_key = |refusal: Answer| refusal.text("/error/message").contains("rotated");
    eventually("it is back", || is_for_the_key(agent.call(REFUND, refund(3))).then_some(()));
    assert_eq!(gate.client("support").call(REFUND, refund(4)).status, 503);
    eventually("a refusal", || (agent.preview(REFUND, refund(5)).status == 503).then_some(()));
    assert_eq!(agent.call("shop_get_order", json!({"id": "o1"})).status, 503);
    gate.kill();
}

#[test]
fn the_gates_own_key_is_replaced_and_the_old_one_opens_only_old_backups() {
    let mut site = Site::new();
    let (sealed, gate) = Sealed::in_site(&mut site);
    let (old, backup) = (site.read(KEY_FILE), site.path("backup.db").display().to_string());
    site.cli(&format!("backup {backup}")).exits(0);
    gate.stop();
    let rotated = site.cli("--json secret rotate-key").exits(0).json();
    assert_eq!(site.read(rotated["old_key_file"].as_str().unwrap()), old);
    sealed.survives(&site);

    let restore = format!("restore {backup} --replace");
    assert!(site.cli(&restore).exits(2).stderr.contains("master key"));
    site.write(KEY_FILE, &old);
    assert_key_is_refused(&site);
    let elsewhere = Site::new();
    elsewhere.write(KEY_FILE, &old);
    elsewhere.cli(&restore).exits(0);
}

fn a_named_key_is_replaced_on_postgres_and_the_old_one_is_refused() {
    let (mut site, database) = Site::on_postgres();
    let relay = Relay::to(&database);
    site.use_database(&relay.url);
    let (sealed, gate) = Sealed::in_site(&mut site);
    // Only a gate that is cut off from the database can miss a rotation.
    relay.set(Line::Cut);
    site.use_database(&database.url);
    assert!(site.cli("secret rotate-key").exits(2).stderr.contains("--stdin"));
    site.cli_fed("secret rotate-key --stdin", "too short").exits(2);
    site.cli_fed("secret rotate-key --stdin", NEW_KEY).exits(0);
    relay.set(Line::Open);
    assert_refuses_everything(gate);
    assert_key_is_refused(&site);

    site.set_env("MASTER_KEY", NEW_KEY);
    site.cli_fed("secret rotate-key --stdin", NEW_KEY).exits(2);
    sealed.survives(&site);
}

#[test]
fn a_crash_while_rotating_the_gates_own_key_leaves_a_database_that_opens() {
    for (point, is_rotated) in POINTS {
        let mut site = Site::new();
        let (sealed, gate) = Sealed::in_site(&mut site);
        gate.stop();
        let old = site.read(KEY_FILE);
        Process::run(&mut site.doomed("secret rotate-key", point)).aborted();
        site.cli("secret list").exits(0);
        assert_eq!(site.read(KEY_FILE) != old, is_rotated, "{point}");
        assert!(site.data().contains(old.trim()), "earlier backups need the old key");

        site.cli("secret rotate-key").exits(0);
        sealed.survives(&site);
    }
}

fn a_crash_while_rotating_on_postgres_leaves_one_key_that_opens_everything() {
    for (point, is_rotated) in POINTS {
        let (mut site, _database) = Site::on_postgres();
        let (sealed, gate) = Sealed::in_site(&mut site);
        gate.stop();
        let mut rotation = Process::spawn(&mut site.doomed("secret rotate-key --stdin", point));
        rotation.write_line(NEW_KEY);
        rotation.finish().aborted();
        if is_rotated {
            assert_key_is_refused(&site);
            site.set_env("MASTER_KEY", NEW_KEY);
        }
        sealed.survives(&site);
    }
}
