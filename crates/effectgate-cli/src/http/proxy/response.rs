//! A call as the reply that an SDK expects. It is 2xx only if the upstream's was.

use std::io;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate::internal::json::long;
use effectgate::internal::{
    Head, Piece, Proxied, ProxyRoute, Reply, ReplyBody, Wording, fault_of, in_full, is_json,
    stream, with_hint,
};
use effectgate::{Call, CallId, CallResult, Code, Error, State, StreamEnd, StreamEvent};
use futures_util::stream::{StreamExt, iter, once, poll_fn};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use crate::http::Refusal;

/// How one source's replies are passed on.
#[derive(Default)]
pub(super) struct Responder {
    /// The URL that the source's paths are under. `own` is the proxy's URL that stands for it.
    pub(super) upstream: Option<Url>,
    pub(super) own: String,
}

impl Responder {
    pub(super) fn whole(&self, call: Call) -> Response {
        let mut response = match (self.passed_on(&call), call.state) {
            (Some(response), _) => response,
            (None, State::Pending | State::Ready | State::Sending) => {
                stop(StatusCode::PRECONDITION_REQUIRED, &call)
            }
            (None, State::Rejected | State::Expired | State::Cancelled) => {
                stop(StatusCode::FORBIDDEN, &call)
            }
            (None, _) => stop(StatusCode::FAILED_DEPENDENCY, &call),
        };
        name_call(&mut response, &call);
        response
    }

    /// A reply in the source's own protocol.
    pub(super) fn own(&self, Reply { head, call, body }: Reply) -> Response {
        let body = match body {
            ReplyBody::Whole(bytes) => bytes.into(),
            ReplyBody::Stream(parts) => Body::from_stream(parts),
        };
        let mut response = self.response(head, body);
        call.iter().for_each(|call| name_call(&mut response, call));
        response
    }

    /// A stream that has begun. It ends once `call` has been recorded.
    pub(super) fn live(
        &self,
        id: CallId,
        head: Head,
        mut pieces: mpsc::Receiver<Piece>,
        call: impl Future<Output = Result<Call, Error>> + Send + 'static,
    ) -> Response {
        let events = poll_fn(move |context| pieces.poll_recv(context)).map(|piece| match piece {
            Piece::Event(event) => Ok(stream::write(&event)),
            Piece::Head(..) | Piece::Bytes(_) | Piece::Progress(_) => Ok(String::new()),
        });
        let ending = once(call).flat_map(|call| {
            let fault = match call.map(|call| call.result) {
                Ok(Some(CallResult { stream: Some(it), .. })) if it.end == StreamEnd::Complete => {
                    None
                }
                Ok(result) => Some(cut_short(result.as_ref())),
                Err(error) => Some(error),
            };
            iter(fault).flat_map(|fault| {
                // Breaking the connection tells any client. The pause lets the reason out first.
                let broken = async {
                    tokio::task::yield_now().await;
                    Err(io::Error::other("the stream was cut short"))
                };
                iter([Ok(error_event(&fault))]).chain(once(broken))
            })
        });
        let mut response = self.response(head, Body::from_stream(events.chain(ending)));
        set(&mut response, "effectgate-call", &id.to_string());
        // Nginx would otherwise hold the events back.
        set(&mut response, "x-accel-buffering", "no");
        response
    }

    /// The upstream's own reply, if that tells the truth about the call.
    fn passed_on(&self, call: &Call) -> Option<Response> {
        let result =
            call.result.as_ref().filter(|_| call.state.is_final() && call.resolution.is_none())?;
        let head = Head { status: result.status?, headers: result.headers.clone() };
        let media_type = result.headers.get("content-type").and_then(Value::as_str);
        let body = match &result.body {
            events @ Value::Array(_) if result.stream.is_some() => {
                let events = Vec::<StreamEvent>::deserialize(events).ok()?;
                let end = result.truncated.then(|| error_event(&cut_short(Some(result))));
                events.iter().map(stream::write).chain(end).collect::<String>().into_bytes()
            }
            // An error here would invite a repeat of what has had its effect.
            _ if result.truncated => {
                let body = json!({"effectgate": {"id": call.id, "state": call.state, "note": result.note}});
                let mut response = self.response(head, body.to_string().into());
                set(&mut response, CONTENT_TYPE.as_str(), "application/json");
                set(&mut response, "effectgate-body", "withheld");
                return Some(response);
            }
            // An empty body is stored as null too, but only `null` is JSON.
            Value::Null
                if !media_type.is_some_and(is_json) || matches!(head.status, 204 | 205 | 304) =>
            {
                Vec::new()
            }
            json if media_type.is_none_or(is_json) && !result.unparsed => {
                long::to_string(json).into_bytes()
            }
            Value::String(text) => text.clone().into_bytes(),
            bytes => BASE64_STANDARD.decode(bytes["base64"].as_str()?).ok()?,
        };
        Some(self.response(head, body.into()))
    }

