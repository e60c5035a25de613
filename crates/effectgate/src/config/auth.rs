//! A source's `auth`, `tls` and `outbound_proxy`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use effectgate_egress::{Auth, Aws, ClientCertificate, Flow, OAuth2, Proxy};
use http::header::AUTHORIZATION;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::secret::{NameEntry, SecretEntry};
use super::values::{Endpoint, FromText, Header, HttpUrl, Name, TextOr};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuthEntry {
    bearer: Option<SecretEntry>,
    header: Option<Header>,
    prefix: Option<String>,
    query: Option<String>,
    secret: Option<SecretEntry>,
    basic: Option<BasicEntry>,
    oauth2: Option<Box<OAuth2Entry>>,
    aws: Option<Box<AwsEntry>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct BasicEntry {
    username: NameEntry,
    password: Option<SecretEntry>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct AwsEntry {
    access_key_id: SecretEntry,
    secret_access_key: SecretEntry,
    session_token: Option<SecretEntry>,
    region: Name,
    service: Name,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct OAuth2Entry {
    token_url: Endpoint,
    client_id: NameEntry,
    client_secret: Option<SecretEntry>,
    #[serde(default)]
    client_auth: ClientAuth,
    #[serde(default)]
    scopes: Vec<String>,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    authorization_url: Option<Endpoint>,
    redirect_url: Option<HttpUrl>,
    device_authorization_url: Option<Endpoint>,
    subject_token: Option<SecretEntry>,
    subject_token_type: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ClientAuth {
    #[default]
    Basic,
    Body,
}

impl AuthEntry {
    /// `source` is the name of the source that has it.
    pub(crate) fn resolve(&self, source: &str, folder: &Path) -> Result<Auth, &'static str> {
        let Self { bearer, header, prefix, query, secret, basic, oauth2, aws } = self.clone();
        let find = |secret: SecretEntry| secret.resolve(folder);
        let is_spare = (prefix.is_some() && header.is_none())
            || (secret.is_some() && header.is_none() && query.is_none());
        let secret = secret.map(find);
        let given = [
            bearer.map(|it| {
                Some(Auth::Header {
                    name: AUTHORIZATION,
                    prefix: "Bearer ".into(),
                    secret: find(it),
                })
            }),
            header.map(|Header(name)| {
                Some(Auth::Header {
                    name,
                    prefix: prefix.unwrap_or_default(),
                    secret: secret.clone()?,
                })
            }),
            query.map(|name| Some(Auth::Query { name, secret: secret? })),
            basic.map(|it| {
                Some(Auth::Basic {
                    username: it.username.resolve(folder),
                    password: it.password.map(find),
                })
            }),
            oauth2
                .map(|it| it.resolve(source, folder))
                .transpose()?
                .map(|it| Some(Auth::OAuth2(Arc::new(it)))),
            aws.map(|it| Some(Auth::Aws(Arc::new(it.resolve(folder))))),
        ];
        match given.into_iter().flatten().collect::<Vec<_>>().as_slice() {
            [Some(auth)] if !is_spare => Ok(auth.clone()),
            _ => Err(
                "`auth` is one of `{bearer: SECRET}`, `{header: NAME, prefix: TEXT, secret: SECRET}`, \
                      `{query: NAME, secret: SECRET}`, `{basic: {username: NAME, password: SECRET}}`, \
                      `{oauth2: {...}}` and `{aws: {...}}`",
            ),
        }
    }
}

impl AwsEntry {
    fn resolve(self, folder: &Path) -> Aws {
        Aws {
            access_key_id: self.access_key_id.resolve(folder),
            secret_access_key: self.secret_access_key.resolve(folder),
            session_token: self.session_token.map(|token| token.resolve(folder)),
            region: self.region.0,
            service: self.service.0,
        }
    }
}

impl OAuth2Entry {
    /// The flow is the one whose keys are there.
    fn resolve(self, source: &str, folder: &Path) -> Result<OAuth2, &'static str> {
        let redirect_url = self.redirect_url.map(|url| url.0);
        let keys = (self.authorization_url, self.device_authorization_url, self.subject_token);
        let flow = match (keys, redirect_url, self.subject_token_type) {
            ((None, None, None), None, None) => Flow::ClientCredentials,
            ((Some(url), None, None), redirect_url, None) => {
                Flow::AuthorizationCode { authorization_url: url.0, redirect_url }
            }
            ((None, Some(url), None), None, None) => {
                Flow::DeviceCode { device_authorization_url: url.0 }
            }
            ((None, None, Some(token)), None, kind) => Flow::TokenExchange {
                subject_token: token.resolve(folder),
                subject_token_type: kind
                    .unwrap_or_else(|| "urn:ietf:params:oauth:token-type:access_token".into()),
            },
            _ => {
                return Err(
                    "`oauth2` takes the keys of one flow: `authorization_url` and `redirect_url`, or \
                            `device_authorization_url`, or `subject_token` and `subject_token_type`, or for \
                            client credentials none of those",
                );
            }
        };
        Ok(OAuth2 {
            source: source.to_owned(),
            flow,
            token_url: self.token_url.0,
            client_id: self.client_id.resolve(folder),
            client_secret: self.client_secret.map(|secret| secret.resolve(folder)),
            secret_in_body: self.client_auth == ClientAuth::Body,
            scopes: self.scopes,
            parameters: self.parameters,
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TlsEntry {
    pub(crate) ca: Option<Spanned<PathBuf>>,
    certificate: Option<SecretEntry>,
    key: Option<SecretEntry>,
}

impl TlsEntry {
    pub(crate) fn certificate(
        &self,
        folder: &Path,
    ) -> Result<Option<ClientCertificate>, &'static str> {
        match (&self.certificate, &self.key) {
            (Some(chain), Some(key)) => Ok(Some(ClientCertificate {
                chain: chain.resolve(folder),
                key: key.resolve(folder),
            })),
            (None, None) => Ok(None),
            _ => Err("a client certificate needs both `certificate` and `key`"),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProxyEntry {
    url: String,
    username: Option<String>,
    password: Option<SecretEntry>,
}

impl TextOr<ProxyEntry> {
    pub(crate) fn resolve(&self, folder: &Path) -> Result<Proxy, String> {
        let (url, login) = match self.clone() {
            Self::Text(url) | Self::Map(ProxyEntry { url, username: None, password: None }) => {
                (url, None)
            }
            Self::Map(ProxyEntry { url, username: Some(user), password: Some(password) }) => {
                (url, Some((user, password.resolve(folder))))
            }
            Self::Map(_) => {
                return Err("a proxy needs both `username` and `password`, or neither".into());
            }
        };
        let misshapen = |_| "write the proxy as `http://HOST:PORT`, or as `{url: URL, username: NAME, password: SECRET}`";
        Ok(Proxy { url: HttpUrl::from_text(&url).map_err(misshapen)?.0, login })
    }
}
