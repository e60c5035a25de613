//! What can go wrong with the database.

use std::io;
use std::path::PathBuf;

use effectgate_core::error::{Code, Error, try_later};

use crate::driver::Location;

/// The database cannot be used at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A file or folder cannot be read or made.
    #[error("{}: {cause}; point `data` at a folder that this user can write", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The database failed.
    #[error("{0}")]
    Database(String),
    /// A backup, a restore or a rotation cannot be made.
    #[error("{0}")]
    Upkeep(String),
    /// A cluster's nodes could not agree on a key that one of them made.
    #[error(
        "PostgreSQL needs `master_key`, the same on every node; `openssl rand -base64 32` makes one"
    )]
    KeyRequired,
    /// A later release has migrated the database.
    #[error(
        "the database has format {found}, and this release knows formats up to {known}; upgrade Effectgate"
    )]
    Newer {
        /// The database's format.
        found: usize,
        /// The latest that this code knows.
        known: usize,
    },
    /// The database has format 1 again, whose audit log anyone who can write to it can forge.
    #[error(
        "the database has gone back to format 1 since its upgrade, so its audit log may be forged; if you went back on purpose, delete {}, and otherwise restore a backup",
        .0.display()
    )]
    Downgraded(PathBuf),
    /// The master key is malformed.
    #[error("the master key must be 32 bytes in base64; `openssl rand -base64 32` makes one")]
    MalformedKey,
    /// The gate's own file of its master key is malformed.
    #[error("{} does not hold a master key, which is 32 bytes in base64; put back the copy that you kept", .0.display())]
    DamagedKey(PathBuf),
    /// The master key is missing, or is not the one that sealed the data.
    #[error(
        "the database was sealed with another master key; restore its `master.key`, or set `master_key` to it"
    )]
    WrongKey,
}

pub(crate) type DbResult<T> = Result<T, DbError>;

/// One piece of work failed. The database may well take the next.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum DbError {
    #[error("the database is locked by another process")]
    Locked,
    #[error("the database's disk is full")]
    Full,
    #[error("the database is out of reach")]
    Away(String),
    #[error("the database has too much work waiting")]
    Overloaded,
    #[error("the master key has been rotated, and this gate must be restarted with the new one")]
    Rekeyed,
    #[error("a later release has migrated the database")]
    Migrated,
    #[error("the database has been deleted, moved or replaced since this gate opened it")]
    Replaced,
    #[error("a gate or another process has the database open")]
    InUse,
    #[error("the database is closed")]
    Closed,
    /// A file could not be read or written. The detail is for the operator alone.
    #[error("the database failed")]
    Disk(String),
    /// The detail is for the operator alone.
    #[error("the database failed")]
    Other(String),
}

impl DbError {
    pub(crate) fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }

    /// Whether the database would refuse any command just now, so that no single command is to blame.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Locked | Self::Away(_) | Self::Rekeyed | Self::Migrated | Self::Replaced
        )
    }

    pub(crate) fn detail(&self) -> String {
        match self {
            Self::Away(cause) | Self::Disk(cause) | Self::Other(cause) => {
                format!("{self}: {cause}")
            }
            _ => self.to_string(),
        }
    }

    /// What went wrong, in words that also suit a file which is not the gate's database.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Full => "the disk is full".to_owned(),
            Self::Disk(cause) | Self::Other(cause) => cause.clone(),
            _ => self.detail(),
        }
    }
}

impl Location {
    /// Makes a fault the reason why this database cannot be used.
    pub(crate) fn context(&self) -> impl Fn(DbError) -> OpenError {
        move |error| {
            let fix = match (&error, self) {
                (DbError::Locked, _) => "try again once that has finished",
                (DbError::Full, _) => "make room on it",
                (DbError::InUse, _) => "stop every gate that uses it, and try again",
                (DbError::Disk(_), _) => {
                    "check that its disk has room, and that this user can write it"
                }
                (DbError::Away(_), _) => {
                    "check that the server is up, and the URL that `database` gives"
                }
                (_, Self::File(_)) => {
                    "check that this user can write it, and if it is damaged, move it away and restore a backup"
                }
                (_, Self::Server(_)) => {
                    "check that `database` names a database of the gate's own, in which its user may create tables"
                }
            };
            OpenError::Database(format!("{self}: {}; {fix}", error.detail()))
        }
    }
}

/// Doubt closes the gate: whatever the fault, the request is refused.
impl From<DbError> for Error {
    fn from(error: DbError) -> Self {
        if let DbError::Disk(cause) | DbError::Other(cause) = &error {
            tracing::error!(cause, "the database failed");
        }
        let mut refusal = try_later(Code::Unavailable, error.to_string(), 1);
        refusal.hint += match error {
            DbError::Locked | DbError::InUse | DbError::Overloaded | DbError::Closed => "",
            DbError::Full => " The operator must make room first.",
            DbError::Away(_) => " If it lasts, the operator can see why with `effectgate calls`.",
            DbError::Rekeyed => " The operator must restart this gate first.",
            DbError::Migrated => " The operator must upgrade this gate first.",
            DbError::Replaced => {
                " The operator must put it back, or stop this gate and restore a backup."
            }
            DbError::Disk(_) | DbError::Other(_) => " The cause is in the gate's log.",
        };
        refusal
    }
}
