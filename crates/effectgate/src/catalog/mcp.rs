//! Loading an `mcp` source, and making tools of what its server has been seen to offer.

use std::net::SocketAddr;
use std::sync::Arc;

use effectgate_core::digest::Hasher;
use effectgate_core::ledger::Pins;
use effectgate_core::policy::Selector;
use effectgate_egress::{McpPlace, McpServer, Secrets, Upstream};

use super::offer::Offer;
use super::overrides::Overrides;
use super::service::{binding, settings};
use super::{Entry, Service, SkippedOperation, Source};
use crate::adapter::mcp::{McpTool, Mount};
use crate::config::{Config, McpEntry, SetupError, SourceEntry, Spanned};

/// It has no tools until its pins are known, and nothing is started for it.
pub(super) fn load(
    config: &Config,
    name: &str,
    entry: &SourceEntry,
    server: &Spanned<McpEntry>,
    gate: SocketAddr,
    secrets: &Arc<Secrets>,
) -> Result<Source, SetupError> {
    let place = server.value.resolve(&config.folder).map_err(|why| config.error(server, why))?;
    let url = if let McpPlace::Url(url) = &place { Some(url.clone()) } else { None };
    let mut settings = settings(config, name, entry, url.clone(), gate, secrets)?;
    settings.credential_origins.extend(url);
    Overrides::check(config, entry)?;

    let written = &config.plain["sources"][name];
    let of_server = ["command", "env", "cwd", "answers"].map(|key| &written["mcp"][key]);
    let binding = of_server
        .into_iter()
        .fold(Hasher::new("mcp").digest(binding(written, &settings)), Hasher::json);
    let (timeout, upstream) = (settings.limits.timeout, Arc::new(Upstream::new(settings)));
    let mount = Mount {
        source: name.to_owned(),
        server: McpServer::new(name, place, Arc::clone(&upstream)),
        settings: server.value.clone(),
        binding: binding.finish(),
        timeout,
        watch: Default::default(),
    };
    Ok(Source { tenants: entry.tenants(), service: Service::Mcp(upstream, Arc::new(mount)) })
}

/// The tools that one tenant has of a server, and what did not become one.
pub(super) fn tools(
    config: &Config,
    entry: &SourceEntry,
    mount: &Arc<Mount>,
    pins: &Pins,
) -> (Vec<Entry>, Vec<SkippedOperation>) {
    let (source, tenant) = (&mount.source, &pins.id.tenant);
    let (mut tools, mut skipped) = (Vec::new(), Vec::new());
    for (own, pin) in &pins.tools {
        match McpTool::pinned(mount, pin) {
            Ok(tool) => tools.push((tool, Some(pin))),
            Err(reason) => skipped.push(SkippedOperation::of_server(source, own, reason)),
        }
    }
    tools.extend(pins.features.iter().map(|feature| (McpTool::feature(mount, *feature), None)));

    // Those that have gone are here too, so that the operator's entries for them still fit.
    let offers: Vec<_> = tools.iter().map(|(tool, _)| tool as &dyn Offer).collect();
    let skipped_names: Vec<_> = skipped.iter().map(|it| it.path.clone()).collect();
    let overrides = match Overrides::compile(config, entry, &offers, &skipped_names) {
        Ok(overrides) => overrides,
        Err(why) => {
            return (Vec::new(), vec![SkippedOperation::of_server(source, "*", why.to_string())]);
        }
    };
    let present = tools.into_iter().filter(|(_, pin)| pin.is_none_or(|pin| !pin.is_gone));
    let entries = present.map(|(tool, pin)| {
        let mut entry =
            overrides
                .of(&tool)
                .into_entry(source, &Selector::new([tenant]), tool, None, |it| Box::new(it));
        entry.tenant = Some(tenant.clone());
        entry.policy.is_withheld = pin.is_some_and(|pin| pin.change.is_some());
        entry
    });
    let withheld = pins.tools.iter().filter(|(_, pin)| pin.change.is_some() && !pin.is_gone).map(
        |(own, pin)| {
            SkippedOperation::of_server(
                source,
                own,
                format!(
                    "it has changed, and is withheld as {}; see `effectgate pin list`",
                    pin.tool
                ),
            )
        },
    );
    (entries.collect(), skipped.into_iter().chain(withheld).collect())
}
