//! A stored call, and the one function that moves it from state to state.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budget::Spend;
use super::time::after;
use super::{Actor, Doubt, Hold, Notice, RunRef, Step, Thread};
use crate::call::{CallId, Delivery, Evidence, Resolution, State, Verdict};
use crate::digest::Digest;
use crate::error::{Code, Error, error, with_hint};
use crate::outcome::{Ending, Outcome};
use crate::policy::{Decision, Origin};
use crate::question::ASK;
use crate::run::RunId;
use crate::tool::{Effect, Level};

/// All that is stored about a call, but for its sealed arguments and result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The call's id.
    pub id: CallId,
    /// See [`Proposal::key`](crate::proposal::Proposal::key).
    pub key: CallId,
    /// The call's tenant.
    pub tenant: String,
    /// The agent that proposed the call.
    pub agent: String,
    /// The configured agent whose settings the call had, if it came with a token that was issued at run time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The tool's name.
    pub tool: String,
    /// The tool's source in the configuration; none for a Rust tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Whether the call may change anything.
    pub effect: Effect,
    /// The interface through which the call came in.
    pub origin: Origin,
    /// The agent's own name for the conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The session that the gate knew of by itself, such as an `exec`. It only groups the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inferred_session: Option<String>,
    /// The agent's own name for the turn of that conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    /// See [`Proposal::digest`](crate::proposal::Proposal::digest).
    pub digest: Digest,
    /// See [`Proposal::fingerprint`](crate::proposal::Proposal::fingerprint).
    pub fingerprint: Digest,
    /// The level that the call needed.
    pub level: Level,
    /// What the policy alone said of the call, before budgets and grants.
    pub decision: Decision,
    /// Why the call was held, or allowed.
    pub grounds: String,
    /// Where the call stands.
    pub state: State,
    /// How far the call's request got.
    pub delivery: Delivery,
    /// The call has failed with an error that does not show that it had no effect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub possibly_effective: bool,
    /// Why the call did not succeed, or cannot be sent yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// When the call was proposed.
    pub created_at: Timestamp,
    /// When the call took its state.
    pub since: Timestamp,
    /// When the clock alone ends that state: the approval's expiry, or the end of the lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<Timestamp>,
    /// Present if the call was held for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// Present if the call is a step of a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    /// Present if the call was made in a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunRef>,
    /// The calls before and after this call, if its server wanted more input.
    #[serde(default, skip_serializing_if = "Thread::is_alone")]
    pub thread: Thread,
    /// What the call's claim took from budgets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spends: Vec<Spend>,
    /// Present until every channel has been told that the call needs a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<Notice>,
    /// The claim whose outcome has yet to be reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    /// Present if the call's outcome is, or once was, unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// The verdict on an outcome that was unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolution: Option<Resolution>,
    /// The call was allowed, and left for the node that has its sandbox.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_handed_over: bool,
    /// The call was asked to stop while it was being sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// The call had an outcome while its agent may not have been waiting, and the agent has not been shown it since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unheard: bool,
    /// The call's arguments and result have been removed.
    pub forgotten: bool,
}

/// Names one claim, so that only its holder can renew or settle it. Later claims have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Fence {
    /// When the claim was made, in microseconds.
    at: i64,
    /// The node that made it, if the call had waited where any node could have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<Digest>,
}

impl Fence {
    pub(super) fn claimed_at(self) -> Timestamp {
        Timestamp::from_microsecond(self.at).unwrap_or(Timestamp::MIN)
    }
}

impl TryFrom<Value> for Fence {
    type Error = serde_json::Error;

    /// Format 1 has the time alone, as a number.
    fn try_from(stored: Value) -> Result<Self, Self::Error> {
        let at = i64::deserialize(stored.get("at").unwrap_or(&stored))?;
        Ok(Self { at, node: Option::deserialize(&stored["node"])? })
    }
}

/// Something that happens to a call.
#[derive(Clone, Debug)]
pub enum Event {
    /// A person approves the request that has this digest, as they wrote it.
    Approve(String),
    /// The call has lost an approval that it needs, before it was claimed.
    HoldAgain,
    /// A person says no.
    Reject,
    /// A person answers the question.
    Answer,
    /// The call is withdrawn.
    Cancel,
    /// The call is being sent, and its claimer is asked to have that stopped.
    Interrupt,
    /// A person, or a lookup, says what became of the call.
    Resolve(Verdict, Evidence),
    /// The call cannot be sent just now, and will be tried again.
    Obstruct(Error),
    /// The call cannot be sent, and will not be tried again.
    GiveUp(Error),
    /// The call is about to be sent, under a lease of this length.
    Claim(Duration),
    /// The call's claimer is still at work, and extends the lease by this much.
    Renew(Fence, Duration),
    /// The call's claimer reports.
    Settle(Fence, Ending),
}

