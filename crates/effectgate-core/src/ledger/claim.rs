//! The commits on either side of a send: an approved call's claim, and any claimed call's outcome.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::guard::{require_release, require_revision};
use super::vault::{SecretId, SecretInfo, SecretKind, deposit};
use super::{
    Actor, Approvers, Command, Continuation, DedupeKey, Event, Fence, Need, Part, Record, Rows,
    Sealed,
};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::error::{Code, Error, error, no_such_call, try_later};
use crate::outcome::Ending;
use crate::plan::Runner;
use crate::policy::Charge;
use crate::tool::Effect;

/// Claims an approved call. This transaction decides who sends it, and no earlier read does.
#[derive(Clone, Debug)]
pub struct ClaimApproved {
    /// The call.
    pub id: CallId,
    /// The key that the claimer is about to send.
    pub key: CallId,
    /// The call's tenant.
    pub tenant: String,
    /// The call's agent.
    pub agent: String,
    /// The digest of what the claimer is about to send.
    pub digest: Digest,
    /// The revision under which the claimer found that the call is still not denied.
    pub revision: Digest,
    /// Who may approve under that revision.
    pub approvers: Approvers,
    /// The node that claims it.
    pub node: Digest,
    /// The length of the lease.
    pub lease: Duration,
    /// What the call takes from the budgets that hold even for approved calls.
    pub charges: Vec<Charge>,
}

impl Command for ClaimApproved {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        let latest = Need::DedupeKey(DedupeKey::latest_write(&self.tenant, &self.agent));
        let own = [Need::Call(self.id), Need::Call(self.key), self.approvers.need(), latest];
        let accounts = self.charges.iter().map(|it| Need::BudgetAccount(it.account(&self.tenant)));
        accounts.chain(own).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        require_revision(rows, self.revision)?;
        let approved = rows.call(self.id, now).ok_or_else(no_such_call)?;
        require_release(rows, approved.effect)?;
        if (approved.digest, approved.key) != (self.digest, self.key) {
            let message = "the request is not the one that was approved";
            return Err(error(Code::InvalidApproval, message));
        }
        let roster = self.approvers.roster_in(rows, now);
        if approved.state == State::Ready && !roster.counts_all(approved.votes()) {
            // The claimer's next try finds that out too, and has the call recounted.
            let message = "one of its approvers may no longer approve";
            return Err(try_later(Code::Unavailable, message, 1));
        }
        // The run must be live, whichever of its attempts asked.
        if let Some(run_ref) = approved.run.filter(|_| approved.state == State::Ready)
            && let Err(why) = run_ref.admit(&approved, rows, now)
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
            let checked = charge.check(&self.tenant, rows, now);
            checked.map_err(|refusal| Error { retryable: false, ..refusal })?;
        }
        let claimed = rows.advance(self.id, &Event::Claim(self.lease), &Actor::Gate, None, now)?;
        let mut record = Record::clone(&claimed);
        record.fence.iter_mut().for_each(|fence| fence.node = Some(self.node));
        let spends = self.charges.iter().map(|charge| charge.spend(&self.tenant, rows, now));
        record.spends.extend(spends);
        rows.put(record.clone());
        if let Some(mut first) = first {
            first.doubt.iter_mut().for_each(|doubt| doubt.made_up_for = true);
            rows.put(first);
        }
        // It overtakes whatever the agent has made since, so no call's result is the last word now. A plan's is.
        let dedupe_key = DedupeKey::latest_write(&self.tenant, &self.agent);
        let latest = rows.latest_write(&dedupe_key, record.run_id());
        if record.effect == Effect::Write && latest != Some(self.id) {
            let step = record.step.as_ref().filter(|step| step.run == Runner::Gate);
            rows.set_latest_write(&dedupe_key, record.run_id(), step.map(|_| self.id));
        }
        Ok(record)
    }
}

/// Records how a claimed call ended.
#[derive(Clone, Debug)]
pub struct Settle {
    /// The call.
    pub id: CallId,
    /// The [`DedupeKey::latest_write`] of the call's agent.
    pub latest_write: DedupeKey,
    /// The claim.
    pub fence: Fence,
    /// How the call ended.
    pub ending: Ending,
    /// What the tool answered.
    pub result: Option<Sealed>,
    /// What its reply leaves in the vault.
    pub secrets: Vec<(SecretId, SecretKind, Sealed)>,
    /// What follows it, if its server wants more input.
    pub continuation: Option<Continuation>,
}

impl Command for Settle {
    type Reply = Result<Arc<Record>, Error>;

    fn needs(&self) -> Vec<Need> {
        let vault = (!self.secrets.is_empty()).then_some(Need::DbSettings);
        let latest = Need::DedupeKey(self.latest_write.clone());
        vault.into_iter().chain([Need::Call(self.id), latest]).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut record = rows.shared_call(self.id, now).ok_or_else(no_such_call)?;
        if record.fence.is_none() {
            // An earlier try landed, and only word of its commit was lost.
            return Ok(record);
        }
        let is_ours = record.fence == Some(self.fence);
        if is_ours && record.state == State::Sending && self.ending.state == State::Succeeded {
            outlast_later_write(&record, &self.latest_write, rows, now);
        }
        let continuation = (self.continuation.as_ref()).filter(|continuation| {
            is_ours && continuation.follow(Arc::make_mut(&mut record), rows, now)
        });
        // Once the record is no longer shared, the step below changes it in place.
        drop(if continuation.is_some() { rows.put(record) } else { record });
        let event = Event::Settle(self.fence, self.ending.clone());
        let record = rows.advance(self.id, &event, &Actor::Gate, None, now)?;
        if let Some(continuation) = continuation {
            continuation.begin(&record, record.id, rows, now);
        }
        for (id, kind, sealed) in &self.secrets {
            let (tool, call) = (Some(record.tool.clone()), Some(record.id));
            deposit(rows, SecretInfo { tool, call, ..id.info(*kind, &record.agent, now) }, sealed);
        }
        // A verdict that still stands keeps the result that came with it.
        if let Some(result) = &self.result
            && record.resolution.is_none()
            && !record.forgotten
        {
            rows.attach(&record, Part::Result, result);
        }
        Ok(record)
    }
}

/// A slow write may have taken effect after a later one that has ended already, whose result is then not the
/// last word.
fn outlast_later_write(call: &Record, dedupe_key: &DedupeKey, rows: &mut Rows, now: Timestamp) {
    let latest = rows.latest_write(dedupe_key, call.run_id());
    let later = latest.filter(|id| *id != call.id).and_then(|id| rows.shared_call(id, now));
    if call.effect == Effect::Write && later.is_some_and(|later| later.state.is_final()) {
        rows.set_latest_write(dedupe_key, call.run_id(), None);
    }
}
