//! Strings that look like what a schema asks for.

use serde_json::Value;

use super::pattern::matching;
use crate::revision::describe::shape::Shape;

/// The longest string that is made up, in characters.
const MAX_LENGTH: usize = 4096;

const WORD: &str = "example";

/// [`WORD`] and a line break.
const BASE64: &str = "ZXhhbXBsZQo=";

/// Strings that may suit `shape`, the member `name`. Each `variant` starts with another.
pub(super) fn strings(shape: &Shape<'_>, name: &str, variant: usize) -> Vec<Value> {
    let lengths = |keyword| shape.all(keyword).filter_map(Value::as_u64).map(|it| it as usize);
    let longest = lengths("maxLength").min().unwrap_or(MAX_LENGTH);
    let shortest = lengths("minLength").max().unwrap_or(0).max(1).min(longest);
    if shortest > MAX_LENGTH {
        return Vec::new();
    }
    let format = shape.first("format").and_then(Value::as_str).unwrap_or_default();
    let is_base64 = [name, format].contains(&"base64")
        || format == "byte"
        || shape.all("contentEncoding").any(|encoding| encoding == "base64");

    let mut texts = Vec::new();
    if is_base64 {
        texts.extend([BASE64.to_owned(), "YWJj".repeat(shortest.div_ceil(4) + variant)]);
    }
    texts.extend(formatted(format, variant + 1));
    let suffix = if variant == 0 { String::new() } else { variant.to_string() };
    let length = (WORD.len() + suffix.len()).max(shortest).min(longest);
    let word = WORD.chars().cycle().take(length.saturating_sub(suffix.len()));
    texts.push(word.chain(suffix.chars()).collect());
    for pattern in shape.all("pattern").filter_map(Value::as_str) {
        let matches = (variant..variant + 3).filter_map(|it| matching(pattern, shortest, it));
        // A pattern that is not anchored takes padding.
        texts.extend(matches.map(|text| format!("{text:a<shortest$}")));
    }
    texts.retain(|text| (shortest..=longest).contains(&text.chars().count()));
    texts.push(String::new());
    texts.into_iter().map(Value::from).collect()
}

/// The `n`th value of a format. Hosts and addresses are those reserved for documentation.
fn formatted(format: &str, n: usize) -> Option<String> {
    Some(match format {
        "date-time" => format!("{}-01-31T12:00:00Z", 2029 + n),
        "date" => format!("{}-01-31", 2029 + n),
        "time" => format!("12:{:02}:00Z", n % 60),
        "duration" => format!("PT{n}H"),
        "email" | "idn-email" => format!("user{n}@example.com"),
        "hostname" | "idn-hostname" => format!("host{n}.example.com"),
        "ipv4" => format!("192.0.2.{}", n % 256),
        "ipv6" => format!("2001:db8::{n:x}"),
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" | "uri-template" => {
            format!("https://example.com/{n}")
        }
        "uuid" => format!("00000000-0000-4000-8000-{n:012x}"),
        "json-pointer" => format!("/{n}"),
        "int32" | "int64" | "uint32" | "uint64" | "decimal" => n.to_string(),
        _ => return None,
    })
}
