//! Where Effectgate keeps what must lie outside every project.

use std::env;
use std::path::PathBuf;

use super::SetupError;

/// Where programs keep their state, from the home folder.
const IN_HOME: &str =
    if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };

/// This user's state folder for Effectgate, which need not exist. Whoever makes it gives it mode 0700.
pub fn state_folder() -> Result<PathBuf, SetupError> {
    // A relative path would lead into the project.
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let usual = || Some(env::home_dir().filter(|it| it.is_absolute())?.join(IN_HOME));
    named.or_else(usual).map(|it| it.join("effectgate")).ok_or_else(|| {
        SetupError::new("this user has no home folder; set XDG_STATE_HOME to a folder outside the project, by its full path")
    })
}
