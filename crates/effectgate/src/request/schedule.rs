//! What callers ask about schedules.

use effectgate_core::schedule::{Schedule, ScheduleState};
use effectgate_core::tool::Level;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A new schedule, or the fields of one that are to change. Start from the default.
///
/// A new one needs one of `at`, `every` and `cron`, and one of `goal` and `tool`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ScheduleRequest {
    /// As whom the work is done. An agent may leave it out.
    pub agent: Option<String>,
    /// A label, for people.
    pub name: Option<String>,
    /// The one time at which it fires, as in `2027-01-04T09:00:00Z`.
    pub at: Option<String>,
    /// An interval, as in `15m`.
    pub every: Option<String>,
    /// A pattern of five fields, as in `0 3 * * *`.
    pub cron: Option<String>,
    /// An IANA name, for `cron` and for an `at` with no offset. `UTC` by default.
    pub timezone: Option<String>,
    /// The goal of the run to start.
    pub goal: Option<String>,
    /// That run's input.
    pub input: Option<Value>,
    /// The tool of the single call to make.
    pub tool: Option<String>,
    /// That call's arguments.
    pub arguments: Option<Value>,
    /// The highest level that the work may use. `safe` by default.
    pub ceiling: Option<Level>,
    /// The same key and request always give the same schedule.
    pub idempotency_key: Option<String>,
}

/// Which schedules to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ScheduleFilter {
    /// In this state.
    pub state: Option<ScheduleState>,
    /// Of this agent.
    pub agent: Option<String>,
    /// The `next_cursor` of the page before.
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
    /// Present if there are more.
    pub next_cursor: Option<String>,
}
