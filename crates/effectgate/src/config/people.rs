//! `notify` and `oidc`: how people are reached, and how they sign in.

use std::collections::BTreeMap;
use std::path::Path;

use effectgate_egress::{Address, Channel, SecretSource, Username};
use schemars::JsonSchema;
use serde::Deserialize;

use super::secret::{NameEntry, SecretEntry};
use super::values::{Endpoint, FromText, HttpUrl};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NotifyEntry {
    webhook: Option<NameEntry>,
    secret: Option<SecretEntry>,
    slack: Option<SecretEntry>,
    ntfy: Option<NameEntry>,
    token: Option<SecretEntry>,
    command: Option<Vec<String>>,
    env: Option<BTreeMap<String, SecretEntry>>,
    pub(crate) tenants: Option<Vec<String>>,
}

impl NotifyEntry {
    pub(crate) fn resolve(&self, folder: &Path) -> Result<Channel, String> {
        let find = |secret: &SecretEntry| secret.resolve(folder);
        let address = |entry: &NameEntry| match entry.resolve(folder) {
            Username::Plain(url) => Endpoint::from_text(&url).map(|url| Address::Plain(url.0)),
            Username::Secret(secret) => Ok(Address::Secret(secret)),
        };
        let Self { webhook, secret, slack, ntfy, token, command, env, .. } = self;
        let channel = match ((webhook, secret), slack, (ntfy, token), (command.as_deref(), env)) {
            ((Some(url), Some(secret)), None, (None, None), (None, None)) => {
                Channel::Webhook { url: address(url)?, secret: find(secret) }
            }
            ((None, None), Some(url), (None, None), (None, None)) => {
                Channel::Slack(Address::Secret(find(url)))
            }
            ((None, None), None, (Some(url), token), (None, None)) => {
                Channel::Ntfy { url: address(url)?, token: token.as_ref().map(find) }
            }
            ((None, None), None, (None, None), (Some([program, arguments @ ..]), env)) => {
                Channel::Command {
                    program: super::secret::program(program.as_ref(), folder),
                    arguments: arguments.to_vec(),
                    folder: folder.to_owned(),
                    env: env
                        .iter()
                        .flatten()
                        .map(|(name, value)| (name.clone(), find(value)))
                        .collect(),
                }
            }
            _ => {
                return Err(
                    "a channel is one of `{webhook: URL, secret: SECRET}`, `{slack: SECRET}`, \
                            `{ntfy: URL, token: SECRET}` and `{command: [PROGRAM, ARGUMENT]}`"
                        .into(),
                );
            }
        };
        if channel.secrets().iter().any(|secret| matches!(secret, SecretSource::Vault(_))) {
            return Err(
                "a channel cannot use a tenant's vault; use `env`, `file` or `command`".into()
            );
        }
        Ok(channel)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OidcEntry {
    pub(crate) issuer: HttpUrl,
    pub(crate) client_id: String,
    pub(crate) client_secret: Option<SecretEntry>,
    /// For a provider that vouches for its addresses without saying `email_verified`.
    #[serde(default)]
    pub(crate) trust_email: bool,
    #[serde(default)]
    pub(crate) allow_private: bool,
}
