//! A clock that is set back strands nothing. `formats::resuming` has the same for runs, notices and sandboxes.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::{REFUND, Reply, Site, Sql, on_both_databases, refund};

on_both_databases!(a_write_that_was_being_sent_is_unknown_after_one_lease);

/// Moves the times of every call an hour on, which to a gate is the same as its clock going back.
fn set_the_clock_back(sql: Sql<'_>) {
    let columns = ["due", "place", "lookup", "ended", "notice"];
    let moved = columns.map(|column| format!("{column} = {column} + 3600000000"));
    sql(&format!("UPDATE calls SET {}", moved.join(", ")));
    // The latest hour comes first, so that no time is moved twice. Approvals expire a day on.
    for hours in (-1..=25).rev() {
        let [from, to] = [hours, hours + 1].map(|hours| {
            (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%FT%H:").to_string()
        });
        sql(&format!("UPDATE calls SET record = replace(record, '\"{from}', '\"{to}')"));
    }
}

fn a_write_that_was_being_sent_is_unknown_after_one_lease(mut site: Site, sql: Sql<'_>) {
    site.edit(json!({"lease": "3s"}));
    let (stall, gate) = (site.shop.stall(), site.serve());
    let [sending, next, last] =
        [1, 2, 3].map(|amount| gate.client("support").call(REFUND, refund(amount)).held());
    gate.client("ops").approve(&sending);
    site.shop.await_count(1);
    gate.client("ops").approve(&next);
    gate.kill();
    site.shop.always(Reply::json(201, json!({})));
    stall.open();

    set_the_clock_back(sql);
    let gate = site.serve();
    let ops = gate.client("ops");
    ops.approve(&last);
    ops.await_state(sending.id(), "unknown");
    let resolved = ops.act("resolve", sending.id(), json!({"outcome": "happened"}));
    resolved.is("succeeded", "sent_outcome_unknown");
    ops.outcome(last.id()).succeeded();
    assert_eq!(site.shop.delivered_calls(), [sending.id(), next.id(), last.id()]);
}
