//! `tools/list` and `tools/call`.

use effectgate::{Call, CallRequest, Code, Effect, Error, Level, Session, State, ToolDetail};
use effectgate_core::error::error;
use serde_json::{Value, json};

use super::gate_tool::{Arguments, GateTool};
use super::message::{INVALID_PARAMS, RpcError};
use super::reply;
use crate::shape::shape;

const KEY: &str = "dev.effectgate/idempotency_key";

const DEFAULT_HITS: usize = 8;

pub(super) async fn list(session: &Session) -> Result<Vec<Value>, Error> {
    Ok(match session.direct_tools().await? {
        Some(tools) => tools
            .into_iter()
            .map(listing)
            .chain(GateTool::ALWAYS_LISTED.map(GateTool::listing))
            .collect(),
        None => GateTool::ALL.map(GateTool::listing).into(),
    })
}

fn listing(ToolDetail { tool, description, input_schema, .. }: ToolDetail) -> Value {
    let description = if description.starts_with(&tool.summary) {
        description
    } else {
        format!("{}\n\n{description}", tool.summary)
    };
    let is_read = tool.effect == Effect::Read;
    let is_destructive = !is_read && tool.level.is_none_or(|level| level == Level::High);
    json!({
        "name": tool.name,
        "description": description.trim_end(),
        "inputSchema": input_schema,
        "annotations": {"readOnlyHint": is_read, "destructiveHint": is_destructive},
    })
}

pub(super) async fn call(session: &Session, mut params: Value) -> Result<Value, RpcError> {
    let arguments = Some(params["arguments"].take())
        .filter(|arguments| !arguments.is_null())
        .unwrap_or_else(|| json!({}));
    let name = params["name"]
        .as_str()
        .ok_or_else(|| RpcError::new(INVALID_PARAMS, "`name` must name a tool"))?;
    let key = &params["_meta"][KEY];

    let outcome = match GateTool::ALL.into_iter().find(|tool| tool.name() == name) {
        Some(tool) => call_gate_tool(session, tool, arguments, key).await,
        None => match propose(session, CallRequest::new(name, arguments), key).await {
            Err(error) if error.code == Code::UnknownTool => return Err(error.into()),
            outcome => outcome,
        },
    };
    Ok(outcome.unwrap_or_else(|error| reply::refusal(&error)))
}

async fn call_gate_tool(
    session: &Session,
    which: GateTool,
    arguments: Value,
    key: &Value,
) -> Result<Value, Error> {
    let Arguments { query, tool, part, arguments, repeat_of, call_id, fields, offset, limit } =
        which.accept(arguments)?;
    match which {
        GateTool::Search => {
            let hits = session.search(&query, limit.unwrap_or(DEFAULT_HITS)).await?;
            let next = if hits.is_empty() {
                "Try other words."
            } else {
                "Use gate_describe, then gate_read or gate_call."
            };
            Ok(reply::data(&json!({"tools": hits, "next": next})))
        }
        GateTool::Describe => {
            Ok(reply::data(&json!(session.describe(&tool, part.as_deref()).await?)))
        }
        GateTool::Read | GateTool::Call => {
            let mut request = CallRequest::new(tool, arguments.into());
            request.repeat_of = repeat_of.map(|id| id.parse()).transpose()?;
            (request.shape, request.read_only) =
                (shape(fields, offset, limit)?, which == GateTool::Read);
            propose(session, request, key).await
        }
        GateTool::Wait => {
            let hold = session.hold().unwrap_or_default();
            let call =
                session.fetch(call_id.parse()?, hold, &shape(fields, offset, limit)?).await?;
            let is_under_way = matches!(call.state, State::Pending | State::Ready | State::Sending);
            Ok(reply::call(&call, !is_under_way && !succeeded(&call)))
        }
        GateTool::Cancel => Ok(reply::call(&session.cancel(call_id.parse()?, None).await?, false)),
    }
}

async fn propose(session: &Session, mut request: CallRequest, key: &Value) -> Result<Value, Error> {
    request.wait = session.hold().unwrap_or_default();
    request.idempotency_key = match key {
        Value::Null => None,
        Value::String(key) => Some(key.clone()),
        _ => return Err(error(Code::BadRequest, format!("`_meta[\"{KEY}\"]` must be a string"))),
    };
    let call = session.call(request).await?;
    // A call that is merely held is an error too, so that no program takes it for done.
    Ok(reply::call(&call, !succeeded(&call)))
}

fn succeeded(call: &Call) -> bool {
    call.state == State::Succeeded
}
