//! The tasks extension. A task is a held call under its own id, so it lasts as long, and any node has it.

use std::time::Duration;

use effectgate::internal::mcp::code;
use effectgate::{Call, CallId, Code, Error, Shape, State};
use serde_json::{Value, json};

use super::calling::is_under_way;
use super::capabilities::TASKS;
use super::message::RpcError;
use super::result::McpResult;
use super::{Exchange, reply};

const POLL_INTERVAL_MS: u64 = 1000;

/// The result that makes a task of the call `id`, which has got as far as `call`.
pub(super) fn created(id: CallId, call: &Call) -> McpResult {
    McpResult::from(outline(id, call, call)).with_type("task")
}

impl Exchange {
    pub(super) async fn task(&self) -> Result<Value, RpcError> {
        if !self.capabilities.tasks {
            return Err(RpcError::missing_capability(json!({"extensions": {TASKS: {}}})));
        }
        let id = self.request.params["taskId"].as_str().unwrap_or_default();
        let outcome = async { self.work_on(id.parse()?).await };
        outcome.await.map_err(|error| match error.code {
            Code::NotFound => RpcError::new(code::INVALID_PARAMS, "there is no such task"),
            _ => error.into(),
        })
    }

    async fn work_on(&self, id: CallId) -> Result<Value, Error> {
        let call = self.wait(id, Duration::ZERO, &Shape::default()).await?;
        // No key may come twice in one task, though a server may use its own again.
        let key = |own: &String| format!("{}/{own}", call.id);
        match (self.request.method.as_str(), self.input_request(&call).await?) {
            ("tasks/cancel", _) => match self.session().cancel(call.id, None).await {
                Err(error) if error.code != Code::AlreadyDecided => Err(error),
                _ => Ok(json!({})),
            },
            ("tasks/update", Some(input_request)) => {
                let given = &self.request.params["inputResponses"];
                let forms = input_request.open_forms();
                let responses = forms.map(|(own, _)| (own, given[key(own)].clone())).collect();
                self.agent.fill(call.id, &responses).await.map(|_| json!({}))
            }
            ("tasks/update", None) => Ok(json!({})),
            (_, input_request) => {
                let first = if call.id == id { &call } else { &self.session().get(id).await? };
                let mut task = outline(id, first, &call);
                let (status, detail) = match (input_request, reply::servers_error(&call)) {
                    (Some(input_request), _) => {
                        let forms =
                            input_request.open_forms().map(|(own, it)| (key(own), it.clone()));
                        ("input_required", Some(("inputRequests", forms.collect())))
                    }
                    _ if is_under_way(&call) => ("working", None),
                    _ if call.state == State::Cancelled => ("cancelled", None),
                    (_, Some(error)) => ("failed", Some(("error", json!(error)))),
                    _ => {
                        let is_error = call.state != State::Succeeded;
                        let result = reply::call(call, is_error, self.request.era);
                        ("completed", Some(("result", json!(result.with_type("complete")))))
                    }
                };
                task["status"] = status.into();
                detail.into_iter().for_each(|(name, value)| task[name] = value);
                Ok(task)
            }
        }
    }
}

fn outline(id: CallId, first: &Call, call: &Call) -> Value {
    let message = match (&call.approval, &call.error) {
        (Some(approval), _) if call.state == State::Pending => {
            format!("Waiting for a person at {}", approval.url)
        }
        (_, Some(error)) => error.message.clone(),
        _ => format!("The call is {}", call.state),
    };
    json!({
        "taskId": id,
        "status": "working",
        "statusMessage": message,
        "createdAt": first.created_at,
        "lastUpdatedAt": call.created_at,
        // A call is never forgotten; only its result is, in time.
        "ttlMs": null,
        "pollIntervalMs": POLL_INTERVAL_MS,
    })
}
