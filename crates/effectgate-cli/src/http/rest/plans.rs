//! `/v1/plans`.

use axum::Json;
use effectgate::{Plan, PlanFilter, PlanId, PlanPage};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::Api;
use super::parts::{
    ApiResult, CallBody, CallHeaders, Caller, Id, JsonBody, QueryParams, Reason, Wait, WithStatus,
};
use crate::plan::NewPlan;

pub(super) fn routes(api: Api) -> Api {
    api.post("/v1/plans", "createPlan", "Submit many calls for one approval", submit)
        .get("/v1/plans", "listPlans", "List plans, the newest first", list)
        .get("/v1/plans/{id}", "getPlan", "Get a plan, or wait for it to end", show)
        .post("/v1/plans/{id}/approve", "approvePlan", "Approve a plan", approve)
        .post("/v1/plans/{id}/reject", "rejectPlan", "Reject a plan", reject)
        .post("/v1/plans/{id}/cancel", "cancelPlan", "Withdraw a plan's unsent calls", cancel)
}

async fn submit(
    session: Caller,
    headers: CallHeaders,
    CallBody(body): CallBody<NewPlan>,
) -> ApiResult<WithStatus<Plan>> {
    let mut request = body.into_request()?;
    request.idempotency_key = headers.key(request.idempotency_key)?;
    Ok(WithStatus(headers.parent.adopt(session.submit_plan(request)).await?))
}

async fn list(
    session: Caller,
    QueryParams(filter): QueryParams<PlanFilter>,
) -> ApiResult<Json<PlanPage>> {
    Ok(Json(session.plans(filter).await?))
}

async fn show(
    session: Caller,
    Id(id): Id<PlanId>,
    QueryParams(query): QueryParams<Wait>,
) -> ApiResult<WithStatus<Plan>> {
    Ok(WithStatus(session.plan(id, query.wait.0).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// That of the approval which the person was shown. Leaving it out is the same as giving a wrong one.
    #[serde(default)]
    #[schemars(!default)]
    digest: String,
    reason: Option<String>,
}

async fn approve(
    session: Caller,
    Id(id): Id<PlanId>,
    JsonBody(body): JsonBody<Approval>,
) -> ApiResult<WithStatus<Plan>> {
    Ok(WithStatus(session.approve_plan(id, &body.digest, body.reason.as_deref()).await?))
}

async fn reject(
    session: Caller,
    Id(id): Id<PlanId>,
    JsonBody(body): JsonBody<Reason>,
) -> ApiResult<WithStatus<Plan>> {
    Ok(WithStatus(session.reject_plan(id, body.reason.as_deref()).await?))
}

async fn cancel(
    session: Caller,
    Id(id): Id<PlanId>,
    JsonBody(body): JsonBody<Reason>,
) -> ApiResult<WithStatus<Plan>> {
    Ok(WithStatus(session.cancel_plan(id, body.reason.as_deref()).await?))
}
