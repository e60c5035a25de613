//! One schema of any OpenAPI version, as valid JSON Schema 2020-12.

use effectgate_core::schema::UNCHECKABLE;
use serde_json::{Map, Value, json};

use super::keyword::{self, Holds, MAX_LITERAL_DEPTH, applies_in_place, is_annotation};
use super::shape::{Shape, is_file_part};
use crate::document::{Document, Node, Version};
use crate::error::Unusable;
use crate::security::Reserved;

type Keywords = Map<String, Value>;

/// The deepest nesting of schemas that is written out in one place. A value that needs more is refused.
const MAX_NESTING: usize = 26;

// A nullable schema's member is four levels of JSON down, a form's field two more, and
// `serde_json` reads back 127.
const _: () = assert!(4 * MAX_NESTING + 2 + MAX_LITERAL_DEPTH < 127);

const TOO_DEEP: &str = "it cannot be checked, since its schema is nested too deep; leave it out, or have the operator split the tool's schema with `$ref`s";

const UNFOLLOWED: &str = "it cannot be checked, since its schema has a dynamic reference to another; leave it out, or have the operator write that as a `$ref`";

/// The `$comment` beside a `$ref` that was written as `$recursiveRef` or `$dynamicRef`.
pub(super) const RECURSION: &str = "recursive";

/// What a schema describes, where that changes how it is converted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Data,
    /// A form, which loses any field that restates the credential.
    Fields,
    /// A multipart form, which also loses any field that restates the credential.
    Parts,
    /// One field of a multipart form, which may be a file or an array of files.
    Part,
}

impl Role {
    /// The role of the schemas that `keyword` holds.
    fn under(self, keyword: &str) -> Self {
        match (self, keyword) {
            _ if applies_in_place(keyword) => self,
            (Self::Parts, "properties" | "additionalProperties" | "patternProperties")
            | (Self::Part, "items") => Self::Part,
            _ => Self::Data,
        }
    }
}

pub(super) struct Converter<'d, 'r> {
    pub(super) document: &'d Document<'d>,
    pub(super) reserved: &'d Reserved,
    /// The `$ref` of the definition that is being converted, and its source; none for an argument.
    pub(super) definition: Option<(String, Node<'d>)>,
    /// Gives the `$ref` that replaces one of the description's own.
    pub(super) refer: &'r mut dyn FnMut(Node<'d>, Role) -> Result<String, Unusable>,
}

/// Where a schema stands.
#[derive(Clone, Copy)]
struct Position<'d> {
    /// The outermost schema that applies to the same value.
    whole: Node<'d>,
    role: Role,
    depth: usize,
}

