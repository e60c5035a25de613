//! What callers ask about schedules.

use effectgate_core::schedule::{Schedule, ScheduleState};
use effectgate_core::tool::Level;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A new schedule, or the fields of a schedule that are to change.
///
/// A new schedule needs one of `at`, `every` and `cron`, and one of `goal` and `tool`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ScheduleRequest {
    /// The agent that does the work. An agent may leave it out for itself.
    pub agent: Option<String>,
    /// A label, for people.
    pub name: Option<String>,
    /// The one time at which the schedule fires, as in `2027-01-04T09:00:00Z`.
    pub at: Option<String>,
    /// An interval, as in `15m`.
    pub every: Option<String>,
    /// A pattern of five fields, as in `0 3 * * *`.
    pub cron: Option<String>,
    /// An IANA name, for `cron` and for an `at` with no offset. `UTC` by default.
    pub timezone: Option<String>,
    /// The goal of the run to start.
    pub goal: Option<String>,
    /// The run's input.
    pub input: Option<Value>,
    /// The tool of the single call to make.
    pub tool: Option<String>,
    /// The call's arguments.
    pub arguments: Option<Value>,
    /// The highest level that the work may use. `safe` by default.
    pub ceiling: Option<Level>,
    /// Makes retries safe: the same key and request always give the same schedule.
    pub idempotency_key: Option<String>,
}

/// Which schedules to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ScheduleFilter {
    /// Only schedules in this state.
    pub state: Option<ScheduleState>,
    /// Only this agent's schedules.
    pub agent: Option<String>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    /// The most schedules on the page: 100 by default, and 1,000 at most.
    pub limit: Option<usize>,
}

/// Some schedules, the newest first, without their goals, inputs and arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SchedulePage {
    /// The schedules.
    pub schedules: Vec<Schedule>,
    /// The cursor of the next page, or null on the last page.
    pub next_cursor: Option<String>,
}
