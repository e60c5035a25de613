//! The commands that follow a call's first commit.

use std::time::Duration;

use jiff::Timestamp;

use super::Command;
use super::actor::Actor;
use super::batch::{Mark, Need, Part, Sealed};
use super::plan::Step;
use super::record::{Event, Fence, Record};
use super::rows::Rows;
use super::thread::Sequel;
use super::vault::{SecretId, SecretInfo, SecretKind, deposit};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::error::{Code, Error, error, no_such_call, try_later, with_hint};
use crate::outcome::Ending;
use crate::policy::Charge;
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
    pub by: Actor,
    /// Why, in their words.
    pub reason: Option<String>,
}

impl Command for Advance {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        if !matches!(self.event, Event::Cancel | Event::Interrupt) {
            for_people_only(&self.by)?;
        }
        if matches!(self.event, Event::Approve(_) | Event::Reject)
            && let Some(Step { place, .. }) =
                rows.call(self.id, now).filter(|call| self.by.sees(call)).and_then(|call| call.step)
        {
            let hint = format!("Decide the plan: `effectgate plan show {}`.", place.id);
            return Err(with_hint(
                Code::InvalidApproval,
                "the call is a step of a plan, which is decided as one",
                hint,
            ));
        }
        rows.advance(self.id, &self.event, &self.by, self.reason.as_deref(), now)
    }
}

/// Claims an approved call. This transaction decides who sends it, and no earlier read does.
#[derive(Clone, Debug)]
pub struct Take {
    /// The call.
    pub id: CallId,
    /// The key that the claimer is about to send.
    pub key: CallId,
    /// Its tenant.
    pub tenant: String,
    /// Its agent.
    pub agent: String,
    /// The digest of what the claimer is about to send.
    pub digest: Digest,
    /// The revision under which the claimer found that the call is still not denied.
    pub revision: Digest,
    /// The length of the lease.
    pub lease: Duration,
    /// What it takes from the budgets that hold even for approved calls.
    pub charges: Vec<Charge>,
}

impl Command for Take {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        let own = [
            Need::Call(self.id),
            Need::Call(self.key),
            Need::Mark(Mark::latest_write(&self.tenant, &self.agent)),
        ];
        self.charges
            .iter()
            .map(|charge| Need::Account(charge.account(&self.tenant)))
            .chain(own)
            .collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        require_revision(rows, self.revision)?;
        let approved = rows.call(self.id, now).ok_or_else(no_such_call)?;
        require_release(rows, approved.effect)?;
        if (approved.digest, approved.key) != (self.digest, self.key) {
            return Err(error(
                Code::InvalidApproval,
                "the request is not the one that was approved",
            ));
        }
        // The run must be live, whichever of its attempts asked.
        if let Some(tie) = approved.run.filter(|_| approved.state == State::Ready)
            && let Err(why) = tie.admit(&approved, rows, now)
        {
            rows.advance(self.id, &Event::Cancel, &Actor::Gate, Some(&why.message), now)?;
        }
        let first = rows.call(self.key, now).filter(|_| self.key != self.id);
        if first.as_ref().is_some_and(|first| first.state != State::Failed) {
            let reason = format!("it was to make up for {}, which was sent after all", self.key);
            rows.advance(self.id, &Event::Cancel, &Actor::Gate, Some(&reason), now)?;
        }
        for charge in self.charges.iter().filter(|_| approved.state == State::Ready) {
            // Waiting for room would hold up the agent's other approved calls.
            charge
                .check(&self.tenant, rows, now)
                .map_err(|refusal| Error { retryable: false, ..refusal })?;
        }
        let mut record =
            rows.advance(self.id, &Event::Claim(self.lease), &Actor::Gate, None, now)?;
        record
            .spends
            .extend(self.charges.iter().map(|charge| charge.spend(&self.tenant, rows, now)));
        rows.put(record.clone());
        if let Some(mut first) = first {
            first.doubt.iter_mut().for_each(|doubt| doubt.made_up_for = true);
            rows.put(first);
        }
        // It overtakes whatever the agent has made since, so no write's result is the last word now.
        let latest = rows.latest_write(&self.tenant, &self.agent, record.run_id());
        if record.effect == Effect::Write && latest != Some(self.id) {
            rows.set_latest_write(&record, record.run_id(), None);
        }
        Ok(record)
    }
}

