//! JSON-RPC messages, as a client writes and reads them.

use effectgate_core::json;
use effectgate_core::mcp::{Answer, MODERN_VERSION, code, header, meta};
use serde::Deserialize;
use serde_json::{Value, json};

/// A request, or with no id a notification.
pub(super) struct Outgoing {
    pub(super) id: Option<u64>,
    pub(super) body: Value,
    /// What goes with it on HTTP.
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
        let routing = header::routing(method, &params).into_iter();
        let headers = version.map(|it| (header::VERSION, it)).into_iter().chain(routing);
        let headers =
            headers.map(|(name, value)| (name.to_owned(), header::encode(value))).collect();
        if version == Some(MODERN_VERSION) {
            let about = &mut params["_meta"];
            about[meta::VERSION] = MODERN_VERSION.into();
            about[meta::CAPABILITIES] = json!({"elicitation": {"form": {}}});
            about[meta::CLIENT] = client();
        }
        let mut body = json!({"jsonrpc": "2.0", "method": method});
        // `json!` would copy them, and they may be large.
        body["params"] = params;
        if let Some(id) = id {
            body["id"] = id.into();
        }
        Self { id, body, headers }
    }

    /// The answer to a server's own request. The gate offers it nothing but `ping`.
    pub(super) fn reply(id: &Value, method: &str) -> Self {
        let body = match method {
            "ping" => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
            _ => {
                let error = json!({"code": code::METHOD_NOT_FOUND, "message": "the gate does not offer this"});
                json!({"jsonrpc": "2.0", "id": id, "error": error})
            }
        };
        Self { id: None, body, headers: Vec::new() }
    }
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
    result: Verdict,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    #[serde(default)]
    is_error: bool,
    result_type: Option<String>,
}

impl Incoming {
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let mut message = match json::parse_reply(bytes) {
            Ok(Value::Object(message)) => message,
            Ok(_) => return Self::Junk,
            Err(why) => {
                let Ok(Envelope { id, result }) = serde_json::from_slice(bytes) else {
                    return Self::Junk;
                };
                let answer = match result.result_type.as_deref() {
                    None | Some("complete") => {
                        Answer::Unreadable { is_error: result.is_error, why: why.to_string() }
                    }
                    Some(_) => {
                        Answer::Status(200, format!("the server's result is not final, and {why}"))
                    }
                };
                return Self::Response(Some(id), answer);
            }
        };
        let mut take = |name| message.swap_remove(name).filter(|value| !value.is_null());
        let number =
            |id: Option<Value>| id.and_then(|id| id.as_u64().or_else(|| id.as_str()?.parse().ok()));
        match (take("jsonrpc"), take("id"), take("method"), take("error"), take("result")) {
            (None, ..) => Self::Junk,
            (_, Some(id), Some(Value::String(method)), ..) => Self::Request(id, method),
            (_, None, Some(Value::String(method)), ..) => {
                Self::Notification(method, take("params").unwrap_or_default())
            }
            (_, id, _, Some(error), _) => Self::Response(number(id), Answer::Error(error)),
            (_, id, _, _, Some(result)) => Self::Response(number(id), Answer::Result(result)),
            _ => Self::Junk,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ambiguous_result_counts_as_one_only_if_it_is_final() {
        let parse = |kind: &str| {
            Incoming::parse(
                format!(
                    r#"{{"jsonrpc":"2.0","id":1,"result":{{"resultType":"{kind}","a":1,"a":2}}}}"#
                )
                .as_bytes(),
            )
        };
        assert!(matches!(parse("complete"), Incoming::Response(_, Answer::Unreadable { .. })));
        assert!(matches!(parse("input_required"), Incoming::Response(_, Answer::Status(200, _))));
    }
}
