//! One request on one connection, and a true account of how far it got.

mod decoder;

use std::time::Duration;

use bytes::Bytes;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;
use effectgate_load::{self as load, Part, SMALL, heavy};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame, Incoming};
use tokio::time::{Instant, timeout_at};

pub(crate) use self::decoder::Decoder;
use crate::dial::{Connection, Dialer, Identity, Origin, WireRequest};

/// The bounds of one exchange.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// From the first byte of the request to the last of the reply.
    pub timeout: Duration,
    /// The largest body, before and after it is decompressed.
    pub max_body: usize,
}

pub(crate) enum SendError {
    /// The connection handed the request back unwritten.
    NotSent(Error),
    /// The request may have arrived. A peer that closed just before we wrote looks the same.
    NoReply(String),
}

/// A reply whose body is still to be read.
pub(crate) struct OpenReply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: OpenBody,
    deadline: Instant,
}

/// The unread body of a reply. Dropping it closes its connection.
pub(crate) struct OpenBody {
    frames: Incoming,
    connection: Connection,
}

impl OpenBody {
    /// The next frame, or none at the end. It is cancel-safe.
    pub(crate) async fn frame(&mut self) -> Option<hyper::Result<Frame<Bytes>>> {
        self.connection.drive(self.frames.frame()).await
    }

    /// Gives the connection back to `dialer`, once the body has been read to its end.
    pub(crate) fn give_back(self, dialer: &Dialer) {
        dialer.keep(self.connection);
    }
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// The whole body, or why it cannot be had. A part of one could end in a part of a secret.
    pub(crate) body: Result<Vec<u8>, String>,
}

/// A request's URL, parsed.
pub(crate) struct Target {
    uri: Uri,
    pub(crate) origin: Origin,
}

impl Target {
    pub(crate) fn of(url: &str) -> Result<Self, Error> {
        let uri = url.parse().map_err(|_| unsendable())?;
        Ok(Self { origin: Origin::of(&uri).ok_or_else(unsendable)?, uri })
    }
}

/// The request as hyper takes it, given its parsed URL. `more_query` is appended to the query.
pub(crate) fn to_wire(
    request: &HttpRequest,
    Target { uri, .. }: &Target,
    more_query: Option<&str>,
) -> Result<WireRequest, Error> {
    let build = || -> Option<WireRequest> {
        let target = match (uri.query(), more_query) {
            (None | Some(""), None) => uri.path().to_owned(),
            (Some(query), None) | (None, Some(query)) => [uri.path(), "?", query].concat(),
            (Some(query), Some(more)) => [uri.path(), "?", query, "&", more].concat(),
        };
        let method: Method = request.method.parse().ok()?;

        let mut wire = Request::builder()
            .uri(target)
            .header(HOST, uri.authority()?.as_str().rsplit('@').next()?);
        if request.body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            // Some servers answer 411 without it.
            wire = wire.header(CONTENT_LENGTH, 0);
        }
        for (name, value) in &request.headers {
            wire = wire.header(name, value);
        }
        wire.method(method).body(Full::from(request.body.clone())).ok()
    };
    build().ok_or_else(unsendable)
}

/// The cause is left out, because it could quote a credential.
fn unsendable() -> Error {
    let why = "the request cannot be written as HTTP: its URL or a header is too long or malformed";
    error(Code::InvalidArguments, why)
}

/// Connects, and writes once a request that is the gate's own and no agent's.
pub(crate) async fn ask(
    dialer: &Dialer,
    identity: Option<&Identity>,
    request: &HttpRequest,
    timeout: Duration,
) -> Result<OpenReply, SendError> {
    let target = Target::of(&request.url).map_err(SendError::NotSent)?;
    let mut wire = to_wire(request, &target, None).map_err(SendError::NotSent)?;
    wire.headers_mut().insert(USER_AGENT, HeaderValue::from_static(crate::USER_AGENT));
    let connection = dialer.connect(&target.origin, identity).await.map_err(SendError::NotSent)?;
    exchange(connection, wire, timeout).await
}

/// Writes `request` once, and never again whatever happens.
pub(crate) async fn exchange(
    mut connection: Connection,
    request: WireRequest,
    timeout: Duration,
) -> Result<OpenReply, SendError> {
    let deadline = Instant::now() + timeout;
    let why = match timeout_at(deadline, connection.send(request)).await {
        Ok(Ok(response)) => {
            let (head, frames) = response.into_parts();
            let body = OpenBody { frames, connection };
            return Ok(OpenReply { status: head.status, headers: head.headers, body, deadline });
        }
        Ok(Err(failure)) if failure.message().is_some() => {
            let why = "the connection closed before the request was written";
            return Err(SendError::NotSent(error(Code::Unreachable, why)));
        }
        Ok(Err(failure)) if failure.error().is_parse() => "the reply was not HTTP".into(),
        Ok(Err(_)) => "the connection closed before a reply came".into(),
        Err(_) => format!("no reply came within {timeout:?}"),
    };
    Err(SendError::NoReply(why))
}

impl OpenReply {
    /// Reads the whole body, and gives the connection back to `dialer`.
    pub(crate) async fn whole(self, dialer: &Dialer, limits: Limits) -> Reply {
        let Self { status, headers, body: mut open, deadline } = self;
        let is_compressed = headers.contains_key(CONTENT_ENCODING);
        let reading = collect(&mut open, limits.max_body, is_compressed);
        let body = load::timeout(deadline.saturating_duration_since(Instant::now()), reading).await;
        let body =
            body.unwrap_or_else(|| Err(format!("it did not end within {:?}", limits.timeout)));
        if body.is_ok() {
            open.give_back(dialer);
        } else {
            drop(open);
        }
        let decode = || body.and_then(|body| decoder::whole(&headers, body, limits.max_body));
        let mut body = if is_compressed { heavy(decode).await } else { decode() };
        if let Err(shortage) = Part::Reply.hold_parsed(body.as_deref().unwrap_or_default()).await {
            body = Err(shortage.message);
        }
        Reply { status, headers, body }
    }
}

async fn collect(body: &mut OpenBody, max: usize, is_compressed: bool) -> Result<Vec<u8>, String> {
    let announced = body.frames.size_hint().exact().filter(|_| !is_compressed);
    let (mut bytes, mut has_room) = (Vec::new(), false);
    while let least = bytes.len() as u64 + body.frames.size_hint().lower()
        && least <= max as u64
    {
        // Room for all of it is taken at once, so that no two replies wait for each other's.
        if !has_room && (least > SMALL as u64 || is_compressed) {
            let most = announced.map_or(max, |_| least as usize);
            Part::Reply.hold(most).await.map_err(|shortage| shortage.message)?;
            bytes.reserve_exact(least as usize - bytes.len());
            has_room = true;
        }
        let Some(frame) = body.frame().await else { return Ok(bytes) };
        let frame = frame.map_err(|_| "the connection closed before its end")?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Err(too_big(max))
}

pub(crate) fn too_big(limit: usize) -> String {
    format!("it is over the limit of {limit} bytes")
}
