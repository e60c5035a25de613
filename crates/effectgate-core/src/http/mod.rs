//! HTTP messages as plain data.

pub mod charset;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use url::{Host, Url};

use crate::json;

/// The request that a call sends, short of its credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    /// The method, in capitals.
    pub method: String,
    /// The absolute URL, escaped as it goes on the wire.
    pub url: String,
    /// Header names, in lower case, and their values.
    pub headers: Vec<(String, String)>,
    /// The body; empty if there is none.
    pub body: Vec<u8>,
}

impl HttpRequest {
    /// The value of the header with this lower-case name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The bytes of its URL, headers and body.
    pub fn size(&self) -> usize {
        let headers: usize =
            self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.url.len() + headers + self.body.len()
    }

    /// The request as previews and approvers show it.
    pub fn view(&self) -> RequestView {
        let body = body_value(self.header("content-type"), &self.body);
        RequestView { body, ..self.view_of_head() }
    }

    /// [`HttpRequest::view`], with null for the body.
    pub(crate) fn view_of_head(&self) -> RequestView {
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), json!(value)));
        let (method, url) = (self.method.clone(), self.url.clone());
        RequestView { method, url, headers: headers.collect(), body: Value::Null }
    }
}

/// An HTTP request without its credential, for a person to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RequestView {
    /// The method.
    pub method: String,
    /// The URL, escaped as it is sent.
    pub url: String,
    /// The headers, with names in lower case.
    pub headers: Map<String, Value>,
    /// The body: JSON as itself, other text as a string, bytes as `{"base64", "media_type"}`.
    pub body: Value,
}

/// Whether a media type, parameters and all, is JSON or has the `+json` suffix.
pub fn is_json(media_type: &str) -> bool {
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence.ends_with("/json") || essence.ends_with("+json")
}

/// Whether HTTP allows `text` as a method or as the name of a header.
pub fn is_token(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

/// Whether a reply's header is a request id or a rate limit, which differ from one reply to the next.
pub fn is_volatile(name: &str) -> bool {
    ["request-id", "requestid"].iter().any(|ending| name.ends_with(ending))
        || name.strip_prefix("x-").unwrap_or(name).starts_with("ratelimit")
}

/// A body as a value: nothing as null, JSON as itself, other text as a string, and anything else as
/// `{"base64", "media_type"}`.
///
/// JSON that [`json::parse`] refuses stays text, which loses nothing.
pub(crate) fn body_value(media_type: Option<&str>, body: &[u8]) -> Value {
    if body.is_empty() {
        return Value::Null;
    }
    if media_type.is_none_or(is_json)
        && let Ok(value) = json::parse(body)
    {
        return value;
    }
    text_or_bytes(media_type, body)
}

pub(crate) fn text_or_bytes(media_type: Option<&str>, body: &[u8]) -> Value {
    match std::str::from_utf8(body) {
        Ok(text) if !text.contains('\0') => json!(text),
        _ => json!({"base64": BASE64_STANDARD.encode(body), "media_type": media_type}),
    }
}

/// Whether a URL names this machine. No name is looked up, so the answer cannot depend on a resolver.
pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(ip) => ip.is_loopback(),
        Host::Ipv6(ip) => ip.to_canonical().is_loopback(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_json_text_or_bytes() {
        let value = |media_type, body| body_value(Some(media_type), body);
        assert_eq!(value("application/json", b""), Value::Null);
        assert_eq!(value("Application/Problem+JSON; charset=utf-8", b"[1]"), json!([1]));
        assert_eq!(value("application/json", b"{oops"), json!("{oops"));
        assert_eq!(value("text/plain", b"[1]"), json!("[1]"));
        let bytes = json!({"base64": "AP8=", "media_type": "image/png"});
        assert_eq!(value("image/png", b"\0\xff"), bytes);
    }
}
