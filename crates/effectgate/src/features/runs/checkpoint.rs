//! Taking checkpoints, and finding the one to restore.

use std::time::Duration;

use effectgate_core::digest::Hasher;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{Actor, AttemptUpdate, CHECKPOINT, RunRecord};
use effectgate_core::text::clip;
use effectgate_egress::Execution;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::attempt::{AttemptLease, patiently};
use super::wait_for;
use crate::revision::runtime::Runtime;

/// How long a checkpoint waits for the run's writes under way.
const DRAIN: Duration = Duration::from_secs(30);

/// How long a checkpoint holds new writes at the most: for those under way, and for the host's answer.
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(45);

/// What the agent gets for noting the result of its last write.
const NOTING: Duration = Duration::from_millis(250);

/// The least between checkpoints, so that the writes which one has held get out before the next.
const MIN_INTERVAL: Duration = Duration::from_millis(500);

impl AttemptLease {
    /// The run's latest checkpoint. One that does not fit fails the run, since starting afresh would repeat
    /// whatever was done before it.
    pub(super) async fn checkpoint_to_restore(
        &self,
        runtime: &Runtime,
    ) -> Result<Option<Value>, Error> {
        let Some(stored) = &self.run.checkpoint else { return Ok(None) };
        let version = stored.version.as_deref().unwrap_or_default();
        let why = match &runtime.checkpoint {
            _ if version != runtime.version => {
                format!("it is of {version}, and the agent is now {}", runtime.version)
            }
            None => "the agent no longer has `checkpoint`".to_owned(),
            Some(policy) if policy.schema != stored.schema => {
                format!("its schema is {}, and the agent's is now {}", stored.schema, policy.schema)
            }
            Some(_) => {
                match patiently(self.node(), || self.node().store.document(self.run.id, CHECKPOINT))
                    .await?
                {
                    Some(checkpoint) => return Ok(Some(checkpoint)),
                    None => "it is missing".to_owned(),
                }
            }
        };
        Err(error(
            Code::IncompatibleCheckpoint,
            format!("the checkpoint cannot be restored: {why}"),
        ))
    }

    pub(super) async fn keep_checkpoints(&self, runtime: &Runtime, execution: &Execution) -> ! {
        loop {
            match runtime.checkpoint.as_ref().filter(|policy| !policy.interval.is_zero()) {
                Some(policy) => sleep(policy.interval.max(MIN_INTERVAL)).await,
                None => std::future::pending().await,
            }
            self.take_checkpoint(runtime, execution, false).await;
        }
    }

    /// A checkpoint that fails costs a healthy run nothing but a longer way back.
    pub(super) async fn take_checkpoint(
        &self,
        runtime: &Runtime,
        execution: &Execution,
        is_last: bool,
    ) {
        let Some(policy) = &runtime.checkpoint else { return };
        let Ok(run) = self.report(AttemptUpdate::Pause(MAX_PAUSE)).await else { return };
        let update =
            Box::pin(self.fetch_checkpoint(&run, &policy.schema, execution, is_last)).await;
        let update = update
            .inspect_err(|why| tracing::warn!(run = %run.id, "a checkpoint was not taken: {why}"));
        let _ = self.report(update.unwrap_or(AttemptUpdate::Resume)).await;
    }

    async fn fetch_checkpoint(
        &self,
        run: &RunRecord,
        schema: &str,
        execution: &Execution,
        is_last: bool,
    ) -> Result<AttemptUpdate, Box<dyn std::error::Error + Send + Sync>> {
        let is_quiet = |run: &RunRecord| !run.is_writing();
        if !is_quiet(run)
            && !is_quiet(&wait_for(self.node(), run.id, &Actor::Gate, DRAIN, is_quiet).await?)
        {
            return Err("a write is still under way".into());
        }
        if !is_last {
            sleep(NOTING).await;
        }
        let (fetched, scrubber) = (execution.checkpoint().await, self.scrubber().await?);
        let refusal = |why: String| format!("{:?}", clip(&scrubber.text(&why), 300));
        let checkpoint = fetched.map_err(|why| refusal(why.to_string()))?;
        if checkpoint["schemaVersion"] != schema {
            return Err(refusal(format!(
                "its schema is not {schema}, but {}",
                checkpoint["schemaVersion"]
            ))
            .into());
        }
        // Some agents hand their state out once, and this from then on.
        if checkpoint["state"] == json!({}) {
            return Ok(AttemptUpdate::Resume);
        }
        let state = Hasher::new("state").json(&checkpoint["state"]).finish();
        Ok(AttemptUpdate::Checkpoint {
            schema: schema.to_owned(),
            state,
            document: self.seal(&scrubber, CHECKPOINT, checkpoint)?,
            is_last,
        })
    }
}
