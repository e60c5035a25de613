//! A secret is known before its first use, and for a while after its last.

use serde_json::{Value, json};

use super::read;
use crate::harness::{Issuer, Reply, Server, Site, Sql, eventually, on_both_databases};

on_both_databases!(
    a_vaults_former_values_are_removed_after_a_restart_and_a_new_key_until_their_time_is_up,
    a_vault_keeps_only_the_latest_former_values,
    a_service_cannot_show_one_tenant_the_credential_of_another,
);

const GONE: &str = "[redacted]";

/// What an agent gets if the shop's reply has `texts`.
fn echoed(site: &Site, gate: &Server, texts: &[&str]) -> Value {
    site.shop.always(Reply::json(200, json!(texts)));
    read(gate)["result"]["body"].clone()
}

fn set(gate: &Server, admin: &str, name: &str, value: &str) {
    let answer = gate.client(admin).post("/v1/secrets", json!({"name": name, "value": value}));
    assert_eq!(answer.status, 200, "{answer:?}");
}

fn with_vault(site: &mut Site) {
    site.edit_source(json!({"auth": {"bearer": {"vault": "shop"}}}));
    site.edit(json!({"approvers": {"ops": {"admin": true}, "outsider": {"admin": true}}}));
}

fn a_vaults_former_values_are_removed_after_a_restart_and_a_new_key_until_their_time_is_up(
    mut site: Site,
    sql: Sql<'_>,
) {
    with_vault(&mut site);
    let all = ["first-shop-key", "second-shop-key", "third-shop-key", "a-spare-key"];
    let gate = site.serve();
    all[..3].iter().for_each(|value| set(&gate, "ops", "shop", value));
    set(&gate, "ops", "spare", all[3]);
    gate.cli("ops", "secret remove spare").exits(0);
    assert_eq!(echoed(&site, &gate, &all), json!([GONE; 4].as_slice()));
    assert_eq!(gate.client("ops").get("/v1/secrets")["secrets"].as_array().unwrap().len(), 1);
    gate.stop();

    let key = format!("{}=", "A".repeat(43));
    site.cli_fed("secret rotate-key --stdin", &key).exits(0);
    site.set_env("NEW_KEY", key);
    site.edit(json!({"master_key": {"env": "NEW_KEY"}}));
    let gate = site.serve();
    assert_eq!(echoed(&site, &gate, &all), json!([GONE; 4].as_slice()));
    gate.stop();

    let week = 7 * 24 * 3600 * 1_000_000_i64;
    sql(&format!("UPDATE retired_secrets SET until = until - {week} WHERE name = 'shop'"));
    let gate = site.serve();
    assert_eq!(echoed(&site, &gate, &all), json!([all[0], all[1], GONE, GONE]));
    let is_erased = || (sql("SELECT COUNT(*) FROM retired_secrets") == Some(1)).then_some(());
    eventually("the old values' erasure", is_erased);
}

fn a_vault_keeps_only_the_latest_former_values(mut site: Site) {
    with_vault(&mut site);
    let gate = site.serve();
    (10..=27).for_each(|number| set(&gate, "ops", "shop", &format!("shop-key-{number}")));
    assert_eq!(echoed(&site, &gate, &["shop-key-10", "shop-key-11"]), json!(["shop-key-10", GONE]));
}

fn a_service_cannot_show_one_tenant_the_credential_of_another(mut site: Site) {
    with_vault(&mut site);
    let gate = site.serve();
    let (theirs, unrelated) = ("the-other-tenants-key", "not-a-credential-of-the-shop");
    set(&gate, "ops", "shop", "our-own-shop-key");
    set(&gate, "outsider", "shop", theirs);
    set(&gate, "outsider", "spare", unrelated);
    assert_eq!(echoed(&site, &gate, &[theirs, unrelated]), json!([GONE, unrelated]));

    set(&gate, "outsider", "shop", "succeeded");
    assert_eq!(echoed(&site, &gate, &["succeeded"]), json!(["succeeded"]));
}

#[test]
fn a_files_former_values_are_removed_even_after_a_reload_that_drops_it() {
    let mut site = Site::new();
    let all = ["first-file-key", "second-file-key", "third-file-key"];
    site.write("key", all[0]);
    site.add_source("other", json!({"auth": {"bearer": {"file": "key"}}}));
    let gate = site.serve();
    for value in all {
        site.write("key", value);
        eventually("the new value", || (echoed(&site, &gate, &[value])[0] == GONE).then_some(()));
    }
    assert_eq!(echoed(&site, &gate, &all), json!([GONE; 3].as_slice()));

    site.edit(json!({"sources": {"other": null}}));
    gate.process.signal("HUP");
    let preview = || gate.client("trusted").preview("other_get_order", json!({"id": "o1"}));
    eventually("the reload", || (preview().status == 404).then_some(()));
    assert_eq!(echoed(&site, &gate, &all), json!([GONE; 3].as_slice()));
}

#[test]
fn an_oauth_token_is_removed_after_it_has_been_renewed() {
    let (mut site, issuer) = (Site::new(), Issuer::up(0));
    site.edit_source(json!({"auth": issuer.for_person()}));
    site.log_in("shop");
    let gate = site.serve();
    let former = [Issuer::access_token(1), Issuer::refresh_token(1)];
    read(&gate);
    assert!(
        site.shop
            .only_delivery()
            .header("authorization")
            .unwrap()
            .ends_with(&Issuer::access_token(2))
    );
    assert_eq!(echoed(&site, &gate, &[&former[0], &former[1]]), json!([GONE, GONE]));
}

#[test]
fn a_commands_secret_is_known_before_the_first_reply_and_a_preview_fetches_none() {
    let mut site = Site::new();
    let auth = |script: &str| json!({"auth": {"bearer": {"command": ["sh", "-c", script]}}});
    site.add_source("other", auth("echo once >> fetched; echo from-a-command"));
    site.add_source("broken", auth("exit 1"));
    let gate = site.serve();
    for tool in ["shop_get_order", "other_get_order"] {
        assert_eq!(gate.client("trusted").preview(tool, json!({"id": "o1"})).status, 200);
    }
    assert!(!site.path("fetched").exists());

    for _ in 0..2 {
        assert_eq!(echoed(&site, &gate, &["from-a-command"]), json!([GONE]));
    }
    assert_eq!(site.read("fetched"), "once\n");
}
