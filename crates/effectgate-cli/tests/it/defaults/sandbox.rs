//! Publishing from a sandbox cannot change what the gate loads or runs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::harness::{REFUND, Site, refund};

const NEXT_STEP: &str = "move it out of the workspace, or name another `workspace`";

/// A site with the source `box`, whose workspace is `project`.
fn site_with(patch: Value) -> Site {
    let mut site = Site::with(json!({"sources": {"box": {"sandbox": {"workspace": "project"}}}}));
    site.write("project/README", "");
    site.edit(patch);
    site
}

fn server(mcp: Value) -> Value {
    json!({"sources": {"files": {"mcp": mcp}}})
}

fn hosted(command: Value, sandbox: Value) -> Value {
    json!({"agents": {"nightly": {"runtime": {"command": command, "sandbox": sandbox}}}})
}

/// Loads the configuration as a start does, and runs no server.
fn load(site: &Site) -> crate::harness::Run {
    site.cli("activate")
}

#[track_caller]
fn assert_refused(site: &Site, role: &str) {
    let said = load(site).exits(2).screen();
    for words in ["effectgate.yaml:", role, NEXT_STEP] {
        assert!(said.contains(words), "no {words:?} in: {said}");
    }
}

#[test]
fn a_workspace_that_holds_a_description_is_refused_however_it_is_reached() {
    let role = "the description of the source `shop`";
    for path in ["project/api.yaml", "elsewhere/../project/api.yaml", "alias/api.yaml", "link.yaml"]
    {
        let site = site_with(json!({"sources": {"shop": {"openapi": path}}}));
        site.write("project/api.yaml", &site.read("shop.yaml"));
        site.write("elsewhere/README", "");
        symlink("project", site.path("alias")).unwrap();
        symlink("alias/api.yaml", site.path("link.yaml")).unwrap();
        assert_refused(&site, role);
        assert!(!site.path(".effectgate").exists());
    }

    let site = site_with(json!({"sources": {"shop": {"openapi": "project/out.yaml"}}}));
    symlink("../shop.yaml", site.path("project/out.yaml")).unwrap();
    assert_refused(&site, role);
}

#[test]
fn a_file_that_a_description_refers_to_counts_before_it_exists() {
    let site = site_with(json!({}));
    let body = json!({"content": {"application/json": {"schema": {"$ref": "project/order.json"}}}});
    let done = json!({"200": {"description": "Done"}});
    site.describe(json!({
        "/orders": {"get": {"responses": done}, "post": {"requestBody": body, "responses": done}},
    }));
    assert_refused(&site, "referred to by the description of the source `shop`");
    site.write("project/order.json", "{}");
    assert_refused(&site, "referred to by the description of the source `shop`");
}

#[test]
fn a_workspace_that_holds_a_servers_code_is_refused() {
    for mcp in [
        json!({"command": ["./project/server"]}),
        json!({"command": ["./dangling"]}),
        json!({"command": ["./wrapper"]}),
        json!({"command": ["server"], "env": {"PATH": "project/bin:/usr/bin"}}),
        json!({"command": ["python3", "project/server.py"]}),
        json!({"command": ["python3", "-u", "project/server"]}),
        json!({"command": ["python3", "../project/server.py"], "cwd": "elsewhere"}),
        json!({"command": ["python3", "-m", "server"], "cwd": "project"}),
        json!({"command": ["python3.12", "-um", "project.server"]}),
        json!({"command": ["python3", "server.py"], "env": {"PYTHONPATH": "/opt:project"}}),
        json!({"command": ["env", "PYTHONPATH=project", "python3", "server.py"]}),
        json!({"command": ["npx", "-y", "some-server"], "cwd": "project/web"}),
        json!({"command": ["node", "project"]}),
        json!({"command": ["node", "--require=./project/hook.js", "server.js"]}),
        json!({"command": ["uv", "run", "--directory", "project", "server"]}),
        json!({"command": ["java", "-cp", "lib:project", "Server"]}),
        json!({"command": ["sh", "-c", "cd project && exec ./server"]}),
        json!({"command": ["some-server", "--plugin", "project/README"]}),
    ] {
        println!("{mcp}");
        let site = site_with(server(mcp));
        symlink("project/later", site.path("dangling")).unwrap();
        site.write("wrapper", &format!("#!{}\n", site.path("project/venv/python").display()));
        assert_refused(&site, "of the source `files`");
    }
}

