//! No MCP server may be given a folder that holds the gate's own files.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::harness::Site;

const MOVE_DATA: &str = "`effectgate move-data`";

/// A site with the folder `docs`, and the link `up` in that to the site's own folder.
fn site_with(mcp: Value) -> Site {
    let site = Site::with(json!({"sources": {"files": {"mcp": mcp}}}));
    site.write("docs/README", "");
    symlink("..", site.path("docs/up")).unwrap();
    site
}

/// `activate` loads the configuration as a start does, and runs no server.
#[track_caller]
fn refusal(site: &Site, expected: &[&str]) -> String {
    let said = site.cli("activate").exits(2).screen();
    for words in expected.iter().chain(&["effectgate.yaml:"]) {
        assert!(said.contains(words), "no {words:?} in: {said}");
    }
    said
}

#[test]
fn a_folder_that_holds_the_data_is_refused_however_it_is_written() {
    let commands: [&[&str]; 14] = [
        &["server", "."],
        &["server", ".effectgate"],
        &["server", "docs/.."],
        &["server", "docs/up"],
        &["server", "--root=SITE"],
        &["server", "--roots=docs,SITE"],
        &["server", "docs:SITE"],
        &["server", "file://SITE/%2Eeffectgate"],
        &["server", "~"],
        &["server", "--root=~/docs/up"],
        &["sh", "-c", "exec server $PWD"],
        &["docker", "run", "-v", "SITE:/x:ro", "image"],
        &["podman", "run", "--volume=.:/x", "image"],
        &["docker", "run", "--mount", "type=bind,src=SITE,dst=/x", "image"],
    ];
    for command in commands {
        println!("{command:?}");
        let mut site = site_with(json!({}));
        let folder = site.path("").display().to_string();
        let command: Vec<_> = command.iter().map(|word| word.replace("SITE", &folder)).collect();
        let mcp = json!({"command": command, "env": {"HOME": folder}});
        site.edit(json!({"sources": {"files": {"mcp": mcp}}}));
        refusal(&site, &["the server's argument `", "the gate's data folder", MOVE_DATA]);
        assert!(!site.path(".effectgate").exists());
    }
    let relative = json!({"command": ["server", ".."], "cwd": "docs", "isolate": false});
    refusal(&site_with(relative), &["argument `..`", MOVE_DATA]);
}

#[test]
fn moving_the_data_is_proposed_only_where_that_is_enough() {
    let mut secret = site_with(json!({"command": ["server", "."]}));
    secret.edit(json!({"sources": {"shop": {"auth": {"bearer": {"file": "docs/key"}}}}}));
    let mut chosen = site_with(json!({"command": ["server", "docs"]}));
    chosen.edit(json!({"data": "docs/data"}));
    let everything = site_with(json!({"command": ["server", "/"]}));
    for (site, held) in
        [(secret, "the secret file"), (chosen, "data folder"), (everything, "state folder")]
    {
        assert!(!refusal(&site, &[held, "name a narrower folder"]).contains(MOVE_DATA));
    }
}

#[test]
fn a_folder_that_holds_a_link_to_the_data_is_refused() {
    let mut site = site_with(json!({"command": ["server", "docs"]}));
    site.edit(json!({"data": "docs/up/data"}));
    refusal(&site, &["argument `docs`", "the gate's data folder"]);
}

#[test]
fn nothing_in_the_data_folder_can_be_given() {
    for (mcp, what) in [
        (json!({"command": ["server", "--db", ".effectgate/a.db"]}), "argument `.effectgate/a.db`"),
        (json!({"command": [".effectgate/a.db"]}), "program"),
        (json!({"command": ["server"], "cwd": ".effectgate"}), "`cwd`"),
    ] {
        let site = site_with(mcp);
        site.write(".effectgate/a.db", "");
        refusal(&site, &[what, "the gate's data folder", "move it out"]);
    }
}

#[test]
fn words_that_name_no_such_folder_are_let_through() {
    let commands: [&[&str]; 4] = [
        &["server", "./docs", "", "--verbose", "--name="],
        &["server", "https://example.com/", "--db=sqlite:///docs/a.db"],
        &["docker", "run", "-v", "./docs:/", "-v", "cache:/tmp", "-w", "/", "image", "."],
        &["server", ".effectgate/workspaces/box"],
    ];
    for command in commands {
        println!("{command:?}");
        site_with(json!({"command": command})).cli("activate").exits(0);
    }
}

#[test]
fn an_argument_that_only_looks_like_a_path_can_be_said_to_be_none() {
    let command = ["server", "--base-path", "/"];
    refusal(&site_with(json!({"command": command})), &["`mcp.not_paths`"]);
    site_with(json!({"command": command, "not_paths": ["/"]})).cli("activate").exits(0);
    let another = json!({"command": ["server", "--base-path", "/", "."], "not_paths": ["/"]});
    refusal(&site_with(another), &["argument `.`"]);
}
