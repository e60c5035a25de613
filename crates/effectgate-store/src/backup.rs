//! Backups. One is a SQLite file whichever database it came from, and goes back into either.

use std::fs;
use std::path::Path;

use effectgate_core::ledger::{
    Actor, CancelRun, ChangeSchedule, Command, Petitioner, Restored, RevokeGrant, ScheduleChange,
};

use crate::driver::{Access, Location, Transaction};
use crate::error::{Fault, OpenError};
use crate::open::{self, Place};
use crate::tables::{self, Loaded, copy, find, runs};

/// Writes all that the database held at one moment to a new file. It blocks, and holds nobody up.
///
/// The master key is no part of it, and a restore needs that too.
pub fn backup(place: &Place, file: &Path) -> Result<(), OpenError> {
    let unwritable = |why: std::io::Error| {
        OpenError::Upkeep(format!(
            "{} cannot be written: {why}; name a file in a folder that this user can write",
            file.display()
        ))
    };
    let location = place.location()?;
    if matches!(&location, Location::File(path) if !path.exists()) {
        return Err(OpenError::Upkeep(format!(
            "{location} does not exist, so there is nothing to back up; check `data` in the configuration"
        )));
    }
    if file.exists() {
        return Err(OpenError::Upkeep(format!(
            "{} exists, and a backup never overwrites; name a new file",
            file.display()
        )));
    }
    // It takes its name only once it is whole.
    let beside =
        file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let partial = tempfile::NamedTempFile::new_in(beside).map_err(unwritable)?;
    let mut source = open::open(place)?.database;
    let target = Location::File(partial.path().to_owned());
    {
        let mut target_database = target.connect().map_err(target.blame())?;
        let mut to = open::begin_migrated(&mut target_database, &target)?;
        let mut from = source.begin(Access::Read).map_err(location.blame())?;
        copy::copy(&mut from, &mut to).and_then(|()| to.commit()).map_err(location.blame())?;
        // Closing would do this too, but in silence if the disk were full.
        target_database.execute("PRAGMA journal_mode = DELETE").map_err(target.blame())?;
    }
    partial.persist_noclobber(file).map(drop).map_err(|error| unwritable(error.error))
}

/// Puts a backup in the database's place, with every unfinished call as `unknown`, grants revoked and writes held.
/// It gives the number of those calls. It blocks, and does all of that or nothing.
pub fn restore(place: &Place, file: &Path, replace: bool) -> Result<usize, OpenError> {
    let not_a_backup = |why: String| {
        OpenError::Upkeep(format!(
            "{} is not a backup of a gate: {why}; name a file that `effectgate backup` wrote",
            file.display()
        ))
    };
    // An older one is migrated first, and the file itself must stay as it is.
    let scratch = tempfile::tempdir().map_err(|why| {
        OpenError::Upkeep(format!("there is no temporary folder: {why}; name one in TMPDIR"))
    })?;
    let copied = scratch.path().join("backup.db");
    fs::File::open(file)
        .and_then(|mut file| std::io::copy(&mut file, &mut fs::File::create(&copied)?))
        .map_err(|why| not_a_backup(why.to_string()))?;
    let source = Location::File(copied);
    let mut source_database = source.connect().map_err(|fault| not_a_backup(fault.detail()))?;
    let mut from = open::begin_migrated(&mut source_database, &source)?;
    let key_id = tables::settings(&mut from)
        .map_err(source.blame())?
        .key_id
        .ok_or_else(|| not_a_backup("it names no master key".into()))?;
    if place.master_key(Some(key_id))?.id() != key_id {
        return Err(OpenError::WrongKey);
    }

    let location = place.location()?;
    place.make_folder()?;
    let mut database = location.connect().map_err(location.blame())?;
    let mut to = open::begin_migrated(&mut database, &location)?;
    if !replace && copy::has_calls(&mut to).map_err(location.blame())? {
        return Err(OpenError::Upkeep(format!(
            "{location} has calls, runs or schedules, which a restore would remove; add --replace if that is meant"
        )));
    }
    let restored = move || -> Result<usize, Fault> {
        copy::copy(&mut from, &mut to)?;
        let unfinished = find::open_calls(&mut to)?;
        // Even with none, the command runs once, to hold the writes.
        for some in unfinished.chunks(256).chain([&[][..]]) {
            apply(&mut to, &Restored(some.to_vec()))?;
        }
        // A run may have gone on since, and a schedule may have fired.
        for id in runs::unfinished(&mut to)? {
            apply(&mut to, &CancelRun { id, by: Actor::Gate, reason: None, is_restored: true })?;
        }
        for id in runs::active_schedules(&mut to)? {
            let from = Petitioner { by: Actor::Gate, pass: None };
            apply(&mut to, &ChangeSchedule { id, change: Some(ScheduleChange::Pause), from })?;
        }
        // Their uses since the backup are forgotten.
        for id in find::open_grants(&mut to)? {
            apply(&mut to, &RevokeGrant { id, by: Actor::Gate })?;
        }
        to.commit().map(|()| unfinished.len())
    };
    restored().map_err(location.blame())
}

fn apply(transaction: &mut Transaction<'_>, command: &impl Command) -> Result<(), Fault> {
    let Loaded { mut rows, now, .. } =
        tables::load(transaction, command.needs().into_iter().collect())?;
    command.decide(&mut rows, now);
    tables::save(transaction, &rows.take_changes())
}
