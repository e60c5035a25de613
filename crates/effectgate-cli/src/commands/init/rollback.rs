//! Taking back what a command has made, if it fails half-way.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::commands::signals::Stop;
use crate::exit::Failure;

/// New files and folders, which are removed when this is dropped, unless they are kept.
#[derive(Default)]
pub(super) struct Rollback {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Rollback {
    /// Writes a file that must not exist yet.
    pub(super) fn file(&mut self, path: &Path, text: &str) -> io::Result<()> {
        let mut file = File::create_new(path)?;
        self.files.push(path.to_owned());
        file.write_all(text.as_bytes())
    }

    /// Makes a folder that must not exist yet, and that only this user can enter.
    pub(super) fn folder(&mut self, path: &Path) -> Result<(), Failure> {
        let create =
            |path, recursive| DirBuilder::new().recursive(recursive).mode(0o700).create(path);
        let made = create(path.parent().unwrap_or(path), true).and_then(|()| create(path, false));
        made.map_err(|why| {
            Failure::usage(format!(
                "{} cannot be made: {why}; set XDG_STATE_HOME to a folder that you can write",
                path.display()
            ))
        })?;
        self.folders.push(path.to_owned());
        Ok(())
    }

    pub(super) fn keep(mut self) {
        self.files.clear();
        self.folders.clear();
    }
}

impl Drop for Rollback {
    fn drop(&mut self) {
        self.files.iter().for_each(|file| drop(fs::remove_file(file)));
        self.folders.iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
    }
}

/// Does `work`, and drops it on a signal, so that its [`Rollback`] runs.
pub(super) async fn unless_interrupted<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let mut stop = Stop::listen()?.or_hangup()?;
    tokio::select! {
        done = work => done,
        () = stop.requested() => Err(Failure::usage("interrupted, so nothing was written")),
    }
}
