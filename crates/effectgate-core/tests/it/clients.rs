//! Agents outside any run. Each knows what it means to do, and tells the gate no more than a model would.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::error::Code;
use effectgate_core::ledger::Record;

use crate::oracle::WINDOW;
use crate::request::{HELD_TOOL, Request};
use crate::world::{Seen, World};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn start(world: &Rc<World>) {
    let names_sessions = world.chance(0.4);
    for _ in 0..world.clients.get() {
        let client = Client {
            world: Rc::clone(world),
            agent: if world.chance(0.85) { "ann" } else { "bob" },
            session: [None, Some("chat"), Some("mail")][world.below(3)].filter(|_| names_sessions),
            replies: Rc::default(),
        };
        world.scheduler.spawn(None, client.work());
    }
}

/// Clients mostly share an agent, so they race.
struct Client {
    world: Rc<World>,
    agent: &'static str,
    session: Option<&'static str>,
    replies: Rc<RefCell<Vec<Reply>>>,
}

/// A call that a request was answered with, or refused as a duplicate of.
#[derive(Clone, Copy)]
struct Reply {
    request: Request,
    call: CallId,
    is_refusal: bool,
}

impl Client {
    /// Asks again whatever it was told, as a model may.
    async fn work(self) {
        let (world, mut request) = (&self.world, self.new_request());
        for _ in 0..2 + world.below(5) {
            self.ask(request);
            let patience = match world.below(20) {
                0 => WINDOW * 3 / 2,
                1..=4 => SECOND / 20,
                5..=10 => 5 * SECOND,
                _ => 60 * SECOND,
            };
            world.dawdle(patience).await;
            if let Some(reply) = self.any_reply().filter(|it| !it.is_refusal && world.chance(0.3)) {
                self.check_on(reply);
                world.dawdle(SECOND).await;
            }
            request = match (world.below(10), self.any_reply()) {
                (0..=2, _) => self.new_request(),
                (3..=4, Some(Reply { request: original, call, .. })) => {
                    world.note(Seen::DeliberateRepeat, format_args!("of {call}"));
                    Request { tool: original.tool, repeat_of: Some(call), ..self.new_request() }
                }
                // It has lost its conversation, and retries from a new one.
                (5, _) if self.session.is_some() => Request { session: Some("new"), ..request },
                _ => request,
            };
        }
        world.clients.set(world.clients.get() - 1);
    }

    fn new_request(&self) -> Request {
        let world = &self.world;
        Request {
            purpose: world.new_bits(),
            agent: self.agent,
            session: self.session,
            tool: if world.chance(0.35) { HELD_TOOL } else { "post" },
            subject: None,
            key: world.chance(0.4).then(|| world.new_id()),
            repeat_of: None,
            run: None,
        }
    }

    /// Mostly the latest.
    fn any_reply(&self) -> Option<Reply> {
        let replies = self.replies.borrow();
        let skipped = if self.world.chance(0.7) { 0 } else { self.world.below(3) };
        replies.iter().rev().nth(skipped).copied()
    }

    fn ask(&self, request: Request) {
        let replies = Rc::clone(&self.replies);
        self.world.on_any_node(|world, node| async move {
            world.reread(node);
            let (call, is_refusal) = match world.invoke(node, request, None).await {
                Some(Ok(call)) => {
                    world.oracle.borrow_mut().answered(request, call.id);
                    let id = call.id;
                    world.tell(node, request, call).await;
                    (Some(id), false)
                }
                Some(Err(refusal)) if refusal.code == Code::PossibleDuplicate => {
                    (refusal.call_id, true)
                }
                _ => return,
            };
            replies.borrow_mut().push(Reply { request, call: call.unwrap(), is_refusal });
        });
    }

    /// Looks at a call by its id, as `gate_wait` does.
    fn check_on(&self, Reply { request, call, .. }: Reply) {
        self.world.on_any_node(|world, node| async move {
            let call = world.database.borrow().calls.get(&call).cloned();
            if let Some(call) = call {
                world.tell(node, request, call).await;
            }
        });
    }
}

impl World {
    /// Shows a client `call` as the outcome of `request`, unless the node fails first.
    async fn tell(&self, node: usize, request: Request, call: Record) {
        if self.note_heard(node, &call).await.is_some() {
            self.check_success(&request, &call);
            self.acknowledge(call);
        }
    }
}
