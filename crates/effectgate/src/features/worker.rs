//! What happens with nobody asking: expiry, retention, lookups, sending what was approved, notices, runs and schedules.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, State};
use effectgate_core::error::Error;
use effectgate_core::ledger::{
    Actor, AuditAction, AuditEntry, Chain, Command, Forget, ForgetRuns, Lapse, Record,
};
use effectgate_store::DueWork;
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::approvals::deliver;
use super::approvals::recount::keep_recounting;
use super::notices::Notices;
use super::reconciling::Reconciler;
use super::runs::Runs;
use super::schedules::fire;
use crate::hooks::AnyNotifier;
use crate::node::Node;
use crate::node::metrics::Metrics;
use crate::pipeline::{Pipeline, wait};
use crate::revision::catalog::CatalogSource;

/// How often the worker looks for what other processes, and the clock, have done.
const TICK: Duration = Duration::from_millis(100);

/// The least between two turns at a backlog, should they fail at once.
const BACKLOG_PAUSE: Duration = Duration::from_millis(5);

/// How long a short-lived process leaves an approved call to a running gate.
const HEAD_START: Duration = Duration::from_millis(500);

/// How long a lookup or a run is left to the program that has what it takes.
pub(super) const ABANDONED: Duration = Duration::from_secs(10);

/// How often the worker looks whether the database's clock has been set back.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// How often the vault's former values are checked for those whose time is up.
const SECRET_SWEEP: Duration = Duration::from_secs(10 * 60);

/// The most calls that may wait for the notifier; beyond it, they are dropped and logged.
const MAX_UNTOLD: usize = 4096;

/// How commits reach the worker.
pub(crate) struct Signals {
    pub(crate) work_is_due: Arc<Notify>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) notifier: Option<(AnyNotifier, mpsc::Receiver<CallId>)>,
}

/// A listener for the store, and the other end of it.
pub(crate) fn signals(
    notifier: Option<AnyNotifier>,
) -> (impl Fn(&AuditEntry) + Send + 'static, Signals) {
    let (sender, receiver) = mpsc::channel(MAX_UNTOLD);
    let notifier = notifier.map(|notifier| (notifier, receiver));
    let (work_is_due, metrics) = (Arc::<Notify>::default(), Arc::new(Metrics::new()));
    let signals =
        Signals { work_is_due: Arc::clone(&work_is_due), metrics: Arc::clone(&metrics), notifier };
    let listener = move |entry: &AuditEntry| {
        metrics.count_event(entry.action);
        match (entry.action, entry.call) {
            (AuditAction::Approved | AuditAction::RunStarted, _) => work_is_due.notify_one(),
            (AuditAction::Held | AuditAction::Unknown, Some(id)) => {
                if let Err(mpsc::error::TrySendError::Full(_)) = sender.try_send(id) {
                    tracing::warn!(call = %id, "the notifier is too far behind, and misses this call");
                }
            }
            _ => {}
        }
    };
    (listener, signals)
}

/// Asks the database what is due, and hands each piece of work to its feature.
pub(crate) struct Worker {
    pub(crate) node: Arc<Node>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) reconciler: Arc<Reconciler>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) runs: Arc<Runs>,
}

impl Worker {
    /// Starts the worker, and this process's other background tasks.
    pub(crate) async fn start(self) -> Result<(), Error> {
        let node = Arc::clone(&self.node);
        // A draft's shorter `lease` would cut short the leases of a running gate.
        if !node.setup.short_lived || node.may_act() {
            node.store.restart_timers(node.lease()).await?;
            node.spawn_until_closing(watch_clock(Arc::clone(&node)));
        }
        // Whatever ran out while no gate was running has done so before anyone looks.
        while let due @ [_, ..] = node.check_in().await?.due.as_slice() {
            node.store.execute(Lapse(due.to_vec())).await?;
        }
        node.spawn_until_closing(self.work());
        if !node.setup.short_lived {
            node.spawn_until_closing(keep_recounting(Arc::clone(&node)));
            node.spawn_until_closing(tend_secrets(Arc::clone(&node)));
        }
        Ok(())
    }

