//! A source's `auth`, `tls` and `outbound_proxy`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use effectgate_egress::{
    Auth, Aws, Certificate, Discovery, Flow, OAuth2, Proxy, Secrets, SourceSecrets, TokenServer,
};
use http::header::AUTHORIZATION;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::secret::{NameEntry, SecretEntry};
use super::values::{Endpoint, FromText, Header, HttpUrl, Name, TextOr};
use super::{CassetteMode, Config, SourceEntry, Spanned};

/// A source's credential. Choose one of `bearer`, `header`, `query`, `basic`, `oauth2` and `aws`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuthEntry {
    /// A token, sent as `Authorization: Bearer TOKEN`.
    bearer: Option<SecretEntry>,
    /// The name of a header that carries `secret`.
    header: Option<Header>,
    /// Text that goes before `secret` in that header, such as `"token "`.
    prefix: Option<String>,
    /// The name of a query parameter that carries `secret`.
    query: Option<String>,
    /// The value for `header` or `query`.
    secret: Option<SecretEntry>,
    /// HTTP Basic authentication.
    basic: Option<BasicEntry>,
    /// An OAuth 2 token, which the gate gets and renews.
    oauth2: Option<Box<OAuth2Entry>>,
    /// Signs each request with AWS Signature Version 4.
    aws: Option<Box<AwsEntry>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BasicEntry {
    /// The user's name, as text or as a secret.
    username: NameEntry,
    /// The password. Leave it out where an API key is the user's name.
    password: Option<SecretEntry>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AwsEntry {
    /// The access key's id.
    access_key_id: SecretEntry,
    /// The access key's secret.
    secret_access_key: SecretEntry,
    /// The session token, for temporary keys.
    session_token: Option<SecretEntry>,
    /// The region, such as `eu-west-1`.
    region: Name,
    /// The service's signing name, such as `s3`.
    service: Name,
}

/// How the gate gets an OAuth 2 token. The flow is client credentials, unless `authorization_url`,
/// `device_authorization_url` or `subject_token` chooses another.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OAuth2Entry {
    /// The token endpoint. For an MCP server on HTTP, leave it out to use discovery.
    token_url: Option<Endpoint>,
    /// The client's id, as text or as a secret.
    client_id: Option<NameEntry>,
    /// The client's secret. Leave it out for a public client.
    client_secret: Option<SecretEntry>,
    /// Whether the client's id and secret go by HTTP Basic or in the request's body. Default: `basic`, or with
    /// discovery what the server's metadata offers.
    client_auth: Option<ClientAuth>,
    /// The scopes to ask for. With discovery, they replace those that the server names.
    #[serde(default)]
    scopes: Vec<String>,
    /// Further parameters that the server wants, such as `audience`.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    /// The authorization endpoint. It chooses the authorization code flow with PKCE, which needs `effectgate secret login`.
    authorization_url: Option<Endpoint>,
    /// Where the browser returns after a login. Default: `http://127.0.0.1:PORT/callback` on a free port.
    redirect_url: Option<HttpUrl>,
    /// The device authorization endpoint. It chooses the device flow, which needs `effectgate secret login`.
    device_authorization_url: Option<Endpoint>,
    /// The token to exchange. It chooses the token exchange flow.
    subject_token: Option<SecretEntry>,
    /// The type of `subject_token`. Default: an access token.
    subject_token_type: Option<String>,
    /// With discovery, the only issuer to accept, compared letter for letter. Set it if there is a `client_secret`.
    issuer: Option<Issuer>,
    /// With discovery, a client ID metadata document that you host, in place of `client_id`. It must list the `redirect_url`.
    client_metadata_url: Option<Endpoint>,
    /// With discovery, the flow to use. `client_credentials` needs a `client_id`, and no login. Default: `authorization_code`.
    grant: Option<Grant>,
}

/// An issuer is compared letter for letter, so it is kept as it was written.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Issuer(String);

