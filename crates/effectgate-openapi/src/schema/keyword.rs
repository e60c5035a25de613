//! The keywords that are kept, and the values that each may have.
//!
//! All others constrain nothing, and are dropped: large examples, `xml` and extensions cost a model tokens and tell it
//! little, and `$id` or `$schema` would change how the assembled schema is read.

use effectgate_core::json::{as_integer, is_within_depth};
use indexmap::IndexSet;
use serde_json::Value;

use crate::document::Node;

/// The deepest nesting of a `default`, a `const` or an `enum`.
pub(super) const MAX_LITERAL_DEPTH: usize = 16;

/// The longest example that is kept.
const MAX_EXAMPLE_BYTES: usize = 64;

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
        "items" | "contains" | "unevaluatedItems" => Holds::Schema,
        "additionalProperties" | "propertyNames" | "unevaluatedProperties" => Holds::Schema,
        "not" | "if" | "then" | "else" => Holds::Schema,
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => Holds::SchemaList,
        "properties" | "patternProperties" => Holds::SchemaMap,
        "dependentSchemas" | "dependencies" => Holds::SchemaMap,
        _ => Holds::Data,
    }
}

/// Whether a keyword's schemas apply to the same value as the schema that holds them.
pub(super) fn applies_in_place(keyword: &str) -> bool {
    let is_combinator = matches!(keyword, "allOf" | "anyOf" | "oneOf" | "not");
    is_combinator || matches!(keyword, "if" | "then" | "else" | "dependentSchemas" | "dependencies")
}

/// Whether a keyword only describes, and so cannot make a value invalid.
pub(super) fn is_annotation(keyword: &str) -> bool {
    matches!(
        keyword,
        "title" | "description" | "default" | "examples" | "deprecated" | "readOnly" | "writeOnly"
    )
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
pub(super) fn data(keyword: &str, value: Node<'_>) -> Option<Value> {
    match keyword {
        "type" => types(value),
        "title" | "description" | "format" | "pattern" | "contentEncoding" | "contentMediaType" => {
            value.as_str().filter(|text| !text.is_empty()).map(Value::from)
        }
        "deprecated" | "readOnly" | "writeOnly" | "uniqueItems" => {
            value.flag().filter(|set| *set).map(Value::from)
        }
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
            value.number().map(Value::from)
        }
        "multipleOf" => value.number().filter(|it| it.as_f64() > Some(0.0)).map(Value::from),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties"
        | "minContains" | "maxContains" => {
            value.number().and_then(|it| as_integer(&it).unwrap_or(it).as_u64()).map(Value::from)
        }
        "enum" if !value.is_array() || value.is_empty() => None,
        "enum" | "const" | "default" => {
            Some(value.to_value()).filter(|it| is_within_depth(it, MAX_LITERAL_DEPTH))
        }
        "required" => Some(names(value)),
        "dependentRequired" => {
            Some(value.members().map(|(key, list)| (key, names(list))).collect())
        }
        _ => None,
    }
}

/// The `examples` for a schema or parameter that gives a short scalar of the type `kind`.
pub(super) fn examples(holder: Node<'_>, kind: &Value) -> Option<Value> {
    let example = holder.find("example").or_else(|| holder.get("examples").items().next())?;
    example.scalar().filter(|text| text.len() <= MAX_EXAMPLE_BYTES)?;
    let example = example.to_value();
    let fits = match kind.as_str()? {
        "string" => example.is_string(),
        "integer" => example.is_i64() || example.is_u64(),
        "number" => example.is_number(),
        _ => false,
    };
    fits.then(|| vec![example].into())
}

pub(super) fn names(list: Node<'_>) -> Value {
    list.items().filter_map(Node::scalar).collect::<IndexSet<_>>().into_iter().collect()
}

fn types(value: Node<'_>) -> Option<Value> {
    let known = |name: Node<'_>| match name {
        // Unquoted in YAML.
        _ if name.is_null() && value.is_array() => Some("null"),
        _ => super::types::NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(name.text())),
    };
    let stated = value.items().chain((!value.is_array()).then_some(value));
    let names: IndexSet<_> = stated.map(known).collect::<Option<_>>()?;
    match names.len() {
        0 => None,
        1 => Some(names[0].into()),
        _ => Some(names.into_iter().collect()),
    }
}
