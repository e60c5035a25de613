//! Saving calls, with their marks and sealed parts. Every write passes through here twice.

use effectgate_core::ledger::{Changes, Record};

use super::many::{Many, cells};
use super::{part_name, to_json};
use crate::driver::{Cell, Statement, Transaction, statement};
use crate::error::Fault;

const CALLS: Many = Many {
    head: "INSERT INTO calls VALUES",
    item: "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    tail: "ON CONFLICT (id) DO UPDATE SET
           state = excluded.state, open = excluded.open, due = excluded.due, lane = excluded.lane, place = excluded.place,
           twin = excluded.twin, lookup = excluded.lookup, ended = excluded.ended, notice = excluded.notice,
           run = excluded.run, echo = excluded.echo, record = excluded.record",
};

const MARKS: Many = Many {
    head: "INSERT INTO marks VALUES",
    item: "(?, ?, ?)",
    tail: "ON CONFLICT (tenant, name) DO UPDATE SET call = excluded.call",
};

const PARTS: Many = Many {
    head: "INSERT INTO parts VALUES",
    item: "(?, ?, ?, ?)",
    tail: "ON CONFLICT (call, part) DO UPDATE SET sealed = excluded.sealed",
};

pub(super) fn save(
    transaction: &Transaction<'_>,
    changes: &Changes,
) -> Result<Vec<Statement>, Fault> {
    let mut statements = CALLS.of(changes.calls.iter().map(row).collect::<Result<Vec<_>, _>>()?);
    // Announcing makes commits queue up, and nobody waits long on a call that is simply allowed.
    let awaited = changes.calls.iter().filter(|call| {
        call.hold.is_some() || call.doubt.is_some() || call.is_interrupted || call.is_handed_over
    });
    statements.extend(awaited.filter_map(|call| transaction.driver.announcement(call.id)));

    let (mut marks, mut parts) = (Vec::new(), Vec::new());
    for (mark, id) in &changes.marks {
        let (tenant, name) = (mark.tenant.as_str(), mark.name);
        match id {
            Some(id) => marks.push(cells![tenant, name, *id]),
            None => statements.push(statement!(
                "DELETE FROM marks WHERE tenant = ?1 AND name = ?2",
                tenant,
                name
            )),
        }
    }
    for (&(id, part), contents) in &changes.parts {
        let part = part_name(part);
        match contents {
            Some((tenant, sealed)) => parts.push(cells![id, part, tenant.as_str(), &sealed[..]]),
            None => statements.push(statement!(
                "DELETE FROM parts WHERE call = ?1 AND part = ?2",
                id,
                part
            )),
        }
    }
    statements.extend(MARKS.of(marks).into_iter().chain(PARTS.of(parts)));
    Ok(statements)
}

fn row(call: &Record) -> Result<[Cell; 18], Fault> {
    let is_open = !call.state.is_final();
    Ok(cells![
        call.id,
        call.tenant.as_str(),
        call.agent.as_str(),
        call.tool.as_str(),
        call.session.as_deref(),
        call.state.to_string(),
        is_open,
        call.due,
        call.place().map(|_| call.lane()),
        call.place(),
        is_open.then_some(call.fingerprint),
        call.next_lookup(),
        call.ended(),
        call.notice.as_ref().map(|notice| notice.due),
        call.step.as_ref().map(|step| step.place.id),
        call.run_id().filter(|_| is_open),
        call.echo(),
        to_json(call)?,
    ])
}
