//! The sandboxes that this process has: finding the one for a call, and making it.

mod journal;
mod resumed;
mod supersede;
mod upkeep;

use std::collections::{HashMap, HashSet, hash_map};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use effectgate_core::call::CallId;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error, try_later};
use effectgate_core::ledger::{
    self, Locate, LostFiles, NoteExport, Occupy, Pass, ShowPass, Whereabouts,
};
use effectgate_core::proposal::Proposal;
use effectgate_sandbox::{Journal, Sandbox};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) use self::journal::Noted;
use super::Engine;
use crate::adapter::sandbox::Yard;
use crate::catalog::Entry;
use crate::config::Config;
use crate::gate::Gate;
use crate::session::Session;

/// How long the node that has a sandbox has to claim a call that is left for it, besides two leases.
const HANDOVER: Duration = Duration::from_secs(30);

/// How often idle sandboxes are looked for.
const ROUND: Duration = Duration::from_secs(1);

/// Starts serving the listener inside a sandbox, as its agent, until the token is cancelled.
pub type Door = fn(Gate, Session, TcpListener, CancellationToken);

pub(super) struct Sandboxes {
    /// This process's name in the database.
    node: String,
    journal: Journal,
    /// The calls that it is at work on.
    noted: Arc<Mutex<HashSet<CallId>>>,
    live: Mutex<HashMap<Digest, Arc<Live>>>,
    /// Those that are being made or removed.
    changing: Mutex<HashMap<Digest, Changing>>,
}

#[derive(Default)]
struct Changing {
    /// Whose it is, once it has been given room.
    owner: Option<Owner>,
    done: CancellationToken,
}

/// The right to make or remove one sandbox. Others do not wait for that, since it can take seconds.
struct Change<'s> {
    sandboxes: &'s Sandboxes,
    key: Digest,
}

#[derive(Clone)]
struct Owner {
    source: String,
    tenant: String,
    agent: String,
    session: Option<String>,
}

struct Live {
    sandbox: Arc<Sandbox>,
    yard: Arc<Yard>,
    owner: Owner,
    used: Mutex<Instant>,
    /// The run that it ends with.
    pass: Option<Pass>,
    /// No command's result has said so yet.
    is_new: AtomicBool,
}

/// A call's use of a sandbox, which is not idle meanwhile.
pub(crate) struct Visit(Arc<Live>);

impl Visit {
    pub(crate) fn sandbox(&self) -> &Arc<Sandbox> {
        &self.0.sandbox
    }

    /// True once for each sandbox.
    pub(crate) fn is_first(&self) -> bool {
        self.0.is_new.swap(false, Ordering::Relaxed)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        *self.0.used.lock() = Instant::now();
    }
}

impl Sandboxes {
    pub(super) fn new(config: &Config, node: Digest) -> Self {
        Self {
            node: node.to_string(),
            journal: Journal(config.data().join("sandboxes")),
            noted: Arc::default(),
            live: Mutex::default(),
            changing: Mutex::default(),
        }
    }

    fn get(&self, key: Digest, yard: &Yard) -> Option<Visit> {
        self.live
            .lock()
            .get(&key)
            .filter(|live| live.yard.binding == yard.binding)
            .cloned()
            .map(Visit)
    }