impl TryFrom<String> for Issuer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        HttpUrl::from_text(&text).map(|_| Self(text))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Grant {
    AuthorizationCode,
    ClientCredentials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ClientAuth {
    Basic,
    Body,
}

impl AuthEntry {
    /// `source` is the name of the source that has it, and `mcp` its URL if it is an MCP server.
    pub(crate) fn resolve(
        &self,
        source: &str,
        mcp: Option<&Url>,
        folder: &Path,
    ) -> Result<Auth, &'static str> {
        let Self { bearer, header, prefix, query, secret, basic, oauth2, aws } = self.clone();
        let find = |secret: SecretEntry| secret.resolve(folder);
        let is_spare = (prefix.is_some() && header.is_none())
            || (secret.is_some() && header.is_none() && query.is_none());
        let secret = secret.map(find);
        let in_header = |name, prefix, secret| Auth::Header { name, prefix, secret };
        let oauth2 = oauth2.map(|it| it.resolve(source, mcp, folder)).transpose()?;
        let given = [
            bearer.map(|it| Some(in_header(AUTHORIZATION, "Bearer ".into(), find(it)))),
            header.map(|it| Some(in_header(it.0, prefix.unwrap_or_default(), secret.clone()?))),
            query.map(|name| Some(Auth::Query { name, secret: secret? })),
            basic.map(|BasicEntry { username, password }| {
                Some(Auth::Basic {
                    username: username.resolve(folder),
                    password: password.map(find),
                })
            }),
            oauth2.map(|it| Some(Auth::OAuth2(Arc::new(it)))),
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

impl SourceEntry {
    /// The `auth` of the source `name`, if it has one of the right shape.
    pub(super) fn resolved_auth(&self, name: &str, folder: &Path) -> Option<Auth> {
        self.auth.as_ref()?.value.resolve(name, self.mcp_url(), folder).ok()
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
    fn resolve(
        self,
        source: &str,
        mcp: Option<&Url>,
        folder: &Path,
    ) -> Result<OAuth2, &'static str> {
        let server = match (&self.token_url, mcp) {
            (Some(url), _) => self.clone().written(url.0.clone(), folder)?,
            (None, Some(url)) => self.clone().discovered(url.clone(), folder)?,
            (None, None) => {
                return Err("`oauth2` needs a `token_url`; only an MCP server's can be discovered");
            }
        };
        Ok(OAuth2 {
            source: source.to_owned(),
            server,
            client_secret: self.client_secret.map(|secret| secret.resolve(folder)),
            secret_in_body: self.client_auth.map(|it| it == ClientAuth::Body),
            scopes: self.scopes,
            parameters: self.parameters,
        })
    }

    fn discovered(self, resource: Url, folder: &Path) -> Result<TokenServer, &'static str> {
        let as_client = self.grant == Some(Grant::ClientCredentials);
        let document = self.client_metadata_url.map(|url| url.0);
        let has_flow_keys = self.authorization_url.is_some()
            || self.device_authorization_url.is_some()
            || self.subject_token.is_some()
            || self.subject_token_type.is_some();
        if has_flow_keys {
            return Err(
                "these keys of `oauth2` need a `token_url`; remove them to have the server discovered",
            );
        }
        let has_id = self.client_id.is_some();
        if !has_id && (self.client_secret.is_some() || self.client_auth.is_some()) {
            return Err("`client_secret` and `client_auth` need a `client_id`");
        }
        if as_client && (!has_id || self.redirect_url.is_some()) {
            return Err(
                "`grant: client_credentials` needs a `client_id`, and takes no `redirect_url`",
            );
        }
        if document.as_ref().is_some_and(|url| url.scheme() != "https" || url.path() == "/") {
            return Err("`client_metadata_url` must be an HTTPS URL with a path");
        }
        if self.parameters.contains_key("resource") {
            return Err("`resource` is discovered; remove it from `parameters`");
        }
        Ok(TokenServer::Discovered(Discovery {
            resource,
            issuer: self.issuer.map(|issuer| issuer.0),
            client_id: self.client_id.map(|id| id.resolve(folder)),
            client_metadata_url: document,
            as_client,
            redirect_url: self.redirect_url.map(|url| url.0),
        }))
    }

    /// The flow is the one whose keys are there.
    fn written(self, token_url: Url, folder: &Path) -> Result<TokenServer, &'static str> {
        if self.issuer.is_some() || self.client_metadata_url.is_some() || self.grant.is_some() {
            return Err(
                "`issuer`, `client_metadata_url` and `grant` are for discovery; remove them, or `token_url`",
            );
        }
        let client_id = self.client_id.ok_or("`token_url` needs a `client_id`")?.resolve(folder);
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
        Ok(TokenServer::Written { token_url, client_id, flow })
    }
}

/// TLS settings for a source and its OAuth 2 server. All are in PEM.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TlsEntry {
    /// The file of a certificate authority to trust besides the system's roots.
    pub(crate) ca: Option<Spanned<PathBuf>>,
    /// A client certificate.
    certificate: Option<SecretEntry>,
    /// The client certificate's private key, with no password.
    key: Option<SecretEntry>,
}

impl TlsEntry {
    pub(crate) fn certificate(&self, folder: &Path) -> Result<Option<Certificate>, &'static str> {
        client_certificate(self.certificate.as_ref(), self.key.as_ref(), folder)
    }
}

pub(super) fn client_certificate(
    chain: Option<&SecretEntry>,
    key: Option<&SecretEntry>,
    folder: &Path,
) -> Result<Option<Certificate>, &'static str> {
    match (chain, key) {
        (Some(chain), Some(key)) => {
            Ok(Some(Certificate { chain: chain.resolve(folder), key: key.resolve(folder) }))
        }
        (None, None) => Ok(None),
        _ => Err("a client certificate needs both `certificate` and `key`"),
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProxyEntry {
    /// The proxy's URL.
    url: String,
    /// The user's name at the proxy.
    username: Option<String>,
    /// The password at the proxy.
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

impl Config {
    /// The configuration's secrets, of which none has been fetched yet.
    pub(crate) fn unfetched_secrets(&self) -> Secrets {
        let by_source = self.file.sources.iter().map(|(name, source)| {
            let name = &name.value.0;
            let is_replayed =
                source.cassette.as_ref().is_some_and(|it| it.value.mode == CassetteMode::Replay);
            let token =
                source.resolved_auth(name, &self.folder).and_then(|auth| auth.stored_token());
            let secrets = self.secrets_of(name, source).into_iter().chain(token).collect();
            (name.clone(), SourceSecrets { secrets, is_replayed })
        });
        Secrets::new(self.secrets(), by_source.collect()).vetted_by(self.vetting().into_vet())
    }
}
