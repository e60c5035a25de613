//! What migrations do to the rows of an earlier format, and what leaves those alone.

use serde_json::{Value, json};

use super::database::Database;
use super::fixture::Fixture;
use super::world::World;
use crate::harness::on_both_databases;

on_both_databases!(
    a_repeat_that_format_1_held_names_the_call_that_it_repeats,
    a_backup_leaves_an_earlier_format_as_it_is_and_restores
);

fn a_repeat_that_format_1_held_names_the_call_that_it_repeats(kind: &str) {
    let copy = Fixture::of(1).young(kind);
    let (database, held, paid) = (&copy.world.database, copy.fact("held"), copy.fact("call"));
    let record = |id: &str| -> Value {
        let select = format!("SELECT record FROM calls WHERE id = '{id}'");
        serde_json::from_str(&database.texts(&select)[0]).unwrap()
    };
    // These are the grounds that format 1 gave a repeat. PostgreSQL's JSON functions refuse this turn.
    let mut repeat = record(held);
    (repeat["grounds"], repeat["turn"]) = (json!(format!("it repeats {paid}")), json!("\0"));
    database.execute(&format!("UPDATE calls SET record = '{repeat}' WHERE id = '{held}'"));
    let other = record(copy.fact("endorsed"));

    copy.world.store();
    repeat["hold"]["repeats"] = paid.into();
    assert_eq!((record(held), record(copy.fact("endorsed"))), (repeat, other));

    copy.world.site.cli("activate").exits(0);
    let gate = copy.world.site.serve();
    let ops = gate.client("ops");
    let shown = ops.show(held).held();
    assert_eq!(shown["approval"]["repeats"]["id"], paid);
    ops.approve(&shown);
    ops.outcome(held).succeeded();
}

/// Whoever installs the new release and then makes the backup can still go back.
fn a_backup_leaves_an_earlier_format_as_it_is_and_restores(kind: &str) {
    for fixture in Fixture::all() {
        let copy = fixture.untouched(kind);
        let file = copy.world.site.path("backup.db");
        copy.world.site.cli(&format!("backup {}", file.display())).exits(0);
        let backup = Database::Sqlite(file.clone());
        assert_eq!([copy.world.database.format(), backup.format()], [fixture.format; 2]);

        let mut new = World::new(&fixture.folder, kind);
        new.use_key(&fixture.folder.join("master.key"));
        new.site.cli(&format!("restore {}", file.display())).exits(0);
        assert_eq!(new.database.count("calls"), copy.world.database.count("calls"));
    }
}
