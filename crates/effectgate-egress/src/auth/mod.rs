//! How a source authenticates, as the operator has set it.

mod aws;
mod credential;
pub(crate) mod oauth2;

use std::sync::Arc;

use effectgate_core::secret::Secret;
use effectgate_store::Store;
use http::HeaderName;

pub use self::aws::Aws;
pub(crate) use self::credential::{Credential, Credentials};
use self::oauth2::OAuth2;
use crate::secrets::{SecretSource, Secrets};

/// How a source authenticates.
#[derive(Clone, Debug)]
pub enum Auth {
    /// `NAME: PREFIXSECRET`, of which a bearer token is one case.
    Header {
        /// The header.
        name: HeaderName,
        /// What goes before the secret.
        prefix: String,
        /// The secret.
        secret: SecretSource,
    },
    /// `?NAME=SECRET`.
    Query {
        /// The parameter.
        name: String,
        /// The secret.
        secret: SecretSource,
    },
    /// HTTP basic authentication.
    Basic {
        /// The user.
        username: Username,
        /// The password; none where the user name is the API key.
        password: Option<SecretSource>,
    },
    /// A bearer token that the gate gets, and renews.
    OAuth2(Arc<OAuth2>),
    /// AWS Signature Version 4.
    Aws(Arc<Aws>),
}

/// The user of basic authentication, or an OAuth 2 client.
#[derive(Clone, Debug)]
pub enum Username {
    /// A name that anyone may see.
    Plain(String),
    /// An API key.
    Secret(SecretSource),
}

/// A certificate by which the gate identifies itself in TLS. Both parts are in PEM.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// The certificate, and any that lead to its authority.
    pub chain: SecretSource,
    /// The certificate's private key.
    pub key: SecretSource,
}

impl Auth {
    /// The secrets that this way of authenticating needs.
    pub fn secrets(&self) -> Vec<&SecretSource> {
        match self {
            Self::Header { secret, .. } | Self::Query { secret, .. } => vec![secret],
            Self::Basic { username, password } => {
                username.secret().into_iter().chain(password).collect()
            }
            Self::OAuth2(oauth2) => oauth2.secrets(),
            Self::Aws(aws) => aws.secrets(),
        }
    }

    /// Where each tenant's vault has the token that the gate has got for it, if it gets one.
    pub fn stored_token(&self) -> Option<SecretSource> {
        match self {
            Self::OAuth2(oauth2) => {
                Some(SecretSource::Vault { name: oauth2.token_name(), fallback: None })
            }
            _ => None,
        }
    }

    /// The headers that the credential sets, which are never an agent's to give.
    pub fn headers(&self) -> Vec<String> {
        match self {
            Self::Header { name, .. } => vec![name.to_string()],
            Self::Aws(_) => aws::HEADERS.map(str::to_owned).into(),
            Self::Query { .. } | Self::Basic { .. } | Self::OAuth2(_) => Vec::new(),
        }
    }
}

impl Username {
    fn secret(&self) -> Option<&SecretSource> {
        match self {
            Self::Plain(_) => None,
            Self::Secret(secret) => Some(secret),
        }
    }
}

/// The way to one tenant's secrets.
#[derive(Clone)]
pub struct Keyring {
    /// Where the vault is.
    pub store: Store,
    /// The tenant.
    pub tenant: String,
}

impl Keyring {
    pub(crate) async fn fetch(
        &self,
        source: &SecretSource,
        secrets: &Secrets,
    ) -> Result<Secret, String> {
        let SecretSource::Vault { name, fallback } = source else {
            return secrets.fetch(source).await;
        };
        let Self { store, tenant } = self;
        let mut vault = store.vault(tenant).await.map_err(|error| error.message)?;
        if vault.get(name).is_none() {
            // Another process may have set it just now.
            vault = store.fresh_vault(tenant).await.map_err(|error| error.message)?;
        }
        if let (None, Some(fallback)) = (vault.get(name), fallback)
            && let Ok(value) = secrets.fetch(fallback).await
        {
            return Ok(value);
        }
        let fix = format_args!("effectgate secret set {name} --tenant {tenant}");
        let missing = || format!("{source} is not set; an admin sets it with `{fix}`");
        vault.get(name).map(|(_, contents)| contents.value.clone()).ok_or_else(missing)
    }
}

/// The values of all the secrets that one credential is made of.
#[derive(Clone, Default, PartialEq)]
struct Values(Vec<(SecretSource, Secret)>);

impl Values {
    fn of(&self, source: &SecretSource) -> &str {
        self.0.iter().find(|(it, _)| it == source).map_or("", |(_, value)| value.expose())
    }

    fn of_user<'a>(&'a self, user: &'a Username) -> &'a str {
        match user {
            Username::Plain(name) => name,
            Username::Secret(secret) => self.of(secret),
        }
    }

    fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.0.iter().map(|(_, value)| value)
    }
}
