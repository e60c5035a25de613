//! Moving a gate's data folder.

use std::fs;
use std::path::{Path, PathBuf};

use effectgate_store::{Relocation, keep_out_of_git};

use crate::config::{Config, SetupError, blocking, new_data_folder, note_move, real};

/// A data folder that has moved, and that its old path still leads to. So an interruption before the
/// configuration names the new path loses nothing.
pub struct DataMove {
    /// Where the configuration says that the data is.
    from: PathBuf,
    /// Where the data was, without links.
    old: PathBuf,
    /// Where the data is now.
    to: PathBuf,
    relocation: Relocation,
}

impl DataMove {
    /// Where `config`'s data goes if the user names no place: the state folder, unless it is there already.
    pub fn default_place(config: &Config) -> Result<PathBuf, SetupError> {
        match config.has_data_in_state_folder() {
            true => Ok(real(&config.data())),
            false => new_data_folder(&config.folder),
        }
    }

    /// Moves `config`'s data to the absolute path `to`. It is refused while a gate is running, and no gate can
    /// start until this is dropped.
    pub async fn start(config: &Config, to: &Path) -> Result<Self, SetupError> {
        let (mut place, config, to) = (config.place().await?, config.clone(), to.to_owned());
        blocking(move || {
            let from = config.written_data();
            place.folder = real(&place.folder);
            refuse_named_contents(&config, &place.folder)?;
            let relocation = Relocation::start(&place, &real(&to)).map_err(SetupError::new)?;
            Ok::<_, SetupError>(Self { from, old: place.folder, to, relocation })
        })
        .await
    }

    /// Has `config`'s accepted copy follow the data, with a `text` that names the new place.
    pub fn accept(&self, config: &Config, text: String) -> Result<(), SetupError> {
        config.accept_data(&self.to, text)
    }

    /// Removes the old path, once the configuration names the new one.
    pub async fn finish(self) -> Result<(), SetupError> {
        let Self { from, old, to, relocation } = self;
        blocking(move || {
            if from.is_symlink() && !to.starts_with(&from) {
                let failure = |why| format!("the link {} cannot be removed: {why}", from.display());
                fs::remove_file(&from).map_err(failure)?;
            }
            relocation.finish().map_err(|why| why.to_string())?;
            let _ = keep_out_of_git(&to);
            for gone in [from, old].iter().filter(|it| !it.exists()) {
                // A service's user may have no state folder, and the move is done all the same.
                let _ = note_move(gone, &to);
            }
            Ok::<_, String>(())
        })
        .await
    }
}

/// What the file names by a path of its own would not be found again after the move.
fn refuse_named_contents(config: &Config, data: &Path) -> Result<(), SetupError> {
    let own = config.own_folders();
    let inputs = config.inputs()?.into_iter().filter(|it| !own.contains(&it.path));
    let mut named = inputs.map(|it| (it.path, it.role)).chain(config.written_workspaces());
    let Some((path, role)) = named.find(|(path, _)| real(path).starts_with(data)) else {
        return Ok(());
    };
    Err(SetupError::new(format!(
        "the data folder holds {}, which is {role}; move that out of it first",
        path.display()
    )))
}
