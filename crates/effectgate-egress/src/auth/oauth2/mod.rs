//! OAuth 2: talking to the server that issues tokens. They are kept in the vault, for all nodes.

mod login;
mod renew;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::SecretId;
use effectgate_core::secret::{MAX_BYTES, Scrubber, Secret};
use effectgate_core::text::clip;
use effectgate_store::{Contents, TokenTerms};
use jiff::Timestamp;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

pub use self::login::{BrowserLogin, DeviceLogin};
pub(super) use self::renew::Token;
use super::{Keyring, Username, Values};
use crate::dial::{Dialer, Identity};
use crate::exchange::Limits;
use crate::plain::fetch;
use crate::secret::SecretSource;

const LIMITS: Limits = Limits { timeout: Duration::from_secs(15), max_body: 1 << 20 };

/// A token is renewed when a tenth of its life is left, or this much if that is less.
const MAX_MARGIN: Duration = Duration::from_secs(60);

/// How one source gets its tokens.
#[derive(Clone, Debug)]
pub struct OAuth2 {
    /// The source's name.
    pub source: String,

    /// How it gets the first.
    pub flow: Flow,
    /// The token endpoint.
    pub token_url: Url,
    /// The client.
    pub client_id: Username,
    /// Its secret; none for a public client.
    pub client_secret: Option<SecretSource>,
    /// That goes in the form, and not as basic authentication.
    pub secret_in_body: bool,
    /// What is asked for.
    pub scopes: Vec<String>,
    /// What else the server wants to be told, such as `audience`.
    pub parameters: BTreeMap<String, String>,
}

/// The ways to get a token.
#[derive(Clone, Debug)]
pub enum Flow {
    /// As the client itself.
    ClientCredentials,
    /// By a person's consent in a browser, with PKCE.
    AuthorizationCode {
        /// Where they give that.
        authorization_url: Url,
        /// Where the server sends them back to, if it must be one exact URL.
        redirect_url: Option<Url>,
    },
    /// By a person's consent on another device.
    DeviceCode {
        /// Where that begins.
        device_authorization_url: Url,
    },
    /// In exchange for another token.
    TokenExchange {
        /// That token.
        subject_token: SecretSource,
        /// Its kind.
        subject_token_type: String,
    },
}

impl OAuth2 {
    /// The URLs that the gate itself asks.
    pub fn endpoints(&self) -> Vec<Url> {
        match &self.flow {
            Flow::DeviceCode { device_authorization_url: url } => {
                vec![self.token_url.clone(), url.clone()]
            }
            _ => vec![self.token_url.clone()],
        }
    }

    pub(super) fn secrets(&self) -> Vec<&SecretSource> {
        self.client_id
            .secret()
            .into_iter()
            .chain(&self.client_secret)
            .chain(self.subject())
            .collect()
    }

    fn subject(&self) -> Option<&SecretSource> {
        match &self.flow {
            Flow::TokenExchange { subject_token, .. } => Some(subject_token),
            _ => None,
        }
    }
}

/// The server that issues one source's tokens, as one tenant's client meets it.
#[derive(Clone)]
pub struct Authority {
    pub(super) settings: Arc<OAuth2>,
    /// The origins that its tokens are sent to.
    pub(super) audience: Arc<[String]>,
    pub(super) dialer: Arc<Dialer>,
    pub(super) keyring: Keyring,
    pub(super) values: Values,
    pub(super) identity: Option<Arc<Identity>>,
}

/// The server gave no token.
struct Refusal {
    /// Its `error`; empty if it gave none, or no answer.
    code: String,
    message: String,
}

type Form<'a> = Vec<(&'a str, &'a str)>;

impl Authority {
    /// How the source gets its first token.
    pub fn flow(&self) -> &Flow {
        &self.settings.flow
    }

    fn id(&self) -> SecretId {
        SecretId {
            tenant: self.keyring.tenant.clone(),
            name: format!("oauth2:{}", self.settings.source),
        }
    }

    /// A token that was issued for one client, server or origin is never used with another.
    fn basis(&self) -> Digest {
        let OAuth2 { token_url, scopes, parameters, .. } = &*self.settings;
        Hasher::new("oauth2")
            .json(&json!([*self.audience, token_url.as_str(), scopes, parameters]))
            .text(self.client_id())
            .text(self.settings.subject().map_or("", |subject| self.values.of(subject)))
            .finish()
    }

