//! Taking back the approvals of people who may no longer approve.

use jiff::Timestamp;

use super::vote::{Vote, are_enough};
use super::{
    Actor, Approvers, AuditAction, Command, Event, Need, Record, RevokeGrant, Roster, Rows,
};
use crate::call::{CallId, State};
use crate::error::Error;
use crate::grant::GrantId;
use crate::plan::PlanId;

/// Something that rests on approvals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approved {
    /// A call that is no step of a plan.
    Call(CallId),
    /// A plan, with its unsent steps.
    Plan(PlanId),
    /// A grant.
    Grant(GrantId),
}

/// Voids the approvals that no longer count. An unsent call that then has too few waits for a person
/// again, and a grant is revoked.
#[derive(Clone, Debug)]
pub struct Recount {
    /// What is recounted.
    pub of: Approved,
    /// The approvers of its tenant.
    pub approvers: Approvers,
}

impl Command for Recount {
    type Reply = Result<(), Error>;

    fn needs(&self) -> Vec<Need> {
        let subject = match self.of {
            Approved::Call(id) => Need::Call(id),
            Approved::Plan(id) => Need::Plan { id, steps: usize::MAX },
            Approved::Grant(id) => Need::Grant(id),
        };
        vec![subject, self.approvers.need()]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self { of, approvers } = self;
        match *of {
            Approved::Call(id) => recount_call(id, approvers, rows, now),
            Approved::Plan(id) => {
                if let Some(mut plan) = rows.plan(id) {
                    plan.recount(approvers, rows, now);
                    plan.proceed(rows, now);
                    rows.put_plan(plan);
                }
            }
            Approved::Grant(id) => {
                let roster = approvers.roster_in(rows, now);
                if rows.tables.grants.get(&id).is_some_and(|grant| !roster.counts(&grant.maker())) {
                    RevokeGrant { id, by: Actor::Gate }.decide(rows, now)?;
                }
            }
        }
        Ok(())
    }
}

impl Record {
    /// The approvals that the call has, or its rejection or answer.
    pub fn votes(&self) -> &[Vote] {
        self.hold.as_ref().map_or(&[], |hold| &hold.decided_by)
    }

    /// The call as a [`Recount`] with `roster` would leave it.
    #[must_use]
    pub fn recounted(mut self, roster: Roster<'_>) -> Self {
        if let Some(hold) = &mut self.hold
            && !remove_void(&mut hold.decided_by, roster).is_empty()
            && !are_enough(&hold.decided_by, &hold.quorums)
        {
            self.state = State::Pending;
        }
        self
    }

    pub(super) fn is_unsent(&self) -> bool {
        matches!(self.state, State::Pending | State::Ready)
    }
}

/// [`Recount`] for a call that is no step of a plan.
pub(super) fn recount_call(id: CallId, approvers: &Approvers, rows: &mut Rows, now: Timestamp) {
    let Some(mut call) = rows.call(id, now).filter(Record::is_unsent) else { return };
    let Some(hold) = &mut call.hold else { return };
    let void = remove_void(&mut hold.decided_by, approvers.roster_in(rows, now));
    if !void.is_empty() {
        let is_approved = are_enough(&hold.decided_by, &hold.quorums);
        void_approvals(call, &void, is_approved, rows, now);
    }
}

/// Removes and gives the votes that no longer count.
pub(super) fn remove_void(votes: &mut Vec<Vote>, roster: Roster<'_>) -> Vec<Vote> {
    votes.extract_if(.., |vote| !roster.counts(vote)).collect()
}

/// Saves an unsent call without the `void` approvals. Unless it `is_approved` by the rest, it is held again.
pub(super) fn void_approvals(
    mut call: Record,
    void: &[Vote],
    is_approved: bool,
    rows: &mut Rows,
    now: Timestamp,
) {
    if let Some(hold) = &mut call.hold {
        hold.decided_by.retain(|vote| !void.contains(vote));
        hold.voided += void.len();
    }
    for Vote { by, .. } in void {
        let why = format!("`{by}` may no longer approve");
        rows.audit_as(AuditAction::ApprovalVoided, &call, None, Some(&why), now);
    }
    let (id, was_approved) = (call.id, call.state == State::Ready);
    rows.put(call);
    if was_approved && !is_approved {
        let why = Some("it has lost an approval that it needs");
        // It is `ready`, so this is not refused.
        let _ = rows.advance(id, &Event::HoldAgain, &Actor::Gate, why, now);
    }
}
