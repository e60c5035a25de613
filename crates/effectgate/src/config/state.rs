//! Where Effectgate keeps what must lie outside every project.

use std::env;
use std::path::{Path, PathBuf};

use effectgate_store::make_private_folder;

use super::SetupError;

/// Where programs keep their state, from the home folder.
const IN_HOME: &str =
    if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };

const NAME: &str = "effectgate";

/// This user's state folder for Effectgate, which need not exist. Whoever makes it gives it mode 0700.
pub fn state_folder() -> Result<PathBuf, SetupError> {
    // A relative path would lead into the project.
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    named.map(|it| it.join(NAME)).or_else(usual_state_folder).ok_or_else(|| {
        SetupError::new("this user has no home folder; set XDG_STATE_HOME to a folder outside the project, by its full path")
    })
}

/// Makes the folder at `path` in the state folder, and gives it.
pub(crate) fn make_in_state_folder(path: &Path) -> Result<PathBuf, SetupError> {
    let folder = state_folder()?.join(path);
    make_private_folder(&folder).map_err(|why| {
        SetupError::new(format!(
            "{} cannot be made: {why}; set XDG_STATE_HOME to a writable folder",
            folder.display()
        ))
    })?;
    Ok(folder)
}

/// The state folder of this user's processes that have no `XDG_STATE_HOME`.
pub(super) fn usual_state_folder() -> Option<PathBuf> {
    Some(env::home_dir().filter(|it| it.is_absolute())?.join(IN_HOME).join(NAME))
}
