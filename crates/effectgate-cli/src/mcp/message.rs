//! What a JSON-RPC message means to the MCP server.

use effectgate::internal::json::{JsonError, Sender};
use effectgate::internal::load::{Part, SMALL, boxed, heavy};
use effectgate::internal::mcp::code::*;
use effectgate::internal::mcp::jsonrpc::{self, Malformed};
use effectgate::internal::mcp::meta::{CAPABILITIES, VERSION};
use effectgate::internal::mcp::{LEGACY_VERSIONS, MODERN_VERSION};
use effectgate::internal::text::clip;
use effectgate::{Code, Error, Session};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::gate_tool::GateTool;
use super::result::McpResult;
use crate::named_tools::require_named_tools;

const REQUEST_SHAPE: &str =
    "a request has a `method`, a string or number `id`, and an object as `params`";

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

/// A message to a client.
pub(super) type Outgoing = jsonrpc::Message<McpResult, RpcError>;

/// A message from a client.
pub(super) enum Message {
    Request(Request),
    /// The client no longer waits for the request with this id.
    Cancelled(Value),
    /// Another notification, or a response. It gets no answer.
    Other,
    /// A message that is answered with this error, under this id.
    Invalid(Value, RpcError),
}

pub(super) struct Request {
    pub(super) id: Value,
    pub(super) method: String,
    /// Always an object.
    pub(super) params: Value,
    pub(super) era: Era,
    /// The arguments of this `tools/call` could not be read, and are missing from `params`.
    pub(super) refusal: Option<Box<Error>>,
}

/// A message whose arguments are still text. It can be read even where those cannot.
#[derive(Default, Deserialize)]
struct RawMessage<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<RawParams<'a>>,
}

#[derive(Default, Deserialize)]
struct RawParams<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    _meta: Option<&'a RawValue>,
}

impl<'a> RawMessage<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_default()
    }

    fn is_call(&self) -> bool {
        self.method.as_deref() == Some("tools/call")
    }

    fn id(&self) -> Value {
        small_value(self.id)
    }

    /// Refuses a `tools/call` that names a tool which the session does not have.
    async fn require_tools(&self, session: &Session) -> Result<(), Error> {
        let Some(RawParams { name: Some(name), arguments, .. }) = &self.params else {
            return Ok(());
        };
        match (GateTool::ALL.into_iter().find(|tool| tool.name() == name), arguments) {
            _ if !self.is_call() => Ok(()),
            (None, _) => session.require_tool(name).await,
            (Some(GateTool::Read | GateTool::Call | GateTool::Plan), Some(arguments)) => {
                require_named_tools(session, arguments.get().as_bytes()).await
            }
            (Some(_), _) => Ok(()),
        }
    }

    /// The message, which is to be answered with `refusal`.
    fn refused(self, refusal: Error) -> Message {
        if !self.is_call() {
            return Message::Invalid(self.id(), refusal.into());
        }
        let id = self.id();
        let RawParams { name, _meta, .. } = self.params.unwrap_or_default();
        let params = json!({"name": name, "_meta": small_value(_meta)});
        match id {
            Value::Null => Message::Other,
            id => Message::request(id, "tools/call".to_owned(), params, Some(refusal.into())),
        }
    }
}

/// A part of an [`RawMessage`]. One that is large may be why the message was refused, and is left out.
fn small_value(part: Option<&RawValue>) -> Value {
    let text = part.map(RawValue::get).filter(|text| text.len() <= SMALL);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Message {
    /// [`Message::parse`], once there is room for the tree. A large call has its tools resolved first, if the
    /// `session` is in this process.
    pub(super) async fn receive(session: Option<&Session>, bytes: &[u8]) -> Self {
        let admitted = async {
            Part::Request.hold(bytes.len()).await?;
            if let Some(session) = session.filter(|_| bytes.len() > SMALL) {
                let envelope = heavy(|| RawMessage::of(bytes)).await;
                boxed(|| envelope.require_tools(session)).await?;
            }
            Part::Request.hold_parsed(bytes).await
        };
        match admitted.await {
            Ok(()) => heavy(|| Self::parse(bytes)).await,
            Err(refusal) => heavy(|| RawMessage::of(bytes).refused(refusal)).await,
        }
    }

    pub(super) fn parse(bytes: &[u8]) -> Self {
        let why = match jsonrpc::Message::parse(bytes, Sender::Client) {
            Ok(jsonrpc::Message::Request(id, method, params)) => {
                return Self::request(id, method, params, None);
            }
            Ok(jsonrpc::Message::Notification(method, params))
                if method == "notifications/cancelled" =>
            {
                return Self::Cancelled(params["requestId"].clone());
            }
            Ok(_) => return Self::Other,
            Err(Malformed::Version(id)) => {
                return Self::invalid(id, "send one JSON-RPC 2.0 object at a time");
            }
            Err(Malformed::Shape(id)) => return Self::invalid(id, REQUEST_SHAPE),
            Err(Malformed::Json(why @ JsonError::Syntax(_))) => {
                return Self::Invalid(Value::Null, RpcError::new(PARSE_ERROR, why));
            }
            Err(Malformed::Json(why)) => why,
        };
        let envelope = RawMessage::of(bytes);
        match why.within("params.arguments.arguments").or_else(|| why.within("params.arguments")) {
            Some(refusal) if envelope.is_call() => envelope.refused(refusal),
            _ => Self::invalid(envelope.id(), &why.to_string()),
        }
    }

    fn request(id: Value, method: String, params: Value, refusal: Option<Box<Error>>) -> Self {
        let params = if params.is_null() { json!({}) } else { params };
        if !(id.is_string() || id.is_number()) || !params.is_object() {
            return Self::invalid(id, REQUEST_SHAPE);
        }
        let meta = &params["_meta"];
        let era = match meta[VERSION].as_str() {
            None => Era::Legacy,
            Some(version) if LEGACY_VERSIONS.contains(&version) => Era::Legacy,
            Some(MODERN_VERSION) if meta[CAPABILITIES].is_object() => Era::Modern,
            Some(MODERN_VERSION) => {
                return Self::Invalid(id, RpcError::missing_meta());
            }
            Some(other) => return Self::Invalid(id, RpcError::unsupported_version(other)),
        };
        Self::Request(Request { id, method, params, era, refusal })
    }

    fn invalid(id: Value, why: &str) -> Self {
        Self::Invalid(id, RpcError::new(INVALID_REQUEST, why))
    }
}

pub(super) fn notification(method: &str, params: Value) -> Outgoing {
    Outgoing::Notification(method.to_owned(), params)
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
        let why =
            format!("in {MODERN_VERSION}, `_meta` must hold `{VERSION}` and `{CAPABILITIES}`");
        Self::new(INVALID_PARAMS, why)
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
            Code::WindowClosed => super::hosted::CLOSED,
            _ => INTERNAL_ERROR,
        };
        Self { code, message: format!("{}. {}", error.message, error.hint), data: json!(error) }
    }
}
