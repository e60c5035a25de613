//! Preparing the data folder: its mode, its database's format and its master key.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use effectgate_core::ledger::AuditEntry;
use effectgate_core::secret::Secret;

use crate::error::{Fault, OpenError};
use crate::seal::MasterKey;
use crate::sqlite::{Database, Transaction};
use crate::tables::{self, MIGRATIONS};

const DATABASE_FILE: &str = "effectgate.db";
const KEY_FILE: &str = "master.key";
const KEY_ID_SETTING: &str = "master key id";

/// Is told of each audit entry that this process commits, on the writer's thread. It must not block.
pub(crate) type Listener = Box<dyn Fn(&AuditEntry) + Send>;

/// How to open a [`Store`](crate::Store).
pub struct Options {
    /// The data folder. It is made if it is missing.
    pub folder: PathBuf,
    /// 32 bytes in base64. Without it, a key is made on first use and kept in the folder.
    pub master_key: Option<Secret>,
    /// Is told of each audit entry once this process has committed it. It must not block.
    pub listener: Listener,
}

pub(crate) struct Opened {
    pub(crate) path: PathBuf,
    pub(crate) database: Database,
    pub(crate) key: MasterKey,
}

pub(crate) fn open(folder: &Path, master_key: Option<Secret>) -> Result<Opened, OpenError> {
    make_private_folder(folder)
        .map_err(|cause| OpenError::Io { path: folder.to_owned(), cause })?;
    let path = folder.join(DATABASE_FILE);
    let failed = |fault: Fault| OpenError::Database { path: path.clone(), cause: fault.detail() };

    let mut database = Database::open(&path).map_err(failed)?;
    // The lock also keeps two first starts from making two keys.
    let transaction = database.write().map_err(failed)?;
    let (found, known) = (transaction.format().map_err(failed)?, MIGRATIONS.len());
    if found > known {
        return Err(OpenError::Newer { found, known });
    }
    migrate(&transaction, found).map_err(failed)?;

    let expected = tables::setting(&transaction, KEY_ID_SETTING).map_err(failed)?;
    let key = MasterKey::parse(&match master_key {
        Some(key) => key,
        None => key_in(folder, expected.is_none())?,
    })?;
    match expected {
        Some(id) if id == key.id() => {}
        Some(_) => return Err(OpenError::WrongKey),
        None => tables::set_setting(&transaction, KEY_ID_SETTING, &key.id()).map_err(failed)?,
    }
    transaction.commit().map_err(failed)?;
    Ok(Opened { path, database, key })
}

fn migrate(transaction: &Transaction<'_>, from: usize) -> Result<(), Fault> {
    MIGRATIONS
        .iter()
        .zip(1..)
        .skip(from)
        .try_for_each(|(script, format)| transaction.migrate(script, format))
}

fn make_private_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    // The folder often sits in a checkout, and must never be committed with it.
    fs::write(folder.join(".gitignore"), "*\n")
}

fn key_in(folder: &Path, may_create: bool) -> Result<Secret, OpenError> {
    let path = folder.join(KEY_FILE);
    let key = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && may_create => {
            create_key(folder, &path)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(OpenError::WrongKey),
        read => read.map(Secret::new),
    };
    key.map_err(|cause| OpenError::Io { path, cause })
}

/// The key must be on disk, whole, before anything is sealed with it.
fn create_key(folder: &Path, path: &Path) -> io::Result<Secret> {
    let key = MasterKey::generate().map_err(|error| io::Error::other(error.to_string()))?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?; // Only its owner can read it.
    writeln!(file, "{}", key.expose())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    #[cfg(unix)]
    fs::File::open(folder)?.sync_all()?;
    Ok(key)
}
