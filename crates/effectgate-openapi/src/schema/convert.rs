//! One schema of any OpenAPI version, as valid JSON Schema 2020-12.

use serde_json::{Map, Value, json};

use super::keyword::{self, Holds, MAX_LITERAL_DEPTH, applies_in_place, is_annotation};
use crate::document::{Document, Version, flag, items, members, scalar};
use crate::error::Unusable;

type Keywords = Map<String, Value>;

/// The deepest nesting of schemas that is written out in one place. Below it, anything is accepted.
const MAX_NESTING: usize = 26;

// A nullable schema's member is four levels of JSON down, and `serde_json` reads back 127.
const _: () = assert!(4 * MAX_NESTING + MAX_LITERAL_DEPTH < 127);

/// The most schemas that are searched for a property's `readOnly`.
const MAX_RELATIVES: usize = 64;

/// Converts `schema`. `refer` gives the `$ref` that replaces each of the description's own.
pub(super) fn convert<'d>(
    document: &'d Document,
    schema: &'d Value,
    refer: &mut dyn FnMut(&str) -> Result<String, Unusable>,
) -> Result<Value, Unusable> {
    Converter { document, refer }.schema(schema, schema, 0)
}

struct Converter<'d, 'r> {
    document: &'d Document,
    refer: &'r mut dyn FnMut(&str) -> Result<String, Unusable>,
}

impl<'d> Converter<'d, '_> {
    /// `whole` is the outermost schema that applies to the same value as `source`.
    fn schema(
        &mut self,
        source: &'d Value,
        whole: &'d Value,
        depth: usize,
    ) -> Result<Value, Unusable> {
        if source == false {
            return Ok(Value::Bool(false));
        }
        let mut schema = Keywords::new();
        if depth >= MAX_NESTING {
            return Ok(schema.into());
        }
        let reference = source["$ref"].as_str();
        if let Some(reference) = reference {
            schema.insert("$ref".to_owned(), (self.refer)(reference)?.into());
        }
        // Before 3.1, what stands beside a `$ref` does not constrain.
        let only_annotations = reference.is_some() && self.document.version != Version::OpenApi31;
        for (keyword, value) in members(source) {
            let keyword = modern_name(keyword, source);
            if (is_annotation(keyword) || !only_annotations)
                && let Some(value) = self.keyword(keyword, value, whole, depth + 1)?
            {
                schema.insert(keyword.to_owned(), value);
            }
        }
        self.excuse_read_only(&mut schema, source, whole);
        move_exclusive_bounds(&mut schema, source);
        fit_enum_to_type(&mut schema);
        if ["nullable", "x-nullable"].iter().any(|key| flag(&source[key]) == Some(true)) {
            schema = or_null(schema);
        }
        Ok(schema.into())
    }

    fn keyword(
        &mut self,
        keyword: &str,
        value: &'d Value,
        whole: &'d Value,
        depth: usize,
    ) -> Result<Option<Value>, Unusable> {
        let mut subschema = |source| {
            self.schema(source, if applies_in_place(keyword) { whole } else { source }, depth)
        };
        Ok(match (keyword::holds(keyword), value) {
            (Holds::Data, _) => keyword::data(keyword, value),
            (Holds::Schema, Value::Bool(_)) => Some(value.clone()),
            (Holds::Schema, Value::Object(_)) => Some(subschema(value)?),
            (Holds::SchemaList, Value::Array(list)) if !list.is_empty() => {
                Some(list.iter().map(subschema).collect::<Result<_, _>>()?)
            }
            (Holds::SchemaMap, Value::Object(map)) => {
                let converted = map.iter().map(|(key, source)| Ok((key, subschema(source)?)));
                Some(converted.collect::<Result<_, _>>()?)
            }
            _ => None,
        })
    }

    /// A `readOnly` property is required of responses only.
    fn excuse_read_only(&self, schema: &mut Keywords, source: &'d Value, whole: &'d Value) {
        let Some(Value::Array(required)) = schema.get_mut("required") else { return };
        if !required.is_empty() {
            let relatives = self.conjuncts(vec![source, whole]);
            required.retain(|name| {
                let name = name.as_str().unwrap_or_default();
                let declarations = relatives.iter().filter_map(|it| it["properties"].get(name));
                let property = self.conjuncts(declarations.collect());
                !property.iter().any(|part| flag(&part["readOnly"]) == Some(true))
            });
        }
        if required.is_empty() {
            schema.shift_remove("required");
        }
    }

    /// These schemas, and those that they take in by `$ref` and `allOf`.
    fn conjuncts(&self, mut found: Vec<&'d Value>) -> Vec<&'d Value> {
        let mut next = 0;
        while let Some(&schema) = found.get(next) {
            let target = schema["$ref"].as_str().and_then(|it| self.document.target(it).ok());
            let room = MAX_RELATIVES.saturating_sub(found.len());
            found.extend(target.into_iter().chain(items(&schema["allOf"])).take(room));
            next += 1;
        }
        found
    }
}

/// What 2020-12 calls the keyword that was meant.
fn modern_name<'k>(keyword: &'k str, source: &Value) -> &'k str {
    match keyword {
        "items" if source["items"].is_array() => "prefixItems",
        "additionalItems" if source["items"].is_array() => "items",
        // The discriminator is dropped, and alternatives that rely on it often overlap.
        "oneOf" if source.get("discriminator").is_some() && source.get("anyOf").is_none() => {
            "anyOf"
        }
        _ => keyword,
    }
}

/// Before 3.1, `exclusiveMinimum` is a flag on `minimum`.
fn move_exclusive_bounds(schema: &mut Keywords, source: &Value) {
    for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
        if flag(&source[exclusive]) == Some(true)
            && let Some(limit) = schema.shift_remove(bound)
        {
            schema.insert(exclusive.to_owned(), limit);
        }
    }
}

/// Mends an `enum` that no value could satisfy: quoted wrongly, or meant for an array's items.
fn fit_enum_to_type(schema: &mut Keywords) {
    let Some(Value::String(kind)) = schema.get("type").cloned() else { return };
    let Some(Value::Array(options)) = schema.get_mut("enum") else { return };
    for option in &mut *options {
        let fitted = match kind.as_str() {
            "string" => scalar(option).map(Value::from),
            "integer" | "number" => keyword::number(option).map(Value::from),
            "boolean" => flag(option).map(Value::from),
            _ => None,
        };
        if let Some(fitted) = fitted {
            *option = fitted;
        }
    }
    if kind == "array"
        && !options.iter().any(Value::is_array)
        && let Some(options) = schema.shift_remove("enum")
        && let Value::Object(item) = schema.entry("items").or_insert_with(|| json!({}))
    {
        item.entry("enum").or_insert(options);
    }
}

/// The schema that also accepts null.
fn or_null(mut schema: Keywords) -> Keywords {
    let may_refuse_null = |key: &String| key == "$ref" || key == "const" || applies_in_place(key);
    if schema.keys().any(may_refuse_null) {
        let (mut outer, inner): (Keywords, Keywords) =
            schema.into_iter().partition(|(keyword, _)| is_annotation(keyword));
        outer.insert("anyOf".to_owned(), json!([inner, {"type": "null"}]));
        return outer;
    }
    for (keyword, extra) in [("type", json!("null")), ("enum", Value::Null)] {
        match schema.get_mut(keyword) {
            Some(Value::Array(list)) if !list.contains(&extra) => list.push(extra),
            Some(one @ Value::String(_)) if *one != extra => *one = json!([one, extra]),
            _ => {}
        }
    }
    schema
}
