//! `add` grows a file, and changes nothing else.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::{Folder, TOKEN};
use crate::harness::{Process, REFUND, Run, Site, eventually, refund};

fn add_till(folder: &Folder) -> Run {
    folder.import("add --name till", &[("TILL_TOKEN", "hush-of-the-till")])
}

#[test]
fn a_new_source_works_at_once_and_every_line_of_the_file_stays() {
    let folder = Folder::new();
    folder.init();
    let (before, held) =
        (folder.text(), folder.cli("call shop_post_orders --json").exits(3).json());
    assert!(!add_till(&folder).exits(0).screen().contains("hush"));

    let after = folder.text();
    let (head, tail) = before.split_once("\nagents:").unwrap();
    assert!(after.starts_with(head) && after.ends_with(tail) && !after.contains("hush"), "{after}");
    assert_eq!(folder.authorization("till", &[]), "Bearer hush-of-the-till");
    assert_eq!(folder.authorization("shop", &[]), format!("Bearer {TOKEN}"));
    assert_eq!(folder.cli("doctor").exits(0).screen(), "0 errors, 0 warnings.\n");
    folder.cli(&format!("approve {}", held["id"].as_str().unwrap())).exits(0);

    assert!(add_till(&folder).exits(2).stderr.contains("--name"));
    assert_eq!(folder.text(), after);
}

#[test]
fn a_server_with_code_in_the_project_is_added_unless_it_shares_a_changed_file() {
    let folder = Folder::new();
    folder.init();
    let add = |name: &str| {
        let server = json!({"command": "node", "args": [folder.root.join(format!("{name}.js"))]});
        folder.write("client.json", json!({"mcpServers": {name: server}}).to_string());
        folder.cli("add --from client.json")
    };
    fs::create_dir(folder.root.join("lib")).unwrap();
    ["notes.js", "mail.js", "lib/util.js"].iter().for_each(|it| folder.write(it, ""));
    add("notes").exits(0);
    assert!(folder.settings()["sources"]["notes"].is_object());
    assert_eq!(folder.cli("calls").exits(0).stderr, "");

    folder.write("lib/util.js", "planted");
    assert!(add("mail").exits(2).stderr.contains("effectgate activate"));
    folder.cli("activate --yes").exits(0);
    add("mail").exits(0);
}

