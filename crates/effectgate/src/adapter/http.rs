//! Tools that are operations of an OpenAPI service.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use effectgate_core::call::{CallResult, NextCall, ResultKind, State, next_call};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::Error;
use effectgate_core::http::HttpRequest;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::ReplyRules;
use effectgate_core::resource::{self, Goal, Snapshot};
use effectgate_core::schema::Fault;
use effectgate_core::tool::Effect;
use effectgate_egress::Upstream;
use effectgate_openapi::Operation;
use effectgate_store::Claim;
use parking_lot::Mutex;
use serde_json::Value;

use super::snapshots::Snapshots;
use super::{About, Adapter, Job, Prepared, Terms};

/// What the tools of one source share.
pub(crate) struct HttpService {
    pub(crate) upstream: Arc<Upstream>,

    /// Covers the credential's reference, and the headers that the gate adds.
    pub(crate) binding: Digest,

    pub(crate) snapshots: Mutex<Snapshots>,
}

pub(crate) struct HttpTool {
    pub(crate) service: Arc<HttpService>,
    pub(crate) operation: Operation,
    /// Present if a PUT or a DELETE at its path may need a snapshot: the size up to which that has contents.
    pub(crate) snapshot_bytes: Option<u64>,
}

impl HttpTool {
    /// Awaits the `exchange` of `proposal`. A GET leaves a snapshot of its resource, and a write uses that up.
    async fn track(
        &self,
        proposal: &Proposal,
        rules: &ReplyRules,
        exchange: impl Future<Output = Outcome>,
    ) -> Outcome {
        let Some(max_bytes) = self.snapshot_bytes else { return exchange.await };
        let (operation, snapshots) = (&self.operation, &self.service.snapshots);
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
            let is_met = goal(operation, proposal.arguments()).and_then(|it| it.is_met_by(&before));
            outcome.ending.has_baseline = is_met == Some(false);
        }
        outcome
    }
}

/// The state in which a call with these `arguments` is to leave its resource, if a read could show that.
pub(crate) fn goal<'a>(operation: &'a Operation, arguments: &'a Value) -> Option<Goal<'a>> {
    Goal::of(operation.method(), operation.path(), arguments, || operation.input_schema())
}

#[async_trait]
impl Adapter for HttpTool {
    fn about(&self) -> About<'_> {
        let Self { operation, .. } = self;
        About {
            summary: operation.summary(),
            description: operation.description(),
            method: Some(operation.method()),
            path: Some(operation.path()),
        }
    }

    fn terms(&self) -> Terms<'_> {
        let Self { operation, .. } = self;
        Terms {
            id: operation.id(),
            tags: operation.tags().collect(),
            arguments: operation.parameters().map(|it| (it.argument, it.required)).collect(),
            deprecated: operation.deprecated(),
        }
    }

    fn operation(&self) -> Option<&Operation> {
        Some(&self.operation)
    }

    fn aliases(&self) -> Vec<(&str, &str)> {
        self.operation.aliases().collect()
    }

    fn links(&self, arguments: &Value, result: &CallResult) -> Vec<NextCall> {
        let links = self.operation.next_calls(
            arguments,
            result.status.unwrap_or_default(),
            &result.headers,
            &result.body,
        );
        links
            .into_iter()
            .map(|link| next_call(link.tool, link.arguments, link.description))
            .collect()
    }

    fn input_schema(&self) -> Value {
        self.operation.input_schema()
    }

    fn binding(&self) -> Digest {
        self.service.binding
    }

    fn timeout(&self) -> Duration {
        self.service.upstream.settings().limits.timeout
    }

    fn result_kind(&self) -> ResultKind {
        ResultKind::Http
    }

    fn request(&self, arguments: &Value) -> Result<Option<HttpRequest>, Vec<Fault>> {
        self.operation.request(arguments).map(Some)
    }

    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        let rules = Arc::clone(&job.context.rules);
        let request = self.service.upstream.prepare(proposal, job.context).await?;
        Ok(Box::new(PreparedRequest { tool: self, rules, request }))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        let rules = Arc::clone(&job.context.rules);
        self.track(proposal, &rules, pin!(self.service.upstream.read(proposal, job.context))).await
    }
}

struct PreparedRequest<'a> {
    tool: &'a HttpTool,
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
