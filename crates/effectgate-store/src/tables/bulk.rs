//! One statement for many rows. A batch's cost is mostly in its number of statements, above all on PostgreSQL.

use std::fmt::Write;
use std::iter;
use std::sync::OnceLock;

use crate::driver::{Cell, Statement};

/// The most rows in a statement. Each has a power of two, so that there are few statements to prepare.
const MAX_ROWS: usize = 64;

/// SQL with a list of rows in it.
pub(super) struct Bulk {
    head: &'static str,
    item: &'static str,
    tail: &'static str,
    /// The SQL for 1, 2, 4 and so on rows, each made on first use.
    texts: [OnceLock<String>; MAX_ROWS.ilog2() as usize + 1],
}

impl Bulk {
    /// `item` is one row, with a `?` for each of its cells. The list goes between `head` and `tail`.
    pub(super) const fn new(head: &'static str, item: &'static str, tail: &'static str) -> Self {
        Self { head, item, tail, texts: [const { OnceLock::new() }; _] }
    }

    /// The statements for all of `rows`, in order.
    pub(super) fn of<const N: usize>(
        &'static self,
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Vec<Statement> {
        let (mut rows, mut statements) = (Vec::from_iter(rows).into_iter(), Vec::new());
        while let Some(power) = rows.len().min(MAX_ROWS).checked_ilog2() {
            let parameters = Vec::from_iter(rows.by_ref().take(1 << power)).into_flattened();
            statements.push(Statement { sql: self.sql(0, 1 << power).into(), parameters });
        }
        statements
    }

    /// The SQL for `size` rows, whose parameters follow the first `skipped`. That count never varies.
    fn sql(&self, skipped: usize, size: usize) -> &str {
        self.texts[size.ilog2() as usize].get_or_init(|| self.write_sql(skipped, size))
    }

    fn write_sql(&self, mut number: usize, size: usize) -> String {
        let mut sql = String::from(self.head);
        for row in 0..size {
            sql += if row == 0 { " " } else { ", " };
            for piece in self.item.split_inclusive('?') {
                sql += piece;
                if piece.ends_with('?') {
                    number += 1;
                    let _ = write!(sql, "{number}");
                }
            }
        }
        sql + " " + self.tail
    }
}

/// A query for the rows that have any of a list of keys.
pub(super) struct InList(Bulk);

impl InList {
    /// `head` ends in `IN (`, and `tail` follows the keys.
    pub(super) const fn new(head: &'static str, tail: &'static str) -> Self {
        Self(Bulk::new(head, "?", tail))
    }

    /// The statements for all of `keys`. Each begins with the `common` parameters, which the query has by number.
    pub(super) fn of(
        &'static self,
        common: &[Cell],
        keys: impl IntoIterator<Item = impl Into<Cell>>,
    ) -> Vec<Statement> {
        let statement = |keys: &[Cell]| {
            // A null matches nothing, so it can fill the list up.
            let size = keys.len().next_power_of_two();
            let cells = common.iter().chain(keys).cloned().chain(iter::repeat(Cell::Null));
            Statement {
                sql: self.0.sql(common.len(), size).into(),
                parameters: cells.take(common.len() + size).collect(),
            }
        };
        Vec::from_iter(keys.into_iter().map(Into::into)).chunks(MAX_ROWS).map(statement).collect()
    }
}

/// One row for a [`Bulk`].
macro_rules! cells {
    ($($cell:expr),+ $(,)?) => { [$($crate::driver::Cell::from($cell)),+] };
}
pub(super) use cells;

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(statements: &[Statement]) -> Vec<i64> {
        let cells = statements.iter().flat_map(|it| &it.parameters);
        cells
            .filter_map(|cell| if let Cell::Integer(it) = cell { Some(*it) } else { None })
            .collect()
    }

    fn sizes(statements: &[Statement]) -> Vec<usize> {
        statements.iter().map(|it| it.parameters.len()).collect()
    }

    #[test]
    fn every_row_is_in_one_statement_and_in_order() {
        static INSERT: Bulk = Bulk::new("INSERT INTO t VALUES", "(?)", "");
        let statements = INSERT.of((0..147).map(|number| cells![number]));
        assert_eq!(numbers(&statements), Vec::from_iter(0..147));
        assert_eq!(sizes(&statements), [64, 64, 16, 2, 1]);
        assert_eq!(statements[3].sql, "INSERT INTO t VALUES (?1), (?2) ");
    }

    #[test]
    fn keys_are_filled_up_with_nulls() {
        static SELECT: InList = InList::new("SELECT ?1 IN (", ")");
        let statements = SELECT.of(&cells![-1], 0..67);
        assert_eq!(sizes(&statements), [65, 5]);
        assert_eq!(numbers(&statements[1..]), [-1, 64, 65, 66]);
        assert_eq!(statements[1].sql, "SELECT ?1 IN ( ?2, ?3, ?4, ?5 )");
    }
}
