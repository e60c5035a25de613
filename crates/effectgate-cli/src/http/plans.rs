//! `/v1/plans`.

use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use effectgate::{Code, Plan, PlanFilter, PlanId, PlanPage};
use effectgate_core::error::error;
use http::{HeaderMap, StatusCode};

use super::body::JsonBody;
use super::rest::{Answer, Approval, Asked, Caller, Id, Reason, Wait, idempotency_key};
use crate::plan::NewPlan;

pub(super) fn routes() -> Router {
    Router::new()
        .route("/v1/plans", post(submit).get(list))
        .route("/v1/plans/{id}", get(show))
        .route("/v1/plans/{id}/approve", post(approve))
        .route("/v1/plans/{id}/reject", post(reject))
        .route("/v1/plans/{id}/cancel", post(cancel))
}

/// A plan: 200 once it is final, and 202 until then.
struct Shown(Plan);

impl IntoResponse for Shown {
    fn into_response(self) -> Response {
        let status = if self.0.state.is_final() { StatusCode::OK } else { StatusCode::ACCEPTED };
        (status, Json(self.0)).into_response()
    }
}

async fn submit(
    session: Caller,
    headers: HeaderMap,
    JsonBody(body): JsonBody<NewPlan>,
) -> Answer<Shown> {
    let mut request = body.into_request()?;
    request.idempotency_key = idempotency_key(request.idempotency_key, &headers)?;
    Ok(Shown(session.submit_plan(request).await?))
}

async fn list(session: Caller, filter: Asked<PlanFilter>) -> Answer<Json<PlanPage>> {
    Ok(Json(session.plans(filter?.0).await?))
}

async fn show(session: Caller, Id(id): Id<PlanId>, query: Asked<Wait>) -> Answer<Shown> {
    Ok(Shown(session.plan(id, query?.wait.0).await?))
}

async fn approve(
    session: Caller,
    Id(id): Id<PlanId>,
    JsonBody(body): JsonBody<Approval>,
) -> Answer<Shown> {
    if body.grant.is_some() {
        return Err(error(Code::BadRequest, "a plan's approval cannot leave a grant").into());
    }
    Ok(Shown(session.approve_plan(id, &body.digest, body.reason.as_deref()).await?))
}

async fn reject(
    session: Caller,
    Id(id): Id<PlanId>,
    JsonBody(body): JsonBody<Reason>,
) -> Answer<Shown> {
    Ok(Shown(session.reject_plan(id, body.reason.as_deref()).await?))
}

async fn cancel(
    session: Caller,
    Id(id): Id<PlanId>,
    JsonBody(body): JsonBody<Reason>,
) -> Answer<Shown> {
    Ok(Shown(session.cancel_plan(id, body.reason.as_deref()).await?))
}
