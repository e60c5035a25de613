//! Replies to a write whose status says that it succeeded, and whose headers or body say otherwise.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use super::Head;
use crate::http::HttpRequest;

/// The path segments by which the address of a sign-in page is known.
const SIGN_IN: &str = "auth authorize login logon oauth oauth2 saml sign-in sign_in signin sso";

/// Whether S3 sends the status of its reply to `request` before it has done the work. It does for a
/// copy, for the end of a multipart upload and for a batch of deletions. Only the body tells how they went.
pub(super) fn has_early_status(request: &HttpRequest) -> bool {
    let is_batch = || matches!(root(&request.body), Some("CompleteMultipartUpload" | "Delete"));
    request.header("x-amz-copy-source").is_some() || (request.method == "POST" && is_batch())
}

/// Why a write's reply is no evidence of success, though its status is one. `body` is none if it was lost.
pub(super) fn reason(head: &Head, body: Option<&[u8]>, is_early: bool) -> Option<&'static str> {
    let location = head.headers.get("location").and_then(Value::as_str);
    if head.status == 303 && location.is_some_and(is_sign_in) {
        return Some(
            "It redirects to a sign-in page, so the request may not have been let through.",
        );
    }
    let body = body.unwrap_or_default().trim_ascii();
    match root(body) {
        Some("Error") => Some("The body is an error, whatever the status says."),
        // A key that has `<` in it is escaped.
        Some("DeleteResult") if body.windows(7).any(|it| it == b"<Error>") => {
            Some("The body lists objects that were not deleted.")
        }
        _ if is_early && is_unfinished(body) => {
            Some("S3 sends this status before it has done the work, and the result did not follow.")
        }
        _ => None,
    }
}

fn is_sign_in(location: &str) -> bool {
    let path = location.split(['?', '#']).next().unwrap_or_default();
    let path =
        path.split_once("//").map_or(path, |(_, rest)| rest.trim_start_matches(|it| it != '/'));
    let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let stem = last.split('.').next().unwrap_or_default();
    SIGN_IN.split(' ').any(|word| word.eq_ignore_ascii_case(stem))
}

/// The name of the root element, if `text` begins as XML does. S3 pads the start with white space.
fn root(text: &[u8]) -> Option<&str> {
    static START: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?-u)\A(?:\xEF\xBB\xBF)?\s*(?:<\?[^>]*>\s*)*<(\w+)[\s/>]").ok()
    });
    let name = START.as_ref()?.captures(text)?.get(1)?;
    std::str::from_utf8(name.as_bytes()).ok()
}

/// Whether `body` is empty, or is XML that stops before its root element has ended.
fn is_unfinished(body: &[u8]) -> bool {
    let Some(name) = root(body) else { return body.is_empty() || body.starts_with(b"<") };
    let last_tag = body.rsplit(|byte| *byte == b'<').next().unwrap_or_default();
    let is_empty_root = last_tag.starts_with(name.as_bytes()) && last_tag.ends_with(b"/>");
    !is_empty_root && last_tag != format!("/{name}>").as_bytes()
}

#[cfg(test)]
mod tests {
    use serde_json::Map;

    use super::*;

    #[test]
    fn only_the_root_element_makes_an_error_and_only_an_early_status_needs_a_whole_body() {
        let head = Head { status: 200, headers: Map::new() };
        for (body, expected) in [
            ("<Error><Code>SlowDown</Code></Error>", [true, true]),
            ("\u{feff} <?xml version='1.0'?>\n \n<Error xmlns='s3'/>", [true, true]),
            ("<DeleteResult><Error><Key>a</Key></Error></DeleteResult>", [true, true]),
            ("<DeleteResult><Deleted><Key>&lt;Error></Key></Deleted></DeleteResult>", [false; 2]),
            ("<DeleteResult xmlns='s3'/>\n", [false, false]),
            ("<ErrorDocument><Error>a</Error></ErrorDocument>", [false, false]),
            (r#""<Error>""#, [false, false]),
            ("<CopyObjectResult><ETag/>", [false, true]),
            ("<?xml version='1.0'?>  ", [false, true]),
            ("  ", [false, true]),
        ] {
            let found =
                [false, true].map(|is_early| reason(&head, Some(body.as_bytes()), is_early));
            assert_eq!(found.map(|it| it.is_some()), expected, "{body}");
        }
    }

    #[test]
    fn a_sign_in_page_is_known_by_the_end_of_its_path() {
        for location in ["/user/login?to=/a", "https://id.example/oauth2/authorize", "/Login.aspx"]
        {
            assert!(is_sign_in(location), "{location}");
        }
        for location in ["/auth/keys/7", "/orders/7?from=/login", "https://login.example/", ""] {
            assert!(!is_sign_in(location), "{location}");
        }
    }
}
