//! The descriptions and CA files of a configuration, which are accepted together with it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use effectgate_core::digest::{Digest, Hasher};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use url::Url;

use super::downloads::Downloads;
use super::files;
use super::record::Record;
use crate::config::{Config, MAX_CA_BYTES, MAX_DOCUMENT_BYTES, Owner, read_file};

const WITHHELD: &str = "it is not fetched until `effectgate activate` has shown the change";

/// Where a configuration's documents are read from.
#[derive(Clone, Debug, Default)]
pub(crate) enum Documents {
    /// From where they lie, each time.
    #[default]
    Live,
    /// From the accepted copy.
    Accepted(Arc<Record>),
    /// From where they lie, once, so that what is accepted is what was shown.
    Draft(Arc<Reading>),
}

/// A description, a file or URL that one refers to, or a CA file.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Document {
    /// The source whose description this is part of, since one source may be allowed a file that another is not.
    /// A CA file is the gate's.
    pub(super) owner: Owner,
    pub(super) place: Place,
    /// The digest of the contents, or why they could not be read.
    outcome: Result<Digest, String>,
    /// The file's [`files::stamp`] just before it was read.
    stamp: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// A path from the configuration's folder, or an absolute one.
    File(String),
    Url(String),
}

/// The documents that compiling a draft has read.
pub(crate) struct Reading {
    folder: Box<Path>,
    /// The accepted copy, which stands in for a URL that is out of reach.
    earlier: Option<Arc<Record>>,
    /// A URL that the accepted copy has is not fetched again.
    keeps_urls: bool,
    pub(super) downloads: Downloads,
    read: Mutex<BTreeMap<(Owner, Place), (Document, Contents)>>,
}

type Contents = Result<Arc<[u8]>, String>;

impl Documents {
    /// The file at the absolute `path`, which `read` gets from the disk.
    pub(crate) fn file(
        &self,
        owner: &Owner,
        path: &Path,
        read: impl FnOnce() -> Result<Vec<u8>, String>,
    ) -> Result<Vec<u8>, String> {
        match self {
            Self::Live => read(),
            Self::Accepted(record) => record.document(owner, &Place::of(path, record.folder())),
            Self::Draft(reading) => {
                let found = path.metadata().ok();
                // Opening a pipe would wait for its writer.
                let is_odd = found.as_ref().is_some_and(|it| !it.is_file());
                let read = || if is_odd { Err("it is not a file".into()) } else { read() };
                let place = Place::of(path, &reading.folder);
                reading.once(owner, place, found.as_ref().map(files::stamp), read)
            }
        }
    }

    /// The document at `url`. `fetch` gets it from there, and is given the accepted copy for an outage.
    pub(crate) fn url(
        &self,
        owner: &Owner,
        url: &Url,
        fetch: impl FnOnce(Option<Vec<u8>>) -> Result<Vec<u8>, String>,
    ) -> Result<Vec<u8>, String> {
        let place = Place::Url(url.to_string());
        match self {
            Self::Live => fetch(None),
            Self::Accepted(record) => record.document(owner, &place),
            Self::Draft(reading) => {
                let accepted = || reading.earlier.as_ref()?.document(owner, &place).ok();
                if !reading.downloads.permits(owner, url) {
                    return accepted().ok_or_else(|| WITHHELD.into());
                }
                reading.once(owner, place.clone(), None, || match accepted() {
                    Some(accepted) if reading.keeps_urls => Ok(accepted),
                    accepted => fetch(accepted),
                })
            }
        }
    }
}

impl Config {
    /// The private authorities in the file at `path`, which is written in the configuration.
    pub(crate) fn authorities(&self, path: &Path) -> Result<Vec<u8>, String> {
        let path = self.folder.join(path);
        let read = || read_file(&path, MAX_CA_BYTES).map_err(|why| why.to_string());
        self.documents.file(&Owner::Gate, &path, read)
    }
}

impl Record {
    pub(super) fn document(&self, owner: &Owner, place: &Place) -> Result<Vec<u8>, String> {
        let found = self.documents.iter().find(|it| it.owner == *owner && it.place == *place);
        let missing = "it is no part of the accepted copy; `effectgate activate` adds it";
        self.contents(found.ok_or(missing)?.outcome.clone()?)
    }
}

impl Document {
    /// What the document is, in words.
    pub(super) fn role(&self) -> String {
        match &self.owner {
            Owner::Source(name) => format!("part of the description of the source `{name}`"),
            Owner::Gate => "a CA file".into(),
        }
    }

    pub(super) fn digest(&self) -> Option<Digest> {
        self.outcome.as_ref().ok().copied()
    }

    /// Whether the file is as it was accepted. A file that has not been touched is not read, and no URL is.
    pub(super) fn is_current(&self, folder: &Path) -> bool {
        let Place::File(path) = &self.place else { return true };
        let path = folder.join(path);
        let stamp = path.metadata().ok().as_ref().map(files::stamp);
        match self.outcome {
            _ if stamp == self.stamp => true,
            Ok(digest) => {
                files::read(&path, MAX_DOCUMENT_BYTES).is_ok_and(|it| digest_of(&it) == digest)
            }
            // What was there and could not be read is forbidden, whatever it now holds.
            Err(_) => self.stamp.is_some(),
        }
    }
}

impl Place {
    fn of(path: &Path, folder: &Path) -> Self {
        Self::File(path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into_owned())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => f.write_str(path),
            // A URL's query may hold a secret.
            Self::Url(url) => f.write_str(url.split('?').next().unwrap_or(url)),
        }
    }
}

impl Reading {
    pub(super) fn new(
        folder: &Path,
        earlier: Option<Arc<Record>>,
        keeps_urls: bool,
        downloads: Downloads,
    ) -> Self {
        Self { folder: folder.into(), earlier, keeps_urls, downloads, read: Mutex::default() }
    }

    /// What has been read so far.
    pub(super) fn all(&self) -> Vec<(Document, Contents)> {
        self.read.lock().values().cloned().collect()
    }

    fn once(
        &self,
        owner: &Owner,
        place: Place,
        stamp: Option<String>,
        read: impl FnOnce() -> Result<Vec<u8>, String>,
    ) -> Result<Vec<u8>, String> {
        let mut all = self.read.lock();
        let (_, contents) = all.entry((owner.clone(), place.clone())).or_insert_with(|| {
            let contents = read().map(Arc::from);
            let outcome = contents.as_deref().map(digest_of).map_err(String::clone);
            (Document { owner: owner.clone(), place, outcome, stamp }, contents)
        });
        contents.as_deref().map(<[u8]>::to_vec).map_err(String::clone)
    }
}

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reading").field("folder", &self.folder).finish_non_exhaustive()
    }
}

fn digest_of(contents: &[u8]) -> Digest {
    Hasher::new("document").bytes(contents).finish()
}
