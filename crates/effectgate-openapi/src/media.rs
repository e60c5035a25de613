//! Media types, and choosing among those that an operation takes and gives.

use std::collections::HashMap;

use effectgate_core::http::is_json;

use crate::document::{Document, Node, Version};

pub(crate) const JSON: &str = "application/json";
pub(crate) const FORM: &str = "application/x-www-form-urlencoded";
pub(crate) const MULTIPART: &str = "multipart/form-data";
pub(crate) const BYTES: &str = "application/octet-stream";

/// The longest media type, with its parameters.
const MAX_MEDIA_TYPE_BYTES: usize = 255;

/// The most media types that are read from one list.
pub(crate) const MAX_OFFERS: usize = 64;

/// Words that mark a subtype as text, as in `atom+xml` or `x-ndjson`.
const TEXT_FORMATS: [&str; 16] = [
    "csv",
    "graphql",
    "javascript",
    "json",
    "jsonl",
    "jsonlines",
    "jwt",
    "ldjson",
    "markdown",
    "ndjson",
    "sdp",
    "sql",
    "toml",
    "xml",
    "yaml",
    "yml",
];

/// What a media type or range holds, in order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Json,
    Form,
    Multipart,
    Text,
    Bytes,
}

impl Kind {
    pub(crate) fn of(offer: &str) -> Self {
        let essence = essence(offer);
        let is_text_format = |word| TEXT_FORMATS.contains(&word);
        match essence.split_once('/').unwrap_or_default() {
            _ if is_json(offer) || essence == "json" => Self::Json,
            ("*" | "application", "*") => Self::Json,
            _ if essence == FORM => Self::Form,
            ("multipart", _) => Self::Multipart,
            ("text", _) => Self::Text,
            ("application", subtype) if subtype.split(['+', '-']).any(is_text_format) => Self::Text,
            _ => Self::Bytes,
        }
    }
}

/// The best of these: by kind, then plain JSON before other JSON, and a type before a range.
pub(crate) fn preferred<'m>(offered: impl Iterator<Item = &'m str>) -> Option<&'m str> {
    offered.min_by_key(|offer| (Kind::of(offer), !is_concrete(offer), essence(offer) != JSON))
}

/// What to call content that is sent under this media type or range.
pub(crate) fn label(offer: &str) -> &str {
    match Kind::of(offer) {
        _ if is_concrete(offer) => offer.trim(),
        Kind::Json => JSON,
        Kind::Form => FORM,
        Kind::Multipart => MULTIPART,
        Kind::Text => "text/plain",
        Kind::Bytes => BYTES,
    }
}

/// Whether this is one media type, and fits a header.
pub(crate) fn is_concrete(media_type: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && !name.contains(['*', ',', ' ', '/']);
    media_type.len() <= MAX_MEDIA_TYPE_BYTES
        && media_type.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && essence(media_type).split_once('/').is_some_and(|(a, b)| is_name(a) && is_name(b))
}

/// Whether content of this media type may be sent where `offer` is asked for.
pub(crate) fn admits(offer: &str, media_type: &str) -> bool {
    let (offer, media_type) = (essence(offer), essence(media_type));
    let in_range = offer.strip_suffix('*').is_some_and(|start| media_type.starts_with(start));
    in_range || [BYTES, "*/*", &media_type].contains(&&*offer)
}

/// A media type without its parameters, in lower case.
pub(crate) fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The parameters after the first `;` of a header's value, with names in lower case and values
/// unquoted. None if a quote is left open, or a name is given twice.
pub(crate) fn parameters(header: &str) -> Option<HashMap<String, String>> {
    let mut found = HashMap::new();
    let mut rest = header.split_once(';').unwrap_or_default().1;
    while let Some((name, after)) = rest.split_once('=') {
        let (value, after) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => unquote(quoted)?,
            None => {
                let (value, after) = after.split_once(';').unwrap_or((after, ""));
                (value.trim().to_owned(), after)
            }
        };
        let name = name.rsplit(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        if found.insert(name, value).is_some() {
            return None;
        }
        rest = after;
    }
    Some(found)
}

/// The text up to the closing quote, and what follows that.
fn unquote(quoted: &str) -> Option<(String, &str)> {
    let mut text = String::new();
    let mut rest = quoted.chars();
    loop {
        match rest.next()? {
            '"' => return Some((text, rest.as_str())),
            '\\' if rest.as_str().starts_with(['"', '\\']) => text.extend(rest.next()),
            other => text.push(other),
        }
    }
}

/// What a Swagger operation, or else the root, lists under `consumes` or `produces`.
pub(crate) fn listed<'d>(document: &'d Document, operation: Node<'d>, key: &str) -> Vec<&'d str> {
    let own = operation.get(key);
    let list = if own.is_empty() && own.text().is_empty() { document.root().get(key) } else { own };
    list.items().take(MAX_OFFERS).chain([list]).filter_map(Node::as_str).collect()
}

/// The `accept` header, where the responses offer JSON.
pub(crate) fn accept<'d>(document: &'d Document, operation: Node<'d>) -> Option<String> {
    let offered = |successes: bool| {
        let responses = operation.get("responses").members();
        responses
            .filter(move |(status, _)| status.starts_with('2') == successes)
            .filter_map(|(_, response)| document.resolve_nearby(response))
            .flat_map(|response| response.get("content").members())
            .map(|(media_type, _)| media_type)
    };
    let best = match document.version {
        Version::Swagger => preferred(listed(document, operation, "produces").into_iter()),
        // To ask for JSON because the errors are JSON could lose a success that is not.
        _ => preferred(offered(true)).or_else(|| preferred(offered(false))),
    };
    best.filter(|best| is_json(best)).map(|best| label(best).to_owned())
}
