//! A tool's arguments from a JSON Schema that stands alone, as an MCP server gives one.

use std::collections::HashSet;

use effectgate_core::schema::InputSchema;
use indexmap::IndexMap;
use serde_json::{Value, json};
use url::Url;

use crate::argument;
use crate::document::{Document, Node};
use crate::schema::{Argument, Library, Role, Schema, Shape, assemble, standalone};
use crate::security::Reserved;

/// What such a tool takes.
#[derive(Debug)]
pub struct Signature {
    /// A schema that the gate can enforce and model providers accept, whichever draft the server wrote in.
    pub schema: Value,
    /// What the server says of its arguments taken together, such as a `oneOf` or `patternProperties`
    /// at the top, which providers refuse in `schema`. It has the server's own names.
    pub together: Option<InputSchema>,
    /// The server's name for each argument, with the advertised one.
    pub spellings: Vec<(String, String)>,
}

impl Signature {
    /// Nothing that `schema` refers to is fetched. One that cannot be read at all takes any object.
    pub fn of(schema: &Value) -> Self {
        let mut whole = schema.as_object().cloned().unwrap_or_default();
        // A description of this version has JSON Schema for its schemas.
        whole.insert("openapi".into(), "3.1".into());
        let load = |_: &Url| Err("nothing is fetched".to_owned());
        let Ok(document) = Document::new(Value::Object(whole).to_string().as_bytes(), None, &load)
        else {
            let schema = json!({"type": "object"});
            return Self { schema, together: None, spellings: Vec::new() };
        };
        let (shape, reserved) = (Shape::of(&document, document.root()), Reserved::default());

        let mut declared: IndexMap<&str, Vec<Node<'_>>> = IndexMap::new();
        shape.properties().for_each(|(name, node)| declared.entry(name).or_default().push(node));
        let mut library = Library::new(&document, &reserved);
        let own = |name: &str| document.root().get("properties").find(name);
        let convert = |(name, nodes): (&&str, &Vec<_>)| {
            // Where alternatives each declare it, no one of them may decide.
            let node = own(name).or(nodes.first().copied().filter(|_| nodes.len() == 1));
            node.and_then(|node| library.add(node, Role::Data, node).ok())
                .unwrap_or_else(Schema::any)
        };
        let schemas: Vec<_> = declared.iter().map(convert).collect();

        let spellings = argument::spellings(declared.keys().copied());
        let required: HashSet<_> =
            document.root().get("required").items().map(Node::text).collect();
        let arguments =
            declared.keys().zip(&spellings).zip(&schemas).map(|((own, name), schema)| Argument {
                name,
                required: required.contains(own),
                schema,
            });
        let mut schema = assemble(arguments, &library.finish());
        schema["additionalProperties"] =
            shape.takes_other_members().unwrap_or(declared.is_empty()).into();
        Self {
            schema,
            together: together(&document, &reserved),
            spellings: declared.keys().map(|own| (*own).to_owned()).zip(spellings).collect(),
        }
    }
}

/// The root of the server's schema, less what it says of each argument alone.
fn together<'d>(document: &'d Document<'d>, reserved: &'d Reserved) -> Option<InputSchema> {
    let mut library = Library::new(document, reserved);
    let root = library.add(document.root(), Role::Data, document.root()).ok()?;
    let mut schema = standalone(&root, &library.finish());
    let keywords = schema.as_object_mut()?;
    keywords.shift_remove("type");
    if let Some(Value::Object(arguments)) = keywords.get_mut("properties") {
        arguments.values_mut().for_each(|argument| *argument = true.into());
    }
    Some(InputSchema::new(schema))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_server_writes_becomes_a_plain_object_that_can_be_enforced() {
        let Signature { schema, spellings, .. } = Signature::of(&json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "definitions": {"Id": {"type": "integer"}, "Loop": {"allOf": [{"$ref": "#/definitions/Loop"}]}},
            "properties": {
                "page[size]": {"$ref": "#/definitions/Id"},
                "mail": {"type": "string", "pattern": "^(?!\\.)"},
                "far": {"$ref": "https://elsewhere.example/schema"},
                "loop": {"$ref": "#/definitions/Loop"},
            },
            "required": ["page[size]"],
            "oneOf": [{"properties": {"kind": {"const": "a"}}}, {"properties": {"kind": {"const": "b"}}}],
        }));
        assert!(spellings.contains(&("page[size]".into(), "page_size".into())));
        assert_eq!(schema["properties"]["page_size"]["type"], "integer");
        assert!(schema.get("oneOf").is_none());

        let schema = InputSchema::new(schema);
        schema
            .accept(json!({"page_size": 1, "mail": "a", "far": [], "loop": 1, "kind": "b"}))
            .unwrap();
        for faulty in [json!({}), json!({"page_size": "x"}), json!({"page_size": 1, "other": 1})] {
            assert!(schema.accept(faulty.clone()).is_err(), "{faulty}");
        }
    }
}
