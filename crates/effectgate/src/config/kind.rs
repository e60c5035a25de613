//! What kind of source an entry is, and which keys that kind has.

use super::{
    Config, HttpUrl, McpEntry, SandboxEntry, SetupError, SourceEntry, SourceName, Spanned,
};

/// The keys of every source, those of any that has a server, and those of any that is reached over HTTP.
const COMMON: &[&str] = &["tenants", "tools"];
const OF_SERVERS: &[&str] = &["timeout", "max_response_bytes"];
const OF_HTTP: &[&str] = &["auth", "tls", "outbound_proxy", "user_agent", "allow_private"];
const OF_GRAPHQL: &[&str] = &["url", "cassette", "idempotency_header"];

const ONE_KIND: &str = "a source has exactly one of `openapi: FILE`, `graphql: FILE`, `git: URL`, `mcp: {...}` and `sandbox: {}`";

pub(crate) enum Kind<'c> {
    OpenApi(&'c Spanned<String>),
    GraphQl { schema: &'c Spanned<String>, is_introspected: bool },
    Git(&'c Spanned<HttpUrl>),
    Mcp(&'c Spanned<McpEntry>),
    Sandbox(&'c Spanned<SandboxEntry>),
}

impl Config {
    /// A key that would do nothing is an error, since it may have been meant as a protection.
    pub(crate) fn kind_of<'c>(
        &self,
        name: &Spanned<SourceName>,
        entry: &'c SourceEntry,
    ) -> Result<Kind<'c>, SetupError> {
        let written = &self.plain["sources"][&name.value.0];
        let only = |own: &str, more: &[&str], what: &str| {
            let mut keys = written.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
            let idle = keys.find(|key| *key != own && !COMMON.contains(key) && !more.contains(key));
            let Some(key) = idle else { return Ok(()) };
            Err(self.error(name, format!("`{key}` does nothing for {what}; remove it")))
        };
        let of_api = [OF_SERVERS, OF_HTTP].concat();
        let SourceEntry { openapi, graphql, git, mcp, sandbox, .. } = entry;
        match (openapi, graphql, git, mcp, sandbox) {
            (Some(description), None, None, None, None) => Ok(Kind::OpenApi(description)),
            (None, Some(schema), None, None, None) => {
                only("graphql", &[&of_api, OF_GRAPHQL].concat(), "a GraphQL API")?;
                Ok(Kind::GraphQl { schema, is_introspected: entry.is_introspected() })
            }
            (None, None, Some(url), None, None) => {
                only("git", &[&["timeout"], OF_HTTP].concat(), "a git server")
                    .map(|()| Kind::Git(url))
            }
            (None, None, None, Some(server), None) if written["mcp"]["url"].is_null() => {
                only("mcp", OF_SERVERS, "an MCP server on stdio, which is set up under `mcp`")
                    .map(|()| Kind::Mcp(server))
            }
            (None, None, None, Some(server), None) => {
                only("mcp", &of_api, "an MCP server").map(|()| Kind::Mcp(server))
            }
            (None, None, None, None, Some(sandbox)) => {
                only("sandbox", &[], "a sandbox, which is set up under `sandbox`")
                    .map(|()| Kind::Sandbox(sandbox))
            }
            _ => Err(self.error(name, ONE_KIND)),
        }
    }
}
