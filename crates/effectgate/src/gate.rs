//! The gate itself: who may come in, and looking after it.

use std::fmt;
use std::sync::Arc;

use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{Actor, Holder, Release, Replaces};
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::builder::Builder;
use crate::config::{Config, SetupError};
use crate::engine::Engine;
use crate::revision::no_such_agent;
use crate::session::Session;
use crate::tokens::{self, ISSUED_PREFIX};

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
    pub(crate) engine: Arc<Engine>,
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

    pub(crate) fn new(engine: Arc<Engine>, scratch: Option<TempDir>) -> Self {
        Self { _lifetime: Arc::new((engine.closing.clone().drop_guard(), scratch)), engine }
    }

    /// A handle for the gate's own use, which does not keep it running.
    pub(crate) fn within(engine: Arc<Engine>) -> Self {
        Self { _lifetime: Arc::new((CancellationToken::new().drop_guard(), None)), engine }
    }

    /// Acts as the agent with this name. `local` always exists, with the defaults unless the
    /// configuration gives it others.
    pub fn agent(&self, name: &str) -> Result<Session, Error> {
        let revision = self.engine.revision();
        let Some(agent) = revision.agents.get(name) else {
            let message = no_such_agent(name, revision.agents.keys().map(String::as_str));
            return Err(with_hint(
                Code::Unauthenticated,
                message,
                "Name one of the configuration's `agents`.",
            ));
        };
        Ok(self
            .session(Actor::Agent { tenant: agent.policy.tenant.clone(), name: name.to_owned() }))
    }

    /// Acts as the configuration's only agent or, if it has none or several, as `local`.
    #[doc(hidden)]
    pub fn default_agent(&self) -> Result<Session, Error> {
        self.agent(self.engine.revision().default_agent())
    }

    /// Acts as the approver `operator`, who sees every tenant.
    pub fn operator(&self) -> Session {
        self.session(Actor::Operator).held_by(Holder::Operator)
    }

    /// Acts as the agent or approver whose token this is. A JWT from one of the configuration's
    /// `agent_issuers` is an agent's, and its session ends ten minutes after the JWT expires.
    pub async fn authenticate(&self, token: &str) -> Result<Session, Error> {
        self.session_for(token)
            .await
            .inspect_err(|refusal| self.engine.metrics.count_refusal(refusal))
    }

    async fn session_for(&self, token: &str) -> Result<Session, Error> {
        match self.holder_of(tokens::digest(token), token.starts_with(ISSUED_PREFIX)).await {
            Err(unknown) if unknown.code == Code::Unauthenticated => {
                let revision = self.engine.revision();
                let issuer = revision.issuers.of(token)?.ok_or(unknown)?;
                let vouched = issuer.vouch(token, &self.engine, &revision).await?;
                Ok(Session::of_jwt(self.clone(), vouched))
            }
            found => found,
        }
    }

    /// The same by the token's digest. One that `may_be_new` is looked for in the database too.
    pub(crate) async fn holder_of(
        &self,
        digest: Digest,
        may_be_new: bool,
    ) -> Result<Session, Error> {
        let revision = self.engine.current().await?;
        if let Some(owner) = revision.tokens().await.owner(digest) {
            return Ok(self.session(owner.clone()).held_by(Holder::Token(digest)));
        }
        let mut contact = self.engine.contact();
        if may_be_new && contact.token(digest).is_none_or(|issued| issued.token.suspended) {
            // Another process may have made or released it just now.
            contact = self.engine.refresh().await;
        }
        if contact
            .token(digest)
            .is_some_and(|it| it.token.suspended && it.token.revoked_at.is_none())
        {
            return Err(with_hint(
                Code::Unauthenticated,
                "the gate was restored from a backup, and issued tokens are suspended",
                "The operator releases them with `effectgate restore --release`.",
            ));
        }
        let issued = contact.token(digest).filter(|issued| contact.is_in_force(&issued.token.id));
        let unknown = || {
            error(Code::Unauthenticated, "the token is not known, or has expired or been revoked")
        };
        Ok(Session::of_token(self.clone(), issued.ok_or_else(unknown)?.clone())
            .held_by(Holder::Token(digest)))
    }

    /// Whether calls would be taken: the database answers, and names this configuration as active.
    pub async fn check_ready(&self) -> Result<(), Error> {
        // Unlike an outage, this is no passing fault that is worth waiting out.
        self.engine.store.check_in_place()?;
        self.engine.current().await.map(drop)
    }

    /// Where people reach the gate, with no slash at the end.
    #[doc(hidden)]
    pub fn public_url(&self) -> String {
        self.engine.public_url()
    }

    /// Makes this gate's configuration the active one, as opening it has done already on SQLite.
    ///
    /// The audit log records what that changes, and held calls that it changes or denies are cancelled.
    /// Every other gate on the database refuses calls until its own file matches.
    pub async fn activate(&self) -> Result<(), Error> {
        self.engine
            .activate(self.engine.revision(), Replaces::Any, "library activate")
            .await
            .map(drop)
    }

    /// Lets writes go out and issued tokens work again after a [`restore`](crate::restore).
    pub async fn release_writes(&self) -> Result<(), Error> {
        self.engine.store.execute(Release).await?;
        self.engine.refresh().await;
        Ok(())
    }

    /// Reads the configuration and its descriptions again. On SQLite that activates them, and on
    /// PostgreSQL they must be the active ones. If they are faulty, nothing changes. `listen`, `tls`, `data`,
    /// `database` and `master_key` take a restart.
    pub async fn reload(&self) -> Result<(), SetupError> {
        self.engine.reload().await
    }

    /// Stops sending, and waits for the calls under way to end or time out, and to be recorded.
    ///
    /// Exiting without this is safe, but leaves those calls `unknown`.
    pub async fn close(&self) {
        self.engine.close().await;
        self.engine.store.disconnect();
    }

    fn session(&self, actor: Actor) -> Session {
        Session::new(self.clone(), actor)
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("revision", &self.engine.revision().digest)
            .finish_non_exhaustive()
    }
}
