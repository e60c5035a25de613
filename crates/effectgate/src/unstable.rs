//! For the `effectgate` binary alone. Anything here may change in any release.

use std::path::Path;

pub use effectgate_openapi::{Description, Scheme};

use crate::catalog::documents::{self, Reach};
use crate::config::{FromText, HttpUrl, SourceName};
pub use crate::doctor::{Check, Finding, Severity, examine};

/// Reads a description as the source `name` would, before there is a configuration.
pub fn survey(location: &str, name: &str, url: Option<&str>) -> Result<Description, String> {
    let SourceName(source) = SourceName::from_text(name)?;
    let url = url.map(HttpUrl::from_text).transpose()?.map(|url| url.0);
    let options = effectgate_openapi::Options { source, url, ..Default::default() };
    let imported = documents::import(location, Path::new("."), Reach::default(), options);
    imported.map(|imported| imported.description).map_err(|why| format!("{location}: {why}"))
}
