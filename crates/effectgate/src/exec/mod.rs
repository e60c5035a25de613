//! What a command has under `effectgate exec`: its folders, its variables and its listeners. The sandbox crate
//! confines it to those.

mod addresses;
#[cfg(target_os = "linux")]
mod git;
pub(crate) mod keys;
#[cfg(target_os = "linux")]
mod layout;
pub(crate) mod preset;
#[cfg(target_os = "linux")]
mod protect;
#[cfg(target_os = "linux")]
mod remotes;
pub(crate) mod trust;
#[cfg(target_os = "linux")]
mod variables;
#[cfg(target_os = "linux")]
mod view;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use effectgate_core::text::{clip, suggest};
use effectgate_egress::HostPort;

pub use self::addresses::Addresses;
use self::preset::{Client, Presets};
use crate::config::{Config, ExecEntry, HostPattern, SetupError};
use crate::features::hosts::ClientHosts;
use crate::revision::{LOCAL_AGENT, default_agent, no_such_agent};

/// One command that is to be confined, in the current folder. None of this loads a source.
pub struct Exec {
    pub(crate) config: Config,
    pub(crate) agent: String,
    settings: ExecEntry,
    presets: Presets,
    /// Empty, unless the command is a client that has a preset.
    client: Client,
    program: PathBuf,
    folder: PathBuf,
    home: PathBuf,
}

impl Exec {
    /// For running `program` as `agent`, with the preset of `client` or else of the program's own name.
    pub fn new(
        config: Config,
        agent: Option<&str>,
        client: Option<&str>,
        program: &OsStr,
    ) -> Result<Self, SetupError> {
        let agent = agent.unwrap_or(default_agent(&config)).to_owned();
        let agents = &config.file.agents;
        let settings = match agents.iter().find(|(name, _)| name.0 == agent) {
            Some((_, entry)) => entry.exec.clone(),
            None if agent == LOCAL_AGENT => ExecEntry::default(),
            None => {
                return Err(SetupError::new(no_such_agent(&agent, agents.keys().map(|it| &*it.0))));
            }
        };
        let presets = Presets::load()?;
        let by_program = Path::new(program).file_name().and_then(OsStr::to_str);
        let client =
            match (client.or(by_program).and_then(|name| presets.clients.get(name)), client) {
                (None, Some(name)) => {
                    let fix = suggest(name, presets.clients.keys().map(String::as_str));
                    return Err(SetupError::new(format!(
                        "there is no preset for `{}`; {fix}",
                        clip(name, 70)
                    )));
                }
                (found, _) => found.cloned().unwrap_or_default(),
            };
        let (folder, home) = folders()?;
        Ok(Self { config, agent, settings, presets, client, program: program.into(), folder, home })
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Where the gate listens inside, when its sources are at `sources`.
    pub fn addresses(&self, sources: &[HostPort]) -> Result<Addresses, SetupError> {
        let passed = self.settings.pass.iter().flat_map(HostPattern::addresses);
        Addresses::of(sources.iter().cloned().chain(self.client_hosts().addresses()).chain(passed))
    }

    pub(crate) fn client_hosts(&self) -> ClientHosts {
        self.client.hosts()
    }
}

/// The current folder and the home folder.
fn folders() -> Result<(PathBuf, PathBuf), SetupError> {
    let folder = std::env::current_dir()
        .map_err(|why| SetupError::new(format!("the current folder cannot be found: {why}")))?;
    let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
    let home = home.ok_or_else(|| {
        SetupError::new("this user has no home folder to hide; set HOME to one, by its full path")
    })?;
    Ok((folder, home))
}
