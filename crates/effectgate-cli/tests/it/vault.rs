//! Each tenant's secrets: who manages them, and whose calls get them.

use serde_json::{Value, json};

use crate::harness::{Client, REFUND, Site, eventually, on_both_databases, on_postgres, refund};

on_both_databases!(a_backup_keeps_the_vault);

on_postgres!(another_node_sees_a_secret_come_and_go);

/// The shop's key is `shop` in the vault, which `ops` and `outsider` manage for their tenants.
fn with_vault(mut site: Site) -> Site {
    site.edit(json!({"approvers": {"ops": {"admin": true}, "outsider": {"admin": true}}}));
    site.edit_source(json!({"auth": {"bearer": {"vault": "shop"}}}));
    site
}

#[track_caller]
fn set(admin: &Client, value: &str) {
    let answer = admin.post("/v1/secrets", json!({"name": "shop", "value": value}));
    assert_eq!(answer.status, 200, "{answer:?}");
    assert!(!answer.message.body.contains(value.trim()));
}

fn names(list: &Value) -> Vec<&str> {
    list["secrets"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

fn keys(site: &Site) -> Vec<String> {
    let deliveries = site.shop.deliveries();
    deliveries.iter().map(|it| it.header("authorization").unwrap().replace("Bearer ", "")).collect()
}

#[test]
fn the_cli_sets_lists_and_removes_a_secret_and_never_shows_it() {
    let site = with_vault(Site::new());
    let runs = [
        site.cli_fed("secret set shop", "  first-key-value "),
        site.cli_fed("secret set spare --tenant other", "other-key-value"),
        site.cli("secret list"),
        site.cli("--json secret list"),
        site.cli("--json secret list --tenant other"),
        site.cli("--agent trusted call shop_start_till"),
        site.cli("secret remove shop"),
    ]
    .map(|run| run.exits(0));
    assert!(runs[2].stdout.contains("shop"));
    assert_eq!([names(&runs[3].json()), names(&runs[4].json())], [["shop"], ["spare"]]);
    assert!(runs.iter().all(|run| !run.screen().contains("key-value")));
    assert!(!site.data().contains("key-value"));

    assert!(site.cli("secret remove shop").exits(1).stderr.contains("no such secret"));
    site.cli("--agent trusted call shop_stop_till").exits(1);
    assert_eq!(keys(&site), ["first-key-value"]);
}

#[test]
fn each_tenant_calls_one_source_with_its_own_latest_credential() {
    let site = with_vault(Site::new());
    let gate = site.serve();
    let (ops, outsider) = (gate.client("ops"), gate.client("outsider"));
    let read = |agent| gate.client(agent).call("shop_get_order", json!({"id": "o1"}));
    set(&ops, "ours-1");
    read("rival").is("failed", "not_sent");
    set(&outsider, "theirs");
    read("trusted").succeeded();
    read("rival").succeeded();
    set(&ops, "ours-2\n");
    read("trusted").succeeded();

    let listed = &ops.get("/v1/secrets")["secrets"];
    assert_eq!([&listed[0]["name"], &listed[0]["kind"], &listed[0]["by"]], ["shop", "set", "ops"]);
    assert_eq!(ops.post("/v1/secrets/shop/remove", "{}").status, 200);
    assert!(names(&ops.get("/v1/secrets")).is_empty());
    read("trusted").is("failed", "not_sent");
    read("rival").succeeded();
    assert_eq!(keys(&site), ["ours-1", "theirs", "ours-2", "theirs"]);
}

#[test]
fn a_missing_secret_is_not_sent_and_an_approved_call_goes_once_it_is_set() {
    let site = with_vault(Site::new());
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let allowed = gate.client("trusted").call(REFUND, refund(1)).is("failed", "not_sent");
    assert_eq!(allowed["error"]["code"], "credential_unavailable");

    let held = agent.call(REFUND, refund(2)).held();
    ops.approve(&held);
    let tried = || Some(ops.show(held.id())).filter(|it| it.to_string().contains("vault"));
    eventually("an attempt", tried).is("ready", "not_sent");
    assert_eq!(site.shop.connections(), 0);

    site.cli_fed("secret set shop", "late-key").exits(0);
    agent.outcome(held.id()).succeeded();
    gate.stop();
    assert_eq!(keys(&site), ["late-key"]);
}

fn another_node_sees_a_secret_come_and_go() {
    let (site, _database) = Site::on_postgres();
    let site = with_vault(site);
    let (here, there) = (site.serve(), site.serve());
    let read_until = |state: &str| {
        let read = || there.client("trusted").call("shop_get_order", json!({"id": "o1"}));
        eventually(state, || (read()["state"] == state).then_some(()));
    };
    read_until("failed");
    set(&here.client("ops"), "shared-key");
    read_until("succeeded");
    assert_eq!(keys(&site), ["shared-key"]);
    here.cli("ops", "secret remove shop").exits(0);
    read_until("failed");
}

#[test]
fn only_an_admin_manages_a_vault_and_only_their_own() {
    let mut site = with_vault(Site::new());
    site.edit(json!({"approvers": {"ops": {"admin": false}}}));
    site.cli_fed("secret set shop", "the-real-key").exits(0);
    let gate = site.serve();
    for (principal, status) in [("trusted", 403), ("ops", 403), ("outsider", 404)] {
        let client = gate.client(principal);
        let answers = [
            client.get("/v1/secrets?tenant=default"),
            client.post("/v1/secrets", json!({"name": "shop", "value": "x", "tenant": "default"})),
            client.post("/v1/secrets/shop/remove", json!({"tenant": "default"})),
        ];
        assert_eq!(answers.map(|it| it.status), [status; 3], "{principal}");
    }
    gate.client("outsider").post("/v1/secrets/shop/remove", "{}").refused(404, "not_found");
    gate.client("trusted").call(REFUND, refund(7)).succeeded();
    assert_eq!(keys(&site), ["the-real-key"]);
    gate.stop();

    site.edit(json!({"approvers": {"outsider": {"manages_tenants": true}}}));
    assert_eq!(names(&site.serve().client("outsider").get("/v1/secrets?tenant=default")), ["shop"]);
}

#[test]
fn a_malformed_value_or_a_name_of_the_gates_own_is_refused() {
    let site = with_vault(Site::new());
    let gate = site.serve();
    let (ops, huge) = (gate.client("ops"), "x".repeat(16 * 1024 + 1));
    let reference = format!("secretref_{}", "0".repeat(32));
    for (name, value) in [
        ("a", " \n"),
        ("a", &huge),
        ("a", "key\nlogin: alice"),
        ("", "x"),
        ("oauth2:shop", "x"),
        (&reference, "x"),
    ] {
        ops.post("/v1/secrets", json!({"name": name, "value": value})).refused(400, "bad_request");
    }
    assert!(names(&ops.get("/v1/secrets")).is_empty());
}

fn a_backup_keeps_the_vault(site: Site) {
    let site = with_vault(site);
    let file = site.path("backup.db").display().to_string();
    site.cli_fed("secret set shop", "backed-up-key").exits(0);
    site.cli(&format!("backup {file}")).exits(0);
    site.cli_fed("secret set shop", "later-key").exits(0);

    site.cli(&format!("restore {file} --replace")).exits(0);
    site.cli("restore --release").exits(0);
    site.cli("--agent trusted call shop_start_till").exits(0);
    assert_eq!(keys(&site), ["backed-up-key"]);
}
