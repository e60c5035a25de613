//! Every tool of one revision.

pub(crate) mod openapi;
mod overrides;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::policy::{Agent, LevelRule, Selector, ToolPolicy};
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::{Fault, InputSchema};
use effectgate_core::tool::{Dedupe, Effect, Level};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::adapter::Adapter;
use crate::adapter::rust::Tool;
use crate::config::{Config, SetupError};

/// A tool, as lists show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSummary {
    /// Its name.
    pub name: String,
    /// What it does, in one line.
    pub summary: String,
    /// The level that it needs; none if that is computed from the arguments.
    pub level: Option<Level>,
    /// Whether it changes anything.
    pub effect: Effect,
    /// Its HTTP method.
    pub method: Option<String>,
    /// Its path, as the description spells it.
    pub path: Option<String>,
}

/// All that an agent needs in order to call a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolDetail {
    /// What lists show.
    #[serde(flatten)]
    pub tool: ToolSummary,
    /// What it does, at length.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
}

/// An operation of a description that did not become a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedOperation {
    /// Its source.
    pub source: String,
    /// Its HTTP method.
    pub method: String,
    /// Its path.
    pub path: String,
    /// Why.
    pub reason: String,
}

#[derive(Default)]
pub(crate) struct Catalog {
    by_name: BTreeMap<String, Arc<Entry>>,
    by_route: HashMap<String, Arc<Entry>>,
    pub(crate) skipped: Vec<SkippedOperation>,
    pub(crate) sources: BTreeMap<String, Source>,
}

/// What is known of a configured source as a whole.
pub(crate) struct Source {
    /// Of its description's contents.
    pub(crate) digest: Digest,
    pub(crate) tenants: Selector,
}

impl Catalog {
    /// Loads every source. `gate` is where the gate itself listens.
    pub(crate) fn load(
        config: &Config,
        rust_tools: &[Tool],
        gate: SocketAddr,
    ) -> Result<Self, SetupError> {
        let mut catalog = Self::default();
        for (name, entry) in &config.file.sources {
            let openapi::Loaded { source, tools, skipped } =
                openapi::load(config, &name.0, entry, gate)?;
            tools.into_iter().try_for_each(|tool| catalog.add(tool))?;
            catalog.skipped.extend(skipped);
            catalog.sources.insert(name.0.clone(), source);
        }
        for tool in rust_tools {
            catalog.add(tool.clone().into_entry()?)?;
        }
        Ok(catalog)
    }

    /// The tool with this name, or this route.
    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(name).or_else(|| self.by_route.get(name))
    }

    /// Every tool, in order of name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.by_name.values().map(Arc::as_ref)
    }

    fn add(&mut self, entry: Entry) -> Result<(), SetupError> {
        let entry = Arc::new(entry);
        self.by_route.extend(entry.policy.route.clone().map(|route| (route, Arc::clone(&entry))));
        match self.by_name.insert(entry.policy.name.clone(), entry) {
            Some(twin) => Err(SetupError::new(format!(
                "two tools are named `{}`; rename one",
                twin.policy.name
            ))),
            None => Ok(()),
        }
    }
}

/// One tool.
pub(crate) struct Entry {
    pub(crate) policy: ToolPolicy,
    pub(crate) dedupe: Dedupe,
    pub(crate) adapter: Box<dyn Adapter>,
    /// It comes from the configuration, so every process with this revision has it.
    pub(crate) configured: bool,
    /// Of thousands of tools, few are ever called.
    definition: OnceLock<Box<Definition>>,
}

struct Definition {
    schema: InputSchema,
    digest: Digest,
}

impl Entry {
    /// A tool that only the embedding program has.
    pub(crate) fn embedded(policy: ToolPolicy, dedupe: Dedupe, adapter: Box<dyn Adapter>) -> Self {
        Self { policy, dedupe, adapter, configured: false, definition: OnceLock::new() }
    }

    fn configured(policy: ToolPolicy, dedupe: Dedupe, adapter: Box<dyn Adapter>) -> Self {
        Self { configured: true, ..Self::embedded(policy, dedupe, adapter) }
    }

    /// Normalises and validates the arguments, and builds their request.
    pub(crate) fn propose(&self, agent: &Agent, arguments: Value) -> Result<Proposal, Vec<Fault>> {
        let definition = self.definition.get_or_init(|| {
            let schema = self.adapter.input_schema();
            let digest = Hasher::new("tool")
                .text(&self.policy.effect.to_string())
                .digest(self.adapter.binding());
            Box::new(Definition {
                digest: digest.json(&schema).finish(),
                schema: InputSchema::new(schema),
            })
        });
        let arguments = definition.schema.accept(arguments)?;
        let request = self.adapter.request(&arguments)?;
        Ok(Proposal::new(agent, &self.policy, definition.digest, arguments, request))
    }

    pub(crate) fn summary(&self) -> ToolSummary {
        let about = self.adapter.about();
        ToolSummary {
            name: self.policy.name.clone(),
            summary: about.summary.to_owned(),
            level: match self.policy.level {
                LevelRule::Fixed(level) => Some(level),
                LevelRule::Computed(_) => None,
            },
            effect: self.policy.effect,
            method: about.method.map(str::to_owned),
            path: about.path.map(str::to_owned),
        }
    }

    pub(crate) fn detail(&self) -> ToolDetail {
        let description = self.adapter.about().description.to_owned();
        ToolDetail { tool: self.summary(), description, input_schema: self.adapter.input_schema() }
    }
}

/// The answer for a tool that does not exist, and word for word for one that is hidden.
pub(crate) fn unknown_tool() -> Error {
    error(Code::UnknownTool, "there is no such tool")
}
