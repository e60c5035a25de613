//! Everything that a schema says about one place, gathered across `$ref`s and combinators.

use std::collections::HashSet;

use serde_json::{Map, Value};

type Keywords = Map<String, Value>;

/// The subschemas that may apply to one place in a value.
///
/// It does not tell `allOf` from `oneOf`, so it can guess at what was meant but never validate.
pub(super) struct Outline<'s> {
    root: &'s Value,
    parts: Vec<&'s Keywords>,
    /// One alternative accepts any value at all.
    accepts_anything: bool,
}

impl<'s> Outline<'s> {
    pub(super) fn of(root: &'s Value) -> Self {
        Self::gather(root, vec![root])
    }

    /// The outline of `schema`, whose references are those of `root`.
    pub(super) fn within(root: &'s Value, schema: &'s Value) -> Self {
        Self::gather(root, vec![schema])
    }

    /// The outline of the member `key`.
    pub(super) fn member(&self, key: &str) -> Self {
        let mut schemas: Vec<_> =
            self.keyword("properties").filter_map(|all| all.get(key)).collect();
        if schemas.is_empty() {
            schemas.extend(self.keyword("additionalProperties"));
        }
        Self::gather(self.root, schemas)
    }

    /// The outline of any item.
    pub(super) fn item(&self) -> Self {
        let leading = self.keyword("prefixItems").filter_map(Value::as_array).flatten();
        Self::gather(self.root, self.keyword("items").chain(leading).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The names of the declared members.
    pub(super) fn names(&self) -> impl Iterator<Item = &'s str> {
        self.keyword("properties")
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .map(String::as_str)
    }

    pub(super) fn declares(&self, key: &str) -> bool {
        self.keyword("properties").any(|all| all.get(key).is_some())
    }

    /// Whether the schema invites (`true`) or forbids (`false`) undeclared members, if it says.
    pub(super) fn takes_other_members(&self) -> Option<bool> {
        let by_pattern = self.keyword("patternProperties").map(|_| true);
        let by_keyword = self.keyword("additionalProperties").map(|schema| schema != false);
        by_pattern.chain(by_keyword).max()
    }

    /// Whether the schema names the type of `value` as one that belongs here.
    pub(super) fn expects(&self, value: &Value) -> bool {
        let names_it = |name: &Value| match (name.as_str(), value) {
            (Some("integer"), Value::Number(number)) => !number.is_f64(),
            (name, value) => name == Some(type_name(value)),
        };
        let same_type = |other: &Value| type_name(other) == type_name(value);
        self.accepts_anything
            || self.keyword("type").flat_map(one_or_many).any(names_it)
            || self
                .keyword("enum")
                .flat_map(one_or_many)
                .chain(self.keyword("const"))
                .any(same_type)
    }

    fn keyword(&self, name: &'static str) -> impl Iterator<Item = &'s Value> {
        self.parts.iter().filter_map(move |part| part.get(name))
    }

    fn gather(root: &'s Value, mut waiting: Vec<&'s Value>) -> Self {
        let mut outline = Self { root, parts: Vec::new(), accepts_anything: false };
        let mut followed = HashSet::new();
        while let Some(schema) = waiting.pop() {
            let Some(keywords) = schema.as_object() else { continue };
            let list = |name| keywords.get(name).and_then(Value::as_array).into_iter().flatten();
            let alternatives = || list("anyOf").chain(list("oneOf"));
            outline.accepts_anything |=
                alternatives().any(|it| it == true || it.as_object().is_some_and(Map::is_empty));
            waiting.extend(list("allOf").chain(alternatives()));
            if let Some(pointer) =
                keywords.get("$ref").and_then(|it| it.as_str()?.strip_prefix('#'))
                && followed.insert(pointer)
            {
                waiting.extend(root.pointer(pointer));
            }
            outline.parts.push(keywords);
        }
        outline
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
