//! A schema that comes from the server. It is pinned when it is first seen, as an MCP server's tools are.
//!
//! A schema that has changed withholds nothing: the pinned one stays in use until the operator accepts the new one.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::error::Error;
use effectgate_core::ledger::{Pins, ServerId, SyncPins};
use effectgate_core::mcp::Listing;
use effectgate_core::secret::Scrubber;
use effectgate_egress::Keyring;
use futures_util::future::{BoxFuture, FutureExt, ready};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::tools::Api;
use super::{GraphQlSource, SchemaOrigin, introspection, schema};
use crate::config::{Config, MAX_DOCUMENT_BYTES, SourceEntry};
use crate::source::host::Host;
use crate::source::sync::Server;
use crate::source::tool::CatalogTool;
use crate::source::{Discovery, SkippedOperation};

/// How often a server is asked for its schema, which may be of several megabytes.
const PERIOD: Duration = Duration::from_secs(60 * 60);

/// The one entry of the source's pins.
const PINNED: &str = "__schema";

impl Discovery for GraphQlSource {
    fn could_have(&self, tool: &str) -> bool {
        tool.split(['_', ':']).next() == Some(&self.service.name)
    }

    fn first_listing(
        self: Arc<Self>,
        host: &Arc<dyn Host>,
        tenant: &str,
        is_patient: bool,
    ) -> BoxFuture<'static, ()> {
        match &self.schema {
            SchemaOrigin::Introspection { sync, .. } => {
                sync.watch(self.clone(), host, tenant, is_patient)
            }
            SchemaOrigin::Document { .. } => ready(()).boxed(),
        }
    }

    fn tools(
        self: Arc<Self>,
        config: &Config,
        entry: &SourceEntry,
        pins: &Pins,
    ) -> (Vec<Arc<CatalogTool>>, Vec<SkippedOperation>) {
        let (SchemaOrigin::Introspection { sync, apis }, Some(pin)) =
            (&self.schema, pins.tools.get(PINNED))
        else {
            return Default::default();
        };
        let tenant = &pins.id.tenant;
        let build = |schema| {
            Api::new(&self.service, schema, config, entry, Some(tenant))
                .map_err(|why| why.to_string())
        };
        let (api, mut skipped) = match schema::parse(sdl(&pin.definition)).and_then(build) {
            Ok(built) => built,
            Err(why) => return (Vec::new(), vec![sync.skipped("*", why)]),
        };
        let why = "the server's schema has changed, and the pinned one is in use; see `effectgate pin list`";
        skipped.extend(pin.change.iter().map(|_| sync.skipped(PINNED, why.to_owned())));
        let tools = api.tools();
        apis.lock().insert(tenant.clone(), Arc::new(api));
        (tools, skipped)
    }

    fn problems(&self) -> Vec<(String, SkippedOperation)> {
        match &self.schema {
            SchemaOrigin::Introspection { sync, .. } => sync.problems(),
            SchemaOrigin::Document { .. } => Vec::new(),
        }
    }
}

#[async_trait]
impl Server for GraphQlSource {
    async fn sync(&self, host: &dyn Host, tenant: &str) -> Result<BoxFuture<'static, ()>, String> {
        let definition = self
            .introspect(host, tenant)
            .await
            .map_err(|why| format!("its schema cannot be had: {why}"))?;
        let listing = Listing {
            tools: [(PINNED.to_owned(), definition)].into(),
            features: Vec::new(),
            problem: None,
        };
        let id = ServerId { tenant: tenant.to_owned(), source: self.service.name.clone() };
        let names = |source: &str, own: &str| [(); 2].map(|()| format!("{source}{own}"));
        host.store()
            .query(SyncPins { id, listing: Arc::new(listing), names })
            .await
            .map_err(|error| error.message)?;
        host.pins_changed(tenant, Vec::new()).await;
        Ok(sleep(PERIOD).boxed())
    }
}

impl GraphQlSource {
    /// The server's schema, as it is pinned.
    async fn introspect(&self, host: &dyn Host, tenant: &str) -> Result<Value, String> {
        let upstream = &self.service.upstream;
        let asking = async {
            let keyring = Keyring { store: host.store().clone(), tenant: tenant.to_owned() };
            let request = self.service.request(&json!({"query": introspection::QUERY}));
            let mut reply =
                upstream.download(&request, &keyring, &host.scrubber(tenant).await?).await?;
            Ok::<_, Error>((
                reply.whole(MAX_DOCUMENT_BYTES as usize).await?,
                reply.head.status,
                reply.scrubber,
            ))
        };
        let patience = upstream.settings().limits.timeout;
        let answered =
            timeout(patience, asking).await.map_err(|_| format!("it took over {patience:?}"))?;
        match answered.map_err(|error| error.message)? {
            (body, 200, scrubber) => spawn_blocking(move || definition(&body, &scrubber))
                .await
                .map_err(|why| why.to_string())?,
            (_, status, _) => Err(format!(
                "the server answered {status}; check `url` and `auth`, or give the schema as a file"
            )),
        }
    }
}

fn definition(reply: &[u8], scrubber: &Scrubber) -> Result<Value, String> {
    let definition = json!(introspection::definitions(&scrubber.bytes(reply))?);
    schema::parse(sdl(&definition)).map(|_| definition)
}

fn sdl(definition: &Value) -> String {
    definition.as_object().into_iter().flatten().filter_map(|(_, it)| it.as_str()).collect()
}
