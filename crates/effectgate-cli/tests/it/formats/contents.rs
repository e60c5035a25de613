//! What the fixtures hold, as they were written, and that this release still reads all of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use effectgate_core::call::{Delivery, Evidence, ResultKind, State, Verdict};
use effectgate_core::error::Code;
use effectgate_core::grant::GrantState;
use effectgate_core::ledger::{
    AuditAction, AuditEntry, DbSettings, DirectoryEntry, GrantRecord, Holder, Pins, PlanRecord,
    Record, Role, RunRecord, SandboxLease, ScheduleRecord, SecretId, SecretKind, SecretRecord,
    Ticket,
};
use effectgate_core::mcp::Feature;
use effectgate_core::plan::{PlanState, Runner};
use effectgate_core::policy::{Asker, Decision, Origin};
use effectgate_core::run::{Moment, MomentKind, RunState};
use effectgate_core::schedule::ScheduleState;
use effectgate_core::stream::StreamEnd;
use effectgate_core::tool::{Effect, Level};
use effectgate_sandbox::{Entry, Stage};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::database::KINDS;
use super::fixture::{Fixture, FixtureCopy, assert_keeps, read_json};
use super::names::{Names, names};
use super::scenario::DISCOVERED;
use super::services::MISPLACED;
use super::world::World;
use crate::harness::{on_both_databases, on_postgres};

on_both_databases!(
    the_latest_fixture_has_every_table_field_and_kind,
    every_record_is_read_and_would_be_saved_with_nothing_lost,
    all_that_is_sealed_opens_and_can_be_sealed_anew,
    the_sqlite_file_restores_into_either_database_with_every_table
);

on_postgres!(both_databases_have_the_same_format_and_columns);

type Rewrite = fn(&Value) -> Value;

/// Every kind of JSON that is stored in the clear, by where it is, with what a release makes of it.
const RECORDS: [(&str, Rewrite); 13] = [
    ("calls", rewrite::<Record>),
    ("plans", rewrite::<PlanRecord>),
    ("runs", rewrite::<RunRecord>),
    ("moments", rewrite::<Moment>),
    ("schedules", rewrite::<ScheduleRecord>),
    ("directory", rewrite::<DirectoryEntry>),
    ("secrets", rewrite::<SecretRecord>),
    ("grants", rewrite::<GrantRecord>),
    ("pins", rewrite::<Pins>),
    ("berths", rewrite::<SandboxLease>),
    ("tickets", rewrite::<Ticket>),
    ("audit", rewrite::<AuditEntry>),
    ("settings", rewrite::<DbSettings>),
];

fn rewrite<T: Serialize + DeserializeOwned>(stored: &Value) -> Value {
    json!(T::deserialize(stored).unwrap_or_else(|why| panic!("{why}: {stored}")))
}

fn records(copy: &FixtureCopy, table: &str) -> Vec<Value> {
    let texts = match table {
        "audit" => copy.world.database.texts("SELECT entry FROM audit"),
        "settings" => {
            copy.world.database.texts("SELECT value FROM settings WHERE name = 'settings'")
        }
        "journal" => {
            let files = fs::read_dir(copy.folder.join("sandboxes")).unwrap();
            let all: String =
                files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
            all.lines().map(str::to_owned).collect()
        }
        _ => copy.world.database.texts(&format!("SELECT record FROM {table}")),
    };
    texts.iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

/// What a format has besides its rows. The generator writes this down.
pub(super) fn pins(fixture: &Fixture) -> Value {
    let migrations = Path::new(env!("CARGO_MANIFEST_DIR")).join("../effectgate-store/migrations");
    let checksum = |kind: &'static str| {
        let script = migrations.join(format!("{kind}/{}.sql", fixture.format));
        // A checkout may have changed its line ends.
        let script = fs::read_to_string(script).unwrap().replace("\r\n", "\n");
        (kind, hex::encode(Sha256::digest(script)))
    };
    json!({
        "migrations": KINDS.into_iter().map(checksum).collect::<Value>(),
        "revision": revision(fixture),
        // These are stored too, and no one scenario has them all.
        "words": {
            "code": names::<Code>(),
            "decision": names::<Decision>(),
            "feature": names::<Feature>(),
            "level": names::<Level>(),
            "origin": names::<Origin>(),
            "result kind": names::<ResultKind>(),
            "stream end": names::<StreamEnd>(),
        },
    })
}

