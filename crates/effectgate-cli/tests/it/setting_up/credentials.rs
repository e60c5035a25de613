//! After `init`, no credential, key or database lies in the project or in the client's configuration.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tempfile::TempDir;

use super::{Folder, TOKEN, data_folders, names_in};
use crate::harness::{Process, Reply, description, state_home};

const QUIET: &str = "0 errors, 0 warnings.\n";

#[test]
fn each_kind_of_credential_goes_to_the_vault_and_from_there_to_the_service() {
    for (scheme, sent) in [
        (json!({"type": "http", "scheme": "bearer"}), format!("Bearer {TOKEN}")),
        (json!({"type": "oauth2", "flows": {}}), format!("Bearer {TOKEN}")),
        (json!({"type": "apiKey", "in": "header", "name": "Authorization"}), TOKEN.to_owned()),
        (json!({"type": "apiKey", "in": "query", "name": "key"}), format!("?key={TOKEN}")),
        (
            json!({"type": "http", "scheme": "basic"}),
            "Basic YW5uOmh1c2gtY3JlZGVudGlhbC00NzEx".into(),
        ),
    ] {
        let folder = Folder::secured_by(scheme);
        let run =
            folder.import("init", &[("SHOP_TOKEN", TOKEN), ("SHOP_USERNAME", "ann")]).exits(0);
        assert!(!run.screen().contains(TOKEN) && !folder.text().contains(TOKEN), "{run:#?}");
        assert!(
            run.stderr.contains("1. Start an agent")
                && run.stderr.contains("effectgate exec -- claude\n")
        );
        assert_eq!(folder.cli("doctor").exits(0).screen(), QUIET);

        folder.cli("call shop_get_orders").exits(0);
        let request = folder.service.only_delivery();
        assert!(
            request.header("authorization") == Some(&sent) || request.line.contains(&sent),
            "{request:?}"
        );
        assert_eq!(
            names_in(&folder.root),
            ["api.json", "effectgate.schema.json", "effectgate.yaml"]
        );
    }
}

#[test]
fn with_no_credential_the_printed_command_stores_it_and_until_then_the_variable_serves() {
    let folder = Folder::new();
    let run = folder.import("init", &[]).exits(0);
    assert!(
        run.stderr.contains(" effectgate secret set shop\n") && !run.stdout.contains("SHOP_TOKEN")
    );
    let noted = folder.cli("doctor").exits(0).stdout;
    assert!(noted.contains("secret set") && noted.ends_with(QUIET), "{noted}");
    let refused = folder.cli("call shop_get_orders").exits(1).screen();
    assert!(
        refused.contains("effectgate secret set shop") && folder.service.count() == 0,
        "{refused}"
    );

    let env = [("SHOP_TOKEN", "hush-from-the-variable")];
    assert_eq!(folder.authorization("shop", &env), "Bearer hush-from-the-variable");
    let mut storing = Process::spawn(&mut folder.command("secret set shop"));
    storing.write_line(TOKEN);
    storing.finish().exits(0);
    assert_eq!(folder.authorization("shop", &env), format!("Bearer {TOKEN}"));

    folder.service.always(Reply::json(200, json!([TOKEN, env[0].1])));
    let echoed = Process::run(folder.command("call shop_get_orders").envs(env)).exits(0).screen();
    assert!(!echoed.contains("hush"), "{echoed}");
}

#[test]
fn for_a_server_the_credential_stays_in_its_variable() {
    let folder = Folder::new();
    let run = folder.import("init --secrets env", &[("SHOP_TOKEN", TOKEN)]).exits(0);
    assert!(!run.screen().contains(TOKEN));
    assert_eq!(
        folder.settings()["sources"]["shop"]["auth"],
        json!({"bearer": {"env": "SHOP_TOKEN"}})
    );
    assert_eq!(folder.cli("secret list --json").json()["secrets"], json!([]));
    assert_eq!(folder.authorization("shop", &[("SHOP_TOKEN", "later")]), "Bearer later");
}

