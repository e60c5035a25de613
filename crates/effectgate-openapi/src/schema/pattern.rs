//! Dropping the patterns that the validator cannot compile, such as those with look-around.
//!
//! Compiling is slow, so it waits until a tool's schema is asked for.

use effectgate_core::schema::InputSchema;
use serde_json::{Value, json};

use super::keyword::subschemas;

/// Drops patterns such that `schema` accepts more, never less, and says whether it dropped any.
pub(super) fn drop_unusable_patterns(schema: &mut Value) -> bool {
    let Value::Object(keywords) = schema else { return false };
    let mut loosened = Vec::new();
    for (keyword, value) in &mut *keywords {
        let mut dropped = match (keyword.as_str(), &mut *value) {
            ("pattern", Value::String(pattern)) => !compiles(pattern),
            ("patternProperties", Value::Object(by_pattern)) => {
                let before = by_pattern.len();
                by_pattern.retain(|pattern, _| compiles(pattern));
                by_pattern.len() < before
            }
            _ => false,
        };
        for subschema in subschemas(keyword, value) {
            dropped |= drop_unusable_patterns(subschema);
        }
        if dropped {
            loosened.push(keyword.clone());
        }
    }
    for keyword in &loosened {
        // Under these keywords, a looser subschema would make the whole stricter.
        let unsound: &[&str] = match keyword.as_str() {
            "pattern" => &["pattern"],
            "patternProperties" => &["additionalProperties", "unevaluatedProperties"],
            "contains" => &["maxContains"],
            "not" => &["not"],
            "if" => &["if"],
            "oneOf" => {
                if let Some(alternatives) = keywords.shift_remove("oneOf") {
                    keywords.entry("anyOf").or_insert(alternatives);
                }
                &[]
            }
            _ => &[],
        };
        keywords.retain(|keyword, _| !unsound.contains(&keyword.as_str()));
    }
    !loosened.is_empty()
}

/// Asks the validator itself, since it translates a pattern before it compiles it.
fn compiles(pattern: &str) -> bool {
    InputSchema::new(json!({"pattern": pattern})).check().is_ok()
}