    /// An error is cancelled once whoever has the right gives it up.
    fn try_change(&self, key: Digest) -> Result<Change<'_>, CancellationToken> {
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
    /// Takes room for the sandbox, in place of one with outdated settings.
    fn reserve(&self, yard: &Yard, owner: &Owner) -> Result<(), Error> {
        let (mut changing, mut live) = (self.sandboxes.changing.lock(), self.sandboxes.live.lock());
        live.remove(&self.key).into_iter().for_each(Live::discard);
        let being_made = changing.iter().filter(|(key, _)| !live.contains_key(key));
        let owners = being_made.filter_map(|(_, it)| it.owner.as_ref());
        let of_source =
            owners.chain(live.values().map(|it| &it.owner)).filter(|it| it.source == owner.source);
        let of_tenant = of_source.clone().filter(|it| it.tenant == owner.tenant);
        let of_agent = of_tenant.clone().filter(|it| it.agent == owner.agent);
        let counts = [
            (of_source.count(), yard.max_sandboxes, ""),
            (of_tenant.count(), yard.max_of_tenant, " for one tenant"),
            (of_agent.count(), yard.max_of_agent, " for one agent"),
        ];
        if let Some((_, limit, whose)) = counts.into_iter().find(|(count, max, _)| count >= max) {
            let message = format!(
                "there is no room for another sandbox: the limit is {limit}{whose}, and one is removed after {:?} without a call",
                yard.idle
            );
            return Err(try_later(Code::SandboxLimit, message, ROUND.as_secs()));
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
    fn is_idle(self: &Arc<Self>) -> bool {
        self.is_unused() && self.used.lock().elapsed() >= self.yard.idle
    }

    fn is_unused(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }

    /// Whoever lets go of it last frees all its files, which can take seconds.
    fn discard(self: Arc<Self>) {
        self.sandbox.end();
        tokio::task::spawn_blocking(move || drop(self));
    }
}

/// Names the sandbox of one source, agent and session.
fn key(source: &str, (tenant, agent): (&str, &str), session: Option<&str>) -> Digest {
    Hasher::new("sandbox").json(&json!([source, tenant, agent, session])).finish()
}

fn key_of(yard: &Yard, proposal: &Proposal) -> Digest {
    key(&yard.source, (proposal.tenant(), proposal.agent()), proposal.session())
}

impl Engine {
    /// For how long a call is left to another node, if that one has its sandbox. An error is a tool that cannot
    /// work here, which is refused before anyone is asked to approve it.
    pub(super) async fn handover(
        &self,
        tool: &Entry,
        proposal: &Proposal,
    ) -> Result<Option<Duration>, Error> {
        let Some(tool) = tool.adapter.sandbox() else { return Ok(None) };
        let key = key_of(&tool.yard, proposal);
        if tool.operation.needs_sandbox()
            && self.sandboxes.get(key, &tool.yard).is_none()
            && let Whereabouts::At(node) =
                self.store.query(Locate { key, reports_loss: false, run: None }).await?
            && node != self.sandboxes.node
        {
            return Ok(Some(HANDOVER + 2 * self.lease()));
        }
        tool.yard.probe().await.map(|_| None)
    }

    /// Notes that files are about to be published, if that is in a run. The commands that made them must then
    /// not be run again unasked.
    pub(crate) async fn note_publishing(&self, visit: &Visit) -> Result<(), Error> {
        match &visit.0.pass {
            Some(pass) => self.store.execute(NoteExport(pass.run)).await,
            None => Ok(()),
        }
    }

    /// The sandbox that `proposal` is for, if this process has it or `may_create` it.
    pub(crate) async fn visit(
        self: &Arc<Self>,
        yard: &Arc<Yard>,
        proposal: &Proposal,
        profile: Option<String>,
        pass: Option<Pass>,
        may_create: bool,
    ) -> Result<Visit, Error> {
        let (Sandboxes { node, live, .. }, key) = (&self.sandboxes, key_of(yard, proposal));
        if let Some(visit) = self.sandboxes.get(key, yard) {
            return Ok(visit);
        }
        let change = self.sandboxes.change(key).await;
        if let Some(visit) = self.sandboxes.get(key, yard) {
            return Ok(visit);
        }
        let elsewhere = || try_later(Code::Unavailable, "another node has the sandbox", 1);
        let run = pass.as_ref().map(|pass| pass.run);
        let lost = match self.store.query(Locate { key, reports_loss: true, run }).await? {
            Whereabouts::At(other) if other != *node => return Err(elsewhere()),
            Whereabouts::Lost => {
                return Err(error(
                    Code::SandboxLost,
                    "the sandbox has gone, as it does with the gate that has it, and so have its processes and unpublished files",
                ));
            }
            _ if !may_create => {
                return Err(error(
                    Code::SandboxLost,
                    "there is no sandbox: no command has run yet, or it has been removed",
                ));
            }
            // This process has one with outdated settings.
            Whereabouts::At(_) => Some(LostFiles::Unknown),
            Whereabouts::Gone(lost) => Some(lost),
            Whereabouts::Nowhere => None,
        };
        let nested_pass = match pass.clone() {
            Some(pass) => Some(self.store.query(ShowPass(pass)).await??.pass_for_nested_calls()),
            None => None,
        };

        let tenant = proposal.tenant().to_owned();
        let owner = Owner {
            source: yard.source.clone(),
            tenant: tenant.clone(),
            agent: proposal.agent().to_owned(),
            session: proposal.session().map(str::to_owned),
        };
        change.reserve(yard, &owner)?;
        let (mut sandbox, listener) =
            Sandbox::create(&yard.spec, yard.workspace(&tenant, proposal.agent())).await?;
        lost.into_iter().for_each(|lost| sandbox.replace(lost));
        let occupy = Occupy {
            node: node.clone(),
            sandboxes: vec![(key, tenant.clone())],
            are_new: true,
            lease: self.lease(),
        };
        if !self.store.execute(occupy).await?.is_empty() {
            return Err(elsewhere());
        }
        if let Some(door) = self.setup.door {
            let gate = Gate::within(Arc::clone(self));
            let agent = ledger::Owner { tenant, agent: owner.agent.clone(), profile };
            door(
                gate.clone(),
                Session::of_owner(gate, agent, nested_pass),
                listener,
                sandbox.ended(),
            );
        }
        let made = Arc::new(Live {
            sandbox: Arc::new(sandbox),
            yard: Arc::clone(yard),
            owner,
            used: Instant::now().into(),
            pass,
            is_new: true.into(),
        });
        live.lock().insert(key, Arc::clone(&made));
        Ok(Visit(made))
    }
}
