//! `/v1/pins`.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::rest::{Answer, Caller};

pub(super) fn routes() -> Router {
    Router::new().route("/v1/pins", get(changes)).route("/v1/pins/{tool}/accept", post(accept))
}

async fn changes(session: Caller) -> Answer<Json<Value>> {
    Ok(Json(json!({"changes": session.tool_changes().await?})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Acceptance {
    digest: String,
    tenant: Option<String>,
}

async fn accept(
    session: Caller,
    tool: Result<Path<String>, PathRejection>,
    JsonBody(Acceptance { digest, tenant }): JsonBody<Acceptance>,
) -> Answer<Json<Value>> {
    let Path(tool) = tool?;
    session.accept_tool_change(tenant.as_deref(), &tool, &digest).await?;
    Ok(Json(json!({"tool": tool, "accepted": true})))
}
