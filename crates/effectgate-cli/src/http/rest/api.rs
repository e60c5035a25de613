//! Routes that describe themselves. What an operation takes and gives is read from its handler's types, so the
//! description cannot drift from the code.

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, on};
use http::StatusCode;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::http::refusal::Refused;

const ABOUT: &str = "A gate between AI agents and what they can change. Later versions may add fields, states and codes.";

#[derive(Default)]
pub(super) struct Api {
    router: Router,
    routes: Vec<Route>,
}

struct Route {
    method: &'static str,
    path: &'static str,
    id: &'static str,
    summary: &'static str,
    describe: fn(&mut Operation<'_>),
}

macro_rules! methods {
    ($($method:ident => $filter:ident),+) => {$(
        pub(super) fn $method<H, T: 'static, A>(
            mut self,
            path: &'static str,
            id: &'static str,
            summary: &'static str,
            handler: H,
        ) -> Self
        where
            H: Handler<T, ()> + Signature<A>,
        {
            self.routes.push(Route { method: stringify!($method), path, id, summary, describe: H::describe });
            Self { router: self.router.route(path, on(MethodFilter::$filter, handler)), ..self }
        }
    )+};
}

impl Api {
    methods!(get => GET, post => POST, patch => PATCH);

    pub(super) fn into_router(self) -> Router {
        self.router
    }

    pub(super) fn describe(&self) -> Value {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into())
            .with_transform(RecursiveTransform(without_links));
        // One type can have two shapes, as it is read and as it is written, and only one can have its name.
        let mut requests = settings.clone().with(|it| it.inline_subschemas = true).into_generator();
        let mut replies = settings.for_serialize().into_generator();

        let mut paths = json!({});
        for route in &self.routes {
            let path = route.path.replace("{*", "{");
            let names = path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
            let in_path = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
            let mut operation = Operation {
                parameters: names.map(in_path).collect(),
                described: json!({"operationId": route.id, "summary": route.summary}),
                requests: &mut requests,
                replies: &mut replies,
            };
            (route.describe)(&mut operation);
            paths[&path][route.method] = operation.finish();
        }
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Effectgate", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
            "security": [{"token": []}],
            "paths": paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": replies.take_definitions(true),
            },
        })
    }
}

/// One operation, while its parts describe it.
pub(super) struct Operation<'a> {
    parameters: Vec<Value>,
    described: Value,
    requests: &'a mut SchemaGenerator,
    replies: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    /// The first parameter of the operation's path is a `T`.
    pub(super) fn takes_id<T: JsonSchema>(&mut self) {
        if let Some(first) = self.parameters.first_mut() {
            first["schema"] = self.requests.subschema_for::<T>().into();
        }
    }

    pub(super) fn takes_header(&mut self, name: &str, description: &str) {
        let schema = json!({"type": "string"});
        let header =
            json!({"name": name, "in": "header", "description": description, "schema": schema});
        self.parameters.push(header);
    }

    /// Each field of `T` is an optional parameter of its query.
    pub(super) fn takes_query<T: JsonSchema>(&mut self) {
        let whole = self.requests.subschema_for::<T>();
        let fields = whole.get("properties").and_then(Value::as_object);
        for (name, field) in fields.into_iter().flatten() {
            let schema = without_null(field.clone());
            self.parameters.push(json!({"name": name, "in": "query", "schema": schema}));
        }
    }

    pub(super) fn takes_body<T: JsonSchema>(&mut self) {
        let schema = self.requests.subschema_for::<T>();
        self.described["requestBody"] =
            json!({"required": schema.get("required").is_some(), "content": content(schema)});
    }

    pub(super) fn gives<T: JsonSchema>(&mut self, status: StatusCode, description: &str) {
        self.described["responses"][status.as_str()] = self.reply::<T>(description);
    }

    fn reply<T: JsonSchema>(&mut self, description: &str) -> Value {
        json!({"description": description, "content": content(self.replies.subschema_for::<T>())})
    }

    fn finish(mut self) -> Value {
        self.described["responses"]["4XX"] = self.reply::<Refused>("The request was refused");
        let unavailable = "The gate cannot take the request now";
        self.gives::<Refused>(StatusCode::SERVICE_UNAVAILABLE, unavailable);
        self.described["parameters"] = self.parameters.into();
        self.described
    }
}

fn content(schema: impl Into<Value>) -> Value {
    json!({"application/json": {"schema": schema.into()}})
}

/// Descriptions are doc comments, whose links lead nowhere here.
fn without_links(schema: &mut Schema) {
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace("[`", "`").replace("`]", "`");
    }
}

/// A query has no null: what is not wanted is left out.
fn without_null(mut schema: Value) -> Value {
    for keyword in ["type", "enum", "anyOf"] {
        if let Some(choices) = schema.get_mut(keyword).and_then(Value::as_array_mut) {
            choices.retain(|it| !it.is_null() && it != "null" && it["type"] != "null");
        }
    }
    schema
}

/// An argument of a handler, or its answer.
pub(super) trait Part {
    fn describe(operation: &mut Operation<'_>);
}

/// A handler whose arguments, `A`, and answer are all parts.
pub(super) trait Signature<A> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signatures {
    ($(($($argument:ident),+)),+) => {$(
        impl<H, F, $($argument: Part),+> Signature<($($argument,)+)> for H
        where
            H: Fn($($argument),+) -> F,
            F: Future<Output: Part>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($argument::describe(operation);)+
                F::Output::describe(operation);
            }
        }
    )+};
}

signatures!((A), (A, B), (A, B, C));
