//! MCP's streamable HTTP transport. An answer is one JSON body, unless there is more to say.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request as HttpRequest, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use effectgate::unstable::Bridge;
use effectgate::{Code, Error, Gate, Origin, Session};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::with_hint;
use effectgate_core::json::long;
use effectgate_core::mcp::{LEGACY_VERSIONS, MODERN_VERSION, code, header};
use effectgate_load::{Account, heavy, within};
use futures_util::stream::{self, Stream, StreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::abilities::Abilities;
use super::message::{Era, Message, Request, RpcError, response};
use super::talk::Talk;
use super::{notices, origin};
use crate::http::{Refusal, read_body};
use crate::telemetry::Parent;

const EVENTS: &str = "text/event-stream";

/// The longest that a stream is silent, so that no proxy takes it for dead.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Clone)]
struct Door {
    gate: Gate,
    /// The legacy requests that this node is answering, for `notifications/cancelled` to find.
    running: Arc<Mutex<HashMap<Digest, CancellationToken>>>,
}

pub(crate) fn routes(gate: Gate) -> Router {
    Router::new()
        .route("/mcp", post(receive).get(announce))
        .with_state(Door { gate, running: Arc::default() })
}

async fn receive(
    State(door): State<Door>,
    Extension(session): Extension<Session>,
    request: HttpRequest,
) -> Result<Response, Refusal> {
    let (Parts { headers, .. }, body) = request.into_parts();
    let session = door.admit(session, &headers)?;
    let refuse =
        |id, error| Ok((StatusCode::BAD_REQUEST, Json(response(id, Err(error)))).into_response());
    let message = Message::receive(Some(&session), &read_body(&headers, body).await?).await;
    let request = match message {
        Message::Request(request) => request,
        Message::Faulty(id, error) => return refuse(id, check_version(&headers, error)),
        message => {
            if let Message::Cancelled(id) = message {
                key(&headers, &id)
                    .and_then(|key| door.running.lock().remove(&key))
                    .inspect(|it| it.cancel());
            }
            return Ok(StatusCode::ACCEPTED.into_response());
        }
    };
    if let Err(error) = check_headers(&headers, &request) {
        return refuse(request.id, error);
    }

    let (id, era, declared) = (request.id.clone(), request.era, Abilities::declared_by(&request));
    let abilities = declared.or_else(|| text(&headers, header::SESSION).map(Abilities::of_session));
    let mut talk =
        Talk::new(session, request, abilities.unwrap_or_default(), Parent::in_headers(&headers));
    if !takes_events(&headers) {
        talk.silence();
    }
    let mut running = Running::new(door, key(&headers, &id), talk);
    let first = running.next().await.unwrap_or_else(|| {
        response(id, Err(RpcError::new(code::INTERNAL_ERROR, "it was cancelled")))
    });
    if first["method"].is_string() {
        let more =
            stream::unfold(running, |mut running| async { Some((running.next().await?, running)) });
        return Ok(events(stream::iter([first]).chain(more)));
    }
    let status = match first["error"]["code"].as_i64().filter(|_| era == Era::Modern) {
        // To a legacy client, 404 would mean that its session has ended.
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(code::MISSING_CAPABILITY) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    let mut response = heavy(|| (status, Json(first)).into_response()).await;
    let session = declared.filter(|_| era == Era::Legacy).and_then(Abilities::session_id);
    let session = session.and_then(|id| HeaderValue::try_from(id).ok());
    response.headers_mut().extend(session.map(|id| (HeaderName::from_static(header::SESSION), id)));
    Ok(response)
}

/// A legacy client's stream of notices.
async fn announce(
    State(door): State<Door>,
    Extension(session): Extension<Session>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let bridge = Bridge(door.admit(session, &headers)?);
    if !takes_events(&headers) || text(&headers, header::VERSION) == Some(MODERN_VERSION) {
        return Ok(StatusCode::METHOD_NOT_ALLOWED.into_response());
    }
    let known = bridge.tools_digest().await?;
    Ok(events(notices::changes(bridge, known, json!({}))))
}

impl Door {
    fn admit(&self, session: Session, headers: &HeaderMap) -> Result<Session, Error> {
        origin::check(&self.gate, headers)?;
        if session.hold().is_none() {
            return Err(with_hint(Code::Denied, "MCP is for agents", "Use an agent's token."));
        }
        Ok(session.via(Origin::Mcp))
    }
}

/// A talk that can be cancelled by its key, for as long as this lives.
struct Running {
    door: Door,
    key: Option<Digest>,
    cancelled: CancellationToken,
    talk: Talk,
}

impl Running {
    fn new(door: Door, key: Option<Digest>, talk: Talk) -> Self {
        let cancelled = CancellationToken::new();
        key.inspect(|key| drop(door.running.lock().insert(*key, cancelled.clone())));
        Self { door, key, cancelled, talk }
    }

    async fn next(&mut self) -> Option<Value> {
        self.cancelled.run_until_cancelled(self.talk.next()).await?
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.key.inspect(|key| drop(self.door.running.lock().remove(key)));
    }
}

/// Names a request of one legacy session. The token is part of it, since a session's id proves nothing.
fn key(headers: &HeaderMap, id: &Value) -> Option<Digest> {
    let (session, token) = (headers.get(header::SESSION)?, headers.get(AUTHORIZATION)?);
    Some(Hasher::new("request").bytes(session.as_bytes()).bytes(token.as_bytes()).json(id).finish())
}

fn events(messages: impl Stream<Item = Value> + Send + 'static) -> Response {
    // The stream keeps the account until the client has read it.
    let start = (Box::pin(messages), Account::current());
    let text = stream::unfold(start, |(mut messages, account)| async {
        let text = match timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => {
                let message = message?;
                let write =
                    move || format!("event: message\ndata: {}\n\n", long::to_string(&message));
                within(account.clone(), heavy(write)).await
            }
            Err(_) => ":\n\n".to_owned(),
        };
        Some((Ok::<_, Infallible>(text), (messages, account)))
    });
    let headers = [
        (CONTENT_TYPE, EVENTS),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(text)).into_response()
}

fn text<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

fn takes_events(headers: &HeaderMap) -> bool {
    headers.get_all(ACCEPT).iter().any(|it| it.to_str().is_ok_and(|it| it.contains(EVENTS)))
}

/// The headers in which a modern request repeats its body.
pub(super) fn mirrored(request: &Request) -> Vec<(&'static str, &str)> {
    if request.era == Era::Legacy {
        return Vec::new();
    }
    [(header::VERSION, MODERN_VERSION)]
        .into_iter()
        .chain(header::routing(&request.method, &request.params))
        .collect()
}

fn check_headers(headers: &HeaderMap, request: &Request) -> Result<(), RpcError> {
    if request.era == Era::Legacy && request.method != "initialize" {
        match text(headers, header::VERSION) {
            Some(MODERN_VERSION) => return Err(RpcError::missing_meta()),
            Some(version) if !LEGACY_VERSIONS.contains(&version) => {
                return Err(RpcError::unsupported_version(version));
            }
            _ => {}
        }
    }
    let differs = |(name, value): &(&str, &str)| {
        text(headers, name).and_then(header::decode).as_deref() != Some(*value)
    };
    mirrored(request).into_iter().find(differs).map_or(Ok(()), |(name, _)| Err(mismatch(name)))
}

/// A version that differs from its header is a mismatch before it is anything else.
fn check_version(headers: &HeaderMap, error: RpcError) -> RpcError {
    let differs = error.code == code::UNSUPPORTED_VERSION
        && text(headers, header::VERSION).is_some_and(|it| error.data["requested"] != it);
    if differs { mismatch(header::VERSION) } else { error }
}

fn mismatch(name: &str) -> RpcError {
    RpcError::new(
        code::HEADER_MISMATCH,
        format!("the {name} header is missing, or differs from the body"),
    )
}
