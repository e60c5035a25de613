//! What the retry rules must know of a sandbox, before they answer a resumed attempt with an earlier call.

use std::time::Duration;

use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::ledger::{DateSandbox, Pass, Scratch};
use effectgate_core::proposal::Proposal;
use jiff::Timestamp;
use tokio::time::sleep;

use super::key_of;
use crate::adapter::gate_closed;
use crate::adapter::sandbox::Operation;
use crate::catalog::Entry;
use crate::engine::Engine;

/// The pause between looks at the lease of a sandbox whose node may have died.
const PAUSE: Duration = Duration::from_millis(100);

impl Engine {
    /// `pass`, with what `tool` does to a sandbox; none if that has no bearing on retries.
    pub(in crate::engine) async fn pass_for_sandbox(
        &self,
        pass: &Pass,
        tool: &Entry,
        proposal: &Proposal,
    ) -> Result<Option<Pass>, Error> {
        let is_resumed = pass.attempt().is_some_and(|number| number > 1);
        let Some(tool) = tool.adapter.sandbox().filter(|_| is_resumed) else { return Ok(None) };
        let scratch = match tool.operation {
            Operation::Exec | Operation::StartProcess => Scratch::Changes {
                since: self.date_sandbox(key_of(&tool.yard, proposal), pass).await?,
                keeps_running: tool.operation == Operation::StartProcess,
            },
            Operation::PublishFiles => {
                let commands = [Operation::Exec, Operation::StartProcess];
                Scratch::Exports {
                    changed_by: commands.map(|it| it.tool(&tool.yard.source)).into(),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(pass.using(scratch)))
    }

    /// See [`DateSandbox`]. It waits for a lease at most, by when that has been renewed or has run out.
    async fn date_sandbox(&self, key: Digest, pass: &Pass) -> Result<Timestamp, Error> {
        while !self.closing.is_cancelled() {
            if let Some(since) = self.store.query(DateSandbox { key, run: pass.run }).await? {
                return Ok(since);
            }
            if self.sandboxes.live.lock().contains_key(&key) {
                self.renew_sandboxes().await;
            }
            sleep(PAUSE).await;
        }
        Err(gate_closed())
    }
}
