//! MCP's streamable HTTP transport. An answer is one JSON body, unless there is progress to report.

use std::convert::Infallible;
use std::ops::ControlFlow;

use axum::body::Body;
use axum::extract::{Request as HttpRequest, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate::{Code, Gate, Origin, Session};
use effectgate_core::error::with_hint;
use futures_util::stream::{self, StreamExt};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Url};

use super::message::{
    Era, HEADER_MISMATCH, INTERNAL_ERROR, LEGACY_VERSIONS, METHOD_NOT_FOUND, MODERN_VERSION,
    Message, Request, RpcError, response,
};
use super::progress::Progress;
use crate::http::{Refusal, read_body};

const VERSION_HEADER: &str = "mcp-protocol-version";
const EVENTS: &str = "text/event-stream";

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
                let takes_events = headers
                    .get_all(ACCEPT)
                    .iter()
                    .any(|it| it.to_str().is_ok_and(|it| it.contains(EVENTS)));
                let (listener, progress) = Progress::of(&request).filter(|_| takes_events).unzip();
                let respond = async move {
                    super::respond(&session.via(Origin::Mcp), request, listener).await
                };
                let outcome = match progress {
                    Some(progress) => match with_progress(id.clone(), progress, respond).await {
                        ControlFlow::Break(events) => return Ok(events),
                        ControlFlow::Continue(outcome) => outcome,
                    },
                    None => respond.await,
                };
                // To a legacy client, 404 would mean that its session has ended.
                let is_unknown = era == Era::Modern
                    && outcome.as_ref().is_err_and(|it| it.code == METHOD_NOT_FOUND);
                (if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::OK }, id, outcome)
            }
        },
    };
    Ok((status, Json(response(id, outcome))).into_response())
}

/// Breaks with a stream of events at the first notification, and continues with the outcome if there is none.
async fn with_progress(
    id: Value,
    mut progress: Progress,
    respond: impl Future<Output = Result<Value, RpcError>> + Send + 'static,
) -> ControlFlow<Response, Result<Value, RpcError>> {
    let task = AbortOnDropHandle::new(tokio::spawn(respond));
    let outcome = async {
        task.await
            .unwrap_or_else(|_| Err(RpcError::new(INTERNAL_ERROR, "the gate was interrupted")))
    };
    let Some(first) = progress.next().await else { return ControlFlow::Continue(outcome.await) };
    let more =
        stream::unfold(progress, |mut progress| async { Some((progress.next().await?, progress)) });
    let messages = stream::iter([first])
        .chain(more)
        .chain(stream::once(async { response(id, outcome.await) }));
    let events =
        messages.map(|message| Ok::<_, Infallible>(format!("event: message\ndata: {message}\n\n")));
    ControlFlow::Break(
        ([(CONTENT_TYPE, EVENTS), (CACHE_CONTROL, "no-store")], Body::from_stream(events))
            .into_response(),
    )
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
