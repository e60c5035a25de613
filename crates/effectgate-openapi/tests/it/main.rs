//! Descriptions in, schemas and requests out.

#![cfg(test)]

mod allocations;
mod bodies;
mod documents;
mod files;
mod fits;
mod hostile;
mod incoming;
mod incoming_bodies;
mod links;
mod properties;
mod requests;
mod round_trips;
mod schemas;
mod servers;
mod styles;

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::{Fault, InputSchema};
use effectgate_openapi::{Description, Incoming, Operation, Options, import};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7710), failure_persistence: None, ..Config::default() }
}

fn options() -> Options {
    Options { source: "shop".to_owned(), ..Options::default() }
}

/// An OpenAPI 3.0 description, with `fields` over the least that one needs.
fn openapi(fields: Value) -> Value {
    merged(json!({"openapi": "3.0.3", "servers": [{"url": "https://shop.test"}]}), fields)
}

fn swagger(fields: Value) -> Value {
    merged(json!({"swagger": "2.0", "host": "shop.test"}), fields)
}

fn merged(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

fn read_with(document: &Value, options: &Options) -> Description {
    import(document.to_string().as_bytes(), options).unwrap()
}

fn read(document: &Value) -> Description {
    read_with(document, &options())
}

/// The first operation of a description in which nothing is skipped.
fn first(document: &Value) -> Operation {
    let mut description = read(document);
    assert_eq!(description.skipped, []);
    description.operations.remove(0)
}

fn get(path: &str, parameters: Value) -> Operation {
    first(&openapi(json!({"paths": {path: {"get": {"parameters": parameters}}}})))
}

/// A description of one POST with this body and these component schemas.
fn posting(body: Value, schemas: Value) -> Value {
    let body = json!({"required": true, "content": {"application/json": {"schema": body}}});
    openapi(json!({
        "paths": {"/": {"post": {"requestBody": body}}},
        "components": {"schemas": schemas},
    }))
}

fn component(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn argument_names(operation: &Operation) -> Vec<String> {
    operation.input_schema()["properties"].as_object().unwrap().keys().cloned().collect()
}

/// Validates and then builds, as the gate does. Faults come back one to a line.
fn call(operation: &Operation, arguments: Value) -> Result<HttpRequest, String> {
    let schema = InputSchema::new(operation.input_schema());
    schema.check().unwrap();
    let request = schema.accept(arguments).and_then(|arguments| operation.request(&arguments));
    request.map_err(lines)
}

fn lines(faults: Vec<Fault>) -> String {
    faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

/// Reads a client's request and then validates, as the gate does.
fn receive(
    operation: &Operation,
    target: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Result<Value, String> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let headers: Vec<_> = headers.iter().map(|&(name, it)| (name.into(), it.into())).collect();
    let incoming = Incoming { method: operation.method(), path, query, headers: &headers, body };
    let schema = InputSchema::new(operation.input_schema());
    let arguments = operation.arguments(&incoming, schema.document());
    arguments.and_then(|arguments| schema.accept(arguments)).map_err(lines)
}

/// What the request for these arguments is read back as.
fn there_and_back(operation: &Operation, arguments: &Value) -> Option<Result<Value, String>> {
    let HttpRequest { url, headers, body, .. } = operation.request(arguments).ok()?;
    let headers: Vec<_> = headers.iter().map(|(name, it)| (&**name, &**it)).collect();
    Some(receive(operation, url.strip_prefix("https://shop.test").unwrap(), &headers, &body))
}

#[track_caller]
fn assert_refused(outcome: Result<Value, String>, start: &str) {
    assert!(outcome.as_ref().is_err_and(|it| it.starts_with(start)), "{outcome:?}, not {start}");
}

fn list_of(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn typed(name: &str) -> Value {
    json!({"type": name})
}

/// The path and query that a call goes to.
fn target(operation: &Operation, arguments: Value) -> String {
    let url = call(operation, arguments).unwrap().url;
    url.strip_prefix("https://shop.test").unwrap().to_owned()
}
