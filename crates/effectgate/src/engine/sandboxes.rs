//! The sandboxes that this process has: making them, holding their leases, and removing them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use effectgate_core::call::CallId;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error, try_later};
use effectgate_core::ledger::{Locate, Occupy, Vacate, Whereabouts};
use effectgate_core::proposal::Proposal;
use effectgate_sandbox::{Journal, Sandbox};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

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
    pub(super) node: String,
    pub(super) journal: Journal,
    /// The calls that it is at work on.
    pub(super) noted: Arc<Mutex<HashSet<CallId>>>,
    live: Mutex<HashMap<Digest, Arc<Live>>>,
    /// Held by whoever is making or removing one.
    changing: tokio::sync::Mutex<()>,
}

struct Live {
    sandbox: Arc<Sandbox>,
    yard: Arc<Yard>,
    tenant: String,
    used: Mutex<Instant>,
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
    pub(super) fn new(config: &Config) -> Self {
        Self {
            node: Uuid::now_v7().simple().to_string(),
            journal: Journal(config.data().join("sandboxes")),
            noted: Arc::default(),
            live: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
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
}

/// Names the sandbox of one source, agent and session.
pub(super) fn key(source: &str, (tenant, agent): (&str, &str), session: Option<&str>) -> Digest {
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
                self.store.query(Locate { key, reports_loss: false }).await?
            && node != self.sandboxes.node
        {
            return Ok(Some(HANDOVER + 2 * self.lease()));
        }
        tool.yard.probe().await.map(|_| None)
    }

    /// The sandbox that `proposal` is for, if this process has it or `may_create` it.
    pub(crate) async fn visit(
        self: &Arc<Self>,
        yard: &Arc<Yard>,
        proposal: &Proposal,
        profile: Option<String>,
        may_create: bool,
    ) -> Result<Visit, Error> {
        let (Sandboxes { node, live, changing, .. }, key) =
            (&self.sandboxes, key_of(yard, proposal));
        if let Some(visit) = self.sandboxes.get(key, yard) {
            return Ok(visit);
        }
        let _changing = changing.lock().await;
        if let Some(visit) = self.sandboxes.get(key, yard) {
            return Ok(visit);
        }
        let elsewhere = || try_later(Code::Unavailable, "another node has the sandbox", 1);
        match self.store.query(Locate { key, reports_loss: true }).await? {
            Whereabouts::At(other) if other != *node => return Err(elsewhere()),
            Whereabouts::Lost => {
                return Err(error(
                    Code::SandboxLost,
                    "the sandbox was lost with the gate that had it, and so were its processes and unpublished files",
                ));
            }
            _ if !may_create => {
                return Err(error(
                    Code::SandboxLost,
                    "there is no sandbox: no command has run yet, or it has been removed",
                ));
            }
            _ => {}
        }

        let tenant = proposal.tenant().to_owned();
        let (of_source, of_tenant) = {
            let mut live = live.lock();
            live.remove(&key).inspect(|outdated| outdated.sandbox.end());
            let of_source = || live.values().filter(|it| it.yard.source == yard.source);
            (of_source().count(), of_source().filter(|it| it.tenant == tenant).count())
        };
        if of_source >= yard.max_sandboxes || of_tenant >= yard.max_of_tenant {
            let message = format!(
                "there is no room for another sandbox: the limit is {}, and one is removed after {:?} without a call",
                yard.max_of_tenant, yard.idle
            );
            return Err(try_later(Code::SandboxLimit, message, ROUND.as_secs()));
        }
        let (sandbox, listener) =
            Sandbox::create(&yard.spec, yard.workspace(&tenant, proposal.agent())).await?;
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
            door(
                gate.clone(),
                Session::of_sandbox(gate, &tenant, proposal.agent(), profile),
                listener,
                sandbox.ended(),
            );
        }
        let made = Arc::new(Live {
            sandbox: Arc::new(sandbox),
            yard: Arc::clone(yard),
            tenant,
            used: Instant::now().into(),
            is_new: true.into(),
        });
        live.lock().insert(key, Arc::clone(&made));
        Ok(Visit(made))
    }

    /// Looks after them until the gate has closed and its last call has ended, and then removes them all.
    pub(super) async fn keep_sandboxes(self: Arc<Self>) {
        let renewing = async {
            loop {
                sleep(self.lease() / 3).await;
                self.renew_sandboxes().await;
            }
        };
        let tidying = async {
            loop {
                sleep(ROUND).await;
                let revision = self.revision();
                let is_current = |live: &Live| {
                    revision
                        .catalog
                        .yards()
                        .any(|it| it.source == live.yard.source && it.binding == live.yard.binding)
                };
                let is_idle = |live: &Arc<Live>| {
                    Arc::strong_count(live) == 1 && live.used.lock().elapsed() >= live.yard.idle
                };
                self.remove_sandboxes(|live| is_idle(live) || !is_current(live)).await;
            }
        };
        tokio::select! {
            () = self.drained() => self.remove_sandboxes(|_| true).await,
            () = self.sweep_journal(), if !self.setup.short_lived && !self.setup.temporary => {}
            never = renewing => never,
            never = tidying => never,
        }
    }

    async fn renew_sandboxes(&self) {
        let Sandboxes { node, live, .. } = &self.sandboxes;
        let held: Vec<_> = live
            .lock()
            .iter()
            .map(|(key, it)| (*key, it.tenant.clone(), Arc::downgrade(it)))
            .collect();
        if held.is_empty() {
            return;
        }
        let sandboxes = held.iter().map(|(key, tenant, _)| (*key, tenant.clone())).collect();
        let renew = Occupy { node: node.clone(), sandboxes, are_new: false, lease: self.lease() };
        let refused = self.store.execute(renew).await.unwrap_or_default();
        for lost in held
            .iter()
            .filter(|(key, ..)| refused.contains(key))
            .filter_map(|(.., it)| it.upgrade())
        {
            lost.sandbox.end();
            live.lock().retain(|_, it| !Arc::ptr_eq(it, &lost));
        }
    }

    async fn remove_sandboxes(&self, goes: impl Fn(&Arc<Live>) -> bool) {
        let Sandboxes { node, live, changing, .. } = &self.sandboxes;
        let _changing = changing.lock().await;
        let keys: Vec<_> = live
            .lock()
            .extract_if(|_, it| goes(it))
            .inspect(|(_, it)| it.sandbox.end())
            .map(|(key, _)| key)
            .collect();
        if !keys.is_empty() {
            // If this is lost, the lease runs out, and the agent is told of a loss.
            let _ = self.store.execute(Vacate { node: node.clone(), keys }).await;
        }
    }
}
