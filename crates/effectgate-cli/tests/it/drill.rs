//! `drill`: it passes on a sound gate, fails on a broken one, and leaves the world as it found it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Process, REFUND, Run, Site, Upstream, corpus, effectgate, eventually};

/// Runs it with a `TMPDIR` of its own, and checks that nothing is left of it.
#[track_caller]
fn run(command: &mut Command) -> Run {
    let temporary = TempDir::new().unwrap();
    // A large description takes longer than the harness waits. The drill bounds its own waits.
    let output = command.env("TMPDIR", temporary.path()).output().unwrap();
    assert!(!has_child(temporary.path()));
    assert_eq!(files(temporary.path()), [""; 0]);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Run { code: output.status.code(), signal: None, stdout, stderr }
}

#[track_caller]
fn drill(site: &Site, line: &str) -> Run {
    run(site.command(line).current_dir(site.path("")))
}

fn has_child(temporary: &Path) -> bool {
    let processes = Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().unwrap().stdout;
    String::from_utf8_lossy(&processes).contains(temporary.to_str().unwrap())
}

fn files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// One member of each item, without repeats.
fn column<'r>(list: &'r Value, member: &str) -> Vec<&'r str> {
    let items = list.as_array().unwrap().iter();
    let mut values: Vec<_> = items.map(|it| it[member].as_str().unwrap_or_default()).collect();
    values.sort();
    values.dedup();
    values
}

/// Why `name` was not drilled.
#[track_caller]
fn why_not<'r>(report: &'r Value, name: &str) -> &'r str {
    let found = report["not_drilled"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.unwrap_or_else(|| panic!("{name} is not in {report:#}"))["reason"].as_str().unwrap()
}

#[test]
fn a_sound_gate_passes_and_the_report_says_what_needs_nobody_and_what_needs_a_person() {
    let site = Site::with(json!({
        "sources": {"shop": {"auth": {"bearer": {"env": "UNSET"}}, "tools": {"searchOrders": {"effect": "read"}}}},
        "policy": [
            {"tools": ["shop_stop_till"], "decision": "deny"},
            {"tools": ["shop_start_till"], "decision": "ask"},
        ],
    }));
    let report = drill(&site, "drill --json").exits(0).json();

    // Three tools, four agents with `local`, and four faults. Only `trusted` may refund and delete unasked.
    let counts = json!({
        "tools": 3, "writes": 48, "deliveries": 48, "approved": 40, "echoes": 30,
        "dropped_replies": 12, "settled": 4, "kills": 2, "cut_off": 6,
    });
    assert_eq!(report["counts"], counts, "{report:#}");
    assert_eq!((&report["passed"], &report["broken"]), (&json!(true), &json!([])));
    assert_eq!(column(&report["without_approval"], "tool"), [REFUND, "shop_delete_order"]);
    assert_eq!(column(&report["without_approval"], "agent"), ["trusted"]);
    assert_eq!(column(&report["needs_person"], "tool"), [REFUND, "shop_start_till"]);
    assert_eq!(column(&report["not_drilled"], "name"), ["shop_stop_till"]);
    assert_eq!(why_not(&report, "shop_stop_till"), "the policy denies it: rule 1");
    assert_eq!(
        (&report["untried_rules"], &report["taken_for_reads"]),
        (&json!([]), &json!(["shop_search_orders"]))
    );
}

#[test]
fn a_person_sees_progress_and_then_a_report() {
    let run = drill(&Site::new(), "drill --agent trusted shop_*_till").exits(0);
    for stage in ["Echoing the canary in errors: 2 of 2", "Dropping replies: 2 of 2", "Killing"] {
        assert!(run.stderr.contains(stage), "{run:#?}");
    }
    let unasked = "Writes that go out with no approval:\n  for trusted, the tool needs level medium\n    shop_start_till\n    shop_stop_till\n";
    for part in [unasked, "only a person could settle:\n  it has no lookup", "held for 2 tools"] {
        assert!(run.stdout.contains(part), "{run:#?}");
    }
}