impl Record {
    /// The run that the call was made in.
    pub fn run_id(&self) -> Option<RunId> {
        self.run.map(|run_ref| run_ref.id)
    }

    /// The queue that the call joins once it is approved, of which each agent has one for each source. A call that was
    /// handed over was allowed, and so waits behind no other.
    pub fn queue(&self) -> String {
        if self.is_handed_over {
            return self.id.to_string();
        }
        serde_json::json!([self.tenant, self.agent, self.source]).to_string()
    }

    /// The call's place in its queue, from its approval until it has an outcome.
    pub fn place(&self) -> Option<Timestamp> {
        if self.is_handed_over {
            return (self.state == State::Ready).then_some(self.created_at);
        }
        let approved_at = self.hold.as_ref()?.approved_at;
        approved_at.filter(|_| matches!(self.state, State::Ready | State::Sending))
    }

    /// When the call ended, for as long as it has sealed parts to remove.
    pub fn ended(&self) -> Option<Timestamp> {
        (self.state.is_final() && !self.forgotten).then_some(self.since)
    }

    /// Whether the call is taken to have failed only because a lookup found no trace of it.
    pub fn is_presumed_absent(&self) -> bool {
        self.resolution.as_ref().is_some_and(|it| it.evidence == Evidence::Absence)
    }

    /// Whether the call is a read that was sent, and to which no reply has come.
    pub(super) fn is_unanswered_read(&self) -> bool {
        self.effect == Effect::Read && self.delivery == Delivery::SentOutcomeUnknown
    }

    /// Whether `node`, which once got the call ready to be sent, is known to hold the claim that has yet to be
    /// reported on. A call that never waited was claimed by the only node that had it.
    pub fn is_claimed_by(&self, node: &str) -> bool {
        let has_waited = self.hold.is_some() || self.is_handed_over;
        self.fence
            .is_some_and(|fence| fence.node.map_or(!has_waited, |its| its.to_string() == node))
    }

    /// When the call is next to be looked up.
    pub fn next_lookup(&self) -> Option<Timestamp> {
        self.doubt.as_ref()?.next_lookup
    }

    /// Applies an event. Whatever is not listed is refused and changes nothing, and no arm leads from
    /// `sending` or `unknown` back to `ready`.
    pub(super) fn step(
        &mut self,
        event: &Event,
        by: &Actor,
        reason: Option<&str>,
        now: Timestamp,
    ) -> Result<(), Error> {
        use State::*;
        let explained = |what| explained(what, by, reason);
        match (self.state, event) {
            (_, Event::Approve(digest)) if *digest != self.digest.to_string() => {
                return Err(error(Code::InvalidApproval, "the digest is not this call's"));
            }
            (Pending, Event::Approve(_)) if self.tool == ASK => {
                let hint = format!("Answer it: `effectgate respond {} ANSWER`.", self.id);
                let message = "this is a question, and not a call to approve";
                return Err(with_hint(Code::InvalidApproval, message, hint));
            }
            (Pending, Event::Approve(_)) => {
                self.hold.iter_mut().for_each(|hold| hold.approved_at = Some(now));
                (self.state, self.since, self.notice) = (Ready, now, None);
            }
            (Ready, Event::HoldAgain) => {
                (self.state, self.since, self.error) = (Pending, now, None);
                // A step stays queued if it was, and its plan sends the notice.
                if self.step.is_none() {
                    self.hold.iter_mut().for_each(|hold| hold.approved_at = None);
                    self.notice = Some(Notice::new(now));
                }
            }
            (Pending, Event::Answer) if self.tool == ASK => {
                self.delivery = Delivery::ResponseReceived;
                self.enter(Succeeded, None, now);
            }
            (Pending, Event::Reject) => {
                self.enter(Rejected, Some(error(Code::Rejected, explained("rejected"))), now);
            }
            (Pending | Ready, Event::Cancel) => {
                self.enter(Cancelled, Some(error(Code::Cancelled, explained("cancelled"))), now);
            }
            (Sending, Event::Interrupt) => self.is_interrupted = true,
            (Ready, Event::Obstruct(cause)) => {
                let hint =
                    "Nothing was sent yet. The gate keeps trying; wait for the call.".to_owned();
                self.error = Some(Error { hint, retryable: false, ..cause.clone() });
            }
            (Ready, Event::GiveUp(cause)) => self.enter(Failed, Some(cause.clone()), now),
            (Ready, Event::Claim(lease)) if !self.awaits_turn() => {
                self.enter(Sending, None, now);
                self.delivery = Delivery::SentOutcomeUnknown;
                self.fence = Some(Fence { at: now.as_microsecond(), node: None });
                self.due = Some(after(now, *lease));
            }
            (Sending, Event::Renew(fence, lease)) if self.fence == Some(*fence) => {
                self.due = Some(after(now, *lease))
            }
            // The claimer saw the connection, so however late it reports, it knows best.
            (_, Event::Settle(fence, ending)) if self.fence == Some(*fence) => {
                self.fence = None;
                self.delivery = ending.delivery;
                if let Some(step) = &mut self.step {
                    (step.bytes_in, step.lacks_body) = (ending.bytes_in, ending.lacks_body);
                }
                let can_reopen = self.is_presumed_absent()
                    && self.doubt.as_ref().is_some_and(|doubt| !doubt.made_up_for);
                // An ending that leaves the effect in doubt does not overturn a verdict on it.
                let is_conclusive = ending.state != Unknown && !ending.possibly_effective;
                if is_conclusive || self.resolution.is_none() || can_reopen {
                    self.resolution = None;
                    self.enter(ending.state, ending.error.clone(), now);
                    self.possibly_effective = ending.possibly_effective;
                    self.is_unheard |= ending.is_unheard && ending.state.is_final();
                }
                // Only the sender knows how the resource stood, and any node may look the call up.
                if let Some(doubt) = &mut self.doubt {
                    doubt.has_baseline |= ending.has_baseline;
                }
            }
            (Unknown, &Event::Resolve(outcome, evidence)) => {
                match outcome {
                    Verdict::Happened => self.enter(Succeeded, None, now),
                    Verdict::DidNotHappen => {
                        let message = explained("found to have had no effect");
                        self.enter(Failed, Some(error(Code::DidNotHappen, message)), now);
                    }
                }
                let (by, reason) = (by.name().to_owned(), reason.map(str::to_owned));
                self.resolution = Some(Resolution { outcome, evidence, by, via: None, reason });
            }
            (state, event) => {
                let rule = match event {
                    Event::Approve(_) | Event::Reject => "only a pending call can be decided",
                    Event::Answer => "only a pending question can be answered",
                    Event::Cancel => "only a call that has not been sent can be cancelled",
                    Event::Resolve(..) => "only a call with an unknown outcome can be resolved",
                    _ => "it has moved on",
                };
                return Err(error(Code::AlreadyDecided, format!("the call is {state}; {rule}")));
            }
        }
        Ok(())
    }

