//! Descriptions in, schemas and requests out.

#![cfg(test)]

mod bodies;
mod documents;
mod files;
mod links;
mod properties;
mod requests;
mod schemas;
mod servers;
mod styles;

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::InputSchema;
use effectgate_openapi::{Description, Operation, Options, import};
use serde_json::{Value, json};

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
    request.map_err(|faults| faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

/// The path and query that a call goes to.
fn target(operation: &Operation, arguments: Value) -> String {
    let url = call(operation, arguments).unwrap().url;
    url.strip_prefix("https://shop.test").unwrap().to_owned()
}
