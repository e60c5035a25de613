//! Grants: authority that an approval leaves behind.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::CallId;
use crate::error::{Code, Error, error};
use crate::id::identifier;
use crate::timing::Rfc3339;
use crate::tool::{Level, display_as_serialized};

/// The most uses, and the longest life, of one grant.
const MAX_USES: u32 = 10_000;
const MAX_TTL: Duration = Duration::from_secs(30 * 86_400);

/// Lets an agent make a limited number of calls that would otherwise wait for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Grant {
    /// The grant's id.
    pub id: GrantId,
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// The tool; none if the grant raises the agent's level.
    pub tool: Option<String>,
    /// The highest level that a covered call may need.
    pub level: Level,
    /// A condition on the arguments.
    pub when: Option<String>,
    /// How many calls the grant covered when it was made.
    pub uses: u32,
    /// How many more calls the grant covers.
    pub uses_left: u32,
    /// The grant's state.
    pub state: GrantState,
    /// When the grant was made.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    /// When the grant ends.
    #[schemars(with = "Rfc3339")]
    pub expires_at: Timestamp,
    /// Who made the grant.
    pub by: String,
    /// The call whose approval made the grant.
    pub call: CallId,
}

identifier! {
    /// A grant's id: `grant_` and 32 hexadecimal digits.
    GrantId, "grant", no_such_grant
}

/// The answer for a grant that does not exist, and word for word for one that is someone else's.
pub fn no_such_grant() -> Error {
    error(Code::NotFound, "there is no such grant")
}

/// Where a grant stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GrantState {
    /// The grant can be used.
    Active,
    /// The grant has no uses left.
    UsedUp,
    /// The grant's time has run out.
    Expired,
    /// The grant was withdrawn.
    Revoked,
}

display_as_serialized!(GrantState);

/// A grant to be made. The default is for 100 calls to the approved tool within an hour.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GrantRequest {
    /// How many further calls the grant covers, up to 10,000.
    pub uses: u32,
    /// How long the grant lasts, up to 30 days.
    pub ttl: Duration,
    /// A CEL condition over `args` that a covered call must meet.
    pub when: Option<String>,
    /// The grant raises the agent to the call's level, for any tool.
    pub raise: bool,
}

impl Default for GrantRequest {
    fn default() -> Self {
        Self { uses: 100, ttl: Duration::from_secs(3600), when: None, raise: false }
    }
}

impl GrantRequest {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !(1..=MAX_USES).contains(&self.uses) || self.ttl.is_zero() || self.ttl > MAX_TTL {
            let message = format!(
                "a grant has 1 to {MAX_USES} `uses`, and a `ttl` above 0 and up to 30 days"
            );
            return Err(error(Code::BadRequest, message));
        }
        Ok(())
    }
}
