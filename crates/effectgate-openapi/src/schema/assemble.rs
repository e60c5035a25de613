//! A tool's input schema, put together from its arguments and the definitions that they reach.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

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
    let mut root = closed_object(&arguments, |schema| {
        let mut schema = schema.value();
        // Model providers want a type on every argument, and do not look behind a `$ref` for it.
        if let Some(types) = inference.missing_type(&schema) {
            schema["type"] = types;
        }
        schema
    });
    if !reached.is_empty() {
        root["$defs"] = reached.into();
    }
    root
}

/// `schema`, which must be an object, with the definitions that it reaches.
pub(crate) fn standalone(schema: &Schema, definitions: &Definitions) -> Value {
    let mut reached = reachable([schema].into_iter(), definitions);
    untangle(&mut reached);
    let mut root = schema.value();
    root["$defs"] = reached.into();
    root
}

/// The schema of an object with these members and no others.
pub(super) fn closed_object(
    members: &[Argument<'_>],
    mut write: impl FnMut(&Schema) -> Value,
) -> Value {
    let mut object = json!({"type": "object"});
    object["properties"] = members.iter().map(|it| (it.name, write(it.schema))).collect();
    object["required"] = members.iter().filter(|it| it.required).map(|it| it.name).collect();
    object["additionalProperties"] = false.into();
    object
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
        reached.insert(definition.name.to_string(), definition.schema.value());
    }
    reached
}
