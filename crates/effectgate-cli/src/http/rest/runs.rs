//! `/v1/runs`.

use axum::Json;
use axum::response::{IntoResponse, Response};
use effectgate::{Run, RunBudget, RunFilter, RunId, RunPage, RunRequest, Timeline};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::api::{Api, Operation, Part};
use super::parts::{
    ApiResult, Caller, Headers, Id, JsonBody, Path, Query, Reason, Seconds, Wait, WithStatus,
};

type RunResponse = ApiResult<WithStatus<Run>>;

pub(super) fn routes(api: Api) -> Api {
    let artifact_summary = "Get a run's result, checkpoint or log";
    api.post("/v1/runs", "createRun", "Give a hosted agent a task", start)
        .get("/v1/runs", "listRuns", "List runs, the newest first", list)
        .get("/v1/runs/{id}", "getRun", "Get a run, or wait for it to end", show)
        .get("/v1/runs/{id}/timeline", "getRunTimeline", "Get a run's timeline", timeline)
        .get("/v1/runs/{id}/artifacts/{name}", "getRunArtifact", artifact_summary, artifact)
        .post("/v1/runs/{id}/cancel", "cancelRun", "Cancel a run", cancel)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewRun {
    /// The hosted agent.
    agent: String,
    /// What the agent is to do.
    goal: String,
    /// Any JSON, which the agent gets with its goal.
    input: Option<Value>,
    /// Makes retries safe: the same key, agent, goal and input always give the same run.
    idempotency_key: Option<String>,
    /// After how many seconds the run fails, queueing included. The default is the agent's `deadline`.
    deadline: Option<Seconds>,
    budget: Option<RunBudget>,
    /// How many seconds to wait for the run to end.
    wait: Option<Seconds>,
}

async fn start(session: Caller, headers: Headers, JsonBody(body): JsonBody<NewRun>) -> RunResponse {
    let mut request = RunRequest::new(body.agent, body.goal);
    request.input = body.input.unwrap_or(request.input);
    request.idempotency_key = headers.key(body.idempotency_key)?;
    request.deadline = body.deadline.map(|deadline| deadline.0);
    request.budget = body.budget.unwrap_or_default();
    request.wait = body.wait.unwrap_or_default().0;
    Ok(WithStatus(session.start_run(request).await?))
}

async fn list(session: Caller, Query(filter): Query<RunFilter>) -> ApiResult<Json<RunPage>> {
    Ok(Json(session.runs(filter).await?))
}

async fn show(session: Caller, Id(id): Id<RunId>, Query(query): Query<Wait>) -> RunResponse {
    Ok(WithStatus(session.run(id, query.wait.0).await?))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Since {
    /// Only the moments after this `number`.
    after: u64,
    /// How many seconds to wait for a new moment.
    wait: Seconds,
}

async fn timeline(
    session: Caller,
    Id(id): Id<RunId>,
    Query(Since { after, wait }): Query<Since>,
) -> ApiResult<Json<Timeline>> {
    Ok(Json(session.timeline(id, after, wait.0).await?))
}

/// JSON as it is stored, since those bytes are what the checksum covers.
struct Stored(Vec<u8>);

impl IntoResponse for Stored {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl Part for Stored {
    fn describe(operation: &mut Operation<'_>) {
        operation.gives::<Value>(StatusCode::OK, "The artifact's JSON, as its `sha256` covers it");
    }
}

async fn artifact(session: Caller, Path((id, name)): Path<(String, String)>) -> ApiResult<Stored> {
    Ok(Stored(session.artifact(id.parse()?, &name).await?))
}

async fn cancel(
    session: Caller,
    Id(id): Id<RunId>,
    JsonBody(body): JsonBody<Reason>,
) -> RunResponse {
    Ok(WithStatus(session.cancel_run(id, body.reason.as_deref()).await?))
}
