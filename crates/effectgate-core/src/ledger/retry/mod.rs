//! Telling a retry from a new intent.
//!
//! Models send no idempotency keys, so without one this is a heuristic. It is built never to repeat
//! a write in silence, and never to drop one in silence.

mod in_run;

use std::time::Duration;

use jiff::Timestamp;

use super::Command;
use super::batch::Need;
use super::mark::Mark;
use super::record::Record;
use super::rows::Rows;
use super::run::{Pass, Tie};
use super::time::after;
use crate::call::{CallId, Delivery, State};
use crate::digest::Digest;
use crate::error::{Code, Error, error, no_such_call, with_hint};
use crate::plan::{PlanId, Runner};
use crate::run::RunId;
use crate::tool::{Dedupe, Effect};

/// For how long a success or a rejection answers an identical request.
pub(super) const WINDOW: Duration = Duration::from_secs(10 * 60);

/// The same for a success that was held first: its agent may come back much later.
pub(super) const HELD_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// All that says whether a request has been made before.
#[derive(Clone, Debug)]
pub struct Intent {
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// Covers the agent, the tool and the arguments.
    pub fingerprint: Digest,
    /// Whether the tool may change anything.
    pub effect: Effect,
    /// The tool's setting.
    pub dedupe: Dedupe,
    /// A program's idempotency key.
    pub key: Option<String>,
    /// The call that is to be repeated on purpose.
    pub repeat_of: Option<CallId>,
    /// The call that the agent takes this one to be.
    pub approval_id: Option<CallId>,
    /// The plan that it must be a step of.
    pub plan: Option<PlanId>,
    /// The attempt that makes it.
    pub pass: Option<Pass>,
}

/// What a request turned out to be.
#[derive(Clone, Debug, PartialEq)]
pub enum Recognition {
    /// A retry of this call.
    Known(Box<Record>),
    /// A new intent.
    New {
        /// The doubtful or rejected call that it would repeat, if any. Only a person may allow that.
        despite: Option<CallId>,
        /// The upstream key that it must use, if it makes up for a call that is only presumed absent.
        key: Option<CallId>,
    },
}

/// Finds the call that a request is a retry of.
#[derive(Clone, Debug)]
pub struct Recognise(pub Intent);

impl Command for Recognise {
    type Reply = Result<Recognition, Error>;

    fn needs(&self) -> Vec<Need> {
        self.0.needs()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.recognise(rows, now)
    }
}

/// Finds the pending or rejected call that would answer a request for being identical, and leaves no mark.
#[derive(Clone, Debug)]
pub struct FindForerunner(pub Intent);

impl Command for FindForerunner {
    type Reply = Option<Record>;

    fn needs(&self) -> Vec<Need> {
        self.0.needs()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self(intent) = self;
        let names_its_call = intent.approval_id.or(intent.repeat_of).is_some()
            || intent.plan.is_some()
            || !matches!(intent.by_key(rows, now), Ok(None));
        let joined = intent.twins(rows, now).into_iter().find(|_| intent.key.is_none());
        joined.or_else(|| intent.obstacle(rows, now)).filter(|call| {
            !names_its_call
                && call.step.is_none()
                && matches!(call.state, State::Pending | State::Rejected)
        })
    }
}

impl Intent {
    pub(super) fn needs(&self) -> Vec<Need> {
        let marks =
            [State::Succeeded, State::Rejected, State::Failed].map(|state| self.last(state));
        let marks = marks
            .into_iter()
            .chain([Mark::latest_write(&self.tenant, &self.agent)])
            .chain(self.key_mark())
            .chain(self.repeat_mark())
            .chain(self.open_mark())
            .map(Need::Mark);
        let calls = self.repeat_of.into_iter().chain(self.approval_id).map(Need::Call);
        let of_run = self.pass.iter().flat_map(|pass| pass.needs(self.fingerprint));
        marks.chain(calls).chain(of_run).chain([Need::Twins(self.fingerprint)]).collect()
    }

    /// Refuses an attempt that may not make the request, and gives what ties a new call to its run.
    pub(super) fn tie(&self, rows: &Rows, now: Timestamp) -> Result<Option<Tie>, Error> {
        self.pass.as_ref().map(|pass| pass.check(self.effect, rows, now)).transpose()
    }

