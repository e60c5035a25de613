//! The folders in which an agent may have written a configuration.
//!
//! A file with no record is read as it stands. So an agent could plant one in a subfolder, or wait for the project
//! to be moved away from its record. Every file in a guarded folder therefore has to be accepted.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use effectgate_core::text::visible;

use super::record::{self, ACCEPTED, Entry, Record};
use crate::config::state::usual_state_folder;
use crate::config::{Config, SetupError, real, state_folder};

/// A folder that has a guarded file, or that `exec` has exposed.
pub(super) struct GuardedFolder {
    /// Where the folder is now.
    folder: PathBuf,
    /// The record of the folder's guarded file.
    record: Option<Record>,
    /// The folder is known only to processes that have no `XDG_STATE_HOME`, and this one has.
    is_foreign: bool,
}

/// Notes that an agent can write in `folder`, so that no configuration there counts until it is accepted. It blocks.
pub fn note_exposed(folder: &Path) -> Result<(), SetupError> {
    let folder = real(folder);
    if GuardedFolder::among(folder.ancestors()).iter().any(|it| !it.is_foreign) {
        return Ok(());
    }
    let named = folder.to_string_lossy().into_owned().into();
    // As for a file in the folder, so that the entry has the folder's name.
    Entry::Exposed { folder: named, folder_id: id_of(&folder) }.write(&folder.join("*"))
}

impl Config {
    /// Refuses the unguarded file at `path` if it lies in a guarded folder.
    pub(in crate::config) fn check_folder(&self, path: &Path) -> Result<(), SetupError> {
        let all = GuardedFolder::around(path);
        let file = self.file_path().map(|it| record::identity(&it)).unwrap_or_default();
        let Some(found) = all.iter().find(|it| it.record_of(&file).is_some()).or(all.first())
        else {
            return Ok(());
        };
        let shown = |path: &Path| visible(&path.to_string_lossy()).into_owned();
        Err(self.fault(match found.record_of(&file) {
            Some(_) if found.is_foreign => "it is guarded, but its accepted copy is in the state folder of processes that have no XDG_STATE_HOME; unset that, or accept the file with `effectgate activate`".into(),
            Some(record) => format!(
                "it was accepted as {}, and the project has moved; `effectgate activate` shows how the file differs",
                shown(&record.file)
            ),
            None => format!(
                "it lies in {}, where an agent may have written it, and has not been accepted; `effectgate activate` shows the file",
                shown(&found.folder)
            ),
        }))
    }
}

impl GuardedFolder {
    /// The guarded folders that hold the file at `path`, or a link on the way to it.
    pub(super) fn around(path: &Path) -> Vec<Self> {
        let names: Vec<_> = record::names(path).into_iter().chain(path.canonicalize()).collect();
        Self::among(names.iter().flat_map(|name| name.ancestors().skip(1)))
    }

    /// The latest record that `file` had before its folder was moved.
    pub(super) fn record_before_move(file: &Path) -> Option<Record> {
        let all = Self::among(file.parent().into_iter());
        all.iter().filter(|it| !it.is_foreign).find_map(|it| it.record_of(file)).cloned()
    }

    fn record_of(&self, file: &Path) -> Option<&Record> {
        let is_its =
            |it: &&Record| it.file.file_name().is_some_and(|it| self.folder.join(it) == file);
        self.record.as_ref().filter(is_its)
    }

    /// Those of `folders` that are guarded, once for each of their entries, and the latest first.
    fn among<'p>(folders: impl Iterator<Item = &'p Path>) -> Vec<Self> {
        let folders: Vec<_> = folders.map(|it| (it, id_of(it))).collect();
        let own = state_folder().ok();
        let usual = usual_state_folder().filter(|it| Some(it) != own.as_ref());
        let entries = own.iter().flat_map(|it| entries_in(it)).map(|it| (it, false));
        let entries =
            entries.chain(usual.iter().flat_map(|it| entries_in(it)).map(|it| (it, true)));
        let guarded = |(entry, is_foreign)| {
            let (path, id, record) = match entry {
                Entry::Accepted(it) => (it.folder().to_owned(), it.folder_id.clone(), Some(it)),
                Entry::Exposed { folder, folder_id } => (folder, folder_id, None),
                Entry::Alias(_) => return None,
            };
            let (folder, _) =
                folders.iter().find(|it| it.0 == path || (id.is_some() && it.1 == id))?;
            Some(Self { folder: real(folder), record, is_foreign })
        };
        entries.filter_map(guarded).collect()
    }
}

/// What stays the same when `folder` is renamed. The time of birth tells it from a later folder with its inode.
pub(super) fn id_of(folder: &Path) -> Option<String> {
    let found = folder.metadata().ok()?;
    let born = found.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    Some(format!("{} {} {}", found.dev(), found.ino(), born.unwrap_or_default().as_nanos()))
}

/// The readable entries in the folder `state`, the latest first.
fn entries_in(state: &Path) -> impl Iterator<Item = Entry> + use<> {
    let listed = state.join(ACCEPTED).read_dir().into_iter().flatten().flatten();
    let mut folders: Vec<_> = listed.map(|it| it.path()).collect();
    folders.sort_by_cached_key(|it| Reverse(it.metadata().and_then(|it| it.modified()).ok()));
    folders.into_iter().filter_map(|it| Entry::read(&it, &it).ok().flatten())
}
