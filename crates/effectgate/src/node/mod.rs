//! One process's part in a gate: its store, the revision that it has loaded, and its tasks.

pub(crate) mod db_snapshot;
pub(crate) mod metrics;
pub(crate) mod opener;
pub(crate) mod permits;
pub(crate) mod setup;

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use effectgate_core::error::Error;
use effectgate_core::ledger::Record;
use effectgate_core::secret::Scrubber;
use effectgate_egress::Keyring;
use effectgate_store::{Store, Vault};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::db_snapshot::{DbSnapshot, Rereading};
use self::metrics::Metrics;
use self::opener::Opener;
use self::setup::Setup;
use crate::revision::Revision;
use crate::source::host::{Host, gate_closed};

/// What every layer above shares. It knows nothing of how a call is decided or sent.
pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) setup: Setup,
    /// What sources get in place of the node.
    pub(crate) host: Weak<dyn Host>,
    revision: ArcSwap<Revision>,
    /// Told whenever the revision is swapped.
    pub(crate) revised: watch::Sender<()>,
    db_snapshot: ArcSwap<DbSnapshot>,
    /// Told whenever the snapshot is swapped.
    checked_in: watch::Sender<()>,
    /// Held by whoever is changing the revision or the snapshot.
    pub(crate) revising: tokio::sync::Mutex<Rereading>,
    /// The queues and plans that callers have waited on, if the process is short-lived.
    awaited: Mutex<HashSet<String>>,
    /// Tells the worker that there may be something to do.
    pub(crate) work_is_due: Arc<Notify>,
    /// The calls and notices under way, which closing waits for.
    pub(crate) tasks: TaskTracker,
    /// The tasks that serve calls, and so outlast them: the notifier's, the sandboxes' and the runs'.
    pub(crate) support_tasks: TaskTracker,
    pub(crate) closing: CancellationToken,
    /// Ends the streams that closing has waited for long enough.
    pub(crate) cutoff: CancellationToken,
}

/// What closing allows a call under way for connecting and recording, besides its tool's time-out.
const DRAIN_MARGIN: Duration = Duration::from_secs(15);

impl Node {
    pub(crate) fn new(
        store: Store,
        revision: Arc<Revision>,
        setup: Setup,
        metrics: Arc<Metrics>,
        work_is_due: Arc<Notify>,
        host: Weak<dyn Host>,
    ) -> Self {
        Self {
            store,
            metrics,
            setup,
            host,
            revision: ArcSwap::new(revision),
            revised: watch::Sender::new(()),
            db_snapshot: ArcSwap::from_pointee(DbSnapshot::none()),
            checked_in: watch::Sender::new(()),
            revising: tokio::sync::Mutex::default(),
            awaited: Mutex::default(),
            work_is_due,
            tasks: TaskTracker::new(),
            support_tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            cutoff: CancellationToken::new(),
        }
    }

    /// The revision that this process has loaded, whether or not it is the active one.
    pub(crate) fn revision(&self) -> Arc<Revision> {
        self.revision.load_full()
    }

    pub(crate) fn host(&self) -> Result<Arc<dyn Host>, Error> {
        self.host.upgrade().ok_or_else(gate_closed)
    }

    /// How long a claim lasts unless it is renewed.
    pub(crate) fn lease(&self) -> Duration {
        self.revision.load().config.file.lease.0
    }

    /// Where people reach the gate, with no slash at the end.
    pub(crate) fn public_url(&self) -> String {
        let mut address = self.setup.address;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let written = &self.revision.load().config.file.public_url;
        written.as_ref().map_or_else(
            || format!("{}://{address}", if self.setup.has_tls { "https" } else { "http" }),
            |url| url.0.as_str().trim_end_matches('/').to_owned(),
        )
    }

    /// The URL of the MCP endpoint, which is the audience of JWTs unless the operator names another.
    pub(crate) fn mcp_url(&self) -> String {
        format!("{}/mcp", self.public_url())
    }

    /// Removes the configuration's secrets, and those in `vault`.
    pub(crate) async fn scrubber(&self, revision: &Revision, vault: &Vault) -> Scrubber {
        revision.secrets.scrubber(self.store.master_key()).await.and(&vault.scrubber())
    }

    pub(crate) fn keyring(&self, tenant: &str) -> Keyring {
        Keyring { store: self.store.clone(), tenant: tenant.to_owned() }
    }

    /// Whether this process may do any of the gate's work. A command that only looks may not, and nor may a
    /// process whose configuration has never been the active one.
    pub(crate) fn may_act(&self) -> bool {
        self.setup.opener != Opener::Look && self.db_snapshot().was_active
    }

    /// Whether this process does the work that nobody is waiting for.
    pub(crate) fn is_serving(&self) -> bool {
        !self.setup.short_lived && self.may_act()
    }

    /// Notes that a caller waits on a queue or a plan, whose calls even a short-lived process then sends.
    pub(crate) fn note_awaited(&self, name: impl FnOnce() -> String) {
        if self.setup.short_lived {
            self.awaited.lock().insert(name());
        }
    }

    /// Whether this process can, and should, work on a call.
    pub(crate) fn works_on(&self, call: &Record) -> bool {
        let has_tool =
            call.source.is_some() || self.revision.load().catalog.get(None, &call.tool).is_some();
        let is_awaited = || {
            let mut names =
                call.step.iter().map(|step| step.place.id.to_string()).chain([call.queue()]);
            names.any(|name| self.awaited.lock().contains(&name))
        };
        has_tool && self.may_act() && (!self.setup.short_lived || is_awaited())
    }

    pub(crate) fn wake_worker(&self) {
        self.work_is_due.notify_one();
    }

    /// Runs `work` in the background, and drops it when the gate closes.
    pub(crate) fn spawn_until_closing(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// Refuses new calls, and waits for those under way to be recorded.
    pub(crate) async fn close(&self) {
        self.closing.cancel();
        self.support_tasks.close();
        let slowest = self.revision().catalog.iter().map(|tool| tool.adapter.timeout()).max();
        let finished = async || tokio::join!(self.drained(), self.support_tasks.wait());
        if timeout(slowest.unwrap_or_default(), finished()).await.is_err() {
            self.cutoff.cancel();
            if timeout(DRAIN_MARGIN, finished()).await.is_err() {
                tracing::warn!(
                    "closing with calls still under way; their outcomes will be unknown"
                );
            }
        }
        join_all(self.revision().catalog.sources.values().map(|it| it.source.close())).await;
        if let Err(error) = self.store.flush().await {
            tracing::warn!(%error, "the audit entries of the last reads are lost");
        }
        self.store.disconnect();
    }

    /// Returns once the gate is closing, and has no call under way.
    pub(crate) async fn drained(&self) {
        self.closing.cancelled().await;
        self.tasks.close();
        self.tasks.wait().await;
    }
}