    pub(super) fn run(&self) -> Option<RunId> {
        self.pass.as_ref().map(|pass| pass.run)
    }

    pub(super) fn recognise(&self, rows: &mut Rows, now: Timestamp) -> Result<Recognition, Error> {
        let tie = self.tie(rows, now)?;
        let known = |call| Recognition::Known(Box::new(call));
        let mut recognition = match (self.by_key(rows, now)?, self.approval_id, self.repeat_of) {
            (Some(call), ..) => known(call),
            (None, Some(id), _) => self.by_approval(id, rows, now)?,
            (None, None, Some(id)) if self.plan.is_none() => self.as_repeat(id, rows, now)?,
            (None, None, _) if let Some(call) = self.as_owed(tie, rows, now)? => known(call),
            (None, None, _) => match self.as_step(rows, now)? {
                Some(step) => known(step),
                None => self.by_fingerprint(rows, now)?,
            },
        };
        if let Recognition::Known(call) = &mut recognition
            && is_the_agents_to_make(call)
            && call.awaits_turn()
        {
            if call.run_id() != self.run() {
                let message = format!(
                    "a plan of another task is going to make the same call, as {}",
                    call.id
                );
                return Err(Error {
                    call_id: Some(call.id),
                    ..error(Code::PossibleDuplicate, message)
                });
            }
            call.take_turn(now)?;
            rows.put(Record::clone(call));
            self.remember(call, rows);
        }
        if let (Recognition::Known(call), Some(tie)) = (&mut recognition, tie) {
            self.adopt(call, tie, rows, now)?;
        }
        // A key that was answered with a call must keep giving that call, whatever becomes of it.
        if let (Recognition::Known(call), Some(key)) = (&recognition, self.key_mark()) {
            rows.set_mark(key, Some(call.id));
        }
        Ok(recognition)
    }

    /// Leaves the marks by which retries will find a new call.
    pub(super) fn remember(&self, call: &Record, rows: &mut Rows) {
        for mark in [self.key_mark(), self.repeat_mark(), self.open_mark()].into_iter().flatten() {
            rows.set_mark(mark, Some(call.id));
        }
        if call.effect == Effect::Write && !call.state.is_final() {
            rows.set_latest_write(call, self.run(), Some(call.id));
        }
    }

