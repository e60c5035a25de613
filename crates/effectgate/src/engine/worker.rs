//! What happens with nobody asking: expiry, retention, lookups, sending what was approved, notices, runs and schedules.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::call::{CallId, State};
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{
    Action, Actor, Advance, AuditEntry, Chain, Command, Event, Forget, ForgetRuns, Lapse, Record,
};
use effectgate_store::Pulse;
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Engine;
use super::metrics::Metrics;
use crate::hooks::AnyNotifier;

/// How often the worker looks for what other processes, and the clock, have done.
const TICK: Duration = Duration::from_millis(100);

/// The least between two turns at a backlog, should they fail at once.
const BREATH: Duration = Duration::from_millis(5);

/// An approved call that cannot be sent is tried at these growing intervals, so that the approval is
/// not wasted, and then given up.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const GIVE_UP: Duration = Duration::from_secs(15 * 60);

/// How long a short-lived process leaves an approved call to a running gate.
const HEAD_START: Duration = Duration::from_millis(500);

/// How long a lookup or a run is left to the program that has what it takes.
pub(super) const ABANDONED: Duration = Duration::from_secs(10);

/// How often the worker looks whether the database's clock has been set back.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// The most calls that may wait for the notifier; beyond it, they are dropped and logged.
const MAX_UNTOLD: usize = 4096;

/// How commits reach the worker.
pub(crate) struct Signals {
    pub(super) nudge: Arc<Notify>,
    pub(super) metrics: Arc<Metrics>,
    notifier: Option<(AnyNotifier, mpsc::Receiver<CallId>)>,
}

/// A listener for the store, and the other end of it.
pub(crate) fn signals(
    notifier: Option<AnyNotifier>,
) -> (impl Fn(&AuditEntry) + Send + 'static, Signals) {
    let (sender, receiver) = mpsc::channel(MAX_UNTOLD);
    let notifier = notifier.map(|notifier| (notifier, receiver));
    let (nudge, metrics) = (Arc::<Notify>::default(), Arc::new(Metrics::new()));
    let signals = Signals { nudge: Arc::clone(&nudge), metrics: Arc::clone(&metrics), notifier };
    let listener = move |entry: &AuditEntry| {
        metrics.count_event(entry.action);
        match (entry.action, entry.call) {
            (Action::Approved | Action::RunStarted, _) => nudge.notify_one(),
            (Action::Held | Action::Unknown, Some(id)) => {
                if let Err(mpsc::error::TrySendError::Full(_)) = sender.try_send(id) {
                    tracing::warn!(call = %id, "the notifier is too far behind, and misses this call");
                }
            }
            _ => {}
        }
    };
    (listener, signals)
}

