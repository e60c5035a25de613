//! The routes for those who oversee: the inbox, history, budgets, the audit log and links into the console.

use std::collections::BTreeMap;

use axum::extract::Query;
use axum::routing::{get, post};
use axum::{Json, Router};
use effectgate::Code;
use effectgate::unstable::{AuditPage, Desk, History, Inbox, Verification};
use effectgate_core::error::error;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rest::{Answer, Asked, Caller, Id};

pub(super) fn routes() -> Router {
    Router::new()
        .route("/v1/me", get(me))
        .route("/v1/inbox", get(inbox))
        .route("/v1/calls/{id}/history", get(history))
        .route("/v1/outcomes", get(outcomes))
        .route("/v1/budgets", get(budgets))
        .route("/v1/audit", get(audit))
        .route("/v1/audit/verify", get(verify))
        .route("/v1/login", post(login))
}

async fn me(session: Caller) -> Answer<Json<Value>> {
    Ok(Json(Desk::new(session.0)?.me().await?))
}

async fn inbox(session: Caller) -> Answer<Json<Inbox>> {
    Ok(Json(Desk::new(session.0)?.inbox().await?))
}

async fn history(session: Caller, Id(id): Id) -> Answer<Json<History>> {
    Ok(Json(Desk::history(&session, id).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Span {
    hours: Option<u32>,
    tenant: Option<String>,
    agent: Option<String>,
}

async fn outcomes(session: Caller, query: Asked<Span>) -> Answer<Json<impl Serialize>> {
    let Query(Span { hours, tenant, agent }) = query?;
    let outcomes = Desk::new(session.0)?.outcomes(hours.unwrap_or(24), tenant, agent).await?;
    Ok(Json(BTreeMap::from([("hours", outcomes)])))
}

async fn budgets(session: Caller) -> Answer<Json<Value>> {
    Ok(Json(json!({"budgets": Desk::new(session.0)?.budgets().await?})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct After {
    cursor: Option<String>,
}

async fn audit(session: Caller, query: Asked<After>) -> Answer<Json<AuditPage>> {
    Ok(Json(Desk::new(session.0)?.audit(query?.0.cursor).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Earlier {
    head: Option<String>,
}

async fn verify(session: Caller, query: Asked<Earlier>) -> Answer<Json<Verification>> {
    let head = query?
        .0
        .head
        .map(|head| head.parse().map_err(|why| error(Code::BadRequest, why)))
        .transpose()?;
    Ok(Json(Desk::new(session.0)?.verify(head).await?))
}

async fn login(session: Caller) -> Answer<Json<Value>> {
    Ok(Json(json!({"url": Desk::new(session.0)?.link().await?})))
}
