//! Working out where each hosted agent runs, from its `runtime` and the configuration's `runtimes`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::http::is_loopback;
use effectgate_core::text::clip;
use effectgate_egress::{AgentHost, Guard, Roots, Route, Secrets};
use effectgate_sandbox::GATE_ADDRESS;
use url::Url;

use super::command::Program;
use super::{CheckpointPolicy, Place, Runtime};
use crate::config::{
    AgentEntry, BindingEntry, CheckpointEntry, Config, HOSTED, HostTlsEntry, HttpUrl, RuntimeEntry,
    RuntimesEntry, SandboxEntry, SetupError, Spanned,
};
use crate::source::sandbox::load::configure;

/// The interface's limit on a version and on a checkpoint's schema, in bytes.
const MAX_NAME: usize = 256;

/// Where the interface's stock hosts listen.
const DEFAULT_PORT: u16 = 8088;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);

const DEFAULT_CALLS: u64 = 10_000;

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
        let unusable = [0, GATE_ADDRESS.port()];
        if let Some(port) = entry.port.as_ref().filter(|it| unusable.contains(&it.value)) {
            let message = format!("a command cannot serve on port {}; choose another", port.value);
            return Err(config.error(port, message));
        }
        let usual = SandboxEntry::default();
        let sandbox = entry.sandbox.as_ref().map_or(&usual, |it| &it.value);
        let written = &config.plain["agents"][name]["runtime"]["sandbox"];
        let source =
            configure(config, HOSTED, sandbox, written, false).map_err(|why| {
                match &entry.sandbox {
                    Some(sandbox) => config.error(sandbox, why),
                    None => config.error(command, why),
                }
            })?;
        let port = entry.port.as_ref().map_or(DEFAULT_PORT, |it| it.value);
        Ok(Program::new(&command.value, port, source, name))
    }

    fn host(
        &self,
        endpoint: &Spanned<HttpUrl>,
        tls: Option<&Spanned<HostTlsEntry>>,
        allow_private: bool,
    ) -> Result<AgentHost, SetupError> {
        let (config, HttpUrl(url)) = (self.config, &endpoint.value);
        let (roots, certificate) = match tls {
            Some(tls) => tls.value.resolve(config).map_err(|why| config.error(tls, why))?,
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
