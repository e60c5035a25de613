//! Getting a first token by a person's consent.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use effectgate_core::ledger::{Actor, SecretKind};
use effectgate_core::secret::Secret;
use effectgate_core::text::clip;
use effectgate_store::Contents;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::client::{Client, seconds};
use super::discover::lists;
use super::register::{LoginParams, OFFLINE};
use super::{Authority, Discovery, Flow, TokenServer};

/// How often a device asks where the server does not say, and how much longer it waits if told to.
const INTERVAL: Duration = Duration::from_secs(5);

/// The longest that a device login keeps asking.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// Where a person gives their consent.
pub enum Consent<'a> {
    /// In a browser: [`Authority::in_browser`].
    InBrowser {
        /// Where the browser is sent afterwards, if it must be one exact URL.
        redirect_url: Option<&'a Url>,
    },
    /// On any device: [`Authority::on_device`].
    OnDevice,
}

/// An authorization code flow that has begun.
pub struct BrowserLogin {
    /// Where the person gives their consent.
    pub url: Url,
    client: Client,
    issuer: Option<Issuer>,
    redirect_url: String,
    state: String,
    verifier: Secret,
}

/// Whom a redirect must be from (RFC 9207), so that one server's code is not handed to another.
struct Issuer {
    name: String,
    /// The issuer has promised to name itself in each redirect.
    is_always_named: bool,
}

/// A device flow that has begun.
pub struct DeviceLogin {
    /// Where the person gives their consent.
    pub url: String,
    /// The code that the person enters at `url`.
    pub user_code: String,
    client: Client,
    device_code: Secret,
    interval: Duration,
    lifetime: Duration,
}

impl Authority {
    /// How a person logs in. None if the gate gets its tokens by itself.
    pub fn consent(&self) -> Option<Consent<'_>> {
        match &self.settings.server {
            TokenServer::Written { flow: Flow::AuthorizationCode { redirect_url, .. }, .. }
            | TokenServer::Discovered(Discovery { as_client: false, redirect_url, .. }) => {
                Some(Consent::InBrowser { redirect_url: redirect_url.as_ref() })
            }
            TokenServer::Written { flow: Flow::DeviceCode { .. }, .. } => Some(Consent::OnDevice),
            _ => None,
        }
    }

    /// Whether a login can ask for more than the configuration's scopes.
    pub fn takes_more_scopes(&self) -> bool {
        matches!(self.settings.server, TokenServer::Discovered(Discovery { as_client: false, .. }))
    }

    /// Begins a login, after which the browser is sent to `redirect_url`.
    pub async fn in_browser(
        &self,
        redirect_url: &Url,
        more_scopes: &[String],
    ) -> Result<BrowserLogin, String> {
        let (client, mut url, issuer) = match &self.settings.server {
            TokenServer::Written {
                token_url,
                flow: Flow::AuthorizationCode { authorization_url, .. },
                ..
            } => (Client::written(self, token_url), authorization_url.clone(), None),
            TokenServer::Discovered(discovery) => {
                self.find_login(discovery, LoginParams { redirect_url, more_scopes }).await?
            }
            TokenServer::Written { .. } => return Err("it has no `authorization_url`".into()),
        };
        let (state, verifier) = (random()?, Secret::new(random()?));
        url.query_pairs_mut().extend_pairs(client.wishes()).extend_pairs(client.resource());
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", client.id()),
            ("redirect_uri", redirect_url.as_str()),
            ("state", &state),
        ]);
        url.query_pairs_mut().extend_pairs(pkce_parameters(verifier.expose()));
        let redirect_url = redirect_url.to_string();
        Ok(BrowserLogin { url, client, issuer, redirect_url, state, verifier })
    }

    async fn find_login(
        &self,
        discovery: &Discovery,
        login: LoginParams<'_>,
    ) -> Result<(Client, Url, Option<Issuer>), String> {
        let found = self.discover(discovery).await?;
        let server = &found.server;
        let Some(url) = &server.authorization_endpoint else {
            let why = "the OAuth 2 server has no login for people; try `grant: client_credentials`";
            return Err(why.into());
        };
        if !lists(&server.code_challenge_methods_supported, "S256") {
            return Err(
                "the OAuth 2 server does not offer PKCE with S256, which MCP requires".into()
            );
        }
        let mut url = self.admit(discovery, url).await?;
        // OpenID Connect gives no refresh token unless the person is asked.
        if lists(&server.scopes_supported, OFFLINE)
            && !self.settings.parameters.contains_key("prompt")
        {
            url.query_pairs_mut().append_pair("prompt", "consent");
        }
        let is_always_named = server.authorization_response_iss_parameter_supported == Some(true);
        let issuer = Issuer { name: server.issuer.clone(), is_always_named };
        Ok((self.client_at(discovery, &found, Some(login)).await?, url, Some(issuer)))
    }

    /// Begins a login on another device.
    pub async fn on_device(&self) -> Result<DeviceLogin, String> {
        let TokenServer::Written {
            token_url,
            flow: Flow::DeviceCode { device_authorization_url },
            ..
        } = &self.settings.server
        else {
            return Err("it has no `device_authorization_url`".into());
        };
        let client = Client::written(self, token_url);
        let wishes = client.wishes();
        let form = wishes.iter().map(|(name, value)| (*name, value.as_str()));
        let form = form.chain([("client_id", client.id())]);
        let answer = client.post(device_authorization_url.as_str(), form.collect()).await?;
        let text = |names: &[&str]| {
            let found = names.iter().find_map(|name| answer[name].as_str()).map(str::to_owned);
            found.ok_or_else(|| format!("the OAuth 2 server's answer has no `{}`", names[0]))
        };
        let interval = seconds(&answer["interval"]).unwrap_or(INTERVAL);
        Ok(DeviceLogin {
            url: text(&["verification_uri_complete", "verification_uri", "verification_url"])?,
            user_code: text(&["user_code"])?,
            client,
            device_code: Secret::new(text(&["device_code"])?),
            interval: interval.clamp(INTERVAL / 5, PATIENCE),
            lifetime: seconds(&answer["expires_in"]).unwrap_or(PATIENCE).min(PATIENCE),
        })
    }

    async fn keep(&self, contents: &Contents) -> Result<(), String> {
        let (store, by) = (&self.keyring.store, Actor::Operator);
        let put = store.put_secret(self.id(), SecretKind::Token, by.name(), contents, None);
        put.await.map(drop).map_err(|error| error.message)
    }
}

