//! Keeping the pins in step with what MCP servers list.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, RevokeGrant, ServerId, Survey};
use effectgate_core::mcp::Listing;
use effectgate_core::secret::Scrubber;
use effectgate_core::text::visible;
use effectgate_egress::McpPeer;
use effectgate_store::{Filter, GrantFilter};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::decide::MAX_GRANTS;
use crate::adapter::mcp::Mount;
use crate::revision::Revision;

/// How often a server is asked for its tools with no notice of a change, and at the most with one.
const PERIOD: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_millis(200);

/// The first pause after a failure. It doubles, up to the period.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// How long a list waits for a server that has never answered. Some clients give up after 5 s.
const FIRST_LOOK: Duration = Duration::from_secs(4);

/// The tasks that watch one server, by tenant.
#[derive(Default)]
pub(crate) struct Watch {
    watchers: Mutex<HashMap<String, Watcher>>,
    /// Another revision has taken the server's place.
    pub(super) ended: CancellationToken,
}

/// When it began, and its latest look.
type Watcher = (Instant, watch::Receiver<Option<Look>>);

/// How the last look at a server went.
type Look = Result<(), String>;

impl Watch {
    /// What is wrong with the server, for each tenant that has tried it.
    pub(crate) fn problems(&self) -> Vec<(String, String)> {
        let watchers = self.watchers.lock();
        let problem = |look: &watch::Receiver<Option<Look>>| match &*look.borrow() {
            Some(look) => look.clone().err(),
            None => Some("it has not answered yet".to_owned()),
        };
        watchers
            .iter()
            .filter_map(|(tenant, (_, look))| Some((tenant.clone(), problem(look)?)))
            .collect()
    }
}

impl Engine {
    /// Has `tenant`'s servers watched, and gives those that have never been seen a while to answer. With a
    /// `tool`, only those that could have it are waited for, and for longer.
    pub(crate) async fn acquaint(
        self: &Arc<Self>,
        revision: &Revision,
        tenant: &str,
        tool: Option<&str>,
    ) {
        let could_have_it = |mount: &&Arc<Mount>| {
            tool.is_none_or(|tool| {
                mount.settings.transparent || tool.split(['_', ':']).next() == Some(&mount.source)
            })
        };
        let looks =
            revision.catalog.mounts(Some(tenant)).filter(could_have_it).map(async |mount| {
                let (since, mut look) = self.watch(mount, tenant);
                let id = ServerId { tenant: tenant.to_owned(), source: mount.source.clone() };
                let is_patient = tool.is_some() || self.setup.short_lived;
                if !revision.catalog.pinned.contains_key(&id) {
                    let deadline = since + if is_patient { mount.timeout * 2 } else { FIRST_LOOK };
                    let _ = timeout_at(deadline, look.wait_for(Option::is_some)).await;
                }
            });
        join_all(looks).await;
    }

    /// Has the servers watched for the tenants that the configuration names. Others' wait until they are used.
    pub(super) fn watch_all(self: &Arc<Self>, revision: &Revision) {
        for tenant in revision.tenants() {
            revision.catalog.mounts(Some(tenant)).for_each(|mount| drop(self.watch(mount, tenant)));
        }
    }

    /// Starts watching a server for a tenant, unless that has begun.
    fn watch(self: &Arc<Self>, mount: &Arc<Mount>, tenant: &str) -> Watcher {
        let begin = || {
            let (looks, receiver) = watch::channel(None);
            let watching = Arc::clone(self).keep_watch(Arc::clone(mount), tenant.to_owned(), looks);
            let watching = mount.watch.ended.clone().run_until_cancelled_owned(watching);
            tokio::spawn(self.closing.clone().run_until_cancelled_owned(watching));
            (Instant::now(), receiver)
        };
        mount.watch.watchers.lock().entry(tenant.to_owned()).or_insert_with(begin).clone()
    }

    /// Has a server list its tools, pins the new ones, and takes the changed ones out of use.
    pub(crate) async fn survey(
        &self,
        mount: &Mount,
        peer: &McpPeer,
        tenant: &str,
        scrubber: &Scrubber,
    ) -> Result<Arc<Listing>, Error> {
        let listing = peer.list_tools(scrubber).await;
        // Recording that would pass for a first sight of a server with no tools.
        if listing.problem.is_some() && listing.tools.is_empty() {
            return Ok(listing);
        }
        let id = ServerId { tenant: tenant.to_owned(), source: mount.source.clone() };
        let survey =
            Survey { id, listing: Arc::clone(&listing), names: effectgate_openapi::tool_names };
        let lost = self.store.query(survey).await?;
        self.refresh().await;
        if let Some(engine) = self.me.upgrade().filter(|_| !lost.is_empty()) {
            let tenant = tenant.to_owned();
            self.tasks.spawn(async move { engine.void(&tenant, &lost).await });
        }
        Ok(listing)
    }

    async fn keep_watch(
        self: Arc<Self>,
        mount: Arc<Mount>,
        tenant: String,
        looks: watch::Sender<Option<Look>>,
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let seen = self.look(&mount, &tenant).await;
            let look = seen.as_ref().map(drop).map_err(Clone::clone);
            let before = looks.send_replace(Some(look.clone()));
            if let Some(why) = look.as_ref().err().filter(|_| before.as_ref() != Some(&look)) {
                tracing::warn!(source = mount.source, tenant, "{}", visible(why));
            }
            match seen {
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

    async fn look(&self, mount: &Mount, tenant: &str) -> Result<Arc<McpPeer>, String> {
        let look = async {
            let scrubber =
                self.scrubber(&*self.current().await?, &*self.store.vault(tenant).await?).await;
            let peer = mount.server.connect(&self.keyring(tenant), &scrubber).await?;
            Ok::<_, Error>((self.survey(mount, &peer, tenant, &scrubber).await?, peer))
        };
        let (listing, peer) = look.await.map_err(|error| error.message)?;
        listing.problem.clone().map_or(Ok(peer), Err)
    }

    /// Ends the held calls and the grants of these tools. Whatever is missed here no longer matches its
    /// tool's digest, and so cannot be used either.
    async fn void(&self, tenant: &str, tools: &[String]) {
        let (revision, tenant) = (self.revision(), Some(tenant.to_owned()));
        for tool in tools {
            self.review_unsent(
                &revision,
                Filter { tenant: tenant.clone(), tool: Some(tool.clone()), ..Filter::default() },
            )
            .await;
        }
        let filter =
            GrantFilter { tenant, agent: None, active_at: Some(self.contact().time), before: None };
        for grant in self.store.grants(filter, MAX_GRANTS).await.unwrap_or_default() {
            if grant.stored().tool.as_ref().is_some_and(|tool| tools.contains(tool)) {
                let _ = self
                    .store
                    .execute(RevokeGrant { id: grant.stored().id, by: Actor::Gate })
                    .await;
            }
        }
    }
}
