//! The configuration as a file that a person has written, and that a command changes for them.

pub(super) mod edit;
mod outline;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{self, Path, PathBuf};

use effectgate::internal::text;
use tempfile::NamedTempFile;

use crate::cli::{DEFAULT_CONFIG, Global};
use crate::exit::Failure;

pub(super) struct ConfigFile {
    /// Without links, so that a link to the file stays one.
    path: PathBuf,
    bytes: Vec<u8>,
    pub(super) text: String,
}

impl ConfigFile {
    /// Reads a file that has loaded as a configuration, and that this user may write.
    pub(super) fn open(named: &Path) -> Result<Self, Failure> {
        let open = || {
            let path = named.canonicalize()?;
            File::options().write(true).open(&path)?;
            let bytes = fs::read(&path)?;
            let text = text::decode(&bytes).map_err(io::Error::other)?.into_owned();
            Ok::<_, io::Error>(Self { path, bytes, text })
        };
        open().map_err(Failure::because(&format!("{} cannot be changed", named.display())))
    }

    /// Replaces the file in one step, and keeps its encoding, mode and owner. An edit since it was read is not lost.
    pub(super) fn save(&mut self, text: String) -> Result<(), Failure> {
        let wide = |unit: fn(u16) -> [u8; 2]| {
            "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(unit).collect()
        };
        let bytes: Vec<u8> = match self.bytes.as_slice() {
            [0xff, 0xfe, ..] => wide(u16::to_le_bytes),
            [0xfe, 0xff, ..] => wide(u16::to_be_bytes),
            [0xef, 0xbb, 0xbf, ..] => format!("\u{feff}{text}").into(),
            _ => text.clone().into(),
        };
        let what = format!("{} cannot be written", self.path.display());
        self.replace(&bytes).map_err(Failure::because(&what))?;
        (self.bytes, self.text) = (bytes, text);
        Ok(())
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let (folder, old) = (self.path.parent().unwrap_or(&self.path), self.path.metadata()?);
        let mut new = NamedTempFile::new_in(folder)?;
        new.write_all(bytes)?;
        // Only root can give a file away, and another user's edit may as well be theirs.
        let _ = fchown(&new, Some(old.uid()), Some(old.gid()));
        new.as_file().set_permissions(old.permissions())?;
        new.as_file().sync_all()?;
        if fs::read(&self.path)? != self.bytes {
            return Err(io::Error::other("it has just been edited; try again"));
        }
        new.persist(&self.path)?;
        File::open(folder)?.sync_all()
    }
}

/// The configuration's absolute path.
pub(super) fn path(global: &Global) -> Result<PathBuf, Failure> {
    path::absolute(&global.config).map_err(Failure::because("--config names no file"))
}

/// How a command line for this configuration begins, in this folder.
pub(super) fn command(global: &Global) -> String {
    match global.config.to_string_lossy().as_ref() {
        DEFAULT_CONFIG => "effectgate".to_owned(),
        config => format!("effectgate --config {}", shell_word(config)),
    }
}

/// How a command line begins that reaches the same gate, which `--url` may name in place of a configuration.
pub(super) fn command_for_gate(global: &Global) -> String {
    match global.url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => format!("effectgate --url {}", shell_word(url)),
        None => command(global),
    }
}

fn shell_word(text: &str) -> String {
    match text.chars().all(|it| it.is_alphanumeric() || "/._-:".contains(it)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
