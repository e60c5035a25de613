//! Telling OAuth clients where to get a token (RFC 9728). A gate that takes no JWTs says none of this.

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use effectgate::internal::{protected_resource, with_hint};
use effectgate::{Code, Gate};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::Refusal;

const AT_ROOT: &str = "/.well-known/oauth-protected-resource";
const OF_MCP: &str = "/.well-known/oauth-protected-resource/mcp";

pub(super) fn routes(gate: Gate) -> Router {
    Router::new().route(AT_ROOT, get(metadata)).route(OF_MCP, get(metadata)).with_state(gate)
}

async fn metadata(State(gate): State<Gate>) -> Result<Json<Value>, Refusal> {
    let about = protected_resource(&gate).ok_or_else(|| {
        with_hint(Code::NotFound, "the gate has no `agent_issuers`", "Use an agent's token.")
    })?;
    let mut metadata = json!({
        "resource": about.resource,
        "authorization_servers": about.authorization_servers,
        "bearer_methods_supported": ["header"],
    });
    if !about.scopes.is_empty() {
        metadata["scopes_supported"] = about.scopes.into();
    }
    Ok(Json(metadata))
}

/// Points the gate's own refusals of a token at the metadata. A denial gets no challenge, since a
/// client would answer it by logging in again.
pub(super) fn with_challenge(gate: &Gate, has_token: bool, mut response: Response) -> Response {
    let fault = match response.extensions().get() {
        Some(Code::InsufficientScope) => r#"error="insufficient_scope", "#,
        Some(Code::Unauthenticated) if has_token => r#"error="invalid_token", "#,
        Some(Code::Unauthenticated) => "",
        _ => return response,
    };
    let Some(about) = protected_resource(gate) else { return response };
    let mut text = format!(r#"Bearer {fault}resource_metadata="{}{OF_MCP}""#, gate.public_url());
    if !about.scopes.is_empty() {
        text += &format!(r#", scope="{}""#, about.scopes.join(" "));
    }
    if let Ok(value) = HeaderValue::try_from(text) {
        response.headers_mut().insert(WWW_AUTHENTICATE, value);
    }
    response
}

pub(super) fn has_token(headers: &HeaderMap) -> bool {
    headers.contains_key(AUTHORIZATION)
}
