//! Workspaces as one stream of bytes, for backups: a line of JSON that lists the folders, and then a tar archive.
//!
//! Each folder is named from the data folder. No link below that is followed, in either direction.

use std::fmt::Display;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::Mode;
use tar::{Archive, Builder, EntryType, Header};

use crate::folder::{Folder, Item, MAX_DEPTH};
use crate::path::PathError;

/// An agent can publish down to `MAX_DEPTH` in its workspace, which is itself some way down.
const MAX_PACKED_DEPTH: usize = 2 * MAX_DEPTH;

/// Writes those of `folders` that exist, with their files, folders and links. It blocks.
pub fn pack(data: &Path, mut folders: Vec<PathBuf>, out: &mut dyn Write) -> io::Result<()> {
    folders.retain(|folder| data.join(folder).is_dir());
    for outside in folders.extract_if(.., |folder| !lies_in(data, folder)) {
        tracing::warn!("{} leads out of `data`, and is left out", data.join(outside).display());
    }
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    writeln!(out, "{}", serde_json::to_string(&folders)?)?;

    let mut archive = Builder::new(out);
    for folder in &folders {
        let unreadable = |path: &Path, why: &dyn Display| {
            io::Error::other(format!(
                "{} cannot be backed up: {why}; mend or remove it, and try again",
                data.join(path).display()
            ))
        };
        let top = Folder::open(data).map_err(|why| unreadable(folder, &why))?;
        for item in top.walk_to_depth(folder, MAX_PACKED_DEPTH) {
            match item.and_then(|item| add(&top, &item, &mut archive).map_err(|it| (item.path, it)))
            {
                Ok(()) | Err((_, PathError::NotFound)) => {}
                Err((path, PathError::Changed)) => {
                    return Err(unreadable(&path, &"it is changing"));
                }
                Err((path, flaw)) => return Err(unreadable(&path, &format!("it {}", flaw.why()))),
            }
        }
    }
    archive.finish()
}

fn add(top: &Folder, item: &Item, archive: &mut Builder<&mut dyn Write>) -> Result<(), PathError> {
    let (path, kind, mut header) = (&item.path, item.kind(), Header::new_gnu());
    header.set_mtime(item.stat.st_mtime.try_into().unwrap_or_default());
    header.set_size(0);
    if kind.is_dir() {
        header.set_entry_type(EntryType::Directory);
        // Its files could not be put back otherwise.
        header.set_mode((item.mode() | Mode::RWXU).as_raw_mode() as _);
        archive.append_data(&mut header, path, io::empty())?;
    } else if kind.is_symlink() {
        let (folder, name) = top.parent(path)?;
        let target = rustix::fs::readlinkat(&folder, name, Vec::new())?;
        header.set_entry_type(EntryType::Symlink);
        archive.append_link(&mut header, path, std::ffi::OsStr::from_bytes(target.as_bytes()))?;
    } else if kind.is_file() {
        // Publishing replaces a file whole, so the one that is open here keeps its size.
        let file = top.file(path)?;
        let bytes = file.metadata()?.len();
        header.set_mode(item.mode().as_raw_mode() as _);
        header.set_size(bytes);
        let mut contents = file.take(bytes);
        archive.append_data(&mut header, path, &mut contents)?;
        if contents.limit() > 0 {
            return Err(PathError::Changed);
        }
    }
    Ok(())
}

/// The folders that [`pack`] wrote, each beside its place. Dropping this undoes all that it has done, unless
/// [`Unpacked::keep`] was called. Every method blocks.
pub struct Unpacked(Vec<Staged>);

struct Staged {
    /// From the data folder.
    name: PathBuf,
    place: PathBuf,
    /// A folder beside `place`, and so on the same disk.
    stage: PathBuf,
    /// Where the folder that was in `place` has been moved.
    former: Option<PathBuf>,
    is_placed: bool,
}

