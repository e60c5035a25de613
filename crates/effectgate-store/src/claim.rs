//! The right to send one call, once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::call::{CallId, State};
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error, try_later};
use effectgate_core::ledger::{
    Actor, Admit, Admitted, Advance, Approvers, ClaimApproved, Continuation, DedupeKey, Draft,
    Event, Fence, InitialState, Part, Record, SecretId, SecretKind, Settle,
};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::Charge;
use effectgate_core::proposal::Proposal;
use effectgate_load::{self as load, heavy};
use serde_json::Value;

use crate::parts::Input;
use crate::store::Store;
use crate::vault::{Contents, reply_name};
use crate::writer::Committed;

/// The right to send one call, once: no `Clone`, no `Deserialize`, no constructor.
///
/// Only a commit that marked the call as `sending` makes one. It holds the very request whose digest
/// that commit checked, so nothing else can be sent with it.
#[must_use = "a dropped claim leaves its call unknown"]
#[derive(Debug)]
pub struct Claim {
    id: CallId,
    proposal: Arc<Proposal>,
    deadline: Instant,
}

impl Claim {
    /// The call's id.
    pub fn id(&self) -> CallId {
        self.id
    }

    /// The proposal that the claim gives the right to send.
    pub fn proposal(&self) -> &Arc<Proposal> {
        &self.proposal
    }

    /// Gives the claim up for the request, which must be written at once.
    ///
    /// A process that was paused past its lease is refused: by now a person may have been told that
    /// the outcome is unknown, looked, and found that nothing happened.
    pub fn spend(self) -> Result<Arc<Proposal>, Error> {
        if Instant::now() >= self.deadline {
            let why = "the gate was held up until its lease on the call ran out";
            return Err(try_later(Code::Unavailable, why, 1));
        }
        Ok(self.proposal)
    }
}

/// What the claimer keeps once the claim is spent: the means to renew and to report.
#[derive(Clone, Debug)]
pub struct Lease {
    id: CallId,
    tenant: String,
    agent: String,
    fence: Fence,
    length: Duration,
}

/// What became of a call that was put to the store.
#[derive(Debug)]
pub enum Admission {
    /// The call is `sending`, and this process must send it.
    Claimed(Record, Claim, Lease),
    /// The call is new, and held or failed.
    Stored(Record),
    /// The request was a retry of this call.
    Known(Record),
}

impl Store {
    /// Stores a new call, unless it is a retry.
    pub async fn admit(
        &self,
        draft: Draft,
        proposal: Arc<Proposal>,
        initial_state: InitialState,
    ) -> Result<Admission, Error> {
        self.admit_confirmed(draft, proposal, None, initial_state).await
    }

    /// Stores a new call with what its tool's `confirm` has read, unless the call is a retry.
    pub async fn admit_confirmed(
        &self,
        draft: Draft,
        proposal: Arc<Proposal>,
        confirmation: Option<&Value>,
        initial_state: InitialState,
    ) -> Result<Admission, Error> {
        let _turn = load::Part::Request.turn_to_store().await;
        let input =
            heavy(|| self.seal(draft.id, Part::Input, &Input::of(&proposal, confirmation))).await?;
        let lease =
            if let InitialState::Claimed(lease) = initial_state { Some(lease) } else { None };
        // A call that goes at once is never sent again, and so has no use for a copy.
        let to_keep = proposal.attachment().filter(|_| matches!(initial_state, InitialState::Held));
        let attachment =
            heavy(|| to_keep.map(|it| self.seal_attachment(draft.id, it)).transpose()).await?;
        let admit = Admit::new(draft, proposal.digest(), proposal.key(), input, initial_state)
            .attaching(attachment);
        let Committed { reply, began } = self.writer().submit(admit).await?;
        match (reply?, lease) {
            (Admitted::New(record), Some(lease)) if record.state == State::Sending => {
                let (claim, lease) = claim_of(&record, proposal, began, lease)?;
                Ok(Admission::Claimed(Arc::unwrap_or_clone(record), claim, lease))
            }
            (Admitted::New(record), _) => Ok(Admission::Stored(Arc::unwrap_or_clone(record))),
            (Admitted::Known(record), _) => Ok(Admission::Known(Arc::unwrap_or_clone(record))),
        }
    }

    /// Claims an approved call, if it is still `ready`, `proposal` is what was approved,
    /// `revision` is still active, and all who approved it may still approve.
    pub async fn take(
        &self,
        id: CallId,
        proposal: Arc<Proposal>,
        revision: Digest,
        approvers: Approvers,
        lease: Duration,
        charges: Vec<Charge>,
    ) -> Result<(Claim, Lease), Error> {
        let take = ClaimApproved {
            id,
            key: proposal.key(),
            tenant: proposal.tenant().to_owned(),
            agent: proposal.agent().to_owned(),
            digest: proposal.digest(),
            revision,
            approvers,
            node: self.node(),
            lease,
            charges,
        };
        let Committed { reply, began } = self.writer().submit(take).await?;
        claim_of(&reply?, proposal, began, lease)
    }

    /// Extends a lease by its length.
    pub async fn renew(&self, &Lease { id, fence, length, .. }: &Lease) -> Result<(), Error> {
        let (event, by) = (Event::Renew(fence, length), Actor::Gate.into());
        self.execute(Advance { id, event, by, reason: None }).await?.map(drop)
    }

    /// Records how a claimed call ended, and in the same commit the secrets that it gave and its `continuation`. Trying
    /// again after a failure is safe.
    pub async fn settle(
        &self,
        &Lease { id, ref tenant, ref agent, fence, .. }: &Lease,
        outcome: &Outcome,
        continuation: Option<Continuation>,
    ) -> Result<Record, Error> {
        let _turn = load::Part::Reply.turn_to_store().await;
        let result = self.seal_result(id, outcome.result.as_ref()).await?;
        let captured = outcome.captured.iter();
        let captured = captured.map(|(name, secret)| (name.clone(), SecretKind::Captured, secret));
        let original =
            outcome.original.iter().map(|body| (reply_name(id), SecretKind::Reply, body));
        let secrets = captured.chain(original).map(|(name, kind, secret)| {
            let id = SecretId { tenant: tenant.clone(), name };
            Contents::from(secret.clone()).seal(self.key(), &id).map(|sealed| (id, kind, sealed))
        });
        let secrets = secrets.collect::<Result<_, _>>()?;
        let latest_write = DedupeKey::latest_write(tenant, agent);
        let ending = outcome.ending.clone();
        let settle = Settle { id, latest_write, fence, ending, result, secrets, continuation };
        self.execute(settle).await?.map(Arc::unwrap_or_clone)
    }
}

/// The only code that builds a `Claim`. `began` comes only from a commit that is known to have landed.
fn claim_of(
    record: &Record,
    proposal: Arc<Proposal>,
    began: Instant,
    length: Duration,
) -> Result<(Claim, Lease), Error> {
    let fence =
        record.fence.ok_or_else(|| error(Code::AlreadyDecided, "the call was not claimed"))?;
    let (tenant, agent) = (record.tenant.clone(), record.agent.clone());
    let claim = Claim { id: record.id, proposal, deadline: began + length };
    Ok((claim, Lease { id: record.id, tenant, agent, fence, length }))
}