#[test]
fn every_kind_of_credential_has_a_canary() {
    let (mut site, secret) = (Site::new(), json!({"vault": "absent"}));
    let token_url = format!("{}/token", site.shop.url());
    let kinds = json!({
        "header": {"header": "X-Key", "prefix": "key ", "secret": secret},
        "query": {"query": "key", "secret": secret},
        "basic": {"basic": {"username": "alice", "password": secret}},
        "user": {"basic": {"username": secret}},
        "aws": {"aws": {"access_key_id": secret, "secret_access_key": secret, "session_token": secret, "region": "eu-west-1", "service": "s3"}},
        "client": {"oauth2": {"token_url": token_url, "client_id": "gate", "client_secret": secret}},
        "login": {"oauth2": {"token_url": token_url, "client_id": "gate", "authorization_url": token_url}},
        "exchange": {"oauth2": {"token_url": token_url, "client_id": secret, "subject_token": secret}},
    });
    for (name, auth) in kinds.as_object().unwrap() {
        site.add_source(name, json!({"auth": auth}));
    }
    let line = "drill --json --agent trusted *_create_refund";
    let report = drill(&site, line).exits(0).json();
    assert_eq!(report["counts"]["tools"], 9, "{report:#}");
    assert_eq!(report["counts"]["echoes"], 18, "{report:#}");

    #[cfg(debug_assertions)]
    {
        site.set_env("EFFECTGATE_SABOTAGE", "scrubber");
        let leaks = drill(&site, line).exits(1).json()["broken"].to_string();
        for name in kinds.as_object().unwrap().keys() {
            assert!(leaks.contains(&format!("sources.{name}.auth.")), "{name}: {leaks}");
        }
    }
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn quorums_confirmations_and_lookups_are_drilled_as_they_are_configured() {
    let mut site = Site::new();
    let id = json!([{"name": "id", "in": "path", "required": true, "schema": {"type": "string"}}]);
    let named =
        json!({"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}});
    let body = json!({"required": true, "content": {"application/json": {"schema": named}}});
    site.describe(json!({
        "/items": {"get": {"operationId": "list"}, "post": {"operationId": "add", "requestBody": body}},
        "/items/{id}": {"parameters": id, "get": {"operationId": "get"}, "put": {"operationId": "set", "requestBody": body}},
        "/items/{id}/star": {"parameters": id, "get": {"operationId": "starred"}, "put": {"operationId": "star"}},
    }));
    site.edit(json!({
        "sources": {"shop": {"tools": {
            "add": {"reconcile": {"tool": "list", "happened": "call.id in result.body.ids"}},
            "set": {"confirm": {"tool": "get", "arguments": {"id": "args.id"}}},
        }}},
        "approvers": {"finance": {"email": "finance@example.com"}},
        "policy": [{"decision": "ask", "approvals": {"count": 3, "from": ["ops", "finance", "operator"]}}],
    }));
    let report = drill(&site, "drill --json --agent trusted").exits(0).json();
    assert_eq!(report["counts"]["approved"], 12, "{report:#}");
    assert_eq!(report["counts"]["settled"], 1, "{report:#}");
    assert_eq!(report["lookup_untested"], json!(["shop_add"]));
    assert_eq!(column(&report["needs_person"], "tool"), ["shop_star"]);
    assert_eq!(report["without_approval"], json!([]));
}

#[test]
fn the_users_own_arguments_reach_rules_that_made_up_ones_cannot() {
    let rule = json!({"tools": [REFUND], "when": "args.body.customer == 7", "decision": "allow"});
    let site = Site::with(json!({"policy": [rule]}));
    let line = format!("drill --json --agent support {REFUND}");
    let report = drill(&site, &line).exits(2).json();
    assert_eq!(report["passed"], false);
    assert!(why_not(&report, REFUND).contains("--calls"), "{report:#}");

    let call = |customer| json!({"tool": "shop:POST /refunds", "arguments": {"body": {"amount": 1, "customer": customer}}});
    site.write("calls.yaml", &json!([call(7), call(8)]).to_string());
    let report = drill(&site, &format!("{line} --calls calls.yaml")).exits(0).json();
    assert_eq!(
        (&report["counts"]["writes"], &report["counts"]["approved"]),
        (&json!(8), &json!(4))
    );
    assert_eq!(column(&report["without_approval"], "reason"), ["rule 1"]);
}

#[test]
fn a_rule_that_no_call_met_is_listed_and_so_is_the_default_agent() {
    let site = Site::with(json!({"policy": [
        {"tools": [REFUND], "when": "origin == 'mcp'", "decision": "allow"},
        {"tools": [REFUND], "agents": ["local"], "decision": "allow"},
        {"tools": ["shop_get_order"], "decision": "allow"},
    ]}));
    let report = drill(&site, &format!("drill --json {REFUND}")).exits(0).json();
    assert_eq!(report["untried_rules"], json!([1]));
    assert_eq!(column(&report["without_approval"], "agent"), ["local", "trusted"]);
}

#[test]
fn it_contacts_nothing_runs_nothing_and_leaves_the_users_files_alone() {
    let mut site = Site::new();
    // Whatever is real in this configuration is the site's own shop, or a command that leaves a file.
    let (real, ran) = (site.shop.url(), site.path("ran"));
    let command = json!(["sh", "-c", format!("touch {}; echo a-real-secret", ran.display())]);
    let secret = json!({"command": command});
    let elsewhere = json!([{"url": real}]);
    let body = |schema: &str| json!({"required": true, "content": {"application/json": {"schema": {"$ref": schema}}}});
    let paths = json!({
        "/own": {"servers": elsewhere, "post": {"operationId": "own", "servers": elsewhere}},
        "/near": {"post": {"operationId": "near", "requestBody": body("parts/note.json")}},
        "/far": {"post": {"operationId": "far", "requestBody": {"$ref": format!("{real}/body.json")}}},
    });
    site.write(
        "parts/note.json",
        r#"{"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}}"#,
    );
    let description = json!({"openapi": "3.0.3", "info": {"title": "Shop"}, "servers": elsewhere, "paths": paths});
    site.write("shop.yaml", &description.to_string());
    site.edit(json!({
        "listen": site.shop.address().to_string(),
        "public_url": real,
        "database": {"env": "DATABASE_URL"},
        "master_key": secret,
        "tls": {"certificate": secret, "key": secret},
        "sources": {
            "shop": {
                "url": null, "allow_private": true, "references": {"remote": true},
                "auth": {"oauth2": {"token_url": real, "client_id": "gate", "client_secret": secret}},
                "outbound_proxy": real, "credential_origins": [real], "follow_redirects": true,
                "tls": {"certificate": secret, "key": secret},
                "cassette": {"file": site.path("cassette.json"), "mode": "record"},
            },
            "fetched": {"openapi": format!("{real}/openapi.json")},
            "saved": {"openapi": format!("{real}/openapi.json")},
            "http": {"mcp": {"url": real}},
            "stdio": {"mcp": {"command": command}},
            "box": {"sandbox": {}},
        },
        "agents": {
            "support": {"token": {"env": null, "command": command}, "schedules": true},
            "hosted": {"runtime": {"endpoint": real, "version": "hosted@1.0.0"}},
        },
        "runtimes": {"override": {"endpoint": real}},
        "notify": [{"webhook": real, "secret": secret}, {"ntfy": real}, {"command": command}],
        "oidc": {"issuer": real, "client_id": "gate", "client_secret": secret},
        "agent_issuers": [{"issuer": real, "jwks_url": real, "agent": "support", "audience": "gate"}],
        "policy": [{"agents": ["jwt:someone"], "decision": "deny"}],
    }));
    site.set_env("DATABASE_URL", format!("postgres://gate@{}/gate", site.shop.address()));
    for name in ["EFFECTGATE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT", "HTTP_PROXY", "http_proxy"] {
        site.set_env(name, real.as_str());
    }
    // A child that inherited this would not live to its first write.
    site.set_env("EFFECTGATE_CRASH_AT", "before sending");
    site.write(".effectgate/effectgate.db", "the user's own");
    let before = files(&site.path(""));

    let report = drill(&site, "drill --json --description saved=shop.yaml").exits(0).json();
    assert_eq!(site.shop.connections(), 0);
    assert_eq!((files(&site.path("")), site.data().as_str()), (before, "the user's own"));

    let drilled = ["saved_near", "saved_own", "shop_near", "shop_own"];
    assert_eq!(column(&report["needs_person"], "tool"), drilled, "{report:#}");
    for (name, reason) in [
        ("shop:POST /far", "the drill fetches nothing"),
        ("fetched", "--description"),
        ("http", "MCP"),
        ("stdio", "MCP"),
        ("box", "real commands"),
        ("agent_issuers", "identity provider"),
    ] {
        assert!(why_not(&report, name).contains(reason), "{report:#}");
    }
    for key in ["database", "tls", "notify", "agents.hosted.runtime", "sources.shop.outbound_proxy"]
    {
        assert!(report["left_out"].as_array().unwrap().contains(&json!(key)), "{report:#}");
    }
}

#[test]
fn a_signal_leaves_no_child_and_unless_it_is_a_kill_no_folder() {
    for signal in ["INT", "TERM", "HUP", "KILL"] {
        let (site, temporary) = (Site::new(), TempDir::new().unwrap());
        let mut process = Process::spawn(site.command("drill").env("TMPDIR", temporary.path()));
        process.watch("its child was at work", |process| {
            (process.stderr().contains("Drilling") && has_child(temporary.path())).then_some(())
        });
        process.signal(signal);
        let run = process.finish();
        if signal == "KILL" {
            eventually("the child to end", || (!has_child(temporary.path())).then_some(()));
        } else {
            assert!(run.exits(2).stderr.contains("interrupted"));
            assert!(!has_child(temporary.path()));
            assert_eq!(files(temporary.path()), [""; 0]);
        }
    }
}

#[test]
fn a_mistake_is_an_error_and_never_a_pass() {
    let mut site = Site::new();
    site.write("calls.yaml", "- {tool: shop_get_order}");
    site.write("empty.yaml", "");
    site.write("slip.yaml", "- {tool: shop_create_refund, arguments: {body: {amount: lots}}}");
    let refused = |site: &Site, line: &str, message: &str| {
        let run = drill(site, line).exits(2);
        assert!(run.stderr.contains(message) && !run.stdout.contains("Passed"), "{run:#?}");
    };
    for (line, message) in [
        ("drill shop_create_refnud", "did you mean `shop_create_refund`?"),
        ("drill --agent suport", "did you mean `support`?"),
        ("drill --calls calls.yaml", "`shop_get_order` matches no write"),
        ("drill --calls empty.yaml", "empty.yaml"),
        ("drill --calls slip.yaml", "slip.yaml: the arguments of entry 1 are refused"),
        ("drill --calls absent.yaml", "absent.yaml: it cannot be read"),
        ("drill --description shap=shop.yaml", "did you mean `shop`?"),
        (
            "drill --description shop=absent.yaml",
            "absent.yaml; give its path from the current folder",
        ),
        ("drill --description shop", "shop=openapi.yaml"),
    ] {
        refused(&site, line, message);
    }
    site.edit(json!({"policy": [{"decision": "deny"}]}));
    refused(&site, "drill", "no write could be drilled");
    site.describe(json!({"/orders": {"get": {}}}));
    refused(&site, "drill", "no source has a write");
    site.edit(json!({"policy": [{"when": "args.", "decision": "deny"}]}));
    refused(&site, "drill", "`effectgate doctor` gives the line");
}

/// Only a test's debug build can be sabotaged: see `effectgate_store::sabotage`.
#[cfg(debug_assertions)]
mod sabotaged {
    use super::*;

    /// The kinds of broken promise that a drill finds, where this part of the gate fails at its job.
    #[track_caller]
    fn broken(part: &str, agent: &str) -> Vec<String> {
        let mut site =
            Site::with(json!({"sources": {"shop": {"auth": {"bearer": {"env": "UNSET"}}}}}));
        site.set_env("EFFECTGATE_SABOTAGE", part);
        let report =
            drill(&site, &format!("drill --json --agent {agent} {REFUND}")).exits(1).json();
        assert_eq!(report["passed"], false);
        assert_eq!(column(&report["broken"], "tool"), [REFUND]);
        column(&report["broken"], "kind").into_iter().map(str::to_owned).collect()
    }

    #[test]
    fn a_gate_that_calls_a_lost_reply_unsent_fails() {
        assert_eq!(broken("delivery", "trusted"), ["duplicate", "untrue"]);
        assert_eq!(broken("delivery", "support"), ["duplicate", "untrue"]);
    }

    #[test]
    fn a_gate_that_takes_a_500_for_a_failure_fails() {
        assert_eq!(broken("verdict", "trusted"), ["untrue"]);
    }

    #[test]
    fn a_gate_that_forgets_in_a_kill_fails() {
        assert_eq!(broken("storage", "trusted"), ["duplicate", "lost"]);
        assert_eq!(broken("storage", "support"), ["duplicate", "lost"]);
    }

    #[test]
    fn a_gate_that_passes_a_credential_on_fails() {
        assert_eq!(broken("scrubber", "trusted"), ["leak"]);
    }

    #[test]
    fn a_gate_that_asks_nobody_fails() {
        assert_eq!(broken("approval", "support"), ["unapproved"]);
        let mut site = Site::new();
        site.set_env("EFFECTGATE_SABOTAGE", "approval");
        let said = drill(&site, "drill --agent support").exits(1).stdout;
        assert!(said.contains("BROKEN: Approvals bypassed") && said.contains("FAILED"), "{said}");
    }
}

/// Drills what `init` writes for a vendor, for an agent whose DELETEs are held and whose other writes
/// are not. Every write must be drilled, but for those of the `undrilled` sources.
fn drill_vendor(file: &str, undrilled: &[&str], with_lookup: &str) {
    let description = corpus(file);
    let (folder, service) = (TempDir::new().unwrap(), Upstream::up());
    let command = |line: &str| {
        let mut command = effectgate();
        command.current_dir(&folder).args(line.split(' '));
        command
    };
    let init = format!("init --name it --base-url {}", service.url());
    Process::run(command(&init).arg(description)).exits(0);
    let config = folder.path().join("effectgate.yaml");
    let written = fs::read_to_string(&config).unwrap();
    fs::write(&config, written.replace("level: safe", "level: medium")).unwrap();
    Process::run(&mut command("activate --yes")).exits(0);
    let tools = Process::run(&mut command("tools --json")).exits(0).json();
    let is_of_api = |it: &&Value| it["name"].as_str().unwrap().starts_with("it_");
    let writes = tools["tools"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_of_api)
        .filter(|it| it["effect"] == "write");
    let (drilled, deletes) =
        (writes.clone().count(), writes.filter(|it| it["level"] == "high").count());

    // Listing the tools has asked a GraphQL server for its schema.
    let connections = service.connections();
    assert!(connections == 0 || undrilled.contains(&"itgql"));
    let report = run(&mut command("drill --json")).exits(0).json();
    let counts = &report["counts"];
    println!("{file}: {counts} in {} s", report["seconds"]);
    assert_eq!(column(&report["not_drilled"], "name"), undrilled, "{:#}", report["not_drilled"]);
    assert!(drilled > 200 && deletes > 20, "{drilled} and {deletes}");
    assert_eq!((&counts["tools"], &counts["deliveries"]), (&json!(drilled), &json!(4 * drilled)));
    assert_eq!(counts["approved"], 4 * deletes);
    assert_eq!(column(&report["without_approval"], "tool").len(), drilled - deletes);
    assert!(counts["settled"].as_u64() > Some(0), "{counts}");
    assert!(report["lookup_untested"].as_array().unwrap().contains(&json!(with_lookup)));
    assert_eq!(service.connections(), connections);
}

#[test]
#[ignore = "needs ../shared"]
fn it_passes_on_stripes_description() {
    drill_vendor("stripe.yaml.gz", &[], "it_post_refunds");
}

#[test]
#[ignore = "needs ../shared"]
fn it_passes_on_githubs_description() {
    drill_vendor("github.json.gz", &["itgit", "itgql"], "it_issues_create");
}
