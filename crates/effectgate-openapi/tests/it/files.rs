//! Descriptions in several files, and packed ones.

use std::io::Write;

use effectgate_openapi::{ImportError, import_with};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Imports `root` from `location` beside `files`, and gives the paths that were asked for.
fn read_among(location: &str, root: &Value, files: &Value) -> (Description, Vec<String>) {
    let options = Options { location: location.parse().ok(), ..options() };
    let mut asked = Vec::new();
    let description = import_with(&gzip(root.to_string().as_bytes()), &options, &mut |url| {
        asked.push(url.path().to_owned());
        Ok(gzip(files.get(url.path()).ok_or("no such file")?.to_string().as_bytes()))
    });
    (description.unwrap(), asked)
}

fn to(reference: &str) -> Value {
    json!({"$ref": reference})
}

#[test]
fn a_file_is_found_from_its_referrer_and_loaded_once_if_a_request_needs_it() {
    let root = openapi(json!({
        "paths": {
            "/a": to("paths/a.json"),
            "/b": {"get": {"parameters": [to("gone.json#/x")]}, "put": to("gone.json")},
        },
        "x-size": {"type": "integer"},
    }));
    let files = json!({
        "/api/paths/a.json": {"get": {
            "parameters": [to("../common.json#/size"), to("../common.json#/page")],
            "responses": {"200": to("reply.json")},
        }},
        "/api/common.json": {
            "size": {"name": "size", "in": "query", "schema": to("root.json#/x-size")},
            "page": {"name": "page", "in": "query", "schema": to("#/Page"), "example": to("e.json")},
            "Page": {"enum": [1]},
        },
    });
    let (description, asked) = read_among("file:///api/root.json", &root, &files);
    assert_eq!(asked, ["/api/paths/a.json", "/api/gone.json", "/api/common.json"]);
    let operation = &description.operations[0];
    assert_eq!(target(operation, json!({"size": "2", "page": 1})), "/a?size=2&page=1");
    assert!(call(operation, json!({"page": 2})).is_err());
    assert_eq!(description.skipped.len(), 2);
    assert!(description.skipped.iter().all(|it| it.reason.ends_with("no such file")));
}

#[test]
fn a_remote_description_cannot_ask_for_a_local_file() {
    let root = openapi(json!({"paths": {"/a": {"get": to("file:///api/a.json")}}}));
    let (description, asked) = read_among("https://shop.test/root.json", &root, &json!({}));
    assert!(asked.is_empty() && description.operations.is_empty());
}

#[test]
fn an_endless_chain_of_files_is_cut() {
    let options = Options { location: "file:///0".parse().ok(), ..options() };
    let mut count = 0;
    let root = posting(to("1"), json!({})).to_string();
    let description = import_with(root.as_bytes(), &options, &mut |_| {
        count += 1;
        Ok(json!({"items": to(&(count + 1).to_string())}).to_string().into_bytes())
    });
    assert!(description.unwrap().skipped[0].reason.contains("more than 20000 files"));
}

#[test]
fn gzip_cannot_unpack_without_bound() {
    let bomb = gzip(&[b' '; 1 << 20]).repeat(4096);
    assert!(matches!(import(&bomb, &options()), Err(ImportError::TooLarge)));
    assert!(matches!(import(&bomb[..20], &options()), Err(ImportError::Gzip(_))));
}
