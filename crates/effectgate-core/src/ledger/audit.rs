//! What happened, for the audit log.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Owner, Via};
use crate::call::CallId;
use crate::digest::Digest;
use crate::timing::Rfc3339;
use crate::tool::display_as_serialized;

/// One line of the audit log. It holds no arguments, results or secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// When it happened.
    #[schemars(with = "Rfc3339")]
    pub at: Timestamp,
    /// What happened.
    pub action: AuditAction,
    /// The tenant, or `*` for the whole gate.
    pub tenant: String,
    /// The agent whose call the entry is about.
    pub agent: Option<String>,
    /// The call's tool.
    pub tool: Option<String>,
    /// The call; a denial makes none.
    pub call: Option<CallId>,
    /// Who acted, if a person or the agent did.
    pub by: Option<String>,
    /// How a person's decision reached the gate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
    /// The id of the issued token that the decision came with. Several tokens may have one name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The rule, level, budget or grant that decided, or the reason that was given.
    pub why: Option<String>,
    /// The revision of the configuration that was active.
    #[schemars(with = "Option<String>")]
    pub revision: Option<Digest>,
}

impl AuditEntry {
    /// An entry `about` one of an agent's runs or schedules.
    pub(super) fn of_agent(
        action: AuditAction,
        owner: &Owner,
        by: &str,
        about: impl fmt::Display,
        at: Timestamp,
    ) -> Self {
        let entry = Self::of_tenant(action, &owner.tenant, by, Some(&about.to_string()), at);
        Self { agent: Some(owner.agent.clone()), ..entry }
    }

    /// An entry about a tenant, or one of its tokens or secrets.
    pub(super) fn of_tenant(
        action: AuditAction,
        tenant: &str,
        by: &str,
        why: Option<&str>,
        at: Timestamp,
    ) -> Self {
        let (tenant, by, why) = (tenant.to_owned(), Some(by.to_owned()), why.map(str::to_owned));
        Self {
            at,
            action,
            tenant,
            agent: None,
            tool: None,
            call: None,
            via: None,
            token: None,
            by,
            why,
            revision: None,
        }
    }
}

/// The things that are audited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Action")]
pub enum AuditAction {
    /// A call was denied.
    Denied,
    /// A read was allowed, or the gate made one of its own.
    Read,
    /// A call was held for a person.
    Held,
    /// One of several approvals was given.
    Endorsed,
    /// A call was approved.
    Approved,
    /// An approval stopped counting, because its approver may no longer approve.
    ApprovalVoided,
    /// A call was rejected.
    Rejected,
    /// A call's time ran out before it was sent.
    Expired,
    /// A call was withdrawn.
    Cancelled,
    /// A call was claimed for sending.
    Claimed,
    /// A call had its effect.
    Succeeded,
    /// A call failed.
    Failed,
    /// A call's outcome became unknown.
    Unknown,
    /// A tenant was added.
    TenantAdded,
    /// A token was made.
    TokenIssued,
    /// A second person vouched for the holder of a token that an admin made.
    TokenConfirmed,
    /// A token was revoked, or set to expire.
    TokenEnded,
    /// A secret was set, captured or renewed.
    SecretSet,
    /// A secret was removed.
    SecretRemoved,
    /// An approval left a grant.
    GrantMade,
    /// A grant was withdrawn.
    GrantRevoked,
    /// A person signed in to the console.
    SignedIn,
    /// An MCP server changed a tool.
    ToolWithheld,
    /// The change to a withheld tool was accepted.
    ToolAccepted,
    /// A call that was being sent was asked to stop.
    Interrupted,
    /// An allowed call was left for the node that has its sandbox.
    HandedOver,
    /// A run was queued.
    RunStarted,
    /// A run was refused a tool, which blocks all of its further calls.
    RunBlocked,
    /// A run has ended.
    RunEnded,
    /// A schedule was created, updated, paused, resumed or cancelled.
    ScheduleChanged,
    /// A backup took the database's place.
    Restored,
    /// The operator released writes and tokens after a restore.
    Released,
    /// A configuration became the active one.
    Activated,
}

display_as_serialized!(AuditAction);