impl Unpacked {
    /// Unpacks what [`pack`] wrote. The workspaces that `data` has stay as they are.
    pub fn read(data: &Path, input: &mut dyn Read) -> io::Result<Self> {
        let (mut input, mut list) = (BufReader::new(input), String::new());
        let mut unpacked = Self(Vec::new());
        input.read_line(&mut list)?;
        let names: Vec<PathBuf> = serde_json::from_str(&list)?;
        for name in names {
            let place = data.join(&name);
            if !lies_in(data, &name) {
                return Err(io::Error::other(format!(
                    "the backup has files for {}, but a link leads that out of `data`; move the link away, \
                     restore, and then move the files to where the link led",
                    place.display()
                )));
            }
            let stage = place.with_added_extension("restoring");
            let staged = Staged { name, place, stage, former: None, is_placed: false };
            // A restore that was killed may have left it.
            let _ = fs::remove_dir_all(&staged.stage);
            fs::create_dir_all(staged.unpacked()).map_err(|why| staged.unwritable(why))?;
            unpacked.0.push(staged);
        }
        for entry in Archive::new(input).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some(staged) = unpacked.0.iter().find(|it| path.starts_with(&it.name)) {
                entry.unpack_in(staged.stage.join("new")).map_err(|why| staged.unwritable(why))?;
            }
        }
        Ok(unpacked)
    }

    /// Moves each folder to its place. A folder that is there and has files stays, unless it is to be
    /// `replace`d. It is then moved aside, since it may have files that the backup lacks.
    pub fn place(&mut self, replace: bool) -> io::Result<()> {
        // A power cut must not leave the names without the contents.
        self.sync();
        for staged in &mut self.0 {
            staged.place(replace).map_err(|why| staged.unwritable(why))?;
        }
        self.sync();
        Ok(())
    }

    /// Makes what [`Unpacked::place`] did final.
    pub fn keep(mut self) {
        for Staged { place, stage, former, is_placed, .. } in &mut self.0 {
            let place = place.display();
            match former.take().filter(|former| !former.starts_with(stage)) {
                Some(former) => {
                    tracing::warn!("the files that were in {place} are now in {}", former.display())
                }
                None if *is_placed => {}
                None => tracing::warn!(
                    "{place} has files, and stays as it is; a restore with --replace puts the backup's there"
                ),
            }
            *is_placed = false;
        }
    }

    fn sync(&self) {
        if !self.0.is_empty() {
            rustix::fs::sync();
        }
    }
}

impl Staged {
    fn unpacked(&self) -> PathBuf {
        self.stage.join("new").join(&self.name)
    }

    fn place(&mut self, replace: bool) -> io::Result<()> {
        if self.place.exists() {
            let former = match has_files(&self.place) {
                false => self.stage.join("empty"),
                true if replace => self.unused_name(),
                true => return Ok(()),
            };
            fs::rename(&self.place, &former)?;
            self.former = Some(former);
        }
        fs::rename(self.unpacked(), &self.place)?;
        self.is_placed = true;
        Ok(())
    }

    fn unused_name(&self) -> PathBuf {
        let mut names =
            (1..).map(|n: u64| self.place.with_added_extension(format!("replaced-{n}")));
        names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
    }

    fn unwritable(&self, why: io::Error) -> io::Error {
        // The tar crate's own message names only the file.
        let cause = std::iter::successors(Some(&why as &dyn std::error::Error), |it| it.source());
        let cause = cause.last().map(ToString::to_string).unwrap_or_default();
        io::Error::other(format!(
            "{} cannot be restored: {cause}; nothing was changed, so make room there for this user, and try again",
            self.place.display()
        ))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.is_placed {
            let _ = fs::rename(&self.place, self.unpacked());
        }
        if let Some(former) = &self.former {
            let _ = fs::rename(former, &self.place);
        }
        let _ = fs::remove_dir_all(&self.stage);
    }
}

/// Whether `folder` is below `data` by plain names, none of which is a link.
fn lies_in(data: &Path, folder: &Path) -> bool {
    let is_plain = folder.file_name().is_some()
        && folder.components().all(|name| matches!(name, Component::Normal(_)));
    let mut steps = folder.ancestors().filter(|step| !step.as_os_str().is_empty());
    is_plain && !steps.any(|step| data.join(step).is_symlink())
}

/// What cannot be read counts as a file, so that it is never taken for empty and removed.
fn has_files(folder: &Path) -> bool {
    Folder::open(folder).map_or(true, |top| {
        top.walk(Path::new("")).any(|item| item.map_or(true, |item| !item.kind().is_dir()))
    })
}
