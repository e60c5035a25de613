//! Work that goes with a sandbox, and what publishing says of it in the next one.
//!
//! A file whose edit was lost is the same in the new sandbox as in the workspace. To call that `skipped`
//! would tell the agent that the workspace has its edit.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::LostFiles;

use super::{Changes, Failure, Publisher};
use crate::folder::Item;
use crate::path::{PathError, relative};

/// The most paths that are remembered of a sandbox. With more, any file may have been lost.
const MAX_PATHS: usize = 1000;

/// How far behind the clock a file's times can be.
const CLOCK_TICK: Duration = Duration::from_millis(50);

/// How a sandbox began.
pub(crate) struct SandboxStart {
    /// When its copy of the workspace was complete.
    pub(crate) copied_at: SystemTime,
    /// What the sandbox before it had not published.
    pub(crate) lost: Option<LostFiles>,
}

impl Publisher<'_> {
    /// What would be lost if the sandbox ended now; none if the workspace has all its files.
    pub(crate) fn unpublished(&self) -> Option<LostFiles> {
        let Ok(top) = self.workspace.open() else { return Some(LostFiles::Unknown) };
        let since = self.origin.copied_at - CLOCK_TICK;
        let (mut paths, mut room) = (BTreeSet::new(), self.workspace.quota.bytes);
        for item in self.copy.walk(Path::new("")) {
            let Ok(item) = item else { return Some(LostFiles::Unknown) };
            let is_copy = self.baseline.contains_key(&item.path);
            if !item.kind().is_file() || (is_copy && !is_changed_after(&item, since)) {
                continue;
            }
            // Hashing is bounded: a sparse file costs the sandbox nothing.
            let left = room.checked_sub(item.bytes()).filter(|_| is_copy);
            room = left.unwrap_or(room);
            if left.is_none() || !matches!(self.compare(&top, &item, &mut 0), Ok(None)) {
                paths.extend(item.path.ancestors().map(digest));
            }
            if paths.len() > MAX_PATHS {
                return Some(LostFiles::Unknown);
            }
        }
        (!paths.is_empty()).then_some(LostFiles::Paths(paths))
    }

    /// Fails each path at which an earlier sandbox may have had work, and where this one has done nothing.
    /// `items` are the files that the named `paths` stand for.
    pub(super) fn fail_lost(&self, paths: &[String], items: &[Item], changes: &mut Changes) {
        let Some(lost) = &self.origin.lost else { return };
        let is_listed = |path: &Path| match lost {
            LostFiles::Paths(paths) => paths.contains(&digest(path)),
            LostFiles::Unknown => false,
        };
        let is_touched = |item: &Item| is_changed_after(item, self.origin.copied_at);
        let mut fail = |path: &Path| {
            let is_told = |it: &Failure| relative(&it.path).is_ok_and(|it| it.starts_with(path));
            if !changes.failed.iter().any(is_told) {
                changes.skipped.retain(|skipped| Path::new(skipped) != path);
                let name = if path.as_os_str().is_empty() { Path::new(".") } else { path };
                changes.failed.push(Failure::new(&name.to_string_lossy(), PathError::SandboxLost));
            }
        };
        let is_published =
            |path: &Path| changes.files.iter().any(|it| Path::new(&it.path).starts_with(path));
        for item in items.iter().filter(|it| is_listed(&it.path) && !is_touched(it)) {
            if !is_published(&item.path) {
                fail(&item.path);
            }
        }
        for path in paths.iter().filter_map(|written| relative(written).ok()) {
            let has_work = is_published(&path)
                || items.iter().any(|item| item.path.starts_with(&path) && is_touched(item));
            if !has_work && (*lost == LostFiles::Unknown || is_listed(&path)) {
                fail(&path);
            }
        }
    }
}

/// Paths are the agent's text, which is not stored unsealed.
fn digest(path: &Path) -> Digest {
    Hasher::new("path").bytes(path.as_os_str().as_bytes()).finish()
}

/// It goes by the time of the last change of any kind, which a command cannot set.
fn is_changed_after(item: &Item, time: SystemTime) -> bool {
    let seconds = u64::try_from(item.stat.st_ctime).unwrap_or_default();
    let nanoseconds = u32::try_from(item.stat.st_ctime_nsec).unwrap_or_default();
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds) > time
}
