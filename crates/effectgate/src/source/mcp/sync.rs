//! Keeping the pins in step with what MCP servers list.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::error::Error;
use effectgate_core::ledger::{ServerId, SyncPins};
use effectgate_core::mcp::Listing;
use effectgate_core::secret::Scrubber;
use effectgate_egress::{Keyring, McpPeer};
use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::McpSource;
use crate::source::host::Host;
use crate::source::sync::Server;

/// How often a server is asked for its tools with no notice of a change, and at the most with one.
const PERIOD: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_millis(200);

impl McpSource {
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
}

#[async_trait]
impl Server for McpSource {
    async fn sync(&self, host: &dyn Host, tenant: &str) -> Result<BoxFuture<'static, ()>, String> {
        let syncing = async {
            let scrubber = host.scrubber(tenant).await?;
            let keyring = Keyring { store: host.store().clone(), tenant: tenant.to_owned() };
            let peer = self.server.connect(&keyring, &scrubber).await?;
            Ok::<_, Error>((self.sync_pins(host, &peer, tenant, &scrubber).await?, peer))
        };
        let (listing, peer) = syncing.await.map_err(|error| error.message)?;
        listing.problem.clone().map_or(Ok(()), Err)?;
        Ok(Box::pin(async move {
            let _ = tokio::join!(timeout(PERIOD, peer.changed()), sleep(QUIET));
        }))
    }
}
