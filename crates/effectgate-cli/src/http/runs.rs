//! `/v1/runs`.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use effectgate::{Run, RunBudget, RunFilter, RunId, RunPage, RunRequest, Timeline};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::body::JsonBody;
use super::rest::{Answer, Asked, Caller, Id, Reason, Seconds, Wait, idempotency_key};

pub(super) fn routes() -> Router {
    Router::new()
        .route("/v1/runs", post(start).get(list))
        .route("/v1/runs/{id}", get(show))
        .route("/v1/runs/{id}/timeline", get(timeline))
        .route("/v1/runs/{id}/artifacts/{name}", get(artifact))
        .route("/v1/runs/{id}/cancel", post(cancel))
}

/// A run: 200 once it is final, and 202 until then.
struct Shown(Run);

impl IntoResponse for Shown {
    fn into_response(self) -> Response {
        let status = if self.0.state.is_final() { StatusCode::OK } else { StatusCode::ACCEPTED };
        (status, Json(self.0)).into_response()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRun {
    agent: String,
    goal: String,
    input: Option<Value>,
    idempotency_key: Option<String>,
    deadline: Option<Seconds>,
    budget: Option<RunBudget>,
    wait: Option<Seconds>,
}

async fn start(
    session: Caller,
    headers: HeaderMap,
    JsonBody(body): JsonBody<NewRun>,
) -> Answer<Shown> {
    let mut request = RunRequest::new(body.agent, body.goal);
    request.input = body.input.unwrap_or(request.input);
    request.idempotency_key = idempotency_key(body.idempotency_key, &headers)?;
    request.deadline = body.deadline.map(|deadline| deadline.0);
    request.budget = body.budget.unwrap_or_default();
    request.wait = body.wait.unwrap_or_default().0;
    Ok(Shown(session.start_run(request).await?))
}

async fn list(session: Caller, filter: Asked<RunFilter>) -> Answer<Json<RunPage>> {
    Ok(Json(session.runs(filter?.0).await?))
}

async fn show(session: Caller, Id(id): Id<RunId>, query: Asked<Wait>) -> Answer<Shown> {
    Ok(Shown(session.run(id, query?.wait.0).await?))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Since {
    after: u64,
    wait: Seconds,
}

async fn timeline(
    session: Caller,
    Id(id): Id<RunId>,
    query: Asked<Since>,
) -> Answer<Json<Timeline>> {
    let Query(Since { after, wait }) = query?;
    Ok(Json(session.timeline(id, after, wait.0).await?))
}

/// The stored bytes as they are, since those are what the checksum covers.
async fn artifact(
    session: Caller,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Answer<impl IntoResponse> {
    let Path((id, name)) = path?;
    Ok(([(CONTENT_TYPE, "application/json")], session.artifact(id.parse()?, &name).await?))
}

async fn cancel(
    session: Caller,
    Id(id): Id<RunId>,
    JsonBody(body): JsonBody<Reason>,
) -> Answer<Shown> {
    Ok(Shown(session.cancel_run(id, body.reason.as_deref()).await?))
}
