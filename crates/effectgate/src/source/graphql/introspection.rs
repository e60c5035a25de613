//! Asking a server for its schema, and writing its answer as SDL.

use std::collections::BTreeMap;

use effectgate_core::text::clip;
use serde::Deserialize;
use serde_json::{Value, json};

/// It asks for nothing that older servers lack. Eight levels of `ofType` take a list of lists of lists.
pub(super) const QUERY: &str = "query IntrospectionQuery { __schema { queryType { name } mutationType { name } \
    subscriptionType { name } types { kind name description interfaces { name } possibleTypes { name } \
    enumValues(includeDeprecated: true) { name description isDeprecated } inputFields { ...Input } \
    fields(includeDeprecated: true) { name description isDeprecated args { ...Input } type { ...Type } } } } } \
    fragment Input on __InputValue { name description defaultValue type { ...Type } } \
    fragment Type on __Type { kind name ofType { kind name ofType { kind name ofType { kind name ofType { kind name \
    ofType { kind name ofType { kind name ofType { kind name } } } } } } } }";

const BUILT_IN: [&str; 5] = ["Boolean", "Float", "ID", "Int", "String"];

/// A whole reply, or only its `data`, as tools save either.
#[derive(Deserialize)]
struct Reply {
    data: Option<Box<Reply>>,
    #[serde(rename = "__schema")]
    schema: Option<Introspected>,
    #[serde(default)]
    errors: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Introspected {
    query_type: Option<TypeName>,
    mutation_type: Option<TypeName>,
    subscription_type: Option<TypeName>,
    types: Vec<Type>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Type {
    kind: String,
    name: String,
    description: Option<String>,
    fields: Option<Vec<Member>>,
    input_fields: Option<Vec<Member>>,
    enum_values: Option<Vec<Member>>,
    interfaces: Option<Vec<TypeName>>,
    possible_types: Option<Vec<TypeName>>,
}

/// A field, an argument or a value of an enum.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    name: String,
    description: Option<String>,
    args: Option<Vec<Member>>,
    #[serde(rename = "type")]
    ty: Option<TypeName>,
    default_value: Option<String>,
    is_deprecated: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypeName {
    kind: Option<String>,
    name: Option<String>,
    of_type: Option<Box<TypeName>>,
}

/// Each definition in an introspection result, as SDL, by the name of its type.
pub(super) fn definitions(result: &[u8]) -> Result<BTreeMap<String, String>, String> {
    let Reply { data, schema, errors } = serde_json::from_slice(result)
        .map_err(|why| format!("it is no introspection result: {why}"))?;
    let Some(schema) = schema.or_else(|| data?.schema) else {
        return Err(match errors[0]["message"].as_str() {
            Some(why) => format!("it has no schema, but the error: {}", clip(why, 200)),
            None => "it is JSON, but has no `__schema`; give SDL or an introspection result".into(),
        });
    };
    let roots = [
        ("query", schema.query_type),
        ("mutation", schema.mutation_type),
        ("subscription", schema.subscription_type),
    ];
    let roots: String = roots
        .into_iter()
        .filter_map(|(role, root)| Some(format!("{role}: {} ", root?.sdl())))
        .collect();
    let own = schema
        .types
        .iter()
        .filter(|it| !it.name.starts_with("__") && !BUILT_IN.contains(&&*it.name));
    let types = own.map(|it| (it.name.clone(), it.sdl()));
    Ok(types.chain([("schema".to_owned(), format!("schema {{ {roots}}}\n"))]).collect())
}

impl Type {
    fn sdl(&self) -> String {
        let names = |start: &str, list: &Option<Vec<TypeName>>, between: &str| {
            enclosed(start, list.iter().flatten().map(TypeName::sdl), between, "")
        };
        let body = |members: &Option<Vec<Member>>| {
            enclosed(" {\n", members.iter().flatten().map(Member::sdl), "\n", "\n}")
        };
        let with_fields = || names(" implements ", &self.interfaces, " & ") + &body(&self.fields);
        let (keyword, rest) = match self.kind.as_str() {
            "OBJECT" => ("type", with_fields()),
            "INTERFACE" => ("interface", with_fields()),
            "UNION" => ("union", names(" = ", &self.possible_types, " | ")),
            "ENUM" => ("enum", body(&self.enum_values)),
            "INPUT_OBJECT" => ("input", body(&self.input_fields)),
            _ => ("scalar", String::new()),
        };
        format!("{}{keyword} {}{rest}\n", described(&self.description), self.name)
    }
}

impl Member {
    fn sdl(&self) -> String {
        let arguments = enclosed("(", self.args.iter().flatten().map(Self::sdl), ", ", ")");
        let ty = enclosed(": ", self.ty.iter().map(TypeName::sdl), "", "");
        let default = enclosed(" = ", self.default_value.iter().cloned(), "", "");
        let deprecated = if self.is_deprecated == Some(true) { " @deprecated" } else { "" };
        format!("{}{}{arguments}{ty}{default}{deprecated}", described(&self.description), self.name)
    }
}

impl TypeName {
    fn sdl(&self) -> String {
        match (self.kind.as_deref(), &self.of_type) {
            (Some("NON_NULL"), Some(inner)) => format!("{}!", inner.sdl()),
            (Some("LIST"), Some(inner)) => format!("[{}]", inner.sdl()),
            _ => self.name.clone().unwrap_or_default(),
        }
    }
}

/// A string in JSON is one in GraphQL too.
fn described(description: &Option<String>) -> String {
    description
        .as_ref()
        .filter(|it| !it.is_empty())
        .map(|it| format!("{} ", json!(it)))
        .unwrap_or_default()
}

/// `items` between `start` and `end`, or nothing if there are none.
fn enclosed(start: &str, items: impl Iterator<Item = String>, between: &str, end: &str) -> String {
    let items: Vec<_> = items.collect();
    if items.is_empty() { String::new() } else { format!("{start}{}{end}", items.join(between)) }
}
