//! A cassette's file: replaying from it, and recording to it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use effectgate_core::cassette::{Cassette, Interaction, Player, TRAILER};
use effectgate_core::digest::Digest;
use parking_lot::Mutex;

/// The largest cassette, in bytes.
const MAX_BYTES: u64 = 256 << 20;

/// A source's cassette.
#[derive(Clone)]
pub enum OpenCassette {
    /// The cassette stands in for the service.
    Replaying(Arc<Mutex<Player>>),
    /// The cassette gets all that the service answers.
    Recording(Arc<Mutex<Recorder>>),
}

impl OpenCassette {
    /// Loads the file to replay. It blocks.
    pub fn replay(path: &Path) -> Result<Self, String> {
        let cassette =
            read(path)?.ok_or("there is no such file; record it first, with `mode: record`")?;
        Ok(Self::Replaying(Arc::new(Mutex::new(Player::new(cassette)))))
    }

    /// Checks the file to record to, if it exists. It blocks.
    pub fn record(path: &Path) -> Result<Self, String> {
        let earlier = read(path)?.unwrap_or_default().interactions;
        let stale = earlier.iter().map(|it| it.request.digest()).collect();
        Ok(Self::Recording(Arc::new(Mutex::new(Recorder { path: path.to_owned(), stale }))))
    }
}

/// Adds to a file. A request that it had already is recorded afresh, and all others are kept.
pub struct Recorder {
    path: PathBuf,
    /// The requests that were there at the start, and have not been made since.
    stale: HashSet<Digest>,
}

impl Recorder {
    /// Appends an interaction to the file, which blocks the thread.
    pub(crate) fn add(&mut self, interaction: Interaction) -> Result<(), String> {
        let (path, digest) = (&self.path, interaction.request.digest());
        let unwritable = |why: io::Error| format!("{} cannot be written: {why}", path.display());
        let folder = path.parent().unwrap_or(".".as_ref());
        // Other processes may be recording too, and the file itself gets replaced.
        let _lock = fs::create_dir_all(folder)
            .map(|()| File::open(folder).inspect(|it| drop(it.lock())))
            .map_err(unwritable)?;

        let is_stale = self.stale.remove(&digest);
        if !is_stale && append(path, &interaction).map_err(unwritable)? {
            return Ok(());
        }
        let mut cassette = read(path)?.unwrap_or_default();
        cassette.interactions.retain(|it| !is_stale || it.request.digest() != digest);
        cassette.interactions.push(interaction);
        let replace = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(cassette.to_text().as_bytes())?;
            Ok(file.persist(path).map(drop)?)
        };
        replace().map_err(unwritable)
    }
}

/// Adds to the end of a file that is as we wrote it, and says whether it is.
fn append(path: &Path, interaction: &Interaction) -> io::Result<bool> {
    let Ok(mut file) = File::options().read(true).write(true).open(path) else { return Ok(false) };
    let (mut end, appendix) = ([0; TRAILER.len()], interaction.appendix());
    let Ok(start) = file.seek(SeekFrom::End(-(TRAILER.len() as i64))) else { return Ok(false) };
    if start + appendix.len() as u64 > MAX_BYTES {
        let why = format!("it would be over the limit of {} MiB", MAX_BYTES >> 20);
        return Err(io::Error::other(why + "; record to a new file"));
    }
    file.read_exact(&mut end)?;
    if end != TRAILER.as_bytes() {
        return Ok(false);
    }
    let mut write = |text: &str| {
        file.seek(SeekFrom::Start(start)).and_then(|_| file.write_all(text.as_bytes()))
    };
    if let Err(full) = write(&appendix) {
        write(TRAILER).and_then(|()| file.set_len(start + TRAILER.len() as u64))?;
        return Err(full);
    }
    Ok(true)
}

fn read(path: &Path) -> Result<Option<Cassette>, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_BYTES => {
            Err(format!("it is over the limit of {} MiB", MAX_BYTES >> 20))
        }
        Ok(_) => Cassette::parse(&bytes).map(Some),
        Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(why) => Err(format!("it cannot be read: {why}")),
    }
}