impl BrowserLogin {
    /// Whether a redirect with this query is the answer to this login, and not anyone else's.
    pub fn is_answered_by(&self, query: &str) -> bool {
        form_urlencoded::parse(query.as_bytes())
            .any(|(name, value)| name == "state" && value == self.state)
    }

    /// Trades the code in that answer for tokens, and keeps them.
    pub async fn finish(&self, query: &str) -> Result<(), String> {
        let answer: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let code = match (answer.get("code"), answer.get("error")) {
            _ if !self.is_answered_by(query) => {
                return Err("that is not the answer to this login".into());
            }
            _ if !self.may_be_from(answer.get("iss").map(AsRef::as_ref)) => {
                return Err("the answer's `iss` does not name the server that was asked".into());
            }
            (Some(code), None) => code,
            (_, error) => {
                let why = clip(error.map_or("it has no code", |it| it), 80);
                return Err(format!("the login was refused: {why}"));
            }
        };
        let form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_url),
            ("code_verifier", self.verifier.expose()),
        ];
        self.client.authority.keep(&self.client.grant(form, None).await?).await
    }

    fn may_be_from(&self, named: Option<&str>) -> bool {
        let Some(issuer) = &self.issuer else { return true };
        named.map_or(!issuer.is_always_named, |iss| iss == issuer.name)
    }
}

impl DeviceLogin {
    /// Waits for the person, and keeps the tokens.
    pub async fn finish(mut self) -> Result<(), String> {
        let started = Instant::now();
        while started.elapsed() < self.lifetime {
            tokio::time::sleep(self.interval).await;
            let grant = "urn:ietf:params:oauth:grant-type:device_code";
            let form = vec![("grant_type", grant), ("device_code", self.device_code.expose())];
            match self.client.grant(form, None).await {
                Ok(contents) => return self.client.authority.keep(&contents).await,
                Err(refusal) if refusal.code == "authorization_pending" => {}
                Err(refusal) if ["slow_down", ""].contains(&refusal.code.as_str()) => {
                    self.interval += INTERVAL
                }
                Err(refusal) => return Err(refusal.into()),
            }
        }
        Err("the code expired before anyone had entered it; log in again".into())
    }
}

/// The query parameters that commit a login to `verifier` (RFC 7636).
pub fn pkce_parameters(verifier: &str) -> [(&'static str, String); 2] {
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier));
    [("code_challenge", challenge), ("code_challenge_method", "S256".to_owned())]
}

fn random() -> Result<String, &'static str> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|_| "the system gives no random numbers")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
