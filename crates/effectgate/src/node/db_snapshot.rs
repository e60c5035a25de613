//! What this process last heard from the database, and keeping in step with it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, try_later};
use effectgate_core::ledger::{DbSettings, Directory, Issued, ServerId};
use effectgate_core::policy::Agent;
use effectgate_core::text::visible;
use effectgate_store::DueWork;
use futures_util::future::join_all;
use jiff::Timestamp;

use super::Node;
use crate::config::SetupError;
use crate::revision::Revision;
use crate::revision::catalog::AllPins;
use crate::source::SkippedOperation;

/// How stale a snapshot may be. It bounds how late a request sees a new revision, or a revoked token.
const FRESH: Duration = Duration::from_secs(1);

/// How long a request waits for a newer snapshot.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often the file is read again while it does not match the active revision.
const REREAD: Duration = Duration::from_secs(3);

/// The settings, tokens and pins that the database had when it was last asked.
#[derive(Clone)]
pub(crate) struct DbSnapshot {
    /// When the database was last asked, and when it last answered.
    tried: Instant,
    heard: Instant,
    /// The database's time when it last answered.
    pub(crate) time: Timestamp,
    /// Why the last try failed.
    failure: Option<Error>,
    pub(crate) settings: DbSettings,
    /// The loaded revision is the active one, or has been. Otherwise it is a mere draft.
    pub(crate) was_active: bool,
    pub(crate) directory: Arc<Directory>,
    pub(crate) pins: Arc<AllPins>,
    /// The ids of the directory's tokens, by their digests.
    token_ids: Arc<HashMap<Digest, String>>,
    /// See [`DueWork::planners`].
    planners: HashSet<(String, String)>,
}

impl DbSnapshot {
    pub(crate) fn none() -> Self {
        Self {
            tried: Instant::now(),
            heard: Instant::now(),
            time: Timestamp::now(),
            failure: None,
            settings: DbSettings::default(),
            was_active: false,
            directory: Arc::default(),
            pins: Arc::default(),
            token_ids: Arc::default(),
            planners: HashSet::new(),
        }
    }

    /// The issued token with this digest, in force or not.
    pub(crate) fn token(&self, digest: Digest) -> Option<&Issued> {
        self.directory.tokens.get(self.token_ids.get(&digest)?)
    }

    /// Whether a read by this agent may be a step of a plan.
    pub(crate) fn has_plan(&self, agent: &Agent) -> bool {
        !self.planners.is_empty()
            && self.planners.contains(&(agent.tenant.clone(), agent.name.clone()))
    }

    /// Whether any issued token of this agent's works.
    pub(crate) fn has_token(&self, tenant: &str, agent: &str) -> bool {
        self.directory.tokens.values().any(|Issued { token, .. }| {
            (&*token.tenant, &*token.name) == (tenant, agent) && self.is_in_force(&token.id)
        })
    }

    /// Whether the issued token `id` works now, by the database's clock.
    pub(crate) fn is_in_force(&self, id: &str) -> bool {
        let now = self.time.checked_add(self.heard.elapsed()).unwrap_or(Timestamp::MAX);
        self.directory.tokens.get(id).is_some_and(|issued| issued.token.is_in_force(now))
    }
}

/// The active revision for which the file was last read in vain, and when.
#[derive(Default)]
pub(crate) struct Rereading(Option<(Option<Digest>, Instant)>);

impl Node {
    pub(crate) fn db_snapshot(&self) -> Arc<DbSnapshot> {
        self.db_snapshot.load_full()
    }

    /// The loaded revision, provided that the database has lately named it as the active one.
    pub(crate) async fn current(&self) -> Result<Arc<Revision>, Error> {
        let (snapshot, revision) = (self.db_snapshot(), self.revision());
        if snapshot.heard.elapsed() < FRESH && snapshot.settings.revision == Some(revision.digest) {
            return Ok(revision);
        }
        // In an outage the worker keeps trying anyway, and nobody need wait for it.
        let snapshot = if snapshot.failure.is_none() { self.refresh().await } else { snapshot };
        if snapshot.heard.elapsed() > self.lease().max(FRESH) {
            return Err(snapshot.failure.clone().unwrap_or_else(|| {
                try_later(Code::Unavailable, "the database is not answering", 1)
            }));
        }
        let revision = self.revision();
        if snapshot.settings.revision != Some(revision.digest) {
            let message = "this gate's configuration is not the active one; the operator must activate it, or supply the one that is";
            return Err(try_later(Code::Unavailable, message, REREAD.as_secs()));
        }
        Ok(revision)
    }

    /// The revision under which a request is answered: the active one, unless the process is a command that
    /// does its job under any.
    pub(crate) async fn for_request(&self) -> Result<Arc<Revision>, Error> {
        if self.setup.opener.needs_active() { self.current().await } else { Ok(self.revision()) }
    }

    /// Has the worker ask the database now, and waits a while for what it hears.
    pub(crate) async fn refresh(&self) -> Arc<DbSnapshot> {
        let (asked, mut check_ins) = (Instant::now(), self.checked_in.subscribe());
        self.wake_worker();
        let answered =
            async { drop(check_ins.wait_for(|()| self.db_snapshot().tried >= asked).await) };
        let _ = tokio::time::timeout(PATIENCE, self.closing.run_until_cancelled(answered)).await;
        self.db_snapshot()
    }

