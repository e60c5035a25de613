//! The tool that pushes. Its arguments say what becomes of each ref, and the pack is its attachment.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::call::ResultKind;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Error, invalid_arguments};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_egress::Context;
use effectgate_load::heavy_if;
use serde_json::{Value, json};

use super::GitSource;
use super::pack::Pack;
use super::remote::Remote;
use super::report::ReportReader;
use super::repository::Service;
use super::review::review;
use super::updates::Push;
use crate::source::adapter::{Adapter, Job, Prepared, SearchTerms, ToolInfo, Traits};
use crate::source::tool::offer::Offer;

pub(super) struct PushTool(pub(super) Arc<GitSource>);

#[async_trait]
impl Adapter for PushTool {
    fn info(&self) -> ToolInfo<'_> {
        ToolInfo {
            summary: "Push to a git repository",
            description: "Creates, moves or deletes branches and tags. Run `git push`, of which the gate makes this call. It cannot be called directly.",
            server: Some(&self.0.url),
            ..ToolInfo::default()
        }
    }

    fn search_terms(&self) -> SearchTerms<'_> {
        SearchTerms {
            arguments: vec![("repository", true), ("updates", true)],
            ..SearchTerms::default()
        }
    }

    fn traits(&self) -> Traits {
        Traits {
            result_kind: ResultKind::Http,
            confirms_with_commits: true,
            // Whoever wrote the arguments could call a forced update a fast-forward.
            needs_protocol: Some(
                "Nothing was sent. Run `git push`, so that the gate can read the commits.",
            ),
            ..Traits::PLAIN
        }
    }

    fn input_schema(&self) -> Value {
        Push::schema()
    }

    fn binding(&self) -> Digest {
        self.0.binding
    }

    fn timeout(&self) -> Duration {
        self.0.upstream.settings().limits.timeout
    }

    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>> {
        let push = Push::of(arguments)?;
        Ok(Action::Http(push.repository.exchange(
            &self.0.url,
            Service::ReceivePack,
            false,
            push.commands(),
        )))
    }

    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        let context = Context { reader: Some(Arc::new(ReportReader)), ..job.context };
        Ok(Box::new(self.0.upstream.prepare(proposal, context).await?))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        self.0.upstream.read(proposal, job.context).await
    }

    async fn confirm(
        &self,
        proposal: &Proposal,
        Job { context, .. }: Job,
    ) -> Result<Value, String> {
        let push = Push::of(proposal.arguments()).map_err(|it| invalid_arguments(&it).message)?;
        let read = || {
            proposal
                .attachment()
                .map(|it| Pack::read(it.contents()?.clone(), push.hash()))
                .transpose()
        };
        let pack = heavy_if(true, read).await.map_err(|error| error.message)?;
        let remote = Remote::new(&self.0, &push.repository, &context.keyring, &context.scrubber);
        Ok(json!(review(&remote, &push, pack).await))
    }
}

impl Offer for PushTool {
    fn name(&self) -> &str {
        &self.0.push
    }

    fn route(&self) -> Option<String> {
        Some("push".into())
    }

    fn spellings(&self) -> Vec<(&str, &str)> {
        ["repository", "path", "updates", "atomic", "options", "shallow"]
            .map(|name| (name, name))
            .into()
    }

    fn input_schema(&self) -> Value {
        Push::schema()
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    fn level(&self, _: Effect) -> Level {
        Level::Medium
    }

    /// A push says what each ref must be now, so one that has landed cannot land again by mistake.
    fn dedupe(&self) -> Dedupe {
        Dedupe::InFlight
    }
}
