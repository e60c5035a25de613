//! Reaching files below an open folder without following any link, whatever is renamed meanwhile.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use sha2::{Digest, Sha256};

use crate::path::PathError;

/// The most entries that are read of one folder.
const MAX_ENTRIES: usize = 1_000_000;

/// The deepest that a walk goes.
pub(crate) const MAX_DEPTH: usize = 128;

/// What a file is called while it is being published. No walk shows it.
pub(crate) const UNFINISHED: &str = ".effectgate-unfinished";

pub(crate) struct Folder(OwnedFd);

/// Something in a folder.
pub(crate) struct Item {
    /// From the folder that is being walked.
    pub(crate) path: PathBuf,
    pub(crate) stat: Stat,
}

impl Item {
    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// Its bytes, if it is a file.
    pub(crate) fn bytes(&self) -> u64 {
        if self.kind().is_file() { self.stat.st_size.cast_unsigned() } else { 0 }
    }

    pub(crate) fn mode(&self) -> Mode {
        Mode::from_raw_mode(self.stat.st_mode) & (Mode::RWXU | Mode::RWXG | Mode::RWXO)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Folder {
    /// `path` is the operator's or the gate's own, so it may have links.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub(crate) fn folder(&self, path: &Path) -> Result<Self, PathError> {
        let mut folder = Self(self.entry(".".as_ref(), OFlags::DIRECTORY)?);
        for name in path {
            folder = Self(folder.entry(name, OFlags::DIRECTORY)?);
        }
        Ok(folder)
    }

    /// The folder that holds `path`, and its name there.
    pub(crate) fn parent<'p>(&self, path: &'p Path) -> Result<(Self, &'p OsStr), PathError> {
        Ok((self.folder(path.parent().unwrap_or(path))?, path.file_name().unwrap_or(".".as_ref())))
    }

    pub(crate) fn item(&self, path: &Path) -> Result<Item, PathError> {
        let (folder, name) = self.parent(path)?;
        let stat = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Item { path: path.to_owned(), stat })
    }

    pub(crate) fn file(&self, path: &Path) -> Result<File, PathError> {
        let (folder, name) = self.parent(path)?;
        // Opening a pipe would otherwise wait for a writer.
        let file = File::from(folder.entry(name, OFlags::NONBLOCK)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(PathError::NotAFile) }
    }

    /// The digest of a file; none if there is no such file.
    pub(crate) fn digest(&self, path: &Path) -> Result<Option<String>, PathError> {
        match self.file(path) {
            Err(PathError::NotFound) => Ok(None),
            file => Ok(Some(copy(file?, io::sink())?.0)),
        }
    }

    /// All that is below `start`, the shallowest first. A folder that cannot be read is an error in its place.
    pub(crate) fn walk(
        &self,
        start: &Path,
    ) -> impl Iterator<Item = Result<Item, (PathBuf, PathError)>> + use<'_> {
        self.walk_to_depth(start, MAX_DEPTH)
    }

    /// [`Folder::walk`], in which a folder whose path has more than `max_depth` names is an error.
    pub(crate) fn walk_to_depth(
        &self,
        start: &Path,
        max_depth: usize,
    ) -> impl Iterator<Item = Result<Item, (PathBuf, PathError)>> + use<'_> {
        let (mut folders, mut ready) = (VecDeque::from([start.to_owned()]), VecDeque::new());
        std::iter::from_fn(move || {
            while ready.is_empty() {
                let path = folders.pop_front()?;
                match self.items(&path, max_depth) {
                    Ok(items) => ready = items.into(),
                    Err(flaw) => return Some(Err((path, flaw))),
                }
            }
            let item: Item = ready.pop_front()?;
            folders.extend(item.kind().is_dir().then(|| item.path.clone()));
            Some(Ok(item))
        })
    }

    fn items(&self, path: &Path, max_depth: usize) -> Result<Vec<Item>, PathError> {
        if path.iter().count() > max_depth {
            return Err(PathError::TooManyFiles);
        }
        let folder = self.folder(path)?;
        let names = Dir::read_from(&folder)?
            .take(MAX_ENTRIES)
            .map(|it| it.map(|it| OsStr::from_bytes(it.file_name().to_bytes()).to_owned()));
        let mut names = names.collect::<Result<Vec<OsString>, _>>()?;
        names.retain(|name| ![".", "..", UNFINISHED].iter().any(|it| name == it));
        names.sort_unstable();
        // What has gone since it was listed is left out.
        let item = |name: OsString| {
            let stat = fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
            Some(Item { path: path.join(name), stat })
        };
        Ok(names.into_iter().filter_map(item).collect())
    }

    fn entry(&self, name: &OsStr, flags: OFlags) -> Result<OwnedFd, PathError> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::openat(self, name, flags, Mode::empty()).map_err(|error| {
            let stat = fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW);
            let is_link = stat.is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_symlink());
            if is_link { PathError::Symlink } else { error.into() }
        })
    }
}

/// Copies `from`, and gives the SHA-256 of what was copied and its length.
pub(crate) fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<(String, u64)> {
    let (mut hasher, mut buffer, mut total) = (Sha256::new(), vec![0; 64 << 10], 0);
    while let length @ 1.. = from.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
        total += length as u64;
    }
    Ok((hex::encode(hasher.finalize()), total))
}

/// A whole file as text, unless it is something else or has more than `limit` bytes.
pub(crate) fn text(file: File, limit: u64) -> Option<String> {
    let mut text = String::new();
    let length = file.take(limit + 1).read_to_string(&mut text).ok()?;
    (length as u64 <= limit && !text.contains('\0')).then_some(text)
}
