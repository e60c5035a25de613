//! Schedules. A firing and its run are one commit, under the agent's lock, so each happens once.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::time::after;
use super::{
    Actor, AttemptToken, AuditAction, AuditEntry, Command, DedupeKey, Need, NewRun, Owner, Rows,
    RunRef, Sealed, TASK,
};
use crate::digest::Digest;
use crate::error::{Code, Error, error, try_later, with_hint};
use crate::run::{MomentKind, RunId};
use crate::schedule::{ScheduleId, ScheduleState, no_such_schedule};
use crate::timing::Timing;
use crate::tool::{Effect, Level};

/// The most schedules of one agent that have not ended.
const MAX_SCHEDULES: usize = 256;

/// How long ago a single time may be when it is asked for. "Now" takes a while to arrive.
const GRACE: Duration = Duration::from_secs(60);

/// All that is stored about a schedule, but for its sealed task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleRecord {
    /// The schedule's id.
    pub id: ScheduleId,
    /// As whom the work is done.
    pub owner: Owner,
    /// What is done, and when.
    pub terms: ScheduleTerms,
    /// Rises with every change of the schedule's terms.
    pub version: u64,
    /// What a retry finds the schedule by, if it has a key or was made in a run, and what that retry must ask for.
    pub key: Option<(Digest, Digest)>,
    /// The attempt that last asked for the schedule, if it was made in a run.
    attempt: Option<u32>,
    /// Where the schedule stands.
    pub state: ScheduleState,
    /// When the schedule fires next.
    pub next_at: Option<Timestamp>,
    /// The run of the schedule's latest firing.
    pub last_run: Option<RunId>,
    /// How often the schedule has fired.
    pub fired: u64,
    /// How many firings were skipped because the previous run had not ended.
    pub skipped: u64,
    /// Who made the schedule.
    pub created_by: String,
    /// The schedule's own agent made it. An agent sees only such schedules.
    pub is_the_agents: bool,
    /// When the schedule was made.
    pub created_at: Timestamp,
}

/// What a schedule does, and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleTerms {
    /// A label, for people.
    pub name: Option<String>,
    /// When the schedule fires.
    pub timing: Timing,
    /// The tool, if the schedule makes a single call.
    pub tool: Option<String>,
    /// The highest level that the work may use.
    pub ceiling: Level,
    /// Covers the schedule's other terms, and its task.
    pub fingerprint: Digest,
}

/// Who asks something of a schedule.
#[derive(Clone, Debug)]
pub struct Requester {
    /// Who asks.
    pub by: Actor,
    /// The requester's attempt, if the requester is a hosted agent.
    pub attempt_token: Option<AttemptToken>,
}

impl Requester {
    fn needs(&self, also: Need) -> Vec<Need> {
        self.attempt_token.iter().map(|token| Need::Run(token.run)).chain([also]).collect()
    }

    fn check(&self, rows: &Rows, now: Timestamp) -> Result<Option<RunRef>, Error> {
        self.attempt_token.as_ref().map(|token| token.check(Effect::Read, rows, now)).transpose()
    }

    fn sees(&self, it: &ScheduleRecord) -> bool {
        self.by.sees_agent(&it.owner.tenant, &it.owner.agent)
            && (it.is_the_agents || !self.by.is_agent())
    }

    fn save(&self, schedule: &ScheduleRecord, done: &str, rows: &mut Rows, now: Timestamp) {
        let about = format_args!("{} was {done}", schedule.id);
        let action = AuditAction::ScheduleChanged;
        rows.log(AuditEntry::of_agent(action, &schedule.owner, self.by.name(), about, now));
        rows.tables.schedules.put(schedule.id, schedule.clone());
    }
}

/// Stores a schedule, unless it is a retry. It replies with the schedule, and whether it was.
#[derive(Clone, Debug)]
pub struct CreateSchedule {
    /// The id that the schedule will have.
    pub id: ScheduleId,
    /// As whom the work is done.
    pub owner: Owner,
    /// What is done, and when.
    pub terms: ScheduleTerms,
    /// The schedule's goal and input, or its arguments.
    pub task: Sealed,
    /// A program's idempotency key.
    pub key: Option<String>,
    /// Who asks.
    pub from: Requester,
}

