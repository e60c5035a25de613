//! A node's part in a call, step for step as the engine takes it: recognise, admit or take, send,
//! renew and settle.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, State};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{
    Actor, Admit, Admitted, Advance, Entrance, Event, Recognise, Recognition, Record, Repeat,
    Settle, Take, Void,
};
use effectgate_core::outcome::Outcome;
use jiff::Timestamp;

use crate::request::{HELD_TOOL, Request, call_digest, revision_digest};
use crate::runs::{Caller, Watched};
use crate::world::{Flaw, Seen, World};
use crate::writer::{Committed, Job};

pub(crate) const LEASE: Duration = Duration::from_secs(10);
const SETTLE_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Node {
    /// The revision that it has loaded, which may not be the active one.
    pub(crate) revision: Cell<usize>,
    pub(crate) queue: RefCell<Vec<Rc<dyn Job>>>,
    /// The time that its last command saw.
    pub(crate) clock: Cell<Timestamp>,
    pub(crate) down_until: Cell<Duration>,
    pub(crate) paused_until: Cell<Duration>,
}

impl Node {
    pub(crate) fn is_running(&self, now: Duration) -> bool {
        now >= self.down_until.get().max(self.paused_until.get())
    }
}

impl World {
    /// Answers a client with its call or a refusal, or with `None` if a commit may or may not have landed.
    pub(crate) async fn invoke(
        &self,
        node: usize,
        request: Request,
        caller: Option<&Caller>,
    ) -> Option<Result<Record, Code>> {
        let (id, intent) = (self.new_id(), request.intent(caller.map(|it| it.pass.clone())));
        let revision = self.nodes[node].revision.get();
        self.note(Seen::Request, format_args!("{request:?} at node {node}, as {id}"));
        let (repeat, key) = match self.query(node, Recognise(intent.clone())).await? {
            Err(refusal) => return Some(Err(refusal.code)),
            Ok(Recognition::Known(call)) => {
                self.note(Seen::RecognisedRetry, format_args!("{id} is {}", call.id));
                return Some(Ok(*call));
            }
            Ok(Recognition::New { repeat, key }) => (repeat, key.unwrap_or(id)),
        };
        let entrance = if request.tool == HELD_TOOL || repeat.is_some_and(Repeat::needs_a_person) {
            Entrance::Held
        } else {
            self.connect().await.map_or_else(Entrance::Failed, |()| Entrance::Claimed(LEASE))
        };

        let digest = call_digest(intent.fingerprint, key, revision);
        let draft = request.draft(id, intent, revision);
        self.oracle.borrow_mut().proposed(id, request);
        let admit = Admit { draft, digest, key, input: Arc::new([]), entrance };
        let Committed { reply, began } = self.submit(node, Watched::new(admit, caller)).await?;
        match self.judge(reply) {
            Err(refusal) => Some(Err(refusal.code)),
            Ok(Admitted::Known(call)) => {
                self.note(Seen::RetryUnderLock, format_args!("{id} is {}", call.id));
                Some(Ok(call))
            }
            Ok(Admitted::New(call)) if call.state == State::Sending => {
                self.carry_out(node, &call, digest, began).await.map(Ok)
            }
            Ok(Admitted::New(call)) => Some(Ok(call)),
        }
    }

    /// Tries once to send a call that was `ready` when it was read.
    pub(crate) async fn deliver(&self, node: usize, call: Record) -> Option<Record> {
        let revision = self.nodes[node].revision.get();
        // The engine always reviews first, which would hide whether the claim checks for itself.
        if !self.fault(0.3) && !self.review(node, &call, revision).await {
            return None;
        }
        if let Err(cause) = self.connect().await {
            let event = if self.chance(0.3) { Event::GiveUp } else { Event::Obstruct };
            return self.advance(node, call.id, event(cause), Actor::Gate).await;
        }
        let digest = call_digest(call.fingerprint, call.key, revision);
        let take = Take {
            charges: Vec::new(),
            id: call.id,
            key: call.key,
            tenant: call.tenant,
            agent: call.agent,
            digest: if self.flaw == Some(Flaw::ClaimIgnoresDigest) { call.digest } else { digest },
            revision: revision_digest(revision),
            node: Hasher::new("node").bytes(&node.to_be_bytes()).finish(),
            lease: LEASE,
        };
        let Committed { reply, began } = self.submit(node, take).await?;
        match reply.as_ref().map_err(|refusal| refusal.code) {
            Ok(claimed) => return self.carry_out(node, claimed, digest, began).await,
            Err(Code::AlreadyDecided) => self.note(Seen::LostRace, format_args!("{}", call.id)),
            Err(Code::InvalidApproval) => {
                self.note(Seen::RefusedDigest, format_args!("{}", call.id));
            }
            Err(_) => {}
        }
        None
    }

    /// Says whether an unsent call stands under `revision`, and cancels it if not.
    pub(crate) async fn review(&self, node: usize, call: &Record, revision: usize) -> bool {
        if call_digest(call.fingerprint, call.key, revision) == call.digest {
            return true;
        }
        let void = Void {
            pins_version: 0,
            id: call.id,
            revision: revision_digest(revision),
            reason: "it changed",
        };
        if let Some(Ok(())) = self.execute(node, void).await {
            self.note(Seen::Voided, format_args!("{}", call.id));
        }
        false
    }

    pub(crate) async fn advance(
        &self,
        node: usize,
        id: CallId,
        event: Event,
        by: Actor,
    ) -> Option<Record> {
        self.execute(node, Advance { id, event, by, reason: None }).await?.ok()
    }

    async fn connect(&self) -> Result<(), Error> {
        self.hop().await;
        if self.fault(0.05) { Err(error(Code::Unavailable, "no connection")) } else { Ok(()) }
    }

    /// Spends a claim on the request that has `digest`, and reports until the report lands.
    async fn carry_out(
        &self,
        node: usize,
        call: &Record,
        digest: Digest,
        began: Duration,
    ) -> Option<Record> {
        let (id, fence) = (call.id, call.fence?);
        // Otherwise a write at the very end of its lease, the hardest case for a lookup, is too rare.
        if self.fault(0.1) {
            self.scheduler.sleep(LEASE * 9 / 10 + self.up_to(LEASE / 8)).await;
        }
        let Outcome { ending, result, .. } = if self.now() < began + LEASE {
            let (outcome, arrives) = self.send(call, digest);
            while self.now() + LEASE / 2 < arrives {
                self.scheduler.sleep(LEASE / 2).await;
                self.advance(node, id, Event::Renew(fence, LEASE), Actor::Gate).await;
            }
            self.scheduler.sleep(arrives.saturating_sub(self.now())).await;
            outcome
        } else {
            self.note(Seen::StaleClaim, format_args!("{id}"));
            Outcome::not_sent(error(Code::Unavailable, "the lease ran out"))
        };
        let settle = Settle {
            secrets: Vec::new(),
            sequel: None,
            id,
            fence,
            ending,
            result: result.map(|_| Arc::from([])),
        };
        loop {
            if let Some(reply) = self.execute(node, settle.clone()).await {
                return reply.ok();
            }
            self.scheduler.sleep(SETTLE_PAUSE).await;
        }
    }
}
