//! Every tool of one revision.

mod discovery;
pub(crate) mod documents;
mod entry;
mod incoming;
mod openapi;
mod overrides;
mod recovery;
mod references;
mod service;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use effectgate_core::call::State;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{Agent, Selector};
use effectgate_core::proposal::Proposal;
use effectgate_core::shape::size;
use effectgate_egress::Secrets;
use effectgate_openapi::Scheme;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::discovery::{Hit, Need, ToolDetail, ToolSummary};
use self::documents::Fetched;
pub(crate) use self::entry::{Confirm, Entry};
pub(crate) use self::recovery::Means;
use crate::adapter::http::Service;
use crate::adapter::rust::Tool;
use crate::config::{Config, SetupError};
use crate::search::Index;

/// The most suggestions in one result, and the largest of them.
const MAX_NEXT_CALLS: usize = 8;
const MAX_NEXT_CALL_BYTES: usize = 1000;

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
    /// In order of name.
    tools: Vec<Arc<Entry>>,
    by_route: HashMap<String, Arc<Entry>>,
    index: OnceLock<Index>,
    /// Documents from URLs, until copies of them have been kept.
    fetched: Mutex<Vec<Fetched>>,
    pub(crate) skipped: Vec<SkippedOperation>,
    pub(crate) sources: BTreeMap<String, Source>,
}

/// What is known of a configured source as a whole.
pub(crate) struct Source {
    /// Of its description's contents.
    pub(crate) digest: Digest,
    pub(crate) tenants: Selector,
    pub(crate) service: Arc<Service>,
    /// The URL that its paths are under.
    pub(crate) base: Option<Url>,
    /// How its description says that clients authenticate.
    pub(crate) schemes: Vec<Scheme>,
}

impl Catalog {
    /// Loads every source. `gate` is where the gate itself listens.
    pub(crate) fn load(
        config: &Config,
        rust_tools: &[Tool],
        gate: SocketAddr,
        secrets: &Arc<Secrets>,
    ) -> Result<Self, SetupError> {
        let mut catalog = Self::default();
        for (name, entry) in &config.file.sources {
            let openapi::Loaded { source, tools, skipped, fetched } =
                openapi::load(config, &name.0, entry, gate, secrets)?;
            catalog.tools.extend(tools.into_iter().map(Arc::new));
            catalog.skipped.extend(skipped);
            catalog.fetched.get_mut().extend(fetched);
            catalog.sources.insert(name.0.clone(), source);
        }
        for tool in rust_tools {
            catalog.tools.push(Arc::new(tool.clone().into_entry()?));
        }

        catalog.tools.sort_unstable_by(|a, b| a.policy.name.cmp(&b.policy.name));
        if let Some([twin, _]) =
            catalog.tools.array_windows().find(|[a, b]| a.policy.name == b.policy.name)
        {
            return Err(SetupError::new(format!(
                "two tools are named `{}`; rename one",
                twin.policy.name
            )));
        }
        let routes = catalog
            .tools
            .iter()
            .filter_map(|tool| Some((tool.policy.route.clone()?, Arc::clone(tool))));
        catalog.by_route = routes.collect();
        Ok(catalog)
    }

    /// The tool with this name, or this route.
    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Entry>> {
        match self.tools.binary_search_by(|tool| tool.policy.name.as_str().cmp(name)) {
            Ok(number) => self.tools.get(number),
            Err(_) => self.by_route.get(name),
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
                    let target =
                        self.get(&next.tool).filter(|target| agent.sees(&target.policy))?;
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
