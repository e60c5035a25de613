//! An agent's `runtime`, and the `runtimes` that bind versions to endpoints.

mod inputs;

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_egress::{Certificate, Roots, SecretSource, TlsPin};
use schemars::JsonSchema;
use serde::Deserialize;

use super::auth::client_certificate;
use super::file::{seconds, section};
use super::sandbox::SandboxEntry;
use super::secret::SecretEntry;
use super::values::{HttpUrl, Span, Wait};
use super::{Config, Spanned};

/// Under which name commands have their workspaces. No source can have it.
pub(crate) const HOSTED: &str = "hosted-agents";

/// How the gate runs a hosted agent: at an `endpoint`, or as a `command`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuntimeEntry {
    /// The scheme, host and port of the agent's host. A matching entry of `runtimes` takes precedence.
    pub(crate) endpoint: Option<Spanned<HttpUrl>>,
    /// How the gate and the host authenticate each other. Any host but loopback needs it.
    pub(crate) tls: Option<Spanned<HostTlsEntry>>,
    /// Lets the endpoint's name resolve to a private address.
    #[serde(default)]
    pub(crate) allow_private: bool,
    /// A program and its arguments, which the gate starts in a sandbox for each attempt.
    pub(crate) command: Option<Spanned<Vec<String>>>,
    /// The settings of the command's sandbox.
    pub(crate) sandbox: Option<Spanned<SandboxEntry>>,
    /// The loopback port on which the command may serve the runtime interface. Default: `8088`.
    pub(crate) port: Option<Spanned<u16>>,
    /// The agent's version, as `name@version`. It selects a binding, and a checkpoint belongs to it. Default: `AGENT@0`.
    pub(crate) version: Option<Spanned<String>>,
    /// Has the gate save the agent's state, so that a new attempt resumes from there.
    pub(crate) checkpoint: Option<CheckpointEntry>,
    /// How long a run may take, queueing included. Default: `24h`.
    #[serde(default = "seconds::<86_400>")]
    pub(crate) deadline: Span,
    /// How many calls a run may make.
    #[serde(default, deserialize_with = "section")]
    pub(crate) budget: RunBudgetEntry,
    /// For how long the host may be out of reach before the attempt is lost. Default: `1m`.
    #[serde(default = "seconds::<60>")]
    pub(crate) patience: Span,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckpointEntry {
    /// The `schemaVersion` of the agent's checkpoints.
    pub(crate) schema: Spanned<String>,
    /// How often the gate takes a checkpoint. With `0s` it takes only the final one. Default: `30s`.
    pub(crate) interval: Option<Wait>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunBudgetEntry {
    /// The most calls in one run. Default: `10000`.
    pub(crate) calls: Option<u64>,
    /// The most writes in one run.
    pub(crate) writes: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RuntimesEntry {
    /// The endpoint for each version of a hosted agent. An exact version beats `name@*`.
    #[serde(deserialize_with = "section")]
    pub(crate) bindings: Vec<Spanned<BindingEntry>>,
    /// One endpoint for every agent and version. It has no `version`.
    pub(crate) r#override: Option<Spanned<BindingEntry>>,
    /// Allows `override` beside `bindings`, which is otherwise refused.
    pub(crate) dedicated: bool,
    /// How many runs this node works on at once.
    #[serde(deserialize_with = "at_least_one")]
    pub(crate) max_runs: usize,
}

impl Default for RuntimesEntry {
    fn default() -> Self {
        Self { bindings: Vec::new(), r#override: None, dedicated: false, max_runs: 2048 }
    }
}

/// Says at which endpoint this node finds a hosted agent.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct BindingEntry {
    /// The agent version that the binding is for, as `billing@1.2.0` or `billing@*`. `override` has none.
    pub(crate) version: Option<Spanned<String>>,
    /// The scheme, host and port of the agent's host. Plain `http` goes only to loopback.
    pub(crate) endpoint: Spanned<HttpUrl>,
    /// How the gate and the host authenticate each other.
    pub(crate) tls: Option<Spanned<HostTlsEntry>>,
    /// Lets the endpoint's name resolve to a private address.
    #[serde(default)]
    pub(crate) allow_private: bool,
}

/// TLS to an agent's host. It needs a client certificate, and `ca`, `key_sha256` or both.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostTlsEntry {
    /// The file of the authority that must have signed the host's certificate. It replaces the system's roots.
    pub(crate) ca: Option<PathBuf>,
    /// The SHA-256 of the host's public key (its SubjectPublicKeyInfo), in hexadecimal or base64.
    pub(crate) key_sha256: Option<String>,
    /// The name to ask for and check. Default: the endpoint's host.
    pub(crate) server_name: Option<String>,
    /// The gate's client certificate. It may not come from the vault.
    pub(crate) certificate: Option<SecretEntry>,
    /// The client certificate's private key. It may not come from the vault.
    pub(crate) key: Option<SecretEntry>,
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

impl HostTlsEntry {
    fn certificate(&self, folder: &Path) -> Result<Option<Certificate>, &'static str> {
        client_certificate(self.certificate.as_ref(), self.key.as_ref(), folder)
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.ca.is_some() || self.key_sha256.is_some()
    }

    pub(crate) fn resolve(&self, config: &Config) -> Result<(Roots, Option<Certificate>), String> {
        let certificate = self.certificate(&config.folder)?;
        if certificate.is_none() && !self.is_pinned() && self.server_name.is_none() {
            return Err("`tls` is empty; give it `ca` or `key_sha256`, or remove it".into());
        }
        let is_in_vault = |part: &SecretSource| matches!(part, SecretSource::Vault { .. });
        if certificate.as_ref().is_some_and(|it| is_in_vault(&it.chain) || is_in_vault(&it.key)) {
            return Err("a host cannot use a tenant's vault; use `env`, `file` or `command`".into());
        }
        let read = |path: &PathBuf| {
            config.authorities(path).map_err(|why| format!("{}: {why}", path.display()))
        };
        let pin = TlsPin {
            authorities: self.ca.as_ref().map(read).transpose()?,
            key_sha256: self.key_sha256.as_deref().map(sha256).transpose()?,
            server_name: self.server_name.clone(),
        };
        Ok((Roots::pinned(pin)?, certificate))
    }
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
mod tests {
    use super::sha256;

    #[test]
    fn a_pinned_key_may_be_written_in_hexadecimal_or_base64() {
        let hexadecimal = "e3:B0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(
            sha256(hexadecimal).unwrap(),
            sha256("47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=").unwrap()
        );
    }
}
