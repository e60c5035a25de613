//! Making the fixtures of a format that has not been released, as often as it changes:
//!
//! ```sh
//! cargo test --workspace --test it -- --ignored formats::generate
//! ```
//!
//! It needs PostgreSQL as the other tests do, and bubblewrap.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::database::KINDS;
use super::fixture::{Fixture, copy_files};
use super::world::World;
use super::{cassette, contents, scenario};
use crate::harness::Client;

#[test]
#[ignore = "it is run by hand, whenever the open format changes"]
fn the_fixtures_of_this_format() {
    let fixture = Fixture::latest();
    let (key, pins) = (fixture.folder.join("master.key"), fixture.folder.join("format.json"));
    assert!(
        !fixture.is_released(),
        "format {} is released, so its fixtures never change",
        fixture.format
    );

    for kind in KINDS {
        let (mut world, folder) = (World::new(&fixture.folder, kind), fixture.folder.join(kind));
        // On SQLite, which comes first, the gate makes the key.
        if kind == "sqlite" {
            world.store();
            fs::write(&key, world.site.read(".effectgate/master.key")).unwrap();
        }
        world.use_key(&key);

        let (gate, mut facts) = scenario::play(&mut world);
        let ops = gate.client("ops");
        let replies = replies(&ops);
        facts["head"] = ops.get("/v1/audit/verify")["head"].clone();
        gate.kill();
        facts["killed_at"] = Timestamp::now().to_string().into();

        let _ = fs::remove_dir_all(&folder);
        copy_files(&world.site.path(".effectgate/sandboxes"), &folder.join("sandboxes"));
        world.database.save_in(&folder);
        fs::write(folder.join("replies.jsonl"), replies).unwrap();
        write_json(&folder.join("facts.json"), &facts);
    }
    cassette::record(&fixture);
    write_json(&pins, &contents::pins(&fixture));
}

/// What the gate shows of all that a restart leaves as it is, with one route and its reply on each line.
fn replies(ops: &Client) -> String {
    let ids = |list: &[Value], unless: &[&str]| -> Vec<String> {
        let lasting = list.iter().filter(|it| !unless.iter().any(|state| it["state"] == *state));
        lasting.map(|it| it["id"].as_str().unwrap().to_owned()).collect()
    };
    let list = |name: &str| ops.get(&format!("/v1/{name}"))[name].as_array().unwrap().clone();

    let lists = ["grants?state=all", "budgets", "secrets", "tokens", "tenants", "pins"];
    let mut routes = Vec::from(lists.map(str::to_owned));
    routes.extend(ids(&ops.calls(), &["ready", "sending"]).iter().map(|id| format!("calls/{id}")));
    for name in ["plans", "schedules"] {
        routes.extend(ids(&list(name), &[]).iter().map(|id| format!("{name}/{id}")));
    }
    for id in ids(&list("runs"), &["queued", "running", "waiting"]) {
        let run = ops.get(&format!("/v1/runs/{id}"));
        let names = run["artifacts"].as_array().unwrap().iter().map(|it| it["name"].as_str());
        routes.extend(names.map(|name| format!("runs/{id}/artifacts/{}", name.unwrap())));
        routes.extend([format!("runs/{id}"), format!("runs/{id}/timeline")]);
    }
    let line = |route: &String| {
        let answer = ops.get(&format!("/v1/{route}"));
        assert!(answer.status < 300, "{route}: {answer:?}");
        let mut reply = Value::clone(&answer);
        drop_wording(&mut reply);
        format!("{}\n", json!([route, reply]))
    };
    routes.iter().map(line).collect()
}

/// Leaves out what is put into words as it is shown, and a link, which has the gate's port.
fn drop_wording(value: &mut Value) {
    let unstored = [
        ("/approval", "url"),
        ("/approval/repeats", "summary"),
        ("/review", "title"),
        ("/review", "summary"),
        ("/result", "note"),
    ];
    for (within, key) in unstored {
        value.pointer_mut(within).and_then(Value::as_object_mut).map(|it| it.shift_remove(key));
    }
    value
        .get_mut("calls")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(drop_wording);
}

fn write_json(file: &Path, value: &Value) {
    fs::write(file, format!("{value:#}\n")).unwrap();
}