    fn client_id(&self) -> &str {
        self.values.of_user(&self.settings.client_id)
    }

    /// The scopes, and the operator's further parameters.
    fn wishes(&self) -> Vec<(&str, String)> {
        let OAuth2 { scopes, parameters, .. } = &*self.settings;
        let scope = (!scopes.is_empty()).then(|| ("scope", scopes.join(" ")));
        scope
            .into_iter()
            .chain(parameters.iter().map(|(name, value)| (name.as_str(), value.clone())))
            .collect()
    }

    /// Asks the token endpoint, once. A server that gives no new refresh token means `kept` to go on.
    async fn grant(&self, form: Form<'_>, kept: Option<&Secret>) -> Result<Contents, Refusal> {
        let asked = Timestamp::now();
        let answer = self.post(&self.settings.token_url, form).await?;
        let secret = |name: &str| {
            let text = answer[name].as_str().filter(|it| (1..=MAX_BYTES).contains(&it.len()));
            text.map(|text| Secret::new(text.to_owned()))
        };
        let no_token =
            || Refusal { code: String::new(), message: "its answer has no `access_token`".into() };
        let lifetime = seconds(&answer["expires_in"]);
        let after = |wait: Duration| asked.checked_add(wait).ok();
        let terms = TokenTerms {
            basis: self.basis(),
            refresh_token: secret("refresh_token").or(kept.cloned()),
            renew_at: lifetime.and_then(|life| after(life - (life / 10).min(MAX_MARGIN))),
            expires_at: lifetime.and_then(after),
        };
        Ok(Contents { value: secret("access_token").ok_or_else(no_token)?, token: Some(terms) })
    }

    async fn post(&self, url: &Url, mut form: Form<'_>) -> Result<Value, Refusal> {
        let kinds =
            [("content-type", "application/x-www-form-urlencoded"), ("accept", "application/json")];
        let mut headers = Vec::from(kinds.map(|(name, value)| (name.to_owned(), value.to_owned())));
        match self.settings.client_secret.as_ref().map(|secret| self.values.of(secret)) {
            Some(secret) if !self.settings.secret_in_body => {
                let [id, secret] = [self.client_id(), secret]
                    .map(|it| form_urlencoded::byte_serialize(it.as_bytes()).collect::<String>());
                headers.push((
                    "authorization".into(),
                    format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))),
                ));
            }
            secret => {
                form.retain(|(name, _)| *name != "client_id");
                form.extend(
                    [("client_id", self.client_id())]
                        .into_iter()
                        .chain(secret.map(|it| ("client_secret", it))),
                );
            }
        }
        let body =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&form).finish().into();
        let request = HttpRequest { method: "POST".into(), url: url.to_string(), headers, body };
        let reply = fetch(&self.dialer, self.identity.as_deref(), &request, LIMITS).await;
        let reply =
            reply.map_err(|error| Refusal { code: String::new(), message: error.message })?;

        let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        // Some servers answer 200 with an error.
        if reply.status().is_success() && answer["error"].is_null() {
            return Ok(answer);
        }
        // Agents read this, so of the server's words it has only the code, and that without what we sent.
        let is_secret =
            |name: &str| ["refresh_token", "code", "code_verifier", "device_code"].contains(&name);
        let sent: Vec<_> = form
            .iter()
            .filter(|(name, _)| is_secret(name))
            .map(|(_, it)| Secret::new((*it).to_owned()))
            .collect();
        let code = answer["error"]
            .as_str()
            .filter(|it| it.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'));
        let code = code
            .zip(Scrubber::new(self.values.secrets().chain(&sent)).ok())
            .map(|(code, it)| clip(&it.text(code), 40).into_owned());
        let code = code.unwrap_or_default();
        Err(Refusal {
            message: format!("it answered {} {code}", reply.status().as_u16())
                .trim_end()
                .to_owned(),
            code,
        })
    }
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        format!("the OAuth 2 server gave no token: {}", refusal.message)
    }
}

/// Some servers give a number as a string.
fn seconds(value: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_f64().or_else(|| value.as_str()?.parse().ok())?).ok()
}
