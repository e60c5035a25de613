//! Putting files into the workspace, each atomically.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use effectgate_core::error::{Code, Error, with_hint};
use rustix::fs::{self, AtFlags, FlockOperation, Gid, Mode, OFlags, Uid};

use super::{Change, Changes, Published, Publisher};
use crate::folder::{self, Folder, Item, UNFINISHED};
use crate::path::PathError;
use crate::workspace::Quota;

/// How long publishing waits for another that holds the workspace, in steps of this.
const LOCK_STEP: Duration = Duration::from_millis(20);
const LOCK_STEPS: usize = 1500;

impl Publisher<'_> {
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
            let message = "another call is publishing to the workspace";
            let hint = "Nothing was published. Try again.";
            return Err(with_hint(Code::Unavailable, message, hint));
        }
        let mut used = self.workspace.usage(&top);
        Ok(changes.tally(|change| self.replace(&top, change, &mut used)))
    }

    fn replace(
        &mut self,
        top: &Folder,
        change: &Change,
        used: &mut Quota,
    ) -> Result<(), PathError> {
        let path = Path::new(&change.path);
        let old = top.item(path).ok();
        let missing = path.ancestors().take_while(|it| top.item(it).is_err()).count() as u64;
        let bytes = used.bytes.saturating_sub(old.as_ref().map_or(0, Item::bytes)) + change.bytes;
        let after = Quota { bytes, files: used.files + missing };
        if !self.workspace.quota.covers(after) {
            return Err(PathError::QuotaExceeded);
        }
        let folder = make_folders(top, path.parent().unwrap_or(path))?;
        let name = path.file_name().ok_or(PathError::NotAFile)?;

        let _ = fs::unlinkat(&folder, UNFINISHED, AtFlags::empty());
        let write = || {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(fs::openat(&folder, UNFINISHED, flags, Mode::RUSR | Mode::WUSR)?);
            if folder::copy(self.copy.file(path)?.take(change.bytes + 1), &file)?.0 != change.sha256
            {
                return Err(PathError::Changed);
            }
            let owner = old.as_ref().map_or_else(|| fs::fstat(&folder), |old| Ok(old.stat))?;
            give(&file, &owner);
            fs::fchmod(&file, mode(old.as_ref().map(Item::mode), change.is_executable))?;
            file.sync_all()?;
            // As late as can be, since a person's editor takes no lock.
            let current = top.digest(path)?;
            if ![Some(&change.sha256), change.replaces.as_ref()].contains(&current.as_ref()) {
                return Err(PathError::Conflict);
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

fn make_folders(top: &Folder, path: &Path) -> Result<Folder, PathError> {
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
