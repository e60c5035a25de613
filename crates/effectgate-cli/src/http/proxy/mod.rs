//! `/proxy/{source}/...`: a source's own HTTP API, for code that already uses its SDK.

mod response;
mod token;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use effectgate::internal::load::{carry, heavy};
use effectgate::internal::{self, GATE_ADDRESS, Listener, Piece, Proxied, ProxyRoute, error};
use effectgate::{CallRequest, Code, Error, Gate, Origin, Session};
use http::HeaderMap;
use http::request::Parts;
use tokio_util::task::AbortOnDropHandle;

use self::response::Responder;
use super::execution_header::ExecutionHeader;
use super::{accounted, read_body};
use crate::telemetry::Parent;

pub(super) async fn receive(State(gate): State<Gate>, request: Request) -> Response {
    serve(&gate, request).await.unwrap_or_else(response::refusal)
}

async fn serve(gate: &Gate, request: Request) -> Result<Response, Error> {
    let execution = ExecutionHeader::of(request.headers(), request.extensions().get());
    let (Parts { method, uri, headers, mut extensions, .. }, body) = request.into_parts();
    let target = uri.path().strip_prefix("/proxy/").unwrap_or_default();
    let (source, path) = target.split_once('/').unwrap_or((target, ""));
    let (proxy_route, query) =
        (internal::proxy_route(gate, source), uri.query().unwrap_or_default());
    // Only the listener inside a sandbox knows its caller in advance.
    let inside = extensions.remove::<Session>();
    let base_url =
        if inside.is_some() { format!("http://{GATE_ADDRESS}") } else { gate.public_url() };
    let session = match inside {
        Some(session) => session,
        None => token::authenticate(gate, &proxy_route, &execution, &headers, query).await?,
    };
    let session = session.via(Origin::Proxy);

    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let proxied = Proxied {
        source: source.to_owned(),
        method: method.to_string(),
        path: format!("/{path}"),
        query: query.to_owned(),
        headers: headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
        body: Vec::new(),
    };
    let (account, own) = (session.account(), format!("{base_url}/proxy/{source}"));
    let answering = Box::pin(pass_on(session, proxied, &headers, body, proxy_route, own));
    accounted(account, async { answering.await.unwrap_or_else(response::refusal) }).await
}

/// Makes the call that `proxied` stands for, once it has its `body`. The proxy serves its source at `own`.
async fn pass_on(
    session: Session,
    mut proxied: Proxied,
    headers: &HeaderMap,
    body: Body,
    proxy_route: ProxyRoute,
    own: String,
) -> Result<Response, Error> {
    proxied.body = read_body(headers, body).await?;
    let request =
        with_intent(internal::translate(&session, proxied).await?, &proxy_route, headers)?;

    let answering = Responder { upstream: proxy_route.base, own };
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
