//! Validating one value without compiling all of a schema.
//!
//! A declared member that the value lacks cannot affect the verdict. Leaving those out, and the
//! definitions that only they lead to, turns megabytes into a few lines.

use std::collections::HashSet;
use std::ptr;

use effectgate_core::json::{MAX_DEPTH, is_within_depth};
use effectgate_core::schema::InputSchema;
use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::revision::describe::shape::{Shape, resolve};

/// The deepest nesting of schemas that is copied. Below it, nothing is accepted.
const MAX_NESTING: usize = 128;

/// Whether `value` is valid for `shape` just as it is.
pub(super) fn accepts(shape: &Shape<'_>, value: &Value) -> bool {
    if !is_within_depth(value, MAX_DEPTH) {
        return false;
    }
    let mut excerpt = Excerpt { root: shape.root, names: names(value), targets: IndexMap::new() };
    let mut all: Vec<_> = shape.sources.iter().map(|schema| excerpt.copy(schema, 0)).collect();
    if all.is_empty() {
        all.push(true.into());
    }
    let mut definitions = Map::new();
    while let Some((_, &target)) = excerpt.targets.get_index(definitions.len()) {
        definitions.insert(definitions.len().to_string(), excerpt.copy(target, 0));
    }
    let mut schema = json!({});
    (schema["allOf"], schema["$defs"]) = (all.into(), definitions.into());
    InputSchema::new(schema).accept(value.clone()).is_ok_and(|accepted| accepted == *value)
}

struct Excerpt<'s, 'v> {
    root: &'s Value,
    /// The name of every member of the value, at any depth.
    names: HashSet<&'v str>,
    /// What the copies refer to. Each becomes the definition that is named by its index.
    targets: IndexMap<*const Value, &'s Value>,
}

impl<'s> Excerpt<'s, '_> {
    fn copy(&mut self, schema: &'s Value, nesting: usize) -> Value {
        match schema {
            _ if nesting > MAX_NESTING => false.into(),
            Value::Array(schemas) => schemas.iter().map(|it| self.copy(it, nesting + 1)).collect(),
            Value::Object(keywords) => keywords
                .iter()
                .filter_map(|(key, value)| Some((key, self.keyword(key, value, nesting + 1)?)))
                .collect(),
            _ => schema.clone(),
        }
    }

    fn keyword(&mut self, keyword: &str, value: &'s Value, nesting: usize) -> Option<Value> {
        Some(match keyword {
            "$defs" | "definitions" | "$id" | "$schema" | "title" | "description" | "default"
            | "examples" => return None,
            "const" | "enum" | "dependentRequired" => value.clone(),
            "$ref" => {
                let target = resolve(self.root, value).unwrap_or(&Value::Bool(false));
                let (index, _) = self.targets.insert_full(ptr::from_ref(target), target);
                format!("#/$defs/{index}").into()
            }
            "properties" | "patternProperties" | "dependentSchemas" => {
                let mut copies = Map::new();
                for (name, schema) in value.as_object()? {
                    if keyword == "patternProperties" || self.names.contains(name.as_str()) {
                        copies.insert(name.clone(), self.copy(schema, nesting));
                    }
                }
                copies.into()
            }
            _ => self.copy(value, nesting),
        })
    }
}

fn names(value: &Value) -> HashSet<&str> {
    let (mut names, mut waiting) = (HashSet::new(), vec![value]);
    while let Some(value) = waiting.pop() {
        match value {
            Value::Array(items) => waiting.extend(items),
            Value::Object(members) => {
                names.extend(members.keys().map(String::as_str));
                waiting.extend(members.values());
            }
            _ => {}
        }
    }
    names
}
