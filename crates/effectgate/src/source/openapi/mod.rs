//! The `openapi` source: each operation of a description is a tool.

pub(crate) mod documents;
mod snapshots;
mod tool;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use effectgate_core::digest::Digest;
use effectgate_core::tool::Effect;
use effectgate_egress::{Auth, Upstream, UpstreamSettings};
use effectgate_openapi::{Description, Operation, Options, Scheme, Skipped};
use parking_lot::Mutex;
use url::Url;

use self::documents::Imported;
use self::snapshots::{MAX_SNAPSHOT_BYTES, Snapshots};
use self::tool::OpenApiTool;
use super::documents::{Fetched, Reach, shown};
use super::tool::offer::Offer;
use super::tool::overrides::Overrides;
use super::tool::recovery::RecoveryMethod;
use super::upstream::{binding, forwarded_headers, proxy_route, settings};
use super::{Loaded, Loader, ProxyRoute, SkippedOperation, Source};
use crate::config::{SetupError, Spanned, as_url};

/// What the tools of one description share.
struct OpenApiSource {
    upstream: Upstream,
    /// Covers the credential's reference, and the headers that the gate adds.
    binding: Digest,
    snapshots: Mutex<Snapshots>,
    /// Covers the description's contents.
    digest: Digest,
    /// The URL that the description's paths are under.
    base: Option<Url>,
    /// How the API's own clients authenticate.
    schemes: Vec<Scheme>,
    /// The files that the description refers to.
    referred: BTreeSet<PathBuf>,
    /// Documents from URLs, until copies of them have been kept.
    fetched: Mutex<Vec<Fetched>>,
}

impl Source for OpenApiSource {
    fn binding(&self) -> Digest {
        self.binding
    }

    fn upstream(&self) -> Option<&Upstream> {
        Some(&self.upstream)
    }

    fn proxy_route(&self) -> Option<ProxyRoute> {
        let mut route = proxy_route(&self.upstream, self.base.clone());
        route.schemes.extend(self.schemes.clone());
        Some(route)
    }

    fn description(&self) -> Option<(&'static str, Digest)> {
        Some(("openapi", self.digest))
    }

    fn referred_files(&self) -> Vec<PathBuf> {
        self.referred.iter().cloned().collect()
    }

    fn activated(&self) {
        Fetched::keep_all(&mut self.fetched.lock());
    }
}

pub(super) fn load(loader: Loader<'_>, file: &Spanned<String>) -> Result<Loaded, SetupError> {
    let Loader { config, name, entry, .. } = loader;
    let mut settings = settings(loader, as_url(&file.value))?;
    let Imported { description, digest, fetched, referred } =
        import(loader, file, &settings, Options::default())?;
    let offers: Vec<_> = description.operations.iter().map(|it| it as &dyn Offer).collect();
    let names =
        |it: &Skipped| it.id.clone().into_iter().chain([format!("{} {}", it.method, it.path)]);
    let skipped_names: Vec<_> = description.skipped.iter().flat_map(names).collect();
    let overrides = Overrides::compile(config, entry, &offers, &skipped_names)?;

    let first_server =
        || description.operations.iter().find_map(|operation| operation.server().cloned());
    let base = description.server.clone().or_else(first_server);
    settings.credential_origins.extend(base.clone());
    let source = Arc::new(OpenApiSource {
        binding: binding(&config.plain["sources"][name], &settings),
        upstream: Upstream::new(settings),
        snapshots: Mutex::default(),
        digest,
        base,
        schemes: description.security.clone(),
        referred,
        fetched: Mutex::new(fetched),
    });

    let tenants = entry.tenants();
    let is_read = |it: &&Operation| it.method() == "GET" && overrides.effect(*it) == Effect::Read;
    let gets = description.operations.iter().filter(is_read);
    let reads: HashMap<_, _> =
        gets.map(|get| (get.path().to_owned(), get.name().to_owned())).collect();
    let snapshots = snapshot_sizes(&description.operations, &reads);
    let tools = description.operations.into_iter().map(|operation| {
        let derived = default_recovery(&operation, &reads);
        let snapshot_bytes = snapshots.get(operation.path()).copied();
        let settings = overrides.of(&operation);
        settings.into_catalog_tool(name, &tenants, operation, derived, |operation| {
            Box::new(OpenApiTool { source: Arc::clone(&source), operation, snapshot_bytes })
        })
    });
    let skipped = description.skipped.into_iter().map(|it| SkippedOperation {
        source: name.to_owned(),
        method: it.method,
        path: it.path,
        reason: it.reason,
    });
    Ok(Loaded { tools: tools.map(Arc::new).collect(), skipped: skipped.collect(), source })
}

/// A source's description, with the secrets of its replies.
pub(crate) fn inspect(
    loader: Loader<'_>,
    file: &Spanned<String>,
) -> Result<Description, SetupError> {
    let settings = settings(loader, as_url(&file.value))?;
    let options = Options { find_secrets: true, ..Options::default() };
    Ok(import(loader, file, &settings, options)?.description)
}

/// How the description alone lets a write be settled. `reads` has the name of each path's GET.
fn default_recovery(write: &Operation, reads: &HashMap<String, String>) -> Option<RecoveryMethod> {
    let read = reads.get(write.path())?.clone();
    matches!(write.method(), "PUT" | "DELETE").then_some(RecoveryMethod::Resource { read })
}

/// The paths whose resources are worth a snapshot, each with the size up to which its contents are kept.
fn snapshot_sizes(
    operations: &[Operation],
    reads: &HashMap<String, String>,
) -> HashMap<String, u64> {
    let mut sizes = HashMap::new();
    for write in operations.iter().filter(|it| default_recovery(it, reads).is_some()) {
        // A DELETE needs only to know that the resource was there.
        let size = sizes.entry(write.path().to_owned()).or_default();
        if write.method() == "PUT" {
            *size = MAX_SNAPSHOT_BYTES;
        }
    }
    sizes
}

fn import(
    loader @ Loader { config, name, entry, .. }: Loader<'_>,
    file: &Spanned<String>,
    settings: &UpstreamSettings,
    options: Options,
) -> Result<Imported, SetupError> {
    let fail = |why: String| config.error(file, format!("{}: {why}", shown(&file.value)));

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

    let reach = Reach::of(loader, settings);
    let imported = documents::import(&file.value, &config.folder, reach, options).map_err(fail)?;
    let Description { operations, base_path, .. } = &imported.description;
    if !operations.is_empty() && operations.iter().all(|it| it.server().is_none()) {
        let why = format!("it names no server; add `url: https://HOST{base_path}` to the source");
        return Err(fail(why));
    }
    Ok(imported)
}
