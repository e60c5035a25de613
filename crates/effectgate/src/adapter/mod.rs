//! What executes a source's calls.

pub(crate) mod http;
pub(crate) mod mcp;
pub(crate) mod rust;
pub(crate) mod sandbox;
pub(crate) mod snapshots;
pub(crate) mod tool_call;

use std::sync::Weak;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::call::{CallResult, NextCall, ResultKind};
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::Pass;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_egress::Context;
use effectgate_openapi::Operation;
use effectgate_store::Claim;
use serde_json::{Map, Value};

use self::mcp::McpTool;
use self::rust::Finding;
use self::sandbox::SandboxTool;
use self::tool_call::{ToolCall, ToolError};
use crate::engine::Engine;

/// One tool's way to its service. It decides nothing.
#[async_trait]
pub(crate) trait Adapter: Send + Sync {
    fn about(&self) -> About<'_>;

    /// What a search finds it by, besides [`Adapter::about`].
    fn terms(&self) -> Terms<'_> {
        Terms::default()
    }

    /// The operation that it is, for the proxy to match requests against.
    fn operation(&self) -> Option<&Operation> {
        None
    }

    /// The MCP tool that it is.
    fn mcp(&self) -> Option<&McpTool> {
        None
    }

    /// The tool of a sandbox that it is.
    fn sandbox(&self) -> Option<&SandboxTool> {
        None
    }

    /// Other names of arguments, each with the advertised one.
    fn aliases(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    /// The calls that the source itself says may follow this result.
    fn links(&self, _arguments: &Value, _result: &CallResult) -> Vec<NextCall> {
        Vec::new()
    }

    /// The JSON Schema of the arguments.
    fn input_schema(&self) -> Value;

    /// Covers what a call depends on besides its schema and request, such as the credential's reference.
    fn binding(&self) -> Digest;

    /// The longest that a call may take once it is claimed.
    fn timeout(&self) -> Duration;

    fn result_kind(&self) -> ResultKind;

    /// Whether a call that is being sent can be told to stop, by its context's `cutoff`.
    fn is_interruptible(&self) -> bool {
        false
    }

    /// The request that these validated arguments make, unless the tool runs in this process.
    fn request(&self, arguments: &Value) -> Result<Option<HttpRequest>, Vec<Fault>>;

    /// Does all that can be done without an effect, so that an error here means `not_sent`.
    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error>;

    /// Executes a read, which needs no claim.
    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome;

    /// Whether it cannot run without what [`Adapter::confirm`] gives.
    fn needs_confirmation(&self) -> bool {
        false
    }

    /// Reads what a person is to be shown, and what it is then run with. It only observes.
    async fn confirm(&self, _call: ToolCall) -> Result<Value, ToolError> {
        Ok(Value::Null)
    }

    /// Finds out what became of a write, and only observes. It is asked only if the tool has declared
    /// that it recovers so.
    async fn reconcile(&self, _call: ToolCall) -> Finding {
        Finding::Unclear
    }
}

/// All that an adapter gets with a proposal.
pub(crate) struct Job {
    pub(crate) context: Context,
    /// What the tool's `confirm` read when the call was made.
    pub(crate) confirmation: Option<Value>,
    /// What its parameters gain, if it continues a call whose MCP server wanted more input.
    pub(crate) continuation: Map<String, Value>,
    /// The configured agent whose settings the caller has, if it came with an issued token or a JWT.
    pub(crate) profile: Option<String>,
    /// The run that it is part of, as are the calls from a sandbox that it makes.
    pub(crate) pass: Option<Pass>,
    /// Where its questions go.
    pub(crate) engine: Weak<Engine>,
}

/// For a job that has outlived its engine.
pub(crate) fn gate_closed() -> Error {
    with_hint(
        Code::Unavailable,
        "the gate has closed",
        "Nothing was sent. Try again once a gate is running.",
    )
}

/// A call that lacks only its claim.
#[async_trait]
pub(crate) trait Prepared: Send {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome;
}

/// What lists say of a tool.
pub(crate) struct About<'a> {
    pub(crate) summary: &'a str,
    pub(crate) description: &'a str,
    pub(crate) method: Option<&'a str>,
    pub(crate) path: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct Terms<'a> {
    pub(crate) id: Option<&'a str>,
    pub(crate) tags: Vec<&'a str>,
    /// Each with whether it is required.
    pub(crate) arguments: Vec<(&'a str, bool)>,
    pub(crate) deprecated: bool,
}
