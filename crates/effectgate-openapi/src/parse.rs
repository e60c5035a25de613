//! From bytes to a JSON value, forgiving what published descriptions get away with.

use std::fmt;

use effectgate_core::text::{clip, decode};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::ImportError;

/// The largest description.
pub(crate) const MAX_BYTES: usize = 128 << 20;

/// The deepest nesting in YAML, whose parser needs much stack for each level. JSON may nest 127 deep.
const MAX_DEPTH: usize = 64;

/// The most scalars, sequences and mappings in YAML.
const MAX_NODES: usize = 10_000_000;

/// The most parser events that all YAML aliases together may repeat.
const MAX_ALIAS_EVENTS: usize = 1_000_000;

pub(crate) fn parse(bytes: &[u8]) -> Result<Value, ImportError> {
    if bytes.len() > MAX_BYTES {
        return Err(ImportError::TooLarge);
    }
    let text = decode(bytes)?;
    let syntax = |format, error: &dyn fmt::Display| ImportError::Syntax {
        format,
        cause: clip(&error.to_string(), 300).into_owned(),
    };
    match text.trim_start().chars().next() {
        // YAML may open with a brace too, but JSON is faster to read and its complaint more apt.
        Some('{') => serde_json::from_str(&text)
            .or_else(|error| yaml(&text).map_err(|_| syntax("JSON", &error))),
        Some('<') | None => Err(ImportError::NotADescription),
        Some(_) => yaml(&text).map_err(|error| {
            if text.contains("openapi") || text.contains("swagger") {
                syntax("YAML", &error)
            } else {
                ImportError::NotADescription
            }
        }),
    }
}

fn yaml(text: &str) -> Result<Value, Box<serde_saphyr::Error>> {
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
    Ok(serde_saphyr::from_str_with_options::<Lenient>(text, options)?.0)
}

/// Reads as [`Value`] does, except that an integer beyond 64 bits becomes a double, as in JSON.
struct Lenient(Value);

impl<'de> Deserialize<'de> for Lenient {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LenientVisitor).map(Self)
    }
}

struct LenientVisitor;

impl<'de> Visitor<'de> for LenientVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_i128<E>(self, number: i128) -> Result<Value, E> {
        Ok((number as f64).into())
    }

    fn visit_u128<E>(self, number: u128) -> Result<Value, E> {
        Ok((number as f64).into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Lenient(item)) = sequence.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some((key, Lenient(member))) = mapping.next_entry()? {
            members.insert(key, member);
        }
        Ok(members.into())
    }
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
            parse(text.as_bytes()).unwrap(),
            json!({
                "200": ["NO", "on", "012", true, null, ".inf"],
                "null": 18446744073709552000.0,
                "id": 9007199254740993_u64,
            })
        );
    }

    #[test]
    fn aliases_cannot_multiply_without_bound() {
        let mut text = "openapi: 3.0.0\nl0: &l0 [x, x]\n".to_owned();
        for level in 1..40 {
            text += &format!("l{level}: &l{level} [*l{0}, *l{0}]\n", level - 1);
        }
        assert!(matches!(parse(text.as_bytes()), Err(ImportError::Syntax { .. })));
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