impl Engine {
    pub(super) async fn start_worker(self: &Arc<Self>, signals: Signals) -> Result<(), Error> {
        // A draft's shorter `lease` would cut short the leases of a running gate.
        let keeps_time = !self.setup.short_lived || self.may_act();
        if keeps_time {
            self.store.restart_timers(self.lease()).await?;
            tokio::spawn(
                self.closing.clone().run_until_cancelled_owned(Arc::clone(self).watch_clock()),
            );
        }
        // Whatever ran out while no gate was running has done so before anyone looks.
        while let due @ [_, ..] = self.check_in().await?.due.as_slice() {
            self.store.execute(Lapse(due.to_vec())).await?;
        }
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(Arc::clone(self).work()));
        if !self.setup.short_lived {
            let recounting = Arc::clone(self).keep_recounting();
            tokio::spawn(self.closing.clone().run_until_cancelled_owned(recounting));
            let tending = Arc::clone(self).tend_secrets();
            tokio::spawn(self.closing.clone().run_until_cancelled_owned(tending));
        }
        self.attendants.spawn(Arc::clone(self).keep_sandboxes());
        if let Some((notifier, calls)) = signals.notifier {
            self.attendants.spawn(Arc::clone(self).keep_notifying(notifier, calls));
        }
        Ok(())
    }

    /// Restarts leases and pauses whenever the database's clock has been set back.
    async fn watch_clock(self: Arc<Self>) {
        let (mut last, mut turns_owed) = (self.contact().time, 0);
        loop {
            sleep(CLOCK_CHECK).await;
            let now = self.contact().time;
            if now < last {
                tracing::warn!("the clock has been set back, from {last} to {now}");
                // A commit that read the clock just before the step may land after the first turn.
                turns_owed = 3;
            }
            last = now;
            if turns_owed > 0 && self.store.restart_timers(self.lease()).await.is_ok() {
                turns_owed -= 1;
            }
        }
    }

    async fn work(self: Arc<Self>) {
        let mut couriers: HashMap<CallId, JoinHandle<()>> = HashMap::new();
        let mut chores = JoinSet::new();
        let mut revised = self.revised.subscribe();
        revised.mark_changed();
        // Once a short-lived process has had to send, it knows that no gate is running.
        let mut defers = self.setup.short_lived;
        loop {
            let mut is_behind = false;
            // A database that is away is already refusing every request, with the cause.
            if let Ok(mut pulse) = self.check_in().await {
                if self.is_serving() && revised.borrow_and_update().has_changed() {
                    self.watch_all(&self.revision());
                    for yard in self.revision().catalog.yards().cloned() {
                        tokio::spawn(async move {
                            yard.probe()
                                .await
                                .inspect_err(|why| tracing::warn!(source = yard.source, "{why}"))
                                .ok()
                        });
                    }
                }
                couriers.retain(|_, courier| !courier.is_finished());
                let is_left_to_us =
                    move |head: &Record| !defers || head.since + HEAD_START <= pulse.now;
                for head in pulse.heads.drain(..).filter(|head| {
                    head.state == State::Ready && self.attends(head) && is_left_to_us(head)
                }) {
                    defers = false;
                    couriers
                        .entry(head.id)
                        .or_insert_with(|| self.tasks.spawn(Arc::clone(&self).deliver(head)));
                }
                // They wait for commits, which must not keep this loop from hearing the database.
                while chores.try_join_next().is_some() {}
                if chores.is_empty() {
                    is_behind = pulse.is_behind;
                    self.start_chores(pulse, &mut chores);
                }
            }
            // A backlog is worked off at the database's pace, and not at the tick's.
            let is_behind = is_behind && !chores.is_empty();
            let done = async {
                tokio::join!(sleep(BREATH), async { while chores.join_next().await.is_some() {} })
            };
            tokio::select! {
                _ = timeout(TICK, self.nudge.notified()) => {}
                _ = done, if is_behind => {}
            }
        }
    }

    fn start_chores(
        self: &Arc<Self>,
        Pulse {
            now,
            due,
            old,
            lookups,
            plans,
            notices,
            is_unchained,
            runs,
            old_runs,
            schedules,
            ..
        }: Pulse,
        chores: &mut JoinSet<()>,
    ) {
        // A turn that nobody takes is passed, or such calls would crowd all others out of the pulse.
        let is_abandoned =
            |call: &Record| call.next_lookup().is_some_and(|due| due + ABANDONED <= now);
        for call in lookups
            .iter()
            .filter(|call| self.attends(call) || (is_abandoned(call) && self.is_serving()))
        {
            chores.spawn(Arc::clone(self).begin_lookup(call.id));
        }
        // What fails from here on is in the next pulse again.
        if is_unchained {
            chores.spawn(self.chore(Chain));
        }
        if !due.is_empty() {
            chores.spawn(self.chore(Lapse(due)));
        }
        if !self.is_serving() {
            return;
        }
        for id in plans {
            let engine = Arc::clone(self);
            chores.spawn(async move { drop(engine.proceed(id, &Actor::Gate).await) });
        }
        for owed in notices {
            chores.spawn(Arc::clone(self).begin_notice(owed));
        }
        for run in runs {
            chores.spawn(Arc::clone(self).begin_attempt(run, now));
        }
        for schedule in schedules {
            let firing = Arc::clone(self).fire(schedule);
            chores.spawn(async move { drop(firing.await) });
        }
        let retention = self.revision().config.file.retention.0;
        if !old.is_empty() {
            chores.spawn(self.chore(Forget { ids: old, retention }));
        }
        if !old_runs.is_empty() {
            chores.spawn(self.chore(ForgetRuns { ids: old_runs, retention }));
        }
    }

    fn chore<C: Command>(&self, command: C) -> impl Future<Output = ()> + use<C> {
        let store = self.store.clone();
        async move { drop(store.execute(command).await) }
    }

    /// Whether this process does the work that nobody is waiting for.
    fn is_serving(&self) -> bool {
        !self.setup.short_lived && self.may_act()
    }

    /// Whether this process can, and should, work on a call.
    fn attends(&self, call: &Record) -> bool {
        let has_tool =
            call.source.is_some() || self.revision.load().catalog.get(None, &call.tool).is_some();
        let is_awaited = || {
            let mut names =
                call.step.iter().map(|step| step.place.id.to_string()).chain([call.lane()]);
            names.any(|name| self.awaited.lock().contains(&name))
        };
        has_tool && self.may_act() && (!self.setup.short_lived || is_awaited())
    }

    /// Keeps at one approved call until it has left `ready`.
    async fn deliver(self: Arc<Self>, mut record: Record) {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        while let Err(cause) = self.send_approved(&record).await {
            let event = match cause.code {
                // Nothing is wrong with the call itself.
                Code::Unavailable | Code::AlreadyDecided => None,
                _ if !cause.retryable || started.elapsed() >= GIVE_UP => Some(Event::GiveUp(cause)),
                _ => record
                    .error
                    .as_ref()
                    .is_none_or(|told| told.message != cause.message)
                    .then_some(Event::Obstruct(cause)),
            };
            if let Some(event) = event {
                let _ = self
                    .store
                    .execute(Advance { id: record.id, event, by: Actor::Gate.into(), reason: None })
                    .await;
            }
            record = self.watch_for(record, pause, |state| state != State::Ready).await;
            if record.state != State::Ready || self.closing.is_cancelled() {
                break;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        self.nudge.notify_one();
    }
}
