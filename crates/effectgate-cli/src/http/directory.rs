//! `/v1/tenants` and `/v1/tokens`.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::routing::{get, post};
use axum::{Json, Router};
use effectgate::{NewToken, Role, Token, TokenRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::rest::{Answer, Caller, Seconds};

type TokenId = Result<Path<String>, PathRejection>;

pub(super) fn routes() -> Router {
    Router::new()
        .route("/v1/tenants", get(tenants).post(add_tenant))
        .route("/v1/tokens", get(tokens).post(create_token))
        .route("/v1/tokens/{id}/expire", post(expire_token))
        .route("/v1/tokens/{id}/revoke", post(revoke_token))
}

async fn tenants(session: Caller) -> Answer<Json<Value>> {
    let tenants: Vec<_> =
        session.tenants().await?.into_iter().map(|name| json!({"name": name})).collect();
    Ok(Json(json!({"tenants": tenants})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tenant {
    name: String,
}

async fn add_tenant(
    session: Caller,
    JsonBody(Tenant { name }): JsonBody<Tenant>,
) -> Answer<Json<Value>> {
    session.add_tenant(&name).await?;
    Ok(Json(json!({"name": name})))
}

async fn tokens(session: Caller) -> Answer<Json<Value>> {
    Ok(Json(json!({"tokens": session.tokens().await?})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    role: Role,
    name: String,
    tenant: Option<String>,
    ttl: Option<Seconds>,
}

async fn create_token(
    session: Caller,
    JsonBody(wanted): JsonBody<Wanted>,
) -> Answer<Json<NewToken>> {
    let mut request = TokenRequest::new(wanted.role, wanted.name);
    (request.tenant, request.ttl) = (wanted.tenant, wanted.ttl.map(|ttl| ttl.0));
    Ok(Json(session.create_token(request).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expiry {
    #[serde(default)]
    after: Seconds,
}

async fn expire_token(
    session: Caller,
    id: TokenId,
    JsonBody(expiry): JsonBody<Expiry>,
) -> Answer<Json<Token>> {
    Ok(Json(session.expire_token(&id?, expiry.after.0).await?))
}

async fn revoke_token(session: Caller, id: TokenId) -> Answer<Json<Token>> {
    Ok(Json(session.revoke_token(&id?).await?))
}
