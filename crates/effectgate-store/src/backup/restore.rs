//! Putting a backup in the database's place.
//!
//! All that can be wrong with the backup is found on a scratch copy, before the database is touched. So
//! each error names the file that is at fault.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use effectgate_core::ledger::{
    Actor, CancelRun, ChainKey, ChangeSchedule, Command, Directory, DoubtCalls, Requester,
    Restored, RevokeGrant, ScheduleChange,
};
use tempfile::TempDir;

use super::{attachment, checksum, fill};
use crate::chain_keys;
use crate::driver::{Access, Database, Location, Transaction, statement};
use crate::error::{DbError, DbResult, OpenError};
use crate::open::{self, Place};
use crate::seal::MasterKey;
use crate::tables::copy::{self, CopyError};
use crate::tables::{self, Loaded, find, runs};

/// A restore that has changed nothing yet. No gate can use the database while it exists. Every method blocks.
pub struct Restore {
    backup: Backup,
    /// The backup's rows, as the database is to have them.
    rows: Database,
    unfinished: usize,
    database: Database,
    location: Location,
    _scratch: TempDir,
}

impl Restore {
    /// Checks the backup, and that no gate is using the database. Unless it is to `replace` them, the
    /// database may have no calls, runs, schedules, secrets, tenants or tokens.
    pub fn prepare(place: &Place, file: &Path, replace: bool) -> Result<Self, OpenError> {
        let scratch = tempfile::tempdir().map_err(no_scratch)?;
        let mut backup = Backup::open(place, file, scratch.path())?;
        let (mut rows, unfinished) = backup.rows(scratch.path())?;

        let location = place.location()?;
        place.make_folder()?;
        let mut database = location.connect().map_err(location.context())?;
        database.driver().take_alone().map_err(location.context())?;
        if !replace {
            let (mut current, _) = open::begin_migrated(&mut database, &location)?;
            if copy::has_contents(&mut current).map_err(location.context())? {
                return Err(OpenError::Upkeep(format!(
                    "{location} has calls, runs, schedules, secrets, tenants or tokens, which a restore would remove; add --replace if that is meant"
                )));
            }
        }
        let replaced = tokens_of(&mut database, &location)?;
        let restored = Restored { replaced, unfinished };
        backup.finish(&mut rows, &restored).map_err(|it| no_scratch(it.cause()))?;
        Ok(Self { backup, rows, unfinished, database, location, _scratch: scratch })
    }

    /// Has `take` read what was attached to the backup, if anything was.
    pub fn attachment<T>(
        &mut self,
        take: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> Result<Option<T>, OpenError> {
        let Backup { file, database, key, has_extras, .. } = &mut self.backup;
        if !*has_extras {
            return Ok(None);
        }
        let taken = database
            .begin(Access::Read)
            .and_then(|mut backup| attachment::read(&mut backup, key, take))
            .map_err(|error| damaged(file, error.cause()))?;
        taken.map(Some).map_err(|why| OpenError::Upkeep(why.to_string()))
    }

    /// Replaces all that the database has, or nothing. Every unfinished call is `unknown`, grants are
    /// revoked, issued tokens are suspended and writes are held. It gives the number of those calls.
    pub fn commit(mut self) -> Result<usize, OpenError> {
        let location = &self.location;
        let mut from = self.rows.begin(Access::Read).map_err(|error| no_scratch(error.cause()))?;
        let (mut to, _) = open::begin_migrated(&mut self.database, location)?;
        let format = to.formats();
        copy::copy(&mut from, &mut to, format).map_err(|error| match error {
            CopyError::Reading(error) => no_scratch(error.cause()),
            CopyError::Writing(error) => location.context()(error),
        })?;
        to.commit().map_err(location.context())?;
        Ok(self.unfinished)
    }
}

/// A backup whose rows have been found whole. Its file is only ever read.
struct Backup {
    file: PathBuf,
    database: Database,
    format: usize,
    key: MasterKey,
    /// The backup has a checksum and an attachment, which the release of format 1 did not write.
    has_extras: bool,
}

impl Backup {
    fn open(place: &Place, file: &Path, scratch: &Path) -> Result<Self, OpenError> {
        let is_damaged = |error: DbError| damaged(file, error.cause());
        let mut database = Database::read_only(&seekable(file, scratch)?).map_err(is_damaged)?;
        let mut backup = database.begin(Access::Read).map_err(is_damaged)?;
        let (format, known) = (tables::format(&mut backup).map_err(is_damaged)?, backup.formats());
        if format > known {
            return Err(OpenError::Upkeep(format!(
                "{} has format {format}, and this release knows formats up to {known}; upgrade Effectgate",
                file.display()
            )));
        }
        let has_extras = verify(&mut backup, format).map_err(is_damaged)?;
        let key_id = tables::settings(&mut backup).map_err(is_damaged)?.key_id;
        let key_id = key_id.ok_or_else(|| damaged(file, "it names no master key"))?;
        drop(backup);

        match place.master_key(Some(key_id)) {
            Ok(key) if key.has_id(key_id) => {
                Ok(Self { file: file.to_owned(), database, format, key, has_extras })
            }
            Ok(_) | Err(OpenError::WrongKey) => Err(OpenError::Upkeep(format!(
                "{} was sealed with a master key that this gate does not have; put that key in `data` as `master.key`, or set `master_key` to it",
                file.display()
            ))),
            Err(other) => Err(other),
        }
    }

