//! MCP's streamable HTTP transport. Every answer is one JSON body.

use axum::extract::{Request as HttpRequest, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate::{Code, Gate, Origin, Session};
use effectgate_core::error::with_hint;
use http::header::ORIGIN;
use http::{HeaderMap, StatusCode};
use url::{Host, Url};

use super::message::{
    Era, HEADER_MISMATCH, LEGACY_VERSIONS, METHOD_NOT_FOUND, MODERN_VERSION, Message, Request,
    RpcError, response,
};
use crate::http::{Refusal, read_body};

const VERSION_HEADER: &str = "mcp-protocol-version";

pub(crate) async fn receive(
    State(gate): State<Gate>,
    Extension(session): Extension<Session>,
    request: HttpRequest,
) -> Result<Response, Refusal> {
    if request
        .headers()
        .get(ORIGIN)
        .is_some_and(|origin| !is_own(&gate, origin.to_str().unwrap_or_default()))
    {
        return Err(with_hint(
            Code::Denied,
            "pages of this Origin may not use the gate",
            "Use the gate's `public_url`.",
        )
        .into());
    }
    if session.hold().is_none() {
        return Err(with_hint(Code::Denied, "MCP is for agents", "Use an agent's token.").into());
    }
    let headers = request.headers().clone();
    let (status, id, outcome) = match Message::parse(&read_body(request).await?) {
        Message::Cancelled(_) | Message::Other => return Ok(StatusCode::ACCEPTED.into_response()),
        Message::Faulty(id, error) => (StatusCode::BAD_REQUEST, id, Err(error)),
        Message::Request(request) => match check_headers(&headers, &request) {
            Err(error) => (StatusCode::BAD_REQUEST, request.id, Err(error)),
            Ok(()) => {
                let (id, era) = (request.id.clone(), request.era);
                let outcome = super::respond(&session.via(Origin::Mcp), request).await;
                // To a legacy client, 404 would mean that its session has ended.
                let is_unknown = era == Era::Modern
                    && outcome.as_ref().is_err_and(|it| it.code == METHOD_NOT_FOUND);
                (if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::OK }, id, outcome)
            }
        },
    };
    Ok((status, Json(response(id, outcome))).into_response())
}

/// Whether a page from `origin` is the gate's own, or on this machine.
fn is_own(gate: &Gate, origin: &str) -> bool {
    let Ok(origin) = Url::parse(origin) else { return false };
    let is_local = match origin.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    };
    is_local || Url::parse(&gate.public_url()).is_ok_and(|own| own.origin() == origin.origin())
}

/// The headers in which a modern request repeats its body, for the proxies on its way.
pub(super) fn mirrored(request: &Request) -> Vec<(&'static str, &str)> {
    if request.era == Era::Legacy {
        return Vec::new();
    }
    let name = request.params["name"].as_str().filter(|_| request.method == "tools/call");
    [(VERSION_HEADER, MODERN_VERSION), ("mcp-method", &request.method)]
        .into_iter()
        .chain(name.map(|name| ("mcp-name", name)))
        .collect()
}

fn check_headers(headers: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    let header = |name: &str| {
        let value = headers.get(name)?.to_str().ok()?;
        match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
            Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
            None => Some(value.to_owned()),
        }
    };
    if request.era == Era::Legacy && request.method != "initialize" {
        match header(VERSION_HEADER).as_deref() {
            Some(MODERN_VERSION) => return Err(RpcError::missing_meta(MODERN_VERSION)),
            Some(version) if !LEGACY_VERSIONS.contains(&version) => {
                return Err(RpcError::unsupported_version(version));
            }
            _ => {}
        }
    }
    match mirrored(request).into_iter().find(|(name, value)| header(name).as_deref() != Some(value))
    {
        Some((name, _)) => Err(RpcError::new(
            HEADER_MISMATCH,
            format!("the {name} header is missing, or differs from the body"),
        )),
        None => Ok(()),
    }
}
