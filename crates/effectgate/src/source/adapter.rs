//! What describes and executes the calls of one tool.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::call::{CallResult, NextCall, ResultKind};
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::ledger::{AttemptToken, Record, Scratch};
use effectgate_core::mcp::Feature;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::resource::Goal;
use effectgate_core::run::RunId;
use effectgate_core::schema::Fault;
use effectgate_egress::Context;
use effectgate_openapi::{Fit, Incoming};
use effectgate_store::{Claim, Input};
use serde_json::{Map, Value};
use url::Url;

use super::host::Host;
use super::tool::CatalogTool;
use super::tool::recovery::Finding;

/// The [`Adapter::change_phrase`] of a write about which nothing more is known.
pub(crate) const ANY_CHANGE: &str = "make a change in";

/// One tool's way to its service. It decides nothing.
#[async_trait]
pub(crate) trait Adapter: Send + Sync {
    fn info(&self) -> ToolInfo<'_>;

    /// Asked once, when the tool is loaded.
    fn traits(&self) -> Traits;

    /// The JSON Schema of the arguments.
    fn input_schema(&self) -> Value;

    /// Covers what a call depends on besides its schema and action, such as the credential's reference.
    fn binding(&self) -> Digest;

    /// The longest that a call may take once it is claimed.
    fn timeout(&self) -> Duration;

    /// Describes what a call with these validated arguments sends. The same arguments must give the same action.
    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>>;

    /// The part of a write's arguments that decides its effect, if the rest only shapes its reply. A retry is known by
    /// that part, so that asking for another reply cannot make a write happen twice.
    fn effective(&self, _arguments: &Value) -> Option<Value> {
        None
    }

    /// Does all that can be done without an effect, so that an error here means `not_sent`.
    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error>;

    /// Executes a read, which needs no claim. The outcome must have passed the filter of the job's context.
    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome;

    // How agents and people meet the tool.

    /// What a search finds the tool by, besides [`Adapter::info`].
    fn search_terms(&self) -> SearchTerms<'_> {
        SearchTerms::default()
    }

    /// Other names of arguments, each with the advertised name.
    fn aliases(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    /// The tool's schema as its server wrote it, for a client that is to see the tool unchanged.
    fn native_schema(&self) -> Option<Value> {
        None
    }

    /// Completes "the agent asks to ... the source", for a write.
    fn change_phrase(&self) -> &'static str {
        ANY_CHANGE
    }

    /// How a call is put to a person, if it neither reads from a source nor changes one.
    fn wording(&self) -> Option<Wording> {
        None
    }

    /// The calls that the source itself says may follow this result.
    fn links(&self, _arguments: &Value, _result: &CallResult) -> Vec<NextCall> {
        Vec::new()
    }

    // For a source that the proxy serves.

    /// How closely a request to the proxy fits the tool, if at all.
    fn fit(&self, _incoming: &Incoming<'_>) -> Option<Fit> {
        None
    }

    /// The arguments that a fitting request stands for, under the tool's whole `schema`.
    fn arguments_of(&self, _incoming: &Incoming<'_>, _schema: &Value) -> Result<Value, Vec<Fault>> {
        Err(Vec::new())
    }

    // For a tool with the matching `Traits`.

    /// For how long a call is left to another node, if that node has the session's state. An error is a
    /// tool that cannot work here, which is refused before anyone is asked to approve it.
    async fn locate(
        &self,
        _host: &dyn Host,
        _proposal: &Proposal,
    ) -> Result<Option<Duration>, Error> {
        Ok(None)
    }

    /// What the call does to state that an earlier attempt of its run may have lost.
    async fn scratch(
        &self,
        _host: &dyn Host,
        _proposal: &Proposal,
        _run: RunId,
    ) -> Result<Option<Scratch>, Error> {
        Ok(None)
    }

    /// Reads what a person is to be shown, and what the call is then run with. It only observes.
    async fn confirm(&self, _proposal: &Proposal, _job: Job) -> Result<Value, String> {
        Ok(Value::Null)
    }

    /// Whether two diffs that confirm the same arguments are known to have different contents.
    fn diff_has_changed(&self, _then: Value, _now: Value) -> bool {
        false
    }

    // For a tool whose policy `is_composite`.

    /// The calls that these validated arguments stand for.
    fn subcalls(&self, _arguments: &Value) -> Result<Vec<Subcall>, Vec<Fault>> {
        Ok(Vec::new())
    }

    // For a tool with the matching `RecoveryMethod`.

    /// The state in which a write is to leave its resource, if a read could show that.
    fn goal<'a>(&'a self, _arguments: &'a Value) -> Option<Goal<'a>> {
        None
    }

    /// Finds out what became of a write whose outcome is unknown. It only observes.
    async fn reconcile(&self, _host: &Arc<dyn Host>, _call: &Record, _input: &Input) -> Finding {
        Finding::Unclear
    }
}

