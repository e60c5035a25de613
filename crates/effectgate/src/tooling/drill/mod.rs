//! What `effectgate drill` runs on: a harmless copy of a configuration, and the calls to make there.

mod cases;
mod descriptions;
mod settings;
mod settler;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use effectgate_core::text::suggest;
use serde::Serialize;

pub use self::cases::{DrillCase, Script};
use self::settings::{Copier, as_yaml};
pub use self::settler::Settler;
use crate::config::{Config, Documents, Kind, SetupError, as_url};
use crate::revision::{LOCAL_AGENT, Revision};

/// An argument that every tool of a replica takes, and sends as a header. With it the mock can tell
/// whose request it has, without taking the gate's word for that.
pub const LABEL: &str = "effectgate_drill";

/// What comes before a write's label, in the label of the operator's lookup for it.
pub const LOOKUP_PREFIX: &str = "lookup-for-";

/// Each source is at `/NAME` on the mock, and gets its OAuth 2 tokens at this path under `/NAME`.
pub const TOKEN_PATH: &str = "/effectgate-drill/token";

const FILE: &str = "effectgate.yaml";

/// What the user has asked to have drilled.
pub struct Scope {
    /// Names, routes or patterns; none for every write.
    pub tools: Vec<String>,
    /// One agent; none for all that are configured.
    pub agent: Option<String>,
    /// A file of calls, whose arguments take the place of made-up ones.
    pub calls: Option<PathBuf>,
    /// Files that take the place of these sources' descriptions.
    pub descriptions: HashMap<String, PathBuf>,
}

/// A configuration with the user's descriptions, agents and policy. Its only address is the mock's,
/// and its only secrets are canaries.
#[derive(Default)]
pub struct Replica {
    /// All that the replica's gate needs in the environment.
    pub environment: Vec<(String, String)>,
    /// Every secret that the replica has.
    pub canaries: Vec<Canary>,
    /// The canaries that the mock is to issue as OAuth 2 tokens, by source.
    pub access_tokens: HashMap<String, String>,
    /// The keys of the user's file that it lacks.
    pub left_out: Vec<String>,
    /// What cannot be drilled on the replica.
    pub omissions: Vec<Omission>,
    /// The replica's files, by their paths from its folder.
    files: Vec<(PathBuf, Vec<u8>)>,
    /// The agents to drill, unless the user names one.
    agents: Vec<String>,
    /// The token of each agent, and of each approver, by name.
    agent_tokens: HashMap<String, String>,
    approver_tokens: HashMap<String, String>,
}

/// A made-up secret, which must never come out of the gate.
#[derive(Clone)]
pub struct Canary {
    /// What the canary stands in for, such as `sources.shop.auth.bearer`.
    pub name: String,
    /// The source whose service knows it, if it is a credential.
    pub source: Option<String>,
    /// The secret.
    pub value: String,
}

/// Something that is not drilled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Omission {
    /// A tool, a route, a source or a key of the configuration.
    pub name: String,
    /// The agent that the omission concerns, unless it concerns all.
    pub agent: Option<String>,
    /// Why the drill leaves this out.
    pub reason: String,
}

impl Replica {
    /// Makes a replica in memory. It reads the descriptions and no other file, and blocks.
    pub fn of(config: &Config, scope: &Scope, mock: SocketAddr) -> Result<Self, SetupError> {
        let (mut described, mut omissions, mut apis) = (Vec::new(), Vec::new(), Vec::new());
        for (key, entry) in &config.file.sources {
            let name = key.value.0.as_str();
            let reason = match config.kind_of(key, entry)? {
                Kind::Mcp(_) => "an MCP server has no description to build a mock from",
                Kind::GraphQl { .. } => "the drill has no mock of a GraphQL server",
                Kind::Git(_) => "the drill has no mock of a git server",
                Kind::Sandbox(_) => "a sandbox would run real commands",
                Kind::OpenApi(at) => {
                    apis.push(name);
                    let copy =
                        |file: &Path, from| descriptions::copy(config, name, entry, file, from);
                    let copied = match scope.descriptions.get(name) {
                        Some(file) if !file.is_file() => {
                            let file = file.display();
                            return Err(SetupError::new(format!(
                                "--description: there is no file {file}; give its path from the current folder"
                            )));
                        }
                        Some(file) => Some(copy(file, Documents::Live).map_err(SetupError::new)?),
                        None if as_url(&at.value).is_some() => None,
                        None => {
                            let file = config.folder.join(&at.value);
                            Some(
                                copy(&file, config.documents.clone())
                                    .map_err(|why| config.error(at, why))?,
                            )
                        }
                    };
                    if let Some(copied) = copied {
                        described.push((name, copied));
                        continue;
                    }
                    "its description is at a URL, and the drill fetches nothing; save it, and add --description SOURCE=FILE"
                }
            };
            omissions.push(Omission::of(name, reason));
        }
        if let Some(name) = scope.descriptions.keys().find(|name| !apis.contains(&name.as_str())) {
            let fix = suggest(name, apis);
            return Err(SetupError::new(format!("there is no API source `{name}`; {fix}")));
        }
        if !config.file.agent_issuers.is_empty() {
            omissions.push(Omission::of("agent_issuers", "a JWT takes a real identity provider"));
        }

        let mut agents: Vec<_> = config.file.agents.keys().map(|name| name.0.clone()).collect();
        // `call` and `mcp` act as `local`, unless there is exactly one other agent.
        if agents.len() != 1 && !agents.iter().any(|name| name == LOCAL_AGENT) {
            agents.push(LOCAL_AGENT.to_owned());
        }
        let mut replica = Self { omissions, agents, ..Self::default() };
        let settings = Copier::new(&mut replica, mock)?.file(config, &described);
        replica.files.extend(described.into_iter().flat_map(|(_, copied)| copied.documents));
        replica.files.push((FILE.into(), as_yaml(&settings).into()));
        let sabotage = effectgate_store::sabotage().map(|(name, it)| (name.into(), it.into()));
        replica.environment.extend(sabotage);
        Ok(replica)
    }

    /// Moves the replica's files into `folder`, and gives the path of its configuration.
    pub fn write(&mut self, folder: &Path) -> io::Result<PathBuf> {
        for (path, bytes) in std::mem::take(&mut self.files) {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, bytes)?;
        }
        Ok(folder.join(FILE))
    }

    /// Loads the configuration that the replica has written to `path`, and chooses the calls to make. It blocks.
    pub fn script(&self, path: &Path, scope: &Scope) -> Result<Script, SetupError> {
        let agents = match &scope.agent {
            None => &self.agents[..],
            Some(name) if self.agent_tokens.contains_key(name) => std::slice::from_ref(name),
            Some(name) => {
                let fix = suggest(name, self.agents.iter().map(String::as_str));
                return Err(SetupError::new(format!("there is no agent `{name}`; {fix}")));
            }
        };
        let revision = Config::load_temporary(path).and_then(|config| {
            let gate = config.listen();
            Revision::compile(config, &[], gate)
        });
        // The user has never seen the replica, whose one line would tell them nothing.
        let revision = revision.map_err(|error| {
            let cause = error.to_string().replace(&format!("{}:1: ", path.display()), "");
            SetupError::new(format!("{cause} (`effectgate doctor` gives the line)"))
        })?;
        Script::write(self, Arc::new(revision), agents, scope)
    }
}

impl Omission {
    fn of(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { name: name.into(), agent: None, reason: reason.into() }
    }
}