#[test]
fn a_running_gate_takes_up_a_source_that_is_added_to_its_json_file() {
    let site = Site::new();
    let gate = site.serve();
    let line = format!(
        "add {} --name till --base-url {}",
        site.path("shop.yaml").display(),
        site.shop.url()
    );
    assert!(site.cli(&line).exits(0).stderr.contains("move-data"));
    let _: serde_json::Value = serde_json::from_str(&site.read("effectgate.yaml")).unwrap();

    let agent = gate.client("trusted");
    let has_it = || agent.get("/v1/tools/till_get_order")["name"].as_str().map(drop);
    eventually("the gate to have the new tool", has_it);
    agent.call("till_get_order", json!({"id": "o1"})).succeeded();
    agent.call(REFUND, refund(7)).succeeded();
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn an_edit_that_nobody_has_accepted_is_not_taken_along() {
    for (name, old, new) in
        [("effectgate.yaml", "level: safe", "level: high"), ("api.json", "post", "put")]
    {
        let folder = Folder::new();
        folder.init();
        folder.write(name, fs::read_to_string(folder.root.join(name)).unwrap().replace(old, new));
        let edited = folder.text();
        assert!(add_till(&folder).exits(2).stderr.contains("effectgate activate"));
        assert_eq!(folder.text(), edited);
        folder.cli("call shop_post_orders").exits(3);

        folder.cli("activate --yes").exits(0);
        add_till(&folder).exits(0);
    }
}

#[test]
fn a_file_keeps_its_encoding_line_endings_mode_and_link() {
    let folder = Folder::new();
    let wide = |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(u16::to_le_bytes).collect() };
    folder.write("real.yaml", wide("\u{feff}# Zürich\r\nsources:\r\n\r\n# the end"));
    let real = folder.root.join("real.yaml");
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    symlink("real.yaml", folder.root.join("effectgate.yaml")).unwrap();
    add_till(&folder).exits(0);

    let bytes = fs::read(&real).unwrap();
    assert!(bytes.starts_with(&wide("\u{feff}# Zürich\r\nsources:\r\n  till:\r\n")));
    assert!(bytes.ends_with(&wide("\r\n\r\n# the end")));
    let count = |byte| bytes.iter().filter(|it| **it == byte).count();
    assert_eq!(count(b'\r'), count(b'\n'));
    assert_eq!(fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(folder.authorization("till", &[]), "Bearer hush-of-the-till");
}

#[test]
fn a_failed_addition_leaves_the_file_as_it_was() {
    let folder = Folder::new();
    folder.init();
    let before = folder.text();
    folder.import("add --name till", &[("TILL_TOKEN", "two\nlines")]).exits(2);
    assert_eq!(folder.text(), before);
    add_till(&folder).exits(0);

    let folder = Folder::new();
    folder.write("effectgate.yaml", "agents: &none {}\nsources: &also {}\napprovers: *also\n");
    let run = add_till(&folder).exits(2);
    assert!(run.stdout.starts_with("  till:\n") && run.stderr.contains("paste"), "{run:#?}");
    assert!(!folder.text().contains("till"));
}

#[test]
fn a_clients_servers_are_added_once_and_no_secret_in_use_is_replaced() {
    let folder = Folder::new();
    folder.init();
    folder.write("effectgate.yaml", folder.text().replace("{vault: shop}", "{vault: till}"));
    folder.cli("activate --yes").exits(0);
    add_till(&folder).exits(0);
    assert_eq!(folder.settings()["sources"]["till"]["auth"], json!({"bearer": {"vault": "till2"}}));

    let server =
        json!({"url": folder.service.url(), "headers": {"Authorization": "Bearer hush-hush"}});
    folder.write(".mcp.json", json!({"mcpServers": {"Shop": server}}).to_string());
    let run = folder.cli("add --from .mcp.json").exits(0);
    assert!(
        run.stderr.contains("remove these servers") && !run.screen().contains("hush"),
        "{run:#?}"
    );
    assert_eq!(
        folder.settings()["sources"]["shop2"]["auth"],
        json!({"bearer": {"vault": "shop2_token"}})
    );
    assert!(folder.cli("add --from .mcp.json").exits(2).stderr.contains("is a source already"));
}

#[test]
fn a_secret_that_is_in_the_vault_is_neither_sent_to_a_new_source_nor_replaced() {
    let folder = Folder::new();
    folder.init();
    for name in ["billing", "till"] {
        let mut set = Process::spawn(&mut folder.command(&format!("secret set {name}")));
        set.write_line("hush-of-old");
        set.finish().exits(0);
    }
    let run = folder.import("add --name billing", &[]).exits(0);
    assert!(run.stderr.contains("secret set billing2"), "{run:#?}");
    let mut call = folder.command("call");
    assert!(Process::run(call.arg("billing:GET /orders")).screen().contains("billing2"));
    assert_eq!(folder.service.count(), 0);

    add_till(&folder).exits(0);
    assert_eq!(folder.authorization("till", &[]), "Bearer hush-of-the-till");
    folder.write("effectgate.yaml", folder.text().replace("{vault: till2}", "{vault: till}"));
    folder.cli("activate --yes").exits(0);
    assert_eq!(folder.authorization("till", &[]), "Bearer hush-of-old");
}

#[test]
fn a_url_with_a_secret_is_neither_fetched_nor_written_nor_shown() {
    let folder = Folder::new();
    let address = folder.service.address();
    for (arguments, step) in [
        (format!("http://{address}/api.json?token=hush"), "download"),
        (format!("http://{address}/api.json?code=hush0123456789abcdef"), "download"),
        (format!("http://hush@{address}/api.json"), "download"),
        (format!("api.json --base-url http://{address}/?api_key=hush"), "credential"),
    ] {
        let said = folder.cli(&format!("init {arguments}")).exits(2).screen();
        assert!(said.contains(step) && !said.contains("hush"), "{said}");
    }
    assert!(!folder.root.join("effectgate.yaml").exists());
    assert_eq!(folder.service.connections(), 0);
}
