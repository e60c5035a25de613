//! `/v1/pins`.

use axum::Json;
use effectgate::ToolChange;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::Api;
use super::parts::{ApiResult, Caller, JsonBody, Path};

pub(super) fn routes(api: Api) -> Api {
    let summary = "List the tools that MCP servers have changed";
    let api = api.get("/v1/pins", "listToolChanges", summary, changes);
    api.post("/v1/pins/{tool}/accept", "acceptToolChange", "Accept a tool's new definition", accept)
}

#[derive(Serialize, JsonSchema)]
struct ToolChanges {
    /// The withheld tools.
    changes: Vec<ToolChange>,
}

async fn changes(session: Caller) -> ApiResult<Json<ToolChanges>> {
    Ok(Json(ToolChanges { changes: session.tool_changes().await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Acceptance {
    /// The `digest` of the change that the person was shown.
    digest: String,
    /// The tenant, if the tool is withheld in several.
    tenant: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct AcceptedChange {
    /// The tool's name.
    tool: String,
    /// Always true.
    accepted: bool,
}

async fn accept(
    session: Caller,
    Path(tool): Path,
    JsonBody(Acceptance { digest, tenant }): JsonBody<Acceptance>,
) -> ApiResult<Json<AcceptedChange>> {
    session.accept_tool_change(tenant.as_deref(), &tool, &digest).await?;
    Ok(Json(AcceptedChange { tool, accepted: true }))
}