impl CreateSchedule {
    /// A resumed attempt must find what an earlier one has made, even if that has fired by now.
    fn name(&self) -> DedupeKey {
        let run = self.from.attempt_token.as_ref().map(|token| token.run);
        let name = match &self.key {
            Some(key) => json!([key, self.from.by.is_agent()]),
            None => json!({"run": run, "terms": self.terms.fingerprint}),
        };
        let Owner { tenant, agent, .. } = &self.owner;
        DedupeKey::new(tenant, agent, "schedule", name.to_string().as_bytes())
    }
}

impl Command for CreateSchedule {
    type Reply = Result<(ScheduleRecord, bool), Error>;

    fn needs(&self) -> Vec<Need> {
        self.from.needs(Need::Schedules(self.name()))
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let run_ref = self.from.check(rows, now)?;
        let (name, fingerprint) = (self.name().name, self.terms.fingerprint);
        let attempt = self.from.attempt_token.as_ref().and_then(AttemptToken::attempt);
        let is_named = |it: &&ScheduleRecord| it.key.is_some_and(|(its, _)| its == name);
        let named = rows.schedules(&self.owner).find(is_named).cloned();
        if let Some(mut named) = named {
            if named.key != Some((name, fingerprint)) {
                let message = "this key was used before, for another schedule";
                return Err(error(Code::IdempotencyConflict, message));
            }
            // Within one attempt, asking again for what it has changed or cancelled is no retry.
            let is_retry = self.key.is_some()
                || named.attempt != attempt
                || named.terms.fingerprint == fingerprint
                    && named.state != ScheduleState::Cancelled;
            (named.key, named.attempt) = (named.key.filter(|_| is_retry), attempt);
            rows.tables.schedules.put(named.id, named.clone());
            if is_retry {
                return Ok((named, true));
            }
        }
        let open = || rows.schedules(&self.owner).filter(|it| !it.state.is_final());
        let is_identical =
            |it: &&ScheduleRecord| it.terms.fingerprint == fingerprint && self.from.sees(it);
        if let Some(earlier) = open().find(is_identical).filter(|_| self.key.is_none()) {
            return Ok((earlier.clone(), true));
        }
        if open().count() >= MAX_SCHEDULES {
            let message = format!("an agent has at most {MAX_SCHEDULES} schedules");
            return Err(with_hint(Code::TooLarge, message, "Cancel one first."));
        }
        let schedule = ScheduleRecord {
            id: self.id,
            owner: self.owner.clone(),
            terms: self.terms.clone(),
            version: 0,
            key: (self.key.is_some() || self.from.attempt_token.is_some())
                .then_some((name, fingerprint)),
            attempt,
            state: ScheduleState::Active,
            next_at: Some(first_firing(&self.terms.timing, now)?),
            last_run: None,
            fired: 0,
            skipped: 0,
            created_by: self.from.by.name().to_owned(),
            is_the_agents: self.from.by.is_agent(),
            created_at: now,
        };
        if let Some(run_ref) = run_ref {
            run_ref.afford(1, 1, rows, now)?;
            rows.change_run(run_ref.id, |run| {
                (run.used.calls, run.used.writes) = (run.used.calls + 1, run.used.writes + 1)
            });
            rows.log_moment(run_ref.id, MomentKind::Scheduled, now, |it| {
                it.name = Some(self.id.to_string())
            });
        }
        rows.store_artifact(self.id, &self.owner, TASK, &self.task);
        self.from.save(&schedule, "created", rows, now);
        Ok((schedule, false))
    }
}

fn first_firing(timing: &Timing, now: Timestamp) -> Result<Timestamp, Error> {
    let Some(first) = timing.first(now) else {
        let message = "no day has this pattern, so it would never fire";
        let hint = "Check its day and month: the fields are minute, hour, day, month and weekday.";
        return Err(with_hint(Code::BadRequest, message, hint));
    };
    if now > after(first, GRACE) {
        let message = format!("{first} has passed; it is {now:.0}");
        let hint = "Give a time that is still to come. One with no offset is read in `timezone`.";
        return Err(with_hint(Code::BadRequest, message, hint));
    }
    Ok(first)
}

/// Reads a schedule, or changes it.
#[derive(Clone, Debug)]
pub struct ChangeSchedule {
    /// The schedule.
    pub id: ScheduleId,
    /// The change. With none, the schedule is only read.
    pub change: Option<ScheduleChange>,
    /// Who asks.
    pub from: Requester,
}

