//! From a sandbox's copy back to the workspace.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::text::clip;
use rustix::fs::{self, AtFlags, FlockOperation, Gid, Mode, OFlags, Uid};
use serde::{Deserialize, Serialize};
use similar::TextDiff;

use crate::folder::{self, Folder, Item, MAX_DEPTH, UNFINISHED};
use crate::path::{Flaw, relative};
use crate::workspace::{Quota, Workspace};

/// The most files of one call, and the most folders that it looks into for them.
const MAX_FILES: usize = 1000;
const MAX_WALKED: usize = 10 * MAX_FILES;

/// The most bytes of a path.
const MAX_PATH: usize = 1024;

/// The largest file that has a diff, and the most that all diffs come to.
const MAX_DIFFED: u64 = 1 << 20;
const MAX_DIFFS: usize = 512 << 10;

/// After this long on one file, a longer diff will do.
const DIFF_PATIENCE: Duration = Duration::from_millis(50);

/// How long publishing waits for another that holds the workspace, in steps of this.
const LOCK_STEP: Duration = Duration::from_millis(20);
const LOCK_STEPS: usize = 1500;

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
    status: Status,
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
enum Status {
    Added,
    Modified,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Failure {
    path: String,
    error_code: Flaw,
}

impl Failure {
    fn new(path: &str, error_code: Flaw) -> Self {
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

/// A sandbox's files, and the workspace that they came from.
pub(crate) struct Publisher<'s> {
    pub(crate) copy: &'s Folder,
    pub(crate) workspace: &'s Workspace,
    pub(crate) baseline: &'s mut Baseline,
}

impl Publisher<'_> {
    pub(crate) fn changes(&self, paths: &[String], with_diffs: bool) -> Result<Changes, Error> {
        let (top, mut changes) = (self.workspace.open()?, Changes::default());
        let (mut room, mut diff_room) =
            (self.workspace.quota.bytes, if with_diffs { MAX_DIFFS } else { 0 });
        for item in self.expand(paths, &mut changes.failed) {
            let path = item.path.to_string_lossy().into_owned();
            // Hashing is bounded too: a sparse file costs the sandbox nothing.
            let compared =
                room.checked_sub(item.bytes()).ok_or(Flaw::QuotaExceeded).and_then(|left| {
                    room = left;
                    self.compare(&top, &item, &mut diff_room)
                });
            match compared {
                Ok(Some(change)) => changes.files.push(change),
                Ok(None) => changes.skipped.push(path),
                Err(error_code) => changes.failed.push(Failure::new(&path, error_code)),
            }
        }
        Ok(changes)
    }

    /// Refuses `changes` unless every file still has those contents.
    pub(crate) fn verify(&self, changes: &Changes) -> Result<(), Error> {
        let is_same = |change: &&Change| {
            let file = self.copy.file(change.path.as_ref()).ok();
            file.and_then(|file| folder::copy(file.take(change.bytes + 1), io::sink()).ok())
                .is_some_and(|(digest, _)| digest == change.sha256)
        };
        changes.files.iter().find(|change| !is_same(change)).map_or(
            Ok(()),
            |Change { path, .. }| {
                let message =
                    format!("`{}` has changed since its publishing was asked for", clip(path, 200));
                Err(with_hint(
                    Code::InvalidApproval,
                    message,
                    "Nothing was published. Publish it again, as it is now.",
                ))
            },
        )
    }

    pub(crate) fn publish(&mut self, changes: Changes) -> Result<Published, Error> {
        let top = self.workspace.open()?;
        let is_locked = (0..LOCK_STEPS).any(|_| {
            let is_free = fs::flock(&top, FlockOperation::NonBlockingLockExclusive)
                != Err(rustix::io::Errno::WOULDBLOCK);
            if !is_free {
                std::thread::sleep(LOCK_STEP);
            }
            is_free
        });
        if !is_locked {
            return Err(with_hint(
                Code::Unavailable,
                "another call is publishing to the workspace",
                "Nothing was published. Try again.",
            ));
        }
        let mut used = self.workspace.usage(&top);
        Ok(changes.tally(|change| self.replace(&top, change, &mut used)))
    }

