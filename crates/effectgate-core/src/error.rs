//! The one shape of error that every interface shows.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::CallId;
use crate::tool::display_as_serialized;

/// Why a request was refused, or why a call did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// What programs match on.
    pub code: Code,
    /// The cause, for people and models.
    pub message: String,
    /// The next step.
    pub hint: String,
    /// True only where sending the same request again is safe, and may help.
    pub retryable: bool,
    /// How many seconds to wait first.
    pub retry_after: Option<u64>,
    /// The earlier call that the error is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
}

/// The kinds of [`Error`]. Later versions may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The request is malformed.
    BadRequest,
    /// The request is over a size limit.
    TooLarge,
    /// The arguments do not fit the tool.
    InvalidArguments,
    /// The token is missing or unknown.
    Unauthenticated,
    /// The agent's JWT lacks a scope that the gate requires.
    InsufficientScope,
    /// The policy, or the caller's role, forbids the request.
    Denied,
    /// There is no such tool, for this caller.
    UnknownTool,
    /// There is no such call or route, for this caller.
    NotFound,
    /// The key was used before, for another tool or other arguments.
    IdempotencyConflict,
    /// An identical write exists, and cannot answer this request. See `call_id`.
    PossibleDuplicate,
    /// The approval is for something other than this call.
    InvalidApproval,
    /// The call is past the point where this request could change it.
    AlreadyDecided,
    /// The call is a step of a plan, and it is not that step's turn.
    OutOfTurn,
    /// A budget does not cover the call.
    BudgetExhausted,
    /// The read that the tool's `confirm` names has failed.
    NotConfirmed,
    /// Too many calls.
    RateLimited,
    /// No attempt is running under this id.
    WindowClosed,
    /// The run has been refused a tool, which blocks all others.
    RunBlocked,
    /// Unattended work holds a lower level than the call needs.
    LevelExceeded,
    /// Unattended work cannot use a tool whose level cannot be computed.
    LevelUnknown,
    /// Unattended work cannot use a tool with `always_ask`.
    AlwaysAsks,
    /// Unattended work cannot do anything that needs a person.
    NeedsInteraction,
    /// Unattended work cannot use a tool with `unattended: forbidden`.
    UnattendedForbidden,
    /// The gate cannot safely take the request now.
    Unavailable,

    /// The upstream could not be reached. Nothing was sent.
    Unreachable,
    /// The upstream's address is not one that the gate may dial. Nothing was sent.
    AddressRefused,
    /// The source's credential could not be had. Nothing was sent.
    CredentialUnavailable,
    /// The request was sent, and no reply came.
    NoReply,
    /// The upstream, or a Rust tool, answered with something other than success.
    UpstreamError,
    /// The MCP server needs more input, and has not acted yet. See the call's `followed_by`.
    InputRequired,
    /// The tool is no longer what it was pinned as. Nothing was sent.
    ToolChanged,
    /// Commands cannot be isolated on this machine. Nothing was run.
    SandboxUnavailable,
    /// The sandbox is at one of its limits. Nothing was run.
    SandboxLimit,
    /// The sandbox has gone, with its processes and unpublished files. Nothing was run.
    SandboxLost,
    /// A person said no. Nothing was sent.
    Rejected,
    /// The approval's time ran out. Nothing was sent.
    Expired,
    /// The call was withdrawn. Nothing was sent.
    Cancelled,
    /// A person, or a lookup, found that a call with an unknown outcome had no effect.
    DidNotHappen,
    /// The source replays a cassette, which has no such request. Nothing was sent.
    NotRecorded,
    /// The call had its effect, and its reply cannot be had.
    ResultMissing,
    /// From the proxy: the call waits for a person, or is under way.
    Pending,
    /// From the proxy: the call may or may not have had its effect.
    OutcomeUnknown,

    /// A run's agent has failed, or could not be started.
    AgentFailed,
    /// A run's checkpoint cannot be restored.
    IncompatibleCheckpoint,
    /// A run has lost too many attempts.
    AttemptsExhausted,
    /// A run has not ended by its deadline.
    DeadlineExceeded,
}

display_as_serialized!(Code);

