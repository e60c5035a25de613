//! Loading an `openapi` source.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use effectgate_core::tool::Effect;
use effectgate_egress::{Auth, Deck, Secrets, Settings, Upstream};
use effectgate_openapi::{Description, Operation, Options};

use super::documents::{self, Fetched, Imported, Reach};
use super::offer::Offer;
use super::overrides::Overrides;
use super::service::{binding, forwarded_headers, settings};
use super::{Api, Entry, Means, Service, SkippedOperation, Source};
use crate::adapter::http::{HttpService, HttpTool};
use crate::adapter::snapshots::MAX_SNAPSHOT_BYTES;
use crate::config::{Config, SetupError, SourceEntry, Spanned};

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
    file: &Spanned<String>,
    gate: SocketAddr,
    secrets: &Arc<Secrets>,
) -> Result<Loaded, SetupError> {
    let mut settings =
        settings(config, name, entry, documents::as_url(&file.value), gate, secrets)?;
    let Imported { description, digest, fetched, referred } =
        import(config, name, entry, file, &settings, Options::default())?;
    let offers: Vec<_> = description.operations.iter().map(|it| it as &dyn Offer).collect();
    let skipped_names = description
        .skipped
        .iter()
        .flat_map(|it| it.id.clone().into_iter().chain([format!("{} {}", it.method, it.path)]));
    let overrides = Overrides::compile(config, entry, &offers, &skipped_names.collect::<Vec<_>>())?;

    let first_server =
        || description.operations.iter().find_map(|operation| operation.server().cloned());
    let base = description.server.clone().or_else(first_server);
    settings.credential_origins.extend(base.clone());
    let binding = binding(&config.plain["sources"][name], &settings);
    let upstream = Arc::new(Upstream::new(settings));
    let service = Arc::new(HttpService { upstream, binding, snapshots: Default::default() });
    let schemes = description.security.clone();

    let tenants = entry.tenants();
    let gets = description
        .operations
        .iter()
        .filter(|it| it.method() == "GET" && overrides.effect(*it) == Effect::Read);
    let reads: HashMap<_, _> =
        gets.map(|get| (get.path().to_owned(), get.name().to_owned())).collect();
    let snapshots = snapshot_sizes(&description.operations, &reads);
    let tools = description.operations.into_iter().map(|operation| {
        let derived = Means::derive(&operation, &reads);
        let snapshot_bytes = snapshots.get(operation.path()).copied();
        overrides.of(&operation).into_entry(name, &tenants, operation, derived, |operation| {
            Box::new(HttpTool { service: Arc::clone(&service), operation, snapshot_bytes })
        })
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
        source: Source {
            tenants,
            service: Service::Api(
                Arc::clone(&service.upstream),
                Api { digest, base, schemes, referred },
            ),
        },
    })
}

/// A source's description, with the secrets of its replies.
pub(crate) fn survey(
    config: &Config,
    name: &str,
    entry: &SourceEntry,
    file: &Spanned<String>,
    secrets: &Arc<Secrets>,
) -> Result<Description, SetupError> {
    let url = documents::as_url(&file.value);
    let settings = settings(config, name, entry, url, config.listen(), secrets)?;
    let options = Options { find_secrets: true, ..Options::default() };
    Ok(import(config, name, entry, file, &settings, options)?.description)
}

/// The paths whose resources are worth a snapshot, each with the size up to which its contents are kept.
fn snapshot_sizes(
    operations: &[Operation],
    reads: &HashMap<String, String>,
) -> HashMap<String, u64> {
    let mut sizes = HashMap::new();
    for write in operations.iter().filter(|it| Means::derive(it, reads).is_some()) {
        // A DELETE needs only to know that the resource was there.
        let size = sizes.entry(write.path().to_owned()).or_default();
        if write.method() == "PUT" {
            *size = MAX_SNAPSHOT_BYTES;
        }
    }
    sizes
}

fn import(
    config: &Config,
    name: &str,
    entry: &SourceEntry,
    file: &Spanned<String>,
    settings: &Settings,
    options: Options,
) -> Result<Imported, SetupError> {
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
        ..options
    };
    options.gate_headers.push(http::header::USER_AGENT.to_string());
    options.gate_headers.extend(settings.idempotency_header.iter().map(ToString::to_string));
    options.gate_headers.extend(settings.auth.iter().flat_map(Auth::headers));
    if let Some(Auth::Query { name, .. }) = &settings.auth {
        options.gate_query.push(name.clone());
    }
    options.extra_headers = forwarded_headers(config, entry, &options.gate_headers)?;

    let reach = Reach {
        remote: entry.references.remote,
        route: settings.route.clone(),
        offline: matches!(settings.deck, Some(Deck::Replaying(_))),
        copies: Some(config.data().join("descriptions")),
        ..Reach::files_of(config, entry)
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
