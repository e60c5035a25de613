//! Importing a description, with the documents that it refers to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use effectgate_core::digest::{Digest, Hasher};
use effectgate_openapi::{Description, Options};
use url::Url;

use crate::source::documents::{Fetched, Reach};

pub(crate) struct Imported {
    pub(crate) description: Description,
    /// Of the contents of every document that was read.
    pub(crate) digest: Digest,
    pub(crate) fetched: Vec<Fetched>,
    /// The files that the description refers to, even those that could not be read.
    pub(crate) referred: BTreeSet<PathBuf>,
}

/// Imports the description at `location`, which is a URL or a path from `folder`. It blocks.
pub(crate) fn import(
    location: &str,
    folder: &Path,
    reach: Reach,
    options: Options,
) -> Result<Imported, String> {
    import_showing(location, folder, reach, options, |_, _| {})
}

/// [`import`], which also shows each document that it reads to `observer`, the description itself first.
pub(crate) fn import_showing(
    location: &str,
    folder: &Path,
    mut reach: Reach,
    mut options: Options,
    mut observer: impl FnMut(&Url, &[u8]),
) -> Result<Imported, String> {
    let mut fetched = Vec::new();
    let (url, bytes) = reach.open(location, folder, &mut fetched)?;
    observer(&url, &bytes);
    options.location = Some(url);

    let mut digests = vec![Hasher::new("document").bytes(&bytes).finish()];
    let mut referred = BTreeSet::new();
    let mut load = |url: &Url| {
        referred.extend(url.to_file_path().ok().filter(|_| url.scheme() == "file"));
        let bytes = reach.follow(url, &mut fetched)?;
        observer(url, &bytes);
        digests.push(Hasher::new("document").bytes(&bytes).finish());
        Ok(bytes)
    };
    let description = effectgate_openapi::import_with(&bytes, &options, &mut load)
        .map_err(|why| why.to_string())?;
    let digest = digests.into_iter().fold(Hasher::new("description"), Hasher::digest).finish();
    Ok(Imported { description, digest, fetched, referred })
}
