//! The REST API. Every request that gets here carries its caller's [`Session`](effectgate::Session).

mod api;
mod calls;
mod directory;
mod grants;
mod overview;
mod parts;
mod pins;
mod plans;
mod runs;
mod schedules;
mod secrets;
mod tools;

use axum::Router;
use effectgate::Code;
use effectgate::internal::with_hint;
use http::{Method, StatusCode};
use serde_json::Value;

use self::api::Api;
pub(crate) use self::parts::Seconds;
pub(crate) use self::tools::ToolPage;
use super::Refusal;

pub(crate) fn routes() -> Router {
    api().into_router().method_not_allowed_fallback(async |method: Method| {
        let message = format!("this route does not take {method}");
        let wrong = with_hint(Code::BadRequest, message, "See the Allow header.");
        (StatusCode::METHOD_NOT_ALLOWED, Refusal(wrong))
    })
}

/// The OpenAPI description of the REST routes, without a server.
pub(crate) fn description() -> Value {
    api().describe()
}

fn api() -> Api {
    let subjects = [
        calls::routes,
        tools::routes,
        plans::routes,
        grants::routes,
        runs::routes,
        schedules::routes,
        overview::routes,
        directory::routes,
        secrets::routes,
        pins::routes,
    ];
    subjects.into_iter().fold(Api::default(), |api, add_routes| add_routes(api))
}
