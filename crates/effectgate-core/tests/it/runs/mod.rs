//! Runs and schedules: the admins who start and cancel them, and the nodes that attend to them.

mod agent;
mod attempt;
mod checks;
mod steps;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::digest::Hasher;
use effectgate_core::ledger::{
    Actor, CancelRun, ChangeSchedule, CreateSchedule, Fire, NewRun, Owner, Requester, RunTerms,
    ScheduleChange, ScheduleRecord, ScheduleTerms, StartRun,
};
use effectgate_core::run::{self, RunBudget, RunId};
use effectgate_core::schedule;
use effectgate_core::timing::{Timing, Written};
use effectgate_core::tool::Level;

use self::agent::Script;
pub(crate) use self::checks::{Caller, Watched};
use crate::request::TENANT;
use crate::world::{Seen, World};

const SECOND: Duration = Duration::from_secs(1);

/// Long enough for most runs, and within the time for which a retry is recognised.
const DEADLINE: Duration = Duration::from_secs(8 * 60);

pub(crate) fn start(world: &Rc<World>) {
    world.scheduler.spawn(None, scheduling_admin(Rc::clone(world)));
    for _ in 1..world.clients.get() {
        world.scheduler.spawn(None, admin(Rc::clone(world)));
    }
}

/// Hands out the runs and the firings that are due, often to two nodes at once.
pub(crate) fn attend(world: &Rc<World>) {
    let (database, now) = (world.database.borrow(), world.timestamp());
    let rivals = || 0..1 + usize::from(world.chance(0.4));
    for run in database.runs.values().filter(|run| run.due().is_some_and(|due| due <= now)) {
        rivals().for_each(|_| world.on_any_node(|world, node| attempt::make(world, node, run.id)));
    }
    let is_due = |it: &&ScheduleRecord| it.next_at.is_some_and(|at| at <= now);
    for schedule in database.schedules.values().filter(is_due) {
        for _ in rivals() {
            let run = new_run(world, Some(schedule));
            let fire = Fire { id: schedule.id, version: schedule.version, run };
            world.on_any_node(|world, node| async move {
                world.execute(node, fire).await;
            });
        }
    }
}

/// Starts one run, asking twice under one key, and may cancel it.
async fn admin(world: Rc<World>) {
    let (run, key) = (new_run(&world, None), Some(world.new_id().to_string()));
    let fingerprint = Hasher::new("task").bytes(&run.task).finish();
    for id in [run.id, new_run_id(&world)] {
        let run = NewRun { id, ..run.clone() };
        let start = StartRun { run, key: key.clone(), fingerprint, by: Actor::Operator };
        world.on_any_node(|world, node| async move {
            world.execute(node, start).await;
        });
        world.dawdle(SECOND).await;
    }
    world.dawdle(30 * SECOND).await;
    if world.chance(0.15) {
        let cancel =
            CancelRun { id: run.id, by: Actor::Operator, reason: None, is_restored: false };
        world.on_any_node(|world, node| async move {
            world.execute(node, cancel).await;
        });
    }
    world.dawdle(60 * SECOND).await;
    world.clients.set(world.clients.get() - 1);
}

/// Has a schedule for a while.
async fn scheduling_admin(world: Rc<World>) {
    let id = schedule::id_from_bits(world.new_bits());
    let from = Requester { by: Actor::Operator, attempt_token: None };
    let timing = Timing::read(Written { every: Some("10s"), ..Written::default() }, None).unwrap();
    let fingerprint = Hasher::new("terms").finish();
    let terms = ScheduleTerms { name: None, timing, tool: None, ceiling: Level::Low, fingerprint };
    let (owner, task) = (owner(), Arc::from([]));
    let create = CreateSchedule { id, owner, terms, task, key: None, from: from.clone() };
    world.on_any_node(|world, node| async move {
        world.execute(node, create).await;
    });
    world.dawdle(60 * SECOND).await;
    world.clients.set(world.clients.get() - 1);

    // A node that is frozen may create it much later.
    let is_active = || world.database.borrow().schedules.get(&id).map(|it| it.next_at.is_some());
    let is_any_frozen = || world.nodes.iter().any(|node| world.now() < node.paused_until.get());
    while is_active().unwrap_or_else(is_any_frozen) {
        let cancel =
            ChangeSchedule { id, change: Some(ScheduleChange::Cancel), from: from.clone() };
        world.on_any_node(|world, node| async move {
            world.execute(node, cancel).await;
        });
        world.dawdle(20 * SECOND).await;
    }
}

fn new_run(world: &World, schedule: Option<&ScheduleRecord>) -> NewRun {
    let terms = RunTerms {
        owner: owner(),
        tool: None,
        schedule: schedule.map(|it| it.id),
        ceiling: schedule.map(|it| it.terms.ceiling),
        budget: RunBudget::default(),
    };
    let time = if world.chance(0.05) { world.up_to(20 * SECOND) } else { DEADLINE };
    let task = serde_json::to_vec(&Script::any(world)).unwrap().into();
    NewRun { id: new_run_id(world), terms, task, time }
}

fn new_run_id(world: &World) -> RunId {
    run::id_from_bits(world.new_bits())
}

fn owner() -> Owner {
    Owner { tenant: TENANT.into(), agent: agent::NAME.into(), profile: None }
}

impl World {
    fn note_of(&self, seen: Seen, Caller { run, attempt, .. }: &Caller) {
        self.note(seen, format_args!("attempt {attempt} of {run}"));
    }
}
