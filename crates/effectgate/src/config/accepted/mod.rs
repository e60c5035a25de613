//! The copy of a configuration that a person last accepted.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use effectgate_core::digest::Hasher;

use super::{Config, SetupError, real, state_folder};

/// How a configuration's files stand to the copy that a person last accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acceptance {
    /// There is no accepted copy, so the files count as they are.
    Unguarded,
    /// The files are the same as the accepted copy.
    Current,
    /// The files differ from the accepted copy, which is the one in use.
    Changed,
}

/// How `config`'s files stood to the accepted copy when it was loaded.
pub fn acceptance(config: &Config) -> Acceptance {
    match config.file_path().and_then(|path| fs::read(record_of(&path).ok()?).ok()) {
        None => Acceptance::Unguarded,
        Some(kept) if kept == config.plain.to_string().as_bytes() => Acceptance::Current,
        Some(_) => Acceptance::Changed,
    }
}

impl Config {
    /// Records this configuration as the accepted one.
    pub(crate) fn accept(&self) -> Result<(), SetupError> {
        let Some(path) = self.file_path() else { return Ok(()) };
        let record = record_of(&path)?;
        let folder = record.parent().unwrap_or(&record);
        (fs::DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .and_then(|()| fs::write(&record, self.plain.to_string()))
            .map_err(|why| {
                SetupError::new(format!("{} cannot be written: {why}", record.display()))
            })
    }
}

fn record_of(path: &Path) -> Result<PathBuf, SetupError> {
    let digest = Hasher::new("path").bytes(real(path).as_os_str().as_encoded_bytes()).finish();
    Ok(state_folder()?.join("accepted").join(digest.to_string().replace(':', "-")))
}