impl Code {
    fn hint(self) -> &'static str {
        match self {
            Self::BadRequest => "Correct the request and send it again.",
            Self::TooLarge => "Send less.",
            Self::InvalidArguments => "Nothing was sent. Correct the arguments and call again.",
            Self::Unauthenticated => {
                "Send `Authorization: Bearer TOKEN`, with a token from the gate's configuration."
            }
            Self::InsufficientScope => "Get a token with those scopes from the identity provider.",
            Self::Denied => "Nothing was sent. Do not try another route; tell the user.",
            Self::UnknownTool => "List the tools to see which you can use.",
            Self::NotFound => "Check the id.",
            Self::IdempotencyConflict => "Use a new key for a new intent.",
            Self::PossibleDuplicate => {
                "Nothing was sent. If this was a retry, use that call's result. To do it once more on purpose, \
                 call again with `repeat_of` set to its id (`--repeat-of` on the command line, and the header \
                 `Effectgate-Repeat-Of` through the proxy)."
            }
            Self::InvalidApproval => "Read the call again, and use its own id and digest.",
            Self::AlreadyDecided => "Read the call to see how it stands.",
            Self::RateLimited | Self::Unavailable => {
                "Nothing was sent. Try again after `retry_after` seconds."
            }
            Self::Unreachable => "Nothing was sent. Try again once the service is up.",
            Self::AddressRefused => {
                "Nothing was sent. The operator can correct the source's `url`, or set `allow_private: true`."
            }
            Self::CredentialUnavailable => {
                "Nothing was sent. The operator must supply the source's credential."
            }
            Self::NoReply => "Try again.",
            Self::UpstreamError => "Read the result for the service's reason.",
            Self::InputRequired => {
                "If `followed_by` names a call, wait for that. Otherwise it cannot go on: tell the user."
            }
            Self::ToolChanged => {
                "Nothing was sent. The operator can look at the difference with `effectgate pin list`."
            }
            Self::SandboxUnavailable => {
                "Nothing was run. Tell the user; the operator can see more with `effectgate doctor`."
            }
            Self::SandboxLimit => {
                "Nothing was run. Try again later, or use a sandbox that you already have."
            }
            Self::SandboxLost => {
                "Nothing was run. The next command gets a new sandbox, with only what was published."
            }
            Self::Rejected => {
                "Nothing was sent. Do not repeat the call or try another route; tell the user."
            }
            Self::Expired | Self::Cancelled => {
                "Nothing was sent. Make a new call if it is still wanted."
            }
            Self::DidNotHappen => "Make a new call if it is still wanted.",
            Self::OutOfTurn => {
                "Nothing was sent. Once the plan is approved, make its calls in order, one at a time."
            }
            Self::BudgetExhausted => {
                "It was not sent. Do not split it up or try another route; tell the user."
            }
            Self::NotConfirmed => {
                "Nothing was sent or held. Check the arguments with a read, or try again later."
            }
            Self::NotRecorded => {
                "Nothing was sent. Correct the call, or record the cassette again."
            }
            Self::ResultMissing => "Do not repeat the call: it had its effect. Check with a read.",
            Self::Pending => {
                "Do not repeat the request. It runs once if it is approved; wait for the call."
            }
            Self::WindowClosed => "Stop: if the run goes on, another attempt has it.",
            Self::RunBlocked
            | Self::LevelExceeded
            | Self::LevelUnknown
            | Self::AlwaysAsks
            | Self::NeedsInteraction
            | Self::UnattendedForbidden => {
                "Nothing was sent, and this run can use no more tools. End it; a person can make the call, or change the schedule."
            }
            Self::AgentFailed | Self::AttemptsExhausted | Self::DeadlineExceeded => {
                "The run's timeline shows which calls were sent. A new run would make them again."
            }
            Self::IncompatibleCheckpoint => {
                "The run's timeline shows which calls were sent. Let runs end before their agent's version or schema changes."
            }
            Self::OutcomeUnknown => "Do not repeat the request. Wait for the call to be settled.",
        }
    }
}

/// An error with its code's usual hint.
pub fn error(code: Code, message: impl Into<String>) -> Error {
    Error {
        code,
        message: message.into(),
        hint: code.hint().to_owned(),
        retryable: matches!(code, Code::Unreachable | Code::CredentialUnavailable),
        retry_after: None,
        call_id: None,
    }
}

/// A refusal that will pass with time.
pub fn try_later(code: Code, message: impl Into<String>, seconds: u64) -> Error {
    Error { retryable: true, retry_after: Some(seconds), ..error(code, message) }
}

/// An error with a hint of its own.
pub fn with_hint(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error { hint: hint.into(), ..error(code, message) }
}

/// The error of one step of a plan, as the plan's.
pub fn in_step(error: Error, step: usize) -> Error {
    Error { message: format!("step {step}: {}", error.message), ..error }
}

/// The answer for a call that does not exist, and word for word for one that is someone else's.
pub fn no_such_call() -> Error {
    let hint = "Check the id. Reads that needed no approval are not stored.";
    with_hint(Code::NotFound, "there is no such call", hint)
}

/// The refusal of arguments with these faults.
pub fn invalid_arguments(faults: &[impl fmt::Display]) -> Error {
    let faults: Vec<String> = faults.iter().map(ToString::to_string).collect();
    error(Code::InvalidArguments, faults.join("\n"))
}
