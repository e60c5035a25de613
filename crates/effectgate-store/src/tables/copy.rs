//! Copying every row from one database to another, of either kind.

use crate::driver::{Row, Statement, Transaction, statement};
use crate::error::Fault;

struct Table {
    name: &'static str,
    /// Its first columns, by which it is read in order.
    key: &'static [&'static str],
    /// How many rows are held at a time.
    page: usize,
    /// The format that added it.
    since: usize,
}

const TABLES: &[Table] = &[
    Table { name: "settings", key: &["name"], page: 1000, since: 1 },
    Table { name: "directory", key: &["name"], page: 1000, since: 1 },
    Table { name: "calls", key: &["id"], page: 1000, since: 1 },
    Table { name: "parts", key: &["call", "part"], page: 16, since: 1 },
    Table { name: "plans", key: &["id"], page: 100, since: 1 },
    Table { name: "runs", key: &["id"], page: 1000, since: 1 },
    Table { name: "moments", key: &["run", "number"], page: 1000, since: 1 },
    Table { name: "schedules", key: &["id"], page: 1000, since: 1 },
    Table { name: "artifacts", key: &["owner", "name"], page: 16, since: 1 },
    Table { name: "secrets", key: &["tenant", "name"], page: 16, since: 1 },
    Table { name: "retired_secrets", key: &["tenant", "name", "version"], page: 16, since: 2 },
    Table { name: "grants", key: &["id"], page: 1000, since: 1 },
    Table { name: "spends", key: &["tenant", "budget", "until"], page: 1000, since: 1 },
    Table { name: "tallies", key: &["hour", "tenant", "agent", "state"], page: 1000, since: 1 },
    Table { name: "pins", key: &["tenant", "source"], page: 16, since: 1 },
    Table { name: "berths", key: &["digest"], page: 1000, since: 1 },
    Table { name: "marks", key: &["tenant", "name"], page: 1000, since: 1 },
    Table { name: "audit", key: &["sequence"], page: 1000, since: 1 },
];

/// Which of the two databases has failed.
pub(crate) enum CopyFault {
    Reading(Fault),
    Writing(Fault),
}

impl From<Fault> for CopyFault {
    fn from(fault: Fault) -> Self {
        Self::Reading(fault)
    }
}

/// Whether the database has anything that a person or an agent has put there.
pub(crate) fn has_contents(transaction: &mut Transaction<'_>) -> Result<bool, Fault> {
    let selects = ["calls", "runs", "schedules", "secrets", "directory"]
        .map(|table| statement!(format!("SELECT tenant FROM {table} LIMIT 1")));
    Ok(transaction.run(&selects)?.iter().any(|rows| !rows.is_empty()))
}

/// The tables that are copied of a database with this format.
pub(crate) fn tables_of(format: usize) -> impl Iterator<Item = &'static str> {
    TABLES.iter().filter(move |table| table.since <= format).map(|table| table.name)
}

/// Makes `to` hold exactly what `from` does, but that nobody is signed in. Both have this format.
pub(crate) fn copy(
    from: &mut Transaction<'_>,
    to: &mut Transaction<'_>,
    format: usize,
) -> Result<(), CopyFault> {
    let mut write =
        |statements: &[Statement]| to.run(statements).map(drop).map_err(CopyFault::Writing);
    write(&[statement!("DELETE FROM tickets")])?;
    for name in tables_of(format) {
        write(&[statement!(format!("DELETE FROM {name}"))])?;
        each_page(from, name, |_, rows| {
            write(&rows.into_iter().map(|row| insert(name, row)).collect::<Vec<_>>())
        })?;
    }
    Ok(())
}

/// Hands `visit` every row of the table with this name, a few at a time.
pub(crate) fn each_page<E: From<Fault>>(
    transaction: &mut Transaction<'_>,
    table: &str,
    mut visit: impl FnMut(&mut Transaction<'_>, Vec<Row>) -> Result<(), E>,
) -> Result<(), E> {
    let found = TABLES.iter().find(|it| it.name == table);
    let &Table { name, key, page, .. } =
        found.ok_or_else(|| Fault::other("there is no such table"))?;
    let order = key.join(", ");
    let mut next = statement!(format!("SELECT * FROM {name} ORDER BY {order} LIMIT {page}"));
    loop {
        let rows = transaction.query(next)?;
        let Some(Row(last)) = rows.last() else { return Ok(()) };
        let sql = format!(
            "SELECT * FROM {name} WHERE ({order}) > ({}) ORDER BY {order} LIMIT {page}",
            slots(key.len())
        );
        next = Statement {
            sql: sql.into(),
            parameters: last.iter().take(key.len()).cloned().collect(),
        };
        visit(transaction, rows)?;
    }
}

fn insert(table: &str, Row(cells): Row) -> Statement {
    // The audit log keeps its order, and each database numbers it for itself.
    let (columns, skipped) =
        if table == "audit" { ("(tenant, call, entry, position, hash)", 1) } else { ("", 0) };
    let parameters: Vec<_> = cells.into_iter().skip(skipped).collect();
    Statement {
        sql: format!("INSERT INTO {table} {columns} VALUES ({})", slots(parameters.len())).into(),
        parameters,
    }
}

fn slots(count: usize) -> String {
    (1..=count).map(|number| format!("?{number}")).collect::<Vec<_>>().join(", ")
}
