//! Where tools come from. Each kind of source is one folder here, and one arm of [`Loader::load`].
//!
//! A kind implements [`Source`] for the source as a whole, and [`Adapter`](adapter::Adapter) for each of its
//! tools. It decides nothing, and reaches the running gate only through [`Host`].

pub(crate) mod adapter;
pub(crate) mod connect;
pub(crate) mod documents;
mod git;
mod graphql;
pub(crate) mod host;
mod mcp;
pub(crate) mod openapi;
pub(crate) mod protocol;
pub(crate) mod rust;
pub(crate) mod sandbox;
mod sync;
pub(crate) mod tool;
mod upstream;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::ledger::Pins;
use effectgate_egress::{Secrets, Upstream};
use effectgate_openapi::Scheme;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use self::host::Host;
use self::protocol::Protocol;
use self::tool::CatalogTool;
use crate::config::{Config, Kind, SetupError, SourceEntry};

/// One entry of the configuration's `sources`, loaded. Every method but the first is optional.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// Covers the settings that an approval is bound to, such as the credential's reference.
    fn binding(&self) -> Digest;

    /// The client of the source's service, if that is reached over HTTP.
    fn upstream(&self) -> Option<&Upstream> {
        None
    }

    /// How the proxy serves the source, if it does.
    fn proxy_route(&self) -> Option<ProxyRoute> {
        None
    }

    /// Present if the source's clients speak a protocol that it reads itself, where an API's send one call a request.
    fn protocol(self: Arc<Self>) -> Option<Arc<dyn Protocol>> {
        None
    }

    /// The URL that the source's requests go under, if its tools alone may not show that.
    fn url(&self) -> Option<&Url> {
        None
    }

    /// The key of the settings that names a description, and a digest of what that description holds.
    fn description(&self) -> Option<(&'static str, Digest)> {
        None
    }

    /// The files that the source has read and that the configuration does not name.
    fn referred_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Checks that the source can work on this machine, and gives the limits that are in force.
    async fn self_test(&self) -> Option<Result<Vec<String>, Error>> {
        None
    }

    /// Says how the source's program is kept from the gate's files, if it runs one on the host.
    async fn isolation(&self) -> Option<String> {
        None
    }

    /// Called once the source's revision is the active one. It may write to the data folder.
    fn activated(&self) {}

    /// Starts the background work of a source that these `tenants` have. It may be called again.
    fn start(self: Arc<Self>, _host: &Arc<dyn Host>, _tenants: &[&str]) {}

    /// Ends the source's background work, because another revision has taken its place.
    fn retire(&self) {}

    /// Ends the source's processes and sessions, because the gate is closing.
    async fn close(&self) {}

    /// Present if the source's tools are learned from its server, and pinned, while the gate runs.
    fn discovery(self: Arc<Self>) -> Option<Arc<dyn Discovery>> {
        None
    }
}

/// The part of a source whose tools are not known until its server has been asked.
pub(crate) trait Discovery: Send + Sync {
    /// Whether a tool of this name could be one of the source's.
    fn could_have(&self, tool: &str) -> bool;

    /// Starts following the server's tools for `tenant`. The future ends once the server has first answered, or
    /// has taken too long: a few seconds, unless the caller `is_patient`.
    fn first_listing(
        self: Arc<Self>,
        host: &Arc<dyn Host>,
        tenant: &str,
        is_patient: bool,
    ) -> BoxFuture<'static, ()>;

    /// The tools that one tenant's `pins` make, and what did not become a tool.
    fn tools(
        self: Arc<Self>,
        config: &Config,
        entry: &SourceEntry,
        pins: &Pins,
    ) -> (Vec<Arc<CatalogTool>>, Vec<SkippedOperation>);

    /// What is wrong with the server, for each tenant that has tried it.
    fn problems(&self) -> Vec<(String, SkippedOperation)>;
}

/// What one source is loaded from.
#[derive(Clone, Copy)]
pub(crate) struct Loader<'a> {
    pub(crate) config: &'a Config,
    pub(crate) name: &'a str,
    pub(crate) entry: &'a SourceEntry,
    /// Where the gate itself listens, which no source may call.
    pub(crate) gate: SocketAddr,
    pub(crate) secrets: &'a Arc<Secrets>,
}

/// A source, with the tools that are known without asking its server.
pub(crate) struct Loaded {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) tools: Vec<Arc<CatalogTool>>,
    pub(crate) skipped: Vec<SkippedOperation>,
}

impl Loader<'_> {
    /// Reads what the source needs, and starts nothing. It blocks.
    pub(crate) fn load(self, kind: Kind<'_>) -> Result<Loaded, SetupError> {
        match kind {
            Kind::OpenApi(description) => openapi::load(self, description),
            Kind::GraphQl { schema, is_introspected } => {
                graphql::load(self, schema, is_introspected)
            }
            Kind::Git(url) => git::load(self, url),
            Kind::Mcp(server) => mcp::load(self, server),
            Kind::Sandbox(settings) => sandbox::load::load(self, settings),
        }
    }
}

/// An operation of a description, or a tool of an MCP server, that is not offered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SkippedOperation {
    /// The name of the source.
    pub source: String,
    /// The operation's HTTP method, or `GRAPHQL` or `MCP`.
    pub method: String,
    /// The operation's path, its root field, or an MCP server's name for the tool; `*` for all of a server's tools.
    pub path: String,
    /// Why the operation is not offered.
    pub reason: String,
}

/// How a source's own clients speak to its API, which the proxy imitates.
#[derive(Default)]
pub struct ProxyRoute {
    /// Where the API's clients put their key, besides `Authorization`.
    pub schemes: Vec<Scheme>,
    /// Where the API's clients put an idempotency key, besides `Idempotency-Key`.
    pub idempotency_header: Option<String>,
    /// The URL that the API's paths are under.
    pub base: Option<Url>,
    pub(crate) protocol: Option<Arc<dyn Protocol>>,
}
