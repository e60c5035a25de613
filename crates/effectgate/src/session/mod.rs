//! The gate, as one agent or approver meets it.
//!
//! A call begins here: [`access`] says who makes it, the rate gate counts it, and the engine does the rest.

mod access;
mod calls;
pub(crate) mod desk;
mod directory;
mod grants;
mod load;
pub(crate) mod mcp;
mod paging;
mod pins;
mod plans;
pub(crate) mod proxy;
mod runs;
mod schedules;
mod secrets;
mod tools;
pub(crate) mod window;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{Call, State};
use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, Decider, Holder, Issued, Pass, Role, Token, Via};
use effectgate_core::policy::Origin;
use effectgate_core::secret::Secret;
use effectgate_core::stream::StreamEvent;
use effectgate_egress::{Listener, Piece};
use effectgate_load::{heavy, within_callers_task};
use serde::Deserialize;

pub use self::directory::{NewToken, TokenRequest};
pub use self::pins::{Difference, ToolChange};
use crate::gate::Gate;
use crate::identity::Vouched;
use crate::request::{CallRequest, Preview};
use crate::revision::Revision;

/// One agent's or approver's way into a [`Gate`].
///
/// It comes from [`Gate::agent`], [`Gate::operator`] or [`Gate::authenticate`], and is cheap to clone.
/// Agents make calls and see their own. Approvers decide calls, and see their tenant's. Whatever is
/// someone else's reads exactly as if it did not exist.
///
/// An `Err` is a refusal. A call that went wrong is an `Ok`, with its `state` and `error`. A
/// database that fails, or a token that ends, can hide a call that was made: a retry with the same
/// [`idempotency_key`](CallRequest::idempotency_key) then gets that call.
#[derive(Clone, Debug)]
pub struct Session {
    gate: Gate,
    actor: Actor,
    /// The token that it came with, if that was made at run time.
    issued: Option<Arc<Issued>>,
    /// What its JWT said, if it came with one.
    vouched: Option<Arc<Vouched>>,
    /// For a sandbox or a run whose agent came by either of those: the configured agent whose settings that had.
    profile: Option<String>,
    /// Its place in a run.
    pass: Option<Pass>,
    /// Hosts know it as the `executionId`.
    attempt_id: Option<Secret>,
    /// How it proved who it is.
    holder: Option<Holder>,
    origin: Origin,
    /// How its decisions are recorded to have come.
    via: Via,
}

/// # Making calls
impl Session {
    pub(crate) fn new(gate: Gate, actor: Actor) -> Self {
        Self {
            gate,
            actor,
            issued: None,
            vouched: None,
            profile: None,
            pass: None,
            attempt_id: None,
            holder: None,
            origin: Origin::Library,
            via: Via::Library,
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
    #[doc(hidden)]
    pub fn via(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// This session, with its decisions recorded as having come `via` another interface than the library.
    #[must_use]
    #[doc(hidden)]
    pub fn deciding_via(self, via: Via) -> Self {
        Self { via, ..self }
    }

    /// Who this session is to the ledger, when it acts on something of `tenant`'s.
    fn decider(&self, revision: &Revision, tenant: &str) -> Decider {
        Decider {
            actor: self.actor.clone(),
            via: (!self.actor.is_agent()).then_some(self.via),
            token: self.issued.as_ref().map(|issued| issued.token.id.clone()),
            approvers: revision.approvers_of(tenant),
        }
    }

    /// How long a door that has no `wait` of its own should wait for a person; none for an approver.
    #[doc(hidden)]
    pub fn hold(&self) -> Option<Duration> {
        self.agent(&self.gate.engine.revision()).ok().map(|agent| agent.hold)
    }

    /// Proposes a call. Once it is claimed, dropping this future does not interrupt it.
    ///
    /// An allowed call is given once it has been sent. One that needs a person is given as
    /// [`State::Pending`], unless it is decided within the request's [`wait`](CallRequest::wait). A retry gets
    /// the earlier call, and nothing is sent again.
    ///
    /// ```
    /// use effectgate::{CallRequest, State};
    /// use serde_json::json;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use effectgate::{Config, Gate, Recovery, Tool};
    /// # let refund = Tool::write("bank_refund", json!({}), Recovery::by_person(), |call| async move { Ok(call.arguments) });
    /// # let gate = Gate::builder(Config::parse("{sources: {}, agents: {trusted: {level: high}}}")?).tool(refund).temporary().open().await?;
    /// let agent = gate.agent("trusted")?;
    /// let mut request = CallRequest::new("bank_refund", json!({"amount": 700}));
    /// request.idempotency_key = Some("refund of order 42".into());
    ///
    /// let first = agent.call(request.clone()).await?;
    /// assert_eq!((first.state, first.replayed), (State::Succeeded, false));
    ///
    /// let retry = agent.call(request).await?;
    /// assert_eq!((retry.id, retry.replayed), (first.id, true));
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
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
            if self.attempt_id.is_some() {
                heavy(|| self.keep_id_out(&request.arguments)).await?;
            }
            let call = engine.invoke(caller, request, listener).await?;
            self.check_token().map(|()| call)
        };
        within_callers_task(&self.actor, engine.observe_call(&self.actor, self.origin, answering))
            .await
    }

    /// Says what would become of a new call. It fetches no secret, sends nothing and stores nothing.
    ///
    /// Faulty arguments and a denial are no `Err` here: the [`Preview`] has them.
    ///
    /// ```
    /// use effectgate::{CallRequest, Decision};
    /// use serde_json::json;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use effectgate::{Config, Gate, Recovery, Tool};
    /// # let refund = Tool::write("bank_refund", json!({}), Recovery::by_person(), |call| async move { Ok(call.arguments) });
    /// # let gate = Gate::builder(Config::parse("sources: {}")?).tool(refund).temporary().open().await?;
    /// let request = CallRequest::new("bank_refund", json!({"amount": 700}));
    /// let preview = gate.agent("local")?.preview(request).await?;
    /// assert_eq!(preview.decision, Some(Decision::Ask));
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn preview(&self, request: CallRequest) -> Result<Preview, Error> {
        let revision = &self.check_for(&[&request.tool]).await?;
        let agent = self.agent(revision)?;
        let caller = self.caller(revision, &agent);
        self.gate.engine.admit_rate(caller)?;
        self.gate.engine.preview(caller, request).await
    }
}
