//! `/v1/schedules`.

use axum::routing::{get, post};
use axum::{Json, Router};
use effectgate::{Schedule, ScheduleFilter, ScheduleId, SchedulePage, ScheduleRequest};
use http::HeaderMap;

use super::body::JsonBody;
use super::rest::{Answer, Asked, Caller, Id, idempotency_key};

pub(super) fn routes() -> Router {
    Router::new()
        .route("/v1/schedules", post(create).get(list))
        .route("/v1/schedules/{id}", get(show).patch(update))
        .route("/v1/schedules/{id}/pause", post(pause))
        .route("/v1/schedules/{id}/resume", post(resume))
        .route("/v1/schedules/{id}/cancel", post(cancel))
}

async fn create(
    session: Caller,
    headers: HeaderMap,
    JsonBody(mut request): JsonBody<ScheduleRequest>,
) -> Answer<Json<Schedule>> {
    request.idempotency_key = idempotency_key(request.idempotency_key, &headers)?;
    Ok(Json(session.create_schedule(request).await?))
}

async fn list(session: Caller, filter: Asked<ScheduleFilter>) -> Answer<Json<SchedulePage>> {
    Ok(Json(session.schedules(filter?.0).await?))
}

async fn show(session: Caller, Id(id): Id<ScheduleId>) -> Answer<Json<Schedule>> {
    Ok(Json(session.schedule(id).await?))
}

async fn update(
    session: Caller,
    Id(id): Id<ScheduleId>,
    JsonBody(changes): JsonBody<ScheduleRequest>,
) -> Answer<Json<Schedule>> {
    Ok(Json(session.update_schedule(id, changes).await?))
}

async fn pause(session: Caller, Id(id): Id<ScheduleId>) -> Answer<Json<Schedule>> {
    Ok(Json(session.pause_schedule(id).await?))
}

async fn resume(session: Caller, Id(id): Id<ScheduleId>) -> Answer<Json<Schedule>> {
    Ok(Json(session.resume_schedule(id).await?))
}

async fn cancel(session: Caller, Id(id): Id<ScheduleId>) -> Answer<Json<Schedule>> {
    Ok(Json(session.cancel_schedule(id).await?))
}
