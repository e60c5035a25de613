//! What callers ask of a [`Session`](crate::Session), and the answers that are not calls.

mod run;
mod schedule;

use effectgate_core::proposal::Attachment;
use std::time::Duration;

use effectgate_core::call::{Call, CallId, State};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::grant::Grant;
use effectgate_core::http::RequestView;
use effectgate_core::plan::{Plan, PlanBudget, PlanId, PlanState, Runner};
use effectgate_core::policy::Decision;
use effectgate_core::question::{ASK, Question};
use effectgate_core::schema::Fault;
use effectgate_core::shape::Shape;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::run::{RunFilter, RunPage, RunRequest, Timeline};
pub use self::schedule::{ScheduleFilter, SchedulePage, ScheduleRequest};

/// The longest key, session, turn or tool call id, in bytes.
const MAX_LABEL: usize = 512;

/// The longest reason, in bytes.
const MAX_REASON: usize = 4096;

/// A proposed call. Start from [`CallRequest::new`], and set whatever else applies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallRequest {
    /// The tool's name, or its route as in `shop:POST /refunds`.
    pub tool: String,
    /// The tool's arguments.
    pub arguments: Value,
    /// Makes retries safe: the same key, tool and arguments always give the same call. The key must come from a program:
    /// models make up a new one when they retry.
    pub idempotency_key: Option<String>,
    /// Repeats that call on purpose, instead of being taken for a retry of it.
    pub repeat_of: Option<CallId>,
    /// Gives that call, provided it has this agent, tool and arguments. It never makes a new one.
    pub approval_id: Option<CallId>,
    /// Refuses the call unless it is a step of that plan.
    pub plan: Option<PlanId>,
    /// The caller's name for the conversation.
    pub session: Option<String>,
    /// The caller's name for the turn of that conversation.
    pub turn: Option<String>,
    /// The model's id for this tool call. With `session` and `turn`, it acts as a key.
    pub tool_call_id: Option<String>,
    /// How long to wait for a person if the call is held, up to ten minutes.
    pub wait: Duration,
    /// Which part of the result to give.
    pub shape: Shape,
    /// Refuses the call unless its tool is a read.
    pub read_only: bool,
    /// A source has made the call of a request in its own protocol.
    pub(crate) is_translated: bool,
    pub(crate) attachment: Option<Attachment>,
}

impl CallRequest {
    /// A call with no key, which does not wait for a person.
    pub fn new(tool: impl Into<String>, arguments: Value) -> Self {
        Self {
            tool: tool.into(),
            arguments,
            idempotency_key: None,
            repeat_of: None,
            approval_id: None,
            plan: None,
            session: None,
            turn: None,
            tool_call_id: None,
            wait: Duration::ZERO,
            shape: Shape::default(),
            read_only: false,
            is_translated: false,
            attachment: None,
        }
    }

    /// A question to a person. It is a call that waits for its answer, which is `answer` in its result's body.
    pub fn question(question: &Question) -> Self {
        Self::new(ASK, json!(question))
    }

    /// The request's idempotency key: `idempotency_key`, or else the session, turn and tool call id.
    pub(crate) fn key(&self) -> Result<Option<String>, Error> {
        let Self { idempotency_key, session, turn, tool_call_id, .. } = self;
        let labels = [
            ("idempotency_key", idempotency_key),
            ("session", session),
            ("turn", turn),
            ("tool_call_id", tool_call_id),
        ];
        labels.into_iter().try_for_each(|(name, label)| check_label(name, label.as_deref()))?;
        Ok(match (idempotency_key, session, turn, tool_call_id) {
            (Some(key), ..) => Some(json!([key]).to_string()),
            (None, Some(session), Some(turn), Some(id)) => {
                Some(json!([session, turn, id]).to_string())
            }
            _ => None,
        })
    }
}

pub(crate) fn check_label(name: &str, label: Option<&str>) -> Result<(), Error> {
    let is_faulty =
        |label: &str| label.is_empty() || label.len() > MAX_LABEL || label.contains('\0');
    if label.is_some_and(is_faulty) {
        let message = format!("`{name}` must have 1 to {MAX_LABEL} bytes, and no NUL");
        return Err(error(Code::BadRequest, message));
    }
    Ok(())
}