    fn response(&self, Head { status, headers }: Head, body: Body) -> Response {
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        for (name, value) in &headers {
            let value = value.as_str().unwrap_or_default();
            match name.as_str() {
                // An SDK that follows these must come back here, and not take its token there.
                "location" => set(&mut response, name, &self.led_back(value)),
                "link" => {
                    let link = |part: &str| match part.split_once('<') {
                        Some((before, target)) => format!("{before}<{}", self.led_back(target)),
                        None => part.to_owned(),
                    };
                    let links: String = value.split_inclusive('>').map(link).collect();
                    set(&mut response, name, &links);
                }
                _ => set(&mut response, name, value),
            }
        }
        // It comes from the gate's own origin, and must not run there.
        set(&mut response, CONTENT_SECURITY_POLICY.as_str(), "sandbox; default-src 'none'");
        set(&mut response, X_CONTENT_TYPE_OPTIONS.as_str(), "nosniff");
        set(&mut response, CACHE_CONTROL.as_str(), "no-store");
        response
    }

    /// `text`, which begins with a URL or an absolute path, with the proxy in the place of the source.
    fn led_back(&self, text: &str) -> String {
        let under = |base: &Url| {
            let starts = [base.as_str(), base.path()];
            let rest =
                starts.into_iter().find_map(|it| text.strip_prefix(it.trim_end_matches('/')));
            rest.filter(|rest| rest.starts_with('/') && !text.starts_with("//"))
        };
        let rest = self.upstream.as_ref().and_then(under);
        rest.map_or_else(|| text.to_owned(), |rest| format!("{}{rest}", self.own))
    }
}

/// A request that made no call.
pub(in crate::http) fn refusal(error: Error) -> Response {
    let id = error.call_id;
    let error = in_full(error);
    let mut response = Refusal(error.clone()).into_response();
    response.extensions_mut().insert(error);
    if response.status().is_server_error() {
        *response.status_mut() = StatusCode::FAILED_DEPENDENCY;
    }
    id.iter().for_each(|id| set(&mut response, "effectgate-call", &id.to_string()));
    without_retries(response)
}

/// A call that has no reply of the upstream's to pass on. These statuses are ones that no SDK retries.
fn stop(status: StatusCode, call: &Call) -> Response {
    let fault = in_full(fault_of(call));
    let mut response = (status, axum::Json(json!({"error": fault, "call": call}))).into_response();
    response.extensions_mut().insert(fault);
    without_retries(response)
}

/// `response` in the source's own protocol, if it is an error of the gate's and the source has one.
pub(super) fn worded(
    mut response: Response,
    proxy_route: &ProxyRoute,
    request: &Proxied,
) -> Response {
    let wording = response.extensions().get().and_then(|error| proxy_route.word(request, error));
    if let Some(Wording { status, headers, body }) = wording {
        *response.status_mut() =
            status.and_then(|it| it.try_into().ok()).unwrap_or(response.status());
        headers.into_iter().for_each(|(name, value)| set(&mut response, name, value));
        *response.body_mut() = body.into();
    }
    response
}

fn name_call(response: &mut Response, call: &Call) {
    set(response, "effectgate-call", &call.id.to_string());
    set(response, "effectgate-state", &call.state.to_string());
    if call.replayed {
        set(response, "effectgate-replayed", "true");
    }
}

fn without_retries(mut response: Response) -> Response {
    set(&mut response, "x-should-retry", "false");
    set(&mut response, "stripe-should-retry", "false");
    response
}

fn cut_short(result: Option<&CallResult>) -> Error {
    let note = result.and_then(|result| result.note.as_deref());
    let why = note.unwrap_or("The stream's end could not be recorded.");
    with_hint(Code::ResultMissing, why, "The events so far are all that there are.")
}

fn error_event(error: &Error) -> String {
    format!("event: error\ndata: {}\n\n", json!({"error": error}))
}

/// A value that cannot stand in a header is left out.
fn set(response: &mut Response, name: &str, value: &str) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        response.headers_mut().insert(name, value);
    }
}
