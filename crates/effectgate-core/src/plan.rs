//! A plan, as every door shows it.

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
    /// Its id.
    pub id: PlanId,
    /// The agent that submitted it.
    pub agent: String,
    /// That agent's tenant.
    pub tenant: String,
    /// Where it stands.
    pub state: PlanState,
    /// The request was taken for a retry, and this is the earlier plan.
    pub replayed: bool,
    /// When it was submitted.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    /// Who makes its calls.
    pub run: Runner,
    /// It has no writes.
    pub read_only: bool,
    /// Its approval, whose digest covers every call, their order and the budget.
    pub approval: Approval,
    /// What it may use.
    pub budget: PlanBudget,
    /// What it has used.
    pub used: PlanUsage,
    /// How many steps it has.
    pub steps: usize,
    /// How many of them have succeeded.
    pub done: usize,
    /// Its steps, in order and without their results. A list of plans leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Why it did not succeed.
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
    /// It waits for a person.
    Pending,
    /// It is approved, and has steps to go.
    Running,
    /// A step's outcome is unknown, and the rest wait until that is settled.
    Paused,
    /// Every step has succeeded.
    Succeeded,
    /// A step failed, its reply could not be passed on, or the budget ran out.
    Failed,
    /// A person said no.
    Rejected,
    /// Its approval's time, or its deadline, ran out.
    Expired,
    /// It, or one of its steps, was withdrawn.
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
    /// The agent, by any door, as it would make any call.
    Agent,
}

/// What a plan may use. What is not set is not limited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanBudget {
    /// How many calls may be sent.
    #[serde(default, deserialize_with = "whole")]
    pub requests: Option<u64>,
    /// How many bytes their URLs, headers and bodies may have.
    #[serde(default, deserialize_with = "whole")]
    pub bytes_out: Option<u64>,
    /// How many bytes their replies' bodies may have.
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

/// What calls have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlanUsage {
    /// How many were sent, or may have been.
    pub requests: u64,
    /// See [`PlanBudget::bytes_out`].
    pub bytes_out: u64,
    /// See [`PlanBudget::bytes_in`].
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
