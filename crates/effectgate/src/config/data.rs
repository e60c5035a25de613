//! Where the data folder is.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use effectgate_core::digest::Hasher;
use effectgate_core::secret::Secret;

use super::{Config, SetupError, blocking, make_in_state_folder, real, state_folder};

/// The data folder of a file that names none, from the file's folder.
pub(crate) const DEFAULT_DATA: &str = ".effectgate";

/// How much of a project's name its data folder's has, in characters.
const MAX_NAME: usize = 40;

impl Config {
    /// The data folder.
    pub(crate) fn data(&self) -> PathBuf {
        self.accepted_data().map_or_else(|| self.written_data(), Path::to_owned)
    }

    /// The data folder as the file names it.
    pub(crate) fn written_data(&self) -> PathBuf {
        self.path_of(self.file.data.as_deref().unwrap_or(DEFAULT_DATA.as_ref()))
    }

    /// The secrets that people have set in `tenant`'s vault. It neither makes nor changes a database.
    pub(crate) async fn stored_secrets(
        &self,
        tenant: &str,
    ) -> Result<BTreeMap<String, Secret>, SetupError> {
        let (place, tenant) = (self.place().await?, tenant.to_owned());
        blocking(move || effectgate_store::peek_at_secrets(&place, &tenant)).await
    }

    /// The data folder, and the folders in it from which the gate loads files.
    pub(crate) fn own_folders(&self) -> [PathBuf; 3] {
        ["", "descriptions", "sandboxes"].map(|folder| self.data().join(folder))
    }

    /// Whether the data lies in the configuration's folder, from which `move-data` would take it.
    #[doc(hidden)]
    pub fn has_data_in_project(&self) -> bool {
        real(&self.data()).starts_with(real(&self.folder)) && !self.has_data_in_state_folder()
    }

    /// This gate's own place in the folder `kind` of the user's state folder. It makes that folder.
    pub(crate) fn in_state_folder(&self, kind: &str) -> Result<PathBuf, SetupError> {
        let folder = make_in_state_folder(kind.as_ref())?;
        let gate = Hasher::new("gate").bytes(real(&self.data()).as_os_str().as_encoded_bytes());
        Ok(folder.join(hex::encode(&gate.finish().as_bytes()[..8])))
    }

    pub(crate) fn has_data_in_state_folder(&self) -> bool {
        state_folder().is_ok_and(|state| real(&self.data()).starts_with(real(&state)))
    }
}

/// A place in the user's state folder for the data of the configuration in the folder `project`. It is another
/// each time, so that a new configuration never inherits an old one's calls or secrets.
pub fn new_data_folder(project: &Path) -> Result<PathBuf, SetupError> {
    new_folder("data", &real(project).file_name().unwrap_or_default().to_string_lossy())
}

/// A place in the user's state folder in which the MCP server of the source `name` can work.
pub fn new_server_folder(name: &str) -> Result<PathBuf, SetupError> {
    new_folder("servers", name)
}

fn new_folder(kind: &str, name: &str) -> Result<PathBuf, SetupError> {
    let words = name.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = words.flat_map(|word| word.chars().chain(['-'])).take(MAX_NAME).collect();
    let number = getrandom::u32().map_err(SetupError::new)?;
    Ok(state_folder()?.join(kind).join(format!("{name}{number:08x}")))
}

/// The value of `data` for `folder`. It starts with `~/` where it can, so that it serves each user of a shared file.
pub fn data_setting(folder: &Path) -> Result<String, SetupError> {
    let home = env::home_dir().filter(|home| home.parent().is_some());
    let in_home = home.and_then(|home| Some(Path::new("~").join(folder.strip_prefix(home).ok()?)));
    let path = in_home.as_deref().unwrap_or(folder);
    let not_text =
        || SetupError::new(format!("{} is not UTF-8; name another folder", path.display()));
    path.to_str().map(str::to_owned).ok_or_else(not_text)
}
