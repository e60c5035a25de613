//! An accepted copy is stored data, which every later release must read.

use std::fs;

use effectgate_core::digest::Hasher;
use serde_json::json;

use super::{FILE, NOTE, guarded, says};
use crate::harness::{Site, state_home};

/// A record of version 1, with `PROJECT` for its file's folder. Neither it nor what follows may be changed.
const RECORD: &str = include_str!("record-1.json");
const CONFIGURATION: &str = "sources: {shop: {openapi: api.yaml, url: 'http://127.0.0.1:1'}}\nmaster_key: {command: [sh, key.sh]}\n";
const DESCRIPTION: &str =
    "{openapi: 3.0.0, info: {title: a, version: '1'}, paths: {/old: {get: {}}}}";
const DESCRIPTION_DIGEST: &str = "fa5df0a8a56fcfbc5dd2a1a9a8ebf69f24be3c53fe9ece45603828c1fcff180a";
const SCRIPT: &str = "echo MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

#[test]
fn a_record_of_version_1_is_read() {
    let site = Site::new();
    for (name, text) in [(FILE, CONFIGURATION), ("api.yaml", DESCRIPTION), ("key.sh", SCRIPT)] {
        site.write(name, text);
    }
    let project = site.path("").canonicalize().unwrap();
    let folder = folder_of_version_1(project.join(FILE).to_str().unwrap());
    let folder = state_home().path().join("effectgate/accepted").join(folder);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("record.json"), RECORD.replace("PROJECT", project.to_str().unwrap()))
        .unwrap();
    fs::write(folder.join(DESCRIPTION_DIGEST), DESCRIPTION).unwrap();
    assert_eq!(site.cli("tools").exits(0).stderr, "");

    site.write("api.yaml", &DESCRIPTION.replace("old", "new"));
    says(&site.cli("tools").exits(0), &["shop_get_old", NOTE]);
    site.write("key.sh", "exit 1");
    says(&site.cli("calls").exits(2), &["key.sh has changed"]);
}

#[test]
fn a_record_of_a_later_version_is_refused_and_kept() {
    let site = guarded(json!({}));
    let mut folders = state_home().path().join("effectgate/accepted").read_dir().unwrap();
    let record = folders.next().unwrap().unwrap().path().join("record.json");
    let later = r#"{"version": 2, "anything": "else"}"#;
    fs::write(&record, later).unwrap();
    for line in ["calls", "serve", "doctor", "activate --yes"] {
        says(&site.cli(line).exits(2), &["has version 2", "upgrade Effectgate"]);
    }
    assert_eq!(fs::read_to_string(record).unwrap(), later);
}

/// The name of the folder that has the record of `file`, which lies in a temporary folder.
fn folder_of_version_1(file: &str) -> String {
    let digest = Hasher::new("path").bytes(file.as_bytes()).finish().to_string();
    let project = file.rsplit('/').nth(1).unwrap().replace('.', "");
    format!("{project}-{}", &digest["sha256:".len()..][..32])
}
