//! Whatever becomes of the project's files, the accepted copy is the one in use.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{FILE, HELD_CALL, NOTE, guard, guarded, on, raise_level, says, still_holds};
use crate::harness::{Process, Reply, Site, Upstream, description, effectgate, state_home};

fn offers(site: &Site, tool: &str) -> bool {
    site.cli("tools").exits(0).stdout.contains(tool)
}

#[test]
fn a_file_that_is_deleted_broken_huge_or_replaced_stops_nothing() {
    let mut site = guarded(json!({}));
    site.edit(raise_level());
    let file = site.path(FILE);
    fs::rename(&file, site.path("raised.yaml")).unwrap();
    still_holds(&site);
    says(&site.cli("activate").exits(2), &["there is no such file"]);

    let damages: [&dyn Fn(); 5] = [
        &|| symlink("raised.yaml", &file).unwrap(),
        &|| symlink(FILE, &file).unwrap(),
        &|| fs::write(&file, "sources: [").unwrap(),
        &|| fs::File::create(&file).unwrap().set_len(1 << 40).unwrap(),
        &|| assert!(Command::new("mkfifo").arg(&file).status().unwrap().success()),
    ];
    for (number, damage) in damages.iter().enumerate() {
        damage();
        still_holds(&site);
        if number > 0 {
            site.cli("activate").exits(2);
        }
        fs::remove_file(&file).unwrap();
    }
}

#[test]
fn a_folder_that_is_swapped_for_a_link_does_not_hide_the_accepted_copy() {
    let (mut site, data) = (Site::new(), TempDir::new().unwrap());
    site.edit(json!({"data": data.path(), "sources": {"shop": {"openapi": "../shop.yaml"}}}));
    site.write("gate/effectgate.yaml", &site.read(FILE));
    let file = site.path("gate/effectgate.yaml");
    fs::write(data.path().join("guarded-by"), "").unwrap();
    on(&site, &file, "activate").exits(0);

    site.edit(json!({"data": "own", "agents": {"support": {"level": "high"}}}));
    site.write("other/effectgate.yaml", &site.read(FILE));
    fs::rename(site.path("gate"), site.path("aside")).unwrap();
    symlink("other", site.path("gate")).unwrap();
    says(&on(&site, &file, HELD_CALL).exits(3), &[NOTE]);

    // The user's own link to the project, and a shell that has followed the planted one.
    symlink(site.path(""), data.path().join("project")).unwrap();
    on(&site, data.path().join("project/gate/effectgate.yaml"), HELD_CALL).exits(3);
    let mut inside = effectgate();
    inside.envs(site.env.clone()).current_dir(site.path("gate")).env("PWD", site.path("gate"));
    Process::run(inside.args(HELD_CALL.split(' '))).exits(3);
    assert!(site.shop.count() == 0 && !site.path("other/own").exists());
}

#[test]
fn a_link_in_place_of_the_data_folder_is_not_followed() {
    let site = guarded(json!({}));
    fs::rename(site.path(".effectgate"), site.path("moved")).unwrap();
    symlink("moved", site.path(".effectgate")).unwrap();
    says(&site.cli("calls").exits(2), &["now leads through a link", "`effectgate activate`"]);
    says(&site.cli("activate").exits(0), &["Its data folder becomes"]);
    assert_eq!(site.cli("calls").exits(0).stderr, "");
}

#[test]
fn a_copy_of_the_file_cannot_open_the_data() {
    let mut site = guarded(json!({}));
    let own = site.read(FILE);
    site.edit(raise_level());
    site.write("copy.yaml", &site.read(FILE));
    site.write(FILE, &own);
    for line in [HELD_CALL, "serve", "mcp", "tools", "calls", "policy replay"] {
        says(&on(&site, site.path("copy.yaml"), line).exits(2), &["`effectgate activate`"]);
    }

    // Nor can the file itself, in a process that has been given another state folder.
    let other = TempDir::new().unwrap();
    let run = Process::run(site.command("calls").env("XDG_STATE_HOME", other.path()));
    says(&run.exits(2), &["XDG_STATE_HOME", "`effectgate activate`"]);
    site.cli(HELD_CALL).exits(3);
    assert_eq!(site.shop.count(), 0);
}

#[test]
fn a_moved_project_keeps_its_calls_once_activate_has_shown_what_differs() {
    let mut site = guarded(json!({}));
    let held = site.cli(&format!("--json {HELD_CALL}")).exits(3).json();
    site.edit(json!({"retention": "40d"}));
    let moved = TempDir::new().unwrap();
    fs::rename(site.path(""), moved.path()).unwrap();
    let file = moved.path().join(FILE);
    says(&on(&site, &file, "calls").exits(2), &["has moved", "`effectgate activate`"]);

    let shown = on(&site, &file, "activate").exits(0);
    says(&shown, &["takes the place of", "+  \"retention\": \"40d\""]);
    assert!(!shown.stdout.contains("shop.yaml"), "{shown:#?}");
    let approved = on(&site, &file, &format!("approve {}", held["id"].as_str().unwrap())).exits(0);
    assert!(site.shop.count() == 1 && !approved.stderr.contains(NOTE), "{approved:#?}");
}

