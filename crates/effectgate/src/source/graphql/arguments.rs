//! The JSON Schema of a field's arguments.

use apollo_compiler::ast::{InputValueDefinition, Type};
use apollo_compiler::schema::ExtendedType;
use apollo_compiler::{Name, Node, Schema};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::values::to_json;

/// An object with a member for each of `arguments`. It defines the input types that those lead to.
pub(super) fn schema_of(schema: &Schema, arguments: &[Node<InputValueDefinition>]) -> Value {
    let mut writer = Writer { schema, inputs: IndexSet::new() };
    let (mut root, mut definitions) = (writer.object(arguments.iter()), Map::new());
    while let Some(input) =
        writer.inputs.get_index(definitions.len()).and_then(|name| schema.get_input_object(name))
    {
        definitions.insert(
            input.name.to_string(),
            writer.object(input.fields.values().map(|it| &it.node)),
        );
    }
    if !definitions.is_empty() {
        root["$defs"] = definitions.into();
    }
    root
}

struct Writer<'s> {
    schema: &'s Schema,
    /// The input types that have been referred to.
    inputs: IndexSet<Name>,
}

impl<'s> Writer<'s> {
    fn object(&mut self, members: impl Iterator<Item = &'s Node<InputValueDefinition>>) -> Value {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for member in members {
            let mut schema = self.of(&member.ty);
            if let Some(description) = &member.description {
                schema["description"] = description.trim().into();
            }
            if let Some(Ok(Some(default))) =
                member.default_value.as_ref().map(|it| to_json(it, &mut |_| Ok(None)))
            {
                schema["default"] = default;
            }
            if member.directives.has("deprecated") {
                schema["deprecated"] = true.into();
            }
            required.extend(member.is_required().then(|| member.name.as_str()));
            properties.insert(member.name.to_string(), schema);
        }
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }

    fn of(&mut self, ty: &Type) -> Value {
        let or_null =
            |name: &str| if ty.is_non_null() { json!(name) } else { json!([name, "null"]) };
        let name = ty.inner_named_type();
        match (name.as_str(), self.schema.types.get(name)) {
            _ if ty.is_list() => {
                json!({"type": or_null("array"), "items": self.of(ty.item_type())})
            }
            ("String" | "ID", _) => json!({"type": or_null("string")}),
            ("Int", _) => json!({"type": or_null("integer")}),
            ("Float", _) => json!({"type": or_null("number")}),
            ("Boolean", _) => json!({"type": or_null("boolean")}),
            (_, Some(ExtendedType::Enum(values))) => {
                let values = values.values.keys().map(|it| json!(it.as_str()));
                json!({"type": or_null("string"), "enum": values.chain((!ty.is_non_null()).then_some(Value::Null)).collect::<Value>()})
            }
            (_, Some(ExtendedType::InputObject(_))) => {
                self.inputs.insert(name.clone());
                let reference = json!({"$ref": format!("#/$defs/{name}")});
                if ty.is_non_null() {
                    reference
                } else {
                    json!({"anyOf": [reference, {"type": "null"}]})
                }
            }
            // Only the server knows which values a scalar of its own takes.
            (_, scalar) => {
                let about = scalar.and_then(ExtendedType::description).map(|it| it.trim());
                json!({"title": name.as_str(), "description": about.unwrap_or(name)})
            }
        }
    }
}
