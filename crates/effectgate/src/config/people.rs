//! `notify` and `oidc`: how people are reached, and how they sign in.

use std::collections::BTreeMap;
use std::path::Path;

use effectgate_egress::{Address, Channel, SecretSource, Username};
use schemars::JsonSchema;
use serde::Deserialize;

use super::secret::{NameEntry, SecretEntry};
use super::values::{Endpoint, FromText, HttpUrl};

/// A channel for notices. It has one of `webhook`, `slack`, `ntfy` and `command`. Its secrets may not come from the vault.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NotifyEntry {
    /// A URL that gets each notice as signed JSON.
    webhook: Option<NameEntry>,
    /// The key that signs a webhook's requests. `webhook` requires it.
    secret: Option<SecretEntry>,
    /// The URL of a Slack incoming webhook.
    slack: Option<SecretEntry>,
    /// The URL of an ntfy topic.
    ntfy: Option<NameEntry>,
    /// The access token for `ntfy`.
    token: Option<SecretEntry>,
    /// A program and its arguments. It gets the webhook's JSON as one line on standard input.
    command: Option<Vec<String>>,
    /// The command's environment, besides `PATH`.
    env: Option<BTreeMap<String, SecretEntry>>,
    /// The tenants that the channel hears of, as names or patterns. Default: all.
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
                let env = env.iter().flatten().map(|(name, value)| (name.clone(), find(value)));
                Channel::Command {
                    program: super::secret::program(program.as_ref(), folder),
                    arguments: arguments.to_vec(),
                    folder: folder.to_owned(),
                    env: env.collect(),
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
        if channel.secrets().iter().any(|secret| matches!(secret, SecretSource::Vault { .. })) {
            return Err(
                "a channel cannot use a tenant's vault; use `env`, `file` or `command`".into()
            );
        }
        Ok(channel)
    }
}

/// The OpenID Connect provider with which approvers sign in. Register `PUBLIC_URL/login` there as the redirect URI.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OidcEntry {
    /// The provider's issuer. The gate reads its `/.well-known/openid-configuration`.
    pub(crate) issuer: HttpUrl,
    /// The gate's client id at the provider.
    pub(crate) client_id: String,
    /// The client's secret, sent by HTTP Basic. Leave it out for a public client.
    pub(crate) client_secret: Option<SecretEntry>,
    /// Accepts an address that comes with no `email_verified`. An address that is said to be unverified is still refused.
    #[serde(default)]
    pub(crate) trust_email: bool,
    /// Lets the provider have a private address.
    #[serde(default)]
    pub(crate) allow_private: bool,
}
