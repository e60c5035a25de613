//! Following the server of a source whose tools are discovered, with a task for each tenant.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::text::visible;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::SkippedOperation;
use super::host::Host;

/// The first pause after a failure, which doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// How long a list waits for a server that has never answered. Some clients give up after 5 s.
const FIRST_LISTING: Duration = Duration::from_secs(4);

/// A source that can ask its server what it offers.
#[async_trait]
pub(super) trait Server: Send + Sync + 'static {
    /// Brings a tenant's pins up to date. The future that it gives ends when that is next due.
    async fn sync(&self, host: &dyn Host, tenant: &str) -> Result<BoxFuture<'static, ()>, String>;
}

/// The tasks that watch one server, by tenant.
pub(super) struct ToolSync {
    source: String,
    /// What the list of skipped operations calls the server's protocol.
    method: &'static str,
    /// How long a patient caller waits for the first answer.
    patience: Duration,
    watchers: Mutex<HashMap<String, Watcher>>,
    ended: CancellationToken,
}

/// When a watcher began, and its latest status.
type Watcher = (Instant, watch::Receiver<Option<SyncStatus>>);

/// How the last listing of a server's tools went.
type SyncStatus = Result<(), String>;

impl ToolSync {
    pub(super) fn new(source: &str, method: &'static str, timeout: Duration) -> Self {
        let (watchers, ended) = Default::default();
        Self { source: source.to_owned(), method, patience: timeout * 2, watchers, ended }
    }

    /// Starts watching `server` for a tenant, unless that has begun. The future is that of
    /// [`Discovery::first_listing`](super::Discovery::first_listing).
    pub(super) fn watch(
        &self,
        server: Arc<dyn Server>,
        host: &Arc<dyn Host>,
        tenant: &str,
        is_patient: bool,
    ) -> BoxFuture<'static, ()> {
        let begin = || {
            let (statuses, receiver) = watch::channel(None);
            let watching = keep_syncing(
                server,
                Arc::clone(host),
                self.source.clone(),
                tenant.to_owned(),
                statuses,
            );
            let watching = self.ended.clone().run_until_cancelled_owned(watching);
            tokio::spawn(host.closing().clone().run_until_cancelled_owned(watching));
            (Instant::now(), receiver)
        };
        let (since, mut status) =
            self.watchers.lock().entry(tenant.to_owned()).or_insert_with(begin).clone();
        let deadline = since + if is_patient { self.patience } else { FIRST_LISTING };
        Box::pin(async move { drop(timeout_at(deadline, status.wait_for(Option::is_some)).await) })
    }

    /// Stops watching, because another revision has taken the source's place.
    pub(super) fn end(&self) {
        self.ended.cancel();
    }

    /// What is wrong with the server, for each tenant that has tried it.
    pub(super) fn problems(&self) -> Vec<(String, SkippedOperation)> {
        let watchers = self.watchers.lock();
        let problem = |status: &watch::Receiver<Option<SyncStatus>>| match &*status.borrow() {
            Some(status) => status.clone().err(),
            None => Some("it has not answered yet".to_owned()),
        };
        let statuses = watchers.iter().map(|(tenant, (_, status))| (tenant, status));
        statuses
            .filter_map(|(tenant, it)| Some((tenant.clone(), self.skipped("*", problem(it)?))))
            .collect()
    }

    /// Says that what the server calls `name` is not offered.
    pub(super) fn skipped(&self, name: &str, reason: String) -> SkippedOperation {
        let (source, method) = (self.source.clone(), self.method.to_owned());
        SkippedOperation { source, method, path: name.to_owned(), reason }
    }
}

async fn keep_syncing(
    server: Arc<dyn Server>,
    host: Arc<dyn Host>,
    source: String,
    tenant: String,
    statuses: watch::Sender<Option<SyncStatus>>,
) {
    let mut pause = FIRST_PAUSE;
    loop {
        let synced = server.sync(&*host, &tenant).await;
        let status = synced.as_ref().map(drop).map_err(Clone::clone);
        let before = statuses.send_replace(Some(status.clone()));
        if let Some(why) = status.as_ref().err().filter(|_| before.as_ref() != Some(&status)) {
            tracing::warn!(source, tenant, "{}", visible(why));
        }
        match synced {
            Ok(until_due) => {
                pause = FIRST_PAUSE;
                until_due.await;
            }
            Err(_) => {
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}
