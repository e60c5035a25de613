//! Getting a description, and the documents that it refers to, from where it is allowed to look.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use effectgate_core::digest::Hasher;
use effectgate_egress::{Limits, OpenCassette, PlainClient, Route, UpstreamSettings};

use url::Url;

use super::Loader;
use crate::config::{Config, Documents, MAX_DOCUMENT_BYTES, Owner, SourceEntry, as_url, read_file};

const LIMITS: Limits =
    Limits { timeout: Duration::from_secs(60), max_body: MAX_DOCUMENT_BYTES as usize };

/// Why a `$ref` to a URL is not followed.
pub(crate) const IS_REMOTE: &str = "it is remote; allow that with `references: {remote: true}`";

/// Where one description may look.
#[derive(Default)]
pub(crate) struct Reach {
    /// The folder under which the description may refer to files, if not its own.
    pub(crate) root: Option<PathBuf>,
    /// The gate's own files and folders, which may well lie under `root`.
    pub(crate) private: Vec<PathBuf>,
    /// The description may refer to URLs.
    pub(crate) remote: bool,
    pub(crate) route: Route,
    /// Nothing is fetched, because the source replays a cassette.
    pub(crate) offline: bool,
    /// Where the last good copies of fetched documents are.
    pub(crate) copies: Option<PathBuf>,
    /// Stands between the description and its files and URLs, if the configuration is guarded.
    pub(crate) documents: Documents,
    /// The source whose documents they are accepted as.
    pub(crate) owner: Owner,
}

/// A document from a URL. A copy stands in for it while its server is out of reach, so that an
/// outage neither stops the gate nor counts as a change.
pub(crate) struct Fetched {
    copy: PathBuf,
    bytes: Vec<u8>,
}

impl Fetched {
    /// Keeps a copy of each of these, which are then gone from the list.
    pub(super) fn keep_all(fetched: &mut Vec<Self>) {
        for error in fetched.drain(..).filter_map(|it| it.keep().err()) {
            tracing::warn!(%error, "cannot keep a copy of a description, for when its server is away");
        }
    }

    fn keep(self) -> io::Result<()> {
        let Some(folder) = self.copy.parent() else { return Ok(()) };
        if fs::read(&self.copy).is_ok_and(|kept| kept == self.bytes) {
            return Ok(());
        }
        fs::create_dir_all(folder)?;
        let file = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&file, &self.bytes)?;
        Ok(file.persist(&self.copy).map(drop)?)
    }
}

impl Reach {
    /// The files that a source's entry allows, and no URL.
    pub(crate) fn files_of(config: &Config, name: &str, source: &SourceEntry) -> Self {
        Self {
            root: source.references.root.as_ref().map(|root| config.folder.join(root)),
            private: config.own_files(),
            documents: config.documents.clone(),
            owner: Owner::Source(name.to_owned()),
            ..Self::default()
        }
    }

    /// All that the source which `loader` loads with these `settings` may look at.
    pub(super) fn of(
        Loader { config, name, entry, .. }: Loader<'_>,
        settings: &UpstreamSettings,
    ) -> Self {
        Self {
            remote: entry.references.remote,
            route: settings.route.clone(),
            offline: matches!(settings.cassette, Some(OpenCassette::Replaying(_))),
            copies: (!config.is_unaccepted()).then(|| config.data().join("descriptions")),
            ..Self::files_of(config, name, entry)
        }
    }

