//! The form of an imported schema that its tool's digest covers.
//!
//! Stored approvals and grants are bound to that digest, so this form is part of the stored format
//! and must not change when the gate learns to enforce more. What it leaves out can only refuse
//! arguments, and never changes a request. Arguments are checked against the whole schema once more
//! before they are sent.

use effectgate_core::schema::{UNCHECKABLE, is_plain_pattern};
use serde_json::Value;

use super::convert::RECURSION;
use super::keyword::subschemas;

/// An input schema that this crate has made, as its tool's digest covers it.
pub fn schema_identity(mut schema: Value) -> Value {
    if let Some(Value::Object(definitions)) = schema.get_mut("$defs") {
        for definition in definitions.values_mut() {
            reduce(definition);
        }
    }
    reduce(&mut schema);
    schema
}

/// Takes out what the digest does not cover, and says whether a pattern was among that.
fn reduce(schema: &mut Value) -> bool {
    let Value::Object(keywords) = schema else { return false };
    if keywords.get("$comment").is_some_and(|comment| comment == RECURSION) {
        keywords.shift_remove("$ref");
    }
    keywords.retain(|keyword, _| {
        ![UNCHECKABLE, "$comment", "dependencies"].contains(&keyword.as_str())
    });
    let mut loosened = Vec::new();
    for (keyword, value) in &mut *keywords {
        let mut dropped = match (keyword.as_str(), &mut *value) {
            ("pattern", Value::String(pattern)) => !is_plain_pattern(pattern),
            ("patternProperties", Value::Object(by_pattern)) => {
                let before = by_pattern.len();
                by_pattern.retain(|pattern, _| is_plain_pattern(pattern));
                by_pattern.len() < before
            }
            _ => false,
        };
        for subschema in subschemas(keyword, value) {
            dropped |= reduce(subschema);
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
