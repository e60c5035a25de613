//! A newcomer's first minutes: `demo`, and `init`.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Era, Mcp, Process, REFUND, Run, Upstream, effectgate, meta, refund};

#[test]
fn the_demo_plays_through_without_a_terminal_and_the_shop_counts_one_refund() {
    let folder = TempDir::new().unwrap();
    let run = Process::run(effectgate().arg("demo").current_dir(&folder)).exits(0);
    let mut story = run.stdout.as_str();
    for step in ["-> succeeded", "-> pending", "-> unknown", "replayed"] {
        story = story.split_once(step).unwrap_or_else(|| panic!("no `{step}` in {}", run.stdout)).1;
    }
    assert!(story.contains("count of refunds: 1\n"), "{}", run.stdout);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

const SHOP: &str = include_str!("harness/shop.yaml");

fn init(folder: &TempDir, description: &str, shop: &Upstream) -> Run {
    fs::write(folder.path().join("api.yaml"), description).unwrap();
    let arguments = ["init", "api.yaml", "--name", "shop", "--base-url", &shop.url()];
    Process::run(effectgate().args(arguments).current_dir(folder))
}

#[test]
fn inits_snippet_starts_a_working_mcp_server_from_any_folder() {
    let (folder, elsewhere, shop) =
        (TempDir::new().unwrap(), TempDir::new().unwrap(), Upstream::up());
    let snippet = init(&folder, SHOP, &shop).exits(0).json();
    let server = snippet["mcpServers"].as_object().unwrap().values().next().unwrap();

    let mut command = Command::new(server["command"].as_str().unwrap());
    command.args(server["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
    command.args(["--listen", "127.0.0.1:0"]).env_clear().current_dir(&elsewhere);
    let env = server["env"].as_object().unwrap();
    command.envs(env.iter().map(|(name, value)| (name, value.as_str().unwrap())));
    let mut mcp = Mcp::stdio(Process::spawn(&mut command), Era::Legacy);

    assert!(mcp.tool_names().contains(&REFUND.to_owned()));
    assert_eq!(meta(&mcp.call("shop_get_order", json!({"id": "o1"})))["state"], "succeeded");
    let held = meta(&mcp.call(REFUND, refund(7))).clone();
    assert_eq!((&held["state"], shop.count()), (&json!("pending"), 1));

    let approve = ["approve", held["id"].as_str().unwrap(), "--yes"];
    Process::run(effectgate().args(approve).current_dir(&folder)).exits(0);
    assert_eq!(meta(&mcp.call("gate_wait", json!({"call_id": held["id"]})))["state"], "succeeded");
    assert_eq!(shop.count(), 2);
}

#[test]
fn init_never_overwrites() {
    let (folder, shop) = (TempDir::new().unwrap(), Upstream::up());
    let config = folder.path().join("effectgate.yaml");
    fs::write(&config, "# mine\n").unwrap();
    let run = init(&folder, SHOP, &shop).exits(2);
    assert!(run.stderr.contains("effectgate.yaml") && run.stdout.is_empty(), "{run:#?}");
    assert_eq!(fs::read_to_string(config).unwrap(), "# mine\n");
}

#[test]
fn init_counts_one_tool_in_the_singular() {
    let (folder, shop) = (TempDir::new().unwrap(), Upstream::up());
    let description = json!({"openapi": "3.1.0", "paths": {"/orders": {"get": {}}}});
    let run = init(&folder, &description.to_string(), &shop).exits(0);
    assert!(run.stderr.contains("with 1 tool and 0 skipped operations;"), "{run:#?}");
}
