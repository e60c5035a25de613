//! The gate itself: who may come in, and looking after it.

use std::fmt;
use std::sync::Arc;

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{Actor, Holder, Release, Replaces};
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::builder::Builder;
use super::instance::Instance;
use super::session::Session;
use crate::auth::identity::Identity;
use crate::config::{Config, SetupError};
use crate::features::activation;
use crate::node::Node;
use crate::revision::{default_agent, no_such_agent};

/// A running gate. Clones share it, and it stops with the last of them and of its sessions.
///
/// Several gates, in one process or many, may share one configuration and its database.
///
/// ```
/// use effectgate::{Code, Config, Gate};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("effectgate.yaml");
/// std::fs::write(&path, "{sources: {}, agents: {support: {level: low}}}")?;
/// let gate = Gate::open(Config::load(&path)?).await?;
///
/// // The program vouches for a name. A token from outside goes to `authenticate`.
/// let support = gate.agent("support")?;
/// assert!(support.tools().await?.is_empty());
/// let stranger = gate.authenticate("not a token").await;
/// assert_eq!(stranger.unwrap_err().code, Code::Unauthenticated);
///
/// gate.close().await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Gate {
    pub(super) instance: Arc<Instance>,
    _lifetime: Arc<(DropGuard, Option<TempDir>)>,
}

impl Gate {
    /// Opens a gate that has nothing but its configuration. See [`Builder::open`].
    pub async fn open(config: Config) -> Result<Self, SetupError> {
        Self::builder(config).open().await
    }

    /// Prepares a gate that also has Rust tools, a hook or a notifier.
    pub fn builder(config: Config) -> Builder {
        Builder::new(config)
    }

    pub(crate) fn new(instance: Arc<Instance>, scratch: Option<TempDir>) -> Self {
        let closes = instance.node.closing.clone().drop_guard();
        Self { _lifetime: Arc::new((closes, scratch)), instance }
    }

    /// A handle for the gate's own use, which does not keep it running.
    pub(crate) fn within(instance: Arc<Instance>) -> Self {
        Self { _lifetime: Arc::new((CancellationToken::new().drop_guard(), None)), instance }
    }

    pub(crate) fn node(&self) -> &Node {
        &self.instance.node
    }

    /// Acts as the agent with this name. `local` always exists, with the defaults unless the
    /// configuration gives it others.
    pub fn agent(&self, name: &str) -> Result<Session, Error> {
        let revision = self.node().revision();
        let Some(agent) = revision.agents.get(name) else {
            let message = no_such_agent(name, revision.agents.keys().map(String::as_str));
            let hint = "Name one of the configuration's `agents`.";
            return Err(with_hint(Code::Unauthenticated, message, hint));
        };
        let actor = Actor::Agent { tenant: agent.policy.tenant.clone(), name: name.to_owned() };
        Ok(Session::new(self.clone(), Identity::new(actor)))
    }

    /// Acts as the configuration's only agent or, if it has none or several, as `local`.
    #[doc(hidden)]
    pub fn default_agent(&self) -> Result<Session, Error> {
        self.agent(default_agent(&self.node().revision().config))
    }

    /// Acts as the approver `operator`, who sees every tenant.
    pub fn operator(&self) -> Session {
        Session::new(self.clone(), Identity::new(Actor::Operator).held_by(Holder::Operator))
    }

    /// Acts as the agent or approver whose token this is. A JWT from one of the configuration's
    /// `agent_issuers` is an agent's, and its session ends ten minutes after the JWT expires.
    pub async fn authenticate(&self, token: &str) -> Result<Session, Error> {
        let identity = Identity::of_token(self.node(), token).await;
        let identity =
            identity.inspect_err(|refusal| self.node().metrics.count_refusal(refusal))?;
        Ok(Session::new(self.clone(), identity))
    }

    /// Whether calls would be taken: the database answers, and names this configuration as active.
    pub async fn check_ready(&self) -> Result<(), Error> {
        // Unlike an outage, this is no passing fault that is worth waiting out.
        self.node().store.check_in_place()?;
        self.node().current().await.map(drop)
    }

    /// Where people reach the gate, with no slash at the end.
    #[doc(hidden)]
    pub fn public_url(&self) -> String {
        self.node().public_url()
    }

    /// Makes this gate's configuration the active one, as opening it has done already on SQLite.
    ///
    /// The audit log records what that changes, and held calls that it changes or denies are cancelled.
    /// Every other gate on the database refuses calls until its own file matches.
    pub async fn activate(&self) -> Result<(), Error> {
        let node = self.node();
        activation::activate(node, node.revision(), Replaces::Any, "library activate")
            .await
            .map(drop)
    }

    /// Lets writes go out and issued tokens work again after a [`restore`](crate::restore).
    pub async fn release_writes(&self) -> Result<(), Error> {
        self.node().store.execute(Release).await?;
        self.node().refresh().await;
        Ok(())
    }

    /// Reads the configuration and its descriptions again. On SQLite that activates them, and on
    /// PostgreSQL they must be the active ones. If they are faulty, nothing changes. `listen`, `tls`, `data`,
    /// `database` and `master_key` take a restart.
    ///
    /// For a [guarded](Config::load) file, what is read is the accepted copy.
    pub async fn reload(&self) -> Result<(), SetupError> {
        activation::reload(self.node()).await
    }

    /// Stops sending, and waits for the calls under way to end or time out, and to be recorded.
    ///
    /// Exiting without this is safe, but leaves those calls `unknown`.
    pub async fn close(&self) {
        self.instance.close().await;
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("revision", &self.node().revision().digest)
            .finish_non_exhaustive()
    }
}
