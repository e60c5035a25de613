//! A JSON file that a confined command shares with programs outside, such as a client's login. Clients renew such a
//! file by renaming another over it, which no mount allows, so each side has a copy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};
use serde_json::{Map, Value};

use crate::folder::{Folder, text};

/// The largest such file, in bytes.
const MAX_BYTES: u64 = 1 << 20;

pub(super) struct SharedFile {
    outside: PathBuf,
    /// Its path in the staged file system, where the command may have put a link.
    inside: PathBuf,
    /// What both copies last held.
    agreed: Option<String>,
}

impl SharedFile {
    pub(super) fn new(outside: PathBuf, inside: PathBuf) -> Self {
        Self { outside, inside, agreed: None }
    }

    /// Passes on a change of either copy. If both have changed, the one outside wins. A copy that is missing or
    /// half written is left for the next time.
    pub(super) fn sync(&mut self, stage: &Folder) -> io::Result<()> {
        let Some(outside) = File::open(&self.outside).ok().and_then(object) else { return Ok(()) };
        if self.agreed.as_ref() != Some(&outside) {
            self.write_inside(stage, &outside)?;
            self.agreed = Some(outside);
        } else if let Some(inside) =
            stage.file(&self.inside).ok().and_then(object).filter(|it| *it != outside)
        {
            replace(&self.outside, &inside)?;
            self.agreed = Some(inside);
        }
        Ok(())
    }

    fn write_inside(&self, stage: &Folder, contents: &str) -> io::Result<()> {
        let (folder, name) = stage.parent(&self.inside).map_err(|_| io::ErrorKind::NotFound)?;
        let _ = unlinkat(&folder, name, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        File::from(openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)?)
            .write_all(contents.as_bytes())
    }
}

fn object(file: File) -> Option<String> {
    text(file, MAX_BYTES).filter(|text| serde_json::from_str::<Map<String, Value>>(text).is_ok())
}

fn replace(path: &Path, contents: &str) -> io::Result<()> {
    let new = path.with_added_extension(std::process::id().to_string());
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&new)?;
    let replaced = file.write_all(contents.as_bytes()).and_then(|()| fs::rename(&new, path));
    replaced.inspect_err(|_| drop(fs::remove_file(&new)))
}
