//! Driving an agent's host: restore, start, and wait.

use std::time::{Duration, Instant};

use effectgate_core::error::{Code, error};
use effectgate_core::ledger::{AttemptUpdate, Reported, event_artifact};
use effectgate_core::text::clip;
use effectgate_egress::{AgentHost, Execution, HostError, HostEvent, HostResult, Report};
use effectgate_store::Task;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::attempt::{AttemptEnd, AttemptLease};
use crate::revision::runtime::Runtime;

/// The pauses between tries at starting double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The interface's limit on the names in a start request. An agent with more tools lists them by MCP.
const MAX_CAPABILITIES: usize = 256;

/// The interface's limit on an event's type, in characters.
const MAX_TYPE: usize = 128;

impl From<HostError> for AttemptEnd {
    fn from(fault: HostError) -> Self {
        match fault {
            HostError::Refused(_) => Self::Failed(error(Code::AgentFailed, fault.to_string())),
            _ => Self::Lost(fault.to_string()),
        }
    }
}

impl AttemptLease {
    pub(super) fn start_request(&self, runtime: &Runtime, Task { goal, input }: Task) -> Value {
        let (revision, owner) = (self.node().revision(), &self.run.terms.owner);
        let agent = revision.agent(&owner.tenant, &owner.agent, owner.profile.as_deref());
        let tools = revision.catalog.iter().map(|tool| &tool.policy);
        let seen = tools.filter(|tool| agent.as_ref().is_some_and(|it| it.policy.sees(tool)));
        let mut tools: Vec<_> = seen.map(|tool| &tool.name).collect();
        tools.dedup();
        tools.truncate(MAX_CAPABILITIES);
        json!({
            "executionId": self.id.expose(),
            "agentVersionRef": runtime.version,
            "goal": goal,
            "input": input,
            "capabilities": {"tools": tools, "models": [], "memory": [], "secrets": []},
        })
    }

    pub(super) async fn drive(
        &self,
        runtime: &Runtime,
        host: &AgentHost,
        start: &Value,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let execution = host.execution(self.id.expose());
        Box::pin(self.start(runtime, &execution, start)).await?;
        let result = tokio::select! {
            result = self.wait(runtime, &execution) => result?,
            never = self.keep_checkpoints(runtime, &execution) => never,
        };
        Ok(match result {
            HostResult::Succeeded(output) => {
                self.take_checkpoint(runtime, &execution, true).await;
                AttemptEnd::Done(Some(output), None)
            }
            HostResult::Failed(why) => AttemptEnd::Done(None, Some(error(Code::AgentFailed, why))),
        })
    }

    /// A host that is busy is asked again until the run's deadline, and one that is away for `patience`.
    async fn start(
        &self,
        runtime: &Runtime,
        execution: &Execution,
        request: &Value,
    ) -> Result<(), AttemptEnd> {
        let checkpoint = self.checkpoint_to_restore(runtime).await?;
        let (mut heard, mut pause) = (Instant::now(), FIRST_PAUSE);
        // The run's last moment before a start request that may have got through.
        let mut asked_at: Option<u64> = None;
        loop {
            // A host that has restarted has lost what was restored, and one that has begun must not get it again.
            let restored = match &checkpoint {
                Some(checkpoint) if asked_at.is_some() => match execution.is_known().await {
                    Ok(false) => execution.restore(checkpoint).await,
                    known => known.map(drop),
                },
                Some(checkpoint) => execution.restore(checkpoint).await,
                None => Ok(()),
            };
            let started = match restored {
                Ok(()) => {
                    let run = self.report(AttemptUpdate::Open).await?;
                    let has_worked =
                        run.has_moments_after(*asked_at.get_or_insert(run.last_moment()));
                    match if has_worked { execution.is_known().await } else { Ok(true) } {
                        Ok(true) => execution.start(request).await,
                        // Started again within this attempt, the agent's repeated writes would count as new.
                        Ok(false) => {
                            return Err(AttemptEnd::Lost(
                                "its host lost it while it was being started".into(),
                            ));
                        }
                        Err(fault) => Err(fault),
                    }
                }
                Err(HostError::Refused(why)) => {
                    let message = format!("the agent has refused its checkpoint: {why}");
                    return Err(error(Code::IncompatibleCheckpoint, message).into());
                }
                Err(fault) => Err(fault),
            };
            match started {
                Ok(()) => return Ok(()),
                Err(HostError::Busy(_)) => {
                    self.report(AttemptUpdate::Shut).await?;
                    (heard, asked_at) = (Instant::now(), None);
                }
                Err(HostError::Away(_)) if heard.elapsed() < runtime.patience => {}
                Err(fault) => return Err(fault.into()),
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn wait(
        &self,
        runtime: &Runtime,
        execution: &Execution,
    ) -> Result<HostResult, AttemptEnd> {
        let mut following = execution.follow(runtime.patience);
        loop {
            let events = match following.next().await? {
                Report::Events(events) => events,
                Report::Ended(result) => return Ok(result),
            };
            let scrubber = self.scrubber().await?;
            let reported = events.into_iter().map(|HostEvent { sequence, kind, payload }| {
                let kind = clip(&scrubber.text(&kind), MAX_TYPE).into_owned();
                let payload =
                    self.seal(&scrubber, &event_artifact(self.run.attempts(), sequence), payload);
                payload.map(|payload| Reported { sequence, kind, payload })
            });
            self.report(AttemptUpdate::Events(reported.collect::<Result<_, _>>()?)).await?;
        }
    }
}
