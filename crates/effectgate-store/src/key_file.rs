//! The master key that a gate on SQLite makes for itself, and keeps in its data folder.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use effectgate_core::secret::Secret;

use crate::error::OpenError;
use crate::seal::MasterKey;

/// The master key's file in the data folder.
pub const KEY_FILE: &str = "master.key";

/// The file of the key that is being rotated to, until the database has committed the rotation.
const NEXT: &str = "master.key.next";

/// The key in `folder`. If none is `expected`, nothing is sealed yet, and one may be made.
pub(crate) fn read(folder: &Path, expected: Option<u64>) -> Result<MasterKey, OpenError> {
    let current = match read_file(&folder.join(KEY_FILE))? {
        Some(key) => key,
        None if expected.is_none() => return create(folder, KEY_FILE),
        None => return Err(OpenError::WrongKey),
    };
    match read_file(&folder.join(NEXT))? {
        // A rotation was interrupted just after its commit.
        Some(next) if expected.is_some_and(|id| next.has_id(id)) => {
            adopt_next(folder, &current).map(|_| next)
        }
        _ => Ok(current),
    }
}

/// Makes the key to rotate to.
pub(crate) fn create_next(folder: &Path) -> Result<MasterKey, OpenError> {
    create(folder, NEXT)
}

/// Puts the key from [`create_next`] in the place of `current`, which earlier backups still need. It gives the file
/// that now holds `current`.
pub(crate) fn adopt_next(folder: &Path, current: &MasterKey) -> Result<PathBuf, OpenError> {
    let retired = format!("{KEY_FILE}.{:016x}", current.id());
    write(folder, &retired, &current.text)?;
    let path = folder.join(KEY_FILE);
    match fs::rename(folder.join(NEXT), &path) {
        // Another process may have got there first.
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(OpenError::Io { path, cause }),
        _ => Ok(folder.join(retired)),
    }
}

fn read_file(path: &Path) -> Result<Option<MasterKey>, OpenError> {
    match fs::read_to_string(path) {
        Ok(text) => MasterKey::parse(&Secret::new(text))
            .map(Some)
            .map_err(|_| OpenError::DamagedKey(path.to_owned())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(OpenError::Io { path: path.to_owned(), cause }),
    }
}

fn create(folder: &Path, name: &str) -> Result<MasterKey, OpenError> {
    let no_randomness = |why: getrandom::Error| OpenError::Io {
        path: folder.join(name),
        cause: io::Error::other(why.to_string()),
    };
    let text = MasterKey::generate().map_err(no_randomness)?;
    write(folder, name, &text)?;
    MasterKey::parse(&text)
}

/// A key must be on disk, whole, before anything is sealed with it.
fn write(folder: &Path, name: &str, key: &Secret) -> Result<(), OpenError> {
    let path = folder.join(name);
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?; // Only its owner can read it.
        writeln!(file, "{}", key.expose())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        #[cfg(unix)]
        fs::File::open(folder)?.sync_all()?;
        Ok(())
    };
    write().map_err(|cause| OpenError::Io { path: path.clone(), cause })
}
