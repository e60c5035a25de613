//! `init --from`: wrapping the servers that a client already has.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Process, Run, effectgate, state_home};

const VS_CODE: &str = r#"{
  "editor.tabSize": 2, // not about servers
  "mcp": {
    "inputs": [{"id": "key", "type": "promptString", "password": true}],
    "servers": {
      // Our notes, in Zürich
      "My Files": {
        "command": "./bin/files",
        "args": ["${workspaceFolder}/docs", "${userHome}", 7,], /* read
          * and written */
        "cwd": "work",
        "env": {
          "LOG_LEVEL": "info",
          // "API_KEY": "an-older-one",
          "API_KEY": "${input:key}",
        },
      }, // ask Ann first
      // The tracker
      "tracker": {"type": "http", "url": "https://mcp.invalid/mcp", "headers": {"Authorization": "Bearer ${env:TOKEN}"}},
    },
  },
}"#;

/// A legacy server, whose one tool is named by a file in its folder and the length of its key.
const SERVER: &str = r#"
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([^,}]*\).*/\1/p')
  case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}' ;;
    *'"tools/list"'*) reply='"result":{"tools":[{"name":"'$(cat name)_${#API_KEY}'","inputSchema":{"type":"object"}}]}' ;;
    *) reply='"error":{"code":-32601,"message":"no such method"}' ;;
  esac
  [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'"$id,$reply}"
done
"#;

struct Project {
    root: PathBuf,
    _folder: TempDir,
}

impl Project {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { root: folder.path().canonicalize().unwrap(), _folder: folder }
    }

    fn wrap(&self, name: &str, contents: impl AsRef<[u8]>) -> Run {
        self.wrap_with(&[], name, contents)
    }

    fn wrap_with(&self, options: &[&str], name: &str, contents: impl AsRef<[u8]>) -> Run {
        let file = self.root.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, &contents).unwrap();
        let mut command = effectgate();
        command.args(["init", "--from", name]).env("HOME", "/home/ann").current_dir(&self.root);
        let run = Process::run(command.args(options).env("TOKEN", "hush-of-the-shell"));
        assert_eq!(fs::read(file).unwrap(), contents.as_ref());
        run
    }

    fn wrap_servers(&self, servers: Value) -> Run {
        self.wrap(".mcp.json", json!({"mcpServers": servers}).to_string())
    }

    /// With `ROOT` for the project's folder.
    fn yaml(&self) -> String {
        let yaml = fs::read_to_string(self.root.join("effectgate.yaml")).unwrap();
        yaml.replace(self.root.to_str().unwrap(), "ROOT")
    }

    fn sources(&self) -> Value {
        serde_saphyr::from_str::<Value>(&self.yaml()).unwrap()["sources"].take()
    }
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn vs_codes_settings_are_wrapped_comments_and_all_however_they_were_saved() {
    let windows = format!("\u{feff}{}", VS_CODE.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [VS_CODE.into(), windows.into_bytes(), wide] {
        let project = Project::new();
        let snippet = project.wrap(".vscode/settings.json", contents).exits(0).json();
        let inherit = json!({"inherit": true});
        let env = json!({"PATH": inherit, "HOME": inherit, "LOG_LEVEL": "info", "API_KEY": {"vault": "myfiles_api_key", "env": "MYFILES_API_KEY"}});
        let command = ["ROOT/work/bin/files", "ROOT/docs", "/home/ann", "7"];
        let sources = json!({
            "myfiles": {"mcp": {"command": command, "cwd": "ROOT/work", "env": env}},
            "tracker": {"mcp": {"url": "https://mcp.invalid/mcp"}, "auth": {"bearer": {"vault": "tracker_token"}}},
        });
        assert_eq!(project.sources(), sources);

        let yaml = project.yaml();
        for kept in [
            "# Our notes, in Zürich\n  # read\n  # and written\n",
            "# ask Ann first\n  myfiles:",
            "# The tracker\n  tracker:",
        ] {
            assert!(yaml.contains(kept), "{yaml}");
        }
        assert!(!yaml.contains("an-older-one") && !yaml.contains("not about"), "{yaml}");
        let gate = &snippet["mcp"]["servers"]["effectgate"];
        assert_eq!(
            gate["env"],
            json!({"XDG_STATE_HOME": state_home().path(), "MYFILES_API_KEY": "${input:key}"})
        );
        assert_eq!(
            (&gate["type"], &snippet["mcp"]["inputs"][0]["id"]),
            (&json!("stdio"), &json!("key"))
        );
    }
}

#[test]
fn what_may_be_a_secret_goes_to_the_vault_or_the_snippet_and_never_into_the_file() {
    let env = json!({"API_KEY": "hush1", "ODD": "hush2", "DB_HOST": "u:hush3@db", "HOOK_URL": "https://a.invalid/hush4"});
    let servers = json!({
        "a": {"command": "a", "env": env, "description": "Log in with hush2"},
        "b": {"command": "b", "env": {"API_KEY": "hush5"}},
        "c": {"url": "https://c.invalid/mcp", "headers": {"X-Api-Key": "hush6"}},
        "d": {"url": "https://d.invalid/mcp?apiKey=hush7"},
        "e": {"command": "e", "args": ["--token", "hush8"]},
        "f": {"command": "f", "args": ["postgres://u:hush9@db/x"]},
        "g": {"command": "docker", "args": ["run", "-e", "GITHUB_TOKEN=hush10"]},
    });
    let project = Project::new();
    let run = project.wrap_servers(servers.clone()).exits(0);
    assert!(!project.yaml().contains("hush") && !run.screen().contains("hush"), "{run:#?}");
    assert_eq!(project.sources()["b"]["mcp"]["env"]["API_KEY"], json!({"vault": "b_api_key"}));

    let (project, file) = (Project::new(), json!({"mcpServers": servers}).to_string());
    let run = project.wrap_with(&["--secrets", "env"], ".mcp.json", file).exits(0);
    assert!(!project.yaml().contains("hush") && !run.stderr.contains("hush"), "{}", project.yaml());
    assert!((1..=10).all(|number| run.stdout.contains(&format!("hush{number}")) == (number < 8)));
    let (sources, env) = (project.sources(), &run.json()["mcpServers"]["effectgate"]["env"]);
    assert_eq!(keys(&sources), ["a", "b", "c", "d"]);
    assert_eq!((&env["A_API_KEY"], &env["B_API_KEY"]), (&json!("hush1"), &json!("hush5")));
    assert_eq!(sources["d"]["auth"], json!({"query": "apiKey", "secret": {"env": "D_APIKEY"}}));
}

#[test]
fn what_cannot_be_wrapped_is_named_with_its_reason_and_left_to_the_client() {
    let skipped = [
        ("off", json!({"command": "a", "disabled": true}), "it is disabled"),
        ("old", json!({"type": "sse", "url": "https://a.invalid/events"}), "it uses the old SSE"),
        ("older", json!({"url": "https://a.invalid/sse"}), "it uses the old SSE"),
        ("effectgate", json!({"command": "/bin/effectgate", "args": ["mcp"]}), "it is the gate"),
        ("asks", json!({"command": "a", "args": ["${input:folder}"]}), "only the client"),
        ("dotenv", json!({"command": "a", "envFile": ".env"}), "the gate reads no"),
        (
            "two",
            json!({"url": "https://a.invalid", "headers": {"A": "1", "B": "2"}}),
            "it has several",
        ),
        ("home", json!({"command": "a", "args": ["/"]}), "the server's argument `/` names"),
        ("junk", json!(7), "it is not an object"),
    ];
    let mut servers: Value =
        skipped.iter().map(|(name, entry, _)| (*name, entry.clone())).collect();
    let project = Project::new();
    project.wrap_servers(servers.clone()).exits(2);
    assert!(!project.root.join("effectgate.yaml").exists());

    servers["fine"] = json!({"command": "npx -y ${PACKAGE:-remote}", "args": ["Authorization:${AUTH}"], "env": {"AUTH": "x"}});
    let run = project.wrap_servers(servers).exits(0);
    for (name, _, why) in skipped {
        assert!(run.stderr.contains(&format!("{name} is skipped: {why}")), "{}", run.stderr);
    }
    assert_eq!(keys(&run.json()["mcpServers"]), ["effectgate2"]);
    // Whoever goes on to `exec` must have met this step.
    let before_exec = run.stderr.split("exec --").next().unwrap();
    assert!(before_exec.contains("remove these servers and their secrets: fine."), "{run:#?}");
    assert_eq!(
        project.sources()["fine"]["mcp"]["command"],
        json!(["npx", "-y", "remote", "Authorization:${AUTH}"])
    );
}

#[test]
fn every_server_gets_a_valid_name_of_its_own() {
    let project = Project::new();
    let names =
        ["my-db", "My_DB", "gate", "@acme/21st", "文件", "no", "a-name-that-goes-on-and-on-and-on"];
    project
        .wrap_servers(names.map(|name| (name, json!({"command": "a"}))).into_iter().collect())
        .exits(0);
    assert_eq!(
        keys(&project.sources()),
        ["mydb", "mydb2", "gate2", "st", "server", "no", "anamethatgoesonandon"]
    );
}

#[test]
fn of_claude_codes_lists_the_current_projects_is_taken() {
    let project = Project::new();
    let here = project.root.to_str().unwrap();
    let list = |name: &str| json!({"mcpServers": {name: {"command": name}}});
    let mut file = list("everywhere");
    file["projects"] = json!({"/elsewhere": list("theirs"), here: list("ours")});
    let run = project.wrap(".claude.json", file.to_string()).exits(0);
    assert_eq!(keys(&project.sources()), ["ours"]);
    assert_eq!(keys(&run.json()["projects"][here]["mcpServers"]), ["effectgate"]);
    assert!(run.stderr.contains("/elsewhere") && run.stderr.contains("`mcpServers` are left"));
}

#[test]
fn a_bad_file_is_named_and_nothing_is_overwritten() {
    let project = Project::new();
    let deep = "[".repeat(100_000);
    for (contents, why) in
        [("", "no servers"), ("[]", "no servers"), ("{\n\"a\": }", "line 2"), (&deep, "not JSON")]
    {
        let run = project.wrap("mcp.json", contents).exits(2);
        assert!(run.stderr.contains("mcp.json") && run.stderr.contains(why), "{run:#?}");
    }
    assert!(project.wrap("effectgate.yaml", VS_CODE).exits(2).stderr.contains("never overwrites"));
}

#[test]
fn a_wrapped_server_starts_from_any_folder_with_its_own_folder_and_secret() {
    let (project, elsewhere) = (Project::new(), TempDir::new().unwrap());
    fs::write(project.root.join("server.sh"), SERVER).unwrap();
    fs::write(project.root.join("name"), "write").unwrap();
    let server = json!({"command": "sh", "args": ["server.sh"], "env": {"API_KEY": "0123456789"}});
    let snippet = project.wrap_servers(json!({"My Notes": server})).exits(0).json();

    let gate = &snippet["mcpServers"]["effectgate"];
    let mut command = effectgate();
    command.args(["tools", "--config", gate["args"][2].as_str().unwrap()]).current_dir(&elsewhere);
    let run = Process::run(&mut command).exits(0);
    assert!(run.stdout.contains("mynotes_write_10"), "{run:#?}");
}

#[test]
fn a_package_runner_works_outside_the_project_and_its_paths_still_lead_there() {
    let project = Project::new();
    for folder in ["docs", "node_modules/own", "files"] {
        fs::create_dir_all(project.root.join(folder)).unwrap();
    }
    let arguments =
        ["-y", "files", ".", "docs", "--db-path", "new.db", "--log=./log", "fast", "/opt"];
    project
        .wrap_servers(json!({
            "npx": {"command": "npx", "args": arguments, "env": {"NOTES_FILE": "n.json"}},
            "module": {"command": "python3", "args": ["-m", "far.away"]},
            "own": {"command": "npx", "args": ["own"]},
            "placed": {"command": "uvx", "args": ["git"], "cwd": "docs"},
        }))
        .exits(0);
    let sources = project.sources();
    let server = |name: &str| &sources[name]["mcp"];
    let command = "npx -y files ROOT ROOT/docs --db-path ROOT/new.db --log=ROOT/log fast /opt";
    assert_eq!(server("npx")["command"], json!(Vec::from_iter(command.split(' '))));
    assert_eq!(server("npx")["env"]["NOTES_FILE"], "ROOT/n.json");
    for name in ["npx", "module"] {
        let folder = PathBuf::from(server(name)["cwd"].as_str().unwrap());
        assert!(folder.starts_with(state_home().path()) && folder.is_dir(), "{folder:?}");
    }
    assert_eq!(
        (&server("own")["cwd"], &server("placed")["cwd"]),
        (&json!("ROOT"), &json!("ROOT/docs"))
    );
}

#[test]
fn code_that_would_keep_exec_from_the_project_is_named_by_init_and_doctor() {
    for (script, is_named) in [("server.py", true), ("tools/server.py", false)] {
        let project = Project::new();
        let run =
            project.wrap_servers(json!({"own": {"command": "python3", "args": [script]}})).exits(0);
        let doctor = Process::run(effectgate().arg("doctor").current_dir(&project.root)).exits(0);
        assert!(doctor.stdout.ends_with("0 errors, 0 warnings.\n"), "{doctor:#?}");
        for said in [run.stderr, doctor.stdout] {
            assert_eq!(said.contains("`effectgate exec` will not run in"), is_named, "{said}");
        }
    }
}
