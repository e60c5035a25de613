//! `tools/list` and `tools/call`.

use std::time::Duration;

use effectgate::{
    Call, CallRequest, Code, Effect, Error, Level, PlanId, Runner, Session, State, ToolDetail,
    unstable,
};
use effectgate_core::error::{error, invalid_arguments};
use effectgate_egress::Listener;
use serde::Deserialize;
use serde_json::{Value, json};

use super::gate_tool::{Arguments, GateTool};
use super::message::{INVALID_PARAMS, RpcError};
use super::reply;
use crate::plan::NewPlan;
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

pub(super) async fn call(
    session: &Session,
    mut params: Value,
    listener: Option<Listener>,
) -> Result<Value, RpcError> {
    let arguments = Some(params["arguments"].take())
        .filter(|arguments| !arguments.is_null())
        .unwrap_or_else(|| json!({}));
    let name = params["name"]
        .as_str()
        .ok_or_else(|| RpcError::new(INVALID_PARAMS, "`name` must name a tool"))?;
    let key = &params["_meta"][KEY];

    let outcome = match GateTool::ALL.into_iter().find(|tool| tool.name() == name) {
        Some(tool) => call_gate_tool(session, tool, arguments, key, listener).await,
        None => match propose(session, CallRequest::new(name, arguments), key, listener).await {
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
    listener: Option<Listener>,
) -> Result<Value, Error> {
    let given = which.accept(arguments)?;

    let Arguments { query, tool, part, arguments, repeat_of, call_id, fields, offset, limit } =
        Arguments::deserialize(&given).map_err(|why| invalid_arguments(&[why]))?;
    let hold = session.hold().unwrap_or_default();
    match (which, call_id.parse::<PlanId>()) {
        (GateTool::Wait, Ok(id)) => Ok(reply::plan(&session.plan(id, hold).await?, false)),
        (GateTool::Cancel, Ok(id)) => Ok(reply::plan(&session.cancel_plan(id, None).await?, false)),

        (GateTool::Search, _) => {
            let hits = session.search(&query, limit.unwrap_or(DEFAULT_HITS)).await?;
            let next = if hits.is_empty() {
                "Try other words."
            } else {
                "Use gate_describe, then gate_read or gate_call."
            };
            Ok(reply::data(&json!({"tools": hits, "next": next})))
        }
        (GateTool::Describe, _) => {
            Ok(reply::data(&json!(session.describe(&tool, part.as_deref()).await?)))
        }
        (GateTool::Ask, _) => {
            propose(session, CallRequest::new(which.name(), given), key, None).await
        }
        (GateTool::Plan, _) => {
            let mut request = NewPlan::deserialize(given)
                .map_err(|why| invalid_arguments(&[why]))?
                .into_request()?;
            request.idempotency_key = idempotency_key(key)?;
            // An agent that is to make the calls itself has nothing to wait for here.
            request.wait = if request.run == Runner::Gate { hold } else { Duration::ZERO };
            Ok(reply::plan(&session.submit_plan(request).await?, true))
        }
        (GateTool::Read | GateTool::Call, _) => {
            let mut request = CallRequest::new(tool, arguments.into());
            request.repeat_of = repeat_of.map(|id| id.parse()).transpose()?;
            (request.shape, request.read_only) =
                (shape(fields, offset, limit)?, which == GateTool::Read);
            propose(session, request, key, listener).await
        }
        (GateTool::Wait, _) => {
            let call =
                session.fetch(call_id.parse()?, hold, &shape(fields, offset, limit)?).await?;
            let is_under_way = matches!(call.state, State::Pending | State::Ready | State::Sending);
            Ok(reply::call(&call, !is_under_way && !succeeded(&call)))
        }
        (GateTool::Cancel, _) => {
            Ok(reply::call(&session.cancel(call_id.parse()?, None).await?, false))
        }
    }
}

async fn propose(
    session: &Session,
    mut request: CallRequest,
    key: &Value,
    listener: Option<Listener>,
) -> Result<Value, Error> {
    (request.wait, request.idempotency_key) =
        (session.hold().unwrap_or_default(), idempotency_key(key)?);
    let call = unstable::call_live(session, request, listener).await?;
    // A call that is merely held is an error too, so that no program takes it for done.
    Ok(reply::call(&call, !succeeded(&call)))
}

fn idempotency_key(key: &Value) -> Result<Option<String>, Error> {
    match key {
        Value::Null => Ok(None),
        Value::String(key) => Ok(Some(key.clone())),
        _ => Err(error(Code::BadRequest, format!("`_meta[\"{KEY}\"]` must be a string"))),
    }
}

fn succeeded(call: &Call) -> bool {
    call.state == State::Succeeded
}
