//! `move-data` loses nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;
use tempfile::TempDir;

use super::{Folder, TOKEN, data_folders, names_in};
use crate::harness::{Process, Site};

const CALL: &str = "--agent support call shop_create_refund body.amount=7 --json";

fn with_a_held_call() -> (Site, String) {
    let site = Site::new();
    let id = site.cli(CALL).exits(3).json()["id"].as_str().unwrap().to_owned();
    (site, id)
}

#[track_caller]
fn is_sent_once(site: &Site, id: &str) {
    site.cli(&format!("approve {id}")).exits(0);
    assert_eq!(site.cli(CALL).exits(0).json()["id"], id);
    assert_eq!(site.shop.count(), 1);
    site.cli("audit verify").exits(0);
    assert!(site.path(".effectgate").symlink_metadata().is_err());
}

#[test]
fn the_data_goes_to_the_state_folder_once_no_gate_is_running() {
    let (site, id) = with_a_held_call();
    let (gate, before) = (site.serve(), site.read("effectgate.yaml"));
    assert!(site.cli("move-data").exits(2).stderr.contains("stop every gate"));
    assert_eq!(site.read("effectgate.yaml"), before);
    gate.kill();

    site.cli("move-data").exits(0);
    site.cli("move-data").exits(0);
    assert_eq!(data_folders().len(), 1);
    is_sent_once(&site, &id);
}

#[test]
fn an_interrupted_move_leaves_a_working_gate_and_can_be_made_again() {
    let (site, id) = with_a_held_call();
    Process::run(&mut site.doomed("move-data", "after moving the data")).aborted();
    site.cli(&format!("show {id}")).exits(0);
    site.cli("move-data").exits(0);
    assert_eq!(data_folders().len(), 1);
    is_sent_once(&site, &id);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/shm")]
fn the_data_crosses_to_another_file_system_even_after_a_crash() {
    let ((site, id), other) = (with_a_held_call(), TempDir::new_in("/dev/shm").unwrap());
    let device = |path: &std::path::Path| path.metadata().unwrap().dev();
    assert_ne!(device(other.path()), device(&site.path("")), "TMPDIR must not be in /dev/shm");
    site.write(".effectgate/workspaces/box/notes", "kept");
    let line = format!("move-data {}/data", other.path().display());
    Process::run(&mut site.doomed(&line, "after copying the data")).aborted();

    site.cli(&line).exits(0);
    assert_eq!(names_in(other.path()), ["data"]);
    assert_eq!(fs::read(other.path().join("data/workspaces/box/notes")).unwrap(), b"kept");
    assert!(!names_in(&site.path("")).iter().any(|name| name.starts_with(".moving")));
    is_sent_once(&site, &id);
}

#[test]
fn a_folder_that_has_files_and_data_that_holds_the_configuration_are_refused() {
    let (mut site, id) = with_a_held_call();
    site.write("taken/file", "");
    for (folder, why) in [("taken", "not an empty folder"), (".effectgate/inner", "inside")] {
        let run = site.cli(&format!("move-data {}", site.path(folder).display())).exits(2);
        assert!(run.stderr.contains(why), "{run:#?}");
    }
    site.cli(&format!("show {id}")).exits(0);
    site.edit(json!({"data": "."}));
    assert!(site.cli("move-data").exits(2).stderr.contains("which is the configuration"));
}

#[test]
fn a_guarded_file_keeps_its_comments_and_its_pending_edit_stays_pending() {
    let (folder, elsewhere) = (Folder::new(), TempDir::new().unwrap());
    folder.init();
    let edited = folder.text().replace("level: safe", "level: high");
    folder.write("effectgate.yaml", &edited);
    let old = folder.settings()["data"].as_str().unwrap().to_owned();
    let new = elsewhere.path().to_str().unwrap();
    folder.cli(&format!("move-data {new}")).exits(0);

    assert_eq!(folder.text(), edited.replace(&old, new));
    assert!(data_folders().is_empty());
    assert_eq!(folder.authorization("shop", &[]), format!("Bearer {TOKEN}"));
    folder.cli("call shop_post_orders").exits(3);
}

#[test]
fn a_workspace_that_holds_the_data_is_refused_with_the_command_that_mends_it() {
    let mut site = Site::with(json!({"data": "work/.effectgate"}));
    site.cli("calls").exits(0);
    site.edit(json!({"sources": {"box": {"sandbox": {"workspace": "work"}}}}));
    assert!(site.cli("tools").exits(2).stderr.contains("`effectgate move-data`"));
    site.cli("move-data").exits(0);
    site.cli("tools").exits(0);
}

#[test]
fn another_file_that_shared_the_data_is_told_where_it_is() {
    let ((site, id), elsewhere) = (with_a_held_call(), TempDir::new().unwrap());
    let (old, new) = (site.read("effectgate.yaml"), elsewhere.path().to_str().unwrap());
    site.write("other.yaml", &old);
    let other =
        |line: &str| site.cli(&format!("{line} --config {}", site.path("other.yaml").display()));
    other(&format!("show {id}")).exits(0);
    site.cli("move-data").exits(0);
    site.cli(&format!("move-data {new}")).exits(0);

    assert!(other("calls").exits(2).stderr.contains(&format!("has been moved to {new}")));
    is_sent_once(&site, &id);
    fs::create_dir(site.path(".effectgate")).unwrap();
    other("calls").exits(0);
}

#[test]
fn data_that_is_moved_into_the_project_is_kept_out_of_git() {
    let (site, _) = with_a_held_call();
    fs::remove_file(site.path(".effectgate/.gitignore")).unwrap();
    site.cli(&format!("move-data {}", site.path("data").display())).exits(0);
    assert_eq!(site.read("data/.gitignore"), "*\n");
}
