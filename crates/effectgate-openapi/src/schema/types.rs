//! Telling the type of a schema that does not state one.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::DEFS;

/// JSON Schema's types. Bit `n` of a [`Types`] stands for the name at `n`.
pub(super) const NAMES: [&str; 7] =
    ["object", "array", "string", "number", "integer", "boolean", "null"];

/// The most references and combinators that are followed in a row.
const MAX_DEPTH: usize = 64;

/// Works out types, looking at each definition once.
pub(super) struct Inference<'s> {
    definitions: &'s Map<String, Value>,
    known: HashMap<String, Types>,
}

impl<'s> Inference<'s> {
    pub(super) fn new(definitions: &'s Map<String, Value>) -> Self {
        Self { definitions, known: HashMap::new() }
    }

    /// The `type` to add to `schema`, if it has none and one can be told.
    pub(super) fn missing_type(&mut self, schema: &Value) -> Option<Value> {
        if schema.as_object()?.contains_key("type") {
            return None;
        }
        self.types(schema, 0).to_value()
    }

    fn types(&mut self, schema: &Value, depth: usize) -> Types {
        if depth > MAX_DEPTH {
            return Types::ANY;
        }
        let mut types = match &schema["type"] {
            Value::String(name) => Types::named(name),
            Value::Array(names) => {
                names.iter().filter_map(Value::as_str).map(Types::named).collect()
            }
            _ => Types::ANY,
        };
        if let Some(options) = schema["enum"].as_array() {
            types.narrow(options.iter().map(Types::of).collect());
        }
        if let Some(only) = schema.get("const") {
            types.narrow(Types::of(only));
        }
        if let Some(name) = schema["$ref"].as_str().and_then(|it| it.strip_prefix(DEFS)) {
            types.narrow(self.definition(name, depth));
        }
        for part in schema["allOf"].as_array().into_iter().flatten() {
            types.narrow(self.types(part, depth + 1));
        }
        for alternatives in ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()) {
            types.narrow(alternatives.iter().map(|it| self.types(it, depth + 1)).collect());
        }
        // Strictly these keywords allow other types too, but no author means that.
        let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
        match types {
            Types::ANY if has(&["properties", "additionalProperties", "required"]) => {
                Types::named("object")
            }
            Types::ANY if has(&["items", "prefixItems"]) => Types::named("array"),
            _ => types,
        }
    }

    fn definition(&mut self, name: &str, depth: usize) -> Types {
        if let Some(types) = self.known.get(name) {
            return *types;
        }
        // A cycle finds this entry, and learns nothing from it.
        self.known.insert(name.to_owned(), Types::ANY);
        let types = self.definitions.get(name).map_or(Types::ANY, |it| self.types(it, depth + 1));
        self.known.insert(name.to_owned(), types);
        types
    }
}

/// A set of types, in which `number` implies `integer`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Types(u8);

impl Types {
    const ANY: Self = Self((1 << NAMES.len()) - 1);

    fn named(name: &str) -> Self {
        let implied = |other: &str| other == name || (name, other) == ("number", "integer");
        NAMES.iter().enumerate().filter(|(_, it)| implied(it)).map(|(n, _)| Self(1 << n)).collect()
    }

    fn of(value: &Value) -> Self {
        Self::named(match value {
            Value::Object(_) => "object",
            Value::Array(_) => "array",
            Value::String(_) => "string",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::Bool(_) => "boolean",
            Value::Null => "null",
        })
    }

    fn narrow(&mut self, other: Self) {
        self.0 &= other.0;
    }

    fn includes(self, name: &str) -> bool {
        self.0 | Self::named(name).0 == self.0
    }

    fn to_value(self) -> Option<Value> {
        let mut names: Vec<_> = NAMES.into_iter().filter(|name| self.includes(name)).collect();
        names.retain(|name| *name != "integer" || !self.includes("number"));
        match names[..] {
            _ if self == Self::ANY => None,
            [] => None,
            [name] => Some(name.into()),
            _ => Some(names.into()),
        }
    }
}

/// The union.
impl FromIterator<Self> for Types {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        Self(sets.into_iter().fold(0, |union, set| union | set.0))
    }
}
