//! The accepted copies on disk.
//!
//! Each guarded file has a folder under `accepted`, with its record and its documents. A record is found by the
//! file's path alone, so nothing that is done to the file can hide it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use effectgate_core::digest::{Digest, Hasher};
use effectgate_store::make_private_folder;
use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::documents::Document;
use super::{claim, files};
use crate::config::inputs::Project;
use crate::config::{SetupError, real, state_folder};

/// The folder of all accepted copies, in a state folder.
pub(super) const ACCEPTED: &str = "accepted";

const RECORD: &str = "record.json";

/// The version of an entry, of where it lies, and of the digests in it.
const VERSION: u64 = 1;

/// The most references from one name of a file to another that are followed.
const MAX_ALIASES: usize = 8;

/// What a person has accepted.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Record {
    /// The file's [`identity`].
    pub(super) file: PathBuf,
    /// What tells the file's folder after a move.
    pub(super) folder_id: Option<String>,
    pub(super) text: String,
    /// The data folder, without links.
    pub(super) data: PathBuf,
    pub(super) documents: Vec<Document>,
    /// The fingerprints of the code in the project, by its paths from there.
    pub(super) code: BTreeMap<String, Digest>,
    /// The path by which the record was found, and at which the draft is.
    #[serde(skip)]
    pub(super) named: PathBuf,
}

/// What is kept for one path.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Accepted(Record),
    /// The path led through a link to this file, when that was accepted.
    Alias(PathBuf),
    /// The path is a folder in which `exec` has let an agent write.
    Exposed {
        folder: PathBuf,
        folder_id: Option<String>,
    },
}

/// Why a record cannot be used.
pub(super) struct Unreadable {
    pub(super) error: SetupError,
    /// A later release wrote the record, so it must not be replaced as a damaged one is.
    pub(super) is_later: bool,
}

impl Entry {
    /// The entry in `folder`, which is the one for the path `name`.
    pub(super) fn read(folder: &Path, name: &Path) -> Result<Option<Self>, Unreadable> {
        let fault = |is_later, what: String| {
            let message =
                format!("{}: its accepted copy in {} {what}", name.display(), folder.display());
            Unreadable { error: SetupError::new(message), is_later }
        };
        let damaged = |why: &dyn Display| {
            fault(
                false,
                format!(
                    "cannot be read: {why}; `effectgate activate` shows the file, and makes a new copy"
                ),
            )
        };
        use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        let bytes = match fs::read(folder.join(RECORD)) {
            // With no state folder, or another user's, this user has accepted nothing.
            Err(why) if matches!(why.kind(), NotFound | NotADirectory | PermissionDenied) => {
                return Ok(None);
            }
            bytes => bytes.map_err(|why| damaged(&why))?,
        };
        let mut fields: Map<_, _> = serde_json::from_slice(&bytes).map_err(|why| damaged(&why))?;
        match fields.remove("version").and_then(|it| it.as_u64()) {
            Some(VERSION) => {
                serde_json::from_value(fields.into()).map(Some).map_err(|why| damaged(&why))
            }
            Some(later) if later > VERSION => Err(fault(
                true,
                format!(
                    "has version {later}, and this release reads only version {VERSION}; upgrade Effectgate"
                ),
            )),
            _ => Err(damaged(&"it has no version")),
        }
    }

    /// Makes this the entry for the absolute path `name`.
    pub(super) fn write(&self, name: &Path) -> Result<(), SetupError> {
        let folder = folder_of(name)?;
        let written = self.bytes().and_then(|it| files::write(&folder, RECORD, &it));
        written.map_err(|why| unwritable(&folder, &why))
    }

    fn bytes(&self) -> io::Result<Vec<u8>> {
        let mut fields = serde_json::to_value(self)?;
        fields["version"] = VERSION.into();
        Ok(serde_json::to_vec(&fields)?)
    }
}

impl Record {
    /// The record for the file at `path`, with the name of the file under which it is kept.
    pub(super) fn find(path: &Path) -> Result<Option<(PathBuf, Self)>, Unreadable> {
        for name in names(path).into_iter().chain(path.canonicalize()) {
            if let Some(record) = Self::of(&name)? {
                return Ok(Some((name, record)));
            }
        }
        Ok(None)
    }

    /// The record that is kept under exactly this absolute path.
    pub(super) fn of(name: &Path) -> Result<Option<Self>, Unreadable> {
        let mut name = name.to_owned();
        for _ in 0..MAX_ALIASES {
            let Ok(folder) = folder_of(&name) else { break };
            match Entry::read(&folder, &name)? {
                Some(Entry::Accepted(record)) => return Ok(Some(record)),
                Some(Entry::Alias(other)) => name = other,
                Some(Entry::Exposed { .. }) | None => break,
            }
        }
        Ok(None)
    }

