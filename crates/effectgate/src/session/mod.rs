//! The gate, as one agent or approver meets it.

pub(crate) mod desk;
mod directory;
mod grants;
pub(crate) mod mcp;
mod pins;
mod plans;
pub(crate) mod proxy;
mod runs;
mod schedules;
mod secrets;
mod tools;
pub(crate) mod window;

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{Call, CallId, Evidence, State, Verdict};
use effectgate_core::error::{Code, Error, error, no_such_call, with_hint};
use effectgate_core::ledger::{
    Actor, Advance, Event, Holder, Issued, Pass, Read, Record, Role, Token,
};
use effectgate_core::policy::Origin;
use effectgate_core::question::ASK;
use effectgate_core::secret::Secret;
use effectgate_core::shape::Shape;
use effectgate_core::stream::StreamEvent;
use effectgate_egress::{Listener, Piece};
use effectgate_store::Filter;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;

pub use self::directory::{NewToken, TokenRequest};
pub use self::pins::{Difference, ToolChange};
use crate::config::DEFAULT_TENANT;
use crate::engine::{self, Caller};
use crate::gate::Gate;
use crate::identity::Vouched;
use crate::request::{CallFilter, CallPage, CallRequest, Preview};
use crate::revision::{AgentProfile, Revision};

/// The longest reason, in bytes.
const MAX_REASON: usize = 4096;

/// How long cancelling waits for a call that is being sent to stop.
const STOP_WAIT: Duration = Duration::from_secs(5);

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// One agent's or approver's way into a [`Gate`].
///
/// Agents make calls and see their own. Approvers decide calls, and see their tenant's. Whatever is
/// someone else's reads exactly as if it did not exist.
///
/// An `Err` is a refusal, and has changed nothing. A call that went wrong is an `Ok`, with its
/// `state` and `error`.
#[derive(Clone, Debug)]
pub struct Session {
    gate: Gate,
    actor: Actor,
    /// The token that it came with, if that was made at run time.
    issued: Option<Arc<Issued>>,
    /// What its JWT said, if it came with one.
    vouched: Option<Arc<Vouched>>,
    /// For a sandbox or a run whose agent came by either of those: the configured agent whose settings that had.
    borrowed: Option<String>,
    /// Its place in a run.
    pass: Option<Pass>,
    /// Its attempt's id.
    execution: Option<Secret>,
    /// How it proved who it is.
    holder: Option<Holder>,
    origin: Origin,
}

impl Session {
    pub(crate) fn new(gate: Gate, actor: Actor) -> Self {
        Self {
            gate,
            actor,
            issued: None,
            vouched: None,
            borrowed: None,
            pass: None,
            execution: None,
            holder: None,
            origin: Origin::Library,
        }
    }

    pub(crate) fn of_token(gate: Gate, issued: Issued) -> Self {
        let Token { tenant, name, role, .. } = issued.token.clone();
        let actor = if role == Role::Agent {
            Actor::Agent { tenant, name }
        } else {
            Actor::Approver { tenant, name }
        };
        Self { issued: Some(Arc::new(issued)), ..Self::new(gate, actor) }
    }

    pub(crate) fn of_jwt(gate: Gate, vouched: Vouched) -> Self {
        let actor = vouched.actor();
        Self { vouched: Some(Arc::new(vouched)), ..Self::new(gate, actor) }
    }

    pub(crate) fn held_by(self, holder: Holder) -> Self {
        Self { holder: Some(holder), ..self }
    }

