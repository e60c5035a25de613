//! An agent's `runtime`, and the `runtimes` that bind versions to endpoints.

mod inputs;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::http::is_loopback;
use effectgate_core::text::clip;
use effectgate_egress::{
    AgentHost, Certificate, Guard, Roots, Route, SecretSource, Secrets, TlsPin,
};
use effectgate_sandbox::DOOR;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::auth::client_certificate;
use super::file::{AgentEntry, seconds, section};
use super::sandbox::SandboxEntry;
use super::secret::SecretEntry;
use super::values::{HttpUrl, Span, Wait};
use super::{Config, MAX_CA_BYTES, SetupError, Spanned, read_file};
use crate::catalog::yard;
use crate::runtime::{CheckpointPolicy, Place, Program, Runtime};

/// The interface's limit on a version and on a checkpoint's schema, in bytes.
const MAX_NAME: usize = 256;

/// Where the interface's stock hosts listen.
const DEFAULT_PORT: u16 = 8088;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const DEFAULT_CALLS: u64 = 10_000;

/// Under which name commands have their workspaces. No source can have it.
const YARD: &str = "hosted-agents";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuntimeEntry {
    endpoint: Option<Spanned<HttpUrl>>,
    tls: Option<Spanned<HostTlsEntry>>,
    #[serde(default)]
    allow_private: bool,
    command: Option<Spanned<Vec<String>>>,
    sandbox: Option<Spanned<SandboxEntry>>,
    port: Option<Spanned<u16>>,
    version: Option<Spanned<String>>,
    checkpoint: Option<CheckpointEntry>,
    #[serde(default = "seconds::<86_400>")]
    deadline: Span,
    #[serde(default, deserialize_with = "section")]
    budget: RunBudgetEntry,
    #[serde(default = "seconds::<60>")]
    patience: Span,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CheckpointEntry {
    schema: Spanned<String>,
    interval: Option<Wait>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunBudgetEntry {
    calls: Option<u64>,
    writes: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RuntimesEntry {
    #[serde(deserialize_with = "section")]
    bindings: Vec<Spanned<BindingEntry>>,
    r#override: Option<Spanned<BindingEntry>>,
    dedicated: bool,
    #[serde(deserialize_with = "at_least_one")]
    pub(crate) max_runs: usize,
}

impl Default for RuntimesEntry {
    fn default() -> Self {
        Self { bindings: Vec::new(), r#override: None, dedicated: false, max_runs: 2048 }
    }
}

/// The override is one for every version, and so names none.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BindingEntry {
    version: Option<Spanned<String>>,
    endpoint: Spanned<HttpUrl>,
    tls: Option<Spanned<HostTlsEntry>>,
    #[serde(default)]
    allow_private: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HostTlsEntry {
    ca: Option<PathBuf>,
    key_sha256: Option<String>,
    server_name: Option<String>,
    certificate: Option<SecretEntry>,
    key: Option<SecretEntry>,
}

impl Config {
    /// The client certificates with which hosts are reached. An entry of the wrong shape has none.
    pub(crate) fn certificates_for_hosts(&self) -> impl Iterator<Item = Certificate> {
        self.host_tls().filter_map(|tls| tls.certificate(&self.folder).ok()?)
    }

    /// The `tls` of every binding and of every agent's own endpoint.
    fn host_tls(&self) -> impl Iterator<Item = &HostTlsEntry> {
        let RuntimesEntry { bindings, r#override, .. } = &self.file.runtimes;
        let of_agents = self.file.agents.values().flat_map(|agent| &agent.runtime);
        let of_bindings = bindings.iter().chain(r#override).flat_map(|it| &it.value.tls);
        of_bindings.chain(of_agents.flat_map(|it| &it.value.tls)).map(|tls| &tls.value)
    }
}

/// The hosts of one configuration's `runtimes`, from which each agent's runtime is made.
pub(crate) struct Hosts<'a> {
    config: &'a Config,
    gate: SocketAddr,
    secrets: &'a Arc<Secrets>,
    overriding: Option<AgentHost>,
    /// By `name@version` or `name@*`.
    bound: HashMap<&'a str, AgentHost>,
}

impl<'a> Hosts<'a> {
    /// Checks every binding, whether or not an agent uses it. It blocks.
    pub(crate) fn load(
        config: &'a Config,
        gate: SocketAddr,
        secrets: &'a Arc<Secrets>,
    ) -> Result<Self, SetupError> {
        let RuntimesEntry { bindings, r#override, dedicated, .. } = &config.file.runtimes;
        let mut hosts = Self { config, gate, secrets, overriding: None, bound: HashMap::new() };
        for binding in bindings {
            let BindingEntry { version, endpoint, tls, allow_private } = &binding.value;
            let missing = || config.error(binding, "`version` is missing; add it");
            let version = version.as_ref().ok_or_else(missing)?;
            check_version(&version.value, true).map_err(|why| config.error(version, why))?;
            let host = hosts.host(endpoint, tls.as_ref(), *allow_private)?;
            if hosts.bound.insert(&version.value, host).is_some() {
                let message = format!("`{}` has two bindings; keep one", version.value);
                return Err(config.error(version, message));
            }
        }
        if let Some(entry) = r#override {
            let BindingEntry { version, endpoint, tls, allow_private } = &entry.value;
            if let Some(version) = version {
                let message = "an override is for every version; remove `version`, or make it one \
                               of `bindings`";
                return Err(config.error(version, message));
            }
            if !bindings.is_empty() && !dedicated {
                let message = "`override` would send every agent's runs to one host, whatever \
                               `bindings` say; remove it, or say `dedicated: true`";
                return Err(config.error(entry, message));
            }
            hosts.overriding = Some(hosts.host(endpoint, tls.as_ref(), *allow_private)?);
        }
        Ok(hosts)
    }

    /// The runtime of the agent with this name, if it is hosted.
    pub(crate) fn runtime(
        &self,
        name: &str,
        agent: &AgentEntry,
    ) -> Result<Option<Runtime>, SetupError> {
        let (config, Some(written)) = (self.config, &agent.runtime) else { return Ok(None) };
        let entry = &written.value;
        if let Some(token) = &agent.token {
            let message = "an agent with a `runtime` acts only within its runs; remove `token`";
            return Err(config.error(token, message));
        }
        let version = match &entry.version {
            Some(version) => {
                check_version(&version.value, false).map_err(|why| config.error(version, why))?;
                version.value.clone()
            }
            None => format!("{name}@0"),
        };
        let place = match &entry.command {
            Some(command) => Place::Command(self.program(name, entry, command)?),
            None => Place::Endpoint(self.endpoint(written, &version)?),
        };
        Ok(Some(Runtime {
            version,
            checkpoint: entry.checkpoint.as_ref().map(|it| it.policy(config)).transpose()?,
            deadline: entry.deadline.0,
            max_calls: entry.budget.calls.unwrap_or(DEFAULT_CALLS),
            max_writes: entry.budget.writes,
            patience: entry.patience.0,
            place,
        }))
    }

    fn endpoint(
        &self,
        written: &Spanned<RuntimeEntry>,
        version: &str,
    ) -> Result<AgentHost, SetupError> {
        let RuntimeEntry { endpoint, tls, allow_private, sandbox, port, .. } = &written.value;
        let fail = |message: &str| self.config.error(written, message);
        if sandbox.is_some() || port.is_some() {
            return Err(fail("`sandbox` and `port` go with `command`; add it, or remove them"));
        }
        if endpoint.is_none() && (tls.is_some() || *allow_private) {
            return Err(fail("`tls` and `allow_private` go with `endpoint`; put them beside it"));
        }
        let own = endpoint.as_ref().map(|it| self.host(it, tls.as_ref(), *allow_private));
        let own = own.transpose()?;
        let any_version = version.rsplit_once('@').map(|(name, _)| format!("{name}@*"));
        let bound = self.bound.get(version).or_else(|| self.bound.get(any_version.as_deref()?));
        self.overriding.as_ref().or(bound).cloned().or(own).ok_or_else(|| {
            fail(&format!(
                "`{version}` has nowhere to run; give it an `endpoint` or a `command`, or one of \
                 `runtimes.bindings`"
            ))
        })
    }

    fn program(
        &self,
        name: &str,
        entry: &RuntimeEntry,
        command: &Spanned<Vec<String>>,
    ) -> Result<Program, SetupError> {
        let config = self.config;
        if entry.endpoint.is_some() || entry.tls.is_some() || entry.allow_private {
            let message = "a `command` has no `endpoint`, `tls` or `allow_private`; keep one kind";
            return Err(config.error(command, message));
        }
        // A shell's `exec` would take a leading dash for an option of its own.
        let has_program =
            command.value.first().is_some_and(|it| !it.is_empty() && !it.starts_with('-'));
        if !has_program || command.value.iter().any(|word| word.contains('\0')) {
            return Err(
                config.error(command, "write a command as `[PROGRAM, ARGUMENT]`, with no NUL")
            );
        }
        if let Some(port) = entry.port.as_ref().filter(|it| [0, DOOR.port()].contains(&it.value)) {
            let message = format!("a command cannot serve on port {}; choose another", port.value);
            return Err(config.error(port, message));
        }
        let usual = SandboxEntry::default();
        let sandbox = entry.sandbox.as_ref().map_or(&usual, |it| &it.value);
        let written = &config.plain["agents"][name]["runtime"]["sandbox"];
        let yard =
            yard(config, YARD, sandbox, written, false).map_err(|why| match &entry.sandbox {
                Some(sandbox) => config.error(sandbox, why),
                None => config.error(command, why),
            })?;
        let port = entry.port.as_ref().map_or(DEFAULT_PORT, |it| it.value);
        Ok(Program::new(&command.value, port, yard))
    }

    fn host(
        &self,
        endpoint: &Spanned<HttpUrl>,
        tls: Option<&Spanned<HostTlsEntry>>,
        allow_private: bool,
    ) -> Result<AgentHost, SetupError> {
        let (config, HttpUrl(url)) = (self.config, &endpoint.value);
        let (roots, certificate) = match tls {
            Some(tls) => tls.value.resolve(&config.folder).map_err(|why| config.error(tls, why))?,
            None => (Roots::default(), None),
        };
        check_endpoint(url, tls.map(|it| &it.value)).map_err(|why| config.error(endpoint, why))?;
        let route = Route {
            guard: Guard { written: vec![url.clone()], allow_private, gate: Some(self.gate) },
            roots,
            proxy: None,
            secrets: Arc::clone(self.secrets),
        };
        Ok(AgentHost::new(url, route, certificate))
    }
}

impl CheckpointEntry {
    fn policy(&self, config: &Config) -> Result<CheckpointPolicy, SetupError> {
        let schema = &self.schema.value;
        if schema.trim().is_empty() || schema.len() > MAX_NAME {
            let message = "`schema` is the agent's `schemaVersion`; write it, in up to 256 bytes";
            return Err(config.error(&self.schema, message));
        }
        let interval = self.interval.map_or(DEFAULT_INTERVAL, |it| it.0);
        Ok(CheckpointPolicy { schema: schema.clone(), interval })
    }
}

impl HostTlsEntry {
    fn certificate(&self, folder: &Path) -> Result<Option<Certificate>, &'static str> {
        client_certificate(self.certificate.as_ref(), self.key.as_ref(), folder)
    }

    fn is_pinned(&self) -> bool {
        self.ca.is_some() || self.key_sha256.is_some()
    }

    fn resolve(&self, folder: &Path) -> Result<(Roots, Option<Certificate>), String> {
        let certificate = self.certificate(folder)?;
        if certificate.is_none() && !self.is_pinned() && self.server_name.is_none() {
            return Err("`tls` is empty; give it `ca` or `key_sha256`, or remove it".into());
        }
        let is_in_vault = |part: &SecretSource| matches!(part, SecretSource::Vault(_));
        if certificate.as_ref().is_some_and(|it| is_in_vault(&it.chain) || is_in_vault(&it.key)) {
            return Err("a host cannot use a tenant's vault; use `env`, `file` or `command`".into());
        }
        let read = |path: &PathBuf| {
            read_file(&folder.join(path), MAX_CA_BYTES)
                .map_err(|why| format!("{}: {why}", path.display()))
        };
        let pin = TlsPin {
            authorities: self.ca.as_ref().map(read).transpose()?,
            key_sha256: self.key_sha256.as_deref().map(sha256).transpose()?,
            server_name: self.server_name.clone(),
        };
        Ok((Roots::pinned(pin)?, certificate))
    }
}

fn check_endpoint(url: &Url, tls: Option<&HostTlsEntry>) -> Result<(), &'static str> {
    let is_loopback = is_loopback(url);
    let is_plain = url.scheme() == "http";
    if url.path().contains(|it| it != '/') {
        Err("an endpoint is a scheme, a host and a port; remove the path")
    } else if is_plain && !is_loopback {
        Err("plain `http` goes only to `localhost` or a loopback address; use `https`")
    } else if is_plain && tls.is_some() {
        Err("`tls` does nothing for plain `http`; use `https`, or remove it")
    } else if !is_loopback && tls.is_none_or(|tls| tls.certificate.is_none()) {
        Err(
            "a host beyond loopback needs a client certificate; add `certificate` and `key` to `tls`",
        )
    } else if !is_loopback && tls.is_none_or(|tls| !tls.is_pinned()) {
        Err("a host beyond loopback needs a pin; add `ca` or `key_sha256` to `tls`")
    } else {
        Ok(())
    }
}

fn check_version(text: &str, may_be_any: bool) -> Result<(), String> {
    let is_word = |word: &str| {
        !word.is_empty()
            && !word.contains(|it: char| it == '*' || it.is_whitespace() || it.is_control())
    };
    let is_well_formed = text.rsplit_once('@').is_some_and(|(name, version)| {
        is_word(name) && (is_word(version) || (may_be_any && version == "*"))
    });
    if is_well_formed && text.len() <= MAX_NAME {
        return Ok(());
    }
    let forms = if may_be_any { "`billing@1.2.0` or `billing@*`" } else { "`billing@1.2.0`" };
    Err(format!("`{}` is not an agent's version; write one such as {forms}", clip(text, 60)))
}

fn sha256(text: &str) -> Result<[u8; 32], &'static str> {
    let bytes =
        hex::decode(text.replace(':', "")).ok().or_else(|| BASE64_STANDARD.decode(text).ok());
    bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or("`key_sha256` is not a SHA-256; write its 32 bytes in hexadecimal or base64")
}

fn at_least_one<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match u32::deserialize(deserializer)? {
        0 => Err(serde::de::Error::custom("no run could start; write a number from 1")),
        count => Ok(count as usize),
    }
}

#[cfg(test)]
mod tests;