/// Of the fixture's configuration, less what names a port or would be dialled. If that changed, an
/// upgraded node would refuse to work with its cluster.
fn revision(fixture: &Fixture) -> Value {
    let mut world = World::new(&fixture.folder, "sqlite");
    let direct = json!({"outbound_proxy": null});
    let sources = json!({"shop": direct, "notes": direct, "late": direct, "desk": null, "code": null, "tracker": null});
    world.site.edit(json!({"sources": sources}));
    world.site.cli("activate").exits(0);
    let settings = world.database.texts("SELECT value FROM settings WHERE name = 'settings'");
    serde_json::from_str::<Value>(&settings[0]).unwrap()["revision"].take()
}

#[test]
fn no_released_migration_is_edited_and_no_stored_word_is_dropped() {
    for fixture in Fixture::all() {
        let (then, now) = (read_json(&fixture.folder.join("format.json")), pins(&fixture));
        assert_eq!(then["migrations"], now["migrations"], "{}", fixture.remedy());
        assert_eq!(then["revision"], now["revision"], "the revision differs: {}", fixture.remedy());
        for (kind, words) in then["words"].as_object().unwrap() {
            for word in words.as_array().unwrap() {
                assert!(now["words"][kind].as_array().unwrap().contains(word), "{kind} {word}");
            }
        }
    }
}

#[test]
fn a_new_word_is_a_new_format() {
    let latest = Fixture::latest();
    let stored = read_json(&latest.folder.join("format.json"));
    assert_eq!(stored["words"], pins(&latest)["words"], "{}", latest.remedy());
}

fn both_databases_have_the_same_format_and_columns() {
    let folder = Fixture::latest().folder;
    let [sqlite, postgres] = KINDS.map(|kind| {
        let world = World::new(&folder, kind);
        world.store();
        (world.database.format(), world.database.columns())
    });
    assert_eq!(sqlite, postgres);
}

fn the_latest_fixture_has_every_table_field_and_kind(kind: &str) {
    let copy = Fixture::latest().untouched(kind);
    copy.world.store();
    let database = &copy.world.database;
    for (table, column) in database.columns() {
        let filled = database.count(&format!("{table} WHERE {column} IS NOT NULL"));
        assert_ne!(filled, 0, "nothing is in {table}.{column}");
        let is_read = RECORDS.iter().any(|(known, _)| *known == table);
        assert!(is_read || column != "record", "add {table} to RECORDS");
    }
    for (table, fields) in [
        ("calls", names::<Record>()),
        ("plans", names::<PlanRecord>()),
        ("runs", names::<RunRecord>()),
        ("schedules", names::<ScheduleRecord>()),
        ("grants", names::<GrantRecord>()),
        ("audit", names::<AuditEntry>()),
        ("settings", names::<DbSettings>()),
    ] {
        let records = records(&copy, table);
        for field in fields {
            assert!(records.iter().any(|it| !it[field].is_null()), "no {field} in {table}");
        }
    }
    for (table, pointer, kinds) in kinds() {
        let records = records(&copy, table);
        let found: BTreeSet<_> =
            records.iter().filter_map(|it| it.pointer(pointer)).flat_map(variants).collect();
        // A grant's expiry is worked out when it is read.
        for kind in kinds.iter().filter(|kind| (table, **kind) != ("grants", "expired")) {
            assert!(found.contains(kind), "no `{kind}` at {pointer} in {table}");
        }
    }
}

/// Where each enum is stored, and its variants.
fn kinds() -> Vec<(&'static str, &'static str, Names)> {
    vec![
        ("calls", "/state", names::<State>()),
        ("calls", "/delivery", names::<Delivery>()),
        ("calls", "/effect", names::<Effect>()),
        ("calls", "/hold/asks", names::<Asker>()),
        ("calls", "/resolution/outcome", names::<Verdict>()),
        ("calls", "/resolution/evidence", names::<Evidence>()),
        ("plans", "/state", names::<PlanState>()),
        ("plans", "/terms/run", names::<Runner>()),
        ("runs", "/state", names::<RunState>()),
        ("moments", "/kind", names::<MomentKind>()),
        ("schedules", "/state", names::<ScheduleState>()),
        ("schedules", "/terms/timing/rhythm", &["at", "every", "cron"]),
        ("directory", "", names::<DirectoryEntry>()),
        ("directory", "/token/token/role", names::<Role>()),
        ("secrets", "/info/kind", names::<SecretKind>()),
        ("grants", "/grant/state", names::<GrantState>()),
        ("tickets", "/holder", names::<Holder>()),
        ("audit", "/action", names::<AuditAction>()),
        ("journal", "/stage", names::<Stage>()),
    ]
}

