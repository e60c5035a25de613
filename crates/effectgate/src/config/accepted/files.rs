//! Reading files in whose place an agent may have put anything, and writing files that nobody sees half of.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use effectgate_core::text;
use effectgate_store::make_private_folder;
use rustix::fs::OFlags;
use tempfile::NamedTempFile;

use crate::config::{MAX_BYTES, too_large};

/// The bytes of an ordinary file, if there are at most `limit`. It does not wait for a pipe's writer.
pub(super) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    if found.len() <= limit {
        file.take(limit + 1).read_to_end(&mut bytes)?;
    }
    if found.len().max(bytes.len() as u64) > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

/// A configuration's text, which is the same however the file was saved.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    plain_text(&read(path, MAX_BYTES)?)
}

pub(super) fn plain_text(bytes: &[u8]) -> io::Result<String> {
    let text = text::decode(bytes).map_err(|why| io::Error::other(why.to_string()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Changes whenever the file does. Unlike the time of modification, that of the last change cannot be set.
pub(super) fn stamp(found: &Metadata) -> String {
    format!("{} {} {}.{}", found.ino(), found.len(), found.ctime(), found.ctime_nsec())
}

/// A file in `folder` that has `bytes`, on the disk, and is yet to be given its name.
pub(super) fn stage(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    make_private_folder(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all().map(|()| file)
}

pub(super) fn write(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    Ok(stage(folder, bytes)?.persist(folder.join(name)).map(drop)?)
}
