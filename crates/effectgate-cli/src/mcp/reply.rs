//! Calls and refusals as tool results, whose text tells a model what to do next.

use effectgate::{Call, CallResult, Error, Evidence, Plan, PlanState, Runner, State};
use effectgate_core::question::ASK;
use serde_json::{Value, json};

pub(super) fn call(call: &Call, is_error: bool) -> Value {
    let mut texts: Vec<String> =
        advice(call).into_iter().chain(call.result.as_ref().map(result_text)).collect();
    if call.state == State::Succeeded
        && call.resolution.as_ref().is_none_or(|it| it.evidence != Evidence::Person)
    {
        // Programs read the first block.
        texts.reverse();
    }
    let meta = json!({"id": call.id, "state": call.state, "delivery": call.delivery, "replayed": call.replayed});
    let mut result = tool_result(texts, is_error);
    result["_meta"]["dev.effectgate/call"] = meta;
    if let Some(error) = &call.error {
        result["_meta"]["dev.effectgate/error"] = json!(error);
    }
    result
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
    let mut result = tool_result(vec![advice, json!({"calls": calls}).to_string()], is_error);
    result["_meta"]["dev.effectgate/plan"] =
        json!({"id": id, "state": state, "replayed": plan.replayed});
    result
}

pub(super) fn data(value: &Value) -> Value {
    tool_result(vec![value.to_string()], false)
}

pub(super) fn refusal(error: &Error) -> Value {
    let mut text = format!("REFUSED ({}): {}\n{}", error.code, error.message, error.hint);
    text.extend(error.retry_after.map(|seconds| format!(" retry_after: {seconds}")));
    text.extend(error.call_id.map(|id| {
        format!(r#" Use gate_wait for that result, or gate_call with "repeat_of":"{id}"."#)
    }));
    let mut result = tool_result(vec![text], true);
    result["_meta"]["dev.effectgate/error"] = json!(error);
    result
}

/// There is no `structuredContent`: some SDKs would check it against an output schema even in an error.
fn tool_result(texts: Vec<String>, is_error: bool) -> Value {
    let content: Vec<_> =
        texts.into_iter().map(|text| json!({"type": "text", "text": text})).collect();
    json!({"content": content, "isError": is_error})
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
        let says_nothing = |value: &Value| value.is_null() || value == false || value == &json!({});
        fields.retain(|name, value| name == "body" || (name != "kind" && !says_nothing(value)));
    }
    value.to_string()
}
