//! A tool's input schema, put together from its arguments and the definitions that they reach.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::pattern::drop_unusable_patterns;
use super::tangle::untangle;
use super::types::Inference;
use super::{Definitions, Schema};

/// One top-level argument.
pub(crate) struct Argument<'a> {
    pub(crate) name: &'a str,
    pub(crate) required: bool,
    pub(crate) schema: &'a Schema,
}

pub(crate) fn assemble<'a>(
    arguments: impl Iterator<Item = Argument<'a>>,
    definitions: &Definitions,
) -> Value {
    let arguments: Vec<_> = arguments.collect();
    let mut reached = reachable(arguments.iter().map(|argument| argument.schema), definitions);
    untangle(&mut reached);

    let mut inference = Inference::new(&reached);
    let mut properties = Map::new();
    for Argument { name, schema, .. } in &arguments {
        let mut schema = usable(schema);
        // Model providers want a type on every argument, and do not look behind a `$ref` for it.
        if let Some(types) = inference.missing_type(&schema) {
            schema["type"] = types;
        }
        properties.insert((*name).to_owned(), schema);
    }
    let required = arguments.iter().filter(|argument| argument.required).map(|it| it.name);

    let mut root = json!({"type": "object"});
    root["properties"] = properties.into();
    root["required"] = required.collect();
    root["additionalProperties"] = false.into();
    if !reached.is_empty() {
        root["$defs"] = reached.into();
    }
    root
}

/// The definitions that `schemas` lead to, nearest first.
fn reachable<'s>(
    schemas: impl Iterator<Item = &'s Schema>,
    Definitions(all): &Definitions,
) -> Map<String, Value> {
    let mut found: IndexSet<usize> = schemas.flat_map(|schema| &schema.uses).copied().collect();
    let mut reached = Map::new();
    while let Some(&index) = found.get_index(reached.len()) {
        let definition = &all[index];
        found.extend(&definition.schema.uses);
        reached.insert(definition.name.to_string(), usable(&definition.schema));
    }
    reached
}

fn usable(schema: &Schema) -> Value {
    let mut value = schema.value();
    drop_unusable_patterns(&mut value);
    value
}
