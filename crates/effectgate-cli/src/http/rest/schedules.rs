//! `/v1/schedules`.

use axum::Json;
use effectgate::{Schedule, ScheduleFilter, ScheduleId, SchedulePage, ScheduleRequest};

use super::api::Api;
use super::parts::{ApiResult, Caller, Headers, Id, JsonBody, Query};

pub(super) fn routes(api: Api) -> Api {
    api.post("/v1/schedules", "createSchedule", "Schedule a run or a call", create)
        .get("/v1/schedules", "listSchedules", "List schedules, the newest first", list)
        .get("/v1/schedules/{id}", "getSchedule", "Get a schedule", show)
        .patch("/v1/schedules/{id}", "updateSchedule", "Change a schedule", update)
        .post("/v1/schedules/{id}/pause", "pauseSchedule", "Pause a schedule", pause)
        .post("/v1/schedules/{id}/resume", "resumeSchedule", "Resume a schedule", resume)
        .post("/v1/schedules/{id}/cancel", "cancelSchedule", "End a schedule for good", cancel)
}

async fn create(
    session: Caller,
    headers: Headers,
    JsonBody(mut request): JsonBody<ScheduleRequest>,
) -> ApiResult<Json<Schedule>> {
    request.idempotency_key = headers.key(request.idempotency_key)?;
    Ok(Json(session.create_schedule(request).await?))
}

async fn list(
    session: Caller,
    Query(filter): Query<ScheduleFilter>,
) -> ApiResult<Json<SchedulePage>> {
    Ok(Json(session.schedules(filter).await?))
}

async fn show(session: Caller, Id(id): Id<ScheduleId>) -> ApiResult<Json<Schedule>> {
    Ok(Json(session.schedule(id).await?))
}

async fn update(
    session: Caller,
    Id(id): Id<ScheduleId>,
    JsonBody(changes): JsonBody<ScheduleRequest>,
) -> ApiResult<Json<Schedule>> {
    Ok(Json(session.update_schedule(id, changes).await?))
}

async fn pause(session: Caller, Id(id): Id<ScheduleId>) -> ApiResult<Json<Schedule>> {
    Ok(Json(session.pause_schedule(id).await?))
}

async fn resume(session: Caller, Id(id): Id<ScheduleId>) -> ApiResult<Json<Schedule>> {
    Ok(Json(session.resume_schedule(id).await?))
}

async fn cancel(session: Caller, Id(id): Id<ScheduleId>) -> ApiResult<Json<Schedule>> {
    Ok(Json(session.cancel_schedule(id).await?))
}
