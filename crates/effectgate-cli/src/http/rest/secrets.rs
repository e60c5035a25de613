//! `/v1/secrets`. No route gives a value back.

use axum::Json;
use effectgate::SecretInfo;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::Api;
use super::parts::{ApiResult, Caller, JsonBody, Path, Query};

pub(super) fn routes(api: Api) -> Api {
    api.get("/v1/secrets", "listSecrets", "List a vault's secrets, without their values", list)
        .post("/v1/secrets", "setSecret", "Put a secret into a vault", set)
        .post("/v1/secrets/{name}/remove", "removeSecret", "Remove a secret", remove)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Whose {
    /// The tenant whose vault to use. The default is your own.
    tenant: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Secrets {
    /// The secrets, without their values.
    secrets: Vec<SecretInfo>,
}

async fn list(session: Caller, Query(whose): Query<Whose>) -> ApiResult<Json<Secrets>> {
    Ok(Json(Secrets { secrets: session.secrets(whose.tenant.as_deref()).await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    /// The name by which `{vault: NAME}` refers to the secret.
    name: String,
    /// The secret itself.
    value: String,
    /// The tenant whose vault to use. The default is your own.
    tenant: Option<String>,
}

async fn set(session: Caller, JsonBody(body): JsonBody<NewSecret>) -> ApiResult<Json<SecretInfo>> {
    Ok(Json(session.set_secret(body.tenant.as_deref(), &body.name, body.value).await?))
}

async fn remove(
    session: Caller,
    Path(name): Path,
    JsonBody(body): JsonBody<Whose>,
) -> ApiResult<Json<SecretInfo>> {
    Ok(Json(session.remove_secret(body.tenant.as_deref(), &name).await?))
}
