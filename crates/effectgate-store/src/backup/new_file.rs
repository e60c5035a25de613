//! A file that has no name until it is whole, so that even `kill -9` leaves no part of it behind.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use tempfile::NamedTempFile;

pub(super) struct NewFile(File);

impl NewFile {
    /// Makes an empty file on the disk that is to hold `path`. SQLite opens files only by name, so
    /// the file has a name for as long as `open` takes.
    pub(super) fn beside<T>(path: &Path, open: impl FnOnce(&Path) -> T) -> io::Result<(Self, T)> {
        let named = NamedTempFile::new_in(folder_of(path))?;
        let opened = open(named.path());
        Ok((Self(named.into_file()), opened))
    }

    /// Puts the contents at `path`, durably, unless something is there. A file that has lost its name
    /// cannot get another, so this makes a copy.
    pub(super) fn save_as(mut self, path: &Path) -> io::Result<()> {
        if !self.link_copy(path)? {
            let mut named = NamedTempFile::new_in(folder_of(path))?;
            self.copy_to(named.as_file_mut())?;
            named.persist_noclobber(path)?;
        }
        File::open(folder_of(path))?.sync_all()
    }

    /// Saves a copy that has no name until it is whole, and says whether the system can do that.
    #[cfg(target_os = "linux")]
    fn link_copy(&mut self, path: &Path) -> io::Result<bool> {
        use std::os::fd::AsRawFd;

        use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};

        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let Ok(copy) = fs::open(folder_of(path), flags, Mode::RUSR | Mode::WUSR) else {
            return Ok(false);
        };
        let mut copy = File::from(copy);
        self.copy_to(&mut copy)?;
        let handle = format!("/proc/self/fd/{}", copy.as_raw_fd());
        Ok(fs::linkat(CWD, handle, CWD, path, AtFlags::SYMLINK_FOLLOW).is_ok())
    }

    #[cfg(not(target_os = "linux"))]
    fn link_copy(&mut self, _: &Path) -> io::Result<bool> {
        Ok(false)
    }

    fn copy_to(&mut self, copy: &mut File) -> io::Result<()> {
        self.0.rewind()?;
        io::copy(&mut self.0, copy)?;
        copy.sync_all()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}
