//! What this process last heard from the database, and keeping in step with it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, try_later};
use effectgate_core::ledger::{Directory, Issued, Settings};
use effectgate_core::policy::Agent;
use effectgate_core::text::visible;
use effectgate_store::Pulse;
use jiff::Timestamp;

use super::Engine;
use crate::adapter::mcp::Mount;
use crate::catalog::{AllPins, SkippedOperation};
use crate::revision::Revision;

/// How stale that may be. It bounds how late a request sees a new revision, or a revoked token.
const FRESH: Duration = Duration::from_secs(1);

/// How long a request waits for newer word.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often the file is read again while it does not match the active revision.
const REREAD: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Contact {
    /// When the database was last asked, and when it last answered.
    tried: Instant,
    heard: Instant,
    /// Its time then.
    pub(crate) time: Timestamp,
    /// Why the last try failed.
    failure: Option<Error>,
    pub(crate) settings: Settings,
    /// The loaded revision is the active one, or has been. Otherwise it is a mere draft.
    pub(super) was_active: bool,
    pub(crate) directory: Arc<Directory>,
    pub(crate) pins: Arc<AllPins>,
    /// The ids of the directory's tokens, by their digests.
    token_ids: Arc<HashMap<Digest, String>>,
    /// See [`Pulse::planners`].
    planners: HashSet<(String, String)>,
}

impl Contact {
    pub(super) fn none() -> Self {
        Self {
            tried: Instant::now(),
            heard: Instant::now(),
            time: Timestamp::now(),
            failure: None,
            settings: Settings::default(),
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
    pub(super) fn has_plan(&self, agent: &Agent) -> bool {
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
pub(super) struct Rereading(Option<(Option<Digest>, Instant)>);

impl Engine {
    pub(crate) fn contact(&self) -> Arc<Contact> {
        Arc::clone(&self.contact.borrow())
    }

    /// The loaded revision, provided that the database has lately named it as the active one.
    pub(crate) async fn current(&self) -> Result<Arc<Revision>, Error> {
        let (contact, revision) = (self.contact(), self.revision());
        if contact.heard.elapsed() < FRESH && contact.settings.revision == Some(revision.digest) {
            return Ok(revision);
        }
        // In an outage the worker keeps trying anyway, and nobody need wait for it.
        let contact = if contact.failure.is_none() { self.refresh().await } else { contact };
        if contact.heard.elapsed() > self.lease().max(FRESH) {
            return Err(contact.failure.clone().unwrap_or_else(|| {
                try_later(Code::Unavailable, "the database is not answering", 1)
            }));
        }
        let revision = self.revision();
        if contact.settings.revision != Some(revision.digest) {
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
    pub(crate) async fn refresh(&self) -> Arc<Contact> {
        let (asked, mut contacts) = (Instant::now(), self.contact.subscribe());
        self.nudge.notify_one();
        let answered = async { drop(contacts.wait_for(|contact| contact.tried >= asked).await) };
        let _ = tokio::time::timeout(PATIENCE, self.closing.run_until_cancelled(answered)).await;
        self.contact()
    }

    /// Asks the database what there is to do. If it names another revision, the file is read again.
    pub(super) async fn check_in(&self) -> Result<Pulse, Error> {
        let mut rereading = self.revising.lock().await;
        let mut contact = Contact { tried: Instant::now(), ..Contact::clone(&self.contact()) };
        let pulse = self.listen(&mut contact).await;
        match (&pulse, contact.failure.take()) {
            (Ok(_), Some(_)) => tracing::info!("the database is back"),
            (Err(error), None) => tracing::warn!("refusing calls: {error}"),
            _ => {}
        }
        match &pulse {
            Ok(pulse) => {
                let adopted = self.adopt(pulse.settings.revision, &mut rereading).await;
                self.install(adopted.unwrap_or_else(|| self.revision()), &contact).await;
                contact.was_active |= pulse.settings.revision == Some(self.revision().digest);
            }
            Err(error) => contact.failure = Some(error.clone()),
        }
        self.contact.send_replace(Arc::new(contact));
        pulse
    }

    async fn listen(&self, contact: &mut Contact) -> Result<Pulse, Error> {
        let mut pulse = self.store.pulse(self.revision().config.file.retention.0).await?;
        if pulse.settings.directory_version != contact.settings.directory_version {
            let directory = self.store.directory().await?;
            contact.token_ids = Arc::new(
                directory.tokens.iter().map(|(id, issued)| (issued.digest, id.clone())).collect(),
            );
            contact.directory = Arc::new(directory);
        }
        if pulse.settings.pins_version != contact.settings.pins_version {
            // A restore turns the count back.
            let known = Some(contact.settings.pins_version)
                .filter(|known| *known < pulse.settings.pins_version);
            let changed = self.store.pins(known.unwrap_or_default()).await?;
            Arc::make_mut(&mut contact.pins)
                .extend(changed.into_iter().map(|pins| (pins.id.clone(), Arc::new(pins))));
        }
        contact.planners = std::mem::take(&mut pulse.planners);
        (contact.heard, contact.time, contact.settings) =
            (contact.tried, pulse.now, pulse.settings);
        Ok(pulse)
    }

    /// Makes `revision` the loaded one, with the tools of `contact`'s pins. The caller holds `revising`.
    pub(super) async fn install(&self, mut revision: Arc<Revision>, contact: &Contact) {
        let (pins, version) = (Arc::clone(&contact.pins), contact.settings.pins_version);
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
                tracing::warn!(
                    tenant = id.tenant,
                    "{source}:{} is not offered: {}",
                    visible(path),
                    visible(reason)
                );
            }
        }
        let stays =
            |mount: &&Arc<Mount>| revision.catalog.mounts(None).any(|it| Arc::ptr_eq(it, mount));
        old.catalog
            .mounts(None)
            .filter(|it| !stays(it))
            .for_each(|mount| mount.watch.ended.cancel());
        self.revised.send_replace(());
    }

    /// The `active` revision, if it is not the loaded one and this process's file now holds it.
    async fn adopt(
        &self,
        active: Option<Digest>,
        rereading: &mut Rereading,
    ) -> Option<Arc<Revision>> {
        let earlier = rereading.0.filter(|(sought, _)| *sought == active);
        // A command on a draft goes on with the file as it read it.
        let is_on_draft = self.setup.short_lived && !self.contact().was_active;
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
