//! Between the values in a document and those in JSON.

use apollo_compiler::ast::{self, FloatValue, InputValueDefinition, IntValue, Type};
use apollo_compiler::schema::ExtendedType;
use apollo_compiler::{Name, Node, Schema};
use effectgate_core::json;
use effectgate_core::text::{clip, suggest};
use serde_json::{Map, Value};

/// A literal as JSON. `variable` gives each variable's value, and none for one that the client has left out.
pub(super) fn to_json(
    literal: &ast::Value,
    variable: &mut impl FnMut(&Name) -> Result<Option<Value>, String>,
) -> Result<Option<Value>, String> {
    let number = |text: &str| {
        json::parse(text.as_bytes()).map_err(|_| {
            format!("the number {} cannot be kept exactly; give it as a string", clip(text, 40))
        })
    };
    Ok(Some(match literal {
        ast::Value::Variable(name) => return variable(name),
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(flag) => (*flag).into(),
        ast::Value::Enum(name) => name.as_str().into(),
        ast::Value::String(text) => text.as_str().into(),
        ast::Value::Int(digits) => number(digits.as_str())?,
        ast::Value::Float(digits) => number(digits.as_str())?,
        ast::Value::List(items) => items
            .iter()
            .map(|item| Ok(to_json(item, variable)?.unwrap_or_default()))
            .collect::<Result<_, String>>()?,
        ast::Value::Object(members) => {
            members_to_json(members.iter().map(|(name, value)| (name, value)), variable)?.into()
        }
    }))
}

/// [`to_json`], for the arguments of a field or the members of an object.
pub(super) fn members_to_json<'a>(
    members: impl Iterator<Item = (&'a Name, &'a Node<ast::Value>)>,
    variable: &mut impl FnMut(&Name) -> Result<Option<Value>, String>,
) -> Result<Map<String, Value>, String> {
    let mut all = Map::new();
    for (name, literal) in members {
        if let Some(value) = to_json(literal, variable)?
            && all.insert(name.to_string(), value).is_some()
        {
            return Err(format!("`{name}` is given twice"));
        }
    }
    Ok(all)
}

/// Gives `members` the one form that rules know them by. A server takes `7` for the id `"7"`, and a value for a list of one.
pub(super) fn coerce<'s>(
    schema: &Schema,
    definitions: impl Iterator<Item = &'s Node<InputValueDefinition>>,
    members: &mut Map<String, Value>,
) {
    for definition in definitions {
        if let Some(value) = members.get_mut(definition.name.as_str()) {
            coerce_one(schema, &definition.ty, value);
        }
    }
}

fn coerce_one(schema: &Schema, ty: &Type, value: &mut Value) {
    match &mut *value {
        Value::Null => {}
        Value::Array(items) if ty.is_list() => {
            items.iter_mut().for_each(|it| coerce_one(schema, ty.item_type(), it))
        }
        _ if ty.is_list() => {
            coerce_one(schema, ty.item_type(), value);
            *value = vec![value.take()].into();
        }
        Value::Number(number) if ty.inner_named_type() == "ID" && !number.is_f64() => {
            *value = number.to_string().into()
        }
        Value::Object(members) => {
            let fields = schema
                .get_input_object(ty.inner_named_type())
                .into_iter()
                .flat_map(|it| it.fields.values());
            coerce(schema, fields.map(|it| &it.node), members);
        }
        _ => {}
    }
}

/// `members` as literals, if `definitions` has each of them and requires no other.
pub(super) fn to_literals<'s>(
    schema: &Schema,
    definitions: impl Iterator<Item = &'s Node<InputValueDefinition>> + Clone,
    members: &Map<String, Value>,
) -> Result<Vec<(Name, Node<ast::Value>)>, String> {
    if let Some(absent) =
        definitions.clone().find(|it| it.is_required() && !members.contains_key(it.name.as_str()))
    {
        return Err(format!("`{}` is required", absent.name));
    }
    let member = |(name, value): (&String, &Value)| {
        let Some(definition) = definitions.clone().find(|it| it.name == name.as_str()) else {
            let fix = suggest(name, definitions.clone().map(|it| it.name.as_str()));
            return Err(format!("there is no argument `{}`; {fix}", clip(name, 70)));
        };
        let literal = to_literal(schema, Some(&definition.ty), value)
            .map_err(|why| format!("{name}: {why}"))?;
        Ok((definition.name.clone(), literal))
    };
    members.iter().map(member).collect()
}

/// Within a scalar of the schema's own, there is no `ty`.
fn to_literal(
    schema: &Schema,
    ty: Option<&Type>,
    value: &Value,
) -> Result<Node<ast::Value>, String> {
    let name =
        |text: &str| Name::new(text).map_err(|_| format!("{:?} is not a name", clip(text, 70)));
    Ok(Node::new(match (value, ty.and_then(|ty| schema.types.get(ty.inner_named_type()))) {
        (Value::Null, _) => ast::Value::Null,
        (Value::Bool(flag), _) => ast::Value::Boolean(*flag),
        (Value::Number(number), _) => match number.to_string() {
            digits if number.is_f64() => ast::Value::Float(FloatValue::new_parsed(&digits)),
            digits => ast::Value::Int(IntValue::new_parsed(&digits)),
        },
        (Value::String(text), Some(ExtendedType::Enum(values))) => {
            match values.values.get_key_value(text.as_str()) {
                Some((name, _)) => ast::Value::Enum(name.clone()),
                None => return Err(format!("{:?} is no value of {}", clip(text, 70), values.name)),
            }
        }
        (Value::String(text), _) => ast::Value::String(text.clone()),
        (Value::Array(items), _) => ast::Value::List(
            items.iter().map(|item| to_literal(schema, ty, item)).collect::<Result<_, _>>()?,
        ),
        (Value::Object(members), Some(ExtendedType::InputObject(input))) => ast::Value::Object(
            to_literals(schema, input.fields.values().map(|it| &it.node), members)?,
        ),
        (Value::Object(members), _) => {
            let member =
                |(key, value): (&String, _)| Ok((name(key)?, to_literal(schema, None, value)?));
            ast::Value::Object(members.iter().map(member).collect::<Result<_, String>>()?)
        }
    }))
}
