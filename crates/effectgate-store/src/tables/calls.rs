//! Saving calls, with their dedupe keys and sealed parts. Every write passes through here twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use effectgate_core::call::CallId;
use effectgate_core::ledger::{DedupeKey, Part, Record, Sealed, Table};

use super::bulk::{Bulk, cells};
use super::{part_name, to_json};
use crate::driver::{Cell, Statement, Transaction, statement};
use crate::error::DbResult;

static CALLS: Bulk = Bulk::new(
    "INSERT INTO calls VALUES",
    "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    "ON CONFLICT (id) DO UPDATE SET
     state = excluded.state, open = excluded.open, due = excluded.due, lane = excluded.lane, place = excluded.place,
     twin = excluded.twin, lookup = excluded.lookup, ended = excluded.ended, notice = excluded.notice,
     run = excluded.run, echo = excluded.echo, record = excluded.record",
);

/// The table `marks` holds the dedupe keys.
static DEDUPE_KEYS: Bulk = Bulk::new(
    "INSERT INTO marks VALUES",
    "(?, ?, ?)",
    "ON CONFLICT (tenant, name) DO UPDATE SET call = excluded.call",
);

static PARTS: Bulk = Bulk::new(
    "INSERT INTO parts VALUES",
    "(?, ?, ?, ?)",
    "ON CONFLICT (call, part) DO UPDATE SET sealed = excluded.sealed",
);

pub(super) fn save(
    transaction: &Transaction<'_>,
    calls: &Table<CallId, Arc<Record>>,
) -> DbResult<Vec<Statement>> {
    let mut statements = CALLS.of(calls.changed().map(row).collect::<Result<Vec<_>, _>>()?);
    // Announcing makes commits queue up, and nobody waits long on a call that is simply allowed.
    let awaited = calls.changed().filter(|call| {
        call.hold.is_some() || call.doubt.is_some() || call.is_interrupted || call.is_handed_over
    });
    statements.extend(awaited.filter_map(|call| transaction.driver.announcement(call.id)));
    Ok(statements)
}

pub(super) fn save_dedupe_keys(
    dedupe_keys: &Table<DedupeKey, Option<CallId>>,
    statements: &mut Vec<Statement>,
) {
    let (mut rows, delete) = (Vec::new(), "DELETE FROM marks WHERE tenant = ?1 AND name = ?2");
    for (DedupeKey { tenant, name, .. }, id) in dedupe_keys.changes() {
        match id {
            Some(id) => rows.push(cells![tenant, *name, *id]),
            None => statements.push(statement!(delete, tenant, *name)),
        }
    }
    statements.extend(DEDUPE_KEYS.of(rows));
}

pub(super) fn save_parts(
    parts: &BTreeMap<(CallId, Part), Option<(String, Sealed)>>,
    statements: &mut Vec<Statement>,
) {
    let (mut rows, delete) = (Vec::new(), "DELETE FROM parts WHERE call = ?1 AND part = ?2");
    for (&(id, part), contents) in parts {
        match contents {
            Some((tenant, sealed)) => rows.push(cells![id, part_name(part), tenant, &sealed[..]]),
            None => statements.push(statement!(delete, id, part_name(part))),
        }
    }
    statements.extend(PARTS.of(rows));
}

/// A call's row. Three columns keep older names: `lane` holds the call's queue, `twin` the fingerprint of an open call,
/// by which identical calls are found, and `echo` the call's replay key.
fn row(call: &Arc<Record>) -> DbResult<[Cell; 18]> {
    let is_open = !call.state.is_final();
    Ok(cells![
        call.id,
        call.tenant.as_str(),
        call.agent.as_str(),
        call.tool.as_str(),
        call.session.as_deref().or(call.inferred_session.as_deref()),
        call.state.to_string(),
        is_open,
        call.due,
        call.place().map(|_| call.queue()),
        call.place(),
        is_open.then_some(call.fingerprint),
        call.next_lookup(),
        call.ended(),
        call.notice.as_ref().map(|notice| notice.due),
        call.step.as_ref().map(|step| step.place.id),
        call.run_id().filter(|_| is_open),
        call.replay_key(),
        to_json(call)?,
    ])
}
