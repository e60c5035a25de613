//! SQLite: one lock for everything, and the machine's clock.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::{Access, Cell, Driver, Lock, Row, Statement, statement};
use crate::error::{DbError, DbResult};

/// A lock that another process holds is tried this often, for about five seconds. SQLite's own
/// handler backs off to 100 ms, and so loses every race against a busy writer.
const LOCK_TRIES: i32 = 2500;
const LOCK_PAUSE: Duration = Duration::from_millis(2);

/// The length of the write-ahead log at which a commit waits for a checkpoint. A batch changes the same few
/// pages as the batch before, so fewer checkpoints copy fewer pages.
pub(crate) const MAX_WAL_PAGES: i64 = 4000;

pub(super) struct Sqlite(Connection);

impl Sqlite {
    pub(super) fn open(path: &Path) -> DbResult<Self> {
        let mut connection = Connection::open(path)?;
        connection.busy_handler(Some(try_again))?;
        connection.set_prepared_statement_cache_capacity(192);
        // Otherwise a statement with a parameter in its LIMIT is compiled anew each time.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // Changing the journal does not always consult the handler.
        for tries in 0.. {
            match connection.pragma_update(None, "journal_mode", "WAL").map_err(DbError::from) {
                Err(DbError::Locked) if try_again(tries * 100) => {}
                result => {
                    result?;
                    break;
                }
            }
        }
        // With anything less than FULL, a power cut could forget that a call was being sent.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864;")?;
        connection.pragma_update(None, "wal_autocheckpoint", MAX_WAL_PAGES)?;
        // A statement for many rows keeps a journal of its own, which needs no file.
        connection.pragma_update(None, "temp_store", "MEMORY")?;
        Ok(Self(connection))
    }

    pub(super) fn create(path: &Path) -> DbResult<Self> {
        let connection = Connection::open(path)?;
        connection.pragma_update(None, "journal_mode", "OFF")?;
        connection.pragma_update(None, "synchronous", "OFF")?;
        Ok(Self(connection))
    }

    pub(super) fn read_only(path: &Path) -> DbResult<Self> {
        let path = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        Ok(Self(Connection::open_with_flags(format!("file:{path}?immutable=1"), flags)?))
    }

    fn execute(&self, sql: &str) -> DbResult<()> {
        self.0.prepare_cached(sql)?.execute([])?;
        Ok(())
    }

    fn integer(&self, sql: &str, column: usize) -> Option<i64> {
        self.0.prepare_cached(sql).ok()?.query_row([], |row| row.get(column)).ok()
    }

    fn rows(&self, Statement { sql, parameters }: &Statement) -> DbResult<Vec<Row>> {
        let mut prepared = self.0.prepare_cached(sql)?;
        let columns = prepared.column_count();
        let read = |row: &rusqlite::Row<'_>| {
            (0..columns).map(|at| cell(row.get_ref(at)?)).collect::<Result<_, _>>().map(Row)
        };
        prepared.query_and_then(params_from_iter(parameters), read)?.collect()
    }
}

fn cell(value: ValueRef<'_>) -> DbResult<Cell> {
    match value {
        ValueRef::Null => Ok(Cell::Null),
        ValueRef::Integer(number) => Ok(Cell::Integer(number)),
        ValueRef::Text(text) => str::from_utf8(text).map(Cell::from).map_err(DbError::other),
        ValueRef::Blob(bytes) => Ok(bytes.into()),
        ValueRef::Real(_) => Err(DbError::other("a column is a fraction")),
    }
}

fn try_again(tries: i32) -> bool {
    thread::sleep(LOCK_PAUSE);
    tries < LOCK_TRIES
}

impl Driver for Sqlite {
    fn begin(&mut self, access: Access) -> DbResult<()> {
        self.execute(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    fn locks_at_begin(&self) -> bool {
        true
    }

    fn lock(&mut self, _: &Lock) -> DbResult<()> {
        Ok(())
    }

    fn run(&mut self, statements: &[Statement]) -> DbResult<Vec<Vec<Row>>> {
        statements.iter().map(|statement| self.rows(statement)).collect()
    }

    fn commit(&mut self) -> DbResult<()> {
        self.execute("COMMIT")
    }

    fn roll_back(&mut self) {
        // Some errors have rolled it back already.
        let _ = self.execute("ROLLBACK");
    }

    /// In WAL mode every connection holds a shared lock on the file for as long as it is open, even
    /// if its process is paused.
    fn take_alone(&mut self) -> DbResult<()> {
        self.0.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        match self.0.execute_batch("BEGIN IMMEDIATE; COMMIT").map_err(DbError::from) {
            Err(DbError::Locked) => Err(DbError::InUse),
            taken => taken,
        }
    }

    fn clock_and_format(&self) -> Statement {
        statement!("SELECT ?1, user_version FROM pragma_user_version", Timestamp::now())
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[
            include_str!("../../migrations/sqlite/1.sql"),
            include_str!("../../migrations/sqlite/2.sql"),
        ]
    }

    fn format(&mut self) -> DbResult<usize> {
        let format: u16 = self.0.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Ok(format.into())
    }

    fn migrate(&mut self, script: &str, format: usize) -> DbResult<()> {
        Ok(self.0.execute_batch(&format!("{script}; PRAGMA user_version = {format}"))?)
    }

    fn foreign_commits(&mut self) -> Option<i64> {
        self.integer("PRAGMA data_version", 0)
    }

    fn wal_pages(&mut self) -> Option<i64> {
        self.integer("PRAGMA wal_checkpoint(NOOP)", 1)
    }

    fn checkpoint(&mut self) {
        // A checkpoint that fails loses nothing, and a later checkpoint does its work.
        let _ = self.integer("PRAGMA wal_checkpoint(PASSIVE)", 0);
    }
}

impl rusqlite::ToSql for Cell {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => assign.assign_null(),
            Self::Integer(number) => assign.assign_int(*number),
            Self::Text(text) => assign.assign_transient_text(text),
            Self::Bytes(bytes) => assign.assign_transient_blob(bytes),
        }
    }
}

impl From<rusqlite::Error> for DbError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::SystemIoFailure) => Self::Disk(error.to_string()),
            _ => Self::other(error),
        }
    }
}
