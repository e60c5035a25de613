//! `tools/list` and `tools/call`.

use std::time::Duration;

use effectgate::internal::json::weight_of;
use effectgate::internal::load::{Part, boxed, heavy};
use effectgate::internal::mcp::code;
use effectgate::internal::{McpAgent, invalid_arguments};
use effectgate::{
    CallRequest, Code, Effect, Error, Level, PlanId, Runner, Session, Shape, State, ToolDetail,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::calling::{CallReply, is_under_way};
use super::gate_tool::{Arguments, GateTool};
use super::message::RpcError;
use super::result::McpResult;
use super::{Exchange, reply, schedules};
use crate::plan::NewPlan;
use crate::shape::shape;

const DEFAULT_HITS: usize = 8;

pub(super) async fn list(session: &Session) -> Result<Vec<Value>, Error> {
    let direct = session.direct_tools().await?;
    let (directly, may_schedule) = (direct.is_some(), McpAgent(session.clone()).may_schedule());
    let own = GateTool::ALL.into_iter().filter(|tool| tool.is_listed(directly, may_schedule));
    Ok(direct.into_iter().flatten().map(listing).chain(own.map(GateTool::listing)).collect())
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

/// The arguments of one of the gate's own tools, as they were accepted and by name. Those of a call may be
/// large, so they are not kept twice.
fn read_arguments(which: GateTool, arguments: Value) -> Result<(Value, Arguments), Error> {
    let mut given = which.accept(arguments)?;
    Part::Request.grow_now(weight_of(&given))?;
    let read = match which {
        GateTool::Read | GateTool::Call => Arguments::deserialize(given.take()),
        _ => Arguments::deserialize(&given),
    };
    Ok((given, read.map_err(|why| invalid_arguments(&[why]))?))
}

impl Exchange {
    pub(super) async fn call_tool(&mut self) -> Result<McpResult, RpcError> {
        let refusal = self.request.refusal.take();
        let given = self.request.params.get_mut("arguments").map(Value::take);
        let arguments = given.filter(|it| !it.is_null()).unwrap_or_else(|| json!({}));
        let params = &self.request.params;
        let name = params["name"]
            .as_str()
            .ok_or_else(|| RpcError::new(code::INVALID_PARAMS, "`name` must name a tool"))?;
        let own = GateTool::ALL.into_iter().find(|tool| tool.name() == name);
        let outcome = match (refusal, own) {
            (Some(refusal), _) => Err(*refusal),
            (None, Some(tool)) => boxed(|| self.call_gate_tool(tool, arguments)).await,
            (None, None) => self.propose(CallRequest::new(name, arguments)).await,
        };
        // These are the client's mistakes, which a model could not mend.
        outcome.or_else(|error| match error.code {
            Code::UnknownTool if own.is_none() => Err(error.into()),
            Code::InvalidApproval if !params["requestState"].is_null() => Err(error.into()),
            _ => Ok(reply::refusal(error)),
        })
    }

    async fn call_gate_tool(&self, which: GateTool, arguments: Value) -> Result<McpResult, Error> {
        let (session, era) = (self.session(), self.request.era);
        let (given, read) = heavy(|| read_arguments(which, arguments)).await?;
        let Arguments { query, tool, part, arguments, repeat_of, call_id, fields, offset, limit } =
            read;
        let hold = session.hold().unwrap_or_default();
        match (which, call_id.parse::<PlanId>()) {
            (GateTool::Wait, Ok(id)) => Ok(reply::plan(&session.plan(id, hold).await?, false)),
            (GateTool::Cancel, Ok(id)) => {
                Ok(reply::plan(&session.cancel_plan(id, None).await?, false))
            }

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
            (GateTool::Ask, _) => self.propose(CallRequest::new(which.name(), given)).await,
            (GateTool::Schedule, _) => {
                Ok(reply::data(&schedules::act(session, &given, self.idempotency_key()?).await?))
            }
            (GateTool::Plan, _) => {
                let plan = heavy(|| NewPlan::deserialize(given)).await;
                let mut request = plan.map_err(|why| invalid_arguments(&[why]))?.into_request()?;
                request.idempotency_key = self.idempotency_key()?;
                // An agent that is to make the calls itself has nothing to wait for here.
                request.wait = if request.run == Runner::Gate { hold } else { Duration::ZERO };
                Ok(reply::plan(&session.submit_plan(request).await?, true))
            }
            (GateTool::Read | GateTool::Call, _) => {
                let mut request = CallRequest::new(tool, arguments.into());
                request.repeat_of = repeat_of.map(|id| id.parse()).transpose()?;
                (request.shape, request.read_only) =
                    (shape(fields, offset, limit)?, which == GateTool::Read);
                self.propose(request).await
            }
            (GateTool::Wait, _) => {
                let call =
                    self.wait(call_id.parse()?, hold, &shape(fields, offset, limit)?).await?;
                let is_error = !is_under_way(&call) && call.state != State::Succeeded;
                Ok(heavy(move || reply::call(call, is_error, era)).await)
            }
            (GateTool::Cancel, _) => {
                let last = self.wait(call_id.parse()?, Duration::ZERO, &Shape::default()).await?;
                Ok(reply::call(session.cancel(last.id, None).await?, false, era))
            }
        }
    }

    async fn propose(&self, request: CallRequest) -> Result<McpResult, Error> {
        Ok(match self.make(request).await? {
            // A call that is merely held is an error too, so that no program takes it for done.
            CallReply::Call(call) => {
                let is_error = call.state != State::Succeeded;
                heavy(move || reply::call(*call, is_error, self.request.era)).await
            }
            CallReply::Deferred(result) => result,
        })
    }
}
