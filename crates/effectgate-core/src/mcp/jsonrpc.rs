//! JSON-RPC messages, as the gate's MCP server and its MCP client both read and write them.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

use crate::json::{self, JsonError, Sender};

const VERSION: &str = "2.0";

/// A message. A response has a result of the type `R`, or an error of the type `E`.
#[derive(Clone, Debug, PartialEq)]
pub enum Message<R = Value, E = Value> {
    /// A request's id, method and parameters.
    Request(Value, String, Value),
    /// A notification's method and parameters.
    Notification(String, Value),
    /// The id of a request, and its outcome.
    Response(Value, Result<R, E>),
}

/// Why a text is not a [`Message`].
#[derive(Debug, PartialEq)]
pub enum Malformed {
    /// The strict parser has refused the text.
    Json(JsonError),
    /// The text, which has this id, is not one object of JSON-RPC 2.0.
    Version(Value),
    /// The object, which has this id, has no method, result or error.
    Shape(Value),
}

impl Message {
    /// Reads a message. Whatever member is missing reads as null. A service may name any version.
    pub fn parse(text: &[u8], sender: Sender) -> Result<Self, Malformed> {
        let names = ["jsonrpc", "id", "method", "params", "result", "error"];
        let [version, id, method, params, result, error] =
            json::parse_members(text, names, sender).map_err(Malformed::Json)?;
        let [version, id, params] = [version, id, params].map(Option::unwrap_or_default);
        if version.is_null() || (sender == Sender::Client && version != VERSION) {
            return Err(Malformed::Version(id));
        }
        Ok(match (method, result, error) {
            (Some(Value::String(method)), ..) if id.is_null() => Self::Notification(method, params),
            (Some(Value::String(method)), ..) => Self::Request(id, method, params),
            (_, None, None) => return Err(Malformed::Shape(id)),
            (.., Some(error)) if !error.is_null() => Self::Response(id, Err(error)),
            (_, result, _) => Self::Response(id, Ok(result.unwrap_or_default())),
        })
    }
}

impl<R: Serialize, E: Serialize> Serialize for Message<R, E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("jsonrpc", VERSION)?;
        if let Self::Request(_, method, params) | Self::Notification(method, params) = self {
            object.serialize_entry("method", method)?;
            object.serialize_entry("params", params)?;
        }
        if let Self::Request(id, ..) | Self::Response(id, _) = self {
            object.serialize_entry("id", id)?;
        }
        match self {
            Self::Response(_, Ok(result)) => object.serialize_entry("result", result)?,
            Self::Response(_, Err(error)) => object.serialize_entry("error", error)?,
            Self::Request(..) | Self::Notification(..) => {}
        }
        object.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_written_as_it_was_read() {
        for text in [
            r#"{"jsonrpc":"2.0","method":"ping","params":{"id":1},"id":"a"}"#,
            r#"{"jsonrpc":"2.0","method":"notifications/initialized","params":{}}"#,
            r#"{"jsonrpc":"2.0","id":1,"result":{"total":90071992547409.93}}"#,
            r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700}}"#,
        ] {
            let message = Message::parse(text.as_bytes(), Sender::Service).unwrap();
            assert_eq!(json::long::to_string(&message), text);
        }
    }

    #[test]
    fn an_envelope_is_held_to_the_rules_of_any_other_json() {
        let refusal = |text: &str| Message::parse(text.as_bytes(), Sender::Client).unwrap_err();
        for text in [r#"{"id":null,"\u0069d":2}"#, r#"{"a":1,"a":2}"#, r#"{"id":1e-400}"#, "{}1"] {
            assert_eq!(refusal(text), Malformed::Json(json::parse(text.as_bytes()).unwrap_err()));
        }
        assert_eq!(refusal(r#"{"jsonrpc":"1.0","id":1}"#), Malformed::Version(1.into()));
        assert_eq!(refusal(r#"[{"jsonrpc":"2.0","id":1}]"#), Malformed::Version(Value::Null));
        assert_eq!(refusal(r#"{"jsonrpc":"2.0","$number":"1e-400"}"#), Malformed::Shape(().into()));
    }
}
