//! Where an approval's link leads. Agents see that link, so the page shows and changes nothing.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use effectgate::CallId;

use super::Refusal;

pub(super) async fn home() -> &'static str {
    "This is an Effectgate. Its API is under /v1, and MCP is at /mcp.\n\n\
     To see which calls wait for a person:\n\n    effectgate calls --state pending\n"
}

pub(super) async fn call(id: Result<Path<String>, PathRejection>) -> Result<String, Refusal> {
    let id: CallId = id?.parse()?;
    Ok(format!(
        "To see this call's whole request and decide it, run one of these beside the gate's configuration:\n\n    \
         effectgate approve {id}\n    effectgate reject {id} --reason \"...\"\n\n\
         From elsewhere, add --url with this gate's address, and set EFFECTGATE_TOKEN to an approver's token.\n"
    ))
}
