//! `/v1/secrets`. No route gives a value back.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::routing::{get, post};
use axum::{Json, Router};
use effectgate::SecretInfo;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::rest::{Answer, Asked, Caller};

pub(super) fn routes() -> Router {
    Router::new()
        .route("/v1/secrets", get(list).post(set))
        .route("/v1/secrets/{id}/remove", post(remove))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Whose {
    tenant: Option<String>,
}

async fn list(session: Caller, query: Asked<Whose>) -> Answer<Json<Value>> {
    Ok(Json(json!({"secrets": session.secrets(query?.tenant.as_deref()).await?})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    name: String,
    value: String,
    tenant: Option<String>,
}

async fn set(session: Caller, JsonBody(body): JsonBody<NewSecret>) -> Answer<Json<SecretInfo>> {
    Ok(Json(session.set_secret(body.tenant.as_deref(), &body.name, body.value).await?))
}

async fn remove(
    session: Caller,
    name: Result<Path<String>, PathRejection>,
    JsonBody(body): JsonBody<Whose>,
) -> Answer<Json<SecretInfo>> {
    Ok(Json(session.remove_secret(body.tenant.as_deref(), &name?).await?))
}
