//! The HTTP headers in which a modern request repeats its body, for the proxies on its way.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::http::is_token;
use crate::text::clip;

/// The version that a request speaks.
pub const VERSION: &str = "mcp-protocol-version";

/// A legacy session.
pub const SESSION: &str = "mcp-session-id";

/// The keyword by which a schema has an argument repeated in a header.
const KEYWORD: &str = "x-mcp-header";

const WRAPPER: (&str, &str) = ("=?base64?", "?=");

/// The method and, where it has one, the name of what it is about. Neither is encoded yet.
pub fn routing<'a>(
    method: &'a str,
    params: &'a Value,
) -> impl Iterator<Item = (&'static str, &'a str)> {
    let name = match method {
        "tools/call" | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params["taskId"].as_str(),
        _ => None,
    };
    [("mcp-method", method)].into_iter().chain(name.map(|name| ("mcp-name", name)))
}

/// Any text as a header's value.
pub fn encode(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text;
    if is_plain && unwrapped(text).is_none() {
        return text.to_owned();
    }
    format!("{}{}{}", WRAPPER.0, BASE64_STANDARD.encode(text), WRAPPER.1)
}

/// The text that a header's value stands for.
pub fn decode(value: &str) -> Option<Cow<'_, str>> {
    let Some(encoded) = unwrapped(value) else { return Some(value.into()) };
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::from)
}

fn unwrapped(value: &str) -> Option<&str> {
    value.strip_prefix(WRAPPER.0)?.strip_suffix(WRAPPER.1)
}

/// The arguments that a tool wants repeated in headers, each with its path.
#[derive(Debug, Default)]
pub struct Mirrors(Vec<(String, Vec<String>)>);

impl Mirrors {
    /// The headers that an input schema asks for. The error says which rule the schema breaks.
    pub fn of(schema: &Value) -> Result<Self, String> {
        let mut mirrors = Self::default();
        mirrors.gather(schema, &mut Vec::new())?;
        if strip(&mut schema.clone()) > mirrors.0.len() {
            return Err(format!("an `{KEYWORD}` is not reached through `properties` alone"));
        }
        Ok(mirrors)
    }

    /// The headers for these arguments.
    pub fn headers(&self, arguments: &Value) -> impl Iterator<Item = (String, String)> {
        self.0.iter().filter_map(move |(header, path)| {
            let text = match path.iter().try_fold(arguments, |within, name| within.get(name))? {
                Value::Null => return None,
                Value::String(text) => encode(text),
                other => encode(&other.to_string()),
            };
            Some((header.clone(), text))
        })
    }

    fn gather(&mut self, schema: &Value, path: &mut Vec<String>) -> Result<(), String> {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            path.push(name.clone());
            if let Some(wanted) = property.get(KEYWORD) {
                let fail = |why| format!("the `{KEYWORD}` of `{}` {why}", clip(name, 80));
                let token = wanted.as_str().filter(|it| is_token(it));
                let token = token.ok_or_else(|| fail("is not a header's name"))?;
                let header = format!("mcp-param-{}", token.to_ascii_lowercase());
                if !matches!(property["type"].as_str(), Some("string" | "integer" | "boolean")) {
                    return Err(fail("is not on a string, an integer or a boolean"));
                }
                if self.0.iter().any(|(taken, _)| *taken == header) {
                    return Err(fail("is also another argument's"));
                }
                self.0.push((header, path.clone()));
            }
            self.gather(property, path)?;
            path.pop();
        }
        Ok(())
    }
}

/// Removes every wish for a header from a schema, and counts them.
pub fn strip(schema: &mut Value) -> usize {
    match schema {
        Value::Object(members) => {
            let is_wish = members.get(KEYWORD).is_some_and(Value::is_string);
            members.retain(|key, _| !is_wish || key != KEYWORD);
            usize::from(is_wish) + members.values_mut().map(strip).sum::<usize>()
        }
        Value::Array(items) => items.iter_mut().map(strip).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_a_header_and_cannot_break_out_of_it() {
        for text in ["plain text", " padded", "a\r\nX: 1", "größe", "=?base64?YQ==?=", ""] {
            let value = encode(text);
            assert!(value.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{value}");
            assert_eq!(decode(value.trim()).unwrap(), text);
        }
    }

    #[test]
    fn only_well_formed_wishes_are_mirrored() {
        let schema =
            |a: Value| json!({"properties": {"a": a, "b": {"type": "integer", KEYWORD: "B"}}});
        let nested = json!({"properties": {"c": {"type": "string", KEYWORD: "C"}}});
        let mirrors = Mirrors::of(&schema(nested.clone())).unwrap();
        let headers: Vec<_> = mirrors.headers(&json!({"a": {"c": "x"}, "b": null})).collect();
        assert_eq!(headers, [("mcp-param-c".to_owned(), "x".to_owned())]);
        for faulty in [
            json!({"type": "string", KEYWORD: "b"}),
            json!({"type": "string", KEYWORD: "a b"}),
            json!({"type": "number", KEYWORD: "A"}),
            json!({"items": nested}),
        ] {
            assert!(Mirrors::of(&schema(faulty.clone())).is_err(), "{faulty}");
        }
    }
}
