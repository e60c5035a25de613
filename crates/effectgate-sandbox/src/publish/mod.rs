//! From a sandbox's copy back to the workspace.

mod compare;
mod lost;
mod replace;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use effectgate_core::error::Error;
use effectgate_core::text::clip;
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};

pub(crate) use self::lost::SandboxStart;
use crate::folder::Folder;
use crate::path::PathError;
use crate::workspace::Workspace;

/// The most bytes of a path.
const MAX_PATH: usize = 1024;

/// The digest that each file had in the workspace when the sandbox last copied or published it.
pub(crate) type Baseline = HashMap<PathBuf, String>;

/// What publishing some paths would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    files: Vec<Change>,
    skipped: Vec<String>,
    failed: Vec<Failure>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Change {
    path: String,
    status: Kind,
    bytes: u64,
    sha256: String,
    /// The digest of the workspace's file, which is part of what is approved.
    replaces: Option<String>,
    is_executable: bool,
    /// The lines of a unified diff; none if the file is not text, or is too large.
    diff: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Added,
    Modified,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Failure {
    path: String,
    error_code: PathError,
}

impl Failure {
    fn new(path: &str, error_code: PathError) -> Self {
        Self { path: clip(path, MAX_PATH).to_string(), error_code }
    }
}

/// What publishing has done.
#[derive(Debug, Serialize)]
pub struct Published {
    files: Vec<String>,
    skipped: Vec<String>,
    failed: Vec<Failure>,
    bytes: u64,
}

impl Published {
    /// Whether paths have failed and no file was written, so that the workspace is as it was.
    pub fn is_failure(&self) -> bool {
        self.files.is_empty() && !self.failed.is_empty()
    }
}

/// A sandbox's files, and the workspace that they came from.
pub(crate) struct Publisher<'s> {
    pub(crate) copy: &'s Folder,
    pub(crate) workspace: &'s Workspace,
    pub(crate) baseline: &'s mut Baseline,
    pub(crate) origin: &'s SandboxStart,
}

impl Changes {
    /// These changes without their diffs, which are the agent's text.
    #[must_use]
    pub fn outline(mut self) -> Self {
        self.files.iter_mut().for_each(|change| change.diff = None);
        self
    }

    /// Whether any file is left out for being the same in the workspace.
    pub fn skips_any(&self) -> bool {
        !self.skipped.is_empty()
    }

    /// Each changed file's path and digest, and whether the file is executable.
    pub fn contents(&self) -> impl Iterator<Item = (&str, &str, bool)> {
        self.files.iter().map(|it| (&*it.path, &*it.sha256, it.is_executable))
    }

    /// How far publishing these had got, by what `workspace` holds now. It blocks.
    pub fn observe(self, workspace: &Workspace) -> Result<Published, Error> {
        let top = workspace.open()?;
        Ok(self.tally(|change| {
            let path = Path::new(&change.path);
            let is_there = top.digest(path)?.as_ref() == Some(&change.sha256)
                && top.item(path)?.mode().contains(Mode::XUSR) == change.is_executable;

            if is_there { Ok(()) } else { Err(PathError::Interrupted) }
        }))
    }

    fn tally(self, mut each: impl FnMut(&Change) -> Result<(), PathError>) -> Published {
        let mut published =
            Published { files: Vec::new(), skipped: self.skipped, failed: self.failed, bytes: 0 };
        for change in self.files {
            match each(&change) {
                Ok(()) => {
                    published.bytes += change.bytes;
                    published.files.push(change.path);
                }
                Err(error_code) => published.failed.push(Failure { path: change.path, error_code }),
            }
        }
        published
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{read_to_string, write};
    use std::os::unix::fs::symlink;

    use effectgate_core::error::Code;
    use serde_json::json;

    use super::*;
    use crate::workspace::Quota;

    #[test]
    fn what_changes_between_comparing_and_publishing_fails_alone() {
        let [inside, lasting, outside] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        std::fs::create_dir(inside.path().join("sub")).unwrap();
        let paths = ["kept", "edited", "raced", "sub/file"].map(str::to_owned);
        paths.iter().for_each(|path| write(inside.path().join(path), "shown").unwrap());
        let workspace =
            Workspace { path: lasting.path().into(), quota: Quota { bytes: 1000, files: 10 } };
        let (copy, baseline) = (&Folder::open(inside.path()).unwrap(), &mut Baseline::new());
        let origin = &SandboxStart { copied_at: std::time::SystemTime::now(), lost: None };
        let mut publisher = Publisher { copy, workspace: &workspace, baseline, origin };
        let changes = publisher.changes(&paths, true).unwrap();

        write(inside.path().join("edited"), "shown, and more").unwrap();
        write(lasting.path().join("raced"), "a person's").unwrap();
        symlink(outside.path(), lasting.path().join("sub")).unwrap();
        assert_eq!(publisher.verify(&changes).unwrap_err().code, Code::InvalidApproval);
        let published = publisher.publish(changes).unwrap();

        let codes: Vec<_> = published.failed.iter().map(|it| it.error_code).collect();
        assert_eq!(codes, [PathError::Changed, PathError::Conflict, PathError::Symlink]);
        assert_eq!(json!(published.files), json!(["kept"]));
        assert_eq!(read_to_string(lasting.path().join("raced")).unwrap(), "a person's");
        assert_eq!([&lasting, &outside].map(|it| it.path().read_dir().unwrap().count()), [3, 0]);
    }
}
