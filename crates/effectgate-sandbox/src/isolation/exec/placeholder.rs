//! Empty folders and files that stand where a protected path is missing, since only what exists can be mounted on.
//!
//! Several commands may be confined in one folder at once, and removing a placeholder would uncover its path for
//! the others. So each holds a shared lock on the folder, and the last one removes them all. A placeholder is known
//! by its sticky bit, so one that a killed process has left goes the next time.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const STICKY: u32 = 0o1000;

/// How often, and how far apart, a folder's lock is tried while another process is removing placeholders.
const LOCK_TRIES: usize = 200;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

/// What stands at a missing path.
#[derive(Clone)]
pub(super) enum Placeholder {
    /// It is the usual kind, since git neither commits an empty folder nor stops at one.
    Folder,
    File(String),
    /// An empty file that only its owner can read, into which the person may write a new secret.
    Secret,
}

pub(super) struct Placeholders {
    /// The writable folders, each locked.
    folders: Vec<(PathBuf, File)>,
    /// Every path that is a placeholder, or would get one if it went.
    paths: BTreeMap<PathBuf, Placeholder>,
}

impl Placeholders {
    pub(super) fn within<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> Self {
        let lock = |folder: &PathBuf| {
            let file = folder.is_dir().then(|| File::open(folder))?.ok()?;
            for _ in 0..LOCK_TRIES {
                match file.try_lock_shared() {
                    Err(fs::TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                    _ => break,
                }
            }
            Some((folder.clone(), file))
        };
        Self { folders: folders.filter_map(lock).collect(), paths: BTreeMap::new() }
    }

    /// Follows `path` down from `root`, and gives what must be covered to protect it: the path itself, or the first
    /// thing on the way that is missing or is no ordinary folder. What is missing gets a placeholder.
    pub(super) fn reach(
        &mut self,
        root: &Path,
        path: &Path,
        placeholder: &Placeholder,
    ) -> Result<PathBuf, String> {
        let mut end = root.to_owned();
        for name in path.strip_prefix(root).into_iter().flatten() {
            end.push(name);
            let placeholder = if end == path { placeholder } else { &Placeholder::Folder };
            self.paths.entry(end.clone()).or_insert_with(|| placeholder.clone());
            match placeholder.make(&end) {
                Err(why) if is_refused(&why) => {
                    // Its owner could make the folder writable, so the folder is covered.
                    end.pop();
                    break;
                }
                made => made.map_err(|why| unmade(&end, &why))?,
            }
            if !end.symlink_metadata().is_ok_and(|it| it.is_dir())
                || Placeholder::Folder.is_at(&end)
            {
                break;
            }
        }
        Ok(end)
    }

    /// Puts a placeholder where a covered path has been removed.
    pub(super) fn put_back(&self, path: &Path) -> Result<(), String> {
        self.paths.get(path).map_or(Ok(()), |it| it.make(path).map_err(|why| unmade(path, &why)))
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        for (folder, _) in self.folders.iter().filter(|(_, lock)| lock.try_lock().is_ok()) {
            let within = self.paths.iter().rev().filter(|(path, _)| path.starts_with(folder));
            for (path, placeholder) in within.filter(|(path, it)| it.is_at(path)) {
                let _ = match placeholder {
                    Placeholder::Folder => fs::remove_dir(path),
                    Placeholder::File(_) | Placeholder::Secret => fs::remove_file(path),
                };
            }
        }
    }
}

impl Placeholder {
    /// Makes this at `path`, unless something is there.
    fn make(&self, path: &Path) -> io::Result<()> {
        let file =
            |mode| File::options().write(true).create_new(true).mode(STICKY | mode).open(path);
        let made = match self {
            Self::Folder => DirBuilder::new().mode(STICKY | 0o755).create(path),
            Self::File(text) => file(0o644).and_then(|mut file| file.write_all(text.as_bytes())),
            Self::Secret => file(0o600).map(drop),
        };
        made.or_else(|why| if why.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(why) })
    }

    /// Whether this is at `path`, and nobody outside has put anything in it.
    fn is_at(&self, path: &Path) -> bool {
        let Ok(found) = path.symlink_metadata() else { return false };
        found.mode() & (STICKY | 0o002) == STICKY
            && match self {
                Self::Folder => path.read_dir().is_ok_and(|mut entries| entries.next().is_none()),
                Self::File(text) => fs::read(path).is_ok_and(|found| found == text.as_bytes()),
                Self::Secret => found.is_file() && found.len() == 0,
            }
    }
}

fn is_refused(why: &io::Error) -> bool {
    matches!(why.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}

fn unmade(path: &Path, why: &io::Error) -> String {
    format!("nothing can be put at {} to keep it from being created: {why}", path.display())
}
