//! The commands on one call that send nothing: reading, deciding and cancelling it, and keeping a read.

use jiff::Timestamp;

use super::guard::{changing, for_people_only, require_revision};
use super::recount::recount_call;
use super::vote::{Decider, endorse};
use super::{
    Actor, AuditAction, Command, Continuation, Event, Need, Part, Record, Rows, Sealed, Step,
};
use crate::call::CallId;
use crate::digest::Digest;
use crate::error::{Code, Error, no_such_call, with_hint};
use crate::tool::Effect;

/// Reads a call as it stands now.
#[derive(Clone, Debug)]
pub struct Read {
    /// The call.
    pub id: CallId,
    /// Who asks.
    pub by: Actor,
}

impl Command for Read {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        rows.call(self.id, now).filter(|record| self.by.sees(record)).ok_or_else(no_such_call)
    }
}

/// Applies an event to a call.
#[derive(Clone, Debug)]
pub struct Advance {
    /// The call.
    pub id: CallId,
    /// What happens to it.
    pub event: Event,
    /// Who makes it happen.
    pub by: Decider,
    /// Why, in their words.
    pub reason: Option<String>,
}

impl Command for Advance {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        let approvers = matches!(self.event, Event::Approve(_)).then(|| self.by.approvers.need());
        approvers.into_iter().chain([Need::Call(self.id)]).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let by = &self.by.actor;
        if !matches!(self.event, Event::Cancel | Event::Interrupt) {
            for_people_only(by)?;
        }
        if matches!(self.event, Event::Approve(_) | Event::Reject)
            && let Some(Step { place, .. }) =
                rows.call(self.id, now).filter(|call| by.sees(call)).and_then(|call| call.step)
        {
            let hint = format!("Decide the plan: `effectgate plan show {}`.", place.id);
            let message = "the call is a step of a plan, which is decided as one";
            return Err(with_hint(Code::InvalidApproval, message, hint));
        }
        self.apply(rows, now)
    }
}

impl Advance {
    /// Applies the event, and records how a person's decision came.
    pub(super) fn apply(&self, rows: &mut Rows, now: Timestamp) -> Result<Record, Error> {
        let Self { id, event, by, reason } = self;
        rows.acting_as(by, |rows| {
            if matches!(event, Event::Approve(_))
                && let Some(endorsed) = self.endorse(rows, now)?
            {
                return Ok(endorsed);
            }
            let call = rows.advance(*id, event, &by.actor, reason.as_deref(), now)?;
            let mut call = Record::clone(&call);
            match (event, &mut call.hold, &mut call.resolution) {
                (Event::Reject | Event::Answer, Some(hold), _) => hold.decided_by = vec![by.vote()],
                (Event::Resolve(..), _, Some(resolution)) => resolution.via = by.via,
                _ => return Ok(call),
            }
            rows.put(call.clone());
            Ok(call)
        })
    }

    /// Adds the approval to those that still count, and gives the call if it needs more.
    fn endorse(&self, rows: &mut Rows, now: Timestamp) -> Result<Option<Record>, Error> {
        let Decider { actor, approvers, .. } = &self.by;
        let seen = |rows: &mut Rows| {
            rows.call(self.id, now).filter(|call| actor.sees(call)).ok_or_else(no_such_call)
        };
        seen(rows)?;
        recount_call(self.id, approvers, rows, now);
        let mut call = seen(rows)?;
        // Whatever would refuse the last approval refuses each one before it.
        call.clone().step(&self.event, actor, None, now)?;
        let Some(hold) = &mut call.hold else { return Ok(None) };
        let roster = approvers.roster_in(rows, now);
        let is_enough = endorse(&mut hold.decided_by, &hold.quorums, self.by.vote(), roster)?;
        rows.put(call.clone());
        if is_enough {
            return Ok(None);
        }
        let reason = self.reason.as_deref();
        rows.audit_as(AuditAction::Endorsed, &call, Some(actor.name()), reason, now);
        Ok(Some(call))
    }
}

/// Cancels an unsent call that no longer stands under the active revision. One that has moved on
/// meanwhile is left as it is.
#[derive(Clone, Debug)]
pub struct CancelStale {
    /// The call.
    pub id: CallId,
    /// The revision that it was checked against.
    pub revision: Digest,
    /// The version of the pins that it was checked against.
    pub pins_version: u64,
    /// What was found.
    pub reason: &'static str,
}

impl Command for CancelStale {
    type Reply = Result<(), Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        require_revision(rows, self.revision)?;
        if rows.settings().pins_version != self.pins_version {
            return Err(changing());
        }
        rows.cancel_if_unsent(self.id, self.reason, now);
        Ok(())
    }
}

/// Stores a read that has ended, so that the rest of its result can be had, or that it can be continued.
#[derive(Clone, Debug)]
pub struct StoreRead {
    /// The read.
    pub record: Record,
    /// The read's arguments and request.
    pub input: Sealed,
    /// The read's whole result.
    pub result: Option<Sealed>,
    /// What follows it.
    pub continuation: Option<Continuation>,
}

impl Command for StoreRead {
    type Reply = Record;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.record.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Record {
        let mut record = self.record.clone();
        if record.effect == Effect::Read
            && record.state.is_final()
            && rows.call(record.id, now).is_none()
        {
            rows.attach(&record, Part::Input, &self.input);
            self.result.iter().for_each(|result| rows.attach(&record, Part::Result, result));
            if let Some(continuation) = &self.continuation
                && continuation.follow(&mut record, rows, now)
            {
                continuation.begin(&record, record.id, rows, now);
            }
            rows.put(record.clone());
        }
        record
    }
}
