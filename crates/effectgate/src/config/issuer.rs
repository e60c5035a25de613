//! `agent_issuers`: the identity providers whose JWTs agents may present.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Spanned;
use super::values::{Endpoint, Name, Span};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct IssuerEntry {
    /// Kept as it was written, since `iss` is compared as text.
    pub(crate) issuer: Spanned<String>,
    name: Option<Name>,
    /// The configured agent whose settings apply.
    pub(crate) agent: Spanned<Name>,
    pub(crate) audience: Option<String>,
    pub(crate) jwks_url: Option<Endpoint>,
    pub(crate) keys_ttl: Option<Span>,
    #[serde(default)]
    pub(crate) allow_private: bool,
    #[serde(default)]
    pub(crate) scopes: Vec<String>,
    #[serde(default)]
    pub(crate) claims: ClaimsEntry,
    pub(crate) tenant: Option<Name>,
    pub(crate) tenants: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClaimsEntry {
    pub(crate) agent: Option<String>,
    pub(crate) tenant: Option<String>,
}

impl IssuerEntry {
    /// What begins its agents' names. No [`Name`] has a colon, so none of them is anyone else.
    pub(crate) fn prefix(&self) -> String {
        format!("{}:", self.name.as_ref().map_or("jwt", |name| &name.0))
    }

    /// Whether a rule that names `agent` may mean one of its agents.
    pub(crate) fn may_name(&self, agent: &str) -> bool {
        agent.to_lowercase().starts_with(&self.prefix().to_lowercase())
    }
}
