//! A parsed description, and the references within it.

use std::cell::Cell;

use effectgate_core::text::clip;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::error::{ImportError, Unusable};

/// The most that references to path items, parameters, bodies and responses may stand for in all.
/// Each use reads its target anew, so a small file could otherwise ask for any amount of work.
pub(crate) const MAX_EXPANSION_BYTES: usize = 512 << 20;

/// The longest chain of references that lead only to another reference.
const MAX_HOPS: usize = 64;

/// A description while it is being imported.
///
/// Indexing a [`Value`] gives null for whatever is missing or misshapen, so readers take what makes
/// sense and pass over the rest.
pub(crate) struct Document {
    pub(crate) root: Value,
    pub(crate) version: Version,
    expansion_left: Cell<usize>,
}

/// The versions that are read differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Swagger,
    OpenApi30,
    /// 3.1 and later, whose schemas are JSON Schema 2020-12.
    OpenApi31,
}

impl Document {
    pub(crate) fn new(root: Value) -> Result<Self, ImportError> {
        let stated = scalar(&root["openapi"])
            .or_else(|| scalar(&root["swagger"]))
            .ok_or(ImportError::NotADescription)?;
        let mut numbers = stated.trim().split('.');
        let version = match (numbers.next(), numbers.next()) {
            (Some("2"), _) => Version::Swagger,
            (Some("3"), Some("0") | None) => Version::OpenApi30,
            (Some("3"), _) => Version::OpenApi31,
            _ => return Err(ImportError::Version(clip(&stated, 40).into_owned())),
        };
        Ok(Self { root, version, expansion_left: Cell::new(MAX_EXPANSION_BYTES) })
    }

    /// What one `$ref` points at.
    pub(crate) fn target(&self, reference: &str) -> Result<&Value, Unusable> {
        let fragment =
            reference.strip_prefix('#').ok_or_else(|| Unusable::External(quote(reference)))?;
        self.root
            .pointer(&percent_decode_str(fragment).decode_utf8_lossy())
            .or_else(|| self.root.pointer(fragment))
            .ok_or_else(|| Unusable::Dangling(quote(reference)))
    }

    /// The object that `value` is or refers to. Not for schemas, which are shared instead.
    pub(crate) fn resolve<'d>(&'d self, mut value: &'d Value) -> Result<&'d Value, Unusable> {
        let mut hops = 0;
        while let Some(reference) = value["$ref"].as_str() {
            hops += 1;
            if hops > MAX_HOPS {
                return Err(Unusable::Endless(quote(reference)));
            }
            if self.expansion_left.get() == 0 {
                return Err(Unusable::Expansion);
            }
            value = self.target(reference)?;
            self.expansion_left.update(|left| left.saturating_sub(weight(value)));
        }
        Ok(value)
    }
}

/// The items of an array; none for anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The members of an object; none for anything else.
pub(crate) fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(key, member)| (key.as_str(), member))
}

/// A string without the space around it; empty for anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

/// A string, or a number or boolean that stands where a string was meant.
pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A boolean, quoted or not.
pub(crate) fn flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| text(value).parse().ok())
}

/// Enough of a reference to find it by. A reason is copied to every operation that it stops.
fn quote(reference: &str) -> String {
    clip(reference, 200).into_owned()
}

/// Roughly the bytes that `value` takes.
fn weight(value: &Value) -> usize {
    const NODE_BYTES: usize = 32;
    NODE_BYTES
        + value.as_str().map_or(0, str::len)
        + items(value).iter().map(weight).sum::<usize>()
        + members(value).map(|(key, member)| key.len() + weight(member)).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pointer_is_unescaped_as_a_url_and_then_as_a_pointer() {
        let document = Document::new(json!({"openapi": "3.1.0", "/a/{b}": 1, "5%25": 2})).unwrap();
        assert_eq!(document.target("#/~1a~1%7Bb%7D").unwrap(), 1);
        assert_eq!(document.target("#/5%25").unwrap(), 2);
    }

    #[test]
    fn references_cannot_expand_without_bound() {
        let document = Document::new(json!({"swagger": 2, "big": "x".repeat(1 << 20)})).unwrap();
        let reference = json!({"$ref": "#/big"});
        let followed = (0..1000).take_while(|_| document.resolve(&reference).is_ok()).count();
        assert_eq!(followed, MAX_EXPANSION_BYTES >> 20);
    }
}