    /// The same, for calls that come by another door. Rules see it as `origin`.
    #[must_use]
    pub fn via(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// How long a door that has no `wait` of its own should wait for a person; none for an approver.
    pub fn hold(&self) -> Option<Duration> {
        self.agent(&self.gate.engine.revision()).ok().map(|agent| agent.hold)
    }

    /// Proposes a call. Once it is claimed, dropping this future does not interrupt it.
    pub async fn call(&self, request: CallRequest) -> Result<Call, Error> {
        self.call_with(request, None).await
    }

    /// [`Session::call`], which also hands `on_event` each event of a reply that is a stream, filtered,
    /// as it comes. The stream waits for `on_event`, and is aborted if that breaks.
    ///
    /// A call that is replayed, or that another process sent, gives its stored events instead.
    pub async fn stream<F>(
        &self,
        request: CallRequest,
        mut on_event: impl FnMut(StreamEvent) -> F,
    ) -> Result<Call, Error>
    where
        F: Future<Output = ControlFlow<()>>,
    {
        let (listener, mut pieces) = Listener::new();
        let (abort, mut was_live) = (listener.abort.clone(), false);
        let listening = async {
            while let Some(piece) = pieces.recv().await {
                was_live = true;
                if let Piece::Event(event) = piece
                    && on_event(event).await.is_break()
                {
                    abort.cancel();
                    pieces.close();
                    return;
                }
            }
        };
        let (call, ()) = tokio::join!(self.call_with(request, Some(listener)), listening);
        let call = call?;
        let stored = call
            .result
            .iter()
            .filter(|it| it.stream.is_some() && !was_live && call.state == State::Succeeded);
        let stored: Vec<_> = stored
            .filter_map(|it| Vec::<StreamEvent>::deserialize(&it.body).ok())
            .flatten()
            .collect();
        for event in stored {
            if on_event(event).await.is_break() {
                break;
            }
        }
        Ok(call)
    }

    pub(crate) async fn call_with(
        &self,
        request: CallRequest,
        listener: Option<Listener>,
    ) -> Result<Call, Error> {
        let engine = &self.gate.engine;
        let answering = async {
            let revision = &self.check_for(&[&request.tool]).await?;
            let agent = self.agent(revision)?;
            let caller = self.caller(revision, &agent);
            engine.admit_rate(caller)?;
            self.keep_id_out(&request.arguments)?;
            let call = engine.invoke(caller, request, listener).await?;
            self.check_token().map(|()| call)
        };
        engine.observe_call(&self.actor, self.origin, answering).await
    }

    /// Says what would become of a new call. It fetches no secret, sends nothing and stores nothing.
    pub async fn preview(&self, request: CallRequest) -> Result<Preview, Error> {
        let revision = &self.check_for(&[&request.tool]).await?;
        let agent = self.agent(revision)?;
        let caller = self.caller(revision, &agent);
        self.gate.engine.admit_rate(caller)?;
        self.gate.engine.preview(caller, request).await
    }

    /// A call as it stands now.
    pub async fn get(&self, id: CallId) -> Result<Call, Error> {
        self.wait(id, Duration::ZERO).await
    }

    /// A call as it stands once it is final, or after `timeout`, which is ten minutes at most.
    pub async fn wait(&self, id: CallId, timeout: Duration) -> Result<Call, Error> {
        self.fetch(id, timeout, &Shape::default()).await
    }

    /// [`Session::wait`], for one part of the result. It comes from the stored result, so nothing is
    /// sent again.
    pub async fn fetch(&self, id: CallId, timeout: Duration, shape: &Shape) -> Result<Call, Error> {
        let (revision, record) = (self.check().await?, self.record(id).await?);
        self.show(&revision, self.gate.engine.follow(record, timeout, State::is_final).await, shape)
            .await
    }

    /// A page of calls, the newest first.
    pub async fn list(&self, filter: CallFilter) -> Result<CallPage, Error> {
        let limit = page_size(filter.limit);
        let mut records = self.records(filter, limit + 1).await?;
        let next_cursor = cut_page(&mut records, limit, |record| record.id.to_string());
        let calls =
            records.into_iter().map(|record| self.gate.engine.show_with(record, None)).collect();
        Ok(CallPage { calls, next_cursor })
    }

    /// Approves a held call, which is then sent with no further request. `digest` is the one from the
    /// call that the person was shown.
    pub async fn approve(
        &self,
        id: CallId,
        digest: &str,
        reason: Option<&str>,
    ) -> Result<Call, Error> {
        self.advance(id, Event::Approve(digest.to_owned()), reason).await
    }

    /// Answers a question: with one of its choices, with text, or with an object that fits its schema.
    pub async fn respond(&self, id: CallId, answer: Value) -> Result<Call, Error> {
        self.check().await?;

        self.gate.engine.respond(id, answer, &self.actor).await
    }

    /// Rejects a held call. The agent reads the reason.
    pub async fn reject(&self, id: CallId, reason: Option<&str>) -> Result<Call, Error> {
        self.advance(id, Event::Reject, reason).await
    }

    /// Withdraws a call that has not been sent. An agent may cancel its own.
    ///
    /// A running command, or a call that is being sent to an MCP server, is told to stop, and is given as it stands
    /// after that. The latter's outcome may well be unknown.
    pub async fn cancel(&self, id: CallId, reason: Option<&str>) -> Result<Call, Error> {
        let (revision, record) = (self.check().await?, self.record(id).await?);
        let tool = revision.catalog.get(Some(&record.tenant), &record.tool);
        if record.state != State::Sending
            || tool.is_none_or(|tool| !tool.adapter.is_interruptible())
        {
            return self.advance(id, Event::Cancel, reason).await;
        }
        self.advance(id, Event::Interrupt, reason).await?;
        let record =
            self.gate.engine.follow(record, STOP_WAIT, |state| state != State::Sending).await;
        self.show(&revision, record, &Shape::default()).await
    }

    /// Withdraws the unsent calls that were made with this `session` and `turn`, and gives them. The
    /// grants that the turn's approvals have left are revoked.
    pub async fn cancel_turn(&self, session: &str, turn: &str) -> Result<Vec<Call>, Error> {
        let mut cancelled = Vec::new();
        for state in [State::Pending, State::Ready] {
            let mut filter = CallFilter {
                state: Some(state),
                session: Some(session.to_owned()),
                ..CallFilter::default()
            };
            while let page @ [.., last] = self.records(filter.clone(), MAX_PAGE).await?.as_slice() {
                for record in page.iter().filter(|record| record.turn.as_deref() == Some(turn)) {
                    match self
                        .advance(record.id, Event::Cancel, Some("its turn was cancelled"))
                        .await
                    {
                        Err(error) if error.code == Code::AlreadyDecided => {}
                        call => cancelled.push(call?),
                    }
                }
                filter.cursor = Some(last.id.to_string());
            }
        }
        self.revoke_turn(session, turn).await.map(|()| cancelled)
    }

    /// Records a person's verdict on a call whose outcome is unknown.
    pub async fn resolve(
        &self,
        id: CallId,
        verdict: Verdict,
        reason: Option<&str>,
    ) -> Result<Call, Error> {
        self.advance(id, Event::Resolve(verdict, Evidence::Person), reason).await
    }

    async fn record(&self, id: CallId) -> Result<Record, Error> {
        let record = self.gate.engine.store.query(Read { id, by: self.actor.clone() }).await??;
        // Unattended work neither waits for another task's call, nor withdraws it.
        let is_others = self.unattended().is_some_and(|pass| record.run_id() != Some(pass.run));
        if is_others && matches!(record.state, State::Pending | State::Ready | State::Sending) {
            return Err(no_such_call());
        }
        Ok(record)
    }

    async fn show(
        &self,
        revision: &Revision,
        record: Record,
        shape: &Shape,
    ) -> Result<Call, Error> {
        let mut call = self.gate.engine.show(record, &self.actor).await?;
        self.check_token()?;
        engine::shape(&mut call, shape, self.agent(revision).ok().as_deref(), self.origin);
        Ok(call)
    }

    async fn advance(&self, id: CallId, event: Event, reason: Option<&str>) -> Result<Call, Error> {
        self.check().await?;
        let engine = &self.gate.engine;
        let advance =
            Advance { id, event, by: self.actor.clone(), reason: checked_reason(reason)? };
        engine.show(engine.store.execute(advance).await??, &self.actor).await
    }

    async fn records(&self, filter: CallFilter, limit: usize) -> Result<Vec<Record>, Error> {
        let revision = self.check().await?;
        let CallFilter { state, tenant, agent, tool, session, plan, cursor, .. } = filter;
        let Some((tenant, agent)) = self.scope(tenant, agent) else { return Ok(Vec::new()) };
        let tool = tool.map(|name| {
            revision
                .catalog
                .get(self.actor.tenant(), &name)
                .map_or(name, |tool| tool.policy.name.clone())
        });
        let (before, without_held_steps) = (parse_cursor(cursor)?, plan.is_none());
        let filter =
            Filter { tenant, agent, tool, session, state, before, plan, without_held_steps };
        let store = &self.gate.engine.store;
        let is_narrow =
            filter.agent.is_some() || filter.tool.is_some() || state.is_some_and(State::is_final);
        if filter.tenant.is_some() || !is_narrow {
            return store.list(filter, limit).await;
        }
        // The indexes for these begin with the tenant.
        let mut records = Vec::new();
        for tenant in store.tenants_with_calls().await? {
            records.extend(
                store.list(Filter { tenant: Some(tenant), ..filter.clone() }, limit).await?,
            );
            records.sort_by_key(|record| std::cmp::Reverse(record.id));
            records.truncate(limit);
        }
        Ok(records)
    }

    /// The tenant and agent that a list is narrowed to, where these were asked for; none if it must be empty.
    fn scope(
        &self,
        tenant: Option<String>,
        agent: Option<String>,
    ) -> Option<(Option<String>, Option<String>)> {
        let agent = match &self.actor {
            Actor::Agent { name, .. } if agent.as_ref().is_some_and(|it| it != name) => {
                return None;
            }
            Actor::Agent { name, .. } => Some(name.clone()),
            _ => agent,
        };
        match (self.actor.tenant(), tenant) {
            (Some(own), Some(asked)) if own != asked => None,
            (own, asked) => Some((own.map(str::to_owned).or(asked), agent)),
        }
    }

    /// The current revision, provided that it still has this session's principal.
    async fn check(&self) -> Result<Arc<Revision>, Error> {
        let revision = self.gate.engine.current().await?;
        self.check_token()?;
        let is_there = match (&self.issued, &self.actor) {
            (Some(issued), _) => {
                issued.profile.as_ref().is_none_or(|profile| revision.agents.contains_key(profile))
            }
            (None, Actor::Agent { .. }) => self.agent(&revision).is_ok(),
            (None, Actor::Approver { tenant, name }) => {
                revision.approvers.get(name).is_some_and(|it| it.tenant == *tenant)
            }
            (None, Actor::Operator | Actor::Gate) => true,
        };
        self.check_window(&revision).await?;
        if is_there { Ok(revision) } else { Err(removed()) }
    }

    /// The same, once any MCP server that could have one of these `tools` has had a first look.
    async fn check_for(&self, tools: &[&str]) -> Result<Arc<Revision>, Error> {
        let mut revision = self.check().await?;
        let tenant = self.actor.tenant().unwrap_or(DEFAULT_TENANT);
        for &tool in tools {
            if tool != ASK && revision.catalog.get(Some(tenant), tool).is_none() {
                Box::pin(self.gate.engine.acquaint(&revision, tenant, Some(tool))).await;
                revision = self.check().await?;
            }
        }
        Ok(revision)
    }

    /// The same for all of its tenant's servers.
    async fn check_for_all(&self) -> Result<Arc<Revision>, Error> {
        let revision = self.check().await?;
        let tenants: Vec<_> =
            self.actor.tenant().map_or_else(|| revision.tenants().collect(), |own| vec![own]);
        join_all(
            tenants.into_iter().map(|tenant| self.gate.engine.acquaint(&revision, tenant, None)),
        )
        .await;
        self.check().await
    }

    /// A token can end during a wait, so this is also asked after one.
    fn check_token(&self) -> Result<(), Error> {
        let is_in_force = self
            .issued
            .as_ref()
            .is_none_or(|it| self.gate.engine.contact().is_in_force(&it.token.id));
        if is_in_force { Ok(()) } else { Err(removed()) }
    }

    fn caller<'a>(&'a self, revision: &'a Arc<Revision>, agent: &'a AgentProfile) -> Caller<'a> {
        Caller { revision, agent, origin: self.origin, pass: self.pass.as_ref() }
    }

    fn agent<'a>(&self, revision: &'a Revision) -> Result<Cow<'a, AgentProfile>, Error> {
        let Actor::Agent { tenant, name } = &self.actor else {
            return Err(with_hint(
                Code::Denied,
                "an approver cannot make calls",
                "Use an agent's token.",
            ));
        };
        if let Some(vouched) = &self.vouched {
            return vouched.agent(revision).ok_or_else(removed);
        }
        let issued = self.issued.as_ref().and_then(|issued| issued.profile.as_deref());
        if self.borrowed.is_some()
            && !revision.issuers.may_name(name)
            && !self.gate.engine.contact().has_token(tenant, name)
        {
            return Err(removed());
        }
        revision.agent(tenant, name, issued.or(self.borrowed.as_deref())).ok_or_else(removed)
    }
}

fn checked_reason(reason: Option<&str>) -> Result<Option<String>, Error> {
    if reason.is_some_and(|reason| reason.len() > MAX_REASON) {
        return Err(error(Code::TooLarge, format!("`reason` is over {MAX_REASON} bytes")));
    }
    Ok(reason.map(str::to_owned))
}

fn page_size(asked: Option<usize>) -> usize {
    asked.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
}

/// Keeps the first `limit`, and gives the cursor for the rest if there were more.
fn cut_page<T>(items: &mut Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Option<String> {
    let has_more = items.len() > limit;
    items.truncate(limit);
    items.last().filter(|_| has_more).map(cursor)
}

fn parse_cursor<T: FromStr>(cursor: Option<String>) -> Result<Option<T>, Error> {
    let bad = |_| error(Code::BadRequest, "`cursor` is not the `next_cursor` of an earlier page");
    cursor.map(|cursor| cursor.parse().map_err(bad)).transpose()
}

fn removed() -> Error {
    with_hint(
        Code::Unauthenticated,
        "this agent, approver or token no longer exists",
        "Ask the operator.",
    )
}
