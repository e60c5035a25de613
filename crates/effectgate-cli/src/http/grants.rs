//! `/v1/grants`, and the grant in an approval.

use axum::extract::Query;
use axum::routing::{get, post};
use axum::{Json, Router};
use effectgate::{Grant, GrantFilter, GrantId, GrantPage, GrantRequest};
use serde::Deserialize;

use super::rest::{Answer, Asked, Caller, Id, Seconds};

pub(super) fn routes() -> Router {
    Router::new().route("/v1/grants", get(list)).route("/v1/grants/{id}/revoke", post(revoke))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewGrant {
    uses: Option<u32>,
    ttl: Option<Seconds>,
    when: Option<String>,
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    #[serde(default)]
    state: Which,
    agent: Option<String>,
    cursor: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Which {
    #[default]
    Active,
    All,
}

async fn list(session: Caller, query: Asked<Listing>) -> Answer<Json<GrantPage>> {
    let (Query(Listing { state, agent, cursor }), mut filter) = (query?, GrantFilter::default());
    (filter.all, filter.agent, filter.cursor) = (state == Which::All, agent, cursor);
    Ok(Json(session.grants(filter).await?))
}

async fn revoke(session: Caller, Id(id): Id<GrantId>) -> Answer<Json<Grant>> {
    Ok(Json(session.revoke_grant(id).await?))
}
