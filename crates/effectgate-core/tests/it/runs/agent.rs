//! A hosted agent, which makes a list of writes in order, and the host that may lose it.
//!
//! It does not heed a stop, so only the fence keeps it from writing once its attempt is over.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use effectgate_core::call::{CallId, Delivery, State};
use effectgate_core::error::Code;
use effectgate_core::ledger::{Heard, Record};
use effectgate_core::tool::Dedupe;
use serde::{Deserialize, Serialize};

use super::{Caller, SECOND};
use crate::request::{HELD_TOOL, Request};
use crate::world::{Seen, World};

pub(super) const NAME: &str = "filer";

pub(super) const TOOLS: [&str; 3] = ["post", "put", HELD_TOOL];

/// How long it waits for a node's answer.
const TIMEOUT: Duration = Duration::from_secs(15);

/// A run's task.
#[derive(Serialize, Deserialize)]
pub(super) struct Script {
    /// Each write, by its place in [`TOOLS`]. Those of one tool are identical.
    pub(super) steps: Vec<usize>,
    pub(super) manner: Manner,
}

/// How it gets a write through that is identical to an earlier one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Manner {
    /// As an SDK does: by a key, which is new in each execution.
    Keys,
    /// As a model is told to: by `repeat_of`.
    Repeats,
    /// By asking again, of tools that take that for new. So it must not retry, and crashes instead.
    Plainly,
}

impl Script {
    pub(super) fn any(world: &World) -> Self {
        let tool = |_| if world.chance(0.15) { 2 } else { usize::from(world.chance(0.3)) };
        let manner = [Manner::Keys, Manner::Repeats, Manner::Plainly][world.below(3)];
        Self { steps: (0..1 + world.below(5)).map(tool).collect(), manner }
    }
}

/// What a host knows of one attempt.
#[derive(Default)]
pub(super) struct Execution {
    /// The agent's state: the call of each step that it has done, or none if that was refused.
    pub(super) done: RefCell<Vec<Option<CallId>>>,
    /// A request of its own is out, or went unanswered, or its answer is not noted yet.
    pub(super) is_asking: Cell<bool>,
    pub(super) end: Cell<Option<End>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Succeeded,
    Failed,
    Lost,
}

struct Agent {
    world: Rc<World>,
    caller: Caller,
    script: Script,
    execution: Rc<Execution>,
}

pub(super) async fn execute(
    world: Rc<World>,
    caller: Caller,
    script: Script,
    execution: Rc<Execution>,
) {
    let agent = Agent { world, caller, script, execution };
    let end = agent.work().await.err().unwrap_or(End::Succeeded);
    if end == End::Lost {
        agent.world.note_of(Seen::LostHost, &agent.caller);
    }
    agent.execution.end.set(Some(end));
}

impl Agent {
    async fn work(&self) -> Result<(), End> {
        let (steps, done) = (&self.script.steps, &self.execution.done);
        let resumed = done.borrow().len();
        for &tool in &steps[resumed..] {
            self.world.dawdle(4 * SECOND).await;
            let mut earlier = steps.iter().zip(done.borrow().clone()).rev();
            let twin = earlier.find_map(|(its, call)| call.filter(|_| *its == tool));
            let call = self.write(TOOLS[tool], twin).await?;
            self.survive()?;
            done.borrow_mut().push(call);
            self.execution.is_asking.set(false);
        }
        Ok(())
    }

    /// Tries until the write has succeeded.
    async fn write(&self, tool: &'static str, twin: Option<CallId>) -> Result<Option<CallId>, End> {
        let (world, manner) = (&self.world, self.script.manner);
        let new_key = || (manner == Manner::Keys).then(|| world.new_id());
        let mut request = Request {
            agent: NAME,
            tool,
            key: new_key(),
            repeat_of: twin.filter(|_| manner == Manner::Repeats),
            dedupe: if manner == Manner::Plainly { Dedupe::InFlight } else { Dedupe::Window },
            run: Some(self.caller.run),
        };
        loop {
            let was_asking = self.execution.is_asking.replace(true);
            match self.ask(request).await {
                Some(Ok(call)) => match self.outcome(call).await? {
                    Record { state: State::Succeeded, id, .. } => return Ok(Some(id)),
                    Record { state: State::Rejected, .. } => return Err(End::Failed),
                    // Its key is free again.
                    Record { state: State::Failed, delivery: Delivery::NotSent, .. } => {}
                    _ => request.key = new_key(),
                },
                Some(Err(Code::Unavailable)) => self.execution.is_asking.set(was_asking),
                Some(Err(Code::NeedsInteraction | Code::RunBlocked)) => return Ok(None),
                // The gate cannot tell whether its state knows of the write before the checkpoint.
                Some(Err(Code::PossibleDuplicate))
                    if manner != Manner::Repeats && request.repeat_of != twin =>
                {
                    request.repeat_of = twin;
                }
                Some(Err(Code::WindowClosed)) => return Err(End::Failed),
                Some(Err(code)) => {
                    world.oracle.borrow_mut().misled(self.caller.run, code);
                    return Err(End::Failed);
                }
                None if manner == Manner::Plainly => return Err(End::Lost),
                None => {}
            }
            world.dawdle(SECOND).await;
        }
    }

    /// None if it cannot tell what became of the request.
    async fn ask(&self, request: Request) -> Option<Result<Record, Code>> {
        let (world, answer) = (&self.world, Rc::new(Cell::new(None)));
        let (reply, caller) = (Rc::clone(&answer), self.caller.clone());
        world.on_any_node(|world, node| async move {
            reply.set(Some(world.invoke(node, request, Some(&caller)).await));
        });
        let (until, mut pause) = (world.now() + TIMEOUT, SECOND / 10);
        while world.now() < until {
            world.scheduler.sleep(pause).await;
            if let Some(answer) = answer.take() {
                return answer;
            }
            pause = (pause * 2).min(SECOND / 2);
        }
        None
    }

    /// Asks after a call, as `gate_wait` does, until it has ended.
    async fn outcome(&self, mut call: Record) -> Result<Record, End> {
        while !call.state.is_final() {
            if call.hold.is_some() || call.doubt.is_some() {
                self.execution.is_asking.set(false);
            }
            self.survive()?;
            self.world.dawdle(6 * SECOND).await;
            call = self.world.database.borrow().calls[&call.id].clone();
        }
        // The engine records that it has shown the outcome, and then shows it.
        while call.is_unheard {
            self.execution.is_asking.set(true);
            let id = call.id;
            self.world.on_any_node(|world, node| async move {
                world.execute(node, Heard(id)).await;
            });
            self.world.dawdle(SECOND / 2).await;
            call = self.world.database.borrow().calls[&id].clone();
        }
        Ok(call)
    }

    fn survive(&self) -> Result<(), End> {
        if self.world.fault(0.04) { Err(End::Lost) } else { Ok(()) }
    }
}