/// What the pipeline must know of a tool, whatever its kind.
#[derive(Clone, Copy)]
pub(crate) struct Traits {
    pub(crate) result_kind: ResultKind,
    /// A call that is being sent can be told to stop, by its context's `cutoff`.
    pub(crate) is_interruptible: bool,
    /// The tool works on state that one node keeps for each session. See [`Adapter::locate`] and [`Adapter::scratch`].
    pub(crate) is_stateful: bool,
    /// The tool cannot run without what [`Adapter::confirm`] gives.
    pub(crate) needs_confirmation: bool,
    /// The tool's arguments do not say what it changes, and its confirmation is a diff that does.
    pub(crate) confirms_with_diff: bool,
    /// A held call has what [`Adapter::confirm`] gives, which is the commits and the changes to files of a push.
    pub(crate) confirms_with_commits: bool,
    /// The hint for a direct call, if only the source's [`Protocol`](super::protocol::Protocol) may call the tool.
    pub(crate) needs_protocol: Option<&'static str>,
    /// The tool's schema is a third party's, whose rewording must not void an approval.
    pub(crate) has_imported_schema: bool,
    /// The agent may answer the questions that its server asks.
    pub(crate) agent_answers: bool,
    /// MCP clients see the tool under its server's own name.
    pub(crate) is_transparent: bool,
    /// The tool stands for an MCP server's resources or prompts, for which MCP has methods of its own.
    pub(crate) feature: Option<Feature>,
}

impl Traits {
    /// The traits of a tool that gives a value, and needs nothing special.
    pub(crate) const PLAIN: Self = Self {
        result_kind: ResultKind::Value,
        is_interruptible: false,
        is_stateful: false,
        needs_confirmation: false,
        confirms_with_diff: false,
        confirms_with_commits: false,
        needs_protocol: None,
        has_imported_schema: false,
        agent_answers: false,
        is_transparent: false,
        feature: None,
    };
}

/// One of several calls that are sent in one request.
#[derive(Clone)]
pub(crate) struct Subcall {
    pub(crate) tool: Arc<CatalogTool>,
    /// The arguments, as the tool has accepted them.
    pub(crate) arguments: Arc<Value>,
}

/// All that an adapter gets with a proposal.
pub(crate) struct Job {
    pub(crate) context: Context,
    /// What the tool's `confirm` read when the call was made.
    pub(crate) confirmation: Option<Value>,
    /// What the call's parameters gain, if it continues a call whose MCP server wanted more input.
    pub(crate) extra_params: Map<String, Value>,
    /// The configured agent whose settings the caller has, if it came with an issued token or a JWT.
    pub(crate) profile: Option<String>,
    /// The run that the call is part of, as are the calls from a sandbox that it makes.
    pub(crate) attempt: Option<AttemptToken>,
    pub(crate) host: Weak<dyn Host>,
}

/// A call that lacks only its claim.
#[async_trait]
pub(crate) trait Prepared: Send {
    /// Sends the call once. The outcome must have passed the filter of the job's context.
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome;
}

#[async_trait]
impl Prepared for effectgate_egress::Prepared<'_> {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        self.send(claim).await
    }
}

/// The parts of "the agent asks to ... If it is approved, ...".
pub(crate) struct Wording {
    pub(crate) action: &'static str,
    pub(crate) if_approved: &'static str,
}

/// What lists say of a tool.
#[derive(Default)]
pub(crate) struct ToolInfo<'a> {
    pub(crate) summary: &'a str,
    pub(crate) description: &'a str,
    pub(crate) method: Option<&'a str>,
    pub(crate) path: Option<&'a str>,
    /// Where the tool's requests go, if that differs from tool to tool.
    pub(crate) server: Option<&'a Url>,
}

#[derive(Default)]
pub(crate) struct SearchTerms<'a> {
    /// The source's own name for the tool, such as an operationId.
    pub(crate) id: Option<&'a str>,
    pub(crate) tags: Vec<&'a str>,
    /// Each argument's name, with whether it is required.
    pub(crate) arguments: Vec<(&'a str, bool)>,
    pub(crate) deprecated: bool,
}
