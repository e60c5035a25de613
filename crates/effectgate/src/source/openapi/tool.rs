//! Tools that are operations of an OpenAPI service.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::call::{CallResult, NextCall, ResultKind, State, next_call};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::Error;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::ReplyRules;
use effectgate_core::resource::{self, Goal, Snapshot};
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level, default_dedupe, default_effect, default_level};
use effectgate_openapi::{Fit, Incoming, Operation};
use effectgate_store::Claim;
use serde_json::Value;

use super::OpenApiSource;
use crate::source::adapter::{ANY_CHANGE, Adapter, Job, Prepared, SearchTerms, ToolInfo, Traits};
use crate::source::tool::offer::Offer;

pub(super) struct OpenApiTool {
    pub(super) source: Arc<OpenApiSource>,
    pub(super) operation: Operation,
    /// Present if a PUT or a DELETE at its path may need a snapshot: the size up to which that has contents.
    pub(super) snapshot_bytes: Option<u64>,
}

impl OpenApiTool {
    /// Awaits the `exchange` of `proposal`. A GET leaves a snapshot of its resource, and a write uses that up.
    async fn track(
        &self,
        proposal: &Proposal,
        rules: &ReplyRules,
        exchange: impl Future<Output = Outcome>,
    ) -> Outcome {
        let Some(max_bytes) = self.snapshot_bytes else { return exchange.await };
        let (operation, snapshots) = (&self.operation, &self.source.snapshots);
        let address = Hasher::new("resource").text(proposal.tenant()).text(operation.path());
        let address = address.json(&resource::address(proposal.arguments())).finish();

        if proposal.effect() == Effect::Read {
            let outcome = exchange.await;
            if operation.method() == "GET"
                && let Some(snapshot) = Snapshot::of(&outcome, rules, max_bytes)
            {
                snapshots.lock().put(address, snapshot, Instant::now());
            }
            return outcome;
        }
        let before = snapshots.lock().take(address, Instant::now());
        let mut outcome = exchange.await;
        // A read that overlapped with this write is no baseline for the next.
        snapshots.lock().take(address, Instant::now());
        if let (Some(before), State::Unknown) = (before, outcome.ending.state) {
            let is_met = self.goal(proposal.arguments()).and_then(|it| it.is_met_by(&before));
            outcome.ending.has_baseline = is_met == Some(false);
        }
        outcome
    }
}

#[async_trait]
impl Adapter for OpenApiTool {
    fn info(&self) -> ToolInfo<'_> {
        let Self { operation, .. } = self;
        ToolInfo {
            summary: operation.summary(),
            description: operation.description(),
            method: Some(operation.method()),
            path: Some(operation.path()),
            server: operation.server(),
        }
    }

    fn search_terms(&self) -> SearchTerms<'_> {
        let Self { operation, .. } = self;
        SearchTerms {
            id: operation.id(),
            tags: operation.tags().collect(),
            arguments: operation.parameters().map(|it| (it.argument, it.required)).collect(),
            deprecated: operation.deprecated(),
        }
    }

    fn traits(&self) -> Traits {
        Traits { result_kind: ResultKind::Http, has_imported_schema: true, ..Traits::PLAIN }
    }

    fn change_phrase(&self) -> &'static str {
        if self.operation.method() == "DELETE" { "delete something in" } else { ANY_CHANGE }
    }

    fn fit(&self, incoming: &Incoming<'_>) -> Option<Fit> {
        self.operation.fit(incoming)
    }

    fn arguments_of(&self, incoming: &Incoming<'_>, schema: &Value) -> Result<Value, Vec<Fault>> {
        self.operation.arguments(incoming, schema)
    }

    fn goal<'a>(&'a self, arguments: &'a Value) -> Option<Goal<'a>> {
        let Self { operation, .. } = self;
        Goal::of(operation.method(), operation.path(), arguments, || operation.input_schema())
    }

    fn aliases(&self) -> Vec<(&str, &str)> {
        self.operation.aliases().collect()
    }

    fn links(&self, arguments: &Value, result: &CallResult) -> Vec<NextCall> {
        let CallResult { status, headers, body, .. } = result;
        let links = self.operation.next_calls(arguments, status.unwrap_or_default(), headers, body);
        links.into_iter().map(|it| next_call(it.tool, it.arguments, it.description)).collect()
    }

    fn input_schema(&self) -> Value {
        self.operation.input_schema()
    }

    fn binding(&self) -> Digest {
        self.source.binding
    }

    fn timeout(&self) -> Duration {
        self.source.upstream.settings().limits.timeout
    }

    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>> {
        self.operation.request(arguments).map(Action::Http)
    }

    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        let rules = Arc::clone(&job.context.rules);
        let request = self.source.upstream.prepare(proposal, job.context).await?;
        Ok(Box::new(PreparedRequest { tool: self, rules, request }))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        let rules = Arc::clone(&job.context.rules);
        self.track(proposal, &rules, pin!(self.source.upstream.read(proposal, job.context))).await
    }
}

struct PreparedRequest<'a> {
    tool: &'a OpenApiTool,
    rules: Arc<ReplyRules>,
    request: effectgate_egress::Prepared<'a>,
}

#[async_trait]
impl Prepared for PreparedRequest<'_> {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        let proposal = Arc::clone(claim.proposal());
        self.tool.track(&proposal, &self.rules, pin!(self.request.send(claim))).await
    }
}

impl Offer for Operation {
    fn name(&self) -> &str {
        self.name()
    }

    fn route(&self) -> Option<String> {
        Some(format!("{} {}", self.method(), self.path()))
    }

    fn id(&self) -> Option<&str> {
        self.id()
    }

    fn spellings(&self) -> Vec<(&str, &str)> {
        self.parameters().map(|it| (it.name, it.argument)).collect()
    }

    fn input_schema(&self) -> Value {
        self.input_schema()
    }

    fn effect(&self) -> Effect {
        default_effect(self.method())
    }

    fn level(&self, effect: Effect) -> Level {
        default_level(self.method(), effect)
    }

    fn dedupe(&self) -> Dedupe {
        default_dedupe(self.method(), self.path(), self.creates())
    }

    fn reads_one(&self) -> bool {
        self.path().trim_end_matches('/').rsplit('/').next().is_some_and(|last| last.contains('{'))
    }
}
