//! Everything that is served over HTTP.

mod account;
mod body;
mod console;
mod dispatch;
#[cfg(target_os = "linux")]
pub(crate) mod exec;
mod execution_header;
mod forward;
mod proxy;
mod refusal;
mod resource;
pub(crate) mod rest;
mod sandbox;
mod server;
mod status;
mod tls;
mod tunnel;
mod write_timeout;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use effectgate::internal::load::boxed;
use effectgate::internal::{error, with_hint};
use effectgate::{Code, Error, Gate, Origin, Session, Via};
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use self::account::accounted;
pub(crate) use self::body::read_body;
use self::body::with_long_numbers;
pub(crate) use self::refusal::{Refusal, Refused};
use self::resource::{has_token, with_challenge};
pub(crate) use self::sandbox::with_sandbox_interfaces;
pub(crate) use self::server::serve;
pub(crate) use self::tls::Tls;

/// The header by which the CLI says whether a person was at its terminal.
pub(crate) const VIA_HEADER: &str = "effectgate-via";

/// Every route but `/mcp`.
fn routes(gate: Gate) -> Router {
    let guarded = guarded_rest(&gate);
    let proxy = any(async |State(gate): State<Gate>, request: Request| {
        let has_token = has_token(request.headers());
        with_challenge(&gate, has_token, proxy::receive(State(gate.clone()), request).await)
    });
    let hint = "The API is under /v1, MCP at /mcp, and each source at /proxy/SOURCE.";
    Router::new()
        .route("/proxy/{*target}", proxy)
        .with_state(gate.clone())
        .merge(guarded)
        .merge(status::routes(gate.clone()))
        .merge(resource::routes(gate.clone()))
        .merge(console::routes(gate))
        .fallback(async move || Refusal(with_hint(Code::NotFound, "there is no such route", hint)))
}

fn guarded_rest(gate: &Gate) -> Router {
    rest::routes().route_layer(middleware::from_fn_with_state(gate.clone(), guard))
}

/// Hands a REST request to its handler, with its caller's session and on that caller's account. It is one
/// layer, since each layer costs a call several allocations.
async fn guard(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    let has_token = has_token(request.headers());
    let (mut head, body) = request.into_parts();
    let answering = async {
        let (session, via) = authenticate(&gate, &head).await?;
        let account = session.account();
        head.extensions.insert(session);
        let handling =
            async { with_long_numbers(next.run(Request::from_parts(head, body)).await).await };
        Ok::<_, Refusal>(uncached_for_browser(via, accounted(account, handling).await?))
    };
    with_challenge(&gate, has_token, answering.await.into_response())
}

/// The session of a request's bearer token or console cookie, and how its caller has come.
async fn authenticate(gate: &Gate, head: &Parts) -> Result<(Session, Via), Error> {
    let (headers, path) = (&head.headers, head.uri.path());
    // Only a listener inside a sandbox knows its caller in advance.
    let (session, via) = if let Some(inside) = head.extensions.get::<Session>() {
        (inside.clone(), Via::Rest)
    } else if let Some(token) = bearer(headers) {
        (gate.authenticate(token).await?, stated_via(headers)?)
    } else if let Some(pass) = console::login_in(headers).filter(|_| !outlives_a_session(path)) {
        (boxed(|| pass.session(gate)).await?, Via::Console)
    } else {
        return Err(error(Code::Unauthenticated, "the request has no bearer token"));
    };
    Ok((session.via(Origin::Rest).deciding_via(via), via))
}

fn uncached_for_browser(via: Via, mut response: Response) -> Response {
    if via == Via::Console {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    response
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

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
