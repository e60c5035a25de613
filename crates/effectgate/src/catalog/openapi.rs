//! Loading an `openapi` source.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use effectgate_core::policy::{LevelRule, Selector, ToolPolicy};
use effectgate_core::reply::{ReplyRules, ResponsePolicy};
use effectgate_core::tool::{Effect, default_dedupe, default_effect, default_level};
use effectgate_egress::{Auth, Deck, Secrets, Settings, Upstream};
use effectgate_openapi::Options;

use super::documents::{self, Fetched, Imported, Reach};
use super::entry::Tuning;
use super::overrides::Overrides;
use super::service::{binding, forwarded_headers, settings};
use super::{Entry, Means, SkippedOperation, Source};
use crate::adapter::http::{HttpTool, Service};
use crate::config::{Config, DEFAULT_TENANT, SetupError, SourceEntry};

pub(super) struct Loaded {
    pub(super) source: Source,
    pub(super) tools: Vec<Entry>,
    pub(super) skipped: Vec<SkippedOperation>,
    pub(super) fetched: Vec<Fetched>,
}

pub(super) fn load(
    config: &Config,
    name: &str,
    entry: &SourceEntry,
    gate: SocketAddr,
    secrets: &Arc<Secrets>,
) -> Result<Loaded, SetupError> {
    let mut settings = settings(config, name, entry, gate, secrets)?;
    let Imported { description, digest, fetched } = import(config, name, entry, &settings)?;
    let overrides = Overrides::compile(config, entry, &description)?;

    let first_server =
        || description.operations.iter().find_map(|operation| operation.server().cloned());
    let base = description.server.clone().or_else(first_server);
    settings.credential_origins.extend(base.clone());
    let binding = binding(&config.plain["sources"][name], &settings);
    let service = Arc::new(Service { upstream: Upstream::new(settings), binding });
    let schemes = description.security.clone();

    let tenants =
        entry.tenants.as_ref().map_or_else(|| Selector::new([DEFAULT_TENANT]), Selector::new);
    let gets = description
        .operations
        .iter()
        .filter(|it| it.method() == "GET" && overrides.effect(it) == Effect::Read);
    let reads: HashMap<_, _> =
        gets.map(|get| (get.path().to_owned(), get.name().to_owned())).collect();
    let tools = description.operations.into_iter().map(|operation| {
        let (method, chosen) = (operation.method(), overrides.of(&operation));
        let effect = chosen.effect.unwrap_or_else(|| default_effect(method));
        let policy = ToolPolicy {
            name: operation.name().to_owned(),
            route: Some(format!("{name}:{method} {}", operation.path())),
            source: name.to_owned(),
            tenants: tenants.clone(),
            effect,
            level: chosen.level.unwrap_or_else(|| LevelRule::Fixed(default_level(method, effect))),
            always_ask: chosen.always_ask.unwrap_or_default(),
        };
        let dedupe = chosen.dedupe.unwrap_or_else(|| default_dedupe(method));
        let replies = ReplyRules {
            failed_when: chosen.failed_when,
            unknown_when: chosen.unknown_when,
            patterns: chosen.patterns.unwrap_or_default(),
            response: ResponsePolicy {
                forward: chosen.forward,
                suppress: chosen.suppress.unwrap_or_default(),
                capture: chosen.capture.unwrap_or_default(),
            },
        };
        let is_write = effect == Effect::Write;
        let means = chosen
            .reconcile
            .unwrap_or_else(|| Means::derive(&operation, &reads))
            .filter(|_| is_write);
        let tuning = Tuning {
            fixed: chosen.fixed,
            stamp: chosen.stamp.filter(|_| is_write),
            replies: Arc::new(replies),
            secret_arguments: chosen.secret_arguments.unwrap_or_default(),
            next: chosen.next.unwrap_or_default(),
            confirm: chosen.confirm,
        };
        Entry::new(
            policy,
            dedupe,
            Box::new(HttpTool { service: Arc::clone(&service), operation }),
            Some(tuning),
            means,
        )
    });
    let skipped = description.skipped.into_iter().map(|it| SkippedOperation {
        source: name.to_owned(),
        method: it.method,
        path: it.path,
        reason: it.reason,
    });
    Ok(Loaded {
        tools: tools.collect(),
        skipped: skipped.collect(),
        fetched,
        source: Source { digest, tenants, service: Arc::clone(&service), base, schemes },
    })
}

fn import(
    config: &Config,
    name: &str,
    entry: &SourceEntry,
    settings: &Settings,
) -> Result<Imported, SetupError> {
    let file = &entry.openapi;
    // A URL's query or user part may hold a secret.
    let shown = documents::as_url(&file.value)
        .map_or(file.value.clone(), |url| url.origin().ascii_serialization() + url.path());
    let fail = |why: String| config.error(file, format!("{shown}: {why}"));

    // What the gate fills in itself is never asked of an agent.
    let mut options = Options {
        source: name.to_owned(),
        url: entry.url.clone().map(|url| url.0),
        server_variables: entry.server_variables.clone(),
        form_brackets: entry.form_brackets,
        ..Options::default()
    };
    options.gate_headers.push(http::header::USER_AGENT.to_string());
    options.gate_headers.extend(settings.idempotency_header.iter().map(ToString::to_string));
    options.gate_headers.extend(settings.auth.iter().flat_map(Auth::headers));
    if let Some(Auth::Query { name, .. }) = &settings.auth {
        options.gate_query.push(name.clone());
    }
    options.extra_headers = forwarded_headers(config, entry, &options.gate_headers)?;

    let reach = Reach {
        root: entry.references.root.as_ref().map(|root| config.folder.join(root)),
        private: config.own_files(),
        remote: entry.references.remote,
        route: settings.route.clone(),
        offline: matches!(settings.deck, Some(Deck::Replaying(_))),
        copies: Some(config.data().join("descriptions")),
    };
    let imported = documents::import(&file.value, &config.folder, reach, options).map_err(fail)?;
    let Imported { description, .. } = &imported;
    if !description.operations.is_empty()
        && description.operations.iter().all(|it| it.server().is_none())
    {
        return Err(fail(format!(
            "it names no server; add `url: https://HOST{}` to the source",
            description.base_path
        )));
    }
    Ok(imported)
}
