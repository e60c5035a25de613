//! Answers as a hosted agent's client needs them. The interface's stock one joins a result's text blocks,
//! and reads them as one JSON document.

use axum::Json;
use axum::response::{IntoResponse, Response};
use effectgate::{Code, Error, State};
use effectgate_core::json::{self, MAX_REPLY_VALUES, long};
use effectgate_core::ledger::window_closed;
use effectgate_core::mcp::meta;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::message::{Message, response};
use super::reply;

/// The interface's JSON-RPC error for a window that is not open.
pub(super) const CLOSED: i64 = -32001;

/// The answer to a message from an attempt that is not running.
pub(crate) fn closed(body: &[u8]) -> Response {
    let answer = match Message::parse(body) {
        Message::Request(request) if request.method == "tools/call" => {
            response(request.id, Ok(as_one_document(reply::refusal(&window_closed()))))
        }
        Message::Request(request) => response(request.id, Err(window_closed().into())),
        Message::Faulty(id, error) => response(id, Err(error)),
        Message::Cancelled(_) | Message::Other => return StatusCode::ACCEPTED.into_response(),
    };
    Json(answer).into_response()
}

/// A tool's result, with its blocks made into one.
pub(super) fn as_one_document(mut result: Value) -> Value {
    let Some(Value::Array(blocks)) = result.get_mut("content").map(Value::take) else {
        return result;
    };
    let (call, plan) = (&result["_meta"][meta::CALL], &result["_meta"][meta::PLAN]);
    let error = Error::deserialize(&result["_meta"][meta::ERROR]).ok();
    let state = State::deserialize(&call["state"]).ok();
    let Parts { data, advice } = Parts::of(blocks);
    let mut document = match (state, &error) {
        (None, Some(Error { code: Code::WindowClosed, .. })) => {
            json!({"error": "no fenced attempt identity"})
        }
        (None | Some(State::Rejected), Some(error)) => {
            json!({"denied": true, "denyReasons": [error.message]})
        }
        // An agent that took this for a failure would be wrong a moment later.
        (Some(State::Pending | State::Ready | State::Sending), _) => {
            json!({"requiresApproval": true, "approvalId": call["id"], "state": state})
        }
        (None, None) if plan.is_object() => {
            json!({"requiresApproval": plan["state"] == "pending", "approvalId": plan["id"], "state": plan["state"]})
        }
        (None | Some(State::Succeeded), _) => {
            result["content"] =
                json!([reply::text_block(long::to_string(&data.unwrap_or_else(|| advice.into())))]);
            return result;
        }
        (Some(state), _) => {
            let status = data.as_ref().and_then(|it| it["status"].as_u64()).filter(|it| *it >= 300);
            let error = status.map_or("TOOL_INVOCATION_FAILED".to_owned(), |it| {
                format!("TOOL_ENDPOINT_HTTP_{it}")
            });
            json!({"error": error, "state": state, "callId": call["id"]})
        }
    };
    if let Some(error) = error {
        document["code"] = json!(error.code);
    }
    if let Some(data) = data {
        document["result"] = data;
    }
    document["message"] = advice.into();
    result["content"] = json!([reply::text_block(long::to_string(&document))]);
    result
}

/// What the tool has given, and what the gate says about it.
struct Parts {
    data: Option<Value>,
    advice: String,
}

impl Parts {
    fn of(blocks: Vec<Value>) -> Self {
        let (advice, own): (Vec<_>, Vec<_>) = blocks.into_iter().partition(reply::is_advice);
        let data = match own.as_slice() {
            [] => None,
            [only]
                if let Some(Ok(data)) = only["text"]
                    .as_str()
                    .map(|it| long::mark(it.as_bytes()))
                    .filter(|it| json::count(it) <= MAX_REPLY_VALUES)
                    .map(|it| serde_json::from_slice(&it)) =>
            {
                Some(data)
            }
            _ => Some(json!({"content": own})),
        };
        Self { data, advice: advice.iter().filter_map(|it| it["text"].as_str()).collect() }
    }
}
