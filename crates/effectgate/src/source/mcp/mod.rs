//! The `mcp` source: the tools that an MCP server has been seen to offer, each held to its pin.

mod isolation;
mod sync;
mod tool;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::Pins;
use effectgate_core::policy::Selector;
use effectgate_egress::{McpPlace, McpServer, Upstream, Wrap};
use futures_util::future::BoxFuture;
use url::Url;

use self::isolation::Isolation;

use self::tool::McpTool;
use super::host::Host;
use super::sync::ToolSync;
use super::tool::CatalogTool;
use super::tool::offer::Offer;
use super::tool::overrides::Overrides;
use super::upstream::{binding, settings};
use super::{Discovery, Loaded, Loader, SkippedOperation, Source};
use crate::config::{Config, McpEntry, SetupError, SourceEntry, Spanned};

/// What the tools of one server share.
struct McpSource {
    name: String,
    server: McpServer,
    /// None for a server on HTTP.
    isolation: Option<Arc<Isolation>>,
    upstream: Arc<Upstream>,
    settings: McpEntry,
    /// Covers the command or the credential's reference.
    binding: Digest,
    timeout: Duration,
    sync: ToolSync,
}

/// The source has no tools until its pins are known, and nothing is started for it.
pub(super) fn load(loader: Loader<'_>, server: &Spanned<McpEntry>) -> Result<Loaded, SetupError> {
    let Loader { config, name, entry, .. } = loader;
    let place = server.value.resolve(&config.folder).map_err(|why| config.error(server, why))?;
    let url = if let McpPlace::Url(url) = &place { Some(url.clone()) } else { None };
    let mut settings = settings(loader, url.clone())?;
    settings.credential_origins.extend(url);
    Overrides::check(config, entry)?;
    let isolation = match &place {
        McpPlace::Command(program) => {
            let cover = config.cover_for(name, &server.value, program);
            let cover = cover.map_err(|why| config.error(server, why))?;
            let is_wanted = server.value.isolate.unwrap_or(true);
            Some(Arc::new(Isolation::new(is_wanted.then_some(cover))))
        }
        McpPlace::Url(_) => None,
    };

    let written = &config.plain["sources"][name];
    let of_server = ["command", "env", "cwd", "answers"].map(|key| &written["mcp"][key]);
    let binding = of_server
        .into_iter()
        .fold(Hasher::new("mcp").digest(binding(written, &settings)), Hasher::json);
    let (timeout, upstream) = (settings.limits.timeout, Arc::new(Upstream::new(settings)));
    let wrap = isolation.clone().map(|it| it as Arc<dyn Wrap>);
    let source = McpSource {
        name: name.to_owned(),
        server: McpServer::new(name, place, wrap, Arc::clone(&upstream)),
        isolation,
        upstream,
        settings: server.value.clone(),
        binding: binding.finish(),
        timeout,
        sync: ToolSync::new(name, "MCP", timeout),
    };
    Ok(Loaded { source: Arc::new(source), tools: Vec::new(), skipped: Vec::new() })
}

#[async_trait]
impl Source for McpSource {
    fn binding(&self) -> Digest {
        self.binding
    }

    fn upstream(&self) -> Option<&Upstream> {
        Some(&self.upstream)
    }

    fn url(&self) -> Option<&Url> {
        self.settings.url.as_ref().map(|url| &url.0)
    }

    async fn isolation(&self) -> Option<String> {
        Some(self.isolation.as_ref()?.describe().await)
    }

    fn start(self: Arc<Self>, host: &Arc<dyn Host>, tenants: &[&str]) {
        tenants
            .iter()
            .for_each(|tenant| drop(Arc::clone(&self).first_listing(host, tenant, false)));
    }

    fn retire(&self) {
        self.sync.end();
    }

    async fn close(&self) {
        self.server.close().await;
    }

    fn discovery(self: Arc<Self>) -> Option<Arc<dyn Discovery>> {
        Some(self)
    }
}

impl Discovery for McpSource {
    fn could_have(&self, tool: &str) -> bool {
        self.settings.transparent || tool.split(['_', ':']).next() == Some(&self.name)
    }

    fn first_listing(
        self: Arc<Self>,
        host: &Arc<dyn Host>,
        tenant: &str,
        is_patient: bool,
    ) -> BoxFuture<'static, ()> {
        self.sync.watch(self.clone(), host, tenant, is_patient)
    }

    fn problems(&self) -> Vec<(String, SkippedOperation)> {
        self.sync.problems()
    }

    fn tools(
        self: Arc<Self>,
        config: &Config,
        entry: &SourceEntry,
        pins: &Pins,
    ) -> (Vec<Arc<CatalogTool>>, Vec<SkippedOperation>) {
        let (name, tenant) = (&self.name, &pins.id.tenant);
        let (mut tools, mut skipped) = (Vec::new(), Vec::new());
        for (own, pin) in &pins.tools {
            match McpTool::pinned(&self, pin) {
                Ok(tool) => tools.push((tool, Some(pin))),
                Err(reason) => skipped.push(self.sync.skipped(own, reason)),
            }
        }
        tools.extend(pins.features.iter().map(|feature| (McpTool::feature(&self, *feature), None)));

        // Those that have gone are here too, so that the operator's entries for them still fit.
        let offers: Vec<_> = tools.iter().map(|(tool, _)| tool as &dyn Offer).collect();
        let skipped_names: Vec<_> = skipped.iter().map(|it| it.path.clone()).collect();
        let overrides = match Overrides::compile(config, entry, &offers, &skipped_names) {
            Ok(overrides) => overrides,
            Err(why) => {
                return (Vec::new(), vec![self.sync.skipped("*", why.to_string())]);
            }
        };
        let tenants = Selector::new([tenant]);
        let present = tools.into_iter().filter(|(_, pin)| pin.is_none_or(|pin| !pin.is_gone));
        let entries = present.map(|(tool, pin)| {
            let settings = overrides.of(&tool);
            let mut entry =
                settings.into_catalog_tool(name, &tenants, tool, None, |it| Box::new(it));
            entry.tenant = Some(tenant.clone());
            entry.policy.is_withheld = pin.is_some_and(|pin| pin.change.is_some());
            Arc::new(entry)
        });
        for (own, pin) in pins.tools.iter().filter(|(_, pin)| pin.change.is_some() && !pin.is_gone)
        {
            let tool = &pin.tool;
            let why =
                format!("it has changed, and is withheld as {tool}; see `effectgate pin list`");
            skipped.push(self.sync.skipped(own, why));
        }
        (entries.collect(), skipped)
    }
}
