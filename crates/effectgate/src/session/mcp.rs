//! What the MCP door needs of a session, beyond the public API.

use std::time::Duration;

use effectgate_core::call::{Call, CallId, State};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{Amend, Pass};
use effectgate_core::mcp::{Demand, Feature};
use effectgate_core::shape::{Shape, size};
use effectgate_store::Input;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Session;
use crate::request::CallRequest;

/// How long one server may hold up a list that has the items of several.
const LIST_PATIENCE: Duration = Duration::from_secs(4);

/// The most that is kept of a part of an answer, in bytes.
const MAX_RESPONSES: usize = 64 << 10;

/// How often a session that only listens is checked for being in force.
const RECHECK: Duration = Duration::from_secs(10);

/// An agent, as its MCP client meets the gate.
#[derive(Clone)]
pub struct Bridge(pub Session);

/// An MCP server with something besides tools.
#[derive(Clone, Debug)]
pub struct Provider {
    /// Its source.
    pub source: String,
    /// Its prompts go by their own names.
    pub is_transparent: bool,
}

impl Bridge {
    /// Whether the person at the client may approve its calls.
    pub fn user_approves(&self) -> bool {
        self.0.agent(&self.0.gate.engine.revision()).is_ok_and(|agent| agent.user_approves)
    }

    /// Whether it may use schedules.
    pub fn may_schedule(&self) -> bool {
        self.0.may_schedule()
    }

    /// Whether it is a hosted agent, in its attempt's window.
    pub fn is_hosted(&self) -> bool {
        self.0.pass.as_ref().and_then(Pass::attempt).is_some()
    }

    /// Refuses every tool, the gate's own too, to a run that is blocked or over.
    pub async fn require_unblocked(&self) -> Result<(), Error> {
        let run = self.0.check_window(&self.0.gate.engine.revision()).await?;
        run.map_or(Ok(()), |run| run.require_unblocked())
    }

    /// Whether its tenant has any MCP server.
    pub fn has_servers(&self) -> bool {
        self.0.gate.engine.revision().catalog.mounts(self.0.actor.tenant()).next().is_some()
    }

    /// The servers that offer it `feature`.
    pub async fn providers(&self, feature: Feature) -> Result<Vec<Provider>, Error> {
        let revision = self.0.check_for_all().await?;
        let tools = self.0.visible(&revision).filter_map(|tool| tool.adapter.mcp());
        let mounts = tools.filter(|tool| tool.feature == Some(feature)).map(|tool| &tool.mount);
        Ok(mounts
            .map(|it| Provider {
                source: it.source.clone(),
                is_transparent: it.settings.transparent,
            })
            .collect())
    }

    /// Reads a list from every server that offers it, all at once and as one call against the rate. Those
    /// that are slow, or refused, are left out.
    pub async fn gather(&self, feature: Feature) -> Result<Vec<(Provider, Call)>, Error> {
        let (Self(session), providers) = (self, self.providers(feature).await?);
        let (revision, engine) = (&session.check().await?, &session.gate.engine);
        let agent = session.agent(revision)?;
        let caller = session.caller(revision, &agent);
        engine.admit_rate(caller)?;
        let reads = providers.into_iter().map(async |provider| {
            let read = engine.invoke(
                caller,
                CallRequest::new(feature.tool(&provider.source), json!({})),
                None,
            );
            Some((provider, timeout(LIST_PATIENCE, read).await.ok()?.ok()?))
        });
        Ok(join_all(reads).await.into_iter().flatten().collect())
    }

    /// Whether `request` would wait for a person. If so it counts against the rate, and otherwise its call will.
    pub async fn would_wait(&self, request: &CallRequest) -> Result<bool, Error> {
        let Self(session) = self;
        let (revision, engine) = (&session.check().await?, &session.gate.engine);
        let agent = session.agent(revision)?;
        let caller = session.caller(revision, &agent);
        let waits = engine.preview(caller, request.clone()).await?.approval_required;
        if waits {
            engine.admit_rate(caller)?;
        }
        Ok(waits)
    }

    /// [`Session::fetch`], for a call and whatever continues it. Where that is a question, it gives the call
    /// that the question is about.
    pub async fn pursue(&self, id: CallId, wait: Duration, shape: &Shape) -> Result<Call, Error> {
        let Self(session) = self;
        let (revision, record) = (session.check().await?, session.record(id).await?);
        session
            .show(
                &revision,
                session.gate.engine.pursue(record, wait, State::is_final).await?,
                shape,
            )
            .await
    }

    /// What a server has asked, if this question is pending and the agent may answer it.
    pub async fn demand(&self, question: CallId) -> Result<Option<Demand>, Error> {
        Ok(self.asked(question).await?.and_then(|input| input.demand))
    }

    /// Answers that question with a client's `responses`, or declines it, and says whether they were enough for
    /// either. Those that fill in only some of its forms are kept. This approves nothing.
    pub async fn fill(&self, question: CallId, responses: &Value) -> Result<bool, Error> {
        let (Self(session), store) = (self, &self.0.gate.engine.store);
        let Some(mut input) = self.asked(question).await? else { return Ok(true) };
        let Some(demand) = &mut input.demand else { return Ok(false) };
        let is_declined = demand.open_forms().any(|(key, _)| {
            matches!(responses[key]["action"].as_str(), Some("decline" | "cancel"))
        });
        let done = match (demand.take(responses), demand.answer()) {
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
                input.demand.iter_mut().for_each(Demand::reopen);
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
        Ok(of_servers
            .fold(start, |all, tool| all.text(&tool.policy.name).digest(tool.adapter.binding()))
            .finish())
    }

    /// Waits for that digest to differ from `known`. There is none once the gate closes, or the session ends.
    pub async fn tools_change(&self, known: Digest) -> Option<Digest> {
        let engine = &self.0.gate.engine;
        let mut revised = engine.revised.subscribe();
        loop {
            match self.tools_digest().await {
                Ok(digest) if digest != known => return Some(digest),
                Err(error) if !error.retryable => return None,
                _ => drop(
                    engine.closing.run_until_cancelled(timeout(RECHECK, revised.changed())).await?,
                ),
            }
        }
    }

    async fn asked(&self, question: CallId) -> Result<Option<Input>, Error> {
        let record = self.0.record(question).await?;
        if record.awaits_agent() {
            self.0.gate.engine.store.input(question).await
        } else {
            Ok(None)
        }
    }
}
