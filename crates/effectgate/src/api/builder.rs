//! Opening a gate.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use effectgate_core::ledger::{SecretId, SecretKind};
use effectgate_core::policy::Decision;
use effectgate_store::{Place, Store, is_sabotaged};

use super::gate::Gate;
use super::instance::{Instance, SandboxServer};
use crate::config::{Config, SetupError, blocking};
use crate::features::worker::signals;
use crate::hooks::{AnyNotifier, Hook, Notifier, Proposed};
use crate::node::opener::Opener;
use crate::node::setup::Setup;
use crate::revision::Revision;
use crate::source::rust::Tool;

/// What a [`Gate`] has besides its configuration. Start from [`Gate::builder`].
#[must_use]
pub struct Builder {
    config: Config,
    setup: Setup,
    notifier: Option<AnyNotifier>,
    /// None in a program that has no HTTP interfaces.
    server: Option<SandboxServer>,
}

impl Builder {
    pub(crate) fn new(config: Config) -> Self {
        let setup = Setup {
            rust_tools: Vec::new(),
            hook: None,

            address: config.listen(),
            has_tls: config.file.tls.is_some(),
            opener: Opener::Library,
            short_lived: false,
            needs_tokens: false,
            temporary: false,
            clustered: false,
        };
        Self { config, setup, notifier: None, server: None }
    }

    /// Adds a tool written in Rust. A faulty name or schema is an error of [`Builder::open`].
    pub fn tool(mut self, tool: Tool) -> Self {
        self.setup.rust_tools.push(tool);
        self
    }

    /// Has `hook` look at every call that the policy does not deny.
    ///
    /// The stricter of the two decisions holds, so the hook can only tighten. If it panics, or takes
    /// over ten seconds, the call is denied.
    ///
    /// ```
    /// use effectgate::{CallRequest, Code, Config, Decision, Gate};
    /// use serde_json::json;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use effectgate::{Recovery, Tool};
    /// # let refund = Tool::write("bank_refund", json!({}), Recovery::by_person(), |call| async move { Ok(call.arguments) });
    /// let gate = Gate::builder(Config::parse("sources: {}")?)
    ///     .tool(refund)
    ///     .hook(|call| async move {
    ///         let is_frozen = call.arguments["account"] == "acct_9";
    ///         if is_frozen { Decision::Deny } else { Decision::Allow }
    ///     })
    ///     .temporary()
    ///     .open()
    ///     .await?;
    ///
    /// let request = CallRequest::new("bank_refund", json!({"account": "acct_9"}));
    /// assert_eq!(gate.agent("local")?.call(request).await.unwrap_err().code, Code::Denied);
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
    pub fn hook<F>(mut self, hook: impl Fn(Proposed) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.setup.hook = Some(Hook::new(hook));
        self
    }

    /// Has `notifier` told of calls that need a person.
    pub fn notifier(mut self, notifier: impl Notifier) -> Self {
        self.notifier = Some(AnyNotifier::new(notifier));
        self
    }

    /// Says where the HTTP interfaces really listen, if not at the configuration's `listen`. Links point
    /// there, and no source may.
    #[doc(hidden)]
    pub fn address(mut self, address: SocketAddr) -> Self {
        self.setup.address = address;
        self
    }

    /// Uses a new database, which goes with the gate, and leaves the configuration's `data` alone.
    /// It suits tests and previews: nothing is remembered.
    pub fn temporary(mut self) -> Self {
        self.setup.temporary = true;
        self
    }

    /// Refuses to open, or to reload, if an agent's or approver's token is missing or two are the same.
    /// Otherwise tokens are fetched on first use, and such a principal just cannot authenticate.
    #[doc(hidden)]
    pub fn require_tokens(mut self) -> Self {
        self.setup.needs_tokens = true;
        self
    }

    pub(crate) fn opened_by(mut self, opener: Opener) -> Self {
        (self.setup.opener, self.setup.short_lived) = (opener, opener.is_command());
        self
    }

    pub(crate) fn server(mut self, server: SandboxServer) -> Self {
        self.server = Some(server);
        self
    }

    /// Loads the sources, opens the database and activates the configuration. On PostgreSQL, only the
    /// first start does that last: see [`Gate::activate`].
    ///
    /// The audit log records what that changes. Held calls that the configuration now changes or denies
    /// are cancelled. Those that were approved while no gate was running are sent.
    pub async fn open(self) -> Result<Gate, SetupError> {
        let Self { config, mut setup, notifier, server } = self;
        setup.temporary |= is_sabotaged("storage");
        let scratch =
            setup.temporary.then(tempfile::tempdir).transpose().map_err(no_temporary_folder)?;
        let place = match &scratch {
            Some(scratch) => {
                Place { folder: scratch.path().join("data"), database: None, master_key: None }
            }
            None => config.place().await?,
        };
        setup.clustered = place.database.is_some();

        // A faulty configuration must change nothing, so it is checked before the database is opened.
        let revision = setup.compile(config).await?;
        let (listener, signals) = signals(notifier);
        let open = move || Store::open(&place, listener);
        let store = blocking(open).await?;
        if setup.temporary
            && setup.opener.is_command()
            && let Err(why) = lend_secrets(&revision, &store).await
        {
            tracing::warn!(
                "the vault cannot be read, so servers are asked for their tools without its secrets: {why}"
            );
        }
        let instance = Instance::start(store, revision, setup, server, signals).await;
        Ok(Gate::new(instance.map_err(SetupError::new)?, scratch))
    }
}

/// A command that lists tools has a database of its own, yet a server names its tools only if it has its
/// credentials. OAuth 2 tokens stay behind, since renewing a copy would end the original.
async fn lend_secrets(revision: &Revision, store: &Store) -> Result<(), SetupError> {
    let servers = revision.config.file.sources.iter().filter(|(_, entry)| entry.is_discovered());
    let names: Vec<_> =
        servers.flat_map(|(name, _)| revision.secrets.vault_names(&name.value.0)).collect();
    if names.is_empty() {
        return Ok(());
    }
    for tenant in BTreeSet::from_iter(revision.tenants()) {
        let secrets = revision.config.stored_secrets(tenant).await?;
        for (name, value) in secrets.into_iter().filter(|(name, _)| names.contains(&name.as_str()))
        {
            let id = SecretId { tenant: tenant.to_owned(), name };
            let contents = value.into();
            let lent = store.put_secret(id, SecretKind::Set, "operator", &contents, None);
            lent.await.map_err(SetupError::new)?;
        }
    }
    Ok(())
}

fn no_temporary_folder(why: std::io::Error) -> SetupError {
    SetupError::new(format!(
        "a temporary database cannot be made: {why}; set TMPDIR to a writable folder"
    ))
}
