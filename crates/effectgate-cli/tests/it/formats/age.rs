//! Making a copy of a fixture young again.
//!
//! Approvals, grants, sessions and results all expire, and no setting makes them last for good. So the
//! times in a copy are moved, all by the same amount, as if the gate had been upgraded just after it
//! was killed. The audit log and all that is sealed stay as they are.

use std::ops::Range;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use rusqlite::Connection;

/// The numbers that are times in microseconds: the years 2001 to 2286. No other column comes near.
const TIMES: Range<i64> = 10_i64.pow(15)..10_i64.pow(16);

/// The default moves nothing.
#[derive(Clone, Copy, Default)]
pub(super) struct Shift(SignedDuration);

impl Shift {
    /// Puts `then` at least ten minutes back, by when every lease and pause has run out. It moves by whole hours,
    /// since calls are counted by those.
    pub(super) fn to_lately(then: Timestamp) -> Self {
        let seconds = Timestamp::now().duration_since(then).as_secs() - 600;
        Self(SignedDuration::from_hours(seconds.div_euclid(3600)))
    }

    /// Puts `then` between one and two hours ahead.
    pub(super) fn to_later(then: Timestamp) -> Self {
        let seconds = Timestamp::now().duration_since(then).as_secs();
        Self(SignedDuration::from_hours(seconds.div_euclid(3600) + 2))
    }

    /// Moves each string that is a time.
    pub(super) fn json(self, text: &str) -> String {
        let moved = |piece: &str| match piece.parse::<Timestamp>() {
            Ok(time) => (time + self.0).to_string(),
            Err(_) => piece.to_owned(),
        };
        text.split('"').map(moved).collect::<Vec<_>>().join("\"")
    }

    /// Moves the times in the rows of what `pg_dump` wrote.
    pub(super) fn dump(self, dump: &str) -> String {
        let moved = |cell: &str| match cell.parse::<i64>() {
            Ok(time) if TIMES.contains(&time) => (time + self.microseconds()).to_string(),
            _ => self.json(cell),
        };
        let mut is_audit = false;
        let lines = dump.lines().map(|line| {
            is_audit = line.starts_with("COPY public.audit ") || (is_audit && line != "\\.");
            match is_audit {
                true => line.to_owned(),
                false => line.split('\t').map(moved).collect::<Vec<_>>().join("\t"),
            }
        });
        lines.map(|line| line + "\n").collect()
    }

    pub(super) fn sqlite(self, file: &Path, columns: &[(String, String)]) {
        if self.0.is_zero() {
            return;
        }
        let mut connection = Connection::open(file).unwrap();
        let transaction = connection.transaction().unwrap();
        for (table, column) in columns.iter().filter(|(table, _)| table != "audit") {
            let update = format!("UPDATE {table} SET {column} =");
            let numbers = format!(
                "{update} {column} + ?1 WHERE typeof({column}) = 'integer' AND {column} BETWEEN ?2 AND ?3"
            );
            transaction.execute(&numbers, [self.microseconds(), TIMES.start, TIMES.end]).unwrap();

            let select = format!("SELECT {column} FROM {table} WHERE typeof({column}) = 'text'");
            let mut select = transaction.prepare(&select).unwrap();
            let texts: Vec<String> =
                select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
            for text in texts.iter().filter(|text| text.starts_with('{')) {
                let update = format!("{update} ?1 WHERE {column} = ?2");
                transaction.execute(&update, [&self.json(text), text]).unwrap();
            }
        }
        transaction.commit().unwrap();
    }

    fn microseconds(self) -> i64 {
        self.0.as_secs() * 1_000_000
    }
}
