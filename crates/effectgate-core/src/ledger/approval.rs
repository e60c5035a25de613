//! A held call's approval: who must give it, and what it may leave behind.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Command;
use super::actor::Actor;
use super::batch::{Need, Part, Sealed};
use super::call::Advance;
use super::grant::GrantRecord;
use super::guard::for_people_only;
use super::record::{Event, Record};
use super::rows::Rows;
use super::thread::Sequel;
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::error::{Code, Error, with_hint};
use crate::grant::{GrantId, GrantRequest};
use crate::policy::{Asker, Quorum};

/// The approval of a held call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// When the authority to send ends.
    pub expires_at: Timestamp,
    /// Who approved or rejected it.
    pub decided_by: Vec<String>,
    /// When it was approved, which is its place in the queue.
    pub approved_at: Option<Timestamp>,
    /// What asked for it.
    pub asks: Vec<Asker>,
    /// Who must give it.
    pub quorums: Vec<Quorum>,
    /// What a grant for its tool would be bound to.
    pub definition: Option<Digest>,
    /// The earlier, identical call that the held call would repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<CallId>,
}

impl Hold {
    /// Whether approving can leave a grant, or one that would `raise` the agent's level.
    pub(crate) fn may_grant(&self, raise: bool) -> bool {
        match raise {
            true => self.asks == [Asker::Level],
            false => {
                self.definition.is_some()
                    && !self.asks.is_empty()
                    && !self.asks.contains(&Asker::Always)
                    && self.named().next().is_none_or(|_| self.named().any(|it| self.suffices(it)))
            }
        }
    }

    /// Whether those who have approved it are all that `quorums` ask for.
    pub fn meets(&self, quorums: &[Quorum]) -> bool {
        quorums.iter().all(|quorum| quorum.is_met_by(&self.decided_by))
    }

    /// The approvers whom its rules name.
    fn named(&self) -> impl Iterator<Item = &String> {
        self.quorums.iter().filter_map(|quorum| quorum.from.as_ref()).flatten()
    }

    /// Whether this one approval is enough. A grant stands for its maker's approval, and no one else's.
    fn suffices(&self, approver: &str) -> bool {
        self.quorums.iter().all(|quorum| quorum.count == 1 && quorum.counts(approver))
    }
}

/// Adds an approver to those who have `approved`, and says whether they are now enough.
pub(super) fn endorse(
    approved: &mut Vec<String>,
    quorums: &[Quorum],
    by: &Actor,
) -> Result<bool, Error> {
    let name = by.name();
    if approved.iter().any(|earlier| earlier == name) {
        return Err(with_hint(
            Code::AlreadyDecided,
            "you have approved it already",
            "It waits for another approver.",
        ));
    }
    let mut unmet = quorums.iter().filter(|quorum| !quorum.is_met_by(approved));
    if let Some(Quorum { from: Some(names), .. }) = unmet.clone().next()
        && !unmet.any(|quorum| quorum.counts(name))
    {
        let message = format!("the approval of `{name}` does not count here");
        return Err(with_hint(Code::Denied, message, format!("Ask one of: {}.", names.join(", "))));
    }
    approved.push(name.to_owned());
    Ok(quorums.iter().all(|quorum| quorum.is_met_by(approved)))
}

/// Approves a call and makes a grant, or does neither.
#[derive(Clone, Debug)]
pub struct ApproveAndGrant {
    /// The approval.
    pub approval: Advance,
    /// The id that the grant will have.
    pub id: GrantId,
    /// Its bounds.
    pub request: GrantRequest,
}

impl Command for ApproveAndGrant {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        self.approval.needs()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self { approval, id, request } = self;
        for_people_only(&approval.by)?;
        request.check()?;
        let pending = rows
            .call(approval.id, now)
            .filter(|call| approval.by.sees(call) && call.state == State::Pending);
        if let Some(hold) = pending.and_then(|call| call.hold)
            && !(hold.may_grant(request.raise) && hold.suffices(approval.by.name()))
        {
            let why = match request.raise {
                _ if !hold.suffices(approval.by.name()) => {
                    "your approval alone is not enough for this call, so it cannot leave a grant"
                }
                true => {
                    "more than the agent's level asks for this call, so raising that would not help"
                }
                false => "this call asks every time, so no grant can cover it",
            };
            return Err(with_hint(
                Code::InvalidApproval,
                why,
                "Nothing was approved. Approve it without that.",
            ));
        }
        let call = approval.decide(rows, now)?;
        if call.state == State::Ready {
            GrantRecord::make(*id, request, &call, &approval.by, rows, now);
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
    pub by: Actor,
    /// The answer, as the call's result.
    pub result: Sealed,
    /// If a server has asked: the call that it asked about, and what continues that.
    pub sequel: Option<(CallId, Sequel)>,
}

impl Command for Respond {
    type Reply = Result<Record, Error>;

    fn needs(&self) -> Vec<Need> {
        [self.id]
            .into_iter()
            .chain(self.sequel.as_ref().map(|(call, _)| *call))
            .map(Need::Call)
            .collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        if rows.call(self.id, now).is_none_or(|question| !question.thread.is_open_to_agent) {
            for_people_only(&self.by)?;
        }
        let mut record = rows.advance(self.id, &Event::Answer, &self.by, None, now)?;
        if let Some((call, sequel)) = &self.sequel
            && let Some(call) = rows.call(*call, now)
        {
            record.thread.followed_by = Some(sequel.id);
            rows.put(record.clone());
            sequel.begin(&call, record.id, rows, now);
        }
        rows.attach(&record, Part::Result, &self.result);
        Ok(record)
    }
}
