//! `doctor`: each check fires on its fault, and none on a sound configuration.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Site, token};

/// The checks that fired, and all that they said. Any POST draws `no_lookup`, which is left out.
#[track_caller]
fn doctor(site: &Site, exit: i32) -> (Vec<String>, String) {
    let report = site.cli("doctor --json").exits(exit).json();
    let check = |finding: &Value| finding["check"].as_str().unwrap().to_owned();
    let checks = report["findings"].as_array().unwrap().iter().map(check);
    (checks.filter(|check| check != "no_lookup").collect(), report.to_string())
}

fn with_paths(paths: Value) -> Site {
    let site = Site::new();
    let description = json!({"openapi": "3.0.3", "info": {"title": "Shop"}, "paths": paths});
    site.write("shop.yaml", &description.to_string());
    site
}

fn chmod(site: &Site, name: &str, mode: u32) {
    fs::set_permissions(site.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_sound_configuration_has_no_findings_and_nothing_is_made_or_dialled() {
    let site = with_paths(json!({"/basket": {"get": {}, "put": {}, "delete": {}}}));
    assert_eq!(site.cli("doctor").exits(0).screen(), "0 errors, 0 warnings.\n");
    assert!(!site.path(".effectgate").exists());
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn a_faulty_configuration_is_a_usage_error() {
    let run = Site::with(json!({"agnets": {}})).cli("doctor").exits(2);
    assert!(run.stderr.contains("did you mean `agents`"), "{run:#?}");
}

#[test]
fn every_secret_that_is_missing_or_unusable_is_an_error_and_no_value_is_shown() {
    let mut site = Site::with(json!({
        "master_key": {"env": "KEY"},
        "sources": {"shop": {"auth": {"bearer": {"env": "SHOP_KEY"}}}},
        "agents": {"support": {"token": {"env": "UNSET"}}, "rival": {"token": {"env": "OPS_TOKEN"}}},
    }));
    let (checks, said) = doctor(&site, 1);
    assert_eq!(checks, ["missing_secret"; 4]);
    for cause in ["SHOP_KEY is not set", "UNSET is not set", "also that of", "key is missing"] {
        assert!(said.contains(cause), "{cause}: {said}");
    }

    site.set_env("KEY", "hush-not-a-key");
    site.set_env("SHOP_KEY", "hush-credential");
    let screen = site.cli("doctor").exits(1).screen();
    assert!(screen.contains("32 bytes") && screen.ends_with("3 errors, 1 warning.\n"), "{screen}");
    assert!(!screen.contains("hush") && !screen.contains(&token("ops")), "{screen}");
}

#[test]
fn a_database_without_its_key_is_an_error() {
    let site = Site::new();
    site.cli("calls").exits(0);
    assert!(doctor(&site, 0).0.is_empty());
    fs::remove_file(site.path(".effectgate/master.key")).unwrap();
    assert_eq!(doctor(&site, 1).0, ["missing_secret"]);
}

#[test]
fn a_missing_database_url_is_an_error() {
    let mut site = Site::with(json!({"database": {"env": "DB"}, "master_key": {"env": "KEY"}}));
    site.set_env("KEY", "A".repeat(43) + "=");
    let (checks, said) = doctor(&site, 1);
    assert_eq!(checks, ["missing_secret"]);
    assert!(said.contains("database's URL is missing") && said.contains("DB is not set"), "{said}");
}

#[test]
fn the_writes_that_only_a_person_could_settle_are_listed() {
    let listed = |site: &Site| {
        let report = site.cli("doctor --json").exits(0).json();
        assert_eq!(report["findings"][0]["check"], "no_lookup", "{report}");
        report["findings"][0]["items"].clone()
    };
    let mut site = with_paths(json!({"/a": {"get": {}, "post": {}, "delete": {}}}));
    assert_eq!(listed(&site), json!(["shop:POST /a"]));
    site.edit_source(json!({"tools": {
        "POST /a": {"reconcile": {"tool": "GET /a", "happened": "result.body.done"}},
        "DELETE /a": {"reconcile": "off"},
    }}));
    assert_eq!(listed(&site), json!(["shop:DELETE /a"]));

    // Whoever approves a write sees its outcome.
    site.edit(json!({"agents": {"trusted": {"level": "safe"}}}));
    assert_eq!(site.cli("doctor --json").exits(0).json()["findings"], json!([]));
    site.edit(json!({"policy": [{"tools": ["shop:DELETE /a"], "decision": "allow"}]}));
    assert_eq!(listed(&site), json!(["shop:DELETE /a"]));

    let site = with_paths((0..25).map(|n| (format!("/a{n}"), json!({"post": {}}))).collect());
    assert_eq!(listed(&site).as_array().unwrap().len(), 25);
    assert!(site.cli("doctor").screen().contains("and 15 more"));
}

#[test]
fn skipped_operations_are_cut_on_a_terminal_and_whole_in_json() {
    let broken = json!({"get": {"parameters": [{"$ref": "#/nowhere"}]}});
    let site = with_paths((0..25).map(|n| (format!("/broken{n}"), broken.clone())).collect());
    let (checks, said) = doctor(&site, 0);
    assert_eq!(checks, ["skipped_operations"]);
    assert!(said.contains("shop:GET /broken24"), "{said}");
    let screen = site.cli("doctor").screen();
    assert!(screen.contains("and 15 more") && !screen.contains("/broken24"), "{screen}");
}

#[test]
fn a_name_that_matches_no_tool_is_found_in_rules_agents_and_sources() {
    let site = Site::with(json!({
        "sources": {"shop": {"tools": {"void*": {}, "create*": {}, "DELETE *": {}}}},
        "agents": {"support": {"tools": ["shop_*", "till_*"]}},
        "policy": [{"tools": ["shop_create_refnud", "shop:POST /*"], "decision": "deny"}],
    }));
    let (checks, said) = doctor(&site, 0);
    assert_eq!(checks, ["no_such_tool"; 3]);
    for words in ["did you mean `shop_create_refund`", "`till_*`", "`void*`"] {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert_eq!(site.cli("doctor").screen().matches("refnud").count(), 1);
    assert!(site.cli("tools").exits(0).stderr.contains("`shop_create_refnud` matches no tool"));
}

#[test]
fn a_get_that_looks_like_a_write_is_reported_until_its_effect_is_set() {
    let mut site = with_paths(json!({
        "/a": {"get": {"operationId": "cancelOrder"}},
        "/b": {"get": {"summary": "Deletes the basket\u{1b}[2J"}},
        "/till/reset": {"get": {}},
        "/refunds": {"get": {"operationId": "listRefunds"}},
    }));
    let screen = site.cli("doctor").exits(0).screen();
    assert_eq!(screen.matches("  shop:GET /").count(), 3, "{screen}");
    assert!(!screen.contains("/refunds") && !screen.contains('\u{1b}'), "{screen}");

    let [read, write] = ["read", "write"].map(|effect| json!({"effect": effect}));
    site.edit_source(json!({"tools": {"cancelOrder": write, "GET /b": read, "*/reset": write}}));
    assert!(doctor(&site, 0).0.is_empty());
}

#[test]
fn an_agent_without_a_token_is_not_confined() {
    let mut site = Site::with(json!({"agents": {"support": {"token": null}}}));
    let (checks, said) = doctor(&site, 0);
    assert_eq!(checks, ["unconfined_agent"]);
    assert!(said.contains(r#"["support"]"#) && said.contains("move-data"), "{said}");
    site.cli("move-data").exits(0);
    assert!(doctor(&site, 0).1.contains("change its own policy"));

    site.edit(json!({"agents": null}));
    assert!(doctor(&site, 0).1.contains(r#"["local"]"#));
}

#[test]
fn files_that_others_can_read_are_named() {
    let site = Site::with(json!({"sources": {"shop": {"auth": {"bearer": {"file": "key.txt"}}}}}));
    site.write("key.txt", "hush");
    chmod(&site, "key.txt", 0o600);
    site.cli("calls").exits(0);
    assert!(doctor(&site, 0).0.is_empty());

    let opened = [("key.txt", 0o640), (".effectgate", 0o755), (".effectgate/master.key", 0o644)];
    opened.iter().for_each(|(name, mode)| chmod(&site, name, *mode));
    let (checks, said) = doctor(&site, 0);
    assert_eq!(checks, ["exposed_file"]);
    for (name, mode) in opened {
        assert!(said.contains(&format!("{name} (mode {mode:o})")), "{said}");
    }
}
