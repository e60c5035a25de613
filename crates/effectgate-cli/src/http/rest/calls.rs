//! `/v1/calls` and `/v1/preview`.

use axum::Json;
use effectgate::internal::load::heavy;
use effectgate::internal::{Overview, error};
use effectgate::{Call, CallFilter, CallPage, CallRequest, Code, Error, Preview, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::api::Api;
use super::grants::NewGrant;
use super::parts::{
    ApiResult, CallBody, Caller, Headers, Id, JsonBody, LargeJson, Query, Reason, Seconds,
    WithStatus,
};
use crate::http::body::read_object;
use crate::shape::{Fields, shape};

type Response = ApiResult<WithStatus<Call>>;

pub(super) fn routes(api: Api) -> Api {
    api.post("/v1/calls", "createCall", "Propose a call", call)
        .get("/v1/calls", "listCalls", "List calls, the newest first", calls)
        .post("/v1/calls/cancel", "cancelTurn", "Withdraw a turn's unsent calls", cancel_turn)
        .get("/v1/calls/{id}", "getCall", "Get a call, or wait for it to end", show)
        .post("/v1/calls/{id}/approve", "approveCall", "Approve a held call", approve)
        .post("/v1/calls/{id}/reject", "rejectCall", "Reject a held call", reject)
        .post("/v1/calls/{id}/cancel", "cancelCall", "Withdraw a call", cancel)
        .post("/v1/calls/{id}/resolve", "resolveCall", "Settle an unknown outcome", resolve)
        .post("/v1/calls/{id}/respond", "answerQuestion", "Answer a question", respond)
        .post("/v1/preview", "previewCall", "See what would become of a call", preview)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewCall {
    /// The tool's name, or its route such as `shop:POST /refunds`.
    tool: String,
    /// The tool's arguments, as an object.
    arguments: Option<Value>,
    /// Makes retries safe: the same key, tool and arguments always give the same call.
    idempotency_key: Option<String>,
    /// The id of an earlier call that this one repeats on purpose.
    repeat_of: Option<String>,
    /// The id of an earlier call, which is returned if it has this agent, tool and arguments. Otherwise the
    /// request is refused as `invalid_approval`.
    approval_id: Option<String>,
    /// Refuses the call unless it is a step of the plan with this id.
    plan: Option<String>,
    /// Your label for the conversation. With `turn` and `tool_call_id`, it acts as an idempotency key.
    session: Option<String>,
    /// Your label for the turn within `session`.
    turn: Option<String>,
    /// Your label for the model's tool call.
    tool_call_id: Option<String>,
    /// How many seconds to wait for a person: 0 by default, and 600 at most. An allowed call is always answered once it has an outcome.
    wait: Option<Seconds>,
    fields: Option<Fields>,
    /// How many items of the result's largest list to skip.
    offset: Option<usize>,
    /// The most items of the result's largest list to return.
    limit: Option<usize>,
    /// Refuses the call unless its tool is a read.
    #[serde(default)]
    read_only: bool,
}

impl NewCall {
    fn into_request(self, headers: &Headers) -> Result<CallRequest, Error> {
        let mut request = CallRequest::new(self.tool, self.arguments.unwrap_or_else(|| json!({})));
        request.idempotency_key = headers.key(self.idempotency_key)?;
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

async fn call(session: Caller, headers: Headers, CallBody(body): CallBody<NewCall>) -> Response {
    let request = body.into_request(&headers)?;
    Ok(WithStatus(headers.parent.adopt(session.call(request)).await?))
}

#[derive(Deserialize, JsonSchema)]
struct NewPreview {
    /// The agent for which an approver previews the call.
    agent: Option<String>,
    /// The tenant of `agent`, which the operator may name.
    tenant: Option<String>,
    /// The call's fields. A flattened `NewCall` would let unknown fields pass.
    #[serde(flatten)]
    #[schemars(with = "NewCall")]
    call: Map<String, Value>,
}

async fn preview(
    session: Caller,
    headers: Headers,
    CallBody(body): CallBody<NewPreview>,
) -> ApiResult<LargeJson<Preview>> {
    let call = heavy(|| read_object::<NewCall>(body.call.into())).await?;
    let request = call.into_request(&headers)?;
    Ok(LargeJson(match (body.agent, body.tenant) {
        (Some(agent), tenant) => Overview::new(session.0)?.preview(tenant, &agent, request).await?,
        (None, None) => session.preview(request).await?,
        (None, Some(_)) => return Err(error(Code::BadRequest, "`tenant` goes with `agent`").into()),
    }))
}

async fn calls(session: Caller, Query(filter): Query<CallFilter>) -> ApiResult<Json<CallPage>> {
    Ok(Json(session.list(filter).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fetch {
    /// How many seconds to wait for the call to end, up to 600.
    #[serde(default)]
    wait: Seconds,
    /// The parts of the result to return, as dotted paths with commas between them.
    fields: Option<String>,
    /// How many items of the result's largest list to skip.
    offset: Option<usize>,
    /// The most items of the result's largest list to return.
    limit: Option<usize>,
}

async fn show(session: Caller, Id(id): Id, Query(query): Query<Fetch>) -> Response {
    let Fetch { wait, fields, offset, limit } = query;
    let shape = shape(fields.map(Fields::Joined), offset, limit)?;
    Ok(WithStatus(session.fetch(id, wait.0, &shape).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// The `approval.digest` that the person was shown. A missing digest counts as a wrong one.
    #[serde(default)]
    #[schemars(!default)]
    digest: String,
    /// The reason, for the agent and the audit log.
    reason: Option<String>,
    /// Also allows further calls by this agent to this tool.
    grant: Option<NewGrant>,
}

async fn approve(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Approval>) -> Response {
    let (digest, reason) = (&body.digest, body.reason.as_deref());
    Ok(WithStatus(match body.grant {
        Some(grant) => session.approve_and_grant(id, digest, reason, grant.into()).await?,
        None => session.approve(id, digest, reason).await?,
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reply {
    /// One of the question's choices, free text, or an object for its form.
    answer: Value,
}

async fn respond(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Reply>) -> Response {
    Ok(WithStatus(session.respond(id, body.answer).await?))
}

async fn reject(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Reason>) -> Response {
    Ok(WithStatus(session.reject(id, body.reason.as_deref()).await?))
}

async fn cancel(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Reason>) -> Response {
    Ok(WithStatus(session.cancel(id, body.reason.as_deref()).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Turn {
    /// The `session` of the calls to withdraw.
    session: String,
    /// The `turn` of the calls to withdraw.
    turn: String,
}

/// What cancelling a turn has withdrawn.
#[derive(Serialize, JsonSchema)]
struct CancelledTurn {
    /// The turn's unsent calls and questions.
    calls: Vec<Call>,
}

async fn cancel_turn(
    session: Caller,
    JsonBody(body): JsonBody<Turn>,
) -> ApiResult<Json<CancelledTurn>> {
    Ok(Json(CancelledTurn { calls: session.cancel_turn(&body.session, &body.turn).await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Resolution {
    /// What you found at the service.
    outcome: Verdict,
    /// How you know the outcome.
    reason: Option<String>,
}

async fn resolve(session: Caller, Id(id): Id, JsonBody(body): JsonBody<Resolution>) -> Response {
    Ok(WithStatus(session.resolve(id, body.outcome, body.reason.as_deref()).await?))
}
