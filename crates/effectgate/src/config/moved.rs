//! Remembering where a data folder has gone.
//!
//! Several configurations may share one folder, and `move-data` changes only one of them. The others would start on
//! an empty database. The notes lie in the state folder, so that nothing stays behind in the project.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io, iter};

use effectgate_core::digest::Hasher;
use effectgate_store::make_private_folder;

use super::{Config, SetupError, read_file, real, state_folder};

/// The longest path, in bytes.
const MAX_BYTES: u64 = 4096;

/// The most moves of one folder that are followed.
const MAX_MOVES: usize = 100;

/// Notes that the data which was at `from` is now at `to`. It blocks.
pub(crate) fn note_move(from: &Path, to: &Path) -> io::Result<()> {
    let note = note_of(from).map_err(io::Error::other)?;
    make_private_folder(note.parent().unwrap_or(&note))?;
    fs::write(note, to.as_os_str().as_bytes())
}

impl Config {
    /// Refuses a configuration whose data folder is missing because it has been moved.
    pub(super) fn check_data_is_in_place(&self) -> Result<(), SetupError> {
        let data = self.data();
        let places = iter::successors(Some(data.clone()), |it| moved_to(it));
        let found = places.take(MAX_MOVES).find(|it| it.exists());
        let Some(place) = found.filter(|it| *it != data) else { return Ok(()) };
        let message = format!(
            "its data folder {} has been moved to {}; set `data` to that, or make the old folder again to start with no data",
            data.display(),
            place.display()
        );
        Err(SetupError::in_file(self.path.as_deref(), None, message))
    }
}

fn moved_to(folder: &Path) -> Option<PathBuf> {
    let path = read_file(&note_of(folder).ok()?, MAX_BYTES).ok()?;
    Some(OsString::from_vec(path).into())
}

fn note_of(folder: &Path) -> Result<PathBuf, SetupError> {
    let digest = Hasher::new("folder").bytes(real(folder).as_os_str().as_bytes()).finish();
    Ok(state_folder()?.join("moved").join(hex::encode(digest.as_bytes())))
}
