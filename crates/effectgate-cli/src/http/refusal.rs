//! Refusals as HTTP responses.

use axum::Json;
use axum::response::{IntoResponse, Response};
use effectgate::{Code, Error};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) type ApiResult<T> = Result<T, Refusal>;

/// `{"error": {...}}`, under the status of its code. Layers find the code among the extensions.
pub(crate) struct Refusal(pub(crate) Error);

/// A request that was refused, and made nothing.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Refusal")]
pub(crate) struct Refused {
    pub(crate) error: Error,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(error @ Error { code, retry_after, .. }) = self;
        let status = status(code);
        let mut response = (status, Json(Refused { error })).into_response();
        response.extensions_mut().insert(code);
        let headers = response.headers_mut();
        headers.extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

fn status(code: Code) -> StatusCode {
    match code {
        Code::BadRequest => StatusCode::BAD_REQUEST,
        Code::Unauthenticated | Code::WindowClosed => StatusCode::UNAUTHORIZED,
        Code::Denied
        | Code::InsufficientScope
        | Code::LevelExceeded
        | Code::AlwaysAsks
        | Code::NeedsInteraction
        | Code::UnattendedForbidden
        | Code::LevelUnknown
        | Code::RunBlocked => StatusCode::FORBIDDEN,
        Code::UnknownTool | Code::NotFound => StatusCode::NOT_FOUND,
        Code::IdempotencyConflict
        | Code::PossibleDuplicate
        | Code::InvalidApproval
        | Code::AlreadyDecided
        | Code::OutOfTurn => StatusCode::CONFLICT,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::InvalidArguments => StatusCode::UNPROCESSABLE_ENTITY,
        Code::RateLimited | Code::BudgetExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Pending => StatusCode::PRECONDITION_REQUIRED,
        Code::NotConfirmed => StatusCode::FAILED_DEPENDENCY,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}
