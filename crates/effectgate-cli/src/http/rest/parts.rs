//! What handlers take and give. Each refuses in the gate's own shape, and says what it adds to the description.

use std::str::FromStr;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{self, FromRequestParts};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use effectgate::internal::error;
use effectgate::internal::load::{heavy, is_large};
use effectgate::internal::text::clip;
use effectgate::{Call, CallId, Code, Error, Plan, Run, Session};
use futures_util::stream::once;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::{Operation, Part};
use crate::http::Refusal;
pub(super) use crate::http::body::{CallBody, JsonBody};
pub(super) use crate::http::refusal::ApiResult;
use crate::telemetry::Parent;

pub(super) type Caller = Extension<Session>;

impl Part for Caller {
    fn describe(_: &mut Operation<'_>) {}
}

/// The names in the path.
pub(super) struct Path<T = String>(pub(super) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|_| error(Code::NotFound, "the path is not UTF-8"))?.0))
    }
}

impl<T> Part for Path<T> {
    fn describe(_: &mut Operation<'_>) {}
}

/// The call, or whatever else, that the path names.
pub(super) struct Id<T = CallId>(pub(super) T);

impl<S: Send + Sync, T: FromStr<Err = Error>> FromRequestParts<S> for Id<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        Ok(Self(Path::<String>::from_request_parts(parts, state).await?.0.parse()?))
    }
}

impl<T: JsonSchema> Part for Id<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_id::<T>();
    }
}

/// The query.
pub(super) struct Query<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|why| error(Code::BadRequest, clip(&why.body_text(), 400)))?.0))
    }
}

impl<T: JsonSchema> Part for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_query::<T>();
    }
}

/// What the headers say of a request that makes something.
pub(super) struct Headers {
    key: Option<String>,
    pub(super) parent: Parent,
}

impl Headers {
    /// The key from the body's field, or from the header.
    pub(super) fn key(&self, field: Option<String>) -> Result<Option<String>, Error> {
        if field.is_some() && self.key.is_some() && field != self.key {
            let message = "`idempotency_key` and the Idempotency-Key header differ";
            return Err(error(Code::BadRequest, message));
        }
        Ok(field.or_else(|| self.key.clone()))
    }
}

impl<S: Sync> FromRequestParts<S> for Headers {
    type Rejection = Refusal;

    async fn from_request_parts(Parts { headers, .. }: &mut Parts, _: &S) -> ApiResult<Self> {
        let header = headers.get("idempotency-key");
        let key = header.map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
        Ok(Self { key, parent: Parent::in_headers(headers) })
    }
}

impl Part for Headers {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_header("Idempotency-Key", "In place of the body's `idempotency_key`");
    }
}

impl<T: JsonSchema> Part for JsonBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_body::<T>();
    }
}

impl<T: JsonSchema> Part for CallBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.takes_body::<T>();
    }
}

impl<T: Part> Part for ApiResult<T> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives::<T>(StatusCode::OK, "Success");
    }
}

/// [`Json`] that may hold arguments or a result, so that writing it may be heavy work.
pub(super) struct LargeJson<T>(pub(super) T);

impl<T: Serialize + Send + 'static> IntoResponse for LargeJson<T> {
    fn into_response(self) -> Response {
        if !is_large() {
            return Json(self.0).into_response();
        }
        let text = once(heavy(move || serde_json::to_vec(&self.0)));
        ([(CONTENT_TYPE, "application/json")], Body::from_stream(text)).into_response()
    }
}

impl<T: JsonSchema> Part for LargeJson<T> {
    fn describe(operation: &mut Operation<'_>) {
        Json::<T>::describe(operation);
    }
}

/// A call, a plan or a run: 200 once it is final, and 202 until then.
pub(super) struct WithStatus<T>(pub(super) T);

pub(super) trait HasState: Serialize + JsonSchema + Send + 'static {
    fn is_final(&self) -> bool;
}

macro_rules! ends_with_its_state {
    ($($name:ty),+) => {$(
        impl HasState for $name {
            fn is_final(&self) -> bool {
                self.state.is_final()
            }
        }
    )+};
}

ends_with_its_state!(Call, Plan, Run);

impl<T: HasState> IntoResponse for WithStatus<T> {
    fn into_response(self) -> Response {
        let status = if self.0.is_final() { StatusCode::OK } else { StatusCode::ACCEPTED };
        (status, LargeJson(self.0)).into_response()
    }
}

impl<T: HasState> Part for WithStatus<T> {
    fn describe(operation: &mut Operation<'_>) {
        let ended = "The call, plan or run has ended. Read `state` to see whether it succeeded";
        operation.gives::<T>(StatusCode::OK, ended);
        operation.gives::<T>(StatusCode::ACCEPTED, "The call, plan or run has not ended yet");
    }
}

/// A number of seconds, or text such as `10m`.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["number", "string"], "minimum" = 0))]
pub(crate) struct Seconds(pub(crate) Duration);

impl TryFrom<Value> for Seconds {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        crate::cli::duration(&text)
            .map(Self)
            .map_err(|_| "a duration is a number of seconds from 0, or text such as `10m`")
    }
}

/// A query that says only how long to wait.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// How many seconds to wait for the plan or run to end.
    #[serde(default)]
    pub(super) wait: Seconds,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reason {
    /// The reason, for the agent and the audit log.
    pub(super) reason: Option<String>,
}
