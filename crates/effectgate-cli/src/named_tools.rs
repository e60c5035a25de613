//! Resolving the tools that a large request names, before any tree is built of its arguments.

use std::collections::HashSet;

use effectgate::internal::in_step;
use effectgate::internal::load::heavy;
use effectgate::{Error, Session};
use serde::Deserialize;

/// The names in a call or a plan, as REST and the gate's own MCP tools both take them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    tool: Option<String>,
    calls: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    tool: String,
}

/// Refuses a call or a plan, given as JSON, that names a tool which the session does not have. Any other
/// fault is left for the parser to report.
pub(crate) async fn require_named_tools(session: &Session, json: &[u8]) -> Result<(), Error> {
    let Named { tool, calls } = heavy(|| serde_json::from_slice(json).unwrap_or_default()).await;
    if let Some(tool) = tool {
        session.require_tool(&tool).await?;
    }
    let mut known = HashSet::new();
    for (Step { tool }, step) in calls.iter().zip(1..) {
        if known.insert(tool) {
            session.require_tool(tool).await.map_err(|refusal| in_step(refusal, step))?;
        }
    }
    Ok(())
}
