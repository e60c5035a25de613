//! What nodes do with nobody asking: lapse leases, send what was approved, look up what is unknown, and
//! take up runs.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, State};
use effectgate_core::ledger::{BeginLookup, Conclude, Found, Lapse, Record};
use jiff::Timestamp;

use crate::request::{REVISIONS, revision_digest};
use crate::upstream::LONGEST_DELAY;
use crate::world::{Flaw, World};
use crate::{people, runs};

const TICK: Duration = Duration::from_secs(4);

/// How long the gate has to settle everything, once faults have stopped: the longest pause of a
/// node, and a few of the longest pauses between lookups.
const GRACE: Duration = Duration::from_secs(30 * 60);

/// Hands out whatever is due, until nothing is left or the grace has run out.
pub(crate) async fn tick(world: Rc<World>) {
    let mut last_fault = Duration::ZERO;
    while world.now() < last_fault + GRACE {
        let open: Vec<Record> = world.database.borrow().open().cloned().collect();
        let has_work = world.database.borrow().has_work();
        if world.clients.get() > 0 {
            last_fault = world.now();
        } else if !has_work && world.scheduler.is_idle() {
            return;
        }
        let pause = if has_work { TICK } else { 4 * TICK };
        open.into_iter().for_each(|call| attend(&world, call));
        runs::attend(&world);
        world.dawdle(pause).await;
    }
}

fn attend(world: &Rc<World>, mut call: Record) {
    world.tamper(&mut call);
    let (id, now) = (call.id, world.timestamp());
    let is_due = |at: Option<Timestamp>| at.is_some_and(|at| at <= now);
    people::consider(world, &call);
    // Every node reads the same tables, so two often start on the same thing.
    for _ in 0..1 + usize::from(world.chance(0.3)) {
        if is_due(call.due) {
            world.on_any_node(|world, node| async move {
                world.execute(node, Lapse(vec![id])).await;
            });
        } else if is_due(call.next_lookup()) {
            world.on_any_node(|world, node| async move {
                world.look_up(node, id).await;
            });
        } else if call.state == State::Ready {
            let call = call.clone();
            world.on_any_node(|world, node| async move {
                world.reread(node);
                world.deliver(node, call).await;
            });
        }
    }
}

impl World {
    /// Loads the active revision, unless the node's file is behind.
    pub(crate) fn reread(&self, node: usize) {
        let (active, loaded) =
            (self.database.borrow().settings.revision, &self.nodes[node].revision);
        let is_active = |revision: &usize| Some(revision_digest(*revision)) == active;
        if !is_active(&loaded.get()) && !self.fault(0.2) {
            loaded.set((0..REVISIONS).find(is_active).unwrap());
        }
    }

    async fn look_up(&self, node: usize, id: CallId) -> Option<bool> {
        let (call, at) = self.execute(node, BeginLookup(id)).await??;
        self.hop().await;
        let is_hasty = self.flaw == Some(Flaw::AbsenceCountsAtOnce);
        let (found, result) = if self.shows(call.key) {
            (Found::Effect, Some(Arc::from([])))
        } else {
            let at = if is_hasty { Timestamp::MAX } else { at };
            (Found::Nothing { at, wait: LONGEST_DELAY }, None)
        };
        // The answer may be stale by the time it comes, or never come.
        self.dawdle(if self.fault(0.2) { LONGEST_DELAY } else { TICK / 100 }).await;
        if self.fault(0.1) {
            return None;
        }
        self.execute(node, Conclude { id, found, result }).await
    }
}
