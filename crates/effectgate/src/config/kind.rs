//! What kind of source an entry is, and which keys that kind has.

use serde_saphyr::Spanned;

use super::{Config, McpEntry, SetupError, SourceEntry, SourceName};

/// The keys of every source, and those of any that is reached over HTTP.
const COMMON: &[&str] = &["tenants", "timeout", "max_response_bytes", "tools"];
const OF_HTTP: &[&str] = &["auth", "tls", "outbound_proxy", "user_agent", "allow_private"];

pub(crate) enum Kind<'c> {
    OpenApi(&'c Spanned<String>),
    Mcp(&'c Spanned<McpEntry>),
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
            match keys.find(|key| *key != own && !COMMON.contains(key) && !more.contains(key)) {
                Some(key) => {
                    Err(self.error(name, format!("`{key}` does nothing for {what}; remove it")))
                }
                None => Ok(()),
            }
        };
        match (&entry.openapi, &entry.mcp) {
            (Some(description), None) => Ok(Kind::OpenApi(description)),
            (None, Some(server)) if written["mcp"]["url"].is_null() => {
                only("mcp", &[], "an MCP server on stdio, which is set up under `mcp`")
                    .map(|()| Kind::Mcp(server))
            }
            (None, Some(server)) => {
                only("mcp", OF_HTTP, "an MCP server").map(|()| Kind::Mcp(server))
            }
            _ => {
                Err(self
                    .error(name, "a source has exactly one of `openapi: FILE` and `mcp: {...}`"))
            }
        }
    }
}
