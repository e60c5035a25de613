//! Asking a server for its schema, and writing its answer as SDL.

use effectgate_core::text::clip;
use indexmap::IndexMap;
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

/// An introspection result as SDL, with an entry for each type and each field. A change then shows field by field.
pub(super) fn definitions(result: &[u8]) -> Result<IndexMap<String, String>, String> {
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
    let types = own.flat_map(Type::definitions);
    Ok(types.chain([("schema".to_owned(), format!("schema {{ {roots}}}\n"))]).collect())
}

impl Type {
    fn definitions(&self) -> Vec<(String, String)> {
        let names = |start: &str, list: &Option<Vec<TypeName>>, between: &str| {
            enclosed(start, list.iter().flatten().map(TypeName::sdl), between, "")
        };
        let values =
            || enclosed(" { ", self.enum_values.iter().flatten().map(Member::sdl), " ", " }");
        let (keyword, rest) = match self.kind.as_str() {
            "OBJECT" => ("type", names(" implements ", &self.interfaces, " & ")),
            "INTERFACE" => ("interface", names(" implements ", &self.interfaces, " & ")),
            "UNION" => ("union", names(" = ", &self.possible_types, " | ")),
            "ENUM" => ("enum", values()),
            "INPUT_OBJECT" => ("input", String::new()),
            _ => ("scalar", String::new()),
        };
        let name = &self.name;
        let field = |it: &Member| {
            (format!("{name}.{}", it.name), format!("extend {keyword} {name} {{ {} }}\n", it.sdl()))
        };
        let fields = self.fields.iter().chain(&self.input_fields).flatten().map(field);
        [(name.clone(), format!("{}{keyword} {name}{rest}\n", described(&self.description)))]
            .into_iter()
            .chain(fields)
            .collect()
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
