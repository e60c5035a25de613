//! `/v1/tools`.

use axum::Json;
use effectgate::{Hit, SkippedOperation, ToolDetail, ToolSummary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::Api;
use super::parts::{ApiResult, Caller, Path, Query};

const DEFAULT_HITS: usize = 10;
const DEFAULT_TOOLS: usize = 100;
const MAX_TOOLS: usize = 1000;

pub(super) fn routes(api: Api) -> Api {
    let api = api.get("/v1/tools", "listTools", "List or search the tools", tools);
    api.get("/v1/tools/{*name}", "getTool", "Get a tool's arguments and an example", tool)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ToolQuery {
    /// Words to search for.
    q: Option<String>,
    /// The most tools to return: 100 by default and 1,000 at most, or with `q` 10 by default and 100 at most.
    limit: Option<usize>,
    /// The `next_cursor` of the previous page.
    cursor: Option<String>,
}

/// One page of an agent's tools.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ToolPage {
    /// The tools.
    pub(crate) tools: Vec<ToolSummary>,
    /// The cursor of the next page, or null on the last page.
    pub(crate) next_cursor: Option<String>,
    /// The operations that did not become tools. Only the last page has them.
    pub(crate) skipped: Vec<SkippedOperation>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Tools {
    Listed(ToolPage),
    /// The best hits of a search, which has one page.
    Found {
        tools: Vec<Hit>,
        next_cursor: (),
    },
}

async fn tools(session: Caller, Query(query): Query<ToolQuery>) -> ApiResult<Json<Tools>> {
    let ToolQuery { q, limit, cursor } = query;
    if let Some(words) = q.filter(|words| !words.trim().is_empty()) {
        let tools = session.search(&words, limit.unwrap_or(DEFAULT_HITS)).await?;
        return Ok(Json(Tools::Found { tools, next_cursor: () }));
    }
    let limit = limit.unwrap_or(DEFAULT_TOOLS).clamp(1, MAX_TOOLS);
    let mut rest =
        session.tools().await?.into_iter().filter(|tool| Some(&tool.name) > cursor.as_ref());
    let tools: Vec<_> = rest.by_ref().take(limit).collect();
    let next_cursor = rest.next().and(tools.last()).map(|last| last.name.clone());
    let skipped = if next_cursor.is_none() { session.skipped().await? } else { Vec::new() };
    Ok(Json(Tools::Listed(ToolPage { tools, next_cursor, skipped })))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Opened {
    /// One part of the arguments to show in full, such as `body.items`.
    part: Option<String>,
}

async fn tool(
    session: Caller,
    Path(name): Path,
    Query(query): Query<Opened>,
) -> ApiResult<Json<ToolDetail>> {
    Ok(Json(session.describe(&name, query.part.as_deref()).await?))
}
