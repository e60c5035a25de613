//! Everything that is served over HTTP.

mod account;
mod body;
mod console;
mod inside;
mod proxy;
mod refusal;
mod resource;
pub(crate) mod rest;
mod server;
mod status;
mod tls;
mod window;
mod write_timeout;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::any;
use effectgate::{Code, Error, Gate, Origin, Session, Via};
use effectgate_core::error::{error, with_hint};
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::{HeaderMap, HeaderValue};

use self::account::accounted;
pub(crate) use self::body::read_body;
use self::body::{read_small_body, with_long_numbers};
pub(crate) use self::inside::with_doors_inside;
pub(crate) use self::refusal::{Refusal, Refused};
pub(crate) use self::server::serve;
pub(crate) use self::tls::Tls;
use self::window::Knock;
use crate::mcp;

/// The header by which the CLI says whether a person was at its terminal.
pub(crate) const VIA_HEADER: &str = "effectgate-via";

fn routes(gate: Gate) -> Router {
    let guarded = rest::routes()
        .merge(mcp::http::routes(gate.clone()))
        .route_layer(middleware::from_fn_with_state(gate.clone(), guard));
    let proxy = any(proxy::receive).layer(middleware::from_fn_with_state(
        gate.clone(),
        async |State(gate): State<Gate>, request: Request, next: Next| {
            resource::challenging(&gate, request, |request| next.run(request)).await
        },
    ));
    Router::new()
        .route("/proxy/{*target}", proxy)
        .with_state(gate.clone())
        .merge(guarded)
        .merge(status::routes(gate.clone()))
        .merge(resource::routes(gate.clone()))
        .merge(console::routes(gate))
        .fallback(async || {
            Refusal(with_hint(
                Code::NotFound,
                "there is no such route",
                "The API is under /v1, MCP at /mcp, and each source at /proxy/SOURCE.",
            ))
        })
}

/// One layer for both jobs, since each layer costs a call several allocations.
async fn guard(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    resource::challenging(&gate, request, |request| authenticate(&gate, request, next)).await
}

/// Runs before any of the body is read, and leaves the caller's session in the request.
async fn authenticate(gate: &Gate, request: Request, next: Next) -> Result<Response, Refusal> {
    let knock = Knock::of(&request);
    if let Some(execution) = knock.execution.as_deref().filter(|_| request.uri().path() == "/mcp") {
        return match knock.enter(gate, execution).await {
            Err(closed) if closed.code == Code::WindowClosed => {
                let (head, body) = request.into_parts();
                let body = read_small_body(&head.headers, body).await.map_err(|_| closed)?;
                Ok(mcp::window::closed(&body))
            }
            session => run_as(session?, request, next).await,
        };
    }
    let (session, is_browser) =
        match (bearer(request.headers()), console::pass_in(request.headers())) {
            (Some(token), _) => (gate.authenticate(token).await?, false),
            (None, Some(pass)) if !outlives_a_session(request.uri().path()) => {
                (pass.session(gate).await?, true)
            }
            _ => return Err(error(Code::Unauthenticated, "the request has no bearer token").into()),
        };
    let via = if is_browser { Via::Console } else { stated_via(request.headers())? };
    let mut response = run_as(session.via(Origin::Rest).deciding_via(via), request, next).await?;
    if is_browser {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    Ok(response)
}

/// A console session must not outlive its end by making links, or by making or confirming tokens.
fn outlives_a_session(path: &str) -> bool {
    matches!(path, "/v1/login" | "/v1/tokens")
        || (path.starts_with("/v1/tokens/") && path.ends_with("/confirm"))
}

/// How the holder of a bearer token says that they came. What the gate can see for itself is not theirs to say.
fn stated_via(headers: &HeaderMap) -> Result<Via, Error> {
    match headers.get(VIA_HEADER).map(HeaderValue::as_bytes) {
        None => Ok(Via::Rest),
        Some(b"terminal") => Ok(Via::Terminal),
        Some(b"script") => Ok(Via::Script),
        Some(_) => Err(with_hint(
            Code::BadRequest,
            "the Effectgate-Via header is `terminal` or `script`",
            "Leave it out, and a decision is recorded as `rest`.",
        )),
    }
}

/// Hands a request to its REST or MCP handler, with its caller's session and on that caller's account.
async fn run_as(session: Session, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let account = session.account();
    request.extensions_mut().insert(session);
    Ok(accounted(account, async { with_long_numbers(next.run(request).await).await }).await?)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