impl<'d> Converter<'d, '_> {
    pub(super) fn convert(&mut self, source: Node<'d>, role: Role) -> Result<Value, Unusable> {
        let mut schema = self.schema(source, Position { whole: source, role, depth: 0 })?;
        if matches!(role, Role::Fields | Role::Parts) && schema == json!({}) {
            schema["type"] = "object".into();
        }
        Ok(schema)
    }

    fn schema(&mut self, source: Node<'d>, at: Position<'d>) -> Result<Value, Unusable> {
        if source.as_bool() == Some(false) {
            return Ok(Value::Bool(false));
        }
        if at.role == Role::Part && is_file_part(source) {
            let mut file = super::file();
            if let Some(about) = keyword::data("description", source.get("description")) {
                file["description"] = about;
            }
            return Ok(file);
        }
        let mut schema = Keywords::new();
        if at.depth >= MAX_NESTING {
            if !source.is_empty() {
                schema.insert(UNCHECKABLE.to_owned(), TOO_DEEP.into());
            }
            return Ok(schema.into());
        }
        let reference = source.reference();
        if let Some(reference) = reference {
            schema.insert("$ref".to_owned(), (self.refer)(reference, at.role)?.into());
        }
        self.follow_recursion(&mut schema, source);
        // Before 3.1, what stands beside a `$ref` does not constrain.
        let only_annotations = reference.is_some() && self.document.version != Version::OpenApi31;
        for (keyword, value) in source.members() {
            let keyword = modern_name(keyword, source);
            if (is_annotation(keyword) || !only_annotations)
                && let Some(value) = self.keyword(keyword, value, at)?
            {
                schema.insert(keyword.to_owned(), value);
            }
        }
        if let Some(examples) = schema.get("type").and_then(|it| keyword::examples(source, it)) {
            schema.insert("examples".to_owned(), examples);
        }
        self.excuse_properties(&mut schema, source, at);
        move_exclusive_bounds(&mut schema, source);
        fit_enum_to_type(&mut schema, source);
        if ["nullable", "x-nullable"].iter().any(|key| source.get(key).is_set()) {
            schema = or_null(schema);
        }
        Ok(schema.into())
    }

    fn keyword(
        &mut self,
        keyword: &str,
        value: Node<'d>,
        at: Position<'d>,
    ) -> Result<Option<Value>, Unusable> {
        let mut subschema = |source| {
            let whole = if applies_in_place(keyword) { at.whole } else { source };
            let role = at.role.under(keyword);
            self.schema(source, Position { whole, role, depth: at.depth + 1 })
        };
        Ok(match keyword::holds(keyword) {
            Holds::Data => keyword::data(keyword, value),
            Holds::Schema if value.is_object() => Some(subschema(value)?),
            Holds::Schema => value.as_bool().map(Value::from),
            Holds::SchemaList if value.is_array() && !value.is_empty() => {
                Some(value.items().map(subschema).collect::<Result<_, _>>()?)
            }
            Holds::SchemaMap if value.is_object() => {
                let converted = value.members().map(|(key, source)| match keyword {
                    "dependencies" if source.is_array() => {
                        Ok((key, json!({"required": keyword::names(source)})))
                    }
                    _ => Ok((key, subschema(source)?)),
                });
                Some(converted.collect::<Result<_, _>>()?)
            }
            _ => None,
        })
    }

    /// A dynamic reference nearly always leads back to the definition that holds it. No other is followed.
    fn follow_recursion(&self, schema: &mut Keywords, source: Node<'d>) {
        let target = ["$recursiveRef", "$dynamicRef"].iter().find_map(|it| source.get(it).as_str());
        let Some(anchor) = target.map(|it| it.strip_prefix('#')) else { return };
        let leads_to =
            |own: Node<'_>| anchor == Some("") || anchor == Some(own.get("$dynamicAnchor").text());
        match &self.definition {
            Some((reference, own)) if leads_to(*own) && !schema.contains_key("$ref") => {
                schema.insert("$ref".to_owned(), reference.as_str().into());
                schema.insert("$comment".to_owned(), RECURSION.into());
            }
            _ => drop(schema.insert(UNCHECKABLE.to_owned(), UNFOLLOWED.into())),
        }
    }

    /// A `readOnly` property is required of responses only, and a credential is not asked for at all.
    fn excuse_properties(&self, schema: &mut Keywords, source: Node<'d>, at: Position<'d>) {
        let is_form = matches!(at.role, Role::Fields | Role::Parts);
        if !is_form && !schema.contains_key("required") {
            return;
        }
        let shape = Shape::of_all(self.document, vec![source, at.whole]);
        let is_withheld = |name: &str| is_form && shape.withholds(name, self.reserved);
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            properties.retain(|name, _| !is_withheld(name));
        }
        // A closed object that requires a name which it does not have would accept nothing.
        let is_closed = schema.get("additionalProperties") == Some(&Value::Bool(false))
            && !schema.contains_key("patternProperties");
        let is_impossible = |name: &str| is_closed && source.get("properties").find(name).is_none();
        let is_needed =
            |it: &str| !is_withheld(it) && !shape.is_read_only(it) && !is_impossible(it);
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|it| it.as_str().is_some_and(is_needed));
            if required.is_empty() {
                schema.shift_remove("required");
            }
        }
    }
}

/// What 2020-12 calls the keyword that was meant.
fn modern_name<'k>(keyword: &'k str, source: Node<'_>) -> &'k str {
    match keyword {
        "items" if source.get("items").is_array() => "prefixItems",
        "additionalItems" if source.get("items").is_array() => "items",
        // The discriminator is dropped, and alternatives that rely on it often overlap.
        "oneOf" if source.find("discriminator").is_some() && source.find("anyOf").is_none() => {
            "anyOf"
        }
        _ => keyword,
    }
}

/// Before 3.1, `exclusiveMinimum` is a flag on `minimum`.
fn move_exclusive_bounds(schema: &mut Keywords, source: Node<'_>) {
    for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
        if source.get(exclusive).is_set()
            && let Some(limit) = schema.shift_remove(bound)
        {
            schema.insert(exclusive.to_owned(), limit);
        }
    }
}

/// Mends an `enum` that no value could satisfy: quoted wrongly, or meant for an array's items.
fn fit_enum_to_type(schema: &mut Keywords, source: Node<'_>) {
    let Some(Value::String(kind)) = schema.get("type").cloned() else { return };
    let Some(Value::Array(options)) = schema.get_mut("enum") else { return };
    for (option, stated) in options.iter_mut().zip(source.get("enum").items()) {
        let fitted = match kind.as_str() {
            "string" => stated.scalar().map(Value::from),
            "integer" | "number" => stated.number().map(Value::from),
            "boolean" => stated.flag().map(Value::from),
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
    let may_refuse_null = |key: &String| {
        key == "$ref" || key == "const" || (applies_in_place(key) && key != "dependencies")
    };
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
