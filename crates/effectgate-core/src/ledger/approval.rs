//! A held call's approval: who must give it, and what it may leave behind.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::vote::{Decider, Vote, names, read_votes};
use super::{
    Advance, Approvers, Command, Continuation, Event, GrantRecord, Need, Part, Record, Rows,
    Sealed, for_people_only,
};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::error::{Code, Error, with_hint};
use crate::grant::{GrantId, GrantRequest};
use crate::policy::{Asker, Quorum, Rule};

/// The approval of a held call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// When the authority to send ends.
    pub expires_at: Timestamp,
    /// Who approved or rejected the call.
    #[serde(deserialize_with = "read_votes")]
    pub decided_by: Vec<Vote>,
    /// How many approvals have stopped counting.
    #[serde(default)]
    pub voided: usize,
    /// When the call was approved, which is its place in the queue.
    pub approved_at: Option<Timestamp>,
    /// What asked for a person.
    pub asks: Vec<Asker>,
    /// Who must approve the call.
    pub quorums: Vec<Quorum>,
    /// What a grant for the call's tool would be bound to.
    pub definition: Option<Digest>,
    /// The earlier, identical call that the held call would repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<CallId>,
}

impl Hold {
    /// Whether approving can leave a grant, or one that would `raise` the agent's level.
    pub(crate) fn may_grant(&self, raise: bool) -> bool {
        if raise {
            return self.asks == [Asker::Level];
        }
        self.definition.is_some()
            && !self.asks.is_empty()
            && !self.asks.contains(&Asker::Always)
            && self.named().next().is_none_or(|_| self.named().any(|it| self.suffices(it)))
    }

    /// Whether the people who have approved the call meet all of `quorums`.
    pub fn meets(&self, quorums: &[Quorum]) -> bool {
        let names = names(&self.decided_by);
        quorums.iter().all(|quorum| quorum.is_met_by(&names))
    }

    /// Whether the approvals that it waits for could meet `quorums`, which `rules` now ask for.
    pub fn can_meet(&self, quorums: &[Quorum], rules: &[Rule], approvers: &Approvers) -> bool {
        let anyone = [Quorum { count: 1, from: None }];
        let awaited = if self.quorums.is_empty() { &anyone } else { &self.quorums[..] };
        let is_within_reach = |wanted: &Quorum| {
            let most = awaited.iter().map(|own| self.most_towards(wanted, own, approvers));
            let named = wanted.most_among(|name| awaited.iter().any(|own| own.counts(name)));
            awaited.contains(wanted) || most.sum::<usize>().min(named) >= wanted.count
        };
        // Where a rule still has the quorum, the call reports a shortfall, which the operator can supply.
        let is_still_possible = |own: &Quorum| {
            rules.iter().any(|rule| rule.approvals.as_ref() == Some(own))
                || own.most_among(|name| approvers.has(name)) == own.count
        };
        quorums.iter().all(is_within_reach) && awaited.iter().all(is_still_possible)
    }

    /// How many of the approvals that complete its `own` quorum can count for `wanted` too.
    fn most_towards(&self, wanted: &Quorum, own: &Quorum, approvers: &Approvers) -> usize {
        let valid = self.decided_by.iter().filter(|it| it.token.is_some() || approvers.has(&it.by));
        let wasted = valid.filter(|it| own.counts(&it.by) && !wanted.counts(&it.by)).count();
        own.most_among(|name| wanted.counts(name)).min(own.count.saturating_sub(wasted))
    }

    /// The approvers whom the call's rules name.
    fn named(&self) -> impl Iterator<Item = &String> {
        self.quorums.iter().filter_map(|quorum| quorum.from.as_ref()).flatten()
    }

    /// Whether this one approval is enough. A grant stands for its maker's approval, and no one else's.
    fn suffices(&self, approver: &str) -> bool {
        self.quorums.iter().all(|quorum| quorum.count == 1 && quorum.counts(approver))
    }
}

/// Approves a call and makes a grant, or does neither.
#[derive(Clone, Debug)]
pub struct ApproveAndGrant {
    /// The approval.
    pub approval: Advance,
    /// The id that the grant will have.
    pub id: GrantId,
    /// The grant's bounds.
    pub request: GrantRequest,
}

impl Command for ApproveAndGrant {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        self.approval.needs()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self { approval, id, request } = self;
        let by = &approval.by.actor;
        for_people_only(by)?;
        request.check()?;
        let pending = rows.call(approval.id, now).filter(|call| by.sees(call) && call.is_unsent());
        if let Some(hold) = pending.and_then(|call| call.hold)
            && !(hold.may_grant(request.raise) && hold.suffices(by.name()))
        {
            let why = if !hold.suffices(by.name()) {
                "your approval alone is not enough for this call, so it cannot leave a grant"
            } else if request.raise {
                "more than the agent's level asks for this call, so raising that would not help"
            } else {
                "this call asks every time, so no grant can cover it"
            };
            let hint = "Nothing was approved. Approve it without that.";
            return Err(with_hint(Code::InvalidApproval, why, hint));
        }
        let call = approval.decide(rows, now)?;
        if call.state == State::Ready {
            rows.acting_as(&approval.by, |rows| {
                GrantRecord::make(*id, request, &call, &approval.by, rows, now)
            });
        }
        Ok(call)
    }
}

/// Answers a question. The first answer wins.
#[derive(Clone, Debug)]
pub struct Respond {
    /// The question.
    pub id: CallId,
    /// Who answers.
    pub by: Decider,
    /// The answer, as the call's result.
    pub result: Sealed,
    /// For a server's question: the call that the server asked about, and that call's continuation.
    pub continuation: Option<(CallId, Continuation)>,
}

impl Command for Respond {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        let continued = self.continuation.as_ref().map(|(call, _)| Need::Call(*call));
        [Need::Call(self.id)].into_iter().chain(continued).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        if rows.call(self.id, now).is_none_or(|question| !question.thread.is_open_to_agent) {
            for_people_only(&self.by.actor)?;
        }
        let answer =
            Advance { id: self.id, event: Event::Answer, by: self.by.clone(), reason: None };
        let mut record = answer.apply(rows, now)?;
        if let Some((call, continuation)) = &self.continuation
            && let Some(call) = rows.call(*call, now)
        {
            record.thread.followed_by = Some(continuation.id);
            rows.put(record.clone());
            continuation.begin(&call, record.id, rows, now);
        }
        rows.attach(&record, Part::Result, &self.result);
        Ok(record)
    }
}