/// Cancels an unsent call that no longer stands under the active revision. One that has moved on
/// meanwhile is left as it is.
#[derive(Clone, Debug)]
pub struct Void {
    /// The call.
    pub id: CallId,
    /// The revision that it was checked against.
    pub revision: Digest,
    /// The version of the pins that it was checked against.
    pub pins_version: u64,
    /// What was found.
    pub reason: &'static str,
}

impl Command for Void {
    type Reply = Result<(), Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Call(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        require_revision(rows, self.revision)?;
        if rows.settings().pins_version != self.pins_version {
            return Err(changing());
        }
        let _ = rows.advance(self.id, &Event::Cancel, &Actor::Gate, Some(self.reason), now);
        Ok(())
    }
}

/// Records how a claimed call ended.
#[derive(Clone, Debug)]
pub struct Settle {
    /// The call.
    pub id: CallId,
    /// The claim.
    pub fence: Fence,
    /// How it ended.
    pub ending: Ending,
    /// What the tool answered.
    pub result: Option<Sealed>,
    /// What its reply leaves in the vault.
    pub secrets: Vec<(SecretId, SecretKind, Sealed)>,
    /// What follows it, if its server wants more input.
    pub sequel: Option<Sequel>,
}

impl Command for Settle {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        let vault = (!self.secrets.is_empty()).then_some(Need::Settings);
        vault.into_iter().chain([Need::Call(self.id)]).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut record = rows.call(self.id, now).ok_or_else(no_such_call)?;
        if record.fence.is_none() {
            // An earlier try landed, and only word of its commit was lost.
            return Ok(record);
        }
        let is_ours = record.fence == Some(self.fence);
        let sequel =
            self.sequel.as_ref().filter(|sequel| is_ours && sequel.follow(&mut record, rows, now));
        if sequel.is_some() {
            rows.put(record);
        }
        let event = Event::Settle(self.fence, self.ending.clone());
        let record = rows.advance(self.id, &event, &Actor::Gate, None, now)?;
        if let Some(sequel) = sequel {
            sequel.begin(&record, record.id, rows, now);
        }
        for (id, kind, sealed) in &self.secrets {
            let (tool, call) = (Some(record.tool.clone()), Some(record.id));
            deposit(rows, SecretInfo { tool, call, ..id.info(*kind, &record.agent, now) }, sealed);
        }
        // A verdict that still stands keeps the result that came with it.
        if let Some(result) =
            self.result.as_ref().filter(|_| record.resolution.is_none() && !record.forgotten)
        {
            rows.attach(&record, Part::Result, result);
        }
        Ok(record)
    }
}

/// Stores a read that has ended, so that the rest of its result can be had, or that it can be continued.
#[derive(Clone, Debug)]
pub struct Keep {
    /// The read.
    pub record: Record,
    /// Its arguments and request.
    pub input: Sealed,
    /// Its whole result.
    pub result: Option<Sealed>,
    /// What follows it.
    pub sequel: Option<Sequel>,
}

impl Command for Keep {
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
            if let Some(sequel) =
                self.sequel.as_ref().filter(|sequel| sequel.follow(&mut record, rows, now))
            {
                sequel.begin(&record, record.id, rows, now);
            }
            rows.put(record.clone());
        }
        record
    }
}

/// Refuses an agent.
pub fn for_people_only(by: &Actor) -> Result<(), Error> {
    if by.is_agent() {
        let hint = "Ask a person to do it, with an approver's token or the CLI.";
        return Err(with_hint(Code::Denied, "an agent cannot decide or resolve a call", hint));
    }
    Ok(())
}

/// A decision counts only while the revision that made it is the active one.
pub(super) fn require_revision(rows: &Rows, decided_under: Digest) -> Result<(), Error> {
    if rows.settings().revision != Some(decided_under) {
        return Err(changing());
    }
    Ok(())
}

fn changing() -> Error {
    try_later(Code::Unavailable, "the gate's configuration is changing", 1)
}

pub(super) fn require_release(rows: &Rows, effect: Effect) -> Result<(), Error> {
    if effect == Effect::Write && rows.settings().writes_held {
        let hint =
            "Nothing was sent. The operator releases them with `effectgate restore --release`.";
        return Err(with_hint(
            Code::Unavailable,
            "the gate was restored from a backup, and writes are held",
            hint,
        ));
    }
    Ok(())
}
