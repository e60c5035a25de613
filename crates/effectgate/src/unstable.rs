//! For the `effectgate` binary alone. Anything here may change in any release.

use std::path::Path;

pub use effectgate_openapi::{Description, Scheme};

use crate::catalog::openapi::MAX_BYTES;
use crate::config::{FromText, HttpUrl, SourceName, read_file};

/// Reads a description as the source `name` would, before there is a configuration.
pub fn survey(path: &Path, name: &str, url: Option<&str>) -> Result<Description, String> {
    let SourceName(source) = SourceName::from_text(name)?;
    let url = url.map(HttpUrl::from_text).transpose()?.map(|url| url.0);
    let bytes = read_file(path, MAX_BYTES).map_err(|why| format!("{}: {why}", path.display()))?;
    let options = effectgate_openapi::Options { source, url, ..Default::default() };
    effectgate_openapi::import(&bytes, &options).map_err(|why| format!("{}: {why}", path.display()))
}
