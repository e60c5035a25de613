//! Copying a source's description into a replica.
//!
//! A replica cannot just point to the original. It does not know which files are the user's secrets,
//! so a `$ref` could lead its gate to one.

use std::path::{Component, Path, PathBuf};

use effectgate_openapi::Options;
use url::Url;

use crate::config::{Config, Documents, SourceEntry};
use crate::source::documents::Reach;
use crate::source::openapi::documents;

/// A description's copy. Its paths are from the replica's folder.
pub(super) struct Copied {
    pub(super) file: PathBuf,
    /// The folder that has it and the documents that it refers to, placed as the originals are.
    pub(super) root: PathBuf,
    pub(super) documents: Vec<(PathBuf, Vec<u8>)>,
}

/// Reads `file`, and whichever files the user's gate would let it refer to. It fetches nothing.
pub(super) fn copy(
    config: &Config,
    source: &str,
    entry: &SourceEntry,
    file: &Path,
    documents: Documents,
) -> Result<Copied, String> {
    let fail = |why: String| format!("{}: {why}", file.display());
    // An absolute path cannot be taken for a URL.
    let path = std::path::absolute(file).map_err(|why| fail(why.to_string()))?;
    let options = Options { source: source.to_owned(), ..Options::default() };
    let reach = Reach { documents, ..Reach::files_of(config, source, entry) };
    let (root, mut documents) = (Path::new("descriptions").join(source), Vec::new());
    let keep = |url: &Url, bytes: &[u8]| documents.push((root.join(place(url)), bytes.to_vec()));
    documents::import_showing(&path.to_string_lossy(), &config.folder, reach, options, keep)
        .map_err(fail)?;
    let file = documents.first().map(|(path, _)| path.clone()).unwrap_or_default();
    Ok(Copied { file, root, documents })
}

/// A relative path for the file at `url`, which leads nowhere but down.
fn place(url: &Url) -> PathBuf {
    // One that was made from a path keeps its `..` until it is parsed.
    let url = Url::parse(url.as_str()).unwrap_or_else(|_| url.clone());
    let path = url.to_file_path().unwrap_or_default();
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn no_address_leads_out_of_the_folder() {
        for (url, expected) in [
            ("file:///api/v1/../shop%20v2.yaml", "api/shop v2.yaml"),
            ("file:///api/..%2F..%2F..%2Fshop.yaml", "api/shop.yaml"),
        ] {
            assert_eq!(place(&url.parse().unwrap()), Path::new(expected), "{url}");
        }
    }
}