    /// Reads the description at `location`, which is a URL or a path from `folder`. It blocks.
    pub(super) fn open(
        &mut self,
        location: &str,
        folder: &Path,
        fetched: &mut Vec<Fetched>,
    ) -> Result<(Url, Vec<u8>), String> {
        Ok(match as_url(location) {
            Some(url) if url.password().is_some() => {
                return Err("a URL must not hold a password; save the description to a file".into());
            }
            Some(url) => {
                self.route.guard.written.push(url.clone());
                (url.clone(), self.fetch(&url, fetched)?)
            }
            None => {
                let unreadable = |why| {
                    format!(
                        "{why}; give the description's URL, or its path from the configuration's folder"
                    )
                };
                let path = std::path::absolute(folder.join(location)).map_err(unreadable)?;
                let read = || read_file(&path, MAX_DOCUMENT_BYTES).map_err(unreadable);
                let bytes = self.documents.file(&self.owner, &path, read)?;
                self.root = self.root.take().or_else(|| path.parent().map(Path::to_owned));
                (
                    Url::from_file_path(&path)
                        .map_err(|()| "its path cannot be written as a URL")?,
                    bytes,
                )
            }
        })
    }

    /// A description is not trusted: unchecked, it could show agents any file on the machine.
    pub(super) fn follow(&self, url: &Url, fetched: &mut Vec<Fetched>) -> Result<Vec<u8>, String> {
        match (url.scheme(), url.to_file_path()) {
            ("file", Ok(path)) => self.documents.file(&self.owner, &path, || self.read(&path)),
            ("http" | "https", _) if self.remote => self.fetch(url, fetched),
            ("http" | "https", _) => Err(IS_REMOTE.into()),
            _ => Err("it is neither a file nor an HTTP URL".into()),
        }
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        let outside = "it is outside the description's folder; name a wider one as `references: {root: FOLDER}`";
        let root = self.root.as_ref().ok_or(outside)?.canonicalize();
        let root = root.map_err(|why| format!("`references.root`: {why}"))?;
        let mut private = self.private.iter().flat_map(|own| own.canonicalize());
        match path.canonicalize().map_err(|why| why.to_string())? {
            path if !path.starts_with(root) => Err(outside.into()),
            path if private.any(|own| path.starts_with(own)) => {
                Err("it is the gate's own configuration, data or secret".into())
            }
            path if !path.is_file() => Err("it is not a file".into()),
            path => read_file(&path, MAX_DOCUMENT_BYTES).map_err(|why| why.to_string()),
        }
    }

    fn fetch(&self, url: &Url, fetched: &mut Vec<Fetched>) -> Result<Vec<u8>, String> {
        self.documents.url(&self.owner, url, |accepted| self.fetch_or(url, accepted, fetched))
    }

    /// If the server is out of reach, this gives the `accepted` document or else the last copy.
    fn fetch_or(
        &self,
        url: &Url,
        accepted: Option<Vec<u8>>,
        fetched: &mut Vec<Fetched>,
    ) -> Result<Vec<u8>, String> {
        let name = Hasher::new("copy").text(url.as_str()).finish().to_string().replace(':', "-");
        let copy = self.copies.as_ref().map(|folder| folder.join(name));
        match self.download(url) {
            Ok(bytes) => {
                fetched.extend(copy.map(|copy| Fetched { copy, bytes: bytes.clone() }));
                Ok(bytes)
            }
            Err(why) => {
                let kept = accepted.or_else(|| read_file(&copy?, MAX_DOCUMENT_BYTES).ok());
                let kept = kept.ok_or_else(|| {
                    format!("it cannot be fetched: {why}; check the URL, or save it to a file")
                })?;
                let host = url.host_str().unwrap_or_default();
                tracing::warn!("using the last copy of a description from {host}: {why}");
                Ok(kept)
            }
        }
    }

    /// On a thread and a runtime of its own, so that it can block wherever it is called.
    fn download(&self, url: &Url) -> Result<Vec<u8>, String> {
        if self.offline {
            return Err("a source that replays a cassette does not use the network".into());
        }
        let download = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|why| why.to_string())?;
            runtime.block_on(PlainClient::new(self.route.clone()).download(url, LIMITS))
        };
        thread::scope(|scope| scope.spawn(download).join())
            .unwrap_or_else(|_| Err("it was interrupted".into()))
    }
}

/// A description's `location` for a message. A URL's query or user part may hold a secret.
pub(super) fn shown(location: &str) -> String {
    as_url(location)
        .map_or(location.to_owned(), |url| url.origin().ascii_serialization() + url.path())
}
