//! `tools/list` and `tools/call`: the agent's own tools, and the gate's.

use std::sync::LazyLock;

use effectgate::{Call, CallRequest, Code, Effect, Error, Level, Session, State, ToolDetail};
use effectgate_core::error::{error, invalid_arguments};
use effectgate_core::schema::InputSchema;
use serde_json::{Value, json};

use super::message::{INVALID_PARAMS, RpcError};
use super::reply;

const KEY: &str = "dev.effectgate/idempotency_key";

/// The tools that the gate itself offers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GateTool {
    Call,
    Wait,
    Cancel,
}

impl GateTool {
    const ALL: [Self; 3] = [Self::Call, Self::Wait, Self::Cancel];

    fn name(self) -> &'static str {
        match self {
            Self::Call => "gate_call",
            Self::Wait => "gate_wait",
            Self::Cancel => "gate_cancel",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Call => {
                "Call any tool by name. An identical write is taken for a retry and is not sent again; to repeat one \
                 on purpose, set repeat_of."
            }
            Self::Wait => {
                "Wait for a call that is pending approval or has an unknown outcome, and get its result."
            }
            Self::Cancel => "Withdraw a call that has not been sent yet.",
        }
    }

    fn schema(self) -> Value {
        let text = |description: &str| json!({"type": "string", "description": description});
        let (required, properties) = match self {
            Self::Call => (
                "tool",
                json!({
                    "tool": text("The tool's name."),
                    "arguments": {"type": "object", "additionalProperties": true, "description": "The tool's arguments."},
                    "repeat_of": text("Only to do the same thing once more on purpose: the id of the earlier call."),
                }),
            ),
            Self::Wait | Self::Cancel => {
                ("call_id", json!({"call_id": text("The call's id, which begins with call_.")}))
            }
        };
        json!({"type": "object", "properties": properties, "required": [required], "additionalProperties": false})
    }

    fn listing(self) -> Value {
        let annotations =
            json!({"readOnlyHint": self == Self::Wait, "destructiveHint": self == Self::Call});
        json!({"name": self.name(), "description": self.description(), "inputSchema": self.schema(), "annotations": annotations})
    }

    fn accept(self, mut arguments: Value) -> Result<Value, Error> {
        static SCHEMAS: LazyLock<[InputSchema; GateTool::ALL.len()]> =
            LazyLock::new(|| GateTool::ALL.map(|tool| InputSchema::new(tool.schema())));
        if let Some(members) = arguments.as_object_mut() {
            // Some models must fill in every property, and so send null or "" for none.
            members.retain(|_, value| !value.is_null() && value != "");
        }
        SCHEMAS[self as usize].accept(arguments).map_err(|faults| invalid_arguments(&faults))
    }
}

pub(super) async fn list(session: &Session) -> Result<Vec<Value>, Error> {
    let mut tools = Vec::new();
    for tool in session.tools().await? {
        tools.push(listing(session.tool(&tool.name).await?));
    }
    tools.extend(GateTool::ALL.map(GateTool::listing));
    Ok(tools)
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

    let gate_tool = GateTool::ALL.into_iter().find(|tool| tool.name() == name);
    let outcome = match gate_tool {
        Some(tool) => call_gate_tool(session, tool, arguments, key).await,
        None => propose(session, CallRequest::new(name, arguments), key).await,
    };
    match outcome {
        Ok(call) => {
            // A call that is merely held is an error too, so that no program takes it for done.
            let as_asked = match gate_tool {
                Some(GateTool::Cancel) => true,
                Some(GateTool::Wait)
                    if matches!(call.state, State::Pending | State::Ready | State::Sending) =>
                {
                    true
                }
                _ => call.state == State::Succeeded,
            };
            Ok(reply::call(&call, !as_asked))
        }
        Err(error) if error.code == Code::UnknownTool && gate_tool.is_none() => Err(error.into()),
        Err(error) => Ok(reply::refusal(&error)),
    }
}

async fn call_gate_tool(
    session: &Session,
    tool: GateTool,
    arguments: Value,
    key: &Value,
) -> Result<Call, Error> {
    let mut arguments = tool.accept(arguments)?;
    let id = || arguments["call_id"].as_str().unwrap_or_default().parse();
    match tool {
        GateTool::Wait => session.wait(id()?, session.hold().unwrap_or_default()).await,
        GateTool::Cancel => session.cancel(id()?, None).await,
        GateTool::Call => {
            let inner = arguments.get_mut("arguments").map_or_else(|| json!({}), Value::take);
            let mut request =
                CallRequest::new(arguments["tool"].as_str().unwrap_or_default(), inner);
            request.repeat_of = arguments["repeat_of"].as_str().map(str::parse).transpose()?;
            propose(session, request, key).await
        }
    }
}

async fn propose(session: &Session, mut request: CallRequest, key: &Value) -> Result<Call, Error> {
    request.wait = session.hold().unwrap_or_default();
    request.idempotency_key = match key {
        Value::Null => None,
        Value::String(key) => Some(key.clone()),
        _ => return Err(error(Code::BadRequest, format!("`_meta[\"{KEY}\"]` must be a string"))),
    };
    session.call(request).await
}