    pub(super) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    pub(super) fn project(&self) -> Project {
        Project::new(self.folder(), &self.data)
    }

    /// The accepted contents of a document.
    pub(super) fn contents(&self, digest: Digest) -> Result<Vec<u8>, String> {
        let folder = folder_of(&self.file).map_err(|why| why.to_string())?;
        fs::read(folder.join(file_name(digest))).map_err(|why| {
            format!(
                "its accepted copy cannot be read: {why}; `effectgate activate` makes a new one"
            )
        })
    }

    /// Makes this the record for its file, also under `aliases`, with the `contents` of its documents.
    pub(super) fn write<'b>(
        &self,
        aliases: &[PathBuf],
        contents: impl Iterator<Item = (Digest, &'b [u8])>,
    ) -> Result<(), SetupError> {
        let folder = folder_of(&self.file)?;
        let unwritable = |why: io::Error| unwritable(&folder, &why);
        let lock = make_private_folder(&folder).and_then(|()| File::open(&folder));
        let _lock = lock.and_then(|it| it.lock().map(|()| it)).map_err(unwritable)?;
        let earlier = Self::of(&self.file).ok().flatten();

        // Whatever can fail comes before the record takes its place.
        let entry = Entry::Accepted(self.clone()).bytes();
        let staged = entry.and_then(|it| files::stage(&folder, &it)).map_err(unwritable)?;
        for (digest, bytes) in contents {
            let name = file_name(digest);
            if !fs::read(folder.join(&name)).is_ok_and(|kept| kept == bytes) {
                files::write(&folder, &name, bytes).map_err(unwritable)?;
            }
        }
        claim::make(&self.data, &self.file)?;
        staged.persist(folder.join(RECORD)).map_err(|why| unwritable(why.error))?;
        for alias in aliases.iter().filter(|alias| **alias != self.file) {
            Entry::Alias(self.file.clone()).write(alias)?;
        }

        // A process that has just read the earlier record still needs that one's documents.
        let documents = earlier.iter().chain([self]).flat_map(|record| &record.documents);
        let needed = documents.filter_map(|it| it.digest().map(file_name)).chain([RECORD.into()]);
        let needed: HashSet<_> = needed.map(|name| folder.join(name)).collect();
        let all = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        all.filter(|path| !needed.contains(path)).for_each(|path| drop(fs::remove_file(path)));
        Ok(())
    }
}

/// The one name of the file at the absolute `path`: its folder has no links, though the file may be one.
pub(super) fn identity(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => real(folder).join(name),
        _ => real(path),
    }
}

/// The absolute paths that lead to the file at `path`, from the one with no link resolved to its [`identity`].
/// Any folder on the way may have been swapped for a link since the file was accepted.
pub(super) fn names(path: &Path) -> Vec<PathBuf> {
    let Ok(absolute) = std::path::absolute(path) else { return Vec::new() };
    // Only the shell knows through which links it came to the current folder.
    let is_here = |pwd: &PathBuf| std::env::current_dir().is_ok_and(|here| real(pwd) == here);
    let pwd = std::env::var_os("PWD").map(PathBuf::from).filter(|it| it.is_absolute());
    let written = pwd.filter(is_here).map_or(absolute, |pwd| pwd.join(path));

    let resolved_to = |folder: &Path| {
        let rest = written.strip_prefix(folder).ok()?;
        let climbs = rest.iter().any(|name| name == "..");
        (!climbs).then(|| real(folder).join(rest).components().collect())
    };
    let mut names: Vec<PathBuf> = written.ancestors().skip(1).filter_map(resolved_to).collect();
    names.reverse();
    names.dedup();
    names
}

/// Where the record for the file with this absolute path is. A person can tell it by the project's name.
fn folder_of(file: &Path) -> Result<PathBuf, SetupError> {
    let digest = Hasher::new("path").bytes(file.as_os_str().as_bytes()).finish();
    let project = file.parent().and_then(Path::file_name).and_then(OsStr::to_str);
    let is_plain = |it: &char| it.is_ascii_alphanumeric() || "-_".contains(*it);
    let project: String = project.unwrap_or_default().chars().filter(is_plain).take(40).collect();
    let name = format!("{project}-{}", hex::encode(&digest.as_bytes()[..16]));
    Ok(state_folder()?.join(ACCEPTED).join(name))
}

fn file_name(digest: Digest) -> String {
    hex::encode(digest.as_bytes())
}

fn unwritable(folder: &Path, why: &io::Error) -> SetupError {
    SetupError::new(format!(
        "the accepted copy cannot be written to {}: {why}; run this outside any sandbox, as the gate's user",
        folder.display()
    ))
}
