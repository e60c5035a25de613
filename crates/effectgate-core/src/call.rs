//! A call, as every interface shows it.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Error, no_such_call};
use crate::http::RequestView;
use crate::id::identifier;
use crate::ledger::{Record, Via, Vote, names};
use crate::plan::PlanStep;
use crate::policy::Quorum;
use crate::run::RunId;
use crate::stream::StreamSummary;
use crate::timing::Rfc3339;
use crate::tool::{Effect, Level, display_as_serialized};

/// One proposed use of a tool, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Call {
    /// The call's id. It is also the idempotency key that goes to the service.
    pub id: CallId,
    /// The tool's name.
    pub tool: String,
    /// The agent that proposed the call.
    pub agent: String,
    /// The agent's tenant.
    pub tenant: String,
    /// The call's state.
    pub state: State,
    /// How far the call's request got.
    pub delivery: Delivery,
    /// The call is `failed`, but its tool may have done the work before it reported the error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub possibly_effective: bool,
    /// The request was taken for a retry, and this is the earlier call. Nothing new was sent.
    pub replayed: bool,
    /// When the call was proposed.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    /// Present if the call was held for a person.
    pub approval: Option<Approval>,
    /// Present if the call is a step of a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanStep>,
    /// Present if the call was made in a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// The call or question that this call continues, because an MCP server wanted more input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<CallId>,
    /// The call or question that continues this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followed_by: Option<CallId>,
    /// Present if the call's outcome was unknown, and has been settled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolution: Option<Resolution>,
    /// The normalised arguments. Only approvers are shown them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    /// The HTTP request, without its credential. Only approvers get it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestView>,
    /// What a person needs in order to judge the call. Only approvers get it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// What the tool answered, whether or not that was a success.
    pub result: Option<CallResult>,
    /// Why the call did not succeed or, while it is `ready`, why it cannot be sent yet.
    pub error: Option<Error>,
}

/// The call that a record stands for, without its sealed parts. `url` says where it is decided.
pub fn from_record(record: Record, url: impl FnOnce(&Record) -> String) -> Call {
    let url = record.hold.as_ref().map(|_| url(&record));
    Call {
        id: record.id,
        tool: record.tool,
        agent: record.agent,
        tenant: record.tenant,
        review: None,
        state: record.state,
        delivery: record.delivery,
        possibly_effective: record.possibly_effective,
        replayed: false,
        created_at: record.created_at,
        approval: record.hold.zip(url).map(|(hold, url)| Approval {
            url,
            digest: record.digest.to_string(),
            expires_at: hold.expires_at,
            decided_by: names(&hold.decided_by),
            votes: hold.decided_by,
            voided: hold.voided,
            shortfall: None,
            quorums: hold.quorums,
            repeats: None,
        }),
        plan: record.step.map(|step| step.place),
        run: record.run.map(|run| run.id),
        follows: record.thread.follows,
        followed_by: record.thread.followed_by,
        resolution: record.resolution,
        arguments: None,
        request: None,
        result: None,
        error: record.error,
    }
}

identifier! {
    /// A call's id: `call_` and 32 hexadecimal digits. Ids sort by the time of their making.
    CallId, "call", no_such_call
}

/// Where a call stands. Later versions may add states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// The call waits for a person.
    Pending,
    /// The call is approved, and waits to be sent.
    Ready,
    /// The call is being sent.
    Sending,
    /// The call was sent, and may or may not have had its effect. It will never be sent again.
    Unknown,
    /// The call had its effect.
    Succeeded,
    /// The call did not succeed, and had no effect unless it is marked `possibly_effective`.
    Failed,
    /// A person said no.
    Rejected,
    /// The approval expired before the call was sent.
    Expired,
    /// The call was withdrawn before it was sent.
    Cancelled,
}

impl State {
    /// Whether the call has ended, with nothing left in doubt.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Ready | Self::Sending | Self::Unknown)
    }
}

/// How far a call's request got, from what the connection really did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// No byte of the request was sent.
    NotSent,
    /// The request may have arrived, and no reply came.
    SentOutcomeUnknown,
    /// A reply arrived, whatever it said.
    ResponseReceived,
}

/// A held call's approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// The call's page in the console. The link carries no authority.
    pub url: String,
    /// Identifies exactly what is approved: the agent, the tool's definition, the credential's reference and the whole
    /// request.
    pub digest: String,
    /// If the call has not been sent by then, it never is.
    #[schemars(with = "Rfc3339")]
    pub expires_at: Timestamp,
    /// Who approved or rejected the call.
    pub decided_by: Vec<String>,
    /// The decision of each of `decided_by`, with how the decision reached the gate.
    #[serde(default)]
    pub votes: Vec<Vote>,
    /// How many approvals have stopped counting, because their approvers may no longer approve.
    #[serde(default)]
    pub voided: usize,
    /// Why the tenant has too few approvers for this pending call, and what to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// Who must approve the call, unless any one approver will do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quorums: Vec<Quorum>,
    /// Present if approving would repeat an identical call. Show it to whoever decides, and leave such a call out of
    /// any bulk approval. For a plan, this is the value of its first step that is a repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<EarlierCall>,
}

