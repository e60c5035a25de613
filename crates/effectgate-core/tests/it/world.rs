//! One schedule: what it is made of, its dice, and the loop that crashes and pauses its nodes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use effectgate_core::call::{CallId, id_from_bits};
use effectgate_core::ledger::Activate;
use fastrand::Rng;
use jiff::Timestamp;

use crate::database::Database;
use crate::node::{LEASE, Node};
use crate::oracle::{Breach, Oracle, WINDOW};
use crate::request::revision_digest;
use crate::scheduler::Scheduler;
use crate::terms::Terms;
use crate::{clients, people, runs, worker};

/// What the gate is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    /// Calls, by clients that race and retry.
    Calls,
    /// Runs, by admins and by the clock.
    Runs,
}

/// A rule that is broken on purpose, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    ClaimIgnoresDigest,
    LapsedClaimIsReadyAgain,
    AbsenceCountsAtOnce,
    ReplyPrecedesCommit,
    ResumedAttemptIsOwedNothing,
    SessionsAreIgnored,
    EveryToolIsWindowed,
    AnswersAreNotNoted,
    OpenCallsAreOverlooked,
    ToolErrorIsProof,
    RunsShareTheirCalls,
    CheckpointsAreTrusted,
}

/// What a schedule must sometimes reach, if passing is to mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Seen {
    Request,
    Send,
    Effect,
    Crash,
    Pause,
    SharedBatch,
    FailedCommit,
    LostCommitReply,
    LapsedLease,
    StaleClaim,
    LostRace,
    RefusedDigest,
    Voided,
    Approval,
    RecognisedRetry,
    RetryUnderLock,
    DeliberateRepeat,
    TakenForRetry,
    PossibleDuplicate,
    DuplicateOfOtherSession,
    OverBudget,
    ErrorAfterEffect,
    Unknown,
    LateOutcome,
    FoundByLookup,
    Absence,
    MakeUp,
    // Only runs reach those from here on.
    Takeover,
    LostHost,
    StaleAttempt,
    Checkpoint,
    Restore,
    Replay,
    LaggingRestore,
    Shift,
    DuplicateOfOtherRun,
    HeldAcrossAttempts,
    ResumedToSuccess,
    CancelledRun,
    Firing,
    Blocked,
}