    /// What a person should know before approving this as a step of a plan: that an identical write has
    /// lately succeeded, or been rejected. One that has not ended is in the way.
    pub(super) fn precedent(
        &self,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<Option<CallId>, Error> {
        if let Some(Record { id, state, .. }) =
            self.twins(rows, now).into_iter().find(|call| call.effect == Effect::Write)
        {
            let hint = "Nothing was sent. Wait for that call or cancel it, or leave this step out.";
            let refusal = with_hint(
                Code::PossibleDuplicate,
                format!("the same write is {state} as {id}"),
                hint,
            );
            return Err(Error { call_id: Some(id), ..refusal });
        }
        let success = self.last_success(rows, now).filter(|call| self.is_recent(call, rows, now));
        let absent = rows
            .marked(&self.last(State::Failed), now)
            .filter(|call| now < after(call.since, HELD_WINDOW));
        Ok(success.or_else(|| self.obstacle(rows, now)).or(absent).map(|call| call.id))
    }

    /// The earliest step that this request can be. Under a new key, that is one which nobody has asked for.
    fn as_step(&self, rows: &mut Rows, now: Timestamp) -> Result<Option<Record>, Error> {
        let is_in_plan =
            |call: &Record| call.step.as_ref().is_some_and(|step| self.plan == Some(step.place.id));
        let twins = match self.plan {
            Some(_) => rows.twins(self.fingerprint, now).into_iter().filter(is_in_plan).collect(),
            None => {
                self.twins(rows, now).into_iter().filter(is_the_agents_to_make).collect::<Vec<_>>()
            }
        };
        let free = twins.into_iter().filter(|call| self.key.is_none() || call.awaits_turn());
        let earliest = free.min_by_key(|call| call.step.as_ref().map(|step| step.place.step));
        if earliest.is_some() || self.plan.is_none() {
            return Ok(earliest);
        }
        let retried =
            self.last_success(rows, now).filter(|call| self.key.is_none() && is_in_plan(call));
        retried.map(Some).ok_or_else(|| {
            let hint = "Nothing was sent. Make the plan's next call exactly, or leave `plan` out.";
            with_hint(
                Code::InvalidApproval,
                "`plan` names no plan of yours that has this call still to make",
                hint,
            )
        })
    }

    fn by_key(&self, rows: &mut Rows, now: Timestamp) -> Result<Option<Record>, Error> {
        match self.key_mark().and_then(|key| rows.marked(&key, now)) {
            Some(call) if call.fingerprint != self.fingerprint => Err(error(
                Code::IdempotencyConflict,
                "this key was used before, with another tool or other arguments",
            )),
            Some(call) if (call.state, call.delivery) == (State::Failed, Delivery::NotSent) => {
                Ok(None)
            }
            call => Ok(call),
        }
    }

    fn by_approval(
        &self,
        id: CallId,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<Recognition, Error> {
        let call = rows.call(id, now).filter(|call| call.fingerprint == self.fingerprint);
        call.map(|call| Recognition::Known(Box::new(call))).ok_or_else(|| {
            let hint = "Nothing was sent. Repeat the held call's tool and arguments exactly, or leave `approval_id` out.";
            with_hint(Code::InvalidApproval, "`approval_id` names no call of yours with this tool and these arguments", hint)
        })
    }

    fn as_repeat(&self, id: CallId, rows: &mut Rows, now: Timestamp) -> Result<Recognition, Error> {
        let original =
            rows.call(id, now).filter(|call| self.owns(call)).ok_or_else(no_such_call)?;
        if original.fingerprint != self.fingerprint {
            let hint = "Repeat that call's tool and arguments exactly, or leave `repeat_of` out.";
            return Err(with_hint(
                Code::BadRequest,
                "`repeat_of` names a call with another tool or other arguments",
                hint,
            ));
        }
        if let Some(repeat) = self.repeat_mark().and_then(|mark| rows.marked(&mark, now))
            && (!had_no_effect(&repeat) || stands_in_the_way(&repeat, now))
        {
            return Ok(Recognition::Known(Box::new(repeat)));
        }
        let despite = match self.obstacle(rows, now) {
            Some(obstacle) => Some(obstacle.id),
            None => (!original.state.is_final() || original.state == State::Rejected).then_some(id),
        };
        Ok(self.as_new(despite, rows, now))
    }

    /// A new key is a new intent, which only an obstacle stops, or a plan that is going to make the same write.
    fn by_fingerprint(&self, rows: &mut Rows, now: Timestamp) -> Result<Recognition, Error> {
        let twins = self.twins(rows, now);
        if self.key.is_some()
            && let Some(Record { id, .. }) = twins.iter().find(|call| is_the_gates_to_make(call))
        {
            let message = format!("a plan is going to make the same write, as {id}");
            return Err(Error { call_id: Some(*id), ..error(Code::PossibleDuplicate, message) });
        }
        let under_way =
            twins.into_iter().find(|call| self.key.is_none() && call.state != State::Unknown);
        if let Some(call) = under_way.or_else(|| self.obstacle(rows, now)) {
            return Ok(Recognition::Known(Box::new(call)));
        }
        match self
            .last_success(rows, now)
            .filter(|call| self.key.is_none() && self.is_recent(call, rows, now))
        {
            None => Ok(self.as_new(None, rows, now)),
            Some(call)
                if rows.latest_write(&self.tenant, &self.agent, self.run()) == Some(call.id) =>
            {
                Ok(Recognition::Known(Box::new(call)))
            }
            Some(Record { id, .. }) => {
                let message =
                    format!("the same write succeeded as {id}, and other writes have followed it");
                Err(Error { call_id: Some(id), ..error(Code::PossibleDuplicate, message) })
            }
        }
    }

    /// Absence is an inference. So the call that follows one asks a person, and goes out under the same
    /// key, by which a service that honours keys can still tell.
    fn as_new(&self, despite: Option<CallId>, rows: &mut Rows, now: Timestamp) -> Recognition {
        let success = self.last_success(rows, now);
        let absent = rows.marked(&self.last(State::Failed), now).filter(|call| {
            call.is_presumed_absent()
                && now < after(call.since, HELD_WINDOW)
                && success.is_none_or(|success| success.created_at < call.since)
        });
        // Two calls under one stamp would each be taken for the other.
        let twins = self.twins(rows, now);
        let key = absent
            .as_ref()
            .map(|call| call.key)
            .filter(|key| twins.iter().all(|twin| twin.key != *key));
        Recognition::New { despite: despite.or(absent.map(|call| call.id)), key }
    }

    /// An identical call that is unknown, or was just rejected.
    ///
    /// A repeat of it takes over only by succeeding. Otherwise an agent could clear the way by asking
    /// for a repeat and cancelling it.
    fn obstacle(&self, rows: &mut Rows, now: Timestamp) -> Option<Record> {
        let success = self.last_success(rows, now);
        let mut candidates =
            self.twins(rows, now).into_iter().chain(rows.marked(&self.last(State::Rejected), now));
        let is_superseded =
            |call: &Record| success.as_ref().is_some_and(|success| success.created_at > call.since);
        candidates.find(|call| stands_in_the_way(call, now) && !is_superseded(call))
    }

    fn twins(&self, rows: &mut Rows, now: Timestamp) -> Vec<Record> {
        // A read that is planned for later does not keep anyone from reading now.
        let is_later_read = |call: &Record| {
            call.effect == Effect::Read && call.step.as_ref().is_some_and(|step| !step.has_turn)
        };
        let twins = rows.twins(self.fingerprint, now).into_iter();
        twins.filter(|call| self.owns(call) && !is_later_read(call)).collect()
    }

    fn owns(&self, call: &Record) -> bool {
        call.tenant == self.tenant && call.agent == self.agent
    }

    fn last_success(&self, rows: &mut Rows, now: Timestamp) -> Option<Record> {
        // A late report can have overturned the verdict that set the mark.
        rows.marked(&self.last(State::Succeeded), now).filter(|call| call.state == State::Succeeded)
    }

    fn is_recent(&self, success: &Record, rows: &Rows, now: Timestamp) -> bool {
        // No time passes for an agent between its attempts.
        let resumed =
            self.run().and_then(|id| rows.run(id)).map_or(Timestamp::MIN, |run| run.resumed_at());
        self.dedupe == Dedupe::Window && now < after(success.since.max(resumed), window_of(success))
    }

    fn last(&self, state: State) -> Mark {
        Mark::last_ended(&self.tenant, &self.agent, self.run(), state, self.fingerprint)
    }

    /// The last call with its fingerprint that its run has asked for.
    fn open_mark(&self) -> Option<Mark> {
        self.pass.as_ref().map(|_| self.last(State::Pending))
    }

    fn key_mark(&self) -> Option<Mark> {
        self.key.as_ref().map(|key| self.mark("key", key.as_bytes()))
    }

    fn repeat_mark(&self) -> Option<Mark> {
        self.repeat_of.map(|id| self.mark("repeat", id.to_string().as_bytes()))
    }

    fn mark(&self, kind: &str, value: &[u8]) -> Mark {
        Mark::new(&self.tenant, &self.agent, kind, value)
    }
}

fn window_of(success: &Record) -> Duration {
    if success.hold.is_some() { HELD_WINDOW } else { WINDOW }
}

fn is_the_agents_to_make(call: &Record) -> bool {
    call.step.as_ref().is_some_and(|step| step.run == Runner::Agent)
}

fn is_the_gates_to_make(call: &Record) -> bool {
    let is_unsent = matches!(call.state, State::Pending | State::Ready);
    is_unsent
        && call.effect == Effect::Write
        && call.step.as_ref().is_some_and(|step| step.run == Runner::Gate)
}

fn stands_in_the_way(call: &Record, now: Timestamp) -> bool {
    call.state == State::Unknown
        || (call.state == State::Rejected && now < after(call.since, WINDOW))
}

fn had_no_effect(call: &Record) -> bool {
    call.state.is_final() && call.state != State::Succeeded
}
