//! The routes for those who oversee: the inbox, history, budgets, the audit log and links into the console.

use axum::Json;
use effectgate::Code;
use effectgate::internal::{
    AuditPage, Balance, History, Inbox, Me, Outcomes, Overview, Verification, error,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::Api;
use super::parts::{ApiResult, Caller, Id, Query};

pub(super) fn routes(api: Api) -> Api {
    let history_summary = "Get a call's audit entries, and similar calls";
    api.get("/v1/me", "getMe", "See who you are, and whom you oversee", me)
        .get("/v1/inbox", "getInbox", "List all that waits for a person", inbox)
        .get("/v1/calls/{id}/history", "getCallHistory", history_summary, history)
        .get("/v1/outcomes", "listOutcomes", "Count calls by hour and outcome", outcomes)
        .get("/v1/budgets", "listBudgets", "List budgets, and what is left", budgets)
        .get("/v1/audit", "listAuditEntries", "Read the audit log, the oldest first", audit)
        .get("/v1/audit/verify", "verifyAuditLog", "Check the audit log's chain", verify)
        .post("/v1/login", "createLoginLink", "Make a one-time link into the console", login)
}

async fn me(session: Caller) -> ApiResult<Json<Me>> {
    Ok(Json(Overview::new(session.0)?.me().await?))
}

async fn inbox(session: Caller) -> ApiResult<Json<Inbox>> {
    Ok(Json(Overview::new(session.0)?.inbox().await?))
}

async fn history(session: Caller, Id(id): Id) -> ApiResult<Json<History>> {
    Ok(Json(Overview::history(&session, id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Span {
    /// How many hours to go back: 24 by default, and 2,160 at most.
    hours: Option<u32>,
    /// Only this tenant's calls.
    tenant: Option<String>,
    /// Only this agent's calls.
    agent: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct OutcomesByHour {
    /// One count for each hour and state.
    hours: Vec<Outcomes>,
}

async fn outcomes(session: Caller, Query(span): Query<Span>) -> ApiResult<Json<OutcomesByHour>> {
    let Span { hours, tenant, agent } = span;
    let hours = Overview::new(session.0)?.outcomes(hours.unwrap_or(24), tenant, agent).await?;
    Ok(Json(OutcomesByHour { hours }))
}

#[derive(Serialize, JsonSchema)]
struct Budgets {
    /// One entry for each rule with a budget, and each tenant.
    budgets: Vec<Balance>,
}

async fn budgets(session: Caller) -> ApiResult<Json<Budgets>> {
    Ok(Json(Budgets { budgets: Overview::new(session.0)?.budgets().await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct After {
    /// The position after which to continue.
    cursor: Option<String>,
}

async fn audit(session: Caller, Query(query): Query<After>) -> ApiResult<Json<AuditPage>> {
    Ok(Json(Overview::new(session.0)?.audit(query.cursor).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Earlier {
    /// A head from an earlier check. The log must be unchanged up to that head.
    head: Option<String>,
}

async fn verify(session: Caller, Query(query): Query<Earlier>) -> ApiResult<Json<Verification>> {
    let head = query.head.map(|head| head.parse()).transpose();
    let head = head.map_err(|why| error(Code::BadRequest, why))?;
    Ok(Json(Overview::new(session.0)?.verify(head).await?))
}

#[derive(Serialize, JsonSchema)]
struct LoginLink {
    /// A link into the console, which works once.
    url: String,
}

async fn login(session: Caller) -> ApiResult<Json<LoginLink>> {
    Ok(Json(LoginLink { url: Overview::new(session.0)?.link().await? }))
}
