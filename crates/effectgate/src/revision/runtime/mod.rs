//! Where a hosted agent runs, and under which terms.

mod command;
pub(super) mod hosts;

use std::time::Duration;

use effectgate_egress::AgentHost;

pub(crate) use self::command::Program;

/// An agent's `runtime`, with its binding resolved.
pub(crate) struct Runtime {
    /// As `name@version`.
    pub(crate) version: String,
    pub(crate) checkpoint: Option<CheckpointPolicy>,
    pub(crate) deadline: Duration,
    pub(crate) max_calls: u64,
    pub(crate) max_writes: Option<u64>,
    /// For how long the agent's host may be out of reach.
    pub(crate) patience: Duration,
    pub(crate) place: Place,
}

pub(crate) struct CheckpointPolicy {
    pub(crate) schema: String,
    /// With zero, there is only the final checkpoint.
    pub(crate) interval: Duration,
}

pub(crate) enum Place {
    Endpoint(AgentHost),
    Command(Program),
}

#[cfg(test)]
mod tests;
