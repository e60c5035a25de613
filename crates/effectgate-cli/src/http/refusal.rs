//! Refusals as HTTP responses.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::response::{IntoResponse, Response};
use effectgate::{Code, Error};
use effectgate_core::error::error;
use effectgate_core::text::clip;
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde_json::json;

/// `{"error": {...}}`, under the status of its code. Layers find the code among the extensions.
pub(crate) struct Refusal(pub(crate) Error);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status = status(error.code);
        let mut response = (status, Json(json!({"error": error}))).into_response();
        response.extensions_mut().insert(error.code);
        let headers = response.headers_mut();
        headers.extend(error.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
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
        Code::NotConfirmed => StatusCode::FAILED_DEPENDENCY,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self(error(Code::BadRequest, clip(&rejection.body_text(), 400)))
    }
}

impl From<PathRejection> for Refusal {
    fn from(_: PathRejection) -> Self {
        Self(error(Code::NotFound, "the path is not UTF-8"))
    }
}
