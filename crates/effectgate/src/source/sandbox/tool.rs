//! The tools of a `sandbox` source.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::ledger::{Record, Scratch};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::run::RunId;
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_sandbox::Changes;
use effectgate_store::Input;
use serde::Deserialize;
use serde_json::Value;

use super::SandboxSource;
use super::operation::Operation;
use super::pool::key_of;
use super::task::Task;
use crate::source::adapter::{Adapter, Job, Prepared, SearchTerms, ToolInfo, Traits};
use crate::source::host::Host;
use crate::source::tool::offer::Offer;
use crate::source::tool::recovery::Finding;

/// How long the node that has a sandbox has to claim a call that is left for it, besides two leases.
const HANDOVER: Duration = Duration::from_secs(30);

pub(super) struct SandboxTool {
    pub(super) source: Arc<SandboxSource>,
    pub(super) operation: Operation,
    name: String,
    schema: Value,
}

impl SandboxTool {
    pub(super) fn new(source: &Arc<SandboxSource>, operation: Operation) -> Self {
        Self {
            source: Arc::clone(source),
            operation,
            name: operation.tool(&source.name),
            schema: operation.schema(source.max_timeout),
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
        let properties = self.schema["properties"].as_object().into_iter().flatten();
        properties.map(|(name, _)| (&**name, &**name)).collect()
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
    fn info(&self) -> ToolInfo<'_> {
        let description = self.operation.description();
        let summary = description.lines().next().unwrap_or_default();
        ToolInfo { summary, description, ..ToolInfo::default() }
    }

    fn search_terms(&self) -> SearchTerms<'_> {
        SearchTerms { id: Some(self.operation.name()), ..SearchTerms::default() }
    }

    fn input_schema(&self) -> Value {
        self.schema.clone()
    }

    fn binding(&self) -> Digest {
        self.source.binding
    }

    fn timeout(&self) -> Duration {
        self.source.max_timeout
    }

    fn traits(&self) -> Traits {
        Traits {
            is_stateful: true,
            is_interruptible: self.operation == Operation::Exec,
            confirms_with_diff: self.operation == Operation::PublishFiles,
            ..Traits::PLAIN
        }
    }

    fn change_phrase(&self) -> &'static str {
        match self.operation {
            Operation::PublishFiles => "change the lasting workspace of",
            _ => "act inside its sandbox",
        }
    }

    async fn locate(
        &self,
        host: &dyn Host,
        proposal: &Proposal,
    ) -> Result<Option<Duration>, Error> {
        if self.operation.needs_sandbox()
            && host.sandboxes().is_elsewhere(&self.source, proposal).await?
        {
            return Ok(Some(HANDOVER + 2 * host.lease()));
        }
        self.source.probe().await.map(|_| None)
    }

    async fn scratch(
        &self,
        host: &dyn Host,
        proposal: &Proposal,
        run: RunId,
    ) -> Result<Option<Scratch>, Error> {
        let commands = [Operation::Exec, Operation::StartProcess];
        Ok(match self.operation {
            Operation::Exec | Operation::StartProcess => Some(Scratch::Changes {
                since: host.sandboxes().made_at(host, key_of(&self.source, proposal), run).await?,
                keeps_running: self.operation == Operation::StartProcess,
            }),
            Operation::PublishFiles => Some(Scratch::Exports {
                changed_by: commands.map(|it| it.tool(&self.source.name)).into(),
            }),
            _ => None,
        })
    }

    fn diff_has_changed(&self, then: Value, now: Value) -> bool {
        let [then, now] = [then, now].map(|diff| Changes::deserialize(diff).ok());
        then.zip(now).is_some_and(|(then, now)| then.contents().ne(now.contents()))
    }

    async fn reconcile(&self, host: &Arc<dyn Host>, call: &Record, input: &Input) -> Finding {
        match host.sandboxes().last_stage(&self.source, call).await {
            Some(stage) => self.recover(call, &input.arguments, stage).await,
            None => Finding::Unclear,
        }
    }

    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>> {
        let has_nul =
            |name: &&str| arguments[*name].as_str().is_some_and(|text| text.contains('\0'));
        match ["command", "cwd"].into_iter().find(has_nul) {
            Some(name) => Err(vec![Fault::new(name, "a shell can take no NUL")]),
            None => Ok(Action::Local),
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