/// The variants in a stored enum, or in a list of them.
fn variants(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(variants).collect(),
        Value::Object(members) => members.keys().map(String::as_str).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

fn every_record_is_read_and_would_be_saved_with_nothing_lost(kind: &str) {
    let latest = Fixture::latest().format;
    for fixture in Fixture::all() {
        let copy = fixture.untouched(kind);
        copy.world.store();
        for (table, rewrite) in
            RECORDS.into_iter().chain([("journal", rewrite::<Entry> as Rewrite)])
        {
            for stored in records(&copy, table) {
                let kept = in_todays_shape(stored.clone());
                assert_keeps(&kept, &rewrite(&stored), table);
                if fixture.format == latest {
                    assert_eq!(stored, rewrite(&stored), "a new field: {}", fixture.remedy());
                }
            }
        }
    }
}

/// A record with the same facts, in the shapes that this release saves them in.
fn in_todays_shape(mut record: Value) -> Value {
    // Format 1 has only the time of a claim.
    if let Some(fence) = record.get_mut("fence").filter(|fence| fence.is_number()) {
        *fence = json!({"at": fence.take()});
    }
    // It has only the names of those who decided.
    for pointer in ["/hold/decided_by", "/decided_by"] {
        let votes = record.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten();
        votes.filter(|vote| vote.is_string()).for_each(|vote| *vote = json!({"by": vote.take()}));
    }
    record
}

fn all_that_is_sealed_opens_and_can_be_sealed_anew(kind: &str) {
    const NEXT_KEY: &str = "dGhlIG5leHQgbWFzdGVyIGtleSBvZiB0aGUgdGVzdHM=";
    for fixture in Fixture::all() {
        let mut copy = fixture.untouched(kind);
        let id = SecretId { tenant: "default".into(), name: DISCOVERED.into() };
        let (store, runtime) = (copy.world.store(), tokio::runtime::Runtime::new().unwrap());
        let token = runtime.block_on(store.secret(id)).unwrap().unwrap();
        let secrets: Vec<_> = token.secrets().map(|secret| secret.expose()).collect();
        assert_eq!(secrets, ["the-refresh-token", "the-clients-secret", "the-discovered-token"]);
        let terms = token.token.unwrap();
        assert!(terms.renew_at.is_some() && terms.expires_at.is_some());
        assert_eq!(terms.registration.unwrap().token_url, "https://issuer.invalid/token");

        // It opens every sealed row, or does nothing.
        drop(store);
        copy.world.site.cli_fed("secret rotate-key --stdin", NEXT_KEY).exits(0);
        copy.world.site.write("next.key", NEXT_KEY);
        copy.world.use_key(&copy.world.site.path("next.key"));
        copy.world.site.cli("activate").exits(0);
        let salvage = format!("secret salvage {}", copy.fact("misplaced"));
        assert_eq!(copy.world.site.cli(&salvage).exits(0).stdout, MISPLACED);
    }
}

/// A backup is such a file, but for its tickets.
fn the_sqlite_file_restores_into_either_database_with_every_table(kind: &str) {
    for fixture in Fixture::all() {
        let original = fixture.untouched("sqlite");
        original.world.store();
        let file = fixture.folder.join("sqlite/effectgate.db");
        let mut world = World::new(&fixture.folder, kind);
        world.use_key(&fixture.folder.join("master.key"));
        fs::copy(&file, world.site.path("backup.db")).unwrap();
        world.site.cli(&format!("restore {}", world.site.path("backup.db").display())).exits(0);
        for table in world.database.tables() {
            let (then, now) = (original.world.database.count(&table), world.database.count(&table));
            assert!(if table == "tickets" { now == 0 } else { now >= then }, "{table}: {now}");
        }
        world.site.cli("activate").exits(0);
        world.site.cli(&format!("audit verify --head {}", original.fact("head"))).exits(0);
    }
}
