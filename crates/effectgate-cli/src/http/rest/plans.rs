//! `/v1/plans`.

use axum::Json;
use effectgate::{Plan, PlanFilter, PlanId, PlanPage};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::Api;
use super::parts::{
    ApiResult, CallBody, Caller, Headers, Id, JsonBody, Query, Reason, Wait, WithStatus,
};
use crate::plan::NewPlan;

type Response = ApiResult<WithStatus<Plan>>;

pub(super) fn routes(api: Api) -> Api {
    api.post("/v1/plans", "createPlan", "Submit many calls for one approval", submit)
        .get("/v1/plans", "listPlans", "List plans, the newest first", list)
        .get("/v1/plans/{id}", "getPlan", "Get a plan, or wait for it to end", show)
        .post("/v1/plans/{id}/approve", "approvePlan", "Approve a plan", approve)
        .post("/v1/plans/{id}/reject", "rejectPlan", "Reject a plan", reject)
        .post("/v1/plans/{id}/cancel", "cancelPlan", "Withdraw a plan's unsent calls", cancel)
}

async fn submit(session: Caller, headers: Headers, CallBody(body): CallBody<NewPlan>) -> Response {
    let mut request = body.into_request()?;
    request.idempotency_key = headers.key(request.idempotency_key)?;
    Ok(WithStatus(headers.parent.adopt(session.submit_plan(request)).await?))
}

async fn list(session: Caller, Query(filter): Query<PlanFilter>) -> ApiResult<Json<PlanPage>> {
    Ok(Json(session.plans(filter).await?))
}

async fn show(session: Caller, Id(id): Id<PlanId>, Query(query): Query<Wait>) -> Response {
    Ok(WithStatus(session.plan(id, query.wait.0).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// The `approval.digest` that the person was shown. A missing digest counts as a wrong one.
    #[serde(default)]
    #[schemars(!default)]
    digest: String,
    /// The reason, for the agent and the audit log.
    reason: Option<String>,
}

async fn approve(
    session: Caller,
    Id(id): Id<PlanId>,
    JsonBody(body): JsonBody<Approval>,
) -> Response {
    Ok(WithStatus(session.approve_plan(id, &body.digest, body.reason.as_deref()).await?))
}

async fn reject(session: Caller, Id(id): Id<PlanId>, JsonBody(body): JsonBody<Reason>) -> Response {
    Ok(WithStatus(session.reject_plan(id, body.reason.as_deref()).await?))
}

async fn cancel(session: Caller, Id(id): Id<PlanId>, JsonBody(body): JsonBody<Reason>) -> Response {
    Ok(WithStatus(session.cancel_plan(id, body.reason.as_deref()).await?))
}
