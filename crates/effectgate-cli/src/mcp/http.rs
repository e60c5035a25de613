//! MCP's streamable HTTP transport. An answer is one JSON body, unless there is more to say.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use effectgate::internal::json::long;
use effectgate::internal::load::{Account, boxed, heavy, within};
use effectgate::internal::mcp::{LEGACY_VERSIONS, MODERN_VERSION, code, header};
use effectgate::internal::{Digest, Hasher, McpAgent, with_hint};
use effectgate::{Code, Gate, Origin, Session};
use futures_util::stream::{self, Stream, StreamExt};
use http::header::{ACCEPT, ALLOW, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::capabilities::ClientCapabilities;
use super::message::{Era, Message, Outgoing, Request, RpcError};
use super::response_stream::ResponseStream;
use super::{notifications, origin};
use crate::http::{Refusal, read_body};
use crate::telemetry::Parent;

const EVENTS: &str = "text/event-stream";

/// The longest that a stream is silent, so that no proxy takes it for dead.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The legacy requests that this node is answering, for `notifications/cancelled` to find.
type Running = Arc<Mutex<HashMap<Digest, CancellationToken>>>;

/// `/mcp`.
pub(crate) struct Endpoint {
    gate: Gate,
    running: Running,
}

impl Endpoint {
    pub(crate) fn new(gate: Gate) -> Self {
        Self { gate, running: Running::default() }
    }

    /// Answers a request whose caller has been authenticated as `session`.
    pub(crate) async fn serve(
        &self,
        session: Session,
        Parts { method, headers, .. }: &Parts,
        body: Body,
    ) -> Result<Response, Refusal> {
        if !matches!(*method, Method::POST | Method::GET | Method::HEAD) {
            return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST,GET,HEAD")]).into_response());
        }
        origin::check(&self.gate, headers)?;
        if session.hold().is_none() {
            return Err(
                with_hint(Code::Denied, "MCP is for agents", "Use an agent's token.").into()
            );
        }
        let session = session.via(Origin::Mcp);
        if method != Method::POST {
            return boxed(|| announce(McpAgent(session), headers)).await;
        }
        let refuse =
            |id, error| Ok(json_body(StatusCode::BAD_REQUEST, &Outgoing::Response(id, Err(error))));
        let message = Message::receive(Some(&session), &read_body(headers, body).await?).await;
        match message {
            Message::Request(request) => match check_headers(headers, &request) {
                Ok(()) => Ok(self.answer(session, request, headers).await),
                Err(error) => refuse(request.id, error),
            },
            Message::Invalid(id, error) => refuse(id, check_version(headers, error)),
            Message::Cancelled(id) => {
                let running = key(headers, &id).and_then(|key| self.running.lock().remove(&key));
                running.iter().for_each(CancellationToken::cancel);
                Ok(StatusCode::ACCEPTED.into_response())
            }
            Message::Other => Ok(StatusCode::ACCEPTED.into_response()),
        }
    }

    async fn answer(&self, session: Session, request: Request, headers: &HeaderMap) -> Response {
        let (id, era, declared) =
            (request.id.clone(), request.era, ClientCapabilities::declared_by(&request));
        let capabilities =
            declared.or_else(|| text(headers, header::SESSION).map(ClientCapabilities::of_session));
        let (capabilities, parent) =
            (capabilities.unwrap_or_default(), Parent::in_headers(headers));
        let registration = key(headers, &id).map(|key| Registration::new(&self.running, key));
        let streams = takes_events(headers);
        let messages = ResponseStream::new(session, request, capabilities, parent, streams);
        let mut messages = Cancellable { registration, messages };
        let first = messages.next().await.unwrap_or_else(|| {
            Outgoing::Response(id, Err(RpcError::new(code::INTERNAL_ERROR, "it was cancelled")))
        });
        let status = match &first {
            Outgoing::Request(..) | Outgoing::Notification(..) => {
                let more =
                    stream::unfold(messages, |mut it| async { Some((it.next().await?, it)) });
                return events(stream::iter([first]).chain(more));
            }
            // To a legacy client, 404 would mean that its session has ended.
            Outgoing::Response(_, Err(error)) if era == Era::Modern => match error.code {
                code::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
                code::MISSING_CAPABILITY => StatusCode::BAD_REQUEST,
                _ => StatusCode::OK,
            },
            Outgoing::Response(..) => StatusCode::OK,
        };
        let mut response = heavy(move || json_body(status, &first)).await;
        let session =
            declared.filter(|_| era == Era::Legacy).and_then(ClientCapabilities::session_id);
        if let Some(id) = session.and_then(|id| HeaderValue::try_from(id).ok()) {
            response.headers_mut().insert(header::SESSION, id);
        }
        response
    }
}

/// A legacy client's stream of notices.
async fn announce(agent: McpAgent, headers: &HeaderMap) -> Result<Response, Refusal> {
    if !takes_events(headers) || text(headers, header::VERSION) == Some(MODERN_VERSION) {
        return Ok(StatusCode::METHOD_NOT_ALLOWED.into_response());
    }
    let known = agent.tools_digest().await?;
    Ok(events(notifications::changes(agent, known, json!({}))))
}

/// The messages for one request, which end if a legacy client cancels it.
struct Cancellable {
    registration: Option<Registration>,
    messages: ResponseStream,
}

impl Cancellable {
    async fn next(&mut self) -> Option<Outgoing> {
        match &self.registration {
            Some(it) => it.cancelled.run_until_cancelled(self.messages.next()).await?,
            None => self.messages.next().await,
        }
    }
}

/// Keeps a request among the [`Running`] until it is dropped.
struct Registration {
    running: Running,
    key: Digest,
    cancelled: CancellationToken,
}

impl Registration {
    fn new(running: &Running, key: Digest) -> Self {
        let cancelled = CancellationToken::new();
        running.lock().insert(key, cancelled.clone());
        Self { running: Arc::clone(running), key, cancelled }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.running.lock().remove(&self.key);
    }
}

/// Names a request of one legacy session. The token is part of it, since a session's id proves nothing.
fn key(headers: &HeaderMap, id: &Value) -> Option<Digest> {
    let (session, token) = (headers.get(header::SESSION)?, headers.get(AUTHORIZATION)?);
    Some(Hasher::new("request").bytes(session.as_bytes()).bytes(token.as_bytes()).json(id).finish())
}

pub(super) fn json_body(status: StatusCode, message: &Outgoing) -> Response {
    let mut response = Response::new(long::to_string(message).into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn events(messages: impl Stream<Item = Outgoing> + Send + 'static) -> Response {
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
    let unbuffered = (HeaderName::from_static("x-accel-buffering"), "no");
    let headers = [(CONTENT_TYPE, EVENTS), (CACHE_CONTROL, "no-store"), unbuffered];
    (headers, Body::from_stream(text)).into_response()
}

fn text<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

fn takes_events(headers: &HeaderMap) -> bool {
    headers.get_all(ACCEPT).iter().any(|it| it.to_str().is_ok_and(|it| it.contains(EVENTS)))
}

/// The headers in which a modern request repeats its body.
pub(super) fn mirrored(request: &Request) -> impl Iterator<Item = (&'static str, &str)> {
    let routing = header::routing(&request.method, &request.params);
    let all = [(header::VERSION, MODERN_VERSION)].into_iter().chain(routing);
    all.filter(|_| request.era == Era::Modern)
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
    mirrored(request).find(differs).map_or(Ok(()), |(name, _)| Err(mismatch(name)))
}

/// A version that differs from its header is a mismatch before it is anything else.
fn check_version(headers: &HeaderMap, error: RpcError) -> RpcError {
    let differs = error.code == code::UNSUPPORTED_VERSION
        && text(headers, header::VERSION).is_some_and(|it| error.data["requested"] != it);
    if differs { mismatch(header::VERSION) } else { error }
}

fn mismatch(name: &str) -> RpcError {
    let why = format!("the {name} header is missing, or differs from the body");
    RpcError::new(code::HEADER_MISMATCH, why)
}
