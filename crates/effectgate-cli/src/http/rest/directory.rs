//! `/v1/tenants` and `/v1/tokens`.

use axum::Json;
use effectgate::{NewToken, Role, Token, TokenRequest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::Api;
use super::parts::{ApiResult, Caller, JsonBody, Path, Seconds};

pub(super) fn routes(api: Api) -> Api {
    let confirm = "Confirm that a token's holder is not the admin who made it";
    api.get("/v1/tenants", "listTenants", "List tenants", tenants)
        .post("/v1/tenants", "createTenant", "Add a tenant", add_tenant)
        .get("/v1/tokens", "listTokens", "List issued tokens", tokens)
        .post("/v1/tokens", "createToken", "Issue a token", create_token)
        .post("/v1/tokens/{id}/confirm", "confirmToken", confirm, confirm_token)
        .post("/v1/tokens/{id}/expire", "expireToken", "End a token after a while", expire_token)
        .post("/v1/tokens/{id}/revoke", "revokeToken", "End a token now", revoke_token)
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Tenant {
    /// The tenant's name, in lower case.
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct Tenants {
    /// The tenants.
    tenants: Vec<Tenant>,
}

async fn tenants(session: Caller) -> ApiResult<Json<Tenants>> {
    let tenants = session.tenants().await?.into_iter().map(|name| Tenant { name }).collect();
    Ok(Json(Tenants { tenants }))
}

async fn add_tenant(session: Caller, JsonBody(new): JsonBody<Tenant>) -> ApiResult<Json<Tenant>> {
    session.add_tenant(&new.name).await?;
    Ok(Json(new))
}

#[derive(Serialize, JsonSchema)]
struct Tokens {
    /// The issued tokens.
    tokens: Vec<Token>,
}

async fn tokens(session: Caller) -> ApiResult<Json<Tokens>> {
    Ok(Json(Tokens { tokens: session.tokens().await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Wanted {
    role: Role,
    /// The holder's name.
    name: String,
    /// The holder's tenant. The default is your own.
    tenant: Option<String>,
    /// For how many seconds the token works. Without `ttl`, the token works until it is revoked.
    ttl: Option<Seconds>,
}

async fn create_token(
    session: Caller,
    JsonBody(body): JsonBody<Wanted>,
) -> ApiResult<Json<NewToken>> {
    let mut request = TokenRequest::new(body.role, body.name);
    (request.tenant, request.ttl) = (body.tenant, body.ttl.map(|ttl| ttl.0));
    Ok(Json(session.create_token(request).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Expiry {
    /// For how many seconds the token goes on working. The default is 0.
    #[serde(default)]
    after: Seconds,
}

async fn expire_token(
    session: Caller,
    Path(id): Path,
    JsonBody(expiry): JsonBody<Expiry>,
) -> ApiResult<Json<Token>> {
    Ok(Json(session.expire_token(&id, expiry.after.0).await?))
}

async fn confirm_token(session: Caller, Path(id): Path) -> ApiResult<Json<Token>> {
    Ok(Json(session.confirm_token(&id).await?))
}

async fn revoke_token(session: Caller, Path(id): Path) -> ApiResult<Json<Token>> {
    Ok(Json(session.revoke_token(&id).await?))
}