    /// The files that `paths` stand for, each once.
    fn expand(&self, paths: &[String], failed: &mut Vec<Failure>) -> Vec<Item> {
        let (mut seen, mut items) = (BTreeSet::new(), Vec::new());
        for written in paths {
            let found =
                relative(written).and_then(|path| self.copy.item(&path)).and_then(|start| {
                    let all: Vec<_> = match start.kind().is_dir() {
                        true => self.copy.walk(&start.path).take(MAX_WALKED + 1).collect(),
                        false => vec![Ok(start)],
                    };
                    let is_whole = all.len() <= MAX_WALKED;
                    let all: Vec<_> = all
                        .into_iter()
                        .filter(|it| !it.as_ref().is_ok_and(|it| it.kind().is_dir()))
                        .collect();
                    if is_whole && seen.len() + all.len() <= MAX_FILES {
                        Ok(all)
                    } else {
                        Err(Flaw::TooManyFiles)
                    }
                });
            for found in found.unwrap_or_else(|flaw| vec![Err((written.into(), flaw))]) {
                match found {
                    Ok(item) => items.extend(seen.insert(item.path.clone()).then_some(item)),
                    Err((path, error_code)) if seen.insert(path.clone()) => {
                        failed.push(Failure::new(&path.to_string_lossy(), error_code));
                    }
                    Err(_) => {}
                }
            }
        }
        items
    }

    /// None if the workspace has the same.
    fn compare(
        &self,
        top: &Folder,
        item: &Item,
        diff_room: &mut usize,
    ) -> Result<Option<Change>, Flaw> {
        let path = item
            .path
            .to_str()
            .filter(|_| item.path.iter().all(|name| name != UNFINISHED))
            .ok_or(Flaw::NotAFile)?;
        if path.len() > MAX_PATH || item.path.iter().count() > MAX_DEPTH {
            return Err(Flaw::PathTooLong);
        }

        // The diff and the digest are of one reading, so that what is shown is what is covered.
        let (mut contents, file) = (Vec::new(), self.copy.file(&item.path)?.take(item.bytes()));
        let is_diffed = *diff_room > 0 && item.bytes() <= MAX_DIFFED;
        let (sha256, bytes) = if is_diffed {
            folder::copy(file, &mut contents)
        } else {
            folder::copy(file, io::sink())
        }?;
        let (current, is_executable) = (top.digest(&item.path)?, item.mode().contains(Mode::XUSR));
        if current.as_ref() == Some(&sha256)
            && top.item(&item.path)?.mode().contains(Mode::XUSR) == is_executable
        {
            return Ok(None);
        }
        if current.as_ref() != self.baseline.get(&item.path) {
            return Err(Flaw::Conflict);
        }
        let mut diff = || {
            let new =
                str::from_utf8(&contents).ok().filter(|text| is_diffed && !text.contains('\0'))?;
            let old = if current.is_some() {
                folder::text(top.file(&item.path).ok()?, MAX_DIFFED)?
            } else {
                String::new()
            };
            let diff = unified_diff(&old, new);
            *diff_room = diff_room.checked_sub(diff.iter().map(|line| line.len() + 1).sum())?;
            Some(diff)
        };
        let status = if current.is_some() { Status::Modified } else { Status::Added };
        let diff = diff();
        Ok(Some(Change {
            path: path.to_owned(),
            status,
            bytes,
            sha256,
            replaces: current,
            is_executable,
            diff,
        }))
    }

    fn replace(&mut self, top: &Folder, change: &Change, used: &mut Quota) -> Result<(), Flaw> {
        let path = Path::new(&change.path);
        let old = top.item(path).ok();
        let missing = path.ancestors().take_while(|it| top.item(it).is_err()).count() as u64;
        let bytes = used.bytes.saturating_sub(old.as_ref().map_or(0, Item::bytes)) + change.bytes;
        let after = Quota { bytes, files: used.files + missing };
        if !self.workspace.quota.covers(after) {
            return Err(Flaw::QuotaExceeded);
        }
        let folder = make_folders(top, path.parent().unwrap_or(path))?;
        let name = path.file_name().ok_or(Flaw::NotAFile)?;

        let _ = fs::unlinkat(&folder, UNFINISHED, AtFlags::empty());
        let write = || {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(fs::openat(&folder, UNFINISHED, flags, Mode::RUSR | Mode::WUSR)?);
            if folder::copy(self.copy.file(path)?.take(change.bytes + 1), &file)?.0 != change.sha256
            {
                return Err(Flaw::Changed);
            }
            let owner = old.as_ref().map_or_else(|| fs::fstat(&folder), |old| Ok(old.stat))?;
            give(&file, &owner);
            fs::fchmod(&file, mode(old.as_ref().map(Item::mode), change.is_executable))?;
            file.sync_all()?;
            // As late as can be, since a person's editor takes no lock.
            let current = top.digest(path)?;
            if ![Some(&change.sha256), change.replaces.as_ref()].contains(&current.as_ref()) {
                return Err(Flaw::Conflict);
            }
            Ok(fs::renameat(&folder, UNFINISHED, &folder, name)?)
        };
        write().inspect_err(|_| {
            fs::unlinkat(&folder, UNFINISHED, AtFlags::empty()).unwrap_or_default()
        })?;
        let _ = fs::fsync(&folder);
        self.baseline.insert(path.to_owned(), change.sha256.clone());
        *used = after;
        Ok(())
    }
}

impl Changes {
    /// The same without its diffs, which are the agent's text.
    #[must_use]
    pub fn outline(mut self) -> Self {
        self.files.iter_mut().for_each(|change| change.diff = None);
        self
    }

