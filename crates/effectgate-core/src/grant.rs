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

/// Lets an agent make some calls for which a person would be asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Grant {
    /// Its id.
    pub id: GrantId,
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// The tool; none if it raises the agent's level.
    pub tool: Option<String>,
    /// It covers no call that needs more than this.
    pub level: Level,
    /// A condition on the arguments.
    pub when: Option<String>,
    /// How many calls it was for.
    pub uses: u32,
    /// How many of those are left.
    pub uses_left: u32,
    /// Where it stands.
    pub state: GrantState,
    /// When it was made.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    /// When it ends.
    #[schemars(with = "Rfc3339")]
    pub expires_at: Timestamp,
    /// Who made it.
    pub by: String,
    /// The call whose approval made it.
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
    /// It can be used.
    Active,
    /// It has no uses left.
    UsedUp,
    /// Its time has run out.
    Expired,
    /// It was withdrawn.
    Revoked,
}

display_as_serialized!(GrantState);

/// A grant to be made. The default is for 100 calls to the approved tool within an hour.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GrantRequest {
    /// How many further calls it covers, up to 10,000.
    pub uses: u32,
    /// For how long, up to 30 days.
    pub ttl: Duration,
    /// A CEL condition over `args` that they must meet.
    pub when: Option<String>,
    /// It raises the agent to the call's level, for any tool.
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
