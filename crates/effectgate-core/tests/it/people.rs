//! The people around the gate: approvers, and an operator who changes the configuration.

use std::rc::Rc;
use std::time::Duration;

use effectgate_core::call::State;
use effectgate_core::ledger::{Activate, Actor, Event, Record};

use crate::request::{REVISIONS, TENANT, revision_digest};
use crate::world::{Seen, World};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn start(world: &Rc<World>) {
    for _ in 0..world.below(3) {
        world.scheduler.spawn(None, operator(Rc::clone(world)));
    }
}

/// Lets a person act on a held call, or its agent withdraw it. Nobody resolves an unknown one, so
/// that the gate must.
pub(crate) fn consider(world: &Rc<World>, call: &Record) {
    let approver = || Actor::Approver { tenant: TENANT.into(), name: "pat".into() };
    let (event, by) = match (call.state, world.below(20)) {
        (State::Pending, 0..=7) => (Event::Approve(call.digest.to_string()), approver()),
        (State::Pending, 8) => (Event::Approve(call.fingerprint.to_string()), approver()),
        (State::Pending, 9) => (Event::Reject, approver()),
        (State::Pending | State::Ready, 10) => {
            (Event::Cancel, Actor::Agent { tenant: TENANT.into(), name: call.agent.clone() })
        }
        _ => return,
    };
    let id = call.id;
    world.on_any_node(|world, node| async move {
        // By the time they have read the page, it may be out of date.
        world.dawdle(if world.chance(0.2) { 10 * SECOND } else { SECOND / 20 }).await;
        if let Event::Approve(digest) = &event {
            world.note(Seen::Approval, format_args!("{id}"));
            world.oracle.borrow_mut().approved(id, digest.clone());
        }
        if let Some(call) = world.advance(node, id, event, by).await {
            world.acknowledge(call);
        }
    });
}

async fn operator(world: Rc<World>) {
    world.dawdle(30 * SECOND).await;
    let revision = world.below(REVISIONS);
    world.on_any_node(|world, node| async move {
        world.trace(format_args!("node {node} activates revision {revision}"));
        let activate = Activate::new(revision_digest(revision));
        if world.execute(node, activate).await.is_some() {
            world.nodes[node].revision.set(revision);
            let unsent = world.database.borrow().unsent();
            for call in unsent {
                world.review(node, &call, revision).await;
            }
        }
    });
}

impl World {
    pub(crate) fn acknowledge(&self, call: Record) {
        self.trace(format_args!("{} is acknowledged as {}", call.id, call.state));
        self.oracle.borrow_mut().acknowledged(call, &self.database.borrow());
    }
}
