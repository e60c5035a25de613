//! The tools of a `sandbox` source.

mod operation;
mod recovery;
mod task;
mod yard;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::call::ResultKind;
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::http::HttpRequest;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level};
use serde_json::Value;

pub(crate) use self::operation::Operation;
use self::task::Task;
pub(crate) use self::yard::Yard;
use super::{About, Adapter, Job, Prepared, Terms};
use crate::catalog::Offer;

pub(crate) struct SandboxTool {
    pub(crate) yard: Arc<Yard>,
    pub(crate) operation: Operation,
    name: String,
    schema: Value,
}

impl SandboxTool {
    pub(crate) fn new(yard: &Arc<Yard>, operation: Operation) -> Self {
        Self {
            yard: Arc::clone(yard),
            operation,
            name: operation.tool(&yard.source),
            schema: operation.schema(yard.max_timeout),
        }
    }
}

impl Offer for SandboxTool {
    fn name(&self) -> &str {
        &self.name
    }

    fn route(&self) -> Option<String> {
        Some(self.operation.name().to_owned())
    }

    fn spellings(&self) -> Vec<(&str, &str)> {
        self.schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| (&**name, &**name))
            .collect()
    }

    fn input_schema(&self) -> Value {
        self.schema.clone()
    }

    fn effect(&self) -> Effect {
        self.operation.effect()
    }

    fn level(&self, effect: Effect) -> Level {
        if effect == Effect::Read { Level::Safe } else { Level::High }
    }

    /// Running the tests again is no retry.
    fn dedupe(&self) -> Dedupe {
        Dedupe::InFlight
    }
}

#[async_trait]
impl Adapter for SandboxTool {
    fn about(&self) -> About<'_> {
        let description = self.operation.description();
        About {
            summary: description.lines().next().unwrap_or_default(),
            description,
            method: None,
            path: None,
        }
    }

    fn terms(&self) -> Terms<'_> {
        Terms { id: Some(self.operation.name()), ..Terms::default() }
    }

    fn sandbox(&self) -> Option<&SandboxTool> {
        Some(self)
    }

    fn input_schema(&self) -> Value {
        self.schema.clone()
    }

    fn binding(&self) -> Digest {
        self.yard.binding
    }

    fn timeout(&self) -> Duration {
        self.yard.max_timeout
    }

    fn result_kind(&self) -> ResultKind {
        ResultKind::Value
    }

    fn is_interruptible(&self) -> bool {
        self.operation == Operation::Exec
    }

    fn request(&self, arguments: &Value) -> Result<Option<HttpRequest>, Vec<Fault>> {
        let has_nul =
            |name: &&str| arguments[*name].as_str().is_some_and(|text| text.contains('\0'));
        match ["command", "cwd"].into_iter().find(has_nul) {
            Some(name) => Err(vec![Fault::new(name, "a shell can take no NUL")]),
            None => Ok(None),
        }
    }

    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        Ok(Box::new(Task::prepare(self, proposal, job).await?))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        let read = async { Task::prepare(self, proposal, job).await?.run(proposal).await };
        read.await.unwrap_or_else(Outcome::not_sent)
    }
}
