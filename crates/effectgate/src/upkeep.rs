//! Backing up a gate's database, restoring it, and rotating its master key. None of these needs its
//! sources, or opens a [`Gate`](crate::Gate).

use std::path::{Path, PathBuf};

use effectgate_core::secret::Secret;
use effectgate_store::{OpenError, Place};
use tokio::task::spawn_blocking;

use crate::config::{Config, SetupError};

/// Writes all that the database holds to a new file, while gates go on using it.
///
/// The file is a SQLite database whichever kind it came from. The master key is no part of it.
pub async fn backup(config: &Config, file: impl AsRef<Path>) -> Result<(), SetupError> {
    let file = file.as_ref().to_owned();
    on_database(config, move |place| effectgate_store::backup(place, &file)).await
}

/// Puts a backup in the database's place, which must have no calls unless `replace` is set. Stop
/// every gate first.
///
/// What happened after the backup is forgotten. So every unfinished call becomes `unknown`, and their
/// number is returned, and writes are held until [`Gate::release_writes`](crate::Gate::release_writes).
pub async fn restore(
    config: &Config,
    file: impl AsRef<Path>,
    replace: bool,
) -> Result<usize, SetupError> {
    let file = file.as_ref().to_owned();
    on_database(config, move |place| effectgate_store::restore(place, &file, replace)).await
}

/// Seals everything with the master key `new`, which is 32 bytes in base64, and which `master_key` must
/// then give. Stop every gate first: one that is running refuses everything until it is restarted.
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
    spawn_blocking(move || work(&place)).await.map_err(SetupError::new)?.map_err(SetupError::new)
}
