//! Keeping the pins in step with what MCP servers list.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::error::Error;
use effectgate_core::ledger::{ServerId, SyncPins};
use effectgate_core::mcp::Listing;
use effectgate_core::secret::Scrubber;
use effectgate_core::text::visible;
use effectgate_egress::{Keyring, McpPeer};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::McpSource;
use crate::source::host::Host;

/// How often a server is asked for its tools with no notice of a change, and at the most with one.
const PERIOD: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_millis(200);

/// The first pause after a failure. It doubles, up to the period.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// How long a list waits for a server that has never answered. Some clients give up after 5 s.
pub(super) const FIRST_LISTING: Duration = Duration::from_secs(4);

/// The tasks that watch one server, by tenant.
#[derive(Default)]
pub(super) struct ToolSync {
    watchers: Mutex<HashMap<String, Watcher>>,
    /// Another revision has taken the server's place.
    pub(super) ended: CancellationToken,
}

/// When a watcher began, and its latest status.
type Watcher = (Instant, watch::Receiver<Option<SyncStatus>>);

/// How the last listing of a server's tools went.
type SyncStatus = Result<(), String>;

impl ToolSync {
    /// What is wrong with the server, for each tenant that has tried it.
    pub(super) fn problems(&self) -> Vec<(String, String)> {
        let watchers = self.watchers.lock();
        let problem = |status: &watch::Receiver<Option<SyncStatus>>| match &*status.borrow() {
            Some(status) => status.clone().err(),
            None => Some("it has not answered yet".to_owned()),
        };
        let statuses = watchers.iter().map(|(tenant, (_, status))| (tenant, status));
        statuses.filter_map(|(tenant, it)| Some((tenant.clone(), problem(it)?))).collect()
    }
}

impl McpSource {
    /// Starts watching the server for a tenant, unless that has begun.
    pub(super) fn watch(self: &Arc<Self>, host: &Arc<dyn Host>, tenant: &str) -> Watcher {
        let begin = || {
            let (statuses, receiver) = watch::channel(None);
            let watching =
                Arc::clone(self).keep_syncing(Arc::clone(host), tenant.to_owned(), statuses);
            let watching = self.sync.ended.clone().run_until_cancelled_owned(watching);
            tokio::spawn(host.closing().clone().run_until_cancelled_owned(watching));
            (Instant::now(), receiver)
        };
        self.sync.watchers.lock().entry(tenant.to_owned()).or_insert_with(begin).clone()
    }

    /// Has the server list its tools, pins the new ones, and takes the changed ones out of use.
    pub(super) async fn sync_pins(
        &self,
        host: &dyn Host,
        peer: &McpPeer,
        tenant: &str,
        scrubber: &Scrubber,
    ) -> Result<Arc<Listing>, Error> {
        let listing = peer.list_tools(scrubber).await;
        // Recording that would pass for a first sight of a server with no tools.
        if listing.problem.is_some() && listing.tools.is_empty() {
            return Ok(listing);
        }
        let id = ServerId { tenant: tenant.to_owned(), source: self.name.clone() };
        let sync =
            SyncPins { id, listing: Arc::clone(&listing), names: effectgate_openapi::tool_names };
        host.pins_changed(tenant, host.store().query(sync).await?).await;
        Ok(listing)
    }

    async fn keep_syncing(
        self: Arc<Self>,
        host: Arc<dyn Host>,
        tenant: String,
        statuses: watch::Sender<Option<SyncStatus>>,
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let synced = self.connect_and_sync(&*host, &tenant).await;
            let status = synced.as_ref().map(drop).map_err(Clone::clone);
            let before = statuses.send_replace(Some(status.clone()));
            if let Some(why) = status.as_ref().err().filter(|_| before.as_ref() != Some(&status)) {
                tracing::warn!(source = self.name, tenant, "{}", visible(why));
            }
            match synced {
                Ok(peer) => {
                    pause = FIRST_PAUSE;
                    let _ = tokio::join!(timeout(PERIOD, peer.changed()), sleep(QUIET));
                }
                Err(_) => {
                    sleep(pause).await;
                    pause = (pause * 2).min(PERIOD);
                }
            }
        }
    }

    async fn connect_and_sync(
        &self,
        host: &dyn Host,
        tenant: &str,
    ) -> Result<Arc<McpPeer>, String> {
        let syncing = async {
            let scrubber = host.scrubber(tenant).await?;
            let keyring = Keyring { store: host.store().clone(), tenant: tenant.to_owned() };
            let peer = self.server.connect(&keyring, &scrubber).await?;
            Ok::<_, Error>((self.sync_pins(host, &peer, tenant, &scrubber).await?, peer))
        };
        let (listing, peer) = syncing.await.map_err(|error| error.message)?;
        listing.problem.clone().map_or(Ok(peer), Err)
    }
}
