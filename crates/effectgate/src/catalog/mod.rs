//! Every tool of one revision.

mod chosen;
mod discovery;
pub(crate) mod documents;
mod entry;
mod incoming;
mod mcp;
mod offer;
pub(crate) mod openapi;
mod overrides;
mod recovery;
mod references;
mod sandbox;
mod service;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use effectgate_core::call::State;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{Pins, ServerId};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{Agent, Selector};
use effectgate_core::proposal::Proposal;
use effectgate_core::shape::size;
use effectgate_egress::{Secrets, Upstream};
use effectgate_openapi::Scheme;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::discovery::{Hit, Need, ToolDetail, ToolSummary};
use self::documents::Fetched;
pub(crate) use self::entry::{Confirm, Entry};
pub(crate) use self::offer::Offer;
pub(crate) use self::recovery::Means;
pub(crate) use self::sandbox::yard;
use crate::adapter::mcp::Mount;
use crate::adapter::rust::Tool;
use crate::adapter::sandbox::Yard;
use crate::config::{Config, Input, Kind, SetupError};
use crate::search::Index;

/// The most suggestions in one result, and the largest of them.
const MAX_NEXT_CALLS: usize = 8;
const MAX_NEXT_CALL_BYTES: usize = 1000;

/// An operation of a description, or a tool of an MCP server, that is not offered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SkippedOperation {
    /// Its source.
    pub source: String,
    /// Its HTTP method, or `MCP`.
    pub method: String,
    /// Its path, or its server's name for it; `*` for all of that server's.
    pub path: String,
    /// Why it is not offered.
    pub reason: String,
}

impl SkippedOperation {
    pub(crate) fn of_server(source: &str, name: &str, reason: String) -> Self {
        Self { source: source.to_owned(), method: "MCP".into(), path: name.to_owned(), reason }
    }
}

/// What MCP servers have been seen to offer.
pub(crate) type AllPins = BTreeMap<ServerId, Arc<Pins>>;

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// In order of name, and then of tenant.
    tools: Vec<Arc<Entry>>,
    /// By their other names, each of which several tenants may have.
    aliases: HashMap<String, Vec<Arc<Entry>>>,
    index: Arc<OnceLock<Index>>,
    /// Documents from URLs, until copies of them have been kept.
    fetched: Arc<Mutex<Vec<Fetched>>>,
    pub(crate) skipped: Vec<SkippedOperation>,
    pub(crate) sources: BTreeMap<String, Source>,
    /// The version of the pins that its MCP tools are made from.
    pub(crate) pins_version: u64,
    /// The same for each server, with what it has that is not offered.
    pub(crate) pinned: BTreeMap<ServerId, (u64, Vec<SkippedOperation>)>,
}

/// What is known of a configured source as a whole.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) tenants: Selector,
    pub(crate) service: Service,
}

/// What a source's calls go to.
#[derive(Clone)]
pub(crate) enum Service {
    Api(Arc<Upstream>, Api),
    Mcp(Arc<Upstream>, Arc<Mount>),
    Sandbox(Arc<Yard>),
}

/// What its description says.
#[derive(Clone)]
pub(crate) struct Api {
    /// Of the description's contents.
    pub(crate) digest: Digest,
    /// The URL that its paths are under.
    pub(crate) base: Option<Url>,
    /// How clients authenticate.
    pub(crate) schemes: Vec<Scheme>,
    /// The files that it refers to.
    referred: BTreeSet<PathBuf>,
}

impl Catalog {
    /// Loads every source. `gate` is where the gate itself listens.
    pub(crate) fn load(
        config: &Config,
        rust_tools: &[Tool],
        gate: SocketAddr,
        secrets: &Arc<Secrets>,
    ) -> Result<Self, SetupError> {
        // First without the sources, since loading one may already write its cassette.
        let mut catalog = Self::default();
        config.check_workspaces(|| catalog.inputs(config))?;
        for (key, entry) in &config.file.sources {
            let name = &key.value.0;
            let source = match config.kind_of(key, entry)? {
                Kind::Mcp(server) => mcp::load(config, name, entry, server, gate, secrets)?,
                Kind::Sandbox(settings) => {
                    let (source, tools) = sandbox::load(config, name, entry, settings)?;
                    catalog.tools.extend(tools.into_iter().map(Arc::new));
                    source
                }
                Kind::OpenApi(file) => {
                    let openapi::Loaded { source, tools, skipped, fetched } =
                        openapi::load(config, name, entry, file, gate, secrets)?;
                    catalog.tools.extend(tools.into_iter().map(Arc::new));
                    catalog.skipped.extend(skipped);
                    catalog.fetched.lock().extend(fetched);
                    source
                }
            };
            catalog.sources.insert(name.clone(), source);
        }
        config.check_workspaces(|| catalog.inputs(config))?;
        for tool in rust_tools {
            catalog.tools.push(Arc::new(tool.clone().into_entry()?));
        }

        catalog.arrange();
        if let Some([twin, _]) =
            catalog.tools.array_windows().find(|[a, b]| a.policy.name == b.policy.name)
        {
            return Err(SetupError::new(format!(
                "two tools are named `{}`; rename one",
                twin.policy.name
            )));
        }
        Ok(catalog)
    }

