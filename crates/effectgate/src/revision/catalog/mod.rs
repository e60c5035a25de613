//! Every tool of one revision.

mod discovery;
mod incoming;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use effectgate_core::call::State;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{Pins, ServerId};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{Agent, Selector};
use effectgate_core::proposal::Proposal;
use effectgate_core::shape::size;
use effectgate_core::text::suggest;
use effectgate_egress::{HostPort, Secrets};
use url::Url;

pub use self::discovery::{Hit, Need, ToolDetail, ToolSummary};
use super::search::Index;
use crate::config::{Config, Input, SetupError};
use crate::source::rust::Tool;
use crate::source::tool::CatalogTool;
use crate::source::{Discovery, Loaded, Loader, SkippedOperation, Source, connect};

/// The most suggestions in one result, and the largest of them.
const MAX_NEXT_CALLS: usize = 8;
const MAX_NEXT_CALL_BYTES: usize = 1000;

/// What MCP servers have been seen to offer.
pub(crate) type AllPins = BTreeMap<ServerId, Arc<Pins>>;

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// In order of name, and then of tenant.
    tools: Vec<Arc<CatalogTool>>,
    /// They are in no list, since the policy is about the tools that they are made of.
    composites: Vec<Arc<CatalogTool>>,
    /// By their other names, each of which several tenants may have.
    aliases: HashMap<String, Vec<Arc<CatalogTool>>>,
    index: Arc<OnceLock<Index>>,

    pub(crate) skipped: Vec<SkippedOperation>,
    pub(crate) sources: BTreeMap<String, CatalogSource>,
    /// The version of the pins that its MCP tools are made from.
    pub(crate) pins_version: u64,
    /// The version of each server's pins, with what it has that is not offered.
    pub(crate) pinned: BTreeMap<ServerId, (u64, Vec<SkippedOperation>)>,
}

