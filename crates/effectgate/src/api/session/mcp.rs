//! What the MCP interface needs of a session, beyond the public API.

use std::time::Duration;

use effectgate_core::call::{Call, CallId, State};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{Amend, AttemptToken};
use effectgate_core::mcp::{Feature, InputRequest};
use effectgate_core::shape::{Shape, size};
use effectgate_store::Input;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Session;
use crate::features::calls::call_as;
use crate::pipeline::wait;
use crate::request::CallRequest;
use crate::source::tool::CatalogTool;

/// How long one server may hold up a list that has the items of several.
const LIST_PATIENCE: Duration = Duration::from_secs(4);

/// The most that is kept of a part of an answer, in bytes.
const MAX_RESPONSES: usize = 64 << 10;

/// How often a session that only listens is checked for being in force.
const RECHECK: Duration = Duration::from_secs(10);

/// An agent, as its MCP client meets the gate.
#[derive(Clone)]
pub struct McpAgent(pub Session);

/// An MCP server with something besides tools.
#[derive(Clone, Debug)]
pub struct Provider {
    /// The name of the server's source.
    pub source: String,
    /// The server's prompts go by their own names.
    pub is_transparent: bool,
}

impl McpAgent {
    /// Whether the person at the client may approve its calls.
    pub fn user_approves(&self) -> bool {
        self.0.agent(&self.0.node().revision()).is_ok_and(|agent| agent.user_approves)
    }

    /// Whether the agent may use schedules.
    pub fn may_schedule(&self) -> bool {
        self.0.identity.may_schedule(self.0.node())
    }

    /// Whether the agent is a hosted agent, in its attempt's window.
    pub fn is_hosted(&self) -> bool {
        self.0.identity.attempt.as_ref().and_then(AttemptToken::attempt).is_some()
    }

    /// Refuses every tool, the gate's own too, to a run that is blocked or over.
    pub async fn require_unblocked(&self) -> Result<(), Error> {
        let run = self.0.identity.check_window(self.0.node(), &self.0.node().revision()).await?;
        run.map_or(Ok(()), |run| run.require_unblocked())
    }

    /// Whether the agent's tenant has any MCP server.
    pub fn has_servers(&self) -> bool {
        let revision = self.0.node().revision();
        let mut discovered = revision.catalog.discovered(self.0.actor().tenant());
        discovered.any(|(name, _)| !revision.config.plain["sources"][name]["mcp"].is_null())
    }

    /// The servers that offer `feature` to the agent.
    pub async fn providers(&self, feature: Feature) -> Result<Vec<Provider>, Error> {
        let revision = self.0.check_for_all().await?;
        let tools = self.0.visible(&revision).filter(|tool| tool.traits.feature == Some(feature));
        let provider = |tool: &CatalogTool| Provider {
            source: tool.policy.source.clone(),
            is_transparent: tool.traits.is_transparent,
        };
        Ok(tools.map(provider).collect())
    }

    /// Reads a list from every server that offers it, all at once and as one call against the rate. Those
    /// that are slow, or refused, are left out.
    pub async fn gather(&self, feature: Feature) -> Result<Vec<(Provider, Call)>, Error> {
        let (Self(session), providers) = (self, self.providers(feature).await?);
        let principal = &session.identity.principal(session.node(), &[]).await?;
        session.pipeline().admit_rate(principal)?;
        let reads = providers.into_iter().map(async |provider| {
            let request = CallRequest::new(feature.tool(&provider.source), json!({}));
            let read = call_as(session.pipeline(), principal, request, None);
            Some((provider, *timeout(LIST_PATIENCE, read).await.ok()?.ok()?))
        });
        Ok(join_all(reads).await.into_iter().flatten().collect())
    }

    /// Whether `request` would wait for a person. If so it counts against the rate, and otherwise its call will.
    pub async fn would_wait(&self, request: &CallRequest) -> Result<bool, Error> {
        let Self(session) = self;
        let principal = &session.identity.principal(session.node(), &[]).await?;
        let waits = session.pipeline().preview(principal, request.clone()).await?.approval_required;
        if waits {
            session.pipeline().admit_rate(principal)?;
        }
        Ok(waits)
    }

    /// [`Session::fetch`], for a call and whatever continues it. Where that is a question, it gives the call
    /// that the question is about.
    pub async fn pursue(&self, id: CallId, wait: Duration, shape: &Shape) -> Result<Call, Error> {
        let Self(session) = self;
        let (revision, record) = (session.check().await?, session.record(id).await?);
        let record = wait::for_thread(session.node(), record, wait, State::is_final).await?;
        session.show(&revision, record, shape).await
    }

    /// What a server has asked, if this question is pending and the agent may answer it.
    pub async fn input_request(&self, question: CallId) -> Result<Option<InputRequest>, Error> {
        Ok(self.asked(question).await?.and_then(|input| input.input_request))
    }

    /// Answers that question with a client's `responses`, or declines it, and says whether they were enough for
    /// either. Those that fill in only some of its forms are kept. This approves nothing.
    pub async fn fill(&self, question: CallId, responses: &Value) -> Result<bool, Error> {
        let (Self(session), store) = (self, self.0.store());
        let Some(mut input) = self.asked(question).await? else { return Ok(true) };
        let Some(input_request) = &mut input.input_request else { return Ok(false) };
        let is_declined = input_request.open_forms().any(|(key, _)| {
            matches!(responses[key]["action"].as_str(), Some("decline" | "cancel"))
        });
        let done = match (input_request.take(responses), input_request.answer()) {
            _ if is_declined => session.cancel(question, Some("its user declined")).await,
            (_, Some(answer)) => session.respond(question, answer).await,
            (true, None) if size(responses) <= MAX_RESPONSES => {
                let amend = Amend { id: question, input: store.seal_input(question, &input)? };
                return store.execute(amend).await.map(|()| false);
            }
            (_, None) => return Ok(false),
        };
        match done {
            // All of its forms are put again, since any of them may hold the fault.
            Err(error) if error.code == Code::InvalidArguments => {
                input.input_request.iter_mut().for_each(InputRequest::reopen);
                let amend = Amend { id: question, input: store.seal_input(question, &input)? };
                store.execute(amend).await.map(|()| false)
            }
            Err(error) if error.code != Code::AlreadyDecided => Err(error),
            _ => Ok(true),
        }
    }

    /// Covers the agent's tools, and nobody else's.
    pub async fn tools_digest(&self) -> Result<Digest, Error> {
        let revision = self.0.check().await?;
        let of_servers = self.0.visible(&revision).filter(|tool| tool.tenant.is_some());
        let start = Hasher::new("tools").digest(revision.digest);
        let add = |all: Hasher, tool: &CatalogTool| {
            all.text(&tool.policy.name).digest(tool.adapter.binding())
        };
        Ok(of_servers.fold(start, add).finish())
    }

    /// Waits for that digest to differ from `known`. There is none once the gate closes, or the session ends.
    pub async fn tools_change(&self, known: Digest) -> Option<Digest> {
        let node = self.0.node();
        let mut revised = node.revised.subscribe();
        loop {
            match self.tools_digest().await {
                Ok(digest) if digest != known => return Some(digest),
                Err(error) if !error.retryable => return None,
                _ => {}
            }
            let _ = node.closing.run_until_cancelled(timeout(RECHECK, revised.changed())).await?;
        }
    }

    async fn asked(&self, question: CallId) -> Result<Option<Input>, Error> {
        let record = self.0.record(question).await?;
        if record.awaits_agent() { self.0.store().input(question).await } else { Ok(None) }
    }
}
