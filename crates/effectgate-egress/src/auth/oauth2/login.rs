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

use super::{Authority, seconds};

/// How often a device asks where the server does not say, and how much longer it waits if told to.
const INTERVAL: Duration = Duration::from_secs(5);

/// The longest that it keeps asking.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// An authorization code flow that has begun.
pub struct BrowserLogin {
    /// Where the person gives their consent.
    pub url: Url,
    authority: Authority,
    redirect_url: String,
    state: String,
    verifier: Secret,
}

/// A device flow that has begun.
pub struct DeviceLogin {
    /// Where the person gives their consent.
    pub url: String,
    /// What they enter there.
    pub user_code: String,
    authority: Authority,
    device_code: Secret,
    interval: Duration,
    lifetime: Duration,
}

impl Authority {
    /// Begins a login at `authorization_url`, after which the browser is sent to `redirect_url`.
    pub fn in_browser(
        &self,
        authorization_url: &Url,
        redirect_url: &Url,
    ) -> Result<BrowserLogin, String> {
        let (state, verifier) = (random()?, Secret::new(random()?));
        let mut url = authorization_url.clone();
        url.query_pairs_mut().extend_pairs(self.wishes()).extend_pairs([
            ("response_type", "code"),
            ("client_id", self.client_id()),
            ("redirect_uri", redirect_url.as_str()),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier.expose()))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(BrowserLogin {
            url,
            authority: self.clone(),
            redirect_url: redirect_url.to_string(),
            state,
            verifier,
        })
    }

    /// Begins a login on another device.
    pub async fn on_device(&self, device_authorization_url: &Url) -> Result<DeviceLogin, String> {
        let wishes = self.wishes();
        let form = wishes
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .chain([("client_id", self.client_id())]);
        let answer = self.post(device_authorization_url, form.collect()).await?;
        let text = |names: &[&str]| {
            let found = names.iter().find_map(|name| answer[name].as_str());
            found
                .map(str::to_owned)
                .ok_or_else(|| format!("the OAuth 2 server's answer has no `{}`", names[0]))
        };
        Ok(DeviceLogin {
            url: text(&["verification_uri_complete", "verification_uri", "verification_url"])?,
            user_code: text(&["user_code"])?,
            authority: self.clone(),
            device_code: Secret::new(text(&["device_code"])?),
            interval: seconds(&answer["interval"])
                .unwrap_or(INTERVAL)
                .clamp(INTERVAL / 5, PATIENCE),
            lifetime: seconds(&answer["expires_in"]).unwrap_or(PATIENCE).min(PATIENCE),
        })
    }

    async fn keep(&self, contents: &Contents) -> Result<(), String> {
        let put = self.keyring.store.put_secret(
            self.id(),
            SecretKind::Token,
            Actor::Operator.name(),
            contents,
            None,
        );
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
            (Some(code), None) => code,
            (_, error) => {
                return Err(format!(
                    "the login was refused: {}",
                    clip(error.map_or("it has no code", |it| it), 80)
                ));
            }
        };
        let form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_url),
            ("code_verifier", self.verifier.expose()),
        ];
        self.authority.keep(&self.authority.grant(form, None).await?).await
    }
}

impl DeviceLogin {
    /// Waits for the person, and keeps the tokens.
    pub async fn finish(mut self) -> Result<(), String> {
        let started = Instant::now();
        while started.elapsed() < self.lifetime {
            tokio::time::sleep(self.interval).await;
            let form = vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
                ("device_code", self.device_code.expose()),
            ];
            match self.authority.grant(form, None).await {
                Ok(contents) => return self.authority.keep(&contents).await,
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

fn random() -> Result<String, &'static str> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|_| "the system gives no random numbers")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
