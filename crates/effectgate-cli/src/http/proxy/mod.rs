//! `/proxy/{source}/...`: a source's own HTTP API, for code that already uses its SDK.

mod response;
mod token;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use effectgate::internal::load::{carry, heavy};
use effectgate::internal::{
    self, Answer, GATE_ADDRESS, Listener, Piece, Proxied, ProxyRoute, error,
};
use effectgate::{CallRequest, Code, Error, Gate, Origin, Session};
use futures_util::FutureExt;
use http::HeaderMap;
use http::request::Parts;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::response::refusal;
use self::response::{Responder, worded};
pub(super) use self::token::authenticate_client;
use super::body::read_up_to;
use super::execution_header::ExecutionHeader;
use super::{accounted, read_body};
use crate::telemetry::Parent;

pub(super) async fn receive(State(gate): State<Gate>, mut request: Request) -> Response {
    let execution = ExecutionHeader::of(request.headers(), request.extensions().get());
    // Only the listener inside a sandbox knows its caller in advance.
    let inside = request.extensions_mut().remove::<Session>();
    let (head, body) = request.into_parts();
    let target = head.uri.path().strip_prefix("/proxy/").unwrap_or_default();
    let (source, path) = target.split_once('/').unwrap_or((target, ""));
    let proxy_route = internal::proxy_route(&gate, source);
    let proxied = proxied(&head, source.to_owned(), format!("/{path}"));
    let base_url =
        if inside.is_some() { format!("http://{GATE_ADDRESS}") } else { gate.public_url() };
    let session = match inside {
        Some(session) => Ok(session),
        None => {
            token::authenticate(&gate, &proxy_route, &execution, &head.headers, &proxied.query)
                .await
        }
    };
    let responder =
        Responder { upstream: proxy_route.base.clone(), own: format!("{base_url}/proxy/{source}") };
    match session {
        Ok(session) => answer(session, proxied, &head.headers, body, &proxy_route, responder).await,
        Err(error) => worded(refusal(error), &proxy_route, &proxied),
    }
}

/// Answers a request that a client has sent to `source`'s own URL, where the links in its reply lead already.
pub(super) async fn at_own_url(
    gate: &Gate,
    session: Session,
    source: String,
    request: Request,
) -> Response {
    let ((head, body), proxy_route) = (request.into_parts(), internal::proxy_route(gate, &source));
    let proxied =
        Proxied { is_at_own_url: true, ..proxied(&head, source, head.uri.path().to_owned()) };
    answer(session, proxied, &head.headers, body, &proxy_route, Responder::default()).await
}

/// The request with this `head`, still without its body.
fn proxied(Parts { method, uri, headers, .. }: &Parts, source: String, path: String) -> Proxied {
    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    Proxied {
        source,
        is_at_own_url: false,
        method: method.to_string(),
        path,
        query: uri.query().unwrap_or_default().to_owned(),
        headers: headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
        body: Vec::new(),
    }
}

/// Answers on the session's account.
async fn answer(
    session: Session,
    proxied: Proxied,
    headers: &HeaderMap,
    body: Body,
    proxy_route: &ProxyRoute,
    responder: Responder,
) -> Response {
    let (account, session) = (session.account(), session.via(Origin::Proxy));
    let Some(max_body) = proxy_route.max_body(&proxied) else {
        let answering = Box::pin(pass_on(session, proxied, headers, body, proxy_route, responder));
        return accounted(account, answering.map(or_refusal)).map(or_refusal).await;
    };
    let answering = Box::pin(async {
        let request =
            Proxied { body: read_up_to(max_body, headers, body).await?, ..proxied.clone() };
        let intent = with_intent(CallRequest::new("", Value::Null), proxy_route, headers)?;
        let answering = proxy_route.answer(session, request, intent);
        Ok(match Parent::in_headers(headers).adopt(answering).await? {
            Answer::Call(call) => heavy(|| responder.whole(*call)).await,
            Answer::Reply(reply) => responder.own(reply),
        })
    });
    let response = accounted(account, answering.map(or_refusal)).map(or_refusal).await;
    worded(response, proxy_route, &proxied)
}

fn or_refusal(answered: Result<Response, Error>) -> Response {
    answered.unwrap_or_else(refusal)
}

/// Makes the call that `proxied` stands for, once it has its `body`.
async fn pass_on(
    session: Session,
    mut proxied: Proxied,
    headers: &HeaderMap,
    body: Body,
    proxy_route: &ProxyRoute,
    answering: Responder,
) -> Result<Response, Error> {
    proxied.body = read_body(headers, body).await?;
    let request = with_intent(internal::translate(&session, proxied).await?, proxy_route, headers)?;

    let (listener, mut pieces) = Listener::new();
    let call =
        async move { internal::call_live(&session, request, Some(listener)).await.map(|it| *it) };
    let call = AbortOnDropHandle::new(tokio::spawn(carry(Parent::in_headers(headers).adopt(call))));
    let mut call = Box::pin(async {
        call.await.unwrap_or_else(|_| Err(error(Code::OutcomeUnknown, "the gate was interrupted")))
    });
    // A call that is answered as still waiting may have its listener taken by a sender just then.
    let ended = tokio::select! {
        biased;
        first = pieces.recv() => match first {
            Some(Piece::Head(id, head)) => return Ok(answering.live(id, head, pieces, call)),
            _ => call.await?,
        },
        call = &mut call => call?,
    };
    Ok(heavy(|| answering.whole(ended)).await)
}

/// Adds what the headers say of the request as a call.
fn with_intent(
    mut request: CallRequest,
    proxy_route: &ProxyRoute,
    headers: &HeaderMap,
) -> Result<CallRequest, Error> {
    let header =
        |name: &str| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
    let own_key = proxy_route.idempotency_header.as_deref().and_then(header);
    request.idempotency_key = own_key.or_else(|| header("idempotency-key"));
    request.approval_id = header("effectgate-call").map(|id| id.parse()).transpose()?;
    request.repeat_of = header("effectgate-repeat-of").map(|id| id.parse()).transpose()?;
    request.plan = header("effectgate-plan").map(|id| id.parse()).transpose()?;
    Ok(request)
}