    /// A copy of the rows in the folder `scratch`, migrated and put in doubt, and how many calls were unfinished.
    fn rows(&mut self, scratch: &Path) -> Result<(Database, usize), OpenError> {
        let is_damaged = |error: DbError| damaged(&self.file, error.cause());
        // The disk has failed, or else a row does not fit its table or cannot be read.
        let context = |error: DbError| match error {
            DbError::Full | DbError::Disk(_) => no_scratch(error.cause()),
            _ => is_damaged(error),
        };
        let mut rows =
            Database::create(&scratch.join("rows.db")).map_err(|it| no_scratch(it.cause()))?;
        let mut from = self.database.begin(Access::Read).map_err(is_damaged)?;
        let mut to = rows.begin(Access::Write).map_err(context)?;
        fill(&mut from, &mut to, self.format).map_err(|error| match error {
            CopyError::Reading(error) => is_damaged(error),
            CopyError::Writing(error) => context(error),
        })?;
        to.migrate(self.format, to.formats()).map_err(context)?;
        let keys = chain_keys::open(&mut to, &self.key, self.format).map_err(context)?;
        let unfinished = end_open_work(&mut to, &keys.current.key).map_err(context)?;
        to.commit().map_err(context)?;
        Ok((rows, unfinished))
    }

    /// Runs the last step on the scratch copy, which is in the latest format by now.
    fn finish(&self, rows: &mut Database, restored: &Restored) -> DbResult<()> {
        let mut rows = rows.begin(Access::Write)?;
        let format = rows.formats();
        let keys = chain_keys::open(&mut rows, &self.key, format)?;
        apply(&mut rows, &keys.current.key, restored)?;
        rows.commit()
    }
}

/// The tokens of the database that is about to be replaced. Damage to them may be the very reason for
/// the restore, so it is no reason to refuse one.
fn tokens_of(database: &mut Database, location: &Location) -> Result<Directory, OpenError> {
    let (mut current, _) = open::begin_migrated(database, location)?;
    Ok(find::directory(&mut current).unwrap_or_else(|error| {
        tracing::warn!(
            "the tokens in {location} cannot be read, so no revocation carries over: {}; check `effectgate token list` before you release the restore",
            error.cause()
        );
        Directory::default()
    }))
}

/// `file`, or a copy of it if it is a pipe.
fn seekable(file: &Path, scratch: &Path) -> Result<PathBuf, OpenError> {
    let kind = fs::metadata(file).map_err(|why| damaged(file, why))?;
    if kind.is_file() || kind.is_dir() {
        return Ok(file.to_owned());
    }
    let mut pipe = File::open(file).map_err(|why| damaged(file, why))?;
    let copy = scratch.join("backup.db");
    File::create(&copy).and_then(|mut copy| io::copy(&mut pipe, &mut copy)).map_err(no_scratch)?;
    Ok(copy)
}

/// Checks that the backup is whole, and says whether it has a checksum and an attachment.
fn verify(backup: &mut Transaction<'_>, format: usize) -> DbResult<bool> {
    let report = backup.query(statement!("PRAGMA integrity_check(1)"))?;
    if report.first().map(|row| row.text(0)).transpose()? != Some("ok") {
        return Err(DbError::other("SQLite finds it malformed"));
    }
    let extras = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'backup_*'";
    let has_extras = !backup.query(statement!(extras))?.is_empty();
    if has_extras {
        checksum::verify(backup, format)?;
    }
    Ok(has_extras)
}

/// Ends all that may have gone on since the backup, and gives the number of unfinished calls.
fn end_open_work(rows: &mut Transaction<'_>, key: &ChainKey) -> DbResult<usize> {
    let unfinished = find::open_calls(rows)?;
    for some in unfinished.chunks(256) {
        apply(rows, key, &DoubtCalls(some.to_vec()))?;
    }
    // A run may have gone on since, and a schedule may have fired.
    for id in runs::unfinished(rows)? {
        apply(rows, key, &CancelRun { id, by: Actor::Gate, reason: None, is_restored: true })?;
    }
    for id in runs::active_schedules(rows)? {
        let from = Requester { by: Actor::Gate, attempt_token: None };
        apply(rows, key, &ChangeSchedule { id, change: Some(ScheduleChange::Pause), from })?;
    }
    // Their uses since the backup are forgotten.
    for id in find::open_grants(rows)? {
        apply(rows, key, &RevokeGrant { id, by: Actor::Gate })?;
    }
    Ok(unfinished.len())
}

fn apply(
    transaction: &mut Transaction<'_>,
    key: &ChainKey,
    command: &impl Command,
) -> DbResult<()> {
    let Loaded { mut rows, now, .. } =
        tables::load(transaction, command.needs().into_iter().collect(), None)?;
    command.decide(&mut rows, now);
    tables::save(transaction, key, &rows.into_tables())
}

fn damaged(file: &Path, why: impl Display) -> OpenError {
    OpenError::Upkeep(format!(
        "{} is not a backup of a gate, or is damaged: {why}; nothing was changed, so name another file that `effectgate backup` wrote",
        file.display()
    ))
}

fn no_scratch(why: impl Display) -> OpenError {
    OpenError::Upkeep(format!(
        "{} cannot hold a working copy of the backup: {why}; name a folder with room in TMPDIR",
        std::env::temp_dir().display()
    ))
}
