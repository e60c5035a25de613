//! Holding the leases of this process's sandboxes, and removing those that are idle, outdated or of a run that has ended.

use std::collections::{HashSet, hash_map};
use std::sync::Arc;
use std::time::Instant;

use effectgate_core::call::State;
use effectgate_core::digest::Digest;
use effectgate_core::ledger::{
    CheckAttempt, LeaseSandboxes, LostFiles, Record, ReleaseSandboxes, Removed,
};
use effectgate_sandbox::blocking;
use effectgate_store::Filter;
use tokio::time::sleep;

use super::pool::{Live, SandboxOwner, Sandboxes, TIDY_PERIOD};
use crate::source::host::Host;

/// The most unsent calls that are looked through for one that needs an idle sandbox.
const MAX_AWAITED: usize = 1000;

impl Sandboxes {
    /// Looks after the sandboxes until `drained`, and then removes them all. Only a lasting gate `sweeps` the journal.
    pub(crate) async fn keep(
        &self,
        host: &dyn Host,
        sweeps: bool,
        drained: impl Future<Output = ()>,
    ) {
        let renewing = async {
            loop {
                sleep(host.lease() / 3).await;
                self.renew(host).await;
            }
        };
        let tidying = async {
            loop {
                sleep(TIDY_PERIOD).await;
                let is_current = |Live { source, .. }: &Live| {
                    host.binding_of(&source.name) == Some(source.binding)
                };
                let (abandoned, orphans) = (self.abandoned().await, self.orphaned().await);
                self.remove(|key, live| {
                    (abandoned.contains(key) && live.is_idle())
                        || (orphans.contains(key) && live.is_unused())
                        || !is_current(live)
                })
                .await;
            }
        };
        tokio::select! {
            () = drained => self.remove(|_, _| true).await,
            () = self.sweep_journal(), if sweeps => {}
            never = renewing => never,
            never = tidying => never,
        }
    }

    pub(super) async fn renew(&self, host: &dyn Host) {
        let Sandboxes { node, live, .. } = self;
        let describe =
            |(key, it): (&Digest, &Arc<Live>)| (*key, it.owner.tenant.clone(), Arc::downgrade(it));
        let held: Vec<_> = live.lock().iter().map(describe).collect();
        if held.is_empty() {
            return;
        }
        let sandboxes = held.iter().map(|(key, tenant, _)| (*key, tenant.clone())).collect();
        let renew =
            LeaseSandboxes { node: node.clone(), sandboxes, are_new: false, lease: host.lease() };
        let refused = self.store.execute(renew).await.unwrap_or_default();
        let refused = held.iter().filter(|(key, ..)| refused.contains(key));
        for lost in refused.filter_map(|(.., it)| it.upgrade()) {
            live.lock().retain(|_, it| !Arc::ptr_eq(it, &lost));
            lost.discard();
        }
    }

    /// A call that waits for a person counts as use, or a late approval would find its files gone.
    /// Gives the idle sandboxes that have none.
    async fn abandoned(&self) -> HashSet<Digest> {
        let idle: Vec<_> = {
            let live = self.live.lock();
            let idle = live.iter().filter(|(_, it)| it.is_idle());
            idle.map(|(key, it)| (*key, Arc::clone(it))).collect()
        };
        let mut abandoned = HashSet::new();
        for (key, live) in idle {
            if self.is_awaited(&live.owner).await {
                *live.used.lock() = Instant::now();
            } else {
                abandoned.insert(key);
            }
        }
        abandoned
    }

    /// The sandboxes whose runs have ended.
    async fn orphaned(&self) -> HashSet<Digest> {
        let attempt_of = |(key, it): (&Digest, &Arc<Live>)| Some((*key, it.attempt.clone()?));
        let of_runs: Vec<_> = self.live.lock().iter().filter_map(attempt_of).collect();
        let mut orphans = HashSet::new();
        for (key, attempt) in of_runs {
            if let Ok(Err(_)) = self.store.query(CheckAttempt(attempt)).await {
                orphans.insert(key);
            }
        }
        orphans
    }

    /// Whether an unsent call needs this owner's sandbox. In doubt, one does.
    async fn is_awaited(
        &self,
        SandboxOwner { source, tenant, agent, session }: &SandboxOwner,
    ) -> bool {
        let is_its =
            |call: &Record| call.source.as_ref() == Some(source) && call.session == *session;
        for state in [State::Pending, State::Ready] {
            let filter = Filter {
                tenant: Some(tenant.clone()),
                agent: Some(agent.clone()),
                session: session.clone(),
                state: Some(state),
                ..Filter::default()
            };
            match self.store.list(filter, MAX_AWAITED).await {
                Ok(calls) if calls.len() < MAX_AWAITED && !calls.iter().any(is_its) => {}
                _ => return true,
            }
        }
        false
    }

    async fn remove(&self, goes: impl Fn(&Digest, &Arc<Live>) -> bool) {
        let Sandboxes { node, live, .. } = self;
        let mut changes = Vec::new();
        let going: Vec<_> =
            live.lock().iter().filter(|(key, it)| goes(key, it)).map(|(key, _)| *key).collect();
        for change in going.into_iter().filter_map(|key| self.try_change(key).ok()) {
            // A call may have come for it meanwhile.
            if let hash_map::Entry::Occupied(entry) = live.lock().entry(change.key)
                && goes(entry.key(), entry.get())
            {
                entry.get().sandbox.end();
                changes.push((change, entry.remove()));
            }
        }
        let mut sandboxes = Vec::new();
        for (change, live) in &changes {
            // An agent in a run has nobody beside it to notice that it works on without its files.
            let refuses_next_call = live.attempt.is_some();
            let lost = self.lost_with(live).await;
            sandboxes.push(Removed { key: change.key, lost, refuses_next_call });
        }
        if !sandboxes.is_empty() {
            // If this is lost, the lease runs out, and the agent is told of a loss.
            let _ = self.store.execute(ReleaseSandboxes { node: node.clone(), sandboxes }).await;
        }
        changes.into_iter().for_each(|(_, live)| live.discard());
    }

    /// The unpublished files of a sandbox that is being removed, unless its run has ended.
    async fn lost_with(&self, live: &Live) -> Option<LostFiles> {
        if let Some(attempt) = live.attempt.clone()
            && let Ok(Err(_)) = self.store.query(CheckAttempt(attempt)).await
        {
            return None;
        }
        let sandbox = Arc::clone(&live.sandbox);
        blocking(move || Ok(sandbox.unpublished())).await.unwrap_or(Some(LostFiles::Unknown))
    }
}
