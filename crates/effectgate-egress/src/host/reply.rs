//! What a host says, held to the protocol. Fields that are not known are ignored.

use effectgate_core::json::{self, JsonError};
use effectgate_core::text::clip;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::{HostError, LIMITS};
use crate::dial::Dialer;
use crate::exchange::{OpenReply, Reply, too_big};

const PROTOCOLS: [(&str, &str); 2] = [
    ("fenced-runtime-interface", "fenced.runtime.interface/v1"),
    ("agentos-runtime-interface", "agentos.runtime.interface/v1"),
];

const MAX_PAYLOAD: usize = 256 << 10;
const MAX_STATE: usize = 2 << 20;
const MAX_KIND: usize = 128;
const MAX_SCHEMA: usize = 256;
const MAX_TIME: usize = 64;

/// The most that is repeated of a host's own words.
const MAX_QUOTED: usize = 500;

/// Something that an agent has said of its work.
#[derive(Clone, Debug, PartialEq)]
pub struct HostEvent {
    /// The event's place in its execution, from 1.
    pub sequence: u64,
    /// The event's type, which the agent chooses.
    pub kind: String,
    /// The event's contents, unfiltered.
    pub payload: Value,
}

/// How an execution has ended.
#[derive(Clone, Debug, PartialEq)]
pub enum HostResult {
    /// With this output, unfiltered.
    Succeeded(Value),
    /// In any other way, as the host tells it.
    Failed(String),
}

/// A successful reply.
pub(super) struct Document {
    pub(super) status: StatusCode,
    /// An object.
    pub(super) body: Value,
}

impl Document {
    /// `id` is that of the execution which was asked about.
    pub(super) async fn read(
        answer: OpenReply,
        dialer: &Dialer,
        id: Option<&str>,
    ) -> Result<Self, HostError> {
        Self::of(answer.whole(dialer, LIMITS).await, id)
    }

    fn of(Reply { status, headers, body }: Reply, id: Option<&str>) -> Result<Self, HostError> {
        let is_host = speaks_the_protocol(&headers);
        if !is_host && !status.is_server_error() {
            return Err(HostError::Refused(format!(
                "answered {status} without the header of the Agent Runtime Interface, version 1; \
                 check its `endpoint`"
            )));
        }
        let body = match body {
            Ok(bytes) => parse(&bytes, headers.contains_key(CONTENT_LENGTH)),
            Err(why) if why == too_big(LIMITS.max_body) => Err(breach("a reply is over 2 MiB")),
            Err(why) => Err(HostError::Away(format!("its reply is unusable: {why}"))),
        };
        if status.is_success() {
            let body = body?;
            return check_id(&body, id).map(|()| Self { status, body });
        }
        let body = if is_host && !status.is_server_error() {
            // A 404 that was cut short may have been a lost execution's.
            body.or_else(|why| if let HostError::Away(_) = why { Err(why) } else { Ok(json!({})) })?
        } else {
            body.unwrap_or_default()
        };
        let said = quote(&format!("answered {status}"), [&body["code"], &body["detail"]], id);
        Err(match status {
            StatusCode::NOT_FOUND if body["code"] == "EXECUTION_NOT_FOUND" => HostError::Lost,
            StatusCode::TOO_MANY_REQUESTS => HostError::Busy(format!("it {said}")),
            _ if status.is_server_error() => HostError::Away(format!("it {said}")),
            _ => HostError::Refused(said),
        })
    }
}

impl HostEvent {
    pub(super) fn of(mut event: Value) -> Result<Self, HostError> {
        let sequence = event["sequence"].as_u64().filter(|it| *it > 0);
        let sequence = sequence.ok_or_else(|| breach("an event has no `sequence` from 1"))?;
        let kind = word(&event["type"], MAX_KIND).map(str::to_owned);
        let kind = kind.ok_or_else(|| breach("an event has no `type` of up to 128 bytes"))?;
        let payload = take(&mut event, "payload");
        if payload.to_string().len() > MAX_PAYLOAD {
            return Err(breach("an event is over 256 KiB"));
        }
        Ok(Self { sequence, kind, payload })
    }
}

impl HostResult {
    pub(super) fn of(mut result: Value, id: &str) -> Result<Self, HostError> {
        check_id(&result, Some(id))?;
        match result["status"].as_str() {
            Some("SUCCEEDED") => match take(&mut result, "output") {
                output if output.to_string().len() > MAX_STATE => {
                    Err(breach("the output is over 2 MiB"))
                }
                output => Ok(Self::Succeeded(output)),
            },
            Some(status @ ("FAILED" | "CANCELLED")) => Ok(Self::Failed(quote(
                &format!("the execution ended as {status}"),
                [&result["errorCode"], &result["error"]],
                Some(id),
            ))),
            _ => Err(breach("a finished execution has no final `status`")),
        }
    }
}

/// With exactly the three keys that a host takes back.
pub(super) fn checkpoint(mut reply: Value) -> Result<Value, HostError> {
    let mut given = take(&mut reply, "checkpoint");
    let state = given.get_mut("state").map(Value::take);
    match (word(&given["schemaVersion"], MAX_SCHEMA), state, word(&given["createdAt"], MAX_TIME)) {
        (_, Some(state), _) if state.to_string().len() > MAX_STATE => {
            Err(breach("a checkpoint is over 2 MiB"))
        }
        (Some(schema), Some(state), Some(at)) => {
            Ok(json!({"schemaVersion": schema, "state": state, "createdAt": at}))
        }
        _ => Err(breach("a checkpoint needs `schemaVersion`, `state` and `createdAt`")),
    }
}

pub(super) fn speaks_the_protocol(headers: &HeaderMap) -> bool {
    PROTOCOLS.iter().any(|(name, protocol)| headers.get(*name).is_some_and(|it| it == protocol))
}

pub(super) fn breach(how: &str) -> HostError {
    HostError::Refused(format!("broke the protocol: {how}"))
}

/// Unless it `is_whole` by its length, what is not JSON may just have been cut short.
pub(super) fn parse(bytes: &[u8], is_whole: bool) -> Result<Value, HostError> {
    match json::parse_reply(bytes) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Err(JsonError::Syntax(_)) if !is_whole => {
            Err(HostError::Away("its reply was cut short, or is not JSON".into()))
        }
        Ok(_) | Err(JsonError::Syntax(_)) => Err(breach("a reply is not one JSON object")),
        // Its path is the host's text.
        Err(JsonError::Ambiguous { problem, .. }) => Err(breach(problem)),
        Err(too_deep) => Err(breach(&too_deep.to_string())),
    }
}

pub(super) fn take(object: &mut Value, key: &str) -> Value {
    object.get_mut(key).map(Value::take).unwrap_or_default()
}

fn check_id(reply: &Value, id: Option<&str>) -> Result<(), HostError> {
    match id.zip(reply.get("executionId")) {
        Some((ours, theirs)) if theirs != ours => Err(breach("it answered for another execution")),
        _ => Ok(()),
    }
}

fn word(value: &Value, limit: usize) -> Option<&str> {
    value.as_str().filter(|text| !text.trim().is_empty() && text.len() <= limit)
}

/// The id goes before the text is clipped, so that no part of it is left.
fn quote(lead: &str, said: [&Value; 2], id: Option<&str>) -> String {
    let said = said.into_iter().filter_map(Value::as_str).filter(|it| !it.is_empty());
    let text = [lead].into_iter().chain(said).collect::<Vec<_>>().join(": ");
    let text = id.map_or_else(|| text.clone(), |id| text.replace(id, "[execution]"));
    clip(&text, MAX_QUOTED).into_owned()
}