    /// What they would put where.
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

            if is_there { Ok(()) } else { Err(Flaw::Interrupted) }
        }))
    }

    fn tally(self, mut each: impl FnMut(&Change) -> Result<(), Flaw>) -> Published {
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

/// Only a line feed ends a line. Otherwise added text could pass for the end of an unchanged one.
fn unified_diff(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let (diff, mut lines) =
        (TextDiff::configure().timeout(DIFF_PATIENCE).diff_slices(&old, &new), Vec::new());
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let whole = change.value().strip_suffix('\n');
            lines.push(format!("{}{}", change.tag(), whole.unwrap_or(change.value())));
            lines.extend(whole.is_none().then(|| "\\ No newline at end of file".to_owned()));
        }
    }
    lines
}

fn make_folders(top: &Folder, path: &Path) -> Result<Folder, Flaw> {
    let mut folder = top.folder(Path::new(""))?;
    for name in path {
        let is_new = fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755)).is_ok();
        let inner = folder.folder(name.as_ref())?;
        if is_new {
            give(&inner, &fs::fstat(&folder)?);
            fs::fsync(&folder)?;
        }
        folder = inner;
    }
    Ok(folder)
}

/// Only root can, and only root needs to: its files would otherwise be closed to the workspace's owner.
fn give(file: impl std::os::fd::AsFd, like: &fs::Stat) {
    let _ = fs::fchown(file, Some(Uid::from_raw(like.st_uid)), Some(Gid::from_raw(like.st_gid)));
}

/// Of a sandbox's permissions, only whether a file is executable passes.
fn mode(old: Option<Mode>, is_executable: bool) -> Mode {
    let plain = old.map_or(0o644, Mode::as_raw_mode) & 0o666;
    Mode::from_raw_mode(if is_executable { plain | (plain & 0o444) >> 2 } else { plain })
}

#[cfg(test)]
mod tests {
    use std::fs::{read_to_string, write};
    use std::os::unix::fs::symlink;

    use serde_json::json;

    use super::*;

    #[test]
    fn what_changes_between_comparing_and_publishing_fails_alone() {
        let [inside, lasting, outside] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        std::fs::create_dir(inside.path().join("sub")).unwrap();
        let paths = ["kept", "edited", "raced", "sub/file"].map(str::to_owned);
        paths.iter().for_each(|path| write(inside.path().join(path), "shown").unwrap());
        let workspace =
            Workspace { path: lasting.path().into(), quota: Quota { bytes: 1000, files: 10 } };
        let (copy, baseline) = (&Folder::open(inside.path()).unwrap(), &mut Baseline::new());
        let mut publisher = Publisher { copy, workspace: &workspace, baseline };
        let changes = publisher.changes(&paths, true).unwrap();

        write(inside.path().join("edited"), "shown, and more").unwrap();
        write(lasting.path().join("raced"), "a person's").unwrap();
        symlink(outside.path(), lasting.path().join("sub")).unwrap();
        assert_eq!(publisher.verify(&changes).unwrap_err().code, Code::InvalidApproval);
        let published = publisher.publish(changes).unwrap();

        let codes: Vec<_> = published.failed.iter().map(|it| it.error_code).collect();
        assert_eq!(codes, [Flaw::Changed, Flaw::Conflict, Flaw::Symlink]);
        assert_eq!(json!(published.files), json!(["kept"]));
        assert_eq!(read_to_string(lasting.path().join("raced")).unwrap(), "a person's");
        assert_eq!([&lasting, &outside].map(|it| it.path().read_dir().unwrap().count()), [3, 0]);
    }

    #[test]
    fn added_text_never_passes_for_the_end_of_an_unchanged_line() {
        let diff = unified_diff("kept\r", "kept\rnew\n");
        assert_eq!(diff[1..], ["-kept\r", "\\ No newline at end of file", "+kept\rnew"]);
    }
}