    /// Whether the call's lease or approval has run out.
    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Ends the state of a call that [is due](Record::is_due).
    pub(super) fn lapse(&mut self, now: Timestamp) {
        if self.state == State::Sending {
            let why = "the gate was interrupted while it was sending the call";
            let silence = Outcome::no_reply(self.effect, why);
            self.enter(silence.ending.state, silence.ending.error, now);
        } else {
            let why = if self.is_handed_over {
                "the node that has its sandbox did not take it"
            } else {
                "the approval's time ran out"
            };
            self.enter(State::Expired, Some(error(Code::Expired, why)), now);
        }
    }

    /// Takes an unfinished call from a backup as possibly sent since, and says whether it was one.
    pub(super) fn put_in_doubt(&mut self, now: Timestamp) -> bool {
        if self.state.is_final() || self.state == State::Unknown {
            return false;
        }
        let why = "it was unfinished in the backup that was restored, and may have been sent since";
        let silence = Outcome::no_reply(self.effect, why);
        (self.delivery, self.fence, self.due) = (silence.ending.delivery, None, None);
        self.enter(silence.ending.state, silence.ending.error, now);
        true
    }

    fn enter(&mut self, state: State, error: Option<Error>, now: Timestamp) {
        match (&mut self.doubt, state) {
            // Its claimer has reported late, and may have been writing until now.
            (Some(doubt), State::Unknown) => *doubt = Doubt::new(doubt.lease_end.max(now), now),
            (Some(doubt), _) => doubt.next_lookup = None,
            (None, State::Unknown) => self.doubt = Some(Doubt::new(self.due.unwrap_or(now), now)),
            (None, _) => {}
        }
        self.notice = (state == State::Unknown).then(|| Notice::new(now));
        // A late report that agrees with a lookup is no news.
        if state != self.state {
            let was_awaited = self.hold.is_some() || self.doubt.is_some();
            let is_held_in_doubt = state == State::Unknown && self.hold.is_some();
            self.is_unheard = (state.is_final() && was_awaited) || is_held_in_doubt;
        }
        (self.state, self.error, self.since, self.due) = (state, error, now, None);
    }

    /// This call, changed so that it waits for a person.
    pub(super) fn held(self, hold: Hold) -> Self {
        // A plan is one decision, so its first step speaks for it.
        let speaks = self.step.as_ref().is_none_or(|step| step.place.step == 1);
        let notice = speaks.then(|| Notice::new(self.since));
        Self { state: State::Pending, due: Some(hold.expires_at), hold: Some(hold), notice, ..self }
    }
}

/// What was done, by whom and why.
pub(super) fn explained(what: &str, by: &Actor, reason: Option<&str>) -> String {
    match reason {
        Some(reason) => format!("{what} by {}: {reason}", by.name()),
        None => format!("{what} by {}", by.name()),
    }
}
