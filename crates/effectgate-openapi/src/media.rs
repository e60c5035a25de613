//! Choosing among the media types that an operation takes and gives.

use effectgate_core::http::is_json;
use serde_json::Value;

use crate::document::{Document, Version, items, members};

pub(crate) const JSON: &str = "application/json";

/// The longest media type, with its parameters.
const MAX_MEDIA_TYPE_BYTES: usize = 255;

/// The media types that a Swagger description states once for all its operations.
pub(crate) struct Media<'d> {
    document: &'d Document,
    consumes: Option<&'d str>,
    produces: Option<&'d str>,
}

impl<'d> Media<'d> {
    pub(crate) fn new(document: &'d Document) -> Self {
        let root = &document.root;
        Self {
            document,
            consumes: preferred(listed(&root["consumes"])),
            produces: preferred(listed(&root["produces"])),
        }
    }

    /// The best type for the body of a Swagger operation.
    pub(crate) fn consumes(&self, operation: &'d Value) -> &'d str {
        preferred(listed(&operation["consumes"])).or(self.consumes).unwrap_or(JSON)
    }

    /// The `accept` header, where the responses offer JSON.
    pub(crate) fn accept(&self, operation: &'d Value) -> Option<String> {
        let offered = |successes: bool| {
            members(&operation["responses"])
                .filter(move |(status, _)| status.starts_with('2') == successes)
                .filter_map(|(_, response)| self.document.resolve(response).ok())
                .flat_map(|response| members(&response["content"]))
                .map(|(media_type, _)| media_type)
        };
        let best = match self.document.version {
            Version::Swagger => preferred(listed(&operation["produces"])).or(self.produces),
            // To ask for JSON because the errors are JSON could lose a success that is not.
            _ => preferred(offered(true)).or_else(|| preferred(offered(false))),
        };
        best.filter(|best| is_json(best)).and_then(as_json).map(str::to_owned)
    }
}

/// Plain JSON, or else another kind of JSON, or else a range that includes it, or else the first.
pub(crate) fn preferred<'m>(offered: impl Iterator<Item = &'m str>) -> Option<&'m str> {
    offered.min_by_key(|offer| match as_json(offer) {
        Some(_) if essence(offer).eq_ignore_ascii_case(JSON) => 0,
        Some(_) if is_json(offer) => 1,
        Some(_) => 2,
        None => 3,
    })
}

/// What to call JSON that is sent under this media type or range, if it admits JSON.
pub(crate) fn as_json(offer: &str) -> Option<&str> {
    let fits_header = offer.len() <= MAX_MEDIA_TYPE_BYTES
        && offer.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    match essence(offer) {
        "*/*" | "application/*" | "application/*+json" => Some(JSON),
        _ => (fits_header && is_json(offer)).then(|| offer.trim()),
    }
}

fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

fn listed(list: &Value) -> impl Iterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}
