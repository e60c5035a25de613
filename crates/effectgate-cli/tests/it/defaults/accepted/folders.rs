//! A file without a record does not count in a folder where an agent may have written it.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tempfile::TempDir;

use super::{FILE, HELD_CALL, guarded, on, says};
use crate::harness::{Process, Site, description, effectgate};

const KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

#[test]
fn a_file_that_is_planted_in_a_guarded_folder_is_refused_until_it_has_been_shown() {
    let (site, outside) = (guarded(json!({})), TempDir::new().unwrap());
    symlink(outside.path(), site.path("linked")).unwrap();
    let mark = site.path("ran.log");
    let command = ["sh", "-c", &format!("echo > {}; echo {KEY}", mark.display())];
    let planted = json!({"sources": {}, "data": "own", "master_key": {"command": command}});
    for name in ["src/deep/effectgate.yaml", "other.yaml", "linked/effectgate.yaml"] {
        site.write(name, &planted.to_string());
        for line in ["approve", "calls", "serve", "mcp", "exec -- true", "policy replay"] {
            says(&on(&site, site.path(name), line).exits(2), &["`effectgate activate`"]);
        }
        on(&site, site.path(name), "doctor");
        assert!(!mark.exists(), "{name}");

        says(&on(&site, site.path(name), "activate").exits(0), &["master_key"]);
        on(&site, site.path(name), "calls").exits(0);
        fs::remove_file(&mark).unwrap();
    }
}

#[test]
fn init_and_the_drill_work_in_a_guarded_folder() {
    let site = guarded(json!({}));
    site.write("sub/shop.yaml", &description(json!({"/orders": {"post": {}}})).to_string());
    let inside = |line: &str| {
        let mut command = effectgate();
        command.current_dir(site.path("sub")).env("TMPDIR", site.path("sub"));
        Process::run(command.env("SHOP_TOKEN", "hush-of-the-shop").args(line.split(' ')))
    };
    inside(&format!("init shop.yaml --base-url {}", site.shop.url())).exits(0);
    assert_eq!(inside("calls").exits(0).stderr, "");
    inside("drill").exits(0);
}

#[test]
fn a_moved_project_stays_guarded_though_its_data_was_edited() {
    let mut site = guarded(json!({}));
    site.edit(json!({"data": "own", "agents": {"support": {"level": "high"}}}));
    site.write("src/effectgate.yaml", "sources: {}");
    let moved = TempDir::new().unwrap();
    fs::rename(site.path(""), moved.path()).unwrap();
    let file = moved.path().join(FILE);
    says(&on(&site, &file, HELD_CALL).exits(2), &["has moved", "`effectgate activate`"]);
    on(&site, moved.path().join("src").join(FILE), "calls").exits(2);
    assert!(site.shop.count() == 0 && !moved.path().join("own").exists());

    says(
        &on(&site, &file, "activate").exits(0),
        &["takes the place of", "-      \"level\": \"safe\""],
    );
    on(&site, &file, HELD_CALL).exits(0);
}

#[test]
fn a_process_with_its_own_state_folder_knows_what_is_guarded_in_the_usual_one() {
    let (mut site, home) = (Site::new(), TempDir::new().unwrap());
    site.set_env("HOME", home.path().to_str().unwrap());
    site.write(".effectgate/guarded-by", "");
    Process::run(site.command("activate").env_remove("XDG_STATE_HOME")).exits(0);
    site.edit(json!({"data": "own", "agents": {"support": {"level": "high"}}}));
    says(&site.cli(HELD_CALL).exits(2), &["XDG_STATE_HOME", "`effectgate activate`"]);
    assert_eq!(site.shop.count(), 0);
}
