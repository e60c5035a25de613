//! How a process was set up, which stays the same from revision to revision.

use std::net::SocketAddr;
use std::sync::Arc;

use super::opener::Opener;
use crate::config::{Config, SetupError};
use crate::hooks::Hook;
use crate::revision::Revision;
use crate::source::rust::Tool;

/// What the program that opens a gate has chosen.
pub(crate) struct Setup {
    pub(crate) rust_tools: Vec<Tool>,
    pub(crate) hook: Option<Hook>,

    /// Where the HTTP interfaces listen.
    pub(crate) address: SocketAddr,
    /// The HTTP interfaces speak TLS.
    pub(crate) has_tls: bool,
    pub(crate) opener: Opener,
    /// The opener is a command, which does one thing and exits.
    pub(crate) short_lived: bool,
    /// See [`Builder::require_tokens`](crate::Builder::require_tokens).
    pub(crate) needs_tokens: bool,
    /// See [`Builder::temporary`](crate::Builder::temporary).
    pub(crate) temporary: bool,
    /// The database is PostgreSQL, where no one node's file has the last word.
    pub(crate) clustered: bool,
}

impl Setup {
    /// Loads and checks all that a configuration needs, and changes nothing.
    pub(crate) async fn compile(&self, config: Config) -> Result<Arc<Revision>, SetupError> {
        let (tools, address) = (self.rust_tools.clone(), self.address);
        let compile = move || Revision::compile(config, &tools, address);
        let revision = tokio::task::spawn_blocking(compile).await.map_err(SetupError::new)??;
        for unmatched in revision.catalog.unmatched_in_rules(&revision.config) {
            tracing::warn!("{unmatched}");
        }
        if self.needs_tokens
            && let Some(problem) = revision.tokens().await.problems.first()
        {
            return Err(problem.clone());
        }
        Ok(Arc::new(revision))
    }
}
