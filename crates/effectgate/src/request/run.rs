//! What callers ask about runs.

use std::time::Duration;

use effectgate_core::run::{Moment, Run, RunBudget, RunState};
use effectgate_core::schedule::ScheduleId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A task for a hosted agent. Start from [`RunRequest::new`], and set whatever else applies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunRequest {
    /// The agent, which must have a `runtime`.
    pub agent: String,
    /// What the agent is to do, in up to 16 KiB.
    pub goal: String,
    /// The input that the agent gets with its goal, in up to 1 MiB.
    pub input: Value,
    /// Makes retries safe: the same key, agent, goal and input always give the same run.
    pub idempotency_key: Option<String>,
    /// How long the run may take, in place of the agent's `deadline`.
    pub deadline: Option<Duration>,
    /// What the run may use, in place of the agent's `budget`.
    pub budget: RunBudget,
    /// How long to wait for the run to end, up to ten minutes.
    pub wait: Duration,
}

impl RunRequest {
    /// A run with no key, whose input is `{}`.
    pub fn new(agent: impl Into<String>, goal: impl Into<String>) -> Self {
        Self {
            agent: agent.into(),
            goal: goal.into(),
            input: json!({}),
            idempotency_key: None,
            deadline: None,
            budget: RunBudget::default(),
            wait: Duration::ZERO,
        }
    }
}

/// Which runs to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RunFilter {
    /// Only runs in this state.
    pub state: Option<RunState>,
    /// Only this agent's runs.
    pub agent: Option<String>,
    /// Only runs that this schedule has started.
    pub schedule: Option<ScheduleId>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    /// The most runs on the page: 100 by default, and 1,000 at most.
    pub limit: Option<usize>,
}

/// Some runs, the newest first, without their goals, inputs and outputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<Run>,
    /// The cursor of the next page, or null on the last page.
    pub next_cursor: Option<String>,
}

/// A part of what has happened in a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Timeline {
    /// The moments, in order.
    pub moments: Vec<Moment>,
    /// The run's state.
    pub state: RunState,
    /// There are later moments already.
    pub has_more: bool,
}
