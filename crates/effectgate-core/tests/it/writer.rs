//! A node's way to the database: batches, and commits that fail or whose reply is lost.

use std::any::type_name;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{Evidence, State};
use effectgate_core::ledger::{Command, Need, Record, Rows, Tables};
use jiff::Timestamp;

use crate::world::{Flaw, Seen, World};

/// A command's reply, which exists only once its commit is known to have landed.
pub(crate) struct Committed<R> {
    pub(crate) reply: R,
    /// No later than the time that the command saw.
    pub(crate) began: Duration,
}

/// A command of any type, with its way back.
pub(crate) trait Job {
    fn name(&self) -> &'static str;
    fn needs(&self) -> Vec<Need>;
    fn decide(&self, rows: &mut Rows, now: Timestamp);
    fn confirm(&self, began: Duration);
}

struct Queued<C: Command> {
    command: C,
    reply: Cell<Option<C::Reply>>,
    began: Cell<Option<Duration>>,
}

impl<C: Command> Job for Queued<C> {
    fn name(&self) -> &'static str {
        type_name::<C>().rsplit(':').next().unwrap().trim_end_matches('>')
    }

    fn needs(&self) -> Vec<Need> {
        self.command.needs()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        self.reply.set(Some(self.command.decide(rows, now)));
    }

    fn confirm(&self, began: Duration) {
        self.began.set(Some(began));
    }
}

impl World {
    /// Runs a command. `None` does not say whether it took effect.
    pub(crate) async fn submit<C: Command>(
        &self,
        node: usize,
        command: C,
    ) -> Option<Committed<C::Reply>> {
        let job = Rc::new(Queued { command, reply: Cell::new(None), began: Cell::new(None) });
        self.nodes[node].queue.borrow_mut().push(job.clone());
        self.hop().await;
        // Whoever wakes first commits all that has been queued meanwhile.
        self.commit(node);
        self.hop().await;
        Some(Committed { began: job.began.get()?, reply: job.reply.take()? })
    }

    pub(crate) async fn execute<C: Command>(&self, node: usize, command: C) -> Option<C::Reply> {
        Some(self.submit(node, command).await?.reply)
    }

    /// Answers from a snapshot, and goes to the writer only if there is something to save.
    pub(crate) async fn query<C: Command>(&self, node: usize, command: C) -> Option<C::Reply> {
        let mut rows = self.load(command.needs());
        let reply = command.decide(&mut rows, self.timestamp());
        if rows.into_tables().has_changes() {
            return self.execute(node, command).await;
        }
        self.hop().await;
        Some(reply)
    }

    /// Takes no time: the store's locks make transactions on the same rows follow one another.
    fn commit(&self, node: usize) {
        let batch = self.nodes[node].queue.take();
        if batch.is_empty() {
            return;
        }
        let mut rows = self.load(batch.iter().flat_map(|job| job.needs()).collect());
        let (clock, now) = (&self.nodes[node].clock, self.timestamp());
        for job in &batch {
            self.trace(format_args!("node {node} runs {}", job.name()));
            clock.set(now.max(clock.get() + Duration::from_micros(1)));
            job.decide(&mut rows, clock.get());
        }
        if batch.len() > 1 {
            self.note(Seen::SharedBatch, format_args!("{} commands", batch.len()));
        }

        let is_confirmed = if self.fault(0.04) {
            self.note(Seen::FailedCommit, format_args!("node {node}"));
            self.flaw == Some(Flaw::ReplyPrecedesCommit)
        } else {
            let changes = rows.into_tables();
            changes.calls.changed().for_each(|call| self.observe(call));
            self.observe_runs(&changes);
            self.save(&changes);
            let is_lost = self.fault(0.04);
            if is_lost {
                self.note(Seen::LostCommitReply, format_args!("node {node}"));
            }
            !is_lost
        };
        if is_confirmed {
            batch.iter().for_each(|job| job.confirm(self.now()));
        }
    }

    fn load(&self, mut needs: Vec<Need>) -> Rows {
        needs.retain(|need| match need {
            Need::Replays(_) => self.flaw != Some(Flaw::ResumedAttemptIsOwedNothing),
            Need::Identical(_) => self.flaw != Some(Flaw::OpenCallsAreOverlooked),
            _ => true,
        });
        let run = needs.iter().find_map(|need| match need {
            Need::Run(id) if self.flaw == Some(Flaw::RunsShareTheirCalls) => Some(*id),
            _ => None,
        });
        self.database.borrow().load(needs, |call| {
            self.tamper(call);
            if let Some((run_ref, id)) = call.run.as_mut().zip(run) {
                run_ref.id = id;
            }
        })
    }

    /// Saves a batch, and checks each call that it lets out with nobody asked.
    fn save(&self, changes: &Tables) {
        let mut database = self.database.borrow_mut();
        let is_unasked = |call: &&Arc<Record>| {
            call.state == State::Sending
                && call.hold.is_none()
                && !database.calls.contains_key(&call.id)
        };
        let unasked: Vec<_> = changes.calls.changed().filter(is_unasked).collect();
        database.save(changes);
        for call in unasked {
            self.oracle.borrow_mut().check_unasked(call, &database);
        }
    }

    pub(crate) fn tamper(&self, call: &mut Record) {
        if self.flaw == Some(Flaw::LapsedClaimIsReadyAgain)
            && call.state == State::Sending
            && call.due.is_some_and(|due| due <= self.timestamp())
        {
            (call.state, call.due, call.fence) = (State::Ready, None, None);
        }
    }

    /// Checks and counts a change that is about to be saved.
    fn observe(&self, call: &Record) {
        let Record { id, key, state, delivery, .. } = call;
        self.trace(format_args!("  {id} (key {key}) is {state}, {delivery:?}"));
        self.oracle.borrow_mut().check_truth(call);

        let database = self.database.borrow();
        let Some(before) = database.calls.get(id) else { return };
        let evidence = |call: &Record| call.resolution.as_ref().map(|verdict| verdict.evidence);
        let is_new = |kind| evidence(before).is_none() && evidence(call) == Some(kind);
        let is_doubted = before.doubt.is_none() && call.doubt.is_some();
        let has_reported = before.fence.is_some() && call.fence.is_none();
        for (seen, happened) in [
            (Seen::Unknown, is_doubted),
            (Seen::LapsedLease, is_doubted && call.fence.is_some()),
            (Seen::LateOutcome, before.doubt.is_some() && has_reported),
            (Seen::FoundByLookup, is_new(Evidence::Lookup)),
            (Seen::Absence, is_new(Evidence::Absence)),
        ] {
            if happened {
                self.note(seen, format_args!("{id}"));
            }
        }
    }
}
