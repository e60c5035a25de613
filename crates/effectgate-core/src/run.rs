//! A run, as every interface shows it: one task of a hosted agent.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::call::{CallId, State};
use crate::error::{Code, Error, error};
use crate::id::identifier;
use crate::ledger::RunRecord;
use crate::schedule::ScheduleId;
use crate::timing::Rfc3339;
use crate::tool::{Level, display_as_serialized};

/// One task of a hosted agent, or one firing of a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Run {
    /// The run's id.
    pub id: RunId,
    /// The agent.
    pub agent: String,
    /// The agent's tenant.
    pub tenant: String,
    /// The run's state.
    pub state: RunState,
    /// The request was a retry, and this is the earlier run.
    pub replayed: bool,
    /// What the agent is to do. Lists leave it out.
    pub goal: Option<String>,
    /// The agent's input, or the arguments of `tool`. Lists leave it out.
    pub input: Value,
    /// The tool, if the run is a schedule's single call.
    pub tool: Option<String>,
    /// The schedule that started the run.
    pub schedule: Option<ScheduleId>,
    /// The highest level that the run may use, if it is unattended.
    pub ceiling: Option<Level>,
    /// When the run was asked for.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    /// When the run fails, unless it has ended.
    #[schemars(with = "Rfc3339")]
    pub deadline: Timestamp,
    /// How many attempts have begun.
    pub attempts: u32,
    /// What the run may use.
    pub budget: RunBudget,
    /// What the run has used.
    pub used: RunUsage,
    /// The calls that were still open when the agent finished, in their present states. Lists leave them out.
    #[serde(default)]
    pub left_open: Vec<OpenCall>,
    /// What is stored for the run.
    pub artifacts: Vec<Artifact>,
    /// What the agent gave when it finished. Lists leave it out.
    pub output: Value,
    /// The refusal that blocks the run's tools.
    pub refusal: Option<Error>,
    /// Why the run did not succeed.
    pub error: Option<Error>,
}

/// The run that a record stands for, without its sealed parts.
pub fn from_record(record: RunRecord) -> Run {
    let attempts = record.attempts();
    let used = record.usage();
    let left_open = record.left_open();
    let terms = record.terms;
    Run {
        id: record.id,
        agent: terms.owner.agent,
        tenant: terms.owner.tenant,
        state: record.state,
        replayed: false,
        goal: None,
        input: Value::Null,
        tool: terms.tool,
        schedule: terms.schedule,
        ceiling: terms.ceiling,
        created_at: record.created_at,
        deadline: record.deadline,
        attempts,
        budget: terms.budget,
        used,
        left_open,
        artifacts: record.artifacts,
        output: Value::Null,
        refusal: record.refusal,
        error: record.error,
    }
}

identifier! {
    /// A run's id: `run_` and 32 hexadecimal digits. Ids sort by the time of their making.
    RunId, "run", no_such_run
}

/// The answer for a run that does not exist, and word for word for one that is someone else's.
pub fn no_such_run() -> Error {
    error(Code::NotFound, "there is no such run")
}

/// Where a run stands. Later versions may add states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunState {
    /// The run's agent is still to be started, for the first time or anew.
    Queued,
    /// The run's agent is at work.
    Running,
    /// One of the run's calls or questions waits for a person, or its agent has finished and left calls open.
    Waiting,
    /// The run's agent has succeeded, and so has every call that the agent left open.
    Succeeded,
    /// The run has ended without success, and was not withdrawn.
    Failed,
    /// The run was withdrawn.
    Cancelled,
}

impl RunState {
    /// Whether the run has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

/// The limits of a run. A field that is not set comes from the agent's configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RunBudget {
    /// The most calls that the run may make.
    pub calls: Option<u64>,
    /// The most writes among those calls.
    pub writes: Option<u64>,
}

/// What a run has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunUsage {
    /// The run's calls.
    pub calls: u64,
    /// How many of the run's calls are writes that have been sent.
    pub writes: u64,
}

/// A call that was still open when its run's agent finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OpenCall {
    /// The call's id.
    pub id: CallId,
    /// The call's tool.
    pub tool: String,
    /// The call's state.
    pub state: State,
}

/// A document that is stored for a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Artifact {
    /// `result`, `checkpoint` or `log`.
    pub name: String,
    /// The checksum of the artifact's bytes, in hexadecimal.
    pub sha256: String,
    /// How many bytes the artifact has.
    pub size_bytes: usize,
    /// The media type of the artifact.
    pub media_type: String,
}

/// Describes the JSON in `bytes`.
pub fn artifact(name: &str, bytes: &[u8]) -> Artifact {
    Artifact {
        name: name.to_owned(),
        sha256: hex::encode(Sha256::digest(bytes)),
        size_bytes: bytes.len(),
        media_type: "application/json".to_owned(),
    }
}

/// One entry of a run's timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Moment {
    /// The moment's place, from 1 and without gaps.
    pub number: u64,
    /// When the moment was committed.
    #[schemars(with = "Rfc3339")]
    pub at: Timestamp,
    /// What happened.
    pub kind: MomentKind,
    /// The latest attempt by then; 0 before the first.
    pub attempt: u32,
    /// What the moment is about: a version, an event's type, a schema, a tool, a code or a state.
    pub name: Option<String>,
    /// Further details, in words.
    pub detail: Option<String>,
    /// The call that the moment is about.
    pub call: Option<CallId>,
    /// The moment's call has failed, but its tool may have done the work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub possibly_effective: bool,
    /// The checksum of an event's payload, or of a checkpoint.
    pub sha256: Option<String>,
    /// An event's payload, for as long as the gate keeps it.
    pub payload: Value,
}

/// The kinds of [`Moment`]. Later versions may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MomentKind {
    /// A node has claimed the run.
    AttemptStarted,
    /// An attempt is over, and the run may go on.
    AttemptEnded,
    /// The agent has reported something.
    Event,
    /// The agent's state was stored.
    Checkpoint,
    /// A call has taken a state, or was replayed.
    Call,
    /// The agent has made a schedule.
    Scheduled,
    /// The run's tools are blocked from here on.
    Refusal,
    /// The run has ended.
    Ended,
}

display_as_serialized!(RunState, MomentKind);
