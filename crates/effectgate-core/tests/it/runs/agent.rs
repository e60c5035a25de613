//! A hosted agent, which makes a list of writes in order, and the host that may lose it.
//!
//! It does not heed a stop, so only the fence keeps it from writing once its attempt is over.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use effectgate_core::call::{CallId, Delivery, State};
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{NoteShown, Record};
use effectgate_core::tool::Dedupe;
use serde::{Deserialize, Serialize};

use super::{Caller, SECOND};
use crate::oracle::Promise;
use crate::request::{HELD_TOOL, Request};
use crate::world::{Seen, World};

pub(super) const NAME: &str = "filer";

pub(super) const TOOLS: [&str; 3] = ["post", "put", HELD_TOOL];

/// How long it waits for a node's answer.
const TIMEOUT: Duration = Duration::from_secs(15);

/// A run's task.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Script {
    /// Each write, by its place in [`TOOLS`]. Those of one tool are identical.
    pub(super) steps: Vec<usize>,
    strategy: Strategy,
    /// The agent's writes are identical to those of other runs.
    is_common: bool,
    /// The agent notes a write in its state only once it has made the next.
    pub(super) lags: bool,
}

/// How the agent gets through a write that is identical to an earlier write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Strategy {
    /// As an SDK does: by a key, which is new in each execution.
    Keys,
    /// As a model is told to: by `repeat_of`.
    Repeats,
    /// By asking again, unless the tool takes that for a retry.
    Plainly,
}

impl Script {
    pub(super) fn any(world: &World) -> Self {
        let tool = |_| if world.chance(0.15) { 2 } else { usize::from(world.chance(0.3)) };
        let strategy = match world.below(3) {
            0 => Strategy::Keys,
            1 if world.terms.dedupe != Dedupe::Window => Strategy::Plainly,
            _ => Strategy::Repeats,
        };
        Self {
            steps: (0..1 + world.below(5)).map(tool).collect(),
            strategy,
            is_common: world.chance(0.5),
            lags: world.chance(0.3),
        }
    }
}

/// What a host knows of one attempt.
#[derive(Default)]
pub(super) struct Execution {
    /// The call of each step that the agent has done, or none if that was refused.
    done: RefCell<Vec<Option<CallId>>>,
    /// How many of those its state has.
    noted: Cell<usize>,
    /// A request of its own is out, or went unanswered, or its answer is not noted yet.
    pub(super) is_asking: Cell<bool>,
    pub(super) end: Cell<Option<End>>,
}

impl Execution {
    /// What a checkpoint gets.
    pub(super) fn state(&self) -> Vec<Option<CallId>> {
        self.done.borrow()[..self.noted.get()].to_vec()
    }

    pub(super) fn restore(&self, state: Vec<Option<CallId>>) {
        self.noted.set(state.len());
        self.done.replace(state);
    }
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
            let call = self.write(tool).await?;
            if let Some(call) = call {
                self.world.check_step(&self.caller, call, &done.borrow());
            }
            self.survive()?;
            done.borrow_mut().push(call);
            self.execution.noted.set(done.borrow().len() - usize::from(self.script.lags));
            self.execution.is_asking.set(false);
        }
        Ok(())
    }

    /// Tries until the write has succeeded.
    async fn write(&self, tool: usize) -> Result<Option<CallId>, End> {
        let (world, mut request) = (&self.world, self.request_for(tool));
        loop {
            let was_asking = self.execution.is_asking.replace(true);
            let call = match self.ask(request).await {
                Some(Ok(call)) => Some(call),
                Some(Err(refusal)) => match refusal.code {
                    Code::Unavailable => {
                        self.execution.is_asking.set(was_asking);
                        None
                    }
                    Code::PossibleDuplicate => self.heed(&refusal, &mut request).await?,
                    Code::NeedsInteraction | Code::RunBlocked => return Ok(None),
                    Code::WindowClosed | Code::Cancelled => return Err(End::Failed),
                    _ => {
                        return Err(
                            self.give_up("its agent was refused a write for no good reason")
                        );
                    }
                },
                None if request.key.is_some() || world.terms.dedupe == Dedupe::Window => None,
                // The tool may take a retry for a new write, so it crashes instead.
                None => return Err(End::Lost),
            };
            if let Some(call) = call {
                world.check_answer(&self.caller, &request, call.id, self.script.lags);
                match self.outcome(call).await? {
                    Record { state: State::Succeeded, id, .. } => return Ok(Some(id)),
                    Record { state: State::Rejected, .. }
                    | Record { possibly_effective: true, .. } => {
                        return Err(End::Failed);
                    }
                    // Its key is free again.
                    Record { state: State::Failed, delivery: Delivery::NotSent, .. } => {}
                    _ => request.key = request.key.map(|_| world.new_id()),
                }
            }
            world.dawdle(SECOND).await;
        }
    }

    fn request_for(&self, tool: usize) -> Request {
        let Script { steps, strategy, is_common, .. } = &self.script;
        let done = self.execution.done.borrow();
        let mut earlier = steps.iter().zip(done.iter()).rev();
        let identical = earlier.find_map(|(its, call)| call.filter(|_| *its == tool));
        Request {
            purpose: done.len() as u128,
            agent: NAME,
            session: None,
            run: Some(self.caller.run),
            tool: TOOLS[tool],
            subject: (!is_common).then_some(self.caller.run),
            key: (*strategy == Strategy::Keys).then(|| self.world.new_id()),
            repeat_of: identical.filter(|_| *strategy == Strategy::Repeats),
        }
    }

    /// Does as `possible_duplicate` says, by looking at the call that it names. Gives that call if it is
    /// this very write, which the agent had forgotten.
    async fn heed(&self, refusal: &Error, request: &mut Request) -> Result<Option<Record>, End> {
        let named = self.world.database.borrow().calls[&refusal.call_id.unwrap()].clone();
        if named.run_id() != request.run {
            self.survive()?;
            self.world.dawdle(6 * SECOND).await;
        } else if !self.execution.done.borrow().contains(&Some(named.id)) {
            return Ok(Some(named));
        } else if request.repeat_of.replace(named.id) == Some(named.id) {
            return Err(self.give_up("its agent was refused a write that it repeated on purpose"));
        }
        Ok(None)
    }

    /// The agent has kept to the rules, and was refused for a reason that it cannot act on.
    fn give_up(&self, why: &'static str) -> End {
        self.world.oracle.borrow_mut().require(false, Promise::Once, self.caller.run, why);
        End::Failed
    }

    /// None if it cannot tell what became of the request.
    async fn ask(&self, request: Request) -> Option<Result<Record, Error>> {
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
                world.execute(node, NoteShown(id)).await;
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
