//! The sandboxes that this process has: finding the one for a call, and making it.

use std::collections::{HashMap, HashSet, hash_map};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use effectgate_core::call::CallId;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error, try_later};
use effectgate_core::ledger::{
    AttemptToken, CheckAttempt, LeaseSandboxes, LocateSandbox, LostFiles, NoteExport, Owner,
    SandboxCreatedAt, SandboxLocation,
};
use effectgate_core::proposal::Proposal;
use effectgate_core::run::RunId;
use effectgate_sandbox::{Journal, Sandbox};
use effectgate_store::Store;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::SandboxSource;
use crate::config::Config;
use crate::source::host::{Host, gate_closed};

/// The pause between looks at the lease of a sandbox whose node may have died.
const LEASE_POLL: Duration = Duration::from_millis(100);

/// How often idle sandboxes are looked for.
pub(super) const TIDY_PERIOD: Duration = Duration::from_secs(1);

/// This process's sandboxes, of every source and revision.
pub(crate) struct Sandboxes {
    pub(super) store: Store,
    /// This process's name in the database.
    pub(super) node: String,
    pub(super) journal: Journal,
    /// The calls that this process is at work on.
    pub(super) noted: Arc<Mutex<HashSet<CallId>>>,
    pub(super) live: Mutex<HashMap<Digest, Arc<Live>>>,
    /// The sandboxes that are being made or removed.
    changing: Mutex<HashMap<Digest, Changing>>,
}

#[derive(Default)]
struct Changing {
    /// The sandbox's owner, once the sandbox counts against the limits.
    owner: Option<SandboxOwner>,
    done: CancellationToken,
}

/// The right to make or remove one sandbox. Others do not wait for that, since it can take seconds.
pub(super) struct Change<'s> {
    sandboxes: &'s Sandboxes,
    pub(super) key: Digest,
}

#[derive(Clone)]
pub(super) struct SandboxOwner {
    pub(super) source: String,
    pub(super) tenant: String,
    pub(super) agent: String,
    pub(super) session: Option<String>,
}

pub(super) struct Live {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) source: Arc<SandboxSource>,
    pub(super) owner: SandboxOwner,
    pub(super) used: Mutex<Instant>,
    /// The run that the sandbox ends with.
    pub(super) attempt: Option<AttemptToken>,
    /// No command's result has said so yet.
    is_new: AtomicBool,
}

/// A call's use of a sandbox, which is not idle meanwhile.
pub(super) struct SandboxGuard(Arc<Live>);

impl SandboxGuard {
    pub(super) fn sandbox(&self) -> &Arc<Sandbox> {
        &self.0.sandbox
    }

    /// True once for each sandbox.
    pub(super) fn is_first(&self) -> bool {
        self.0.is_new.swap(false, Ordering::Relaxed)
    }
}

impl Drop for SandboxGuard {
    fn drop(&mut self) {
        *self.0.used.lock() = Instant::now();
    }
}

impl Sandboxes {
    pub(crate) fn new(config: &Config, store: &Store) -> Self {
        Self {
            store: store.clone(),
            node: store.node().to_string(),
            journal: Journal(config.data().join("sandboxes")),
            noted: Arc::default(),
            live: Mutex::default(),
            changing: Mutex::default(),
        }
    }

    fn get(&self, key: Digest, source: &SandboxSource) -> Option<SandboxGuard> {
        let is_current = |live: &&Arc<Live>| live.source.binding == source.binding;
        self.live.lock().get(&key).filter(is_current).cloned().map(SandboxGuard)
    }

    /// An error is cancelled once whoever has the right gives it up.
    pub(super) fn try_change(&self, key: Digest) -> Result<Change<'_>, CancellationToken> {
        match self.changing.lock().entry(key) {
            hash_map::Entry::Occupied(other) => Err(other.get().done.clone()),
            hash_map::Entry::Vacant(free) => {
                free.insert(Changing::default());
                Ok(Change { sandboxes: self, key })
            }
        }
    }

    async fn change(&self, key: Digest) -> Change<'_> {
        loop {
            match self.try_change(key) {
                Ok(change) => return change,
                Err(done) => done.cancelled().await,
            }
        }
    }
}

impl Change<'_> {
    /// Counts the sandbox against the limits, in place of one with outdated settings.
    fn reserve(&self, source: &SandboxSource, owner: &SandboxOwner) -> Result<(), Error> {
        let (mut changing, mut live) = (self.sandboxes.changing.lock(), self.sandboxes.live.lock());
        live.remove(&self.key).into_iter().for_each(Live::discard);
        let being_made = changing.iter().filter(|(key, _)| !live.contains_key(key));
        let owners = being_made.filter_map(|(_, it)| it.owner.as_ref());
        let of_source =
            owners.chain(live.values().map(|it| &it.owner)).filter(|it| it.source == owner.source);
        let of_tenant = of_source.clone().filter(|it| it.tenant == owner.tenant);
        let of_agent = of_tenant.clone().filter(|it| it.agent == owner.agent);
        let counts = [
            (of_source.count(), source.max_sandboxes, ""),
            (of_tenant.count(), source.max_of_tenant, " for one tenant"),
            (of_agent.count(), source.max_of_agent, " for one agent"),
        ];
        if let Some((_, limit, whose)) = counts.into_iter().find(|(count, max, _)| count >= max) {
            let message = format!(
                "there is no room for another sandbox: the limit is {limit}{whose}, and one is removed after {:?} without a call",
                source.idle
            );
            return Err(try_later(Code::SandboxLimit, message, TIDY_PERIOD.as_secs()));
        }
        changing.entry(self.key).or_default().owner = Some(owner.clone());
        Ok(())
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.sandboxes.changing.lock().remove(&self.key).inspect(|it| it.done.cancel());
    }
}

