//! The request that executes some root fields. The gate writes all of it, from calls' arguments.

use apollo_compiler::Name;
use apollo_compiler::ast::Selection;
use effectgate_core::http::HttpRequest;
use effectgate_core::reply::Aliases;
use effectgate_core::schema::Fault;
use serde_json::{Map, Value, json};

use super::Service;
use super::field::RootField;
use super::selection::{note_aliases, to_text};

/// One or more operations, each with its root fields. Those of one operation are all queries, or all mutations.
pub(super) struct Batch<'a>(pub(super) Vec<Vec<Invocation<'a>>>);

/// One root field, with what it is given and what is asked of its result.
pub(super) struct Invocation<'a> {
    pub(super) field: &'a RootField,
    /// Its member in the reply's `data`.
    pub(super) key: Name,
    arguments: &'a Value,
    selection: Vec<Selection>,
}

impl<'a> Invocation<'a> {
    pub(super) fn new(
        field: &'a RootField,
        alias: Option<Name>,
        arguments: &'a Value,
    ) -> Result<Self, Vec<Fault>> {
        let key = alias.unwrap_or_else(|| field.definition.name.clone());
        Ok(Self { field, key, arguments, selection: field.selection(arguments)? })
    }
}

impl Batch<'_> {
    pub(super) fn body(&self) -> Value {
        match &self.0[..] {
            [only] => operation(only),
            several => several.iter().map(|it| operation(it)).collect(),
        }
    }

    /// What the members of each operation's reply stand for.
    pub(super) fn aliases(&self) -> Vec<Aliases> {
        let of_reply = |invocations: &Vec<Invocation<'_>>| {
            let mut reply = Aliases::default();
            for Invocation { field, key, selection, .. } in invocations {
                note_aliases(
                    selection,
                    reply.member("data", "data").member(key, &field.definition.name),
                );
            }
            reply.member("errors", "errors");
            reply.member("extensions", "extensions");
            reply
        };
        self.0.iter().map(of_reply).collect()
    }
}

/// The fields' own arguments go as variables, so that an agent's text is never part of the document.
fn operation(invocations: &[Invocation<'_>]) -> Value {
    let (mut declared, mut variables, mut fields) = (Vec::new(), Map::new(), Vec::new());
    for (Invocation { field, key, arguments, selection }, number) in invocations.iter().zip(1..) {
        let mut passed = Vec::new();
        for definition in &field.definition.arguments {
            let (name, Some(value)) = (&definition.name, arguments.get(definition.name.as_str()))
            else {
                continue;
            };
            let variable =
                if invocations.len() == 1 { name.to_string() } else { format!("{name}_{number}") };
            declared.push(format!("${variable}: {}", definition.ty));
            passed.push(format!("{name}: ${variable}"));
            variables.insert(variable, value.clone());
        }
        let name = &field.definition.name;
        let alias = if key == name { String::new() } else { format!("{key}: ") };
        let selection = if selection.is_empty() {
            String::new()
        } else {
            format!(" {{ {} }}", to_text(selection))
        };
        fields.push(format!("{alias}{name}{}{selection}", in_parentheses(&passed)));
    }
    let keyword = invocations.first().map_or("query", |it| it.field.operation.name());
    let query = format!("{keyword}{} {{ {} }}", in_parentheses(&declared), fields.join(" "));
    json!({"query": query, "variables": variables})
}

fn in_parentheses(items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!("({})", items.join(", ")) }
}

impl Service {
    pub(super) fn request(&self, body: &Value) -> HttpRequest {
        let headers =
            ["content-type", "accept"].map(|name| (name.to_owned(), "application/json".to_owned()));
        HttpRequest {
            method: "POST".into(),
            url: self.url.to_string(),
            headers: headers.into(),
            body: body.to_string().into(),
        }
    }
}
