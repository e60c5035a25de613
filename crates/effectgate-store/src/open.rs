//! Making a database ready for use: its folder, its format and its master key.

use std::fs::{self, DirBuilder};
use std::io;
use std::path::{Path, PathBuf};

use effectgate_core::ledger::ChainKeys;
use effectgate_core::secret::Secret;

use crate::driver::{Access, Database, Location, Lock, Server, Transaction};
use crate::error::OpenError;
use crate::seal::MasterKey;
use crate::{chain_keys, key_file, tables};

/// SQLite's file in the data folder.
pub const DATABASE_FILE: &str = "effectgate.db";

/// Where a gate keeps what it remembers.
#[derive(Clone, Debug)]
pub struct Place {
    /// The data folder. It is made if it is missing and SQLite needs it.
    pub folder: PathBuf,
    /// The URL of a PostgreSQL database, to use in place of SQLite.
    pub database: Option<Secret>,
    /// 32 bytes in base64. Without it, SQLite's is made on first use and kept in the folder.
    pub master_key: Option<Secret>,
}

impl Place {
    pub(crate) fn location(&self) -> Result<Location, OpenError> {
        let Some(url) = &self.database else {
            return Ok(Location::File(self.folder.join(DATABASE_FILE)));
        };
        let server =
            Server::parse(url).map_err(|why| OpenError::Database(format!("`database`: {why}")))?;
        Ok(Location::Server(Box::new(server)))
    }

    /// Makes the data folder, which only its owner can enter, if it is missing.
    pub(crate) fn make_folder(&self) -> Result<(), OpenError> {
        make_data_folder(&self.folder)
            .map_err(|cause| OpenError::Io { path: self.folder.clone(), cause })
    }

    /// The key to use, where the data was sealed with the `expected` one, if with any.
    pub(crate) fn master_key(&self, expected: Option<u64>) -> Result<MasterKey, OpenError> {
        match (&self.master_key, &self.database) {
            (Some(key), _) => MasterKey::parse(key),
            (None, Some(_)) => Err(OpenError::KeyRequired),
            (None, None) => key_file::read(&self.folder, expected),
        }
    }
}

pub(crate) struct Opened {
    pub(crate) location: Location,
    pub(crate) database: Database,
    pub(crate) key: MasterKey,
    pub(crate) chain_keys: ChainKeys,
}

pub(crate) fn open(place: &Place) -> Result<Opened, OpenError> {
    let location = place.location()?;
    match location {
        Location::File(_) => place.make_folder()?,
        Location::Server(_) => drop(place.master_key(None)?),
    }
    let mut database = location.connect().map_err(location.context())?;
    // Its lock also keeps two first starts from making two keys.
    let (mut transaction, found) = begin_migrated(&mut database, &location)?;
    for name in transaction.driver.unsafe_settings().map_err(location.context())? {
        tracing::warn!(
            "PostgreSQL has `{name}` off, so a crash of it can forget that a call was sent; turn it on"
        );
    }

    let key_id = tables::settings(&mut transaction).map_err(location.context())?.key_id;
    let key = place.master_key(key_id)?;
    if key_id.is_some_and(|id| !key.has_id(id)) {
        return Err(OpenError::WrongKey);
    }
    chain_keys::refuse_second_upgrade(&place.folder, &key, found)?;
    let chain_keys = chain_keys::open(&mut transaction, &key, found).map_err(location.context())?;
    transaction.commit().map_err(location.context())?;
    chain_keys::note_upgrade(&place.folder, &key, &chain_keys);
    Ok(Opened { location, database, key, chain_keys })
}

/// Begins a transaction that has everything locked, and the schema at the latest format. It also gives
/// the format that the database had.
pub(crate) fn begin_migrated<'d>(
    database: &'d mut Database,
    location: &Location,
) -> Result<(Transaction<'d>, usize), OpenError> {
    let mut transaction = database.begin(Access::Write).map_err(location.context())?;
    transaction.driver.lock(&Lock::Everything).map_err(location.context())?;
    let found = transaction.driver.format().map_err(location.context())?;
    let known = transaction.formats();
    if found > known {
        return Err(OpenError::Newer { found, known });
    }
    transaction.migrate(found, known).map_err(location.context())?;
    Ok((transaction, found))
}

fn make_data_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_private_folder(folder)?;
    keep_out_of_git(folder)
}

/// Has git ignore all of a data `folder`, which often sits in a checkout and must never be committed with it.
pub fn keep_out_of_git(folder: &Path) -> io::Result<()> {
    fs::write(folder.join(".gitignore"), "*\n")
}

/// Makes `folder`, and any that are missing above it, for this user alone.
pub fn make_private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}
