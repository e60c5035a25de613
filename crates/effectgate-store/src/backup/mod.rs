//! Backups. A backup is a SQLite file whichever database it came from, and goes back into either.
//!
//! Besides the database's tables it has a [`checksum`] of their rows, and an [`attachment`] for what
//! the gate keeps outside the database.

mod attachment;
mod checksum;
mod new_file;
mod restore;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use self::new_file::NewFile;
pub use self::restore::Restore;
use crate::driver::{Access, Database, Location, Transaction};
use crate::error::{DbError, OpenError};
use crate::open::Place;
use crate::tables;
use crate::tables::copy::{self, CopyError};

/// Writes all that the database held at one moment to a new file, and then what `attach` writes.
/// It blocks, and holds nobody up.
///
/// It changes nothing, so a database of an earlier format gives a backup that the earlier release restores.
/// The master key is no part of it, and a restore needs that too.
pub fn backup(
    place: &Place,
    file: &Path,
    attach: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), OpenError> {
    let location = place.location()?;
    let is_empty = || {
        OpenError::Upkeep(format!(
            "{location} does not exist or is empty, so there is nothing to back up; check `data` in the configuration"
        ))
    };
    if matches!(&location, Location::File(path) if !path.exists()) {
        return Err(is_empty());
    }
    if file.exists() {
        let file = file.display();
        let why = format!("{file} exists, and a backup never overwrites; name a new file");
        return Err(OpenError::Upkeep(why));
    }

    let mut source = location.connect().map_err(location.context())?;
    let mut from = source.begin(Access::Read).map_err(location.context())?;
    let (format, known) = (tables::format(&mut from).map_err(location.context())?, from.formats());
    match format {
        0 => return Err(is_empty()),
        found if found > known => return Err(OpenError::Newer { found, known }),
        _ => {}
    }
    let key_id = tables::settings(&mut from).map_err(location.context())?.key_id;
    let key_id = key_id.ok_or_else(is_empty)?;
    let key = place.master_key(Some(key_id))?;
    if !key.has_id(key_id) {
        return Err(OpenError::WrongKey);
    }

    let not_written = |error: DbError| unwritable(file, error.cause());
    let (draft, target) =
        NewFile::beside(file, Database::create).map_err(|why| unwritable(file, why))?;
    let mut target = target.map_err(not_written)?;
    let mut to = target.begin(Access::Write).map_err(not_written)?;
    fill(&mut from, &mut to, format).map_err(|error| match error {
        CopyError::Reading(error) => location.context()(error),
        CopyError::Writing(error) => not_written(error),
    })?;
    // An open snapshot keeps the database from clearing its log, and files can take long.
    drop(from);

    checksum::add(&mut to, format).map_err(not_written)?;
    let attached = attachment::write(&mut to, &key, attach).map_err(not_written)?;
    attached.map_err(|why| OpenError::Upkeep(why.to_string()))?;
    to.commit().map_err(not_written)?;
    drop(target);
    draft.save_as(file).map_err(|why| unwritable(file, why))
}

/// Gives the empty database `to` the tables of this format, and the rows of `from`.
fn fill(
    from: &mut Transaction<'_>,
    to: &mut Transaction<'_>,
    format: usize,
) -> Result<(), CopyError> {
    to.migrate(0, format).map_err(CopyError::Writing)?;
    copy::copy(from, to, format)
}

fn unwritable(file: &Path, why: impl Display) -> OpenError {
    OpenError::Upkeep(format!(
        "{} cannot be written: {why}; name a file in a folder that this user can write, with room for twice the backup",
        file.display()
    ))
}
