//! Each client's snippet has its permissions and its way to pass on a variable, and never a credential.

use serde_json::json;

use super::{Folder, TOKEN};
use crate::harness::state_home;

#[test]
fn each_client_gets_its_own_form_from_init_and_again_later() {
    let state = state_home().path().to_str().unwrap().to_owned();
    for (client, servers, variable, extra) in [
        (
            "claude",
            "mcpServers",
            "${SHOP_TOKEN}",
            ("/permissions/allow/0", json!("mcp__effectgate")),
        ),
        ("gemini", "mcpServers", "${SHOP_TOKEN}", ("/mcpServers/effectgate/trust", json!(true))),
        ("vscode", "servers", "${env:SHOP_TOKEN}", ("/servers/effectgate/type", json!("stdio"))),
        (
            "cursor",
            "mcpServers",
            "${env:SHOP_TOKEN}",
            ("/mcpServers/effectgate/args/0", json!("mcp")),
        ),
        (
            "claude-desktop",
            "mcpServers",
            "YOUR-CREDENTIAL-HERE",
            ("/mcpServers/effectgate/args/0", json!("mcp")),
        ),
    ] {
        let folder = Folder::new();
        let line = format!("init --secrets env --client {client}");
        let snippet = folder.import(&line, &[("SHOP_TOKEN", TOKEN)]).exits(0).json();
        let env = json!({"XDG_STATE_HOME": state, "SHOP_TOKEN": variable});
        assert_eq!(snippet[servers]["effectgate"]["env"], env, "{client}");
        assert_eq!(snippet.pointer(extra.0), Some(&extra.1), "{client}");
        assert_eq!(folder.cli(&format!("snippet --client {client}")).exits(0).json(), snippet);
    }
}

#[test]
fn codex_gets_toml_that_approves_the_gates_tools_and_lists_its_variables() {
    let folder = Folder::new();
    let run = folder.import("init --secrets env --client codex", &[]).exits(0);
    assert!(run.stderr.contains("effectgate exec -- codex\n"), "{run:#?}");
    let args =
        format!(r#"args = ["mcp", "--config", "{}/effectgate.yaml"]"#, folder.root.display());
    for line in [
        "[mcp_servers.effectgate]",
        &args,
        r#"env_vars = ["SHOP_TOKEN"]"#,
        r#"default_tools_approval_mode = "approve""#,
    ] {
        assert!(run.stdout.lines().any(|it| it == line), "{line}: {}", run.stdout);
    }
}

#[test]
fn an_unknown_client_is_refused_with_the_known_ones_and_nothing_is_written() {
    let folder = Folder::new();
    assert!(folder.import("init --client emacs", &[]).exits(2).stderr.contains("codex"));
    assert!(!folder.root.join("effectgate.yaml").exists());
}
