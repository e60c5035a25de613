//! The keywords that are kept, and the values that each may have.
//!
//! All others are dropped: examples, `xml` and extensions cost a model tokens and tell it little,
//! and `$id` or `$schema` would change how the assembled schema is read.

use effectgate_core::json::{as_integer, is_within_depth};
use indexmap::IndexSet;
use serde_json::{Number, Value};

use crate::document::{flag, items, members, scalar, text};

/// The deepest nesting of a `default`, a `const` or an `enum`.
pub(super) const MAX_LITERAL_DEPTH: usize = 16;

/// What a keyword holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    Schema,
    SchemaList,
    SchemaMap,
    Data,
}

pub(super) fn holds(keyword: &str) -> Holds {
    match keyword {
        "items"
        | "contains"
        | "additionalProperties"
        | "propertyNames"
        | "unevaluatedItems"
        | "unevaluatedProperties"
        | "not"
        | "if"
        | "then"
        | "else" => Holds::Schema,
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => Holds::SchemaList,
        "properties" | "patternProperties" | "dependentSchemas" => Holds::SchemaMap,
        _ => Holds::Data,
    }
}

/// Whether a keyword's schemas apply to the same value as the schema that holds them.
pub(super) fn applies_in_place(keyword: &str) -> bool {
    matches!(
        keyword,
        "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" | "dependentSchemas"
    )
}

/// Whether a keyword only describes, and so cannot make a value invalid.
pub(super) fn is_annotation(keyword: &str) -> bool {
    matches!(keyword, "title" | "description" | "default" | "deprecated" | "readOnly" | "writeOnly")
}

/// The subschemas that a keyword of a converted schema holds.
pub(super) fn subschemas<'v>(keyword: &str, value: &'v mut Value) -> Vec<&'v mut Value> {
    match (holds(keyword), value) {
        (Holds::Schema, schema) => vec![schema],
        (Holds::SchemaList, Value::Array(list)) => list.iter_mut().collect(),
        (Holds::SchemaMap, Value::Object(map)) => map.values_mut().collect(),
        _ => Vec::new(),
    }
}

/// A valid value for a keyword that holds data, if the keyword is kept and its value makes sense.
pub(super) fn data(keyword: &str, value: &Value) -> Option<Value> {
    match keyword {
        "type" => types(value),
        "title" | "description" | "format" | "pattern" | "contentEncoding" | "contentMediaType" => {
            value.as_str().filter(|text| !text.is_empty()).map(Value::from)
        }
        "deprecated" | "readOnly" | "writeOnly" | "uniqueItems" => {
            flag(value).filter(|set| *set).map(Value::from)
        }
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
            number(value).map(Value::from)
        }
        "multipleOf" => number(value).filter(|it| it.as_f64() > Some(0.0)).map(Value::from),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties"
        | "minContains" | "maxContains" => {
            number(value).and_then(|it| as_integer(&it).unwrap_or(it).as_u64()).map(Value::from)
        }
        "enum" if items(value).is_empty() => None,
        "enum" | "const" | "default" => {
            is_within_depth(value, MAX_LITERAL_DEPTH).then(|| value.clone())
        }
        "required" => Some(names(value)),
        "dependentRequired" => Some(members(value).map(|(key, list)| (key, names(list))).collect()),
        _ => None,
    }
}

/// A number, quoted or not.
pub(super) fn number(value: &Value) -> Option<Number> {
    value.as_number().cloned().or_else(|| text(value).parse().ok())
}

fn names(list: &Value) -> Value {
    items(list).iter().filter_map(scalar).collect::<IndexSet<_>>().into_iter().collect()
}

fn types(value: &Value) -> Option<Value> {
    let known = |name: &Value| match name {
        // Unquoted in YAML.
        Value::Null if value.is_array() => Some("null"),
        _ => super::types::NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(text(name))),
    };
    let stated = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let names: IndexSet<_> = stated.iter().map(known).collect::<Option<_>>()?;
    match names.len() {
        0 => None,
        1 => Some(names[0].into()),
        _ => Some(names.into_iter().collect()),
    }
}
