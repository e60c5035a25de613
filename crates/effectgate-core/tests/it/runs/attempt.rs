//! A worker's part in a run, step for step as the engine takes it: claim, renew, restore, start,
//! report and checkpoint.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::digest::Hasher;
use effectgate_core::error::{Code, error};
use effectgate_core::ledger::{
    AttemptIdentity, AttemptToken, AttemptUpdate, BeginAttempt, CHECKPOINT, RESULT, ReportAttempt,
    Reported, RunRecord, Sealed, TASK,
};
use effectgate_core::run::{Artifact, RunId, artifact};

use super::agent::{self, End, Execution, Script};
use super::{Caller, SECOND, Watched};
use crate::node::LEASE;
use crate::request::revision_digest;
use crate::world::{Flaw, Seen, World};

/// For how long a checkpoint may hold new writes.
const PAUSE: Duration = Duration::from_secs(30);

struct Worker {
    world: Rc<World>,
    node: usize,
    caller: Caller,
    is_over: Cell<bool>,
}

/// Claims the run if it can, and sees that attempt through.
pub(super) async fn make(world: Rc<World>, node: usize, id: RunId) {
    let seed = Hasher::new("seed").bytes(&world.new_bits().to_be_bytes()).finish();
    let opening = AttemptIdentity { seed, window: seed, version: Some("filer@1".into()) };
    let opening = (!world.fault(0.05)).then_some(opening);
    let begin = BeginAttempt { id, opening, revision: revision_digest(0), lease: LEASE };
    let Some(begun) = world.execute(node, begin).await else { return };
    let Some(run) = begun.run else { return };
    let caller = Caller {
        run: id,
        attempt: run.attempt.as_ref().unwrap().number,
        attempt_token: token_of(&world, &run),
    };
    if begun.superseded.is_some() {
        world.note_of(Seen::Takeover, &caller);
    }
    let worker = Rc::new(Worker { world, node, caller, is_over: Cell::new(false) });
    worker.world.scheduler.spawn(Some(node), Rc::clone(&worker).renew());
    if let Some(last_word) = worker.drive(&run).await {
        worker.report(last_word).await;
    }
    worker.is_over.set(true);
}

fn token_of(world: &World, run: &RunRecord) -> AttemptToken {
    if world.flaw != Some(Flaw::CheckpointsAreTrusted) {
        return run.attempt_token();
    }
    let mut run = serde_json::to_value(run).unwrap();
    run["attempt"]["behind"].take();
    serde_json::from_value::<RunRecord>(run).unwrap().attempt_token()
}

impl Worker {
    /// A refusal does not stop the rest of the worker, which goes on until it is refused itself.
    async fn renew(self: Rc<Self>) {
        loop {
            self.world.scheduler.sleep(LEASE / 3).await;
            if self.is_over.get() || self.report(AttemptUpdate::Renew(LEASE)).await.is_none() {
                return;
            }
        }
    }

    /// Gives how the attempt ends, unless it has been fenced out.
    async fn drive(&self, run: &RunRecord) -> Option<AttemptUpdate> {
        let (world, execution) = (&self.world, Rc::new(Execution::default()));
        let script: Script = world.database.borrow().artifact(run.id, TASK);
        if run.checkpoint.is_some() {
            world.note_of(
                if script.lags { Seen::LaggingRestore } else { Seen::Restore },
                &self.caller,
            );
            execution.restore(world.database.borrow().artifact(run.id, CHECKPOINT));
        }
        world.trace(format_args!("{} does {script:?} from {:?}", run.id, execution.state()));
        self.report(AttemptUpdate::Open).await?;
        let agent =
            agent::execute(Rc::clone(world), self.caller.clone(), script, Rc::clone(&execution));
        world.scheduler.spawn(None, agent);

        let (takes_checkpoints, mut events) = (world.chance(0.7), 0);
        loop {
            world.dawdle(5 * SECOND).await;
            let leave =
                |why: &str, is_loss| Some(AttemptUpdate::Leave { why: why.into(), is_loss });
            match execution.end.get() {
                Some(End::Lost) => return leave("the host lost it", true),
                Some(end) => {
                    let error = (end == End::Failed).then(|| error(Code::AgentFailed, "it failed"));
                    return Some(AttemptUpdate::End {
                        result: Some(document(RESULT, &execution)),
                        error,
                    });
                }
                None if world.fault(0.03) => {
                    self.checkpoint(&execution).await?;
                    return leave("the gate was stopped", false);
                }
                None if takes_checkpoints && world.chance(0.5) => {
                    self.checkpoint(&execution).await?
                }
                None if world.chance(0.3) => {
                    events += 1;
                    let payload = document("event", &execution);
                    let event = Reported { sequence: events, kind: "step".into(), payload };
                    self.report(AttemptUpdate::Events(vec![event])).await?;
                }
                None => {}
            }
        }
    }

    async fn checkpoint(&self, execution: &Execution) -> Option<()> {
        let (world, until) = (&self.world, self.world.now() + PAUSE);
        self.report(AttemptUpdate::Pause(PAUSE)).await?;
        let is_writing = || world.database.borrow().runs[&self.caller.run].is_writing();
        // The agent's side of the bargain: it notes an allowed write in the moment that the engine leaves
        // it. It may hear of one that was held, or unknown, much later.
        while is_writing() || execution.is_asking.get() {
            if world.now() >= until {
                return self.report(AttemptUpdate::Resume).await;
            }
            world.dawdle(SECOND).await;
        }
        let document = document(CHECKPOINT, execution);
        world.hop().await;
        let state = Hasher::new("state").bytes(&document.1).finish();
        self.report(AttemptUpdate::Checkpoint {
            schema: "steps/v1".into(),
            state,
            document,
            is_last: false,
        })
        .await
    }

    /// Says it until it is heard, and gives none if the attempt no longer has the run.
    async fn report(&self, update: AttemptUpdate) -> Option<()> {
        let Caller { run, attempt, .. } = self.caller;
        loop {
            let report = ReportAttempt { id: run, attempt, update: update.clone() };
            let watched = Watched::new(report, Some(&self.caller));
            if let Some(reply) = self.world.execute(self.node, watched).await {
                return self.world.judge(reply).ok().map(drop);
            }
            self.world.dawdle(SECOND / 2).await;
        }
    }
}

/// The agent's state as it is now.
fn document(name: &str, execution: &Execution) -> (Artifact, Sealed) {
    let bytes = serde_json::to_vec(&execution.state()).unwrap();
    (artifact(name, &bytes), Arc::from(bytes))
}