impl Live {
    pub(super) fn is_idle(self: &Arc<Self>) -> bool {
        self.is_unused() && self.used.lock().elapsed() >= self.source.idle
    }

    pub(super) fn is_unused(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }

    /// Ends the sandbox. Whoever lets go of it last frees all its files, which can take seconds.
    pub(super) fn discard(self: Arc<Self>) {
        self.sandbox.end();
        tokio::task::spawn_blocking(move || drop(self));
    }
}

/// Names the sandbox of one source, agent and session.
pub(super) fn key(source: &str, (tenant, agent): (&str, &str), session: Option<&str>) -> Digest {
    Hasher::new("sandbox").json(&json!([source, tenant, agent, session])).finish()
}

pub(super) fn key_of(source: &SandboxSource, proposal: &Proposal) -> Digest {
    key(&source.name, (proposal.tenant(), proposal.agent()), proposal.session())
}

impl Sandboxes {
    /// Whether another node has the sandbox that `proposal` is for.
    pub(super) async fn is_elsewhere(
        &self,
        source: &SandboxSource,
        proposal: &Proposal,
    ) -> Result<bool, Error> {
        let key = key_of(source, proposal);
        if self.get(key, source).is_some() {
            return Ok(false);
        }
        let sandbox_location =
            self.store.query(LocateSandbox { key, reports_loss: false, run: None }).await?;
        Ok(matches!(sandbox_location, SandboxLocation::At(node) if node != self.node))
    }

    /// See [`SandboxCreatedAt`]. It waits for a lease at most, by when that has been renewed or has run out.
    pub(super) async fn made_at(
        &self,
        host: &dyn Host,
        key: Digest,
        run: RunId,
    ) -> Result<Timestamp, Error> {
        while !host.closing().is_cancelled() {
            if let Some(since) = self.store.query(SandboxCreatedAt { key, run }).await? {
                return Ok(since);
            }
            if self.live.lock().contains_key(&key) {
                self.renew(host).await;
            }
            sleep(LEASE_POLL).await;
        }
        Err(gate_closed())
    }

    /// Notes that files are about to be published, if that is in a run. The commands that made them must then
    /// not be run again unasked.
    pub(super) async fn note_publishing(&self, guard: &SandboxGuard) -> Result<(), Error> {
        match &guard.0.attempt {
            Some(attempt) => self.store.execute(NoteExport(attempt.run)).await,
            None => Ok(()),
        }
    }

    /// The sandbox that `proposal` is for, if this process has it or `may_create` it.
    pub(super) async fn acquire(
        &self,
        host: &dyn Host,
        source: &Arc<SandboxSource>,
        proposal: &Proposal,
        profile: Option<String>,
        attempt: Option<AttemptToken>,
        may_create: bool,
    ) -> Result<SandboxGuard, Error> {
        let (Sandboxes { node, live, .. }, key) = (self, key_of(source, proposal));
        if let Some(guard) = self.get(key, source) {
            return Ok(guard);
        }
        let change = self.change(key).await;
        if let Some(guard) = self.get(key, source) {
            return Ok(guard);
        }
        let elsewhere = || try_later(Code::Unavailable, "another node has the sandbox", 1);
        let run = attempt.as_ref().map(|attempt| attempt.run);
        let lost = match self.store.query(LocateSandbox { key, reports_loss: true, run }).await? {
            SandboxLocation::At(other) if other != *node => return Err(elsewhere()),
            SandboxLocation::Lost => {
                let message = "the sandbox has gone, as it does with the gate that has it, and so have its processes and unpublished files";
                return Err(error(Code::SandboxLost, message));
            }
            _ if !may_create => {
                let message = "there is no sandbox: no command has run yet, or it has been removed";
                return Err(error(Code::SandboxLost, message));
            }
            // This process has one with outdated settings.
            SandboxLocation::At(_) => Some(LostFiles::Unknown),
            SandboxLocation::Gone(lost) => Some(lost),
            SandboxLocation::Nowhere => None,
        };
        let nested_attempt = match attempt.clone() {
            Some(attempt) => {
                Some(self.store.query(CheckAttempt(attempt)).await??.token_for_nested_calls())
            }
            None => None,
        };

        let tenant = proposal.tenant().to_owned();
        let owner = SandboxOwner {
            source: source.name.clone(),
            tenant: tenant.clone(),
            agent: proposal.agent().to_owned(),
            session: proposal.session().map(str::to_owned),
        };
        change.reserve(source, &owner)?;
        let (mut sandbox, listener) =
            Sandbox::create(&source.spec, source.workspace(&tenant, proposal.agent())).await?;
        lost.into_iter().for_each(|lost| sandbox.replace(lost));
        let occupy = LeaseSandboxes {
            node: node.clone(),
            sandboxes: vec![(key, tenant.clone())],
            are_new: true,
            lease: host.lease(),
        };
        if !self.store.execute(occupy).await?.is_empty() {
            return Err(elsewhere());
        }
        let agent = Owner { tenant, agent: owner.agent.clone(), profile };
        host.serve(agent, nested_attempt, listener, sandbox.ended());
        let made = Arc::new(Live {
            sandbox: Arc::new(sandbox),
            source: Arc::clone(source),
            owner,
            used: Instant::now().into(),
            attempt,
            is_new: true.into(),
        });
        live.lock().insert(key, Arc::clone(&made));
        Ok(SandboxGuard(made))
    }
}
