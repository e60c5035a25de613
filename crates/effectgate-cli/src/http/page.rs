//! Where an approval's link leads. Agents see that link, so the page shows and changes nothing.

use std::fmt::Display;

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use effectgate::{CallId, PlanId};

use super::Refusal;

pub(super) async fn home() -> &'static str {
    "This is an Effectgate. Its API is under /v1, and MCP is at /mcp.\n\n\
     To see which calls wait for a person:\n\n    effectgate calls --state pending\n"
}

pub(super) async fn call(id: Result<Path<String>, PathRejection>) -> Result<String, Refusal> {
    Ok(advice("call's whole request", "effectgate", id?.parse::<CallId>()?))
}

pub(super) async fn plan(id: Result<Path<String>, PathRejection>) -> Result<String, Refusal> {
    Ok(advice("plan's calls", "effectgate plan", id?.parse::<PlanId>()?))
}

fn advice(what: &str, command: &str, id: impl Display) -> String {
    format!(
        "To see this {what} and decide it, run one of these beside the gate's configuration:\n\n    \
         {command} approve {id}\n    {command} reject {id} --reason \"...\"\n\n\
         From elsewhere, add --url with this gate's address, and set EFFECTGATE_TOKEN to an approver's token.\n"
    )
}