    async fn work(self) {
        let mut senders: HashMap<CallId, JoinHandle<()>> = HashMap::new();
        let mut chores = JoinSet::new();
        let mut revised = self.node.revised.subscribe();
        revised.mark_changed();
        // Once a short-lived process has had to send, it knows that no gate is running.
        let mut defers = self.node.setup.short_lived;
        loop {
            let mut is_behind = false;
            // A database that is away is already refusing every request, with the cause.
            if let Ok(mut due) = self.node.check_in().await {
                if self.node.is_serving() && revised.borrow_and_update().has_changed() {
                    self.start_sources();
                }
                senders.retain(|_, sender| !sender.is_finished());
                let is_left_to_us =
                    move |head: &Record| !defers || head.since + HEAD_START <= due.now;
                for head in due.heads.drain(..).filter(|head| {
                    head.state == State::Ready && self.node.works_on(head) && is_left_to_us(head)
                }) {
                    defers = false;
                    senders.entry(head.id).or_insert_with(|| {
                        self.node.tasks.spawn(deliver(Arc::clone(&self.pipeline), head))
                    });
                }
                // They wait for commits, which must not keep this loop from hearing the database.
                while chores.try_join_next().is_some() {}
                if chores.is_empty() {
                    is_behind = due.is_behind;
                    self.start_chores(due, &mut chores);
                }
            }
            // A backlog is worked off at the database's pace, and not at the tick's.
            let is_behind = is_behind && !chores.is_empty();
            let done = async {
                tokio::join!(sleep(BACKLOG_PAUSE), async {
                    while chores.join_next().await.is_some() {}
                })
            };
            tokio::select! {
                _ = timeout(TICK, self.node.work_is_due.notified()) => {}
                _ = done, if is_behind => {}
            }
        }
    }

    /// Starts each source for the tenants that the configuration names. Other tenants' wait until they are used.
    fn start_sources(&self) {
        let (revision, Ok(host)) = (self.node.revision(), self.node.host()) else { return };
        for CatalogSource { tenants, source, .. } in revision.catalog.sources.values() {
            let named: Vec<_> = revision.tenants().filter(|it| tenants.selects(it)).collect();
            Arc::clone(source).start(&host, &named);
        }
    }

    fn start_chores(&self, work: DueWork, chores: &mut JoinSet<()>) {
        let DueWork { now, due, old, lookups, plans, notices, runs, old_runs, schedules, .. } =
            work;
        // A turn that nobody takes is passed, or such calls would crowd all others out of the due work.
        let is_abandoned =
            |call: &Record| call.next_lookup().is_some_and(|due| due + ABANDONED <= now);
        for call in lookups.iter().filter(|call| {
            self.node.works_on(call) || (is_abandoned(call) && self.node.is_serving())
        }) {
            chores.spawn(Arc::clone(&self.reconciler).begin_lookup(call.id));
        }
        // What fails from here on is still due at the next turn.
        if work.is_unchained {
            chores.spawn(self.chore(Chain));
        }
        if !due.is_empty() {
            chores.spawn(self.chore(Lapse(due)));
        }
        if !self.node.is_serving() {
            return;
        }
        for id in plans {
            let node = Arc::clone(&self.node);
            chores.spawn(async move { drop(wait::advance_plan(&node, id, &Actor::Gate).await) });
        }
        for owed in notices {
            chores.spawn(Arc::clone(&self.notices).begin(owed));
        }
        for run in runs {
            chores.spawn(Arc::clone(&self.runs).begin_attempt(run, now));
        }
        for schedule in schedules {
            let firing = fire(Arc::clone(&self.node), schedule);
            chores.spawn(async move { drop(firing.await) });
        }
        let retention = self.node.revision().config.file.retention.0;
        if !old.is_empty() {
            chores.spawn(self.chore(Forget { ids: old, retention }));
        }
        if !old_runs.is_empty() {
            chores.spawn(self.chore(ForgetRuns { ids: old_runs, retention }));
        }
    }

    fn chore<C: Command>(&self, command: C) -> impl Future<Output = ()> + use<C> {
        let store = self.node.store.clone();
        async move { drop(store.execute(command).await) }
    }
}

/// Restarts leases and pauses whenever the database's clock has been set back.
async fn watch_clock(node: Arc<Node>) {
    let (mut last, mut turns_owed) = (node.db_snapshot().time, 0);
    loop {
        sleep(CLOCK_CHECK).await;
        let now = node.db_snapshot().time;
        if now < last {
            tracing::warn!("the clock has been set back, from {last} to {now}");
            // A commit that read the clock just before the step may land after the first turn.
            turns_owed = 3;
        }
        last = now;
        if turns_owed > 0 && node.store.restart_timers(node.lease()).await.is_ok() {
            turns_owed -= 1;
        }
    }
}

/// Reads each revision's secrets as it comes, so that one which is replaced before the first call is redacted
/// all the same. It also erases the former values that are no longer to be kept.
async fn tend_secrets(node: Arc<Node>) {
    let mut revised = node.revised.subscribe();
    loop {
        node.revision().secrets.scrubber(node.store.master_key()).await;
        // What fails is still there next time.
        let _ = node.store.erase_retired().await;
        let _ = timeout(SECRET_SWEEP, revised.changed()).await;
    }
}
