//! The REST API. Every request that gets here carries its caller's [`Session`].

use std::str::FromStr;
use std::time::Duration;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use effectgate::unstable::Desk;
use effectgate::{
    Call, CallFilter, CallId, CallPage, CallRequest, Code, Error, Preview, Session,
    SkippedOperation, ToolDetail, ToolSummary, Verdict,
};
use effectgate_core::error::{error, with_hint};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Refusal;
use super::body::JsonBody;
use super::grants::NewGrant;
use crate::shape::{Fields, shape};

const DEFAULT_HITS: usize = 10;
const DEFAULT_TOOLS: usize = 100;
const MAX_TOOLS: usize = 1000;

pub(crate) fn routes() -> Router {
    Router::new()
        .route("/v1/calls", post(call).get(calls))
        .route("/v1/calls/cancel", post(cancel_turn))
        .route("/v1/calls/{id}", get(show))
        .route("/v1/calls/{id}/approve", post(approve))
        .route("/v1/calls/{id}/reject", post(reject))
        .route("/v1/calls/{id}/cancel", post(cancel))
        .route("/v1/calls/{id}/resolve", post(resolve))
        .route("/v1/calls/{id}/respond", post(respond))
        .route("/v1/preview", post(preview))
        .route("/v1/tools", get(tools))
        .route("/v1/tools/{*name}", get(tool))
        .merge(super::desk::routes())
        .merge(super::directory::routes())
        .merge(super::grants::routes())
        .merge(super::plans::routes())
        .merge(super::pins::routes())
        .merge(super::runs::routes())
        .merge(super::schedules::routes())
        .merge(super::secrets::routes())
        .method_not_allowed_fallback(async |method: Method| {
            let wrong = with_hint(
                Code::BadRequest,
                format!("this route does not take {method}"),
                "See the Allow header.",
            );
            (StatusCode::METHOD_NOT_ALLOWED, Refusal(wrong))
        })
}

pub(super) type Caller = Extension<Session>;
pub(super) type Answer<T> = Result<T, Refusal>;
pub(super) type Asked<T> = Result<Query<T>, QueryRejection>;

/// A call: 200 once it is final, and 202 until then.
struct Shown(Call);

impl IntoResponse for Shown {
    fn into_response(self) -> Response {
        let status = if self.0.state.is_final() { StatusCode::OK } else { StatusCode::ACCEPTED };
        (status, Json(self.0)).into_response()
    }
}

/// The call, or whatever else, that the path names.
pub(super) struct Id<T = CallId>(pub(super) T);

impl<S: Send + Sync, T: FromStr<Err = Error>> FromRequestParts<S> for Id<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        Ok(Self(Path::<String>::from_request_parts(parts, state).await?.parse()?))
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Seconds(pub(crate) Duration);

impl TryFrom<Value> for Seconds {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        crate::cli::duration(&text)
            .map(Self)
            .map_err(|_| "a duration is a number of seconds from 0, or text such as `10m`")
    }
}

/// A query that says only how long to wait.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    #[serde(default)]
    pub(super) wait: Seconds,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewCall {
    tool: String,
    arguments: Option<Value>,
    idempotency_key: Option<String>,
    repeat_of: Option<String>,
    approval_id: Option<String>,
    plan: Option<String>,
    session: Option<String>,
    turn: Option<String>,
    tool_call_id: Option<String>,
    wait: Option<Seconds>,
    fields: Option<Fields>,
    offset: Option<usize>,
    limit: Option<usize>,
    #[serde(default)]
    read_only: bool,
    /// Whom an approver previews it for.
    agent: Option<String>,
    tenant: Option<String>,
}

impl NewCall {
    fn into_request(self, headers: &HeaderMap) -> Result<CallRequest, Error> {
        if self.agent.is_some() || self.tenant.is_some() {
            return Err(error(
                Code::BadRequest,
                "the token says who calls; `agent` is for an approver's preview",
            ));
        }
        let mut request = CallRequest::new(self.tool, self.arguments.unwrap_or_else(|| json!({})));
        request.idempotency_key = idempotency_key(self.idempotency_key, headers)?;
        request.plan = self.plan.map(|id| id.parse()).transpose()?;
        let no_id = |_| error(Code::InvalidApproval, "`approval_id` is not a call's id");
        request.approval_id = self.approval_id.map(|id| id.parse().map_err(no_id)).transpose()?;
        request.repeat_of = self.repeat_of.map(|id| id.parse()).transpose()?;
        (request.session, request.turn, request.tool_call_id) =
            (self.session, self.turn, self.tool_call_id);
        request.wait = self.wait.unwrap_or_default().0;
        (request.shape, request.read_only) =
            (shape(self.fields, self.offset, self.limit)?, self.read_only);
        Ok(request)
    }
}