/// The identical call that a held call repeats, as it stands now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct EarlierCall {
    /// The earlier call's id.
    pub id: CallId,
    /// Where the earlier call stands.
    pub state: State,
    /// The earlier call is `failed`, but its tool may have done the work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub possibly_effective: bool,
    /// When the earlier call took its state.
    #[schemars(with = "Rfc3339")]
    pub since: Timestamp,
    /// The outcome in plain words, with that of any other identical call that may have had its
    /// effect. None of it is the agent's text.
    pub summary: String,
}

/// What the gate itself says of a call. None of it is the agent's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Review {
    /// What the tool does, in the words of its description.
    pub title: String,
    /// What the call does, in plain words.
    pub summary: String,
    /// Why the call was held, or allowed.
    pub why: String,
    /// The rule that asked for a person, as it is configured.
    pub rule: Option<Value>,
    /// The level that the call needs.
    pub level: Level,
    /// Whether the call may change anything.
    pub effect: Effect,
    /// What the tool's `confirm` read when the call was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmation: Option<Value>,
    /// `confirmation` is the diff that publishing would apply to a workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_diff: bool,
    /// `confirmation` has the commits and the changes to files of a push.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_push: bool,
    /// The call's approval can leave a grant for this tool.
    pub may_grant: bool,
    /// The call's approval can raise the agent's level.
    pub may_raise: bool,
}

/// What `record` says for a review, with these words.
pub fn review(record: &Record, title: String, summary: String) -> Review {
    let hold =
        record.hold.as_ref().filter(|_| record.state == State::Pending && record.step.is_none());
    Review {
        title,
        summary,
        why: record.grounds.clone(),
        rule: None,
        level: record.level,
        effect: record.effect,
        confirmation: None,
        is_diff: false,
        is_push: false,
        may_grant: hold.is_some_and(|hold| hold.may_grant(false)),
        may_raise: hold.is_some_and(|hold| hold.may_grant(true)),
    }
}

/// A verdict on a call with an unknown outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The call had its effect.
    Happened,
    /// The call had no effect.
    DidNotHappen,
}

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Evidence {
    /// A person's word.
    Person,
    /// A lookup found the call's effect.
    Lookup,
    /// The resource is as the call would leave it. That does not prove that the call did it.
    StateObserved,
    /// A lookup found no trace of the call, well after it could last have arrived. It is an inference.
    Absence,
}

/// Who settled an unknown outcome, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Resolution {
    /// The verdict.
    pub outcome: Verdict,
    /// What the verdict rests on.
    pub evidence: Evidence,
    /// Who gave the verdict: an approver, or `gate`.
    pub by: String,
    /// How a person's verdict came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
    /// The reason that was given for the verdict.
    pub reason: Option<String>,
}

/// What a tool answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CallResult {
    /// What kind of tool gave the result.
    pub kind: ResultKind,
    /// The HTTP status.
    pub status: Option<u16>,
    /// The reply's headers that agents may see, with names in lower case.
    pub headers: Map<String, Value>,
    /// JSON as itself, other text as a string, and bytes as `{"base64", "media_type"}`.
    pub body: Value,
    /// Some or all of the body is missing; `note` says why, and how to get it.
    pub truncated: bool,
    /// Present if the body is one page of the whole.
    pub page: Option<ResultPage>,
    /// What the gate has to say about the body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The body was taken for JSON, and is text or bytes because it could not be read as that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unparsed: bool,
    /// Present if the reply was a stream. The body is then a list of its events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamSummary>,
    /// Calls that may follow, from the description's links and the tool's `next` setting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub next_calls: Vec<NextCall>,
}

impl CallResult {
    pub(crate) fn add_note(&mut self, note: &str) {
        let earlier = self.note.take();
        self.note = Some(earlier.map_or(note.to_owned(), |earlier| format!("{earlier} {note}")));
    }

    pub(crate) fn withhold(&mut self, why: &str) {
        (self.body, self.truncated, self.unparsed) = (Value::Null, true, false);
        self.add_note(&format!("The body is withheld: {why}."));
    }
}

/// Which part of a result's main list, text or map the body holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ResultPage {
    /// Where the paged list, text or map is in the body. Empty for the body itself.
    pub path: String,
    /// How many items, characters or members were skipped.
    pub offset: usize,
    /// How many are on this page.
    pub count: usize,
    /// How many there are in the stored result. The service may have further pages of its own.
    pub total: usize,
    /// The offset of the next page, if there is one.
    pub next_offset: Option<usize>,
}

/// A suggestion, with its arguments filled in as far as they are known. Nothing is sent for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NextCall {
    /// The tool's name.
    pub tool: String,
    /// The suggested call's arguments.
    pub arguments: Value,
    /// What the suggested call is for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
}

/// A suggestion to call `tool`.
pub fn next_call(tool: String, arguments: Value, description: String) -> NextCall {
    NextCall { tool, arguments, description }
}

/// The kinds of [`CallResult`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResultKind {
    /// An HTTP reply.
    Http,
    /// An MCP server's result.
    Mcp,
    /// What a Rust tool, or the sandbox, gave.
    Value,
}

display_as_serialized!(State, Delivery, Verdict, Evidence);