/// A configured source, and the tenants that have it.
#[derive(Clone)]
pub(crate) struct CatalogSource {
    pub(crate) tenants: Selector,
    pub(crate) source: Arc<dyn Source>,
    /// The URLs that its requests go under.
    urls: BTreeSet<Url>,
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
            let loader = Loader { config, name, entry, gate, secrets };
            let Loaded { source, tools, skipped } = loader.load(config.kind_of(key, entry)?)?;
            let servers = tools.iter().filter_map(|tool| tool.adapter.info().server);
            let urls: BTreeSet<_> = servers.chain(source.url()).collect();
            let urls = urls.into_iter().cloned().collect();
            catalog.add(tools);
            catalog.skipped.extend(skipped);
            let tenants = entry.tenants();
            catalog.sources.insert(name.clone(), CatalogSource { tenants, source, urls });
        }
        config.check_workspaces(|| catalog.inputs(config))?;
        for tool in rust_tools {
            catalog.tools.push(Arc::new(tool.clone().into_catalog_tool()?));
        }

        catalog.arrange();
        let mut pairs = catalog.tools.array_windows();
        if let Some([duplicate, _]) = pairs.find(|[a, b]| a.policy.name == b.policy.name) {
            let name = &duplicate.policy.name;
            return Err(SetupError::new(format!("two tools are named `{name}`; rename one")));
        }
        Ok(catalog)
    }

    /// Every file and folder that the gate loads or runs under `config`. It blocks.
    pub(crate) fn inputs(&self, config: &Config) -> Result<Vec<Input>, SetupError> {
        let mut inputs = config.inputs()?;
        for (name, CatalogSource { source, .. }) in &self.sources {
            let role = format!("referred to by the description of the source `{name}`");
            inputs.extend(source.referred_files().into_iter().map(|file| Input::file(file, &role)));
        }
        Ok(inputs)
    }

    /// This catalog with the tools of these pins, which are those of `version`.
    pub(crate) fn with_pins(&self, config: &Config, all: &AllPins, version: u64) -> Self {
        let mut catalog = Self { pins_version: version, ..self.clone() };
        let (mut changed, mut fresh) = (HashSet::new(), Vec::new());
        for (key, entry) in &config.file.sources {
            let name = &key.value.0;
            let Some(CatalogSource { tenants, source, .. }) = self.sources.get(name) else {
                continue;
            };
            let Some(discovery) = Arc::clone(source).discovery() else { continue };
            let is_new = |pins: &&Arc<Pins>| {
                pins.id.source == *name
                    && tenants.selects(&pins.id.tenant)
                    && self.pinned.get(&pins.id).is_none_or(|(known, _)| *known != pins.version)
            };
            for pins in all.values().filter(is_new) {
                let (tools, skipped) = Arc::clone(&discovery).tools(config, entry, pins);
                fresh.extend(tools);
                changed.insert((&*pins.id.source, Some(&*pins.id.tenant)));
                catalog.pinned.insert(pins.id.clone(), (pins.version, skipped));
            }
        }
        if !changed.is_empty() {
            for tools in [&mut catalog.tools, &mut catalog.composites] {
                tools.retain(|tool| {
                    !changed.contains(&(&*tool.policy.source, tool.tenant.as_deref()))
                });
            }
            catalog.add(fresh);
            catalog.arrange();
        }
        catalog
    }

    /// The tool with this name, or this route. Without a `tenant`, any tenant's will do.
    pub(crate) fn get(&self, tenant: Option<&str>, name: &str) -> Option<&Arc<CatalogTool>> {
        let is_theirs = |tool: &&Arc<CatalogTool>| {
            tool.tenant.as_deref().zip(tenant).is_none_or(|(its, theirs)| its == theirs)
        };
        let from = |tenant| {
            self.tools.get(self.tools.partition_point(|tool| tool.sort_key() < (name, tenant)))
        };
        let mut named =
            [None, tenant].into_iter().filter_map(from).filter(|tool| tool.policy.name == name);
        named.find(is_theirs).or_else(|| self.aliases.get(name)?.iter().find(is_theirs))
    }

    /// The URLs of `tenant`'s sources, each with its source's name.
    pub(crate) fn urls(&self, tenant: &str) -> impl Iterator<Item = (&str, &Url)> {
        let theirs = self.sources.iter().filter(move |(_, it)| it.tenants.selects(tenant));
        theirs.flat_map(|(name, it)| it.urls.iter().map(move |url| (name.as_str(), url)))
    }

    /// The hosts and ports of `tenant`'s sources.
    pub(crate) fn addresses(&self, tenant: &str) -> Vec<HostPort> {
        self.urls(tenant).filter_map(|(_, url)| HostPort::of(url)).collect()
    }

    /// The sources whose tools are discovered, by name: all of them, or those that `tenant` has.
    pub(crate) fn discovered(
        &self,
        tenant: Option<&str>,
    ) -> impl Iterator<Item = (&str, Arc<dyn Discovery>)> {
        let has = move |it: &CatalogSource| tenant.is_none_or(|tenant| it.tenants.selects(tenant));
        let theirs = self.sources.iter().filter(move |(_, it)| has(it));
        theirs.filter_map(|(name, it)| Some((name.as_str(), Arc::clone(&it.source).discovery()?)))
    }

    /// The names in the policy's `tools` that match no tool, each as a message with its line.
    pub(crate) fn unmatched_in_rules(&self, config: &Config) -> impl Iterator<Item = SetupError> {
        let names = config.file.policy.iter().flat_map(|rule| rule.tools.iter().flatten());
        let is_judged =
            |name: &str| self.get(None, name).is_some_and(|tool| !tool.policy.is_composite);
        names.filter(move |name| !is_judged(&name.value)).filter_map(|name| {
            let fix = self.fix_unless_matched(&name.value, |_| true)?;
            Some(config.error(name, format!("`{}` matches no tool; {fix}", name.value)))
        })
    }

    /// What may have been meant by a `pattern` that matches no tool `among` these, and none that a server could have.
    pub(crate) fn fix_unless_matched(
        &self,
        pattern: &str,
        among: impl Fn(&CatalogTool) -> bool,
    ) -> Option<String> {
        let selector = Selector::new([pattern]);
        let source = Selector::new(pattern.split(['_', ':']).next());
        let tools = || self.iter().filter(|tool| among(tool));
        let is_matched = tools().any(|tool| selector.selects_tool(&tool.policy))
            || self.discovered(None).any(|(name, _)| source.selects(name));
        (!is_matched).then(|| suggest(pattern, tools().map(|tool| tool.policy.name.as_str())))
    }

    fn add(&mut self, tools: Vec<Arc<CatalogTool>>) {
        for tool in tools {
            if tool.policy.is_composite { &mut self.composites } else { &mut self.tools }
                .push(tool);
        }
    }

    fn arrange(&mut self) {
        self.tools.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        (self.aliases, self.index) = Default::default();
        // It can be called and decided like any other, but is in no list.
        self.aliases.insert(connect::CONNECT.to_owned(), vec![connect::tool()]);
        for tool in &self.composites {
            self.aliases.entry(tool.policy.name.clone()).or_default().push(Arc::clone(tool));
        }
        for tool in &self.tools {
            for alias in tool.policy.route.as_deref().into_iter().chain(tool.transparent_name()) {
                self.aliases.entry(alias.to_owned()).or_default().push(Arc::clone(tool));
            }
        }
    }

    /// Every tool, in order of name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &CatalogTool> {
        self.tools.iter().map(Arc::as_ref)
    }

    /// The outcome as it is stored: with the calls that may follow it.
    pub(crate) fn finish(
        &self,
        tool: &CatalogTool,
        agent: &Agent,
        proposal: &Proposal,
        mut outcome: Outcome,
    ) -> Outcome {
        if let (State::Succeeded, Some(result)) = (outcome.ending.state, &mut outcome.result) {
            let suggested = tool.next_calls(proposal.arguments(), result);
            let usable = suggested.into_iter().filter_map(|mut next| {
                let target = self.get(Some(&agent.tenant), &next.tool)?;
                target.fixed().iter().for_each(|fixed| fixed.remove(&mut next.arguments));
                (agent.sees(&target.policy) && size(&next) <= MAX_NEXT_CALL_BYTES).then_some(next)
            });
            result.next_calls = usable.take(MAX_NEXT_CALLS).collect();
        }
        outcome
    }
}

/// The answer for a tool that does not exist, and word for word for one that is hidden.
pub(crate) fn unknown_tool() -> Error {
    error(Code::UnknownTool, "there is no such tool")
}
