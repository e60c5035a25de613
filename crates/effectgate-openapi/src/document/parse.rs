//! From bytes to a tree, forgiving what published descriptions get away with.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use effectgate_core::text::{clip, decode, pasting_accident};
use flate2::bufread::MultiGzDecoder;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::MAX_BYTES;
use super::tree::{MAX_NODES, Tree};
use crate::ImportError;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The deepest nesting in YAML, whose parser needs much stack for each level. JSON may nest 127 deep.
const MAX_DEPTH: usize = 64;

/// The most parser events that all YAML aliases together may repeat.
const MAX_ALIAS_EVENTS: usize = 1_000_000;

/// A file's content, whether it is gzipped or not.
pub(super) fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, ImportError> {
    let mut content = Cow::Borrowed(bytes);
    if bytes.starts_with(&GZIP_MAGIC) {
        let mut unpacked = Vec::new();
        MultiGzDecoder::new(bytes)
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut unpacked)
            .map_err(|why| ImportError::Gzip(why.to_string()))?;
        content = unpacked.into();
    }
    if content.len() > MAX_BYTES { Err(ImportError::TooLarge) } else { Ok(content) }
}

/// As [`parse`], but what was never meant as a description is not blamed for its syntax.
pub(super) fn parse_root(bytes: &[u8]) -> Result<Tree, ImportError> {
    let text = decode(bytes)?;
    let is_meant = || text.contains("openapi") || text.contains("swagger");
    match text.trim_start().chars().next() {
        Some('<') | None => Err(ImportError::NotADescription),
        Some('{') => parse_text(&text),
        Some(_) => parse_text(&text)
            .map_err(|error| if is_meant() { error } else { ImportError::NotADescription }),
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Tree, ImportError> {
    parse_text(&decode(bytes)?)
}

fn parse_text(text: &str) -> Result<Tree, ImportError> {
    let syntax = |format, error: &dyn fmt::Display| {
        let mut cause = clip(&error.to_string(), 300).into_owned();
        // Prose in a description may hold a fence or such a space by right, so both are told.
        if let Some((line, fix)) = pasting_accident(text) {
            cause = format!("at line {line} {fix} ({cause})");
        }
        ImportError::Syntax { format, cause }
    };
    if text.trim_start().starts_with('{') {
        // YAML may open with a brace too, but JSON is faster to read and its complaint more apt.
        serde_json::from_str(text).or_else(|error| match error.classify() {
            // Only our own limits fail so, and they hold for YAML too.
            serde_json::error::Category::Data => Err(syntax("JSON", &error)),
            _ => yaml(text).map_err(|_| syntax("JSON", &error)),
        })
    } else {
        yaml(text).map_err(|error| match error.budget_breach() {
            Some(_) => ImportError::Explosion,
            None => syntax("YAML", &error),
        })
    }
}

fn yaml(text: &str) -> Result<Tree, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! {
        // `NO` is a country and `012` a code.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        // A property may be called `null`.
        null_as_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            max_aliases: MAX_ALIAS_EVENTS,
            max_merge_keys: MAX_ALIAS_EVENTS,
            // One anchor for every operation's error response is ordinary.
            enforce_alias_anchor_ratio: false,
        },
    };
    Ok(serde_saphyr::from_str_with_options(text, options)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_scalars_mean_what_their_authors_meant() {
        let text =
            "200: [NO, on, 012, true, ~, .inf]\nnull: 18446744073709552000\nid: 9007199254740993";
        assert_eq!(
            parse(text.as_bytes()).unwrap().root().to_value(),
            json!({
                "200": ["NO", "on", "012", true, null, ".inf"],
                "null": 18446744073709552000.0,
                "id": 9007199254740993_u64,
            })
        );
    }

    #[test]
    fn the_last_of_a_repeated_key_counts() {
        let tree = parse(br#"{"b": 1, "a": 2, "b": 3}"#).unwrap();
        assert_eq!(tree.root().members().count(), 2);
        assert_eq!(tree.root().get("b").to_value(), 3);
    }

    #[test]
    fn aliases_cannot_multiply_without_bound() {
        let mut text = "openapi: 3.0.0\nl0: &l0 [x, x]\n".to_owned();
        for level in 1..40 {
            text += &format!("l{level}: &l{level} [*l{0}, *l{0}]\n", level - 1);
        }
        assert!(matches!(parse(text.as_bytes()), Err(ImportError::Explosion)));
    }

    #[test]
    fn nesting_cannot_exhaust_the_stack() {
        for start in [r#"{"openapi": "#, "openapi: "] {
            assert!(parse(format!("{start}{}", "[".repeat(100_000)).as_bytes()).is_err());
        }
        let mappings: String = (0..200).map(|n| format!("{}openapi:\n", " ".repeat(n))).collect();
        assert!(parse(mappings.as_bytes()).is_err());
    }
}
