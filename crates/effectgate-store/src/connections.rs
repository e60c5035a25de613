//! How one process reaches its database, and makes sure that it is still the one that it opened.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::driver::{Database, Location};
use crate::error::{DbError, DbResult};

pub(crate) struct Connections {
    location: Location,
    /// SQLite's database file, and then its log and the log's index.
    files: Vec<OpenFile>,
    /// False once the gate has closed. An open connection keeps a restore from starting.
    keeps_idle: AtomicBool,
}

/// A file that SQLite has open. While it does, no other file can get the same device and inode.
struct OpenFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl Connections {
    /// The caller has a connection open, and keeps it for as long as [`Connections::keeps_idle`].
    pub(crate) fn to(location: Location) -> DbResult<Self> {
        let mut files = Vec::new();
        if let Location::File(path) = &location {
            files.push(OpenFile::at(path.clone()).ok_or(DbError::Replaced)?);
            // SQLite follows a link, and keeps these beside its target.
            let real = path.canonicalize().map_err(|_| DbError::Replaced)?;
            files.extend(["-wal", "-shm"].into_iter().filter_map(|ending| {
                let mut name = real.clone().into_os_string();
                name.push(ending);
                OpenFile::at(name.into())
            }));
        }
        Ok(Self { location, files, keeps_idle: AtomicBool::new(true) })
    }

    /// Fails if a file of the database has been deleted, moved or replaced. SQLite would go on writing
    /// to the open file, and the next start would know nothing of those commits.
    pub(crate) fn check(&self) -> DbResult<()> {
        // The log and its index go with the last connection.
        let lasting = if self.keeps_idle() { self.files.len() } else { 1 };
        let is_in_place = |file: &OpenFile| identity(&file.path) == Some(file.identity);
        self.files.iter().take(lasting).all(is_in_place).then_some(()).ok_or(DbError::Replaced)
    }

    /// A new connection. Call [`Connections::check`] first, or SQLite may make an empty database.
    pub(crate) fn connect(&self) -> DbResult<Database> {
        self.location.connect()
    }

    pub(crate) fn keeps_idle(&self) -> bool {
        self.keeps_idle.load(Relaxed)
    }

    pub(crate) fn stop_keeping_idle(&self) {
        self.keeps_idle.store(false, Relaxed);
    }
}

impl OpenFile {
    fn at(path: PathBuf) -> Option<Self> {
        Some(Self { identity: identity(&path)?, path })
    }
}

/// A file's device and inode. Opening the file is ruled out: closing it would drop this process's locks on it.
fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|found| (found.dev(), found.ino()))
}
