//! `/v1/grants`, and the grant in an approval.

use axum::Json;
use effectgate::{Grant, GrantFilter, GrantId, GrantPage, GrantRequest};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::Api;
use super::parts::{ApiResult, Caller, Id, Query, Seconds};

pub(super) fn routes(api: Api) -> Api {
    let api = api.get("/v1/grants", "listGrants", "List grants, the newest first", list);
    api.post("/v1/grants/{id}/revoke", "revokeGrant", "Revoke a grant", revoke)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewGrant {
    /// How many further calls the grant covers: 100 by default, and 10,000 at most.
    uses: Option<u32>,
    /// How long the grant lasts, in seconds or as text such as `8h`: one hour by default, and 30 days at most.
    ttl: Option<Seconds>,
    /// A CEL condition over `args` that a covered call must meet.
    when: Option<String>,
    /// Covers calls to any tool, by raising the agent to this call's level.
    #[serde(default)]
    raise: bool,
}

impl From<NewGrant> for GrantRequest {
    fn from(NewGrant { uses, ttl, when, raise }: NewGrant) -> Self {
        let mut request = Self::default();
        (request.uses, request.ttl) =
            (uses.unwrap_or(request.uses), ttl.map_or(request.ttl, |ttl| ttl.0));
        (request.when, request.raise) = (when, raise);
        request
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// `active`, the default, or `all` to include grants that have ended.
    #[serde(default)]
    state: Which,
    /// Only this agent's grants.
    agent: Option<String>,
    /// The `next_cursor` of the previous page. A page has 100 grants.
    cursor: Option<String>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Which {
    #[default]
    Active,
    All,
}

async fn list(session: Caller, Query(query): Query<Listing>) -> ApiResult<Json<GrantPage>> {
    let (Listing { state, agent, cursor }, mut filter) = (query, GrantFilter::default());
    (filter.all, filter.agent, filter.cursor) = (state == Which::All, agent, cursor);
    Ok(Json(session.grants(filter).await?))
}

async fn revoke(session: Caller, Id(id): Id<GrantId>) -> ApiResult<Json<Grant>> {
    Ok(Json(session.revoke_grant(id).await?))
}
