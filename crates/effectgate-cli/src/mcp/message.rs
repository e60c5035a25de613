//! JSON-RPC, as MCP uses it.

use effectgate::{Code, Error};
use effectgate_core::json::{self, JsonError};
use effectgate_core::mcp::code::*;
use effectgate_core::mcp::meta::{CAPABILITIES, VERSION};
use effectgate_core::mcp::{LEGACY_VERSIONS, MODERN_VERSION};
use effectgate_core::text::clip;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) fn versions() -> Vec<&'static str> {
    [&[MODERN_VERSION], LEGACY_VERSIONS].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Era {
    /// Begins with `initialize`.
    Legacy,
    /// Every request says in its `_meta` which version it speaks.
    Modern,
}

pub(super) enum Message {
    Request(Request),
    /// The client no longer waits for the request with this id.
    Cancelled(Value),
    /// Another notification, or a response. It gets no answer.
    Other,
    /// It is answered with this error, under this id.
    Faulty(Value, RpcError),
}

pub(super) struct Request {
    pub(super) id: Value,
    pub(super) method: String,
    /// Always an object.
    pub(super) params: Value,
    pub(super) era: Era,
    /// The arguments of this `tools/call` could not be read, and are missing from `params`.
    pub(super) refusal: Option<Error>,
}

/// A message without its arguments, which can be read even where those cannot.
#[derive(Deserialize, Serialize)]
struct Envelope {
    id: Option<Value>,
    method: Option<String>,
    params: Option<Outer>,
}

#[derive(Deserialize, Serialize)]
struct Outer {
    name: Option<String>,
    _meta: Option<Value>,
}

impl Message {
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let why = match json::parse(bytes) {
            Ok(value) if value["jsonrpc"] == "2.0" => return Self::read(value, None),
            Ok(value) => {
                return Self::invalid(
                    value["id"].clone(),
                    "send one JSON-RPC 2.0 object at a time",
                );
            }
            Err(why @ JsonError::Syntax(_)) => {
                return Self::Faulty(Value::Null, RpcError::new(PARSE_ERROR, why));
            }
            Err(why) => why,
        };
        let envelope = serde_json::from_slice::<Envelope>(bytes)
            .map_or(Value::Null, |envelope| json!(envelope));
        match why.within("params.arguments.arguments").or_else(|| why.within("params.arguments")) {
            Some(refusal) if envelope["method"] == "tools/call" => {
                Self::read(envelope, Some(refusal))
            }
            _ => Self::invalid(envelope["id"].clone(), &why.to_string()),
        }
    }

    fn read(mut message: Value, refusal: Option<Error>) -> Self {
        let (id, params) = (message["id"].take(), message["params"].take());
        let params = if params.is_null() { json!({}) } else { params };
        let method = match (message["method"].as_str(), &id) {
            (Some("notifications/cancelled"), Value::Null) => {
                return Self::Cancelled(params["requestId"].clone());
            }
            (Some(_), Value::Null) => return Self::Other,
            (Some(method), Value::String(_) | Value::Number(_)) if params.is_object() => {
                method.to_owned()
            }
            (None, _) if message.get("result").or(message.get("error")).is_some() => {
                return Self::Other;
            }
            _ => {
                return Self::invalid(
                    id,
                    "a request has a `method`, a string or number `id`, and an object as `params`",
                );
            }
        };
        let meta = &params["_meta"];
        let era = match meta[VERSION].as_str() {
            None => Era::Legacy,
            Some(version) if LEGACY_VERSIONS.contains(&version) => Era::Legacy,
            Some(MODERN_VERSION) if meta[CAPABILITIES].is_object() => Era::Modern,
            Some(MODERN_VERSION) => {
                return Self::Faulty(id, RpcError::missing_meta());
            }
            Some(other) => return Self::Faulty(id, RpcError::unsupported_version(other)),
        };
        Self::Request(Request { id, method, params, era, refusal })
    }

    fn invalid(id: Value, why: &str) -> Self {
        Self::Faulty(id, RpcError::new(INVALID_REQUEST, why))
    }
}

pub(super) fn response(id: Value, outcome: Result<Value, RpcError>) -> Value {
    let mut response = json!({"jsonrpc": "2.0", "id": id});
    match outcome {
        Ok(result) => response["result"] = result,
        Err(error) => response["error"] = json!(error),
    }
    response
}

pub(super) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RpcError {
    pub(super) code: i64,
    message: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(super) data: Value,
}

impl RpcError {
    pub(super) fn new(code: i64, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: Value::Null }
    }

    pub(super) fn with(self, data: Value) -> Self {
        Self { data, ..self }
    }

    pub(super) fn missing_capability(required: Value) -> Self {
        Self::new(MISSING_CAPABILITY, "the client has not declared what this needs")
            .with(json!({"requiredCapabilities": required}))
    }

    pub(super) fn unknown_method(method: &str) -> Self {
        Self::new(METHOD_NOT_FOUND, format!("this server has no method `{}`", clip(method, 80)))
    }

    pub(super) fn missing_meta() -> Self {
        Self::new(
            INVALID_PARAMS,
            format!("in {MODERN_VERSION}, `_meta` must hold `{VERSION}` and `{CAPABILITIES}`"),
        )
    }

    pub(super) fn unsupported_version(requested: &str) -> Self {
        let data = json!({"supported": versions(), "requested": clip(requested, 80)});
        Self::new(UNSUPPORTED_VERSION, "this protocol version is not supported").with(data)
    }
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let code = match error.code {
            Code::UnknownTool | Code::InvalidArguments | Code::InvalidApproval => INVALID_PARAMS,
            Code::TooLarge => INVALID_REQUEST,
            Code::WindowClosed => super::window::CLOSED,
            _ => INTERNAL_ERROR,
        };
        Self { code, message: format!("{}. {}", error.message, error.hint), data: json!(error) }
    }
}
