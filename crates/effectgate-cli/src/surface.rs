//! Tests that pin what programs rely on: commands and options, routes and fields, the gate's MCP tools, and
//! the configuration's keys.
//!
//! Each has a listing in `tests/surface`, with one fact a line, so that a change shows in review. Any change fails
//! until `EFFECTGATE_PIN=1` has rewritten the listing. See `docs/reference/compatibility.md`.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use clap::{Command, CommandFactory};
use serde_json::Value;

use crate::exit::Exit;

type Facts = BTreeSet<String>;

#[test]
fn the_command_line_keeps_its_commands_and_options() {
    let mut facts = Facts::new();
    list_command(&crate::cli::Cli::command(), "effectgate", &mut facts);
    for exit in [Exit::Succeeded, Exit::Failed, Exit::Usage, Exit::Waiting, Exit::Unknown] {
        facts.insert(format!("exit {} means {exit:?}", u8::from(exit)));
    }
    pin("cli.txt", &facts);
}

#[test]
fn rest_keeps_its_routes_and_fields() {
    let (description, mut facts) = (crate::http::rest::description(), Facts::new());
    let body = |of: &Value| of["content"]["application/json"]["schema"].clone();
    for (path, methods) in members(&description["paths"]) {
        for (method, operation) in members(methods) {
            let route = format!("{} {path}", method.to_uppercase());
            facts.insert(format!("{route} is {}", word(&operation["operationId"])));
            for parameter in items(&operation["parameters"]).filter(|it| it["in"] != "path") {
                let place =
                    format!("{route} {} {}", word(&parameter["in"]), word(&parameter["name"]));
                list_schema(&parameter["schema"], &place, Side::Read, &mut facts);
            }
            if let Some(request) = operation.get("requestBody") {
                list_schema(&body(request), &format!("{route} body"), Side::Read, &mut facts);
            }
            for (status, reply) in
                members(&operation["responses"]).filter(|it| it.0.starts_with('2'))
            {
                list_schema(&body(reply), &format!("{route} {status}"), Side::Written, &mut facts);
            }
        }
    }
    for (name, schema) in members(&description["components"]["schemas"]) {
        list_schema(schema, name, Side::Written, &mut facts);
    }
    pin("rest.txt", &facts);
}

#[test]
fn the_gates_own_tools_keep_their_arguments() {
    let mut facts = Facts::new();
    for tool in crate::mcp::GateTool::ALL.map(|tool| tool.listing()) {
        list_schema(&tool["inputSchema"], &word(&tool["name"]), Side::Read, &mut facts);
    }
    pin("mcp.txt", &facts);
}

#[test]
fn the_configuration_keeps_its_keys() {
    let (schema, mut facts) = (effectgate::internal::config_schema(), Facts::new());
    list_schema(&schema, "file", Side::Read, &mut facts);
    for (name, schema) in members(&schema["definitions"]) {
        list_schema(schema, name, Side::Read, &mut facts);
    }
    pin("configuration.txt", &facts);
}

fn list_command(command: &Command, words: &str, facts: &mut Facts) {
    let mut fact = |fact: String| facts.insert(format!("{words} {fact}"));
    fact(format!("needs {}", command.get_arguments().filter(|it| it.is_required_set()).count()));
    let mut places = 1..;
    for argument in command.get_arguments() {
        let name = match argument.get_long() {
            Some(long) if argument.get_action().takes_values() => format!("--{long} VALUE"),
            Some(long) => format!("--{long}"),
            None => format!("#{} {}", places.next().unwrap(), argument.get_id()),
        };
        let short = argument.get_short().map(|letter| format!("is also -{letter}"));
        let variable = argument.get_env().map(|name| format!("reads {}", name.display()));
        let defaults =
            argument.get_default_values().iter().map(|it| format!("defaults to {}", it.display()));
        let choices = argument.get_possible_values().into_iter();
        let choices = choices.map(|it| format!("may be {}", it.get_name()));
        for detail in short.into_iter().chain(variable).chain(defaults).chain(choices) {
            fact(format!("{name} {detail}"));
        }
        fact(name);
    }
    for inner in command.get_subcommands() {
        list_command(inner, &format!("{words} {}", inner.get_name()), facts);
    }
}

/// What the gate does with a document. It may come to need less of one, and to give more in the other.
#[derive(Clone, Copy)]
enum Side {
    Read,
    Written,
}

fn list_schema(schema: &Value, place: &str, side: Side, facts: &mut Facts) {
    let kinds =
        items(&schema["type"]).chain(schema.get("type").filter(|it| it.is_string())).map(word);
    let named = schema["$ref"].as_str().and_then(|it| it.rsplit('/').next()).map(str::to_owned);
    let values = items(&schema["enum"]).chain(schema.get("const")).map(Value::to_string);
    let shapes: Vec<_> = kinds.chain(named).chain(values).collect();
    let choices =
        ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|keyword| items(&schema[keyword]));
    if shapes.is_empty() && choices.clone().next().is_none() {
        facts.insert(format!("{place}: any"));
    }
    facts.extend(shapes.iter().map(|shape| format!("{place}: {shape}")));
    let default = schema.get("default").filter(|it| !it.is_null());
    facts.extend(default.map(|it| format!("{place} defaults to {it}")));
    choices.for_each(|choice| list_schema(choice, place, side, facts));

    let mut required: Vec<_> = items(&schema["required"]).map(word).collect();
    match side {
        Side::Read if schema.get("properties").is_some() => {
            required.sort();
            facts.insert(format!("{place} needs [{}]", required.join(", ")));
        }
        Side::Read => {}
        Side::Written => {
            facts.extend(required.iter().map(|name| format!("{place}.{name} is always there")))
        }
    }
    for (name, field) in members(&schema["properties"]) {
        list_schema(field, &format!("{place}.{name}"), side, facts);
    }
    let values = members(&schema["patternProperties"])
        .map(|(_, it)| it)
        .chain([&schema["additionalProperties"]]);
    for (step, inner) in
        values.map(|it| (".*", it)).chain([("[]", &schema["items"])]).filter(|it| it.1.is_object())
    {
        list_schema(inner, &format!("{place}{step}"), side, facts);
    }
}

fn pin(name: &str, facts: &Facts) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/surface").join(name);
    if env::var_os("EFFECTGATE_PIN").is_some() {
        let listing: String = facts.iter().flat_map(|fact| [fact, "\n"]).collect();
        return fs::write(file, listing).unwrap();
    }
    let pinned: Facts = fs::read_to_string(&file).unwrap().lines().map(str::to_owned).collect();
    let gone: Vec<_> = pinned.difference(facts).collect();
    let new: Vec<_> = facts.difference(&pinned).collect();
    assert!(
        gone.is_empty(),
        "these lines of {name} have gone or changed: {gone:#?}\nNew are: {new:#?}\n\
         A documented name may change only where users gain, and needs an upgrade step in CHANGELOG.md. \
         Then run again with EFFECTGATE_PIN=1."
    );
    assert!(new.is_empty(), "{name} lacks these lines; run again with EFFECTGATE_PIN=1: {new:#?}");
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn word(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