/// The key from the body, or from the header.
pub(super) fn idempotency_key(
    field: Option<String>,
    headers: &HeaderMap,
) -> Result<Option<String>, Error> {
    let header = headers
        .get("idempotency-key")
        .map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    match (field, header) {
        (Some(field), Some(header)) if field != header => {
            Err(error(Code::BadRequest, "`idempotency_key` and the Idempotency-Key header differ"))
        }
        (field, header) => Ok(field.or(header)),
    }
}

async fn call(
    session: Caller,
    headers: HeaderMap,
    JsonBody(body): JsonBody<NewCall>,
) -> Answer<Shown> {
    Ok(Shown(session.call(body.into_request(&headers)?).await?))
}

async fn preview(
    session: Caller,
    headers: HeaderMap,
    JsonBody(mut body): JsonBody<NewCall>,
) -> Answer<Json<Preview>> {
    let Some(agent) = body.agent.take() else {
        return Ok(Json(session.preview(body.into_request(&headers)?).await?));
    };
    let tenant = body.tenant.take();
    Ok(Json(Desk::new(session.0)?.preview(tenant, &agent, body.into_request(&headers)?).await?))
}

async fn calls(session: Caller, filter: Asked<CallFilter>) -> Answer<Json<CallPage>> {
    Ok(Json(session.list(filter?.0).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fetch {
    #[serde(default)]
    wait: Seconds,
    fields: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

async fn show(session: Caller, Id(id): Id, query: Asked<Fetch>) -> Answer<Shown> {
    let Query(Fetch { wait, fields, offset, limit }) = query?;
    Ok(Shown(session.fetch(id, wait.0, &shape(fields.map(Fields::Joined), offset, limit)?).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    /// Leaving it out is the same as giving a wrong one.
    #[serde(default)]
    pub(super) digest: String,
    pub(super) reason: Option<String>,
    pub(super) grant: Option<NewGrant>,
}

async fn approve(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Approval>) -> Answer<Shown> {
    let (digest, reason) = (&body.digest, body.reason.as_deref());
    Ok(Shown(match body.grant {
        Some(grant) => session.approve_and_grant(id, digest, reason, grant.into()).await?,
        None => session.approve(id, digest, reason).await?,
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    answer: Value,
}

async fn respond(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Reply>) -> Answer<Shown> {
    Ok(Shown(session.respond(id, body.answer).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reason {
    pub(super) reason: Option<String>,
}

async fn reject(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Reason>) -> Answer<Shown> {
    Ok(Shown(session.reject(id, body.reason.as_deref()).await?))
}

async fn cancel(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Reason>) -> Answer<Shown> {
    Ok(Shown(session.cancel(id, body.reason.as_deref()).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    session: String,
    turn: String,
}

async fn cancel_turn(session: Caller, JsonBody(body): JsonBody<Turn>) -> Answer<Json<Value>> {
    Ok(Json(json!({"calls": session.cancel_turn(&body.session, &body.turn).await?})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resolution {
    outcome: Verdict,
    reason: Option<String>,
}

async fn resolve(
    session: Caller,
    Id(id): Id,
    JsonBody(body): JsonBody<Resolution>,
) -> Answer<Shown> {
    Ok(Shown(session.resolve(id, body.outcome, body.reason.as_deref()).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolQuery {
    q: Option<String>,
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ToolPage {
    pub(crate) tools: Vec<ToolSummary>,
    pub(crate) next_cursor: Option<String>,
    /// On the last page alone.
    pub(crate) skipped: Vec<SkippedOperation>,
}

async fn tools(session: Caller, query: Asked<ToolQuery>) -> Answer<Response> {
    let Query(ToolQuery { q, limit, cursor }) = query?;
    if let Some(words) = q.filter(|words| !words.trim().is_empty()) {
        let hits = session.search(&words, limit.unwrap_or(DEFAULT_HITS)).await?;
        return Ok(Json(json!({"tools": hits, "next_cursor": null})).into_response());
    }
    let limit = limit.unwrap_or(DEFAULT_TOOLS).clamp(1, MAX_TOOLS);
    let mut rest =
        session.tools().await?.into_iter().filter(|tool| Some(&tool.name) > cursor.as_ref());
    let tools: Vec<_> = rest.by_ref().take(limit).collect();
    let next_cursor = rest.next().and(tools.last()).map(|last| last.name.clone());
    let skipped = if next_cursor.is_none() { session.skipped().await? } else { Vec::new() };
    Ok(Json(ToolPage { tools, next_cursor, skipped }).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Part {
    part: Option<String>,
}

async fn tool(
    session: Caller,
    name: Result<Path<String>, PathRejection>,
    query: Asked<Part>,
) -> Answer<Json<ToolDetail>> {
    Ok(Json(session.describe(&name?, query?.part.as_deref()).await?))
}
