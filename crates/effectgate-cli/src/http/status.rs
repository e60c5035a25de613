//! What the gate says of itself, to anyone.

use std::sync::LazyLock;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use effectgate::{Gate, internal};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::refusal::ApiResult;
use super::{bearer, rest};

pub(super) fn routes(gate: Gate) -> Router {
    Router::new()
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(description))
        .with_state(gate)
}

async fn ready(State(gate): State<Gate>) -> ApiResult<Json<Value>> {
    gate.check_ready().await?;
    Ok(Json(json!({"status": "ready"})))
}

async fn metrics(State(gate): State<Gate>, headers: HeaderMap) -> ApiResult<impl IntoResponse> {
    let text = internal::metrics(&gate, bearer(&headers)).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

async fn description(State(gate): State<Gate>) -> Json<Value> {
    static DESCRIPTION: LazyLock<Value> = LazyLock::new(rest::description);
    let mut description = DESCRIPTION.clone();
    description["servers"] = json!([{"url": gate.public_url()}]);
    Json(description)
}
