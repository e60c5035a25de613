//! The list of tables, and copying every row from one database to another, of either kind.

use crate::driver::{Row, Statement, Transaction, statement};
use crate::error::{DbError, DbResult};
use crate::seal::{part_row, secret_row};

/// A table that a backup, a restore and a rotation of the master key go through.
pub(crate) struct Table {
    pub(crate) name: &'static str,
    /// The table's first columns, by which it is read in order.
    pub(crate) key: &'static [&'static str],
    /// How many rows are held at a time.
    page: usize,
    /// The format that added it.
    since: usize,
    /// If its last column is `sealed`: the name that a value is sealed under, from the first two columns.
    pub(crate) sealed_as: Option<fn(&str, &str) -> String>,
}

const SMALL_ROWS: Table = Table { name: "", key: &[], page: 1000, since: 1, sealed_as: None };
const PARTS: Table = Table { page: 16, sealed_as: Some(|of, it| part_row(of, it)), ..SMALL_ROWS };
const SECRETS: Table = Table { page: 16, sealed_as: Some(secret_row), ..SMALL_ROWS };

/// Every table but `tickets`, which is never copied. A test compares this list with the schema. A backup's
/// checksum depends on the order, so new tables go last.
const TABLES: &[Table] = &[
    Table { name: "settings", key: &["name"], ..SMALL_ROWS },
    Table { name: "directory", key: &["name"], ..SMALL_ROWS },
    Table { name: "calls", key: &["id"], ..SMALL_ROWS },
    Table { name: "parts", key: &["call", "part"], ..PARTS },
    Table { name: "plans", key: &["id"], page: 100, ..SMALL_ROWS },
    Table { name: "runs", key: &["id"], ..SMALL_ROWS },
    Table { name: "moments", key: &["run", "number"], ..SMALL_ROWS },
    Table { name: "schedules", key: &["id"], ..SMALL_ROWS },
    Table { name: "artifacts", key: &["owner", "name"], ..PARTS },
    Table { name: "secrets", key: &["tenant", "name"], ..SECRETS },
    Table { name: "retired_secrets", key: &["tenant", "name", "version"], since: 2, ..SECRETS },
    Table { name: "grants", key: &["id"], ..SMALL_ROWS },
    Table { name: "spends", key: &["tenant", "budget", "until"], ..SMALL_ROWS },
    Table { name: "tallies", key: &["hour", "tenant", "agent", "state"], ..SMALL_ROWS },
    Table { name: "pins", key: &["tenant", "source"], page: 16, ..SMALL_ROWS },
    Table { name: "berths", key: &["digest"], ..SMALL_ROWS },
    Table { name: "marks", key: &["tenant", "name"], ..SMALL_ROWS },
    Table { name: "audit", key: &["sequence"], ..SMALL_ROWS },
];

/// Which of the two databases has failed.
pub(crate) enum CopyError {
    Reading(DbError),
    Writing(DbError),
}

impl From<DbError> for CopyError {
    fn from(error: DbError) -> Self {
        Self::Reading(error)
    }
}

/// Whether the database has anything that a person or an agent has put there.
pub(crate) fn has_contents(transaction: &mut Transaction<'_>) -> DbResult<bool> {
    let selects = ["calls", "runs", "schedules", "secrets", "directory"]
        .map(|table| statement!(format!("SELECT tenant FROM {table} LIMIT 1")));
    Ok(transaction.run(&selects)?.iter().any(|rows| !rows.is_empty()))
}

/// The tables that are copied of a database with this format.
pub(crate) fn tables_of(format: usize) -> impl Iterator<Item = &'static Table> {
    TABLES.iter().filter(move |table| table.since <= format)
}

/// Makes `to` hold exactly what `from` does, but that nobody is signed in. Both have this format.
pub(crate) fn copy(
    from: &mut Transaction<'_>,
    to: &mut Transaction<'_>,
    format: usize,
) -> Result<(), CopyError> {
    let mut write =
        |statements: &[Statement]| to.run(statements).map(drop).map_err(CopyError::Writing);
    write(&[statement!("DELETE FROM tickets")])?;
    for table @ Table { name, .. } in tables_of(format) {
        write(&[statement!(format!("DELETE FROM {name}"))])?;
        each_page(from, table, |_, rows| {
            write(&rows.into_iter().map(|row| insert(name, row)).collect::<Vec<_>>())
        })?;
    }
    Ok(())
}

/// Hands `visit` every row of a table, a few at a time.
pub(crate) fn each_page<E: From<DbError>>(
    transaction: &mut Transaction<'_>,
    Table { name, key, page, .. }: &Table,
    mut visit: impl FnMut(&mut Transaction<'_>, Vec<Row>) -> Result<(), E>,
) -> Result<(), E> {
    let order = key.join(", ");
    let mut next = statement!(format!("SELECT * FROM {name} ORDER BY {order} LIMIT {page}"));
    let after = format!("({order}) > ({})", slots(key.len()));
    loop {
        let rows = transaction.query(next)?;
        let Some(Row(last)) = rows.last() else { return Ok(()) };
        let sql = format!("SELECT * FROM {name} WHERE {after} ORDER BY {order} LIMIT {page}");
        let parameters = last.iter().take(key.len()).cloned().collect();
        next = Statement { sql: sql.into(), parameters };
        visit(transaction, rows)?;
    }
}

fn insert(table: &str, Row(cells): Row) -> Statement {
    // The audit log keeps its order, and each database numbers it for itself.
    let (columns, skipped) =
        if table == "audit" { ("(tenant, call, entry, position, hash)", 1) } else { ("", 0) };
    let parameters: Vec<_> = cells.into_iter().skip(skipped).collect();
    let sql = format!("INSERT INTO {table} {columns} VALUES ({})", slots(parameters.len()));
    Statement { sql: sql.into(), parameters }
}

fn slots(count: usize) -> String {
    (1..=count).map(|number| format!("?{number}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::driver::{Access, Database};

    #[test]
    fn each_format_has_exactly_the_listed_tables_keys_and_sealed_columns() -> DbResult<()> {
        let sql = "SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND t.name <> 'tickets' AND (c.pk OR c.name = 'sealed' OR c.cid = 0)";
        let mut database = Database::create(":memory:".as_ref())?;
        let mut transaction = database.begin(Access::Write)?;
        for format in 1..=transaction.formats() {
            transaction.migrate(format - 1, format)?;
            let found = transaction.query(statement!(sql))?;
            let found = BTreeSet::from_iter(found.iter().map(|it| it.text(0).unwrap().to_owned()));
            let listed = tables_of(format).flat_map(|table| {
                let columns = table.key.iter().copied().chain(table.sealed_as.map(|_| "sealed"));
                columns.map(|column| format!("{}.{column}", table.name))
            });
            assert_eq!(found, listed.collect(), "`TABLES` is not the schema of format {format}");
        }
        Ok(())
    }
}
