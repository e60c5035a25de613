//! The `graphql` source: each root field of a schema is a tool.
//!
//! A client's own document is never passed on. `document` works out which root fields it would execute, and the gate
//! writes a new one from those calls' arguments, in `operation`. So a server cannot read it otherwise than the gate did.

mod arguments;
mod composite;
mod default_selection;
mod discovery;
mod document;
mod expand;
mod field;
mod introspection;
mod naming;
mod operation;
mod reply;
mod schema;
mod selection;
mod serve;
mod tools;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_egress::{Upstream, UpstreamSettings};
use parking_lot::Mutex;
use url::Url;

use self::tools::Api;
use super::documents::{Fetched, Reach, shown};
use super::protocol::Protocol;
use super::sync::ToolSync;
use super::tool::overrides::Overrides;
use super::upstream::{binding, proxy_route, settings};
use super::{Discovery, Loaded, Loader, ProxyRoute, Source};
use crate::config::{CaptureEntry, SetupError, Spanned, TextOr, as_url};

/// What the list of skipped operations has in place of a method.
const METHOD: &str = "GRAPHQL";

const NO_FILTER: &str = "a GraphQL client could get round this filter by not selecting what it looks at; name the field without one";

struct GraphQlSource {
    service: Arc<Service>,
    schema: SchemaOrigin,
}

/// The server, which all of a source's tools share.
struct Service {
    /// The source's name.
    name: String,
    url: Url,
    upstream: Upstream,
    /// Covers the credential's reference.
    binding: Digest,
}

enum SchemaOrigin {
    /// A file or a URL, which is the same for every tenant.
    Document {
        api: Arc<Api>,
        digest: Digest,
        /// The document, if it is from a URL, until a copy of it has been kept.
        fetched: Mutex<Vec<Fetched>>,
    },
    /// The server, which may show each tenant's credential another schema.
    Introspection { sync: ToolSync, apis: Mutex<HashMap<String, Arc<Api>>> },
}

impl Source for GraphQlSource {
    fn binding(&self) -> Digest {
        self.service.binding
    }

    fn upstream(&self) -> Option<&Upstream> {
        Some(&self.service.upstream)
    }

    fn proxy_route(&self) -> Option<ProxyRoute> {
        Some(proxy_route(&self.service.upstream, Some(self.service.url.clone())))
    }

    fn protocol(self: Arc<Self>) -> Option<Arc<dyn Protocol>> {
        Some(self)
    }

    fn url(&self) -> Option<&Url> {
        Some(&self.service.url)
    }

    fn description(&self) -> Option<(&'static str, Digest)> {
        match self.schema {
            SchemaOrigin::Document { digest, .. } => Some(("graphql", digest)),
            SchemaOrigin::Introspection { .. } => None,
        }
    }

    fn activated(&self) {
        if let SchemaOrigin::Document { fetched, .. } = &self.schema {
            Fetched::keep_all(&mut fetched.lock());
        }
    }

    fn retire(&self) {
        if let SchemaOrigin::Introspection { sync, .. } = &self.schema {
            sync.end();
        }
    }

    fn discovery(self: Arc<Self>) -> Option<Arc<dyn Discovery>> {
        let SchemaOrigin::Introspection { .. } = self.schema else { return None };
        Some(self)
    }
}

/// A source that `is_introspected` has no tools until its server has been asked for its schema.
pub(super) fn load(
    loader: Loader<'_>,
    written: &Spanned<String>,
    is_introspected: bool,
) -> Result<Loaded, SetupError> {
    let Loader { config, name, entry, .. } = loader;
    let no_url = || {
        config.error(written, "the source needs `url`, which is the endpoint; `graphql` is the schema, or `introspect` to ask the endpoint for it")
    };
    let url = entry.url.clone().ok_or_else(no_url)?.0;
    if as_url(&written.value).as_ref() == Some(&url) {
        return Err(config.error(
            written,
            "this is the endpoint; write `graphql: introspect` to ask it for its schema",
        ));
    }
    refuse_filters(loader)?;
    let mut settings = settings(loader, as_url(&written.value))?;
    settings.credential_origins.push(url.clone());
    let (mut reach, timeout) = (Reach::of(loader, &settings), settings.limits.timeout);
    let service = Service::new(loader, url, settings);

    if is_introspected {
        Overrides::check(config, entry)?;
        let schema = SchemaOrigin::Introspection {
            sync: ToolSync::new(name, METHOD, timeout),
            apis: Mutex::default(),
        };
        return Ok(Loaded {
            source: Arc::new(GraphQlSource { service, schema }),
            tools: Vec::new(),
            skipped: Vec::new(),
        });
    }
    let (fail, mut fetched) =
        (|why| config.error(written, format!("{}: {why}", shown(&written.value))), Vec::new());
    let (_, bytes) = reach.open(&written.value, &config.folder, &mut fetched).map_err(fail)?;
    let (api, skipped) =
        Api::new(&service, schema::read(&bytes).map_err(fail)?, config, entry, None)?;
    let (tools, digest) = (api.tools(), Hasher::new("schema").bytes(&bytes).finish());
    let schema =
        SchemaOrigin::Document { api: Arc::new(api), digest, fetched: Mutex::new(fetched) };
    Ok(Loaded { source: Arc::new(GraphQlSource { service, schema }), tools, skipped })
}

/// A filter in a path looks at other fields, which a client need not select.
fn refuse_filters(Loader { config, entry, .. }: Loader<'_>) -> Result<(), SetupError> {
    for response in entry.tools.values().filter_map(|tool| tool.response.as_ref()) {
        let captured = response.capture.iter().flatten().map(|it| match &it.value {
            TextOr::Text(path) | TextOr::Map(CaptureEntry { path, .. }) => {
                path.contains('?').then(|| config.error(it, NO_FILTER))
            }
        });
        let paths = response.suppress.iter().chain(&response.forward).flatten();
        let others = paths.map(|it| it.value.contains('?').then(|| config.error(it, NO_FILTER)));
        others.chain(captured).flatten().next().map_or(Ok(()), Err)?;
    }
    Ok(())
}

impl Service {
    fn new(
        Loader { config, name, .. }: Loader<'_>,
        url: Url,
        settings: UpstreamSettings,
    ) -> Arc<Self> {
        let binding = binding(&config.plain["sources"][name], &settings);
        Arc::new(Self { name: name.to_owned(), url, upstream: Upstream::new(settings), binding })
    }
}
