//! Moving the data folder, so that at each moment its old path leads to the one copy that is in use.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use effectgate_core::digest::Hasher;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::crash::crash_point;
use crate::driver::{Database, Location};
use crate::error::OpenError;
use crate::open::{Place, make_private_folder};

/// A data folder that has moved, and left a link at its old path. Nobody can open its database meanwhile.
pub struct Relocation {
    old: PathBuf,
    _alone: Option<Database>,
}

impl Relocation {
    /// Moves `place`'s folder to `new`, which must be missing or empty. Neither path may lead through a link.
    /// It blocks, and is refused while a gate is running.
    pub fn start(place: &Place, new: &Path) -> Result<Self, OpenError> {
        let old = place.folder.clone();
        if old == new {
            return Ok(Self { old, _alone: None });
        }
        let refusal =
            |why: &str| OpenError::Upkeep(format!("{} {why}; name another folder", new.display()));
        if new.starts_with(&old) {
            return Err(refusal("is inside the data folder"));
        }
        if new.exists() && !new.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(refusal("exists, and is not an empty folder"));
        }

        let alone = take_alone(place)?;
        if old.exists() {
            move_folder(&old, new).map_err(|why| {
                let (old, new) = (old.display(), new.display());
                OpenError::Upkeep(format!("{old} cannot be moved to {new}: {why}; nothing is lost"))
            })?;
        }
        crash_point("after moving the data");
        Ok(Self { old, _alone: alone })
    }

    /// Removes the link.
    pub fn finish(self) -> Result<(), OpenError> {
        let failure = |cause| OpenError::Io { path: self.old.clone(), cause };
        if self.old.is_symlink() {
            fs::remove_file(&self.old).map_err(failure)?;
        }
        Ok(())
    }
}

fn take_alone(place: &Place) -> Result<Option<Database>, OpenError> {
    let location = place.location()?;
    if matches!(&location, Location::File(path) if !path.exists()) {
        return Ok(None);
    }
    let mut database = location.connect().map_err(location.context())?;
    database.driver().take_alone().map_err(location.context())?;
    Ok(Some(database))
}

fn move_folder(old: &Path, new: &Path) -> io::Result<()> {
    make_private_folder(new)?;
    fs::remove_dir(new)?;
    match swap_for_link(old, new, new) {
        Err(why) if why.kind() == ErrorKind::CrossesDevices => copy_folder(old, new),
        moved => moved,
    }
}

fn copy_folder(old: &Path, new: &Path) -> io::Result<()> {
    // The names depend only on the old path, so that the next try clears away what an interrupted one has left.
    let digest = Hasher::new("folder").bytes(old.as_os_str().as_encoded_bytes()).finish();
    let name = format!(".moving-{}", digest.to_string().replace(':', "-"));
    let (copy, original) = (new.with_file_name(&name), old.with_file_name(&name));
    let _ = [&copy, &original].map(fs::remove_dir_all);

    let placed = copy_all(old, &copy).and_then(|()| fs::rename(&copy, new));
    placed.inspect_err(|_| drop(fs::remove_dir_all(&copy)))?;
    sync_parent(new)?;
    if let Err(why) = swap_for_link(old, &original, new) {
        // Unless the swap itself went through, the copy is not the one in use.
        return if old.is_symlink() { Err(why) } else { fs::remove_dir_all(new).and(Err(why)) };
    }
    fs::remove_dir_all(&original)
}

/// `cp` keeps the owners, modes and links in workspaces. It is also another process, and this one would lose
/// its lock on the database by closing any file of it.
fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    let copied = Command::new("cp").arg("-a").args([from, to]).output();
    let copied = copied.map_err(|why| io::Error::other(format!("`cp` cannot be run: {why}")))?;
    if !copied.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&copied.stderr).trim()));
    }
    crash_point("after copying the data");
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(File::open(to)?)?;
    #[cfg(not(target_os = "linux"))]
    rustix::fs::sync();
    Ok(())
}

/// Renames `folder` to `name` and leaves a link to `target` in its place, in one step where the file system can.
fn swap_for_link(folder: &Path, name: &Path, target: &Path) -> io::Result<()> {
    symlink(target, name)?;
    if let Err(why) = renameat_with(CWD, folder, CWD, name, RenameFlags::EXCHANGE) {
        fs::remove_file(name)?;
        if ![Errno::INVAL, Errno::NOSYS, Errno::NOTSUP].contains(&why) {
            return Err(why.into());
        }
        fs::rename(folder, name)?;
        symlink(target, folder).inspect_err(|_| drop(fs::rename(name, folder)))?;
    }
    sync_parent(name).and(sync_parent(folder))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
