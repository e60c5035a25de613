//! Tools that are operations of an OpenAPI service.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::call::{CallResult, NextCall, ResultKind, next_call};
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::http::HttpRequest;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_egress::Upstream;
use effectgate_openapi::Operation;
use effectgate_store::Claim;
use serde_json::Value;

use super::{About, Adapter, Job, Prepared, Terms};

/// What the tools of one source share.
pub(crate) struct HttpService {
    pub(crate) upstream: Arc<Upstream>,

    /// Covers the credential's reference, and the headers that the gate adds.
    pub(crate) binding: Digest,
}

pub(crate) struct HttpTool {
    pub(crate) service: Arc<HttpService>,
    pub(crate) operation: Operation,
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
        Ok(Box::new(self.service.upstream.prepare(proposal, job.context).await?))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        self.service.upstream.read(proposal, job.context).await
    }
}

#[async_trait]
impl Prepared for effectgate_egress::Prepared<'_> {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        self.send(claim).await
    }
}