impl Load {
    /// The kinds of [`Seen`] that it is to reach, by their numbers.
    pub(crate) fn kinds(self) -> RangeInclusive<usize> {
        match self {
            Self::Calls => Seen::Request as usize..=Seen::MakeUp as usize,
            Self::Runs => Seen::Takeover as usize..=Seen::Blocked as usize,
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Report {
    pub(crate) breaches: Vec<Breach>,

    pub(crate) counts: BTreeMap<Seen, u64>,
    pub(crate) trace: Option<Vec<String>>,
}

pub(crate) struct World {
    load: Load,
    pub(crate) flaw: Option<Flaw>,
    pub(crate) terms: Terms,
    pub(crate) scheduler: Scheduler,
    pub(crate) database: RefCell<Database>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) oracle: RefCell<Oracle>,
    /// How many clients are still at work. Faults stop with the last.
    pub(crate) clients: Cell<usize>,
    /// Scales every fault, so that some schedules are storms and others get far.
    severity: f64,
    rng: RefCell<Rng>,
    ids: Cell<u128>,
    report: RefCell<Report>,
}

/// Runs the schedule that `seed` stands for.
pub(crate) fn run(load: Load, seed: u64, flaw: Option<Flaw>, traced: bool) -> Report {
    let mut rng = Rng::with_seed(seed);
    let world = Rc::new(World {
        load,
        flaw,
        terms: Terms::any(load, &mut rng),
        scheduler: Scheduler::default(),
        database: RefCell::default(),
        nodes: (0..rng.usize(2..=3)).map(|_| Node::default()).collect(),
        oracle: RefCell::default(),
        clients: Cell::new(rng.usize(2..=3)),
        severity: 2.0 * rng.f64(),
        rng: RefCell::new(rng),
        ids: Cell::new(0),
        report: RefCell::new(Report { trace: traced.then(Vec::new), ..Report::default() }),
    });
    world.database.borrow_mut().set_up(&Activate::new(revision_digest(0)));
    match load {
        Load::Calls => {
            clients::start(&world);
            people::start(&world);
        }
        Load::Runs => runs::start(&world),
    }
    world.trace(format_args!("{:?}", world.terms));
    world.scheduler.spawn(None, worker::tick(Rc::clone(&world)));

    while let Some(task) = world.scheduler.next() {
        if let Some(index) = task.node {
            world.disturb(index);
            let node = &world.nodes[index];
            if world.now() < node.down_until.get() {
                continue;
            }
            if world.now() < node.paused_until.get() {
                world.scheduler.put_off(task, node.paused_until.get());
                continue;
            }
        }
        world.scheduler.step(task);
    }

    let mut oracle = world.oracle.take();
    oracle.finish(&world.terms, &world.database.borrow());
    Report { breaches: oracle.breaches, ..world.report.take() }
}

impl World {
    /// May crash or pause a node that is about to take a step.
    fn disturb(&self, index: usize) {
        let node = &self.nodes[index];
        if !node.is_running(self.now()) {
            return;
        }
        // A worker takes many steps, and most runs should outlast their three losses.
        let odds = if self.load == Load::Runs { 0.003 } else { 0.015 };
        if self.fault(odds) {
            self.note(Seen::Crash, format_args!("node {index}"));
            self.scheduler.kill(index);
            node.queue.take();
            node.down_until.set(self.now() + self.up_to(LEASE));
        } else if self.fault(odds) {
            let pause = self.up_to(if self.chance(0.05) { WINDOW } else { 6 * LEASE });
            self.note(Seen::Pause, format_args!("node {index} for {pause:?}"));
            node.paused_until.set(self.now() + pause);
        }
    }

    pub(crate) fn now(&self) -> Duration {
        self.scheduler.now()
    }

    pub(crate) fn timestamp(&self) -> Timestamp {
        Timestamp::from_microsecond(self.now().as_micros().try_into().unwrap()).unwrap()
    }

    pub(crate) fn new_id(&self) -> CallId {
        id_from_bits(self.new_bits())
    }

    pub(crate) fn new_bits(&self) -> u128 {
        self.ids.replace(self.ids.get() + 1)
    }

    pub(crate) fn chance(&self, odds: f64) -> bool {
        self.rng.borrow_mut().f64() < odds
    }

    pub(crate) fn fault(&self, odds: f64) -> bool {
        self.clients.get() > 0 && self.chance(odds * self.severity)
    }

    pub(crate) fn below(&self, bound: usize) -> usize {
        self.rng.borrow_mut().usize(..bound)
    }

    pub(crate) fn up_to(&self, most: Duration) -> Duration {
        let most = most.as_micros().try_into().unwrap();
        Duration::from_micros(self.rng.borrow_mut().u64(1..=most))
    }

    pub(crate) async fn dawdle(&self, most: Duration) {
        self.scheduler.sleep(self.up_to(most)).await;
    }

    /// The time of a trip over the network, in which anything else may happen.
    pub(crate) async fn hop(&self) {
        self.dawdle(Duration::from_millis(20)).await;
    }

    /// Starts work on any node, as a load balancer would. One that is down loses it.
    pub(crate) fn on_any_node<F>(self: &Rc<Self>, work: impl FnOnce(Rc<Self>, usize) -> F)
    where
        F: Future<Output = ()> + 'static,
    {
        let node = self.below(self.nodes.len());
        self.scheduler.spawn(Some(node), work(Rc::clone(self), node));
    }

    pub(crate) fn note(&self, seen: Seen, detail: Arguments<'_>) {
        *self.report.borrow_mut().counts.entry(seen).or_default() += 1;
        self.trace(format_args!("{seen:?}: {detail}"));
    }

    pub(crate) fn trace(&self, line: Arguments<'_>) {
        if let Some(trace) = &mut self.report.borrow_mut().trace {
            let line = format!("{:11.6} {line}", self.now().as_secs_f64());
            trace.push(line.replace(&"0".repeat(30), ""));
        }
    }
}
