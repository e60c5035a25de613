//! OAuth 2: talking to the server that issues tokens. They are kept in the vault, for all nodes.

mod challenge;
mod client;
mod discover;
mod login;
mod register;
mod renew;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::SecretId;
use http::Response;
use serde_json::json;
use url::Url;

pub(crate) use self::challenge::Challenge;
pub use self::client::basic_authorization;
pub use self::login::{BrowserLogin, Consent, DeviceLogin, pkce_parameters};
pub(super) use self::renew::Token;
pub use self::settings::{Discovery, Flow, OAuth2, TokenServer};
use super::{Keyring, Values};
use crate::dial::{Dialer, Identity};
use crate::exchange::Limits;
use crate::plain::{PlainError, fetch};

const LIMITS: Limits = Limits { timeout: Duration::from_secs(15), max_body: 1 << 20 };

/// The server that issues one source's tokens, as one tenant's client meets it.
#[derive(Clone)]
pub struct Authority {
    pub(super) settings: Arc<OAuth2>,
    /// The origins that the server's tokens are sent to.
    pub(super) audience: Arc<[String]>,
    pub(super) dialer: Arc<Dialer>,
    pub(super) keyring: Keyring,
    pub(super) values: Values,
    pub(super) identity: Option<Arc<Identity>>,
}

impl OAuth2 {
    /// The name of the source's tokens in a tenant's vault.
    pub(super) fn token_name(&self) -> String {
        format!("oauth2:{}", self.source)
    }
}

impl Authority {
    fn id(&self) -> SecretId {
        SecretId { tenant: self.keyring.tenant.clone(), name: self.settings.token_name() }
    }

    /// A token that was issued for one client, server or origin is never used with another.
    fn basis(&self) -> Digest {
        let OAuth2 { server, scopes, parameters, .. } = &*self.settings;
        let server = match server {
            TokenServer::Written { token_url, .. } => json!(token_url.as_str()),
            TokenServer::Discovered(it) => {
                let document = it.client_metadata_url.as_ref().map(Url::as_str);
                json!([it.resource.as_str(), it.issuer, document, it.as_client])
            }
        };
        Hasher::new("oauth2")
            .json(&json!([*self.audience, server, scopes, parameters]))
            .text(self.written_client_id().unwrap_or_default())
            .text(self.settings.subject().map_or("", |subject| self.values.of(subject)))
            .finish()
    }

    fn written_client_id(&self) -> Option<&str> {
        self.settings.client_id().map(|id| self.values.of_user(id))
    }

    /// Sends a POST once, through the source's guard.
    async fn post(
        &self,
        url: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<Response<Vec<u8>>, PlainError> {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let request =
            HttpRequest { method: "POST".into(), url: url.into(), headers, body: body.into() };
        fetch(&self.dialer, self.identity.as_deref(), &request, LIMITS).await
    }
}
