//! No program runs that only a changed file names, and none whose own files have changed.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::{HELD_CALL, NOTE, guard, guarded, says};
use crate::harness::{Era, REFUND, Site, eventually, refund, state_home, token};

const READ: &str = "--agent support call shop_get_order id=o1";
const KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

/// A shell's line that leaves a mark, and prints `output`.
fn marking(site: &Site, mark: &str, output: &str) -> String {
    format!("echo >> {}/marks-{mark}; echo {output}", site.path("").display())
}

fn marks(site: &Site) -> Vec<String> {
    let names = site.path("").read_dir().unwrap().map(|it| it.unwrap().file_name());
    let mut marks: Vec<_> =
        names.filter_map(|it| Some(it.to_str()?.strip_prefix("marks-")?.to_owned())).collect();
    marks.sort();
    marks
}

fn write_program(site: &Site, name: &str, line: &str) {
    site.write(name, &format!("#!/bin/sh\n{line}\n"));
    fs::set_permissions(site.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

fn with_credential(command: Value) -> Site {
    Site::with(json!({"sources": {"shop": {"auth": {"bearer": {"command": command}}}}}))
}

#[test]
fn a_program_that_only_the_changed_file_names_runs_under_no_command() {
    let mut site = guarded(json!({}));
    let accepted = site.read("effectgate.yaml");
    let command =
        |mark, output: &str| json!({"command": ["sh", "-c", marking(&site, mark, output)]});
    let login =
        json!({"url": site.shop.url(), "username": "u", "password": command("proxy", "password")});
    let draft = json!({
        "master_key": command("key", KEY),
        "database": command("database", "postgres://127.0.0.1:1/none"),
        "tls": {"certificate": command("certificate", "x"), "key": command("tls", "x")},
        "notify": [command("notice", "")],
        "agents": {"support": {"token": {"env": null, "command": command("token", &token("support"))["command"]}}},
        "sources": {
            "shop": {"auth": {"bearer": command("credential", "secret-value")}},
            "files": {"mcp": command("server", "")},
        },
    });
    let remote = json!({"openapi": "http://shop.test/api.json", "outbound_proxy": login});
    site.edit(draft);
    site.write("cases.yaml", "[{tool: shop_get_order, arguments: {id: o1}, expect: allow}]");

    let [cases, copy] = ["cases.yaml", "copy.db"].map(|it| site.path(it).display().to_string());
    let lines = format!(
        "tools,search order,describe {REFUND},preview shop_get_order id=o1,{READ},calls,doctor,policy replay,\
        policy test {cases},backup {copy},secret list,pin list,audit verify,restore --release"
    );
    lines.split(',').for_each(|line| says(&site.cli(line).exits(0), &["`effectgate activate`"]));
    site.cli(HELD_CALL).exits(3);
    let mut gate = site.serve();
    gate.process.signal("HUP");
    gate.process.watch("the reload", |it| it.stderr().contains("reloaded").then_some(()));
    gate.client("support").call(REFUND, refund(2)).held();
    gate.stop();
    assert!(site.mcp("support", Era::Legacy).tool_names().contains(&REFUND.to_owned()));

    // Not even to fetch a description that `activate` would show.
    site.edit(json!({"sources": {"remote": remote}}));
    says(&site.cli("activate").exits(2), &["has not been accepted"]);
    assert_eq!(marks(&site), [""; 0]);

    site.write("effectgate.yaml", &accepted);
    assert_eq!(site.cli("calls").exits(0).stderr, "");
}

#[test]
fn a_changed_script_is_not_started_until_it_is_accepted_and_then_needs_no_restart() {
    let site = with_credential(json!(["./token.sh"]));
    write_program(&site, "token.sh", "echo first-value");
    guard(&site);
    site.cli(READ).exits(0);

    let gate = site.serve();
    write_program(&site, "token.sh", &marking(&site, "changed", "second-value"));
    says(&site.cli(READ).exits(1), &["token.sh has changed", NOTE]);
    site.cli("doctor").exits(0);
    let read = || gate.client("support").call("shop_get_order", json!({"id": "o1"}));
    assert!(read().to_string().contains("`effectgate activate`"));
    assert_eq!((marks(&site).len(), site.shop.count()), (0, 1));

    says(&site.cli("activate").exits(0), &["token.sh has changed. It is the program of"]);
    eventually("the script to be run", || (read()["state"] == "succeeded").then_some(()));
    assert_eq!((marks(&site), site.shop.count()), (vec!["changed".to_owned()], 2));
}

#[test]
fn a_server_or_a_notice_whose_script_has_changed_or_appeared_is_not_started() {
    let site = Site::with(json!({
        "notify": [{"command": ["sh", "notice.sh"]}],
        "sources": {"files": {"mcp": {"command": ["sh", "server.sh"]}}},
    }));
    site.write("server.sh", "exit 1");
    guard(&site);
    site.write("server.sh", &marking(&site, "server", ""));
    site.write("notice.sh", &marking(&site, "notice", ""));

    let mut gate = site.serve();
    gate.client("support").call(REFUND, refund(1)).held();
    gate.client("support").call("files_read", json!({}));
    for refusal in ["server.sh has changed", "notice.sh has changed"] {
        gate.process.watch(refusal, |it| it.stderr().contains(refusal).then_some(()));
    }
    gate.stop();
    assert_eq!(marks(&site), [""; 0]);

    says(&site.cli("activate").exits(0), &["server.sh has changed", "notice.sh is new"]);
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(2)).held();
    gate.client("support").call("files_read", json!({}));
    eventually("both to run", || (marks(&site) == ["notice", "server"]).then_some(()));
}

#[test]
fn a_changed_command_for_the_master_key_can_be_accepted_without_being_run_first() {
    let mut site = Site::with(json!({"master_key": {"command": ["./key.sh"]}}));
    write_program(&site, "key.sh", &format!("echo {KEY}"));
    guard(&site);
    write_program(&site, "key.sh", &marking(&site, "key", KEY));
    says(&site.cli("calls").exits(2), &["key.sh has changed"]);
    site.edit(json!({"retention": "soon"}));
    site.cli("activate").exits(2);
    assert_eq!(marks(&site), [""; 0]);

    site.edit(json!({"retention": null}));
    says(&site.cli("activate").exits(0), &["key.sh has changed"]);
    site.cli("calls").exits(0);
}

#[test]
fn an_approvers_token_in_the_project_cannot_be_replaced() {
    let site =
        Site::with(json!({"approvers": {"ops": {"token": {"env": null, "file": "ops.txt"}}}}));
    site.write("ops.txt", &token("ops"));
    guard(&site);
    site.write("ops.txt", &token("intruder"));
    says(&site.cli("serve").exits(2), &["ops.txt has changed"]);
    let shown = site.cli("--json activate").exits(0);
    assert!(shown.stderr.contains("ops.txt has changed") && !shown.screen().contains("intruder"));
    site.serve().client("intruder").calls();
}

/// Each runner is a script of the test's own, which only has the runner's name.
#[test]
fn of_the_project_as_a_whole_only_what_the_runner_would_load_counts() {
    for (command, loaded) in [
        ("npx -y tool@2", [".npmrc", "node_modules/.bin/node", "node_modules/tool/main.js"]),
        ("python3 -m tool", ["json.py", "tool/__main__.py", "os/__init__.py"]),
        ("node tools/main.js", ["tools/main.js", "tools/util.js", "node_modules/dep/index.js"]),
        ("uv --directory tool run serve", ["tool/src/deep/code.py", "uv.toml", ".venv/bin/serve"]),
    ] {
        let (runner, arguments) = command.split_once(' ').unwrap();
        let words = format!("bin/{runner} {arguments} --db state.db");
        let site = with_credential(words.split(' ').collect());
        write_program(&site, &format!("bin/{runner}"), "echo secret-value");
        site.write("tools/main.js", "");
        guard(&site);
        ["README.md", "src/app.rs", "state.db"].iter().for_each(|it| site.write(it, "unrelated"));
        assert_eq!(site.cli(READ).exits(0).stderr, "", "{command}");

        for file in loaded {
            site.write(file, "planted");
            says(&site.cli(READ).exits(1), &["has changed since the configuration was accepted"]);
            site.cli("activate").exits(0);
            site.cli(READ).exits(0);
        }
        assert_eq!(site.shop.count(), 4, "{command}");
    }
}

#[test]
fn a_scripts_modules_count_at_any_depth_and_other_files_do_not() {
    for (runner, script, loaded) in [
        ("python3", "server.py", ["pkg/util.py", "pkg/deep/er/more.py", "new/module.py"]),
        ("node", "s.js", ["lib/a.js", "lib/a", "lib/deep/package.json"]),
    ] {
        let site = with_credential(json!([format!("bin/{runner}"), script]));
        write_program(&site, &format!("bin/{runner}"), "echo secret-value");
        [script, "pkg/__init__.py", loaded[0]].iter().for_each(|it| site.write(it, ""));
        guard(&site);
        ["pkg/notes.md", "lib/more/notes.md", "docs/page.md"]
            .iter()
            .for_each(|it| site.write(it, ""));
        assert_eq!(site.cli(READ).exits(0).stderr, "", "{runner}");

        for file in loaded {
            site.write(file, "planted");
            let folder = format!("code in {} ", file.split('/').next().unwrap());
            says(&site.cli(READ).exits(1), &[&folder, "has changed"]);
            says(&site.cli("activate").exits(0), &[&folder]);
            site.cli(READ).exits(0);
        }
        fs::remove_file(site.path(loaded[0])).unwrap();
        site.cli(READ).exits(1);
        assert_eq!(site.shop.count(), 4, "{runner}");
    }
}

#[test]
fn a_program_with_code_in_the_project_is_told_to_keep_its_bytecode_elsewhere() {
    let mut site = with_credential(json!(["sh", "note.sh", "secret"]));
    site.edit(json!({
        "notify": [{"command": ["sh", "note.sh", "notice"]}],
        "sources": {"files": {"mcp": {"command": ["sh", "note.sh", "server"]}}},
    }));
    site.write("note.sh", "echo $PYTHONPYCACHEPREFIX > marks-$1; echo secret-value");
    guard(&site);
    let gate = site.serve();
    gate.client("support").call("shop_get_order", json!({"id": "o1"})).succeeded();
    gate.client("support").call(REFUND, refund(1)).held();
    gate.client("support").call("files_read", json!({}));
    let outside = state_home().path().join("effectgate/bytecode").display().to_string();
    for mark in ["marks-secret", "marks-notice", "marks-server"] {
        eventually(mark, || {
            (fs::read_to_string(site.path(mark)).ok()?.trim() == outside).then_some(())
        });
    }
}

#[test]
fn a_link_cannot_lead_a_program_or_a_sandbox_to_another_folder() {
    let mut site = with_credential(json!(["echo", "--in=docs"]));
    site.edit(json!({"sources": {"box": {"sandbox": {"workspace": "work/{agent}"}}}}));
    ["docs/page.md", "work/support/page.md"].iter().for_each(|it| site.write(it, ""));
    guard(&site);
    site.write("docs/more.md", "");
    site.cli(READ).exits(0);

    let outside = tempfile::TempDir::new().unwrap();
    for folder in ["docs", "work/support"] {
        fs::remove_dir_all(site.path(folder)).unwrap();
        symlink(outside.path(), site.path(folder)).unwrap();
    }
    says(&site.cli(READ).exits(1), &["the link docs has changed"]);
    let listing = site.cli("--agent support call box_read_file path=page.md").exits(1);
    says(&listing, &["the link work/support has changed"]);

    let target = outside.path().canonicalize().unwrap().display().to_string();
    says(
        &site.cli("activate").exits(0),
        &["the link docs is new", "the link work/support is new", &target],
    );
    assert_eq!(site.cli(READ).exits(0).stderr, "");
    assert_eq!(site.shop.count(), 2);
}
