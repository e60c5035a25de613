//! One statement for many rows. A batch's cost is mostly in its number of statements, above all on PostgreSQL.

use std::fmt::Write;

use crate::driver::{Cell, Statement};

/// How many rows a statement may have. Few sizes make few statements to prepare.
const SIZES: [usize; 4] = [64, 16, 4, 1];

/// SQL with a list in it.
pub(super) struct Many {
    /// What comes before the list.
    pub(super) head: &'static str,
    /// One item, with a `?` for each of its cells.
    pub(super) item: &'static str,
    /// What comes after it.
    pub(super) tail: &'static str,
}

impl Many {
    /// The statements for all of `rows`, in order.
    pub(super) fn of<const N: usize>(
        &self,
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Vec<Statement> {
        self.with(&[], rows)
    }

    /// The same, where each begins with the `common` parameters, which `head` has by number.
    pub(super) fn with<const N: usize>(
        &self,
        common: &[Cell],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Vec<Statement> {
        let (mut rows, mut statements) = (Vec::from_iter(rows).into_iter(), Vec::new());
        while let Some(size) = SIZES.into_iter().find(|size| *size <= rows.len()) {
            let parameters =
                common.iter().cloned().chain(rows.by_ref().take(size).flatten()).collect();
            statements.push(Statement { sql: self.sql(common.len(), size).into(), parameters });
        }
        statements
    }

    fn sql(&self, mut number: usize, size: usize) -> String {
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

/// One row for a [`Many`].
macro_rules! cells {
    ($($cell:expr),+ $(,)?) => { [$($crate::driver::Cell::from($cell)),+] };
}
pub(super) use cells;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_in_one_statement_and_in_order() {
        let select = Many { head: "SELECT ?1 IN (", item: "?", tail: ")" };
        let statements = select.with(&cells![-1], (0..86).map(|number| cells![number]));
        let listed = statements.iter().flat_map(|it| &it.parameters[1..]);
        assert!(
            listed
                .zip(0..)
                .all(|(cell, number)| matches!(cell, Cell::Integer(it) if *it == number))
        );
        assert_eq!(
            statements.iter().map(|it| it.parameters.len() - 1).collect::<Vec<_>>(),
            [64, 16, 4, 1, 1]
        );
        assert_eq!(statements[2].sql, "SELECT ?1 IN ( ?2, ?3, ?4, ?5 )");
    }
}