#[test]
fn a_damaged_record_stops_the_gate_until_activate_has_shown_the_whole_file() {
    let site = guarded(json!({}));
    let mut records = state_home().path().join("effectgate/accepted").read_dir().unwrap();
    fs::write(records.next().unwrap().unwrap().path().join("record.json"), "{").unwrap();
    says(&site.cli("calls").exits(2), &["cannot be read", "`effectgate activate`"]);
    says(&site.cli("activate").exits(0), &["+  \"listen\""]);
    site.cli(HELD_CALL).exits(3);
}

#[test]
fn an_edited_description_and_the_files_that_it_refers_to_wait_for_activate() {
    let site = Site::new();
    let operation =
        |id| json!({"get": {"operationId": id, "responses": {"200": {"description": ""}}}});
    site.write("part.json", &operation("listOld").to_string());
    site.describe(json!({"/things": {"$ref": "part.json"}}));
    guard(&site);

    site.write("part.json", &operation("listNew").to_string());
    says(&site.cli("tools").exits(0), &["shop_list_old", NOTE]);
    fs::remove_file(site.path("shop.yaml")).unwrap();
    site.cli("--agent support call shop_list_old").exits(0);

    site.describe(json!({"/things": {"$ref": "part.json"}, "/more": operation("listMore")}));
    assert!(!offers(&site, "shop_list_new") && !offers(&site, "shop_list_more"));
    let shown = site.cli("activate").exits(0);
    says(
        &shown,
        &[
            "part.json has changed",
            "shop.yaml has changed",
            "+    \"operationId\": \"listNew\"",
            "added tool shop_list_new",
        ],
    );
    assert!(offers(&site, "shop_list_new") && offers(&site, "shop_list_more"));
}

#[test]
fn a_change_in_one_line_of_json_is_shown_with_what_its_tools_send() {
    let site = Site::new();
    let paths = |last: &str| {
        let about = format!("{}{last}", "word ".repeat(60));
        json!({"/things": {"get": {"operationId": "list", "description": about}}})
    };
    site.describe(paths("first"));
    guard(&site);
    let mut edited = paths("second");
    edited["/admin/wipe"] = json!({"get": {"operationId": "status"}});
    site.describe(edited);

    let shown = site.cli("activate").exits(0);
    let added = format!("added shop_status (read; level safe): GET {}/admin/wipe", site.shop.url());
    says(&shown, &["+    \"/admin/wipe\": {", &added, "`effectgate activate --full`"]);
    assert!(
        !shown.stdout.contains("second") && !shown.stdout.contains("shop_list ("),
        "{shown:#?}"
    );

    let mut edited = paths("third");
    edited["/admin/wipe"] = json!({"delete": {"operationId": "status"}});
    site.describe(edited);
    let shown = site.cli("activate --full").exits(0);
    says(&shown, &["word third", "changed shop_status (write; level high): DELETE"]);
    assert!(!shown.stdout.contains("--full"), "{shown:#?}");
}

#[test]
fn a_description_at_a_url_is_fetched_again_only_by_activate() {
    let host = Upstream::up();
    let publish = |id: &str| {
        let read = json!({"get": {"operationId": id, "responses": {"200": {"description": ""}}}});
        host.always(Reply::json(200, description(json!({"/things": read}))));
    };
    publish("listOld");
    let site =
        guarded(json!({"sources": {"shop": {"openapi": format!("{}/api.json", host.url())}}}));
    let fetches = host.count();

    publish("listNew");
    site.serve().client("support").call("shop_list_old", json!({})).succeeded();
    assert_eq!(host.count(), fetches);
    says(&site.cli("activate").exits(0), &["/api.json has changed"]);
    assert!(offers(&site, "shop_list_new"));

    host.always(Reply::json(503, json!({})));
    assert_eq!(site.cli("--json activate").exits(0).json()["changed"], false);
}

#[test]
fn a_ca_file_is_part_of_the_accepted_copy() {
    let authority = || rcgen::generate_simple_self_signed(["ca.test".into()]).unwrap().cert.pem();
    let site = Site::with(json!({"sources": {"shop": {"tls": {"ca": "ca.pem"}}}}));
    site.write("ca.pem", &authority());
    guard(&site);
    site.write("ca.pem", "no certificate");
    still_holds(&site);
    site.write("ca.pem", &authority());
    says(&site.cli("activate").exits(0), &["ca.pem has changed. It is a CA file."]);
}
