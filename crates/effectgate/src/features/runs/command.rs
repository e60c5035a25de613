//! An agent that the gate starts itself, in a sandbox.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use effectgate_core::error::{Code, error, with_hint};
use effectgate_core::json;
use effectgate_core::ledger::{AttemptUpdate, LOG};
use effectgate_egress::AgentHost;
use effectgate_sandbox::Cursor;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::attempt::{AttemptEnd, AttemptLease};
use crate::auth::identity::Identity;
use crate::revision::runtime::{Program, Runtime};

/// The pauses between looking whether it serves the interface double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

impl AttemptLease {
    pub(super) async fn launch(
        &self,
        runtime: &Runtime,
        program: &Program,
        start: &Value,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let owner = &self.run.terms.owner;
        let cannot_serve = || {
            error(
                Code::AgentFailed,
                "only `effectgate serve` and `effectgate mcp` can start a command",
            )
        };
        let serve = self.runs.serve.as_ref().ok_or_else(cannot_serve)?;
        let (isolated, listener) = program.prepare(&owner.tenant, &owner.agent).await?;
        self.report(AttemptUpdate::Open).await?;
        serve(Identity::of_attempt(self.node(), &self.run), listener, isolated.ended());

        let (started, is_host) = (isolated.start(&format!("{start}\n")), AtomicBool::new(false));
        let driving = async {
            if !serves(&started.host, runtime.patience).await {
                tracing::info!(run = %self.run.id, "nothing has answered on the command's `port`, so it is taken for a plain program");
                return std::future::pending().await;
            }
            is_host.store(true, Ordering::Relaxed);
            self.drive(runtime, &started.host, start).await
        };
        let driven = tokio::select! {
            biased;
            () = started.process.ended() => None,
            end = driving => Some(end),
        };
        let (_, output, _) = started.process.output(Cursor::default());
        let (log, sealed) = self.seal(&self.scrubber().await?, LOG, json!(output))?;
        self.report(AttemptUpdate::Artifact(log, sealed)).await?;

        if let Some(end) = driven {
            return end;
        }
        let is_plain = !is_host.into_inner();
        Ok(match output.exit_code {
            Some(0) if is_plain && output.stdout_truncated => {
                let hint =
                    "Its calls were sent, and the artifact `log` has a part. Have it print less.";
                AttemptEnd::Done(
                    None,
                    Some(with_hint(Code::TooLarge, "the command's output is over 2 MiB", hint)),
                )
            }
            Some(0) if is_plain => {
                let as_json = json::parse_reply(output.stdout.as_bytes()).ok();
                AttemptEnd::Done(Some(as_json.unwrap_or(output.stdout.into())), None)
            }
            Some(code) => AttemptEnd::Lost(format!(
                "its command exited with {code}; the artifact `log` has what it wrote"
            )),
            None => AttemptEnd::Lost(match output.stopped_by {
                Some(limit) => format!("its command was ended at its sandbox's `{limit}` limit"),
                None => "its command was killed".to_owned(),
            }),
        })
    }
}

async fn serves(host: &AgentHost, patience: Duration) -> bool {
    let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
    while started.elapsed() < patience {
        sleep(pause).await;
        if host.health().await.is_ok() {
            return true;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    false
}