#[test]
fn a_server_may_work_on_a_workspace_that_has_none_of_its_code() {
    for mcp in [
        json!({"command": ["no-such-server", "./project", "project/docs"]}),
        json!({"command": ["no-such-server", "--verbose", "serve"], "cwd": "project"}),
        json!({"command": ["/none/npx", "-y", "@acme/server-filesystem", "./project"]}),
        json!({"command": ["/none/uvx", "server-git", "--directory", "project"]}),
        json!({"command": ["/none/python3", "-m", "server", "project"]}),
        json!({"command": ["/none/node", "/none/server.js", "."], "cwd": "project"}),
        json!({"command": ["/none/node", "project-tools/server.js"]}),
    ] {
        println!("{mcp}");
        load(&site_with(server(mcp))).exits(0);
    }
}

#[test]
fn a_workspace_that_holds_anything_else_that_the_gate_loads_is_refused() {
    let shop = |patch: Value| json!({"sources": {"shop": patch}});
    let bearer = |command: Value| shop(json!({"auth": {"bearer": {"command": command}}}));
    let certificate = json!({"certificate": {"file": "project/me.pem"}, "key": {"file": "me.key"}});
    let host = json!({"endpoint": "https://localhost:1", "tls": {"ca": "project/ca.pem"}});
    for (patch, role) in [
        (bearer(json!(["project/token"])), "a `{command}` secret"),
        (bearer(json!(["sh", "project/token.sh"])), "a `{command}` secret"),
        (shop(json!({"cassette": {"file": "project/shop.jsonl", "mode": "record"}})), "cassette"),
        (shop(json!({"tls": {"ca": "project/ca.pem"}})), "the CA file"),
        (shop(json!({"tls": certificate})), "certificate"),
        (json!({"agents": {"nightly": {"runtime": host}}}), "the CA file"),
        (hosted(json!(["python3", "/shared/agent.py"]), json!({"shared": "project"})), "`nightly`"),
        (hosted(json!(["./agent"]), json!({"workspace": "project/{agent}"})), "`nightly`"),
        (hosted(json!(["agent"]), json!({"root": "project/image"})), "`nightly`"),
    ] {
        println!("{patch}");
        let site = site_with(patch);
        assert_refused(&site, role);
        assert!(!site.path("project/shop.jsonl").exists());
    }
    let apart = json!({"shared": "agent", "workspace": "project"});
    load(&site_with(hosted(json!(["python3", "/shared/agent.py"]), apart))).exits(0);
}

#[test]
fn a_program_that_is_found_in_a_workspace_by_the_gates_path_is_never_run() {
    let mut site = site_with(json!({"master_key": {"command": ["print-key"]}}));
    let program = site.path("project/bin/print-key");
    site.write("project/bin/print-key", "#!/bin/sh\n: > ran\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    site.set_env("PATH", format!("{}:/usr/bin:/bin", site.path("project/bin").display()));
    assert_refused(&site, "the program of a `{command}` secret");
    assert!(!site.path("ran").exists());
}

#[test]
fn two_sources_cannot_publish_to_the_same_files() {
    let pair = |one: &str, other: &str| {
        let source = |workspace| json!({"sandbox": {"workspace": workspace}});
        let site = site_with(json!({"sources": {"box": source(one), "other": source(other)}}));
        fs::create_dir(site.path("homes")).unwrap();
        symlink("../project", site.path("homes/support")).unwrap();
        site
    };
    for (one, other) in [
        ("project", "project"),
        ("project", "project/inner/{agent}"),
        ("project/inner", "project"),
        ("project/{agent}", "project/support/inner"),
        ("homes/{agent}", "project"),
    ] {
        assert_refused(&pair(one, other), "the workspace of the source");
    }
    for (one, other) in [
        ("project", "project2"),
        ("work/{tenant}/a", "work/{tenant}/b"),
        ("work/a-{agent}", "work/b-{agent}"),
    ] {
        load(&pair(one, other)).exits(0);
    }
}

#[test]
fn such_a_workspace_is_refused_by_serve_and_changes_nothing_on_reload() {
    let mut site = site_with(json!({}));
    let mut gate = site.serve();
    site.write("project/api.yaml", &site.read("shop.yaml"));
    site.edit(json!({
        "sources": {"shop": {"openapi": "project/api.yaml"}},
        "policy": [{"decision": "deny"}],
    }));
    gate.process.signal("HUP");
    gate.process.watch("a complaint", |it| it.stderr().contains(NEXT_STEP).then_some(()));
    gate.client("trusted").call(REFUND, refund(8)).succeeded();
    gate.stop();
    assert!(site.cli("serve --listen 127.0.0.1:0").exits(2).screen().contains(NEXT_STEP));
}