pub(crate) fn checked_reason(reason: Option<&str>) -> Result<Option<String>, Error> {
    if reason.is_some_and(|reason| reason.len() > MAX_REASON) {
        return Err(error(Code::TooLarge, format!("`reason` is over {MAX_REASON} bytes")));
    }
    Ok(reason.map(str::to_owned))
}

/// A proposed plan. Start from [`PlanRequest::new`], and set whatever else applies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlanRequest {
    /// Each step's tool and arguments, in order.
    pub calls: Vec<(String, Value)>,
    /// Who makes the calls once the plan is approved.
    pub run: Runner,
    /// Refuses the plan if it has a write.
    pub read_only: bool,
    /// What the plan's calls may use.
    pub budget: PlanBudget,
    /// Makes retries safe: the same key and plan always give the same plan.
    pub idempotency_key: Option<String>,
    /// Repeats that plan on purpose, instead of being taken for a retry of it.
    pub repeat_of: Option<PlanId>,
    /// How long to wait for the plan to end, up to ten minutes.
    pub wait: Duration,
}

impl PlanRequest {
    /// A plan that the gate runs, with no budget.
    pub fn new(calls: impl IntoIterator<Item = (impl Into<String>, Value)>) -> Self {
        Self {
            calls: calls.into_iter().map(|(tool, arguments)| (tool.into(), arguments)).collect(),
            run: Runner::Gate,
            read_only: false,
            budget: PlanBudget::default(),
            idempotency_key: None,
            repeat_of: None,
            wait: Duration::ZERO,
        }
    }

    pub(crate) fn key(&self) -> Result<Option<String>, Error> {
        check_label("idempotency_key", self.idempotency_key.as_deref())
            .map(|()| self.idempotency_key.clone())
    }
}

/// What would become of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Preview {
    /// The tool's name.
    pub tool: String,
    /// The decision; none if the arguments are invalid.
    pub decision: Option<Decision>,
    /// The call would be held for a person.
    pub approval_required: bool,
    /// What the operator wrote for an agent that is denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// What is wrong with the arguments.
    pub errors: Vec<Fault>,
    /// The HTTP request, without its credential.
    pub request: Option<RequestView>,
}

/// Which calls to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CallFilter {
    /// Only calls in this state.
    pub state: Option<State>,
    /// Only this tenant's calls.
    pub tenant: Option<String>,
    /// Only this agent's calls.
    pub agent: Option<String>,
    /// Only calls to this tool.
    pub tool: Option<String>,
    /// Only calls in this session.
    pub session: Option<String>,
    /// Only the steps of this plan. Without this filter, the steps of a pending plan are left out.
    pub plan: Option<PlanId>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    /// The most calls on the page: 100 by default, and 1,000 at most.
    pub limit: Option<usize>,
}

/// Some calls, the newest first, without their arguments and results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CallPage {
    /// The calls.
    pub calls: Vec<Call>,
    /// The cursor of the next page, or null on the last page.
    pub next_cursor: Option<String>,
}

/// Which plans to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanFilter {
    /// Only plans in this state.
    pub state: Option<PlanState>,
    /// Only this agent's plans.
    pub agent: Option<String>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
    /// The most plans on the page: 100 by default, and 1,000 at most.
    pub limit: Option<usize>,
}

/// Some plans, the newest first, without their calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlanPage {
    /// The plans.
    pub plans: Vec<Plan>,
    /// The cursor of the next page, or null on the last page.
    pub next_cursor: Option<String>,
}

/// Which grants to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GrantFilter {
    /// Also lists the grants that have ended.
    pub all: bool,
    /// Only this agent's grants.
    pub agent: Option<String>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
}

/// Some grants, the newest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GrantPage {
    /// The grants.
    pub grants: Vec<Grant>,
    /// The cursor of the next page, or null on the last page.
    pub next_cursor: Option<String>,
}
