//! Reading a request's body within bounds, and finishing an answer's.

use std::borrow::Cow;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::response::Response;
use effectgate::internal::json::{self, JsonError, MAX_BYTES, long};
use effectgate::internal::load::{Part, SMALL, heavy};
use effectgate::internal::text::clip;
use effectgate::internal::{error, with_hint};
use effectgate::{Code, Error, Session};
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, EXPECT};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::Refusal;
use crate::named_tools::require_named_tools;

const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// For how long the rest of a refused body is read and thrown away. Closing on a client that is
/// still writing resets the connection, and it would never see why.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// How many times as long both may take where a body may be larger than any call, as a push may.
const UPLOAD_FACTOR: u32 = 10;

/// The whole body. One that is too large, or has no room, is refused as soon as that is known, and never held.
pub(crate) async fn read_body(headers: &HeaderMap, body: Body) -> Result<Vec<u8>, Error> {
    read_up_to(MAX_BYTES, headers, body).await
}

/// [`read_body`], for a caller who has no token, and so no share of the bytes in flight.
pub(super) async fn read_small_body(headers: &HeaderMap, body: Body) -> Result<Vec<u8>, Error> {
    read_up_to(SMALL, headers, body).await
}

/// [`read_body`], with another `limit`.
pub(super) async fn read_up_to(
    limit: usize,
    headers: &HeaderMap,
    mut body: Body,
) -> Result<Vec<u8>, Error> {
    let patience = if limit > MAX_BYTES { UPLOAD_FACTOR } else { 1 };
    let (to_read, to_discard) = (READ_TIMEOUT * patience, DISCARD_TIMEOUT * patience);
    let stalled =
        |_| error(Code::BadRequest, format!("the body did not arrive within {to_read:?}"));
    let read = timeout(to_read, collect(&mut body, limit)).await.map_err(stalled)?;
    // A client that awaits our word is not writing.
    if read.is_err() && !headers.contains_key(EXPECT) {
        let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(timeout(to_discard, discard));
    }
    read
}

async fn collect(body: &mut Body, limit: usize) -> Result<Vec<u8>, Error> {
    let announced = body.size_hint().exact();
    let (mut bytes, mut room) = (Vec::new(), SMALL);
    while let least = (bytes.len() as u64).saturating_add(body.size_hint().lower())
        && least <= limit as u64
    {
        if least as usize > room {
            room = take_room(room, announced.is_some(), least as usize, limit).await?;
            bytes.reserve_exact(least as usize - bytes.len());
        }
        let Some(frame) = body.frame().await else { return Ok(bytes) };
        let frame = frame.map_err(|_| error(Code::BadRequest, "the body was cut off"))?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Err(error(
        Code::TooLarge,
        format!("the request is over the limit of {} MiB", limit.max(MAX_BYTES) >> 20),
    ))
}

/// Takes more `room` for a body of at `least` so many bytes, and gives how much it then has. `is_all` if no more will come.
async fn take_room(room: usize, is_all: bool, least: usize, limit: usize) -> Result<usize, Error> {
    // Room for a whole call is taken at once, so that no call is refused near its end.
    let wanted = if is_all { least } else { least.max(MAX_BYTES).max(2 * room).min(limit) };
    if room == SMALL {
        Part::Request.admit(wanted.min(MAX_BYTES))?;
    }
    // A push may be over its agent's whole share, which only a wait can overdraw.
    if wanted > MAX_BYTES {
        Part::Request.hold(wanted).await?;
    }
    Ok(wanted)
}

/// A JSON object of the shape `T`. No body at all is an empty object.
pub(super) struct JsonBody<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        Ok(Self(parse_object(read_body(&head.headers, body).await?).await?))
    }
}

/// A [`JsonBody`] that is a call or a plan. A large one has its tools resolved before it is parsed.
pub(super) struct CallBody<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for CallBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        let bytes = read_body(&head.headers, body).await?;
        if let Some(session) = head.extensions.get::<Session>().filter(|_| bytes.len() > SMALL) {
            Box::pin(require_named_tools(session, &bytes)).await?;
        }
        Ok(Self(parse_object(bytes).await?))
    }
}

async fn parse_object<T: DeserializeOwned>(bytes: Vec<u8>) -> Result<T, Error> {
    Part::Request.hold_parsed(&bytes).await?;
    heavy(move || match &*bytes {
        [] => read_object(Map::new().into()),
        text => read_object(json::parse(text).map_err(refusal)?),
    })
    .await
}

pub(super) fn read_object<T: DeserializeOwned>(value: Value) -> Result<T, Error> {
    let misshapen = |why: &str| {
        with_hint(Code::BadRequest, clip(why, 400), "`/openapi.json` has this route's fields.")
    };
    match value {
        Value::Object(_) => {
            serde_json::from_value(value).map_err(|why| misshapen(&why.to_string()))
        }
        _ => Err(misshapen("the body must be a JSON object")),
    }
}

/// `response`, with each [`long`] number in its JSON written as a number.
pub(super) async fn with_long_numbers(response: Response) -> Response {
    if response.headers().get(CONTENT_TYPE).is_none_or(|it| it != "application/json") {
        return response;
    }
    let (mut head, body) = response.into_parts();
    // A JSON answer is one piece, which is in memory already or is made now.
    let bytes = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
    let Ok(Cow::Owned(restored)) = heavy(|| str::from_utf8(&bytes).map(long::restore)).await else {
        return Response::from_parts(head, bytes.into());
    };
    head.headers.remove(CONTENT_LENGTH);
    Response::from_parts(head, restored.into())
}

fn refusal(why: JsonError) -> Error {
    why.within("arguments")
        .unwrap_or_else(|| error(Code::BadRequest, format!("the body is refused: {why}")))
}
