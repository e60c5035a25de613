//! Calls and refusals as tool results, whose text tells a model what to do next.

use effectgate::{Call, CallResult, Error, Evidence, Plan, PlanState, ResultKind, Runner, State};
use effectgate_core::json::long;
use effectgate_core::mcp::{code, meta};
use effectgate_core::question::ASK;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::message::{Era, RpcError};

const ADVICE: &str = "dev.effectgate/advice";

pub(super) fn call(call: &Call, is_error: bool, era: Era) -> Value {
    let own = servers_result(call).filter(|result| result["content"].is_array());
    let mut result = own.unwrap_or_else(|| {
        tool_result(call.result.iter().map(result_text).map(text_block).collect(), is_error)
    });
    result["isError"] = is_error.into();
    // A server that reports its own failure has said all that there is to say.
    let is_told =
        call.state == State::Failed && servers_result(call).is_some_and(|it| it["isError"] == true);
    if let (Some(advice), Some(blocks)) =
        (advice(call).filter(|_| !is_told), result["content"].as_array_mut())
    {
        // Programs read the first block.
        let is_plain_success = call.state == State::Succeeded
            && call.resolution.as_ref().is_none_or(|it| it.evidence != Evidence::Person);
        blocks.insert(if is_plain_success { blocks.len() } else { 0 }, advice_block(advice));
    }
    if let Some(data) =
        result.get_mut("structuredContent").filter(|it| era == Era::Legacy && !it.is_object())
    {
        *data = json!({"result": data});
    }
    result["_meta"][meta::CALL] = standing(call);
    if let Some(error) = &call.error {
        result["_meta"][meta::ERROR] = json!(error);
    }
    result
}

/// An MCP server's result, if all of one is there, less what belongs to that hop or is the gate's to say.
pub(super) fn servers_result(call: &Call) -> Option<Value> {
    let result = call
        .result
        .as_ref()
        .filter(|it| it.kind == ResultKind::Mcp && !it.truncated && it.page.is_none())?;
    let mut members = result.body.as_object()?.clone();
    members.retain(|name, value| match name.as_str() {
        "resultType" | "ttlMs" | "cacheScope" => false,
        "_meta" => value
            .as_object_mut()
            .map(|all| {
                all.retain(|key, _| !key.starts_with("dev.effectgate/") && key != meta::SERVER)
            })
            .is_some(),
        _ => true,
    });
    Some(members.into())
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
    RpcError::new(code::INTERNAL_ERROR, message).with(json!({meta::CALL: standing(call)}))
}

/// How a call stands, for a program.
fn standing(call: &Call) -> Value {
    let mut standing = json!({"id": call.id, "state": call.state, "delivery": call.delivery, "replayed": call.replayed});
    if call.possibly_effective {
        standing["possibly_effective"] = true.into();
    }
    standing
}

/// One that `is_new` counts as an error until it has succeeded, as a held call does.
pub(super) fn plan(plan: &Plan, is_new: bool) -> Value {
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
    let replayed = if plan.replayed {
        " This is the identical earlier plan; to do it once more on purpose, set repeat_of."
    } else {
        ""
    };
    let advice = format!(
        "{}. Plan {id}: {done} of {steps} steps have succeeded. {next}{replayed}",
        state.to_string().to_uppercase()
    );
    let calls: Vec<_> =
        plan.calls.iter().map(|call| json!({"id": call.id, "state": call.state})).collect();
    let is_error = *state != PlanState::Succeeded && (is_new || state.is_final());
    let mut result = tool_result(
        vec![advice_block(advice), text_block(json!({"calls": calls}).to_string())],
        is_error,
    );
    result["_meta"][meta::PLAN] = json!({"id": id, "state": state, "replayed": plan.replayed});
    result
}

pub(super) fn data(value: &Value) -> Value {
    tool_result(vec![text_block(long::to_string(value))], false)
}

pub(super) fn refusal(error: &Error) -> Value {
    let mut text = format!("REFUSED ({}): {}\n{}", error.code, error.message, error.hint);
    text.extend(error.retry_after.map(|seconds| format!(" retry_after: {seconds}")));
    text.extend(error.call_id.map(|id| {
        format!(r#" Use gate_wait for that result, or gate_call with "repeat_of":"{id}"."#)
    }));
    let mut result = tool_result(vec![advice_block(text)], true);
    result["_meta"][meta::ERROR] = json!(error);
    result
}

/// There is no `structuredContent`: some SDKs would check it against an output schema even in an error.
fn tool_result(blocks: Vec<Value>, is_error: bool) -> Value {
    object([("content", blocks.into()), ("isError", is_error.into())])
}

pub(super) fn text_block(text: String) -> Value {
    object([("type", "text".into()), ("text", text.into())])
}

/// Unlike `json!`, this does not copy its values, and a result may be large.
fn object<const N: usize>(members: [(&str, Value); N]) -> Value {
    Value::from_iter(members)
}

/// The gate's own words, marked so that a program can tell them from the tool's.
fn advice_block(text: String) -> Value {
    json!({"type": "text", "text": text, "_meta": {ADVICE: true}})
}

pub(super) fn is_advice(block: &Value) -> bool {
    block["_meta"][ADVICE] == true
}

fn advice(call: &Call) -> Option<String> {
    let id = call.id;
    let wait = format!(r#"call gate_wait with {{"call_id":"{id}"}}"#);
    let cause = call
        .error
        .as_ref()
        .map(|error| format!("{}. {}", error.message, error.hint))
        .unwrap_or_default();
    let advice = match (call.state, &call.approval) {
        (State::Pending, Some(approval)) if call.tool == ASK => format!(
            "PENDING ANSWER. Question {id} awaits a person at {}. Tell the user, then {wait}.",
            approval.url
        ),
        (State::Succeeded, _) if call.tool == ASK => return None,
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
        (State::Succeeded, _) if call.replayed => format!(
            "REPLAYED. This is the outcome of the identical earlier call {id}, which succeeded; nothing was sent \
             again. To do it once more on purpose, use gate_call with \"repeat_of\":\"{id}\"."
        ),
        (State::Succeeded, _) => return None,
        (state, _) => format!("{}. Call {id}: {cause}", state.to_string().to_uppercase()),
    };
    Some(advice.trim_end().to_owned())
}

/// The result as JSON, less the fields that say nothing.
fn result_text(result: &CallResult) -> String {
    let mut value = json!(result);
    if let Some(fields) = value.as_object_mut() {
        let says_nothing = |value: &Value| {
            value.is_null() || value == false || value.as_object().is_some_and(Map::is_empty)
        };
        fields.retain(|name, value| name == "body" || (name != "kind" && !says_nothing(value)));
    }
    long::to_string(&value)
}
