//! `/session`: signing in, and out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use effectgate::internal::{self, ConsoleLogin, Proof, SESSION_TTL, is_json, try_later, with_hint};
use effectgate::{Code, Error, Gate};
use http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::throttle::Throttle;
use crate::http::body::JsonBody;
use crate::http::refusal::ApiResult;
use crate::http::server::Peer;

const COOKIE_NAME: &str = "effectgate_session";

/// The most bytes that a stranger may send.
const MAX_BODY: usize = 64 << 10;

#[derive(Clone)]
struct SignInState {
    gate: Gate,
    throttle: Arc<Mutex<Throttle>>,
}

pub(super) fn routes(gate: Gate) -> Router {
    let ways =
        async |State(SignInState { gate, .. })| Json(json!({"oidc": internal::has_oidc(&gate)}));
    Router::new()
        .route("/session", get(ways).post(sign_in))
        .route("/session/oidc", post(begin_oidc))
        .route("/session/end", post(sign_out))
        .route_layer(middleware::from_fn(from_own_pages))
        .with_state(SignInState { gate, throttle: Arc::default() })
}

/// The login of a request with both its cookie and its CSRF header. Another site's page can have the browser send the
/// cookie at most.
pub(in crate::http) fn login_in(headers: &HeaderMap) -> Option<ConsoleLogin> {
    let lines = headers.get_all(COOKIE).iter().filter_map(|it| it.to_str().ok());
    let mut cookies = lines.flat_map(|it| it.split(';'));
    let csrf = headers.get("effectgate-csrf")?.to_str().ok()?;
    let name = cookie_name(csrf);
    let cookie = cookies.find_map(|it| it.trim().strip_prefix(&name)?.strip_prefix('='))?;
    Some(ConsoleLogin { cookie: cookie.to_owned(), csrf: csrf.to_owned() })
}

/// Gates on different ports of one host share their cookies, so each session's has a name of its own.
fn cookie_name(csrf: &str) -> String {
    let suffix: String = csrf.chars().filter(char::is_ascii_hexdigit).take(6).collect();
    format!("{COOKIE_NAME}_{suffix}")
}

/// A form on another site cannot post JSON, and a script there would need a permission that is never given.
async fn from_own_pages(request: Request, next: Next) -> ApiResult<Response> {
    let media_type = request.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    if request.method() == Method::POST && !media_type.is_some_and(is_json) {
        let hint = "Send `Content-Type: application/json`.";
        return Err(with_hint(Code::BadRequest, "the body must be JSON", hint).into());
    }
    let limited = |body| axum::body::Body::new(http_body_util::Limited::new(body, MAX_BODY));
    Ok(next.run(request.map(limited)).await)
}

async fn sign_in(
    State(state): State<SignInState>,
    Extension(peer): Extension<Peer>,
    JsonBody(proof): JsonBody<Proof>,
) -> ApiResult<Response> {
    // A try counts as a failure until it has succeeded, so that many at once get no further.
    let charged = state.throttle.lock().charge(peer.ip, Instant::now());
    let login = match (charged, proof) {
        (Ok(()), proof) => {
            let login = ConsoleLogin::issue(&state.gate, proof).await?;
            state.throttle.lock().forgive(peer.ip);
            login
        }
        // Behind a proxy all share one address, and a stranger must not keep everyone out. A link's
        // code cannot be guessed.
        (Err(wait), link @ Proof::Link(_)) => {
            ConsoleLogin::issue(&state.gate, link).await.map_err(|_| throttled(wait))?
        }
        (Err(wait), _) => return Err(throttled(wait).into()),
    };
    let cookie = cookie(&state.gate, &login, SESSION_TTL.as_secs());
    Ok(([(SET_COOKIE, cookie)], Json(json!({"csrf": login.csrf}))).into_response())
}

fn throttled(wait: Duration) -> Error {
    let why = "there have been too many failed sign-ins";
    let mut refusal = try_later(Code::RateLimited, why, wait.as_secs() + 1);
    refusal.hint = "Wait a minute, or use a new link from `effectgate login`.".into();
    refusal
}

async fn begin_oidc(State(state): State<SignInState>) -> ApiResult<Json<Value>> {
    let (url, ticket) = internal::begin_oidc(&state.gate).await?;
    Ok(Json(json!({"url": url, "ticket": ticket})))
}

async fn sign_out(State(state): State<SignInState>, headers: HeaderMap) -> ApiResult<Response> {
    let Some(login) = login_in(&headers) else { return Ok(Json(json!({})).into_response()) };
    login.end(&state.gate).await?;
    let cookie = cookie(&state.gate, &ConsoleLogin { cookie: String::new(), ..login }, 0);
    Ok(([(SET_COOKIE, cookie)], Json(json!({}))).into_response())
}

fn cookie(gate: &Gate, login: &ConsoleLogin, seconds: u64) -> String {
    let secure = if gate.public_url().starts_with("https:") { "; Secure" } else { "" };
    let name = cookie_name(&login.csrf);
    format!("{name}={}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}", login.cookie)
}
