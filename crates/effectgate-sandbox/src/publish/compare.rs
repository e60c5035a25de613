//! Finding what publishing some paths would do. It changes nothing.

use std::collections::BTreeSet;
use std::io::{self, Read};

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::text::{clip, unified_diff};
use rustix::fs::Mode;

use super::{Change, Changes, Failure, Kind, MAX_PATH, Publisher};
use crate::folder::{self, Folder, Item, MAX_DEPTH, UNFINISHED};
use crate::path::{PathError, relative};

/// The most files of one call, and the most folders that it looks into for them.
const MAX_FILES: usize = 1000;
const MAX_WALKED: usize = 10 * MAX_FILES;

/// The largest file that has a diff, and the most that all diffs come to.
const MAX_DIFFED: u64 = 1 << 20;
const MAX_DIFFS: usize = 512 << 10;

impl Publisher<'_> {
    pub(crate) fn changes(&self, paths: &[String], with_diffs: bool) -> Result<Changes, Error> {
        let (top, mut changes) = (self.workspace.open()?, Changes::default());
        let (mut room, mut diff_room) =
            (self.workspace.quota.bytes, if with_diffs { MAX_DIFFS } else { 0 });
        let items = self.expand(paths, &mut changes.failed);
        for item in &items {
            let path = item.path.to_string_lossy().into_owned();
            // Hashing is bounded too: a sparse file costs the sandbox nothing.
            let compared =
                room.checked_sub(item.bytes()).ok_or(PathError::QuotaExceeded).and_then(|left| {
                    room = left;
                    self.compare(&top, item, &mut diff_room)
                });
            match compared {
                Ok(Some(change)) => changes.files.push(change),
                Ok(None) => changes.skipped.push(path),
                Err(error_code) => changes.failed.push(Failure::new(&path, error_code)),
            }
        }
        self.fail_lost(paths, &items, &mut changes);
        Ok(changes)
    }

    /// Refuses `changes` unless every file still has those contents.
    pub(crate) fn verify(&self, changes: &Changes) -> Result<(), Error> {
        let is_same = |change: &&Change| {
            let file = self.copy.file(change.path.as_ref()).ok();
            file.and_then(|file| folder::copy(file.take(change.bytes + 1), io::sink()).ok())
                .is_some_and(|(digest, _)| digest == change.sha256)
        };
        let Some(Change { path, .. }) = changes.files.iter().find(|it| !is_same(it)) else {
            return Ok(());
        };
        let message =
            format!("`{}` has changed since its publishing was asked for", clip(path, 200));
        let hint = "Nothing was published. Publish it again, as it is now.";
        Err(with_hint(Code::InvalidApproval, message, hint))
    }

    /// The files that `paths` stand for, each once.
    fn expand(&self, paths: &[String], failed: &mut Vec<Failure>) -> Vec<Item> {
        let (mut seen, mut items) = (BTreeSet::new(), Vec::new());
        for written in paths {
            let found = relative(written).and_then(|path| self.copy.item(&path));
            let found = found.and_then(|start| {
                let mut all: Vec<_> = match start.kind().is_dir() {
                    true => self.copy.walk(&start.path).take(MAX_WALKED + 1).collect(),
                    false => vec![Ok(start)],
                };
                let is_whole = all.len() <= MAX_WALKED;
                all.retain(|it| !it.as_ref().is_ok_and(|it| it.kind().is_dir()));
                let fits = is_whole && seen.len() + all.len() <= MAX_FILES;
                if fits { Ok(all) } else { Err(PathError::TooManyFiles) }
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

    /// The change that publishing `item` would make; none if the workspace has the same file.
    pub(super) fn compare(
        &self,
        top: &Folder,
        item: &Item,
        diff_room: &mut usize,
    ) -> Result<Option<Change>, PathError> {
        let is_reserved = item.path.iter().any(|name| name == UNFINISHED);
        let path = item.path.to_str().filter(|_| !is_reserved).ok_or(PathError::NotAFile)?;
        if path.len() > MAX_PATH || item.path.iter().count() > MAX_DEPTH {
            return Err(PathError::PathTooLong);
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
            return Err(PathError::Conflict);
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
        let status = if current.is_some() { Kind::Modified } else { Kind::Added };
        let (diff, path) = (diff(), path.to_owned());
        Ok(Some(Change { path, status, bytes, sha256, replaces: current, is_executable, diff }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn added_text_never_passes_for_the_end_of_an_unchanged_line() {
        let diff = unified_diff("kept\r", "kept\rnew\n");
        assert_eq!(diff[1..], ["-kept\r", "\\ No newline at end of file", "+kept\rnew"]);
    }
}
