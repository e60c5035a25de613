//! Calls and refusals as tool results, whose text tells a model what to do next.

use effectgate::internal::ASK;
use effectgate::internal::json::long;
use effectgate::internal::mcp::{code, meta};
use effectgate::{
    Call, CallResult, Error, Evidence, NextCall, Plan, PlanState, ResultKind, ResultPage, Runner,
    State, StreamSummary,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::message::{Era, RpcError};
use super::result::{CallStatus, McpResult};

const ADVICE: &str = "dev.effectgate/advice";

pub(super) fn call(mut call: Call, is_error: bool, era: Era) -> McpResult {
    let own = servers_result(&call);
    // A server that reports its own failure has said all that there is to say.
    let is_told = call.state == State::Failed && own.is_some_and(|it| it["isError"] == true);
    let has_blocks = own.is_some_and(|it| it["content"].is_array());
    let own = has_blocks.then(|| take_servers_result(&mut call)).flatten();
    let mut result = own.unwrap_or_default();
    let mut blocks = match result.members.shift_remove("content") {
        Some(Value::Array(blocks)) => blocks,
        _ => call.result.iter().map(result_text).map(text_block).collect(),
    };
    if let Some(advice) = advice(&call).filter(|_| !is_told) {
        // Programs read the first block.
        let is_plain_success = call.state == State::Succeeded
            && call.resolution.as_ref().is_none_or(|it| it.evidence != Evidence::Person);
        blocks.insert(if is_plain_success { blocks.len() } else { 0 }, advice_block(advice));
    }
    let structured = result.members.get_mut("structuredContent");
    if let Some(data) = structured.filter(|it| era == Era::Legacy && !it.is_object()) {
        *data = Value::from_iter([("result", data.take())]);
    }
    result.members.shift_remove("isError");
    (result.content, result.is_error) = (Some(blocks), Some(is_error));
    result.meta().call = Some(CallStatus::of(&call));
    result.meta().error = call.error;
    result
}

/// The result that an MCP server has given for `call`, if all of it is there.
fn servers_result(call: &Call) -> Option<&Value> {
    let result = call.result.as_ref()?;
    let is_whole = result.kind == ResultKind::Mcp && !result.truncated && result.page.is_none();
    Some(&result.body).filter(|body| is_whole && body.is_object())
}

/// Moves [`servers_result`] out of `call`, less what belongs to that hop or is the gate's to say.
pub(super) fn take_servers_result(call: &mut Call) -> Option<McpResult> {
    servers_result(call)?;
    let mut result = McpResult::from(call.result.as_mut()?.body.take());
    result
        .members
        .retain(|name, _| !matches!(name.as_str(), "resultType" | "ttlMs" | "cacheScope"));
    if let Some(about) = &mut result.meta {
        about.members.retain(|key, _| !key.starts_with("dev.effectgate/") && key != meta::SERVER);
    }
    Some(result)
}

/// The JSON-RPC error with which an MCP server has refused the call.
pub(super) fn servers_error(call: &Call) -> Option<RpcError> {
    let result =
        servers_result(call).filter(|it| call.state == State::Failed && it["content"].is_null())?;
    RpcError::deserialize(&result["error"]).ok()
}

/// The error for a request for a resource or a prompt whose call has no result. Its reader may be a person, who
/// has no `gate_wait`.
pub(super) fn no_result(call: &Call) -> RpcError {
    let id = call.id;
    let message = match (call.state, &call.approval) {
        (State::Pending, Some(approval)) if call.tool != ASK => format!(
            "PENDING APPROVAL. Call {id} awaits a person at {} until {:.0}. Once it is approved, make the same \
             request again.",
            approval.url, approval.expires_at
        ),
        (State::Ready | State::Sending, _) => {
            format!("IN PROGRESS. Call {id} has no result yet. Make the same request again.")
        }
        _ => advice(call)
            .or_else(|| call.result.as_ref()?.note.clone())
            .unwrap_or_else(|| "the server gave no result".into()),
    };
    RpcError::new(code::INTERNAL_ERROR, message).with(json!({meta::CALL: CallStatus::of(call)}))
}

/// A plan as a result. A plan that `is_new` counts as an error until it has succeeded, as a held call does.
pub(super) fn plan(plan: &Plan, is_new: bool) -> McpResult {
    let Plan { id, state, steps, done, approval, .. } = plan;
    let wait = format!(r#"call gate_wait with {{"call_id":"{id}"}}"#);
    let next = match (state, plan.run) {
        (PlanState::Pending, _) => format!(
            "It awaits a person at {}; this is not a failure. Tell the user, then {wait}.",
            approval.url
        ),
        (PlanState::Running, Runner::Agent) => {
            format!("It is approved. Make step {} now, as any other call.", done + 1)
        }
        (PlanState::Running, _) => {
            format!("It is approved and under way. Do not make its calls yourself; {wait}.")
        }
        (PlanState::Paused, _) => {
            format!("A step's outcome is unknown. Do not repeat it. Tell the user, then {wait}.")
        }
        _ => plan.error.as_ref().map_or("gate_wait gives each call's result.".to_owned(), |it| {
            format!("{it}. {}", it.hint)
        }),
    };
    let replay =
        " This is the identical earlier plan; to do it once more on purpose, set repeat_of.";
    let replayed = if plan.replayed { replay } else { "" };
    let label = state.to_string().to_uppercase();
    let advice =
        format!("{label}. Plan {id}: {done} of {steps} steps have succeeded. {next}{replayed}");
    let calls: Vec<_> =
        plan.calls.iter().map(|call| json!({"id": call.id, "state": call.state})).collect();
    let is_error = *state != PlanState::Succeeded && (is_new || state.is_final());
    let blocks = vec![advice_block(advice), text_block(json!({"calls": calls}).to_string())];
    let mut result = McpResult::of_tool(blocks, is_error);
    let status = json!({"id": id, "state": state, "replayed": plan.replayed});
    result.meta().members.insert(meta::PLAN.into(), status);
    result
}

pub(super) fn data(value: &Value) -> McpResult {
    McpResult::of_tool(vec![text_block(long::to_string(value))], false)
}

pub(super) fn refusal(error: Error) -> McpResult {
    let mut text = format!("REFUSED ({}): {}\n{}", error.code, error.message, error.hint);
    text.extend(error.retry_after.map(|seconds| format!(" retry_after: {seconds}")));
    text.extend(error.call_id.map(|id| {
        format!(r#" Use gate_wait for that result, or gate_call with "repeat_of":"{id}"."#)
    }));
    let mut result = McpResult::of_tool(vec![advice_block(text)], true);
    result.meta().error = Some(error);
    result
}

pub(super) fn text_block(text: String) -> Value {
    // `json!` would copy the text, which may be large.
    Value::from_iter([("type", "text".to_owned()), ("text", text)])
}

/// The gate's own words, marked so that a program can tell them from the tool's.
fn advice_block(text: String) -> Value {
    json!({"type": "text", "text": text, "_meta": {ADVICE: true}})
}

pub(super) fn is_advice(block: &Value) -> bool {
    block["_meta"][ADVICE] == true
}

fn advice(call: &Call) -> Option<String> {
    let needs_none = call.tool == ASK || (call.resolution.is_none() && !call.replayed);
    if call.state == State::Succeeded && needs_none {
        return None;
    }
    let id = call.id;
    let wait = format!(r#"call gate_wait with {{"call_id":"{id}"}}"#);
    let cause = call.error.as_ref().map(|error| format!("{}. {}", error.message, error.hint));
    let cause = cause.unwrap_or_default();
    let advice = match (call.state, &call.approval) {
        (State::Pending, Some(approval)) if call.tool == ASK => format!(
            "PENDING ANSWER. Question {id} awaits a person at {}. Tell the user, then {wait}.",
            approval.url
        ),
        (State::Pending, Some(approval)) => format!(
            "PENDING APPROVAL. Not executed yet; this is not a failure. Call {id} awaits a person at {} until {:.0}. \
             It runs once if approved. Tell the user, then {wait}. Do not change the arguments or try another route.",
            approval.url, approval.expires_at
        ),
        (State::Ready | State::Sending, _) => {
            format!(
                "IN PROGRESS. Call {id} is allowed and has no outcome yet. Do not repeat it; {wait}. {cause}"
            )
        }
        (State::Unknown, _) => {
            format!(
                "OUTCOME UNKNOWN. Call {id} was sent, but {cause} Tell the user. To learn the verdict, {wait}."
            )
        }
        (State::Succeeded, _) if call.resolution.is_some() => format!(
            "SUCCEEDED. Call {id} was confirmed to have had its effect, whatever reply came at the time. Do not repeat it."
        ),
        (State::Succeeded, _) => format!(
            "REPLAYED. This is the outcome of the identical earlier call {id}, which succeeded; nothing was sent \
             again. To do it once more on purpose, use gate_call with \"repeat_of\":\"{id}\"."
        ),
        (state, _) => format!("{}. Call {id}: {cause}", state.to_string().to_uppercase()),
    };
    Some(advice.trim_end().to_owned())
}

/// The result as JSON, less its kind and the fields that say nothing.
fn result_text(result: &CallResult) -> String {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        status: &'a Option<u16>,
        #[serde(skip_serializing_if = "Map::is_empty")]
        headers: &'a Map<String, Value>,
        body: &'a Value,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        truncated: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        page: &'a Option<ResultPage>,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: &'a Option<String>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        unparsed: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        stream: &'a Option<StreamSummary>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        next_calls: &'a Vec<NextCall>,
    }
    let CallResult { status, headers, body, page, note, stream, next_calls, .. } = result;
    let CallResult { truncated, unparsed, .. } = *result;
    long::to_string(&Shown {
        status,
        headers,
        body,
        truncated,
        page,
        note,
        unparsed,
        stream,
        next_calls,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_results_text_has_every_field_that_says_something() {
        let given =
            json!({"kind": "http", "status": 200, "headers": {}, "body": null, "truncated": false});
        let result = CallResult::deserialize(given).unwrap();
        assert_eq!(result_text(&result), r#"{"status":200,"body":null}"#);
        let fields =
            schemars::schema_for!(CallResult).as_value()["properties"].as_object().unwrap().len();
        assert_eq!(fields, 10, "`result_text` must show a new field too");
    }
}
