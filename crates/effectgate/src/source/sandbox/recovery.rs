//! Saying what became of a call that a crash has left unknown. It only looks.

use effectgate_core::ledger::Record;
use effectgate_sandbox::{Output, Stage, Status, blocking};
use serde_json::{Value, json};

use super::operation::Operation;
use super::task::{executed, started};
use super::tool::SandboxTool;
use crate::source::tool::recovery::Finding;

impl SandboxTool {
    /// `stage` is the last that the claimer noted, of a call which nobody is at work on.
    pub(super) async fn recover(&self, call: &Record, arguments: &Value, stage: Stage) -> Finding {
        let lost = |exit_code| Output {
            exit_code,
            stdout_truncated: true,
            stderr_truncated: true,
            ..Output::default()
        };
        Finding::Happened(match (self.operation, stage) {
            (_, Stage::Prepared) => return Finding::Absent,
            (_, Stage::Publishing(changes)) => {
                let workspace = self.source.workspace(&call.tenant, &call.agent);
                match blocking(move || changes.observe(&workspace)).await {
                    Ok(published) if published.is_failure() => return Finding::Absent,
                    Ok(published) => json!(published),
                    Err(_) => return Finding::Unclear,
                }
            }
            (Operation::Exec, Stage::Ended(Some(code))) => executed(lost(Some(code)), None),
            // Whatever these did inside has gone with the sandbox, and what they did outside was a call of its own.
            (Operation::Exec, _) => executed(lost(None), Some("crash")),
            (Operation::StartProcess, _) => {
                started(call.id, arguments["command"].as_str().unwrap_or_default(), Status::Stopped)
            }
            (Operation::StopProcess, _) => json!({"stopped": true}),
            _ => return Finding::Unclear,
        })
    }
}
