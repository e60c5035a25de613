//! A plan, as every interface shows it.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::call::{Approval, Call, CallId};
use crate::error::{Code, Error, error};
use crate::id::identifier;
use crate::json::as_integer;
use crate::ledger::{PlanRecord, names};
use crate::timing::Rfc3339;
use crate::tool::display_as_serialized;

/// An ordered list of calls that is approved as one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Plan {
    /// The plan's id.
    pub id: PlanId,
    /// The agent that submitted the plan.
    pub agent: String,
    /// The agent's tenant.
    pub tenant: String,
    /// The plan's state.
    pub state: PlanState,
    /// The request was taken for a retry, and this is the earlier plan.
    pub replayed: bool,
    /// When the plan was submitted.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    /// Who makes the plan's calls.
    pub run: Runner,
    /// The plan has no writes.
    pub read_only: bool,
    /// The plan's approval, whose digest covers every call, their order and the budget.
    pub approval: Approval,
    /// What the plan may use.
    pub budget: PlanBudget,
    /// What the plan has used.
    pub used: PlanUsage,
    /// How many steps the plan has.
    pub steps: usize,
    /// How many steps have succeeded.
    pub done: usize,
    /// The plan's steps, in order and without their results. A list of plans leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Why the plan did not succeed.
    pub error: Option<Error>,
}

/// The plan that a record stands for, without its calls. `url` is where it is decided.
pub fn from_record(record: PlanRecord, url: String) -> Plan {
    let PlanRecord { id, agent, state, created_at, terms, used, error, .. } = record;
    Plan {
        id,
        agent,
        tenant: record.tenant,
        state,
        replayed: false,
        created_at,
        run: terms.run,
        read_only: terms.read_only,
        approval: Approval {
            url,
            digest: record.digest.to_string(),
            expires_at: record.expires_at,
            decided_by: names(&record.decided_by),
            votes: record.decided_by,
            voided: record.voided,
            shortfall: None,
            quorums: record.quorums,
            repeats: None,
        },
        budget: terms.budget,
        used,
        steps: record.calls.len(),
        done: record.done,
        calls: Vec::new(),
        error,
    }
}

identifier! {
    /// A plan's id: `plan_` and 32 hexadecimal digits.
    PlanId, "plan", no_such_plan
}

/// The answer for a plan that does not exist, and word for word for one that is someone else's.
pub fn no_such_plan() -> Error {
    error(Code::NotFound, "there is no such plan")
}

/// Where a plan stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PlanState {
    /// The plan waits for a person.
    Pending,
    /// The plan is approved, and has steps to go.
    Running,
    /// A step's outcome is unknown, and the rest wait until that is settled.
    Paused,
    /// Every step has succeeded.
    Succeeded,
    /// A step failed, its reply could not be passed on, or the budget ran out.
    Failed,
    /// A person said no.
    Rejected,
    /// The plan's approval expired, or its deadline passed.
    Expired,
    /// The plan, or one of its steps, was withdrawn.
    Cancelled,
}

impl PlanState {
    /// Whether the plan has ended. A step that was being sent just then may not have.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Paused)
    }
}

/// Who makes an approved plan's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Runner {
    /// The gate, with no further request.
    #[default]
    Gate,
    /// The agent, through any interface, as it would make any call.
    Agent,
}

/// The limits of a plan. A field that is not set means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanBudget {
    /// How many calls may be sent.
    #[serde(default, deserialize_with = "whole")]
    pub requests: Option<u64>,
    /// How many bytes the calls' URLs, headers and bodies may have.
    #[serde(default, deserialize_with = "whole")]
    pub bytes_out: Option<u64>,
    /// How many bytes the replies' bodies may have.
    #[serde(default, deserialize_with = "whole")]
    pub bytes_in: Option<u64>,
    /// For how many seconds after the approval a call may be sent.
    #[serde(default, deserialize_with = "whole")]
    pub deadline: Option<u64>,
}

/// Takes `600.0` too, as JSON Schema's `integer` does.
fn whole<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let whole = |given: Value| {
        let number = given.as_u64().or_else(|| as_integer(given.as_number()?)?.as_u64());
        number.ok_or_else(|| de::Error::custom("each part of `budget` is a whole number, from 0"))
    };
    Option::deserialize(from)?.map(whole).transpose()
}

/// What a plan's calls have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlanUsage {
    /// How many calls were sent, or may have been.
    pub requests: u64,
    /// The bytes of the calls' URLs, headers and bodies.
    pub bytes_out: u64,
    /// The bytes of the replies' bodies.
    pub bytes_in: u64,
}

/// A call's place in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlanStep {
    /// The plan.
    pub id: PlanId,
    /// The step's number, from 1.
    pub step: usize,
    /// An identical write that has lately succeeded, been rejected or been presumed absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<CallId>,
}

display_as_serialized!(PlanState, Runner);