    /// Asks the database what there is to do. If it names another revision, the file is read again.
    pub(crate) async fn check_in(&self) -> Result<DueWork, Error> {
        let mut rereading = self.revising.lock().await;
        let mut snapshot =
            DbSnapshot { tried: Instant::now(), ..DbSnapshot::clone(&self.db_snapshot()) };
        let due = self.read_due_work(&mut snapshot).await;
        match (&due, snapshot.failure.take()) {
            (Ok(_), Some(_)) => tracing::info!("the database is back"),
            (Err(error), None) => tracing::warn!("refusing calls: {error}"),
            _ => {}
        }
        match &due {
            Ok(due) => {
                let adopted = self.adopt(due.settings.revision, &mut rereading).await;
                self.install(adopted.unwrap_or_else(|| self.revision()), &snapshot).await;
                snapshot.was_active |= due.settings.revision == Some(self.revision().digest);
            }
            Err(error) => snapshot.failure = Some(error.clone()),
        }
        self.db_snapshot.store(Arc::new(snapshot));
        self.checked_in.send_replace(());
        due
    }

    async fn read_due_work(&self, snapshot: &mut DbSnapshot) -> Result<DueWork, Error> {
        let mut due = self.store.due_work(self.revision().config.file.retention.0).await?;
        if due.settings.directory_version != snapshot.settings.directory_version {
            let directory = self.store.directory().await?;
            snapshot.token_ids = Arc::new(
                directory.tokens.iter().map(|(id, issued)| (issued.digest, id.clone())).collect(),
            );
            snapshot.directory = Arc::new(directory);
        }
        if due.settings.pins_version != snapshot.settings.pins_version {
            // A restore turns the count back.
            let known = Some(snapshot.settings.pins_version)
                .filter(|known| *known < due.settings.pins_version);
            let changed = self.store.pins(known.unwrap_or_default()).await?;
            Arc::make_mut(&mut snapshot.pins)
                .extend(changed.into_iter().map(|pins| (pins.id.clone(), Arc::new(pins))));
        }
        snapshot.planners = std::mem::take(&mut due.planners);
        (snapshot.heard, snapshot.time, snapshot.settings) =
            (snapshot.tried, due.now, due.settings);
        Ok(due)
    }

    /// Makes `revision` the loaded one, with the tools of `snapshot`'s pins. The caller holds `revising`.
    pub(crate) async fn install(&self, mut revision: Arc<Revision>, snapshot: &DbSnapshot) {
        let (pins, version) = (Arc::clone(&snapshot.pins), snapshot.settings.pins_version);
        if revision.catalog.pins_version != version {
            let bare = Arc::clone(&revision);
            let pinned =
                tokio::task::spawn_blocking(move || Arc::new(bare.with_pins(&pins, version)));
            revision = pinned.await.unwrap_or(revision);
        }
        revision.secrets.succeed(&self.revision().secrets);
        let old = self.revision.swap(Arc::clone(&revision));
        if Arc::ptr_eq(&old, &revision) {
            return;
        }
        for (id, (_, skipped)) in
            revision.catalog.pinned.iter().filter(|(id, it)| {
                !self.setup.short_lived && old.catalog.pinned.get(id) != Some(it)
            })
        {
            for SkippedOperation { source, path, reason, .. } in skipped {
                let (path, reason) = (visible(path), visible(reason));
                tracing::warn!(tenant = id.tenant, "{source}:{path} is not offered: {reason}");
            }
        }
        let stays = |old| revision.catalog.sources.values().any(|it| Arc::ptr_eq(&it.source, old));
        let sources = old.catalog.sources.values().map(|it| &it.source);
        sources.filter(|it| !stays(it)).for_each(|it| it.retire());
        self.revised.send_replace(());
    }

    /// Compiles the configuration's file as it is now.
    pub(crate) async fn reread(&self) -> Result<Arc<Revision>, SetupError> {
        self.setup.compile(self.revision().config.reread()?).await
    }

    /// Gives the servers that `tenant` has, and that have never listed their tools, a while to do so. With a
    /// `tool`, only the servers that could have it are waited for, and for longer.
    pub(crate) async fn discover_tools(
        &self,
        revision: &Revision,
        tenant: &str,
        tool: Option<&str>,
    ) {
        let Ok(host) = self.host() else { return };
        let is_patient = tool.is_some() || self.setup.short_lived;
        let servers = revision.catalog.discovered(Some(tenant));
        let listings = servers
            .filter(|(_, it)| tool.is_none_or(|tool| it.could_have(tool)))
            .filter_map(|(name, server)| {
                let listing = server.first_listing(&host, tenant, is_patient);
                let id = ServerId { tenant: tenant.to_owned(), source: name.to_owned() };
                (!revision.catalog.pinned.contains_key(&id)).then_some(listing)
            });
        join_all(listings.collect::<Vec<_>>()).await;
    }

    /// The `active` revision, if it is not the loaded one and this process's file now holds it.
    async fn adopt(
        &self,
        active: Option<Digest>,
        rereading: &mut Rereading,
    ) -> Option<Arc<Revision>> {
        let earlier = rereading.0.filter(|(sought, _)| *sought == active);
        // A command on a draft goes on with the file as it read it.
        let is_on_draft = self.setup.short_lived && !self.db_snapshot().was_active;
        if active == Some(self.revision().digest)
            || is_on_draft
            || earlier.is_some_and(|(_, at)| at.elapsed() < REREAD)
        {
            return None;
        }
        let why = match self.reread().await {
            Ok(revision) if active == Some(revision.digest) => {
                tracing::info!("took up the configuration that another process activated");
                return Some(revision);
            }
            Ok(_) => {
                "this file differs from it; `effectgate activate` makes this one active".to_owned()
            }
            Err(error) => error.to_string(),
        };
        rereading.0 = Some((active, Instant::now()));
        if earlier.is_none() && !self.setup.short_lived {
            tracing::warn!("refusing calls: another configuration is active, and {why}");
        }
        None
    }
}