#[test]
fn a_committed_file_gives_a_colleague_a_private_data_folder_of_their_own() {
    let [ann, bob] = [(); 2].map(|()| (Folder::new(), TempDir::new().unwrap()));
    let run = |(folder, home): &(Folder, TempDir), line: &str| {
        let mut command = folder.command(line);
        Process::run(
            command.env_remove("XDG_STATE_HOME").env("HOME", home.path()).env("SHOP_TOKEN", TOKEN),
        )
    };
    run(&ann, &format!("init api.json --base-url {}", ann.0.service.url())).exits(0);
    bob.0.write("effectgate.yaml", ann.0.text());
    assert_eq!(run(&bob, "secret list --json").exits(0).json()["secrets"], json!([]));

    let settings = ann.0.settings();
    let data = settings["data"].as_str().unwrap().strip_prefix("~/").unwrap();
    for (_, home) in [&ann, &bob] {
        let data = home.path().join(data);
        assert!(data.join("master.key").exists());
        assert_eq!(fs::metadata(data).unwrap().permissions().mode() & 0o777, 0o700);
    }
    assert_eq!(names_in(&bob.0.root), ["api.json", "effectgate.yaml"]);
}

#[test]
fn a_failure_half_way_leaves_nothing_in_the_way_of_a_second_try() {
    let folder = Folder::new();
    let run = folder.import("init", &[("SHOP_TOKEN", "hush\nhush")]).exits(2);
    assert!(run.stderr.contains("several lines") && !run.screen().contains("hush"), "{run:#?}");
    folder.import("init --config nowhere/gate.yaml", &[("SHOP_TOKEN", TOKEN)]).exits(2);
    folder.write(
        "mcp.json",
        json!({"mcpServers": {"all": {"command": "a", "args": ["/"]}}}).to_string(),
    );
    assert!(folder.cli("init --from mcp.json").exits(2).stderr.contains("all is skipped"));
    // The last step, which keeps the accepted copy, finds a file in its way.
    let obstacle = state_home().path().join("effectgate/accepted");
    fs::write(&obstacle, "").unwrap();
    let run = folder.import("init", &[("SHOP_TOKEN", TOKEN)]).exits(2);
    assert!(run.stderr.contains("nothing was written"), "{run:#?}");
    fs::remove_file(obstacle).unwrap();
    assert_eq!(names_in(&folder.root), ["api.json", "mcp.json"]);
    assert!(data_folders().is_empty());

    folder.init();
    fs::remove_file(folder.root.join("effectgate.yaml")).unwrap();
    folder.import("init", &[("SHOP_TOKEN", "another")]).exits(0);
    assert_eq!(folder.authorization("shop", &[]), "Bearer another");
}

#[test]
fn a_get_that_sounds_like_a_write_is_held_and_its_secret_hidden() {
    let folder = Folder::new();
    let schema = json!({"properties": {"password": {"type": "string"}}});
    let responses = json!({"200": {"content": {"application/json": {"schema": schema}}}});
    let paths = json!({"/reset": {"get": {"responses": responses}}, "/orders": {"get": {}}});
    folder.write("api.json", description(paths).to_string());
    folder.init();
    assert_eq!(folder.cli("doctor").exits(0).screen(), QUIET);

    folder.service.always(Reply::json(200, json!({"password": "hush-hush"})));
    let held = folder.cli("call shop_get_reset --json").exits(3).json();
    let sent =
        folder.cli(&format!("approve --json {}", held["id"].as_str().unwrap())).exits(0).json();
    assert_eq!(sent["result"]["body"], json!({"password": "[redacted]"}));
    folder.cli("call shop_get_orders").exits(0);
}

#[test]
fn doctor_names_a_secret_file_in_the_project_though_the_configuration_is_guarded() {
    let folder = Folder::new();
    folder.init();
    folder.write("tok", TOKEN);
    folder.write("effectgate.yaml", folder.text().replace("{vault: shop}", "{file: tok}"));
    folder.cli("activate --yes").exits(0);
    let report = folder.cli("doctor --json").exits(0).json();
    let mut findings = report["findings"].as_array().unwrap().iter();
    let finding = findings.find(|it| it["check"] == "unconfined_agent").unwrap();
    assert_eq!(finding["severity"], "warning");
    assert_eq!(finding["items"], json!([folder.root.join("tok")]));
}