/// What can be done to a schedule.
#[derive(Clone, Debug)]
pub enum ScheduleChange {
    /// The schedule gets other terms.
    Update {
        /// The version that they were made from.
        version: u64,
        /// The terms.
        terms: ScheduleTerms,
        /// The schedule's goal and input, or its arguments.
        task: Sealed,
    },
    /// The schedule stops firing.
    Pause,
    /// The schedule fires again.
    Resume,
    /// The schedule ends.
    Cancel,
}

impl Command for ChangeSchedule {
    type Reply = Result<ScheduleRecord, Error>;

    fn needs(&self) -> Vec<Need> {
        self.from.needs(Need::Schedule(self.id))
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        use ScheduleChange::*;
        use ScheduleState::*;
        self.from.check(rows, now)?;
        let found = rows.tables.schedules.get(&self.id).cloned();
        let mut it = found.filter(|it| self.from.sees(it)).ok_or_else(no_such_schedule)?;
        let done = match (&self.change, it.state) {
            (None, _)
            | (Some(Pause), Paused)
            | (Some(Resume), Active)
            | (Some(Cancel), Cancelled) => return Ok(it),
            _ if let Err(ended) = it.require_open() => return Err(ended),
            (Some(Update { version, .. }), _) if *version != it.version => {
                let message = "the schedule was being changed just now";
                return Err(try_later(Code::Unavailable, message, 1));
            }
            (Some(Update { terms, task, .. }), state) => {
                if terms.timing != it.terms.timing {
                    it.next_at =
                        Some(first_firing(&terms.timing, now)?).filter(|_| state == Active);
                }
                (it.terms, it.version) = (terms.clone(), it.version + 1);
                rows.store_artifact(it.id, &it.owner, TASK, task);
                let is_live = |id: &RunId| rows.run(*id).is_some_and(|run| run.is_live(now));
                if let Some(run) = it.last_run.filter(is_live) {
                    rows.change_run(run, |run| {
                        run.terms.ceiling = run.terms.ceiling.min(Some(terms.ceiling))
                    });
                }
                "updated"
            }
            (Some(Pause), _) => {
                (it.state, it.next_at) = (Paused, None);
                "paused"
            }
            (Some(Resume), _) => {
                it.await_firing(it.terms.timing.first(now));
                "resumed"
            }
            (Some(Cancel), _) => {
                (it.state, it.next_at) = (Cancelled, None);
                rows.tables.emptied.push(it.id.to_string());
                "cancelled"
            }
        };
        self.from.save(&it, done, rows, now);
        Ok(it)
    }
}

/// Starts a schedule's run, if it is due. All the firings that it has missed are this one.
#[derive(Clone, Debug)]
pub struct Fire {
    /// The schedule.
    pub id: ScheduleId,
    /// The version that the run was made from.
    pub version: u64,
    /// The run.
    pub run: NewRun,
}

impl Command for Fire {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Schedule(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        let found = rows.tables.schedules.get(&self.id).cloned();
        let Some(mut it) = found.filter(|it| it.version == self.version) else { return };
        let Some(due) = it.next_at.filter(|due| *due <= now) else { return };
        if it.last_run.and_then(|id| rows.run(id)).is_some_and(|run| !run.state.is_final()) {
            it.skipped += 1;
        } else {
            it.last_run = Some(self.run.queue(&it.id.to_string(), rows, now).id);
            it.fired += 1;
        }
        it.await_firing(it.terms.timing.next(due, now));
        if it.state.is_final() {
            rows.tables.emptied.push(it.id.to_string());
        }
        rows.tables.schedules.put(it.id, it);
    }
}

impl ScheduleRecord {
    /// Refuses a change to a schedule that has ended.
    pub fn require_open(&self) -> Result<(), Error> {
        if self.state.is_final() {
            let message = format!("the schedule is {}", self.state);
            let hint = "Create a new one.";
            return Err(with_hint(Code::AlreadyDecided, message, hint));
        }
        Ok(())
    }

    fn await_firing(&mut self, next: Option<Timestamp>) {
        self.state = if next.is_some() { ScheduleState::Active } else { ScheduleState::Finished };
        self.next_at = next;
    }
}
