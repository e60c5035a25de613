//! A node's part in a stored call, step for step as the engine takes it: take, send, renew and settle.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{
    Actor, Advance, Approvers, CancelStale, ClaimApproved, Decider, DedupeKey, Event, Record,
    Settle,
};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::Charge;
use jiff::Timestamp;

use crate::request::{TENANT, call_digest, revision_digest};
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

/// Every revision has the one approver `pat`.
fn approvers() -> Approvers {
    let configured = [("pat".into(), TENANT.into())].into();
    Approvers { tenant: TENANT.into(), configured, revision: None }
}

impl World {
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
        let take = ClaimApproved {
            charges: self.terms.charges().filter(Charge::is_a_cap).collect(),
            id: call.id,
            key: call.key,
            tenant: call.tenant,
            agent: call.agent,
            digest: if self.flaw == Some(Flaw::ClaimIgnoresDigest) { call.digest } else { digest },
            revision: revision_digest(revision),
            approvers: approvers(),
            node: Hasher::new("node").bytes(&node.to_be_bytes()).finish(),
            lease: LEASE,
        };
        let Committed { reply, began } = self.submit(node, take).await?;
        let refusal = match reply {
            Ok(claimed) => return self.carry_out(node, &claimed, digest, began).await,
            Err(refusal) => refusal,
        };
        match refusal.code {
            Code::AlreadyDecided => self.note(Seen::LostRace, format_args!("{}", call.id)),
            Code::InvalidApproval => {
                self.note(Seen::RefusedDigest, format_args!("{}", call.id));
            }
            Code::BudgetExhausted => {
                self.note(Seen::OverBudget, format_args!("{}", call.id));
                return self.advance(node, call.id, Event::GiveUp(refusal), Actor::Gate).await;
            }
            _ => {}
        }
        None
    }

    /// Says whether an unsent call stands under `revision`, and cancels it if not.
    pub(crate) async fn review(&self, node: usize, call: &Record, revision: usize) -> bool {
        if call_digest(call.fingerprint, call.key, revision) == call.digest {
            return true;
        }
        let void = CancelStale {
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
        let by = Decider { approvers: approvers(), ..by.into() };
        self.execute(node, Advance { id, event, by, reason: None }).await?.ok()
    }

    pub(crate) async fn connect(&self) -> Result<(), Error> {
        self.hop().await;
        if self.fault(0.05) { Err(error(Code::Unavailable, "no connection")) } else { Ok(()) }
    }

    /// Spends a claim on the request that has `digest`, and reports until the report lands.
    pub(crate) async fn carry_out(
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
            continuation: None,
            id,
            latest_write: DedupeKey::latest_write(&call.tenant, &call.agent),
            fence,
            ending,
            result: result.map(|_| Arc::from([])),
        };
        loop {
            if let Some(reply) = self.execute(node, settle.clone()).await {
                return reply.ok().map(Arc::unwrap_or_clone);
            }
            self.scheduler.sleep(SETTLE_PAUSE).await;
        }
    }
}
