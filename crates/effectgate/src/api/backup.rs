//! Backing up a gate's database and workspaces, restoring them, and rotating its master key. None of these
//! loads its sources, or opens a [`Gate`](crate::Gate).

use std::path::{Path, PathBuf};

use effectgate_core::secret::Secret;
use effectgate_sandbox::{Unpacked, pack};
use effectgate_store::{OpenError, Place, Restore};

use crate::config::{Config, SetupError, blocking};

/// Writes all that the database holds, and the workspaces that lie in `data`, to a new file, while gates
/// go on using them.
///
/// The file is a SQLite database whichever kind it came from. The master key is no part of it.
pub async fn backup(config: &Config, file: impl AsRef<Path>) -> Result<(), SetupError> {
    let (file, own) = (file.as_ref().to_owned(), config.clone());
    let back_up = move |place: &Place| {
        let folders = own.workspaces_in_data().map_err(|why| {
            OpenError::Upkeep(format!(
                "the workspaces in {} cannot be listed: {why}; run this as the gate's user",
                place.folder.display()
            ))
        })?;
        effectgate_store::backup(place, &file, |out| pack(&place.folder, folders, out))
    };
    on_database(config, back_up).await
}

/// Puts a backup in the database's place, and its workspaces in `data`. It is refused while a gate is
/// running. Unless `replace` is set, the database must be unused, and workspaces that have files stay.
///
/// What happened after the backup is forgotten. So every unfinished call becomes `unknown`, and their
/// number is returned. Writes are held, and issued tokens suspended, until
/// [`Gate::release_writes`](crate::Gate::release_writes).
pub async fn restore(
    config: &Config,
    file: impl AsRef<Path>,
    replace: bool,
) -> Result<usize, SetupError> {
    let file = file.as_ref().to_owned();
    let restore = move |place: &Place| {
        let mut restore = Restore::prepare(place, &file, replace)?;
        let workspaces = restore.attachment(|input| Unpacked::read(&place.folder, input))?;
        let Some(mut workspaces) = workspaces else { return restore.commit() };
        // These moves can be undone and the commit cannot, so it comes last.
        workspaces.place(replace).map_err(|why| OpenError::Upkeep(why.to_string()))?;
        restore.commit().inspect(|_| workspaces.keep())
    };
    on_database(config, restore).await
}

/// Seals everything with the master key `new`, which is 32 bytes in base64, and which `master_key` must
/// then give. It is refused while a gate is running.
///
/// A gate that keeps its own key needs no `new`, and makes one. The file that is then returned has the old
/// key, which earlier backups need.
pub async fn rotate_key(
    config: &Config,
    new: Option<String>,
) -> Result<Option<PathBuf>, SetupError> {
    let new = new.map(Secret::new);
    on_database(config, move |place| effectgate_store::rotate_key(place, new.as_ref())).await
}

async fn on_database<T: Send + 'static>(
    config: &Config,
    work: impl FnOnce(&Place) -> Result<T, OpenError> + Send + 'static,
) -> Result<T, SetupError> {
    let place = config.place().await?;
    blocking(move || work(&place)).await
}