    /// Every file and folder that the gate loads or runs under `config`. It blocks.
    pub(crate) fn inputs(&self, config: &Config) -> Result<Vec<Input>, SetupError> {
        let mut inputs = config.inputs()?;
        for (name, source) in &self.sources {
            if let Service::Api(_, api) = &source.service {
                let role = format!("referred to by the description of the source `{name}`");
                inputs.extend(api.referred.iter().map(|file| Input::file(file.clone(), &role)));
            }
        }
        Ok(inputs)
    }

    /// This catalog with the tools of these pins, which are those of `version`.
    pub(crate) fn with_pins(&self, config: &Config, all: &AllPins, version: u64) -> Self {
        let mut catalog = Self { pins_version: version, ..self.clone() };
        let (mut changed, mut fresh) = (HashSet::new(), Vec::new());
        for (key, entry) in &config.file.sources {
            let Some(Source { tenants, service: Service::Mcp(_, mount) }) =
                self.sources.get(&key.value.0)
            else {
                continue;
            };
            let is_news = |pins: &&Arc<Pins>| {
                pins.id.source == mount.source
                    && tenants.selects(&pins.id.tenant)
                    && self.pinned.get(&pins.id).is_none_or(|(known, _)| *known != pins.version)
            };
            for pins in all.values().filter(is_news) {
                let (tools, skipped) = mcp::tools(config, entry, mount, pins);
                fresh.extend(tools.into_iter().map(Arc::new));
                changed.insert((&*pins.id.source, Some(&*pins.id.tenant)));
                catalog.pinned.insert(pins.id.clone(), (pins.version, skipped));
            }
        }
        if !changed.is_empty() {
            catalog
                .tools
                .retain(|tool| !changed.contains(&(&*tool.policy.source, tool.tenant.as_deref())));
            catalog.tools.extend(fresh);
            catalog.arrange();
        }
        catalog
    }

    /// The tool with this name, or this route. Without a `tenant`, any tenant's will do.
    pub(crate) fn get(&self, tenant: Option<&str>, name: &str) -> Option<&Arc<Entry>> {
        let is_theirs = |tool: &&Arc<Entry>| {
            tool.tenant.as_deref().zip(tenant).is_none_or(|(its, theirs)| its == theirs)
        };
        let from = |tenant| {
            self.tools.get(self.tools.partition_point(|tool| tool.place() < (name, tenant)))
        };
        let mut named =
            [None, tenant].into_iter().filter_map(from).filter(|tool| tool.policy.name == name);
        named.find(is_theirs).or_else(|| self.aliases.get(name)?.iter().find(is_theirs))
    }

    /// The MCP servers that `tenant` has.
    pub(crate) fn mounts<'c>(
        &'c self,
        tenant: Option<&str>,
    ) -> impl Iterator<Item = &'c Arc<Mount>> {
        let theirs = self
            .sources
            .values()
            .filter(move |it| tenant.is_none_or(|tenant| it.tenants.selects(tenant)));
        theirs.filter_map(|source| {
            if let Service::Mcp(_, mount) = &source.service { Some(mount) } else { None }
        })
    }

    /// The `sandbox` sources.
    pub(crate) fn yards(&self) -> impl Iterator<Item = &Arc<Yard>> {
        self.sources.values().filter_map(|source| {
            if let Service::Sandbox(yard) = &source.service { Some(yard) } else { None }
        })
    }

    fn arrange(&mut self) {
        self.tools.sort_by(|a, b| a.place().cmp(&b.place()));
        (self.aliases, self.index) = Default::default();
        for tool in &self.tools {
            for alias in tool.policy.route.as_deref().into_iter().chain(tool.transparent_name()) {
                self.aliases.entry(alias.to_owned()).or_default().push(Arc::clone(tool));
            }
        }
    }

    /// Every tool, in order of name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.tools.iter().map(Arc::as_ref)
    }

    /// The outcome as it is stored: with the calls that may follow it.
    pub(crate) fn finish(
        &self,
        tool: &Entry,
        agent: &Agent,
        proposal: &Proposal,
        mut outcome: Outcome,
    ) -> Outcome {
        if let (State::Succeeded, Some(result)) = (outcome.ending.state, &mut outcome.result) {
            let usable =
                tool.next_calls(proposal.arguments(), result).into_iter().filter_map(|mut next| {
                    let target = self
                        .get(Some(&agent.tenant), &next.tool)
                        .filter(|target| agent.sees(&target.policy))?;
                    target
                        .tuning
                        .iter()
                        .flat_map(|tuning| &tuning.fixed)
                        .for_each(|fixed| fixed.remove(&mut next.arguments));
                    (size(&next) <= MAX_NEXT_CALL_BYTES).then_some(next)
                });
            result.next_calls = usable.take(MAX_NEXT_CALLS).collect();
        }
        outcome
    }

    /// The documents that came from URLs, the first time that it is asked.
    pub(crate) fn take_fetched(&self) -> Vec<Fetched> {
        std::mem::take(&mut self.fetched.lock())
    }
}

/// The answer for a tool that does not exist, and word for word for one that is hidden.
pub(crate) fn unknown_tool() -> Error {
    error(Code::UnknownTool, "there is no such tool")
}
