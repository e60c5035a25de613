//! A schedule, as every interface shows it.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Code, Error, error};
use crate::id::identifier;
use crate::ledger::ScheduleRecord;
use crate::run::RunId;
use crate::timing::Rfc3339;
use crate::tool::{Level, display_as_serialized};

/// Work that is started by the clock, with nobody watching.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Schedule {
    /// The schedule's id.
    pub id: ScheduleId,
    /// A label, for people.
    pub name: Option<String>,
    /// The agent that does the work.
    pub agent: String,
    /// The agent's tenant.
    pub tenant: String,
    /// The schedule's state.
    pub state: ScheduleState,
    /// The request was taken for a retry, and this is the earlier schedule.
    pub replayed: bool,
    /// When the schedule fires, if it does so once.
    #[schemars(with = "Option<Rfc3339>")]
    pub at: Option<Timestamp>,
    /// The schedule's interval, if it has one.
    pub every: Option<String>,
    /// The schedule's pattern, if it has one.
    pub cron: Option<String>,
    /// The zone that times of day are read in.
    pub timezone: String,
    /// The goal of the run that the schedule starts. Lists leave it out.
    pub goal: Option<String>,
    /// The input of the run that the schedule starts. Lists leave it out.
    pub input: Value,
    /// The tool, if the schedule makes a single call instead.
    pub tool: Option<String>,
    /// The arguments of the call to `tool`. Lists leave them out.
    pub arguments: Value,
    /// The highest level that the work may use.
    pub ceiling: Level,
    /// When the schedule fires next.
    #[schemars(with = "Option<Rfc3339>")]
    pub next_at: Option<Timestamp>,
    /// The run of the schedule's latest firing.
    pub last_run: Option<RunId>,
    /// How often the schedule has fired.
    pub fired: u64,
    /// How many firings were skipped because the previous run had not ended.
    pub skipped: u64,
    /// Who made the schedule.
    pub created_by: String,
    /// When the schedule was made.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
}

/// The schedule that a record stands for, without its sealed task.
pub fn from_record(record: ScheduleRecord) -> Schedule {
    let (at, every, cron) = record.terms.timing.fields();
    Schedule {
        id: record.id,
        name: record.terms.name,
        agent: record.owner.agent,
        tenant: record.owner.tenant,
        state: record.state,
        replayed: false,
        at,
        every,
        cron,
        timezone: record.terms.timing.timezone,
        goal: None,
        input: Value::Null,
        tool: record.terms.tool,
        arguments: Value::Null,
        ceiling: record.terms.ceiling,
        next_at: record.next_at,
        last_run: record.last_run,
        fired: record.fired,
        skipped: record.skipped,
        created_by: record.created_by,
        created_at: record.created_at,
    }
}

identifier! {
    /// A schedule's id: `schedule_` and 32 hexadecimal digits. Ids sort by the time of their making.
    ScheduleId, "schedule", no_such_schedule
}

/// The answer for a schedule that does not exist, and word for word for one that is someone else's.
pub fn no_such_schedule() -> Error {
    error(Code::NotFound, "there is no such schedule")
}

/// Where a schedule stands. Later versions may add states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ScheduleState {
    /// The schedule fires when its time comes.
    Active,
    /// The schedule does not fire until it is resumed.
    Paused,
    /// The schedule has no firing left.
    Finished,
    /// The schedule was withdrawn.
    Cancelled,
}

impl ScheduleState {
    /// Whether the schedule has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Finished | Self::Cancelled)
    }
}

display_as_serialized!(ScheduleState);
