//! JSON-RPC messages, as a client writes and reads them.

use effectgate_core::json::Sender;
use effectgate_core::mcp::jsonrpc::{Malformed, Message};
use effectgate_core::mcp::{Answer, MODERN_VERSION, code, header, meta};
use serde::Deserialize;
use serde_json::{Value, json};

/// A request, or with no id a notification.
pub(super) struct Outgoing {
    pub(super) id: Option<u64>,
    pub(super) body: Message,
    /// The headers that go with the message on HTTP.
    pub(super) headers: Vec<(String, String)>,
}

impl Outgoing {
    /// A message in `version`, of which there is none before `initialize`.
    pub(super) fn new(
        version: Option<&str>,
        id: Option<u64>,
        method: &str,
        mut params: Value,
    ) -> Self {
        let routing = header::routing(method, &params);
        let headers = version.map(|it| (header::VERSION, it)).into_iter().chain(routing);
        let headers =
            headers.map(|(name, value)| (name.to_owned(), header::encode(value))).collect();
        if version == Some(MODERN_VERSION) {
            let about = &mut params["_meta"];
            about[meta::VERSION] = MODERN_VERSION.into();
            about[meta::CAPABILITIES] = json!({"elicitation": {"form": {}}});
            about[meta::CLIENT] = client();
        }
        let body = match id {
            Some(id) => Message::Request(id.into(), method.to_owned(), params),
            None => Message::Notification(method.to_owned(), params),
        };
        Self { id, body, headers }
    }
}

/// The response to a server's own request. The gate offers it nothing but `ping`.
pub(super) fn response(id: Value, method: &str) -> Message {
    let error = json!({"code": code::METHOD_NOT_FOUND, "message": "the gate does not offer this"});
    Message::Response(id, if method == "ping" { Ok(json!({})) } else { Err(error) })
}

/// A message as it is written.
pub(super) fn encode(message: &Message) -> Vec<u8> {
    serde_json::to_vec(message).unwrap_or_default()
}

pub(super) fn client() -> Value {
    json!({"name": "effectgate", "version": env!("CARGO_PKG_VERSION")})
}

pub(super) enum Incoming {
    /// The answer to the request with this id.
    Response(Option<u64>, Answer),
    /// A request of the server's own: its id, and its method.
    Request(Value, String),
    /// A notification: its method, and its parameters.
    Notification(String, Value),
    /// Not JSON-RPC.
    Junk,
}

/// As much of a response as can be read where the strict parser has refused the whole.
#[derive(Deserialize)]
struct Envelope {
    id: u64,
    result: ResultFlags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultFlags {
    #[serde(default)]
    is_error: bool,
    result_type: Option<String>,
}

impl Incoming {
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let number = |id: Value| id.as_u64().or_else(|| id.as_str()?.parse().ok());
        match Message::parse(bytes, Sender::Service) {
            Ok(Message::Request(id, method, _)) => Self::Request(id, method),
            Ok(Message::Notification(method, params)) => Self::Notification(method, params),
            Ok(Message::Response(id, outcome)) if outcome != Ok(Value::Null) => {
                Self::Response(number(id), outcome.map_or_else(Answer::Error, Answer::Result))
            }
            Err(Malformed::Json(why))
                if let Ok(Envelope { id, result }) = serde_json::from_slice(bytes) =>
            {
                let answer = match result.result_type.as_deref() {
                    None | Some("complete") => {
                        Answer::Unreadable { is_error: result.is_error, why: why.to_string() }
                    }
                    Some(_) => {
                        Answer::Status(200, format!("the server's result is not final, and {why}"))
                    }
                };
                Self::Response(Some(id), answer)
            }
            _ => Self::Junk,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ambiguous_result_counts_as_one_only_if_it_is_final() {
        let text = r#"{"jsonrpc":"2.0","id":1,"result":{"resultType":"KIND","a":1,"a":2}}"#;
        let parse = |kind: &str| Incoming::parse(text.replace("KIND", kind).as_bytes());
        assert!(matches!(parse("complete"), Incoming::Response(_, Answer::Unreadable { .. })));
        assert!(matches!(parse("input_required"), Incoming::Response(_, Answer::Status(200, _))));
    }
}
