//! The gate, as one agent or approver meets it.
//!
//! Each file here has the public methods for one subject. They check access, and call the feature.

mod access;
mod calls;
mod directory;
pub(crate) mod exec;
mod grants;
mod load;
pub(crate) mod mcp;
pub(crate) mod network;
pub(crate) mod overview;
mod paging;
mod pins;
mod plans;
mod protocol;
pub(crate) mod proxy;
mod runs;
mod schedules;
mod secrets;
mod tools;

use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use effectgate_core::call::{Call, State};
use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, Decider, Via};
use effectgate_core::policy::Origin;
use effectgate_core::stream::StreamEvent;
use effectgate_egress::{Listener, Piece};
use effectgate_store::Store;
use serde::Deserialize;

pub use self::directory::{NewToken, TokenRequest};
pub use self::pins::{Difference, ToolChange};
use super::gate::Gate;
use crate::auth::identity::Identity;
use crate::node::Node;
use crate::pipeline::Pipeline;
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
#[derive(Clone)]
pub struct Session {
    gate: Gate,
    identity: Identity,
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("actor", self.actor()).finish_non_exhaustive()
    }
}

/// # Making calls
impl Session {
    pub(crate) fn new(gate: Gate, identity: Identity) -> Self {
        Self { gate, identity }
    }

    fn node(&self) -> &Node {
        self.gate.node()
    }

    fn store(&self) -> &Store {
        &self.node().store
    }

    pub(super) fn actor(&self) -> &Actor {
        &self.identity.actor
    }

    fn pipeline(&self) -> &Pipeline {
        &self.gate.instance.pipeline
    }

    /// This session, for calls that come through another interface. Rules see that as `origin`.
    #[must_use]
    #[doc(hidden)]
    pub fn via(mut self, origin: Origin) -> Self {
        self.identity.interface = origin;
        self
    }

    /// This session, with its decisions recorded as having come `via` another interface than the library.
    #[must_use]
    #[doc(hidden)]
    pub fn deciding_via(mut self, via: Via) -> Self {
        self.identity.via = via;
        self
    }

    /// Who this session is to the ledger, when it acts on something of `tenant`'s.
    fn decider(&self, revision: &Revision, tenant: &str) -> Decider {
        Decider {
            actor: self.actor().clone(),
            via: (!self.actor().is_agent()).then_some(self.identity.via),
            token: self.identity.issued().map(|issued| issued.token.id.clone()),
            approvers: revision.approvers_of(tenant),
        }
    }

    /// How long an interface that has no `wait` of its own should wait for a person; none for an approver.
    #[doc(hidden)]
    pub fn hold(&self) -> Option<Duration> {
        self.agent(&self.node().revision()).ok().map(|agent| agent.hold)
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
        self.call_live(request, None).await.map(|call| *call)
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
        let (call, ()) = tokio::join!(self.call_live(request, Some(listener)), listening);
        let call = *call?;
        let replays = !was_live && call.state == State::Succeeded;
        let result = call.result.as_ref().filter(|it| replays && it.stream.is_some());
        let stored = result.and_then(|it| Vec::<StreamEvent>::deserialize(&it.body).ok());
        for event in stored.unwrap_or_default() {
            if on_event(event).await.is_break() {
                break;
            }
        }
        Ok(call)
    }

    /// [`Session::call`], whose reply goes to `listener` as it comes if it is a stream.
    pub(crate) fn call_live(
        &self,
        request: CallRequest,
        listener: Option<Listener>,
    ) -> impl Future<Output = Result<Box<Call>, Error>> {
        crate::features::calls::call(self.pipeline(), &self.identity, request, listener)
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
        let principal = self.identity.principal(self.node(), &[&request.tool]).await?;
        self.pipeline().admit_rate(&principal)?;
        self.pipeline().preview(&principal, request).await
    }
}
