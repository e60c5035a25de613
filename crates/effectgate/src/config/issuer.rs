//! `agent_issuers`: the identity providers whose JWTs agents may present.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Spanned;
use super::values::{Endpoint, Name, Span};

/// An identity provider whose JWTs agents may present.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct IssuerEntry {
    /// The JWTs' `iss`, exactly, down to a final slash. List each issuer once.
    pub(crate) issuer: Spanned<String>,
    /// The prefix of these agents' names, as in `jwt:bot7`. Each issuer needs its own. Default: `jwt`.
    name: Option<Name>,
    /// The configured agent whose settings the issuer's agents have.
    pub(crate) agent: Spanned<Name>,
    /// What `aud` must be or include. Choose an audience that only the gate uses. Default: `public_url` followed by `/mcp`.
    pub(crate) audience: Option<String>,
    /// Where the issuer's public keys are. Default: found by OpenID Connect discovery, and then by RFC 8414.
    pub(crate) jwks_url: Option<Endpoint>,
    /// For how long the gate trusts keys that it has fetched. Default: `10m`.
    pub(crate) keys_ttl: Option<Span>,
    /// Lets the provider have a private address, and use plain HTTP.
    #[serde(default)]
    pub(crate) allow_private: bool,
    /// The scopes that a JWT must all have, in `scope` or `scp`.
    #[serde(default)]
    pub(crate) scopes: Vec<String>,
    /// The claims that name the agent and its tenant.
    #[serde(default)]
    pub(crate) claims: ClaimsEntry,
    /// The tenant of all the issuer's agents. Default: the tenant of `agent`.
    pub(crate) tenant: Option<Name>,
    /// With `claims.tenant`, the tenants that a JWT may name, as names or patterns.
    pub(crate) tenants: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClaimsEntry {
    /// The claim that names the agent. Its value has up to 200 ASCII letters, digits and `_-.@:/|+=`. Default: `sub`.
    pub(crate) agent: Option<String>,
    /// The claim that names the tenant, in place of the issuer's `tenant`. It needs `tenants`.
    pub(crate) tenant: Option<String>,
}

impl IssuerEntry {
    /// What begins the issuer's agents' names. No [`Name`] has a colon, so none of them is anyone else.
    pub(crate) fn prefix(&self) -> String {
        format!("{}:", self.name.as_ref().map_or("jwt", |name| &name.0))
    }

    /// Whether a rule that names `agent` may mean one of its agents.
    pub(crate) fn may_name(&self, agent: &str) -> bool {
        agent.to_lowercase().starts_with(&self.prefix().to_lowercase())
    }
}
