//! The SQLite driver. It begins, queries, executes, commits and classifies errors, and no more.

use std::path::Path;
use std::thread;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Params, Row, TransactionBehavior};

use crate::error::Fault;

/// A lock that another process holds is tried this often, for about five seconds. SQLite's own
/// handler backs off to 100 ms, and so loses every race against a busy writer.
const LOCK_TRIES: i32 = 2500;
const LOCK_PAUSE: Duration = Duration::from_millis(2);

pub(crate) struct Database(Connection);

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self, Fault> {
        let mut connection = Connection::open(path)?;
        connection.busy_handler(Some(try_again))?;
        connection.set_prepared_statement_cache_capacity(64);
        // Changing the journal does not always consult the handler.
        for tries in 0.. {
            match connection.pragma_update(None, "journal_mode", "WAL").map_err(Fault::from) {
                Err(Fault::Locked) if try_again(tries * 100) => {}
                result => {
                    result?;
                    break;
                }
            }
        }
        // With anything less than FULL, a power cut could forget that a call was being sent.
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864;",
        )?;
        Ok(Self(connection))
    }

    /// Begins a transaction that holds the lock on every row, against all processes.
    pub(crate) fn write(&mut self) -> Result<Transaction<'_>, Fault> {
        Ok(Transaction(self.0.transaction_with_behavior(TransactionBehavior::Immediate)?))
    }

    /// Begins a consistent view, which blocks nobody.
    pub(crate) fn read(&mut self) -> Result<Transaction<'_>, Fault> {
        Ok(Transaction(self.0.transaction()?))
    }

    /// A number that changes whenever another connection commits.
    pub(crate) fn foreign_commits(&self) -> Result<i64, Fault> {
        Ok(self.0.pragma_query_value(None, "data_version", |row| row.get(0))?)
    }
}

fn try_again(tries: i32) -> bool {
    thread::sleep(LOCK_PAUSE);
    tries < LOCK_TRIES
}

/// Rolls back when dropped.
pub(crate) struct Transaction<'a>(rusqlite::Transaction<'a>);

impl Transaction<'_> {
    pub(crate) fn query<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl Fn(&Row<'_>) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        self.0.prepare_cached(sql)?.query_and_then(parameters, read)?.collect()
    }

    pub(crate) fn execute(&self, sql: &str, parameters: impl Params) -> Result<(), Fault> {
        self.0.prepare_cached(sql)?.execute(parameters)?;
        Ok(())
    }

    /// The number of migrations that have been applied.
    pub(crate) fn format(&self) -> Result<usize, Fault> {
        let format: u16 = self.0.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Ok(format.into())
    }

    pub(crate) fn migrate(&self, script: &str, format: usize) -> Result<(), Fault> {
        Ok(self.0.execute_batch(&format!("{script}; PRAGMA user_version = {format}"))?)
    }

    pub(crate) fn commit(self) -> Result<(), Fault> {
        Ok(self.0.commit()?)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::other(error),
        }
    }
}
