//! Which guarded file a data folder belongs to.
//!
//! A record is found by its file's path, so a copy of the file, or the project after a move, has none. The note
//! in the data folder keeps such a file from the credentials and the approvals there.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use effectgate_core::text::{clip, visible};

use super::{Standing, files};
use crate::config::{Config, SetupError};

/// The file in a data folder that has the path of its configuration.
const NOTE: &str = "guarded-by";

/// The longest path, in bytes.
const MAX_BYTES: u64 = 4096;

/// The guarded file that the folder `data` belongs to.
pub(super) fn owner(data: &Path) -> Option<PathBuf> {
    files::read(&data.join(NOTE), MAX_BYTES).ok().map(|path| OsString::from_vec(path).into())
}

/// Gives the folder `data`, which need not exist, to the guarded `file`.
pub(super) fn make(data: &Path, file: &Path) -> Result<(), SetupError> {
    if owner(data).is_some_and(|owner| owner == file) {
        return Ok(());
    }
    files::write(data, NOTE, file.as_os_str().as_bytes()).map_err(|why| {
        SetupError::new(format!(
            "the data folder {} cannot be written: {why}; check `data`, and run this as the gate's user",
            data.display()
        ))
    })
}

impl Config {
    /// Refuses a configuration whose data folder belongs to a guarded file, unless it is that file's accepted copy.
    pub(crate) fn check_claim(&self) -> Result<(), SetupError> {
        let data = self.data();
        let owner = match (owner(&data), &self.standing) {
            (Some(owner), Standing::Accepted(record)) if owner == record.file => return Ok(()),
            (Some(owner), Standing::Draft(draft)) if owner == draft.file => return Ok(()),
            (Some(owner), _) => owner,
            // The folder has been emptied, or made anew, since the file was accepted.
            (None, Standing::Accepted(record)) if data.is_dir() => {
                let _ = make(&data, &record.file);
                return Ok(());
            }
            (None, _) => return Ok(()),
        };
        let data = data.display();
        let shown = visible(&clip(&owner.to_string_lossy(), 300)).into_owned();
        Err(self.fault(match self.file_path().map(|it| super::record::identity(&it)) {
            Some(file) if file == owner => format!(
                "it is guarded, but its accepted copy is not in this user's state folder, so {data} stays closed; give this process the same HOME and XDG_STATE_HOME as your shell, or accept the file with `effectgate activate`"
            ),
            _ if owner.exists() => format!(
                "its data folder {data} belongs to {shown}, which still exists. In a worktree or a copy, name that file with --config; `effectgate activate` would take the folder from it"
            ),
            _ => format!(
                "its data folder {data} belongs to {shown}; if the project has moved, `effectgate activate` shows how this file differs, and hands the folder over"
            ),
        }))
    }
}
