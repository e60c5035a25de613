//! A schedule's single call. The gate stands in for the agent, so a second attempt gets the call of the first.

use std::time::Duration;

use effectgate_core::call::State;
use effectgate_core::error::{Code, error};
use effectgate_core::ledger::AttemptUpdate;
use effectgate_core::policy::Origin;
use effectgate_core::shape::size;
use effectgate_store::Task;
use serde_json::json;
use tokio::time::sleep;

use super::attempt::{AttemptEnd, AttemptLease};
use crate::auth::identity::Identity;
use crate::features::calls;
use crate::request::CallRequest;

/// The largest result that is repeated in the run's output. The call has it in any case.
const MAX_RESULT: usize = 2 << 20;

const PAUSE: Duration = Duration::from_secs(1);

impl AttemptLease {
    pub(super) async fn make_call(&self, tool: &str, task: Task) -> Result<AttemptEnd, AttemptEnd> {
        self.report(AttemptUpdate::Open).await?;
        let mut identity = Identity::of_attempt(self.node(), &self.run);
        identity.interface = Origin::Schedule;
        let mut request = CallRequest::new(tool, task.input);
        request.idempotency_key = Some(self.run.id.to_string());
        let mut call = loop {
            match calls::call(&self.runs.pipeline, &identity, request.clone(), None).await {
                Ok(call) if !matches!(call.state, State::Ready | State::Sending) => break call,
                Err(refusal) if !matches!(refusal.code, Code::RateLimited | Code::Unavailable) => {
                    return Err(refusal.into());
                }
                _ => sleep(PAUSE).await,
            }
        };
        let mut cause = match call.state {
            State::Unknown => {
                Some(error(Code::OutcomeUnknown, "the call may or may not have had its effect"))
            }
            _ => call.error.clone(),
        };
        cause.iter_mut().for_each(|cause| cause.call_id = Some(call.id));
        call.result.take_if(|result| size(&result.body) > MAX_RESULT);
        Ok(AttemptEnd::Done(Some(json!(call)), cause))
    }
}
