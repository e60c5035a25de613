//! Results for a hosted agent. The Agent Runtime Interface's stock client joins a result's text blocks,
//! and reads them as one JSON document.

use axum::response::{IntoResponse, Response};
use effectgate::internal::json::{self, MAX_REPLY_VALUES, long};
use effectgate::internal::mcp::meta;
use effectgate::internal::window_closed;
use effectgate::{Code, Error, State};
use http::StatusCode;
use serde_json::{Value, json};

use super::http::json_body;
use super::message::{Message, Outgoing};
use super::reply;
use super::result::McpResult;

/// The interface's JSON-RPC error for a window that is not open.
pub(super) const CLOSED: i64 = -32001;

/// The answer to a message from an attempt that is not running.
pub(crate) fn closed(body: &[u8]) -> Response {
    let answer = match Message::parse(body) {
        Message::Request(request) if request.method == "tools/call" => {
            Outgoing::Response(request.id, Ok(as_one_document(reply::refusal(window_closed()))))
        }
        Message::Request(request) => Outgoing::Response(request.id, Err(window_closed().into())),
        Message::Invalid(id, error) => Outgoing::Response(id, Err(error)),
        Message::Cancelled(_) | Message::Other => return StatusCode::ACCEPTED.into_response(),
    };
    json_body(StatusCode::OK, &answer)
}

/// A tool's result, with its blocks made into one.
pub(super) fn as_one_document(mut result: McpResult) -> McpResult {
    let Some(blocks) = result.content.take() else { return result };
    let about = result.meta.as_deref();
    let (call, error) = (about.and_then(|it| it.call), about.and_then(|it| it.error.as_ref()));
    let (id, state) = call.map(|call| (call.id, call.state)).unzip();
    let Blocks { data, advice } = Blocks::of(blocks);
    let mut document = match (state, error) {
        (None, Some(Error { code: Code::WindowClosed, .. })) => {
            json!({"error": "no fenced attempt identity"})
        }
        (None | Some(State::Rejected), Some(error)) => {
            json!({"denied": true, "denyReasons": [error.message]})
        }
        // An agent that took this for a failure would be wrong a moment later.
        (Some(State::Pending | State::Ready | State::Sending), _) => {
            json!({"requiresApproval": true, "approvalId": id, "state": state})
        }
        (None, None) if let Some(plan) = about.and_then(|it| it.members.get(meta::PLAN)) => {
            json!({"requiresApproval": plan["state"] == "pending", "approvalId": plan["id"], "state": plan["state"]})
        }
        (None | Some(State::Succeeded), _) => {
            return with_document(result, &data.unwrap_or_else(|| advice.into()));
        }
        (Some(state), _) => {
            let status = data.as_ref().and_then(|it| it["status"].as_u64()).filter(|it| *it >= 300);
            let error = status.map_or("TOOL_INVOCATION_FAILED".to_owned(), |it| {
                format!("TOOL_ENDPOINT_HTTP_{it}")
            });
            json!({"error": error, "state": state, "callId": id})
        }
    };
    if let Some(error) = error {
        document["code"] = json!(error.code);
    }
    if let Some(data) = data {
        document["result"] = data;
    }
    document["message"] = advice.into();
    with_document(result, &document)
}

fn with_document(result: McpResult, document: &Value) -> McpResult {
    McpResult { content: Some(vec![reply::text_block(long::to_string(document))]), ..result }
}

/// What the tool has given, and what the gate says about it.
struct Blocks {
    data: Option<Value>,
    advice: String,
}

impl Blocks {
    fn of(blocks: Vec<Value>) -> Self {
        let parse = |text: &str| {
            let marked = long::mark(text.as_bytes());
            (json::count(&marked) <= MAX_REPLY_VALUES)
                .then(|| serde_json::from_slice(&marked).ok())?
        };
        let (advice, own): (Vec<_>, Vec<_>) = blocks.into_iter().partition(reply::is_advice);
        let data = match own.as_slice() {
            [] => None,
            [only] if let Some(data) = only["text"].as_str().and_then(parse) => Some(data),
            _ => Some(json!({"content": own})),
        };
        Self { data, advice: advice.iter().filter_map(|it| it["text"].as_str()).collect() }
    }
}
