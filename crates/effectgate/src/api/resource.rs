//! The gate as an OAuth protected resource.

use indexmap::IndexSet;

use super::gate::Gate;

/// What RFC 9728 has a client learn of the gate.
#[derive(Debug)]
#[non_exhaustive]
pub struct ProtectedResource {
    /// The URL of the MCP endpoint.
    pub resource: String,
    /// The issuers.
    pub authorization_servers: Vec<String>,
    /// The scopes that any of the issuers requires.
    pub scopes: Vec<String>,
}

/// None if the gate takes no JWTs.
pub fn protected_resource(gate: &Gate) -> Option<ProtectedResource> {
    let revision = gate.node().revision();
    let entries = || revision.config.file.agent_issuers.iter().map(|entry| &entry.value);
    entries().next()?;
    let scopes: IndexSet<_> = entries().flat_map(|it| it.scopes.clone()).collect();
    Some(ProtectedResource {
        resource: gate.node().mcp_url(),
        authorization_servers: entries().map(|it| it.issuer.value.clone()).collect(),
        scopes: scopes.into_iter().collect(),
    })
}
