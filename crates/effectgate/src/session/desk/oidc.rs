//! OpenID Connect, by the authorization code flow with PKCE.
//!
//! The browser holds one secret, from which state, nonce and verifier are all derived. So the gate stores
//! nothing until someone has signed in, and any node can finish what another began.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use effectgate_core::digest::Hasher;
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::http::HttpRequest;
use effectgate_egress::{Guard, Limits, PlainClient};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use crate::config::OidcEntry;
use crate::gate::Gate;
use crate::revision::Revision;

const LIMITS: Limits = Limits { timeout: Duration::from_secs(10), max_body: 1 << 20 };

/// For how long the provider's own description is kept.
const FRESH: Duration = Duration::from_secs(5 * 60);

pub(super) struct Provider {
    revision: Arc<Revision>,
    settings: OidcEntry,
    client: PlainClient,
    redirect_url: String,
    discovered: Value,
}

impl Provider {
    pub(super) async fn of(gate: &Gate) -> Result<Self, Error> {
        let revision = gate.engine.current().await?;
        let none = || {
            with_hint(
                Code::NotFound,
                "the gate has no `oidc`",
                "Sign in with a token, or `effectgate login`.",
            )
        };
        let settings = revision.config.file.oidc.clone().ok_or_else(none)?;
        let guard = Guard {
            written: vec![settings.issuer.0.clone()],
            allow_private: settings.allow_private,
            gate: None,
        };
        let redirect_url = format!("{}/login", gate.public_url());
        let mut provider = Self {
            revision: Arc::clone(&revision),
            settings,
            client: PlainClient::new(guard),
            redirect_url,
            discovered: Value::Null,
        };

        let mut kept = revision.discovered.lock().await;
        provider.discovered = match kept.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            Some((_, discovered)) => discovered.clone(),
            None => kept
                .insert((Instant::now(), provider.discover().await.map_err(unreachable)?))
                .1
                .clone(),
        };
        Ok(provider)
    }

    pub(super) fn authorization_url(&self, ticket: &str) -> String {
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(derived("verifier", ticket)));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("response_type", "code"),
                ("scope", "openid email"),
                ("client_id", &self.settings.client_id),
                ("redirect_uri", &self.redirect_url),
                ("state", &derived("state", ticket)),
                ("nonce", &derived("nonce", ticket)),
                ("code_challenge", &challenge),
                ("code_challenge_method", "S256"),
            ])
            .finish();
        let endpoint = self.endpoint("authorization_endpoint");
        format!("{endpoint}{}{query}", if endpoint.contains('?') { '&' } else { '?' })
    }

    /// The address, in lower case, of whoever the provider has given `code` to.
    pub(super) async fn email(
        &self,
        ticket: &str,
        code: &str,
        state: &str,
    ) -> Result<String, Error> {
        let refused = |why: String| {
            with_hint(
                Code::Unauthenticated,
                format!("signing in failed: {why}"),
                "Try again, or ask the operator.",
            )
        };
        if state != derived("state", ticket) {
            return Err(refused("the answer is not to this browser's request".into()));
        }
        let claims = self.claims(ticket, code).await.map_err(refused)?;
        let is_verified = match &claims["email_verified"] {
            Value::Null => self.settings.trust_email,
            said => said == true || said == "true",
        };
        let email = claims["email"].as_str().filter(|_| is_verified);
        email
            .map(str::to_ascii_lowercase)
            .ok_or_else(|| refused("the provider gave no verified address".into()))
    }

    async fn discover(&self) -> Result<Value, String> {
        let issuer = self.settings.issuer.0.as_str().trim_end_matches('/');
        let discovered =
            self.fetch(&format!("{issuer}/.well-known/openid-configuration"), None, None).await?;
        let is_http = |name: &str| {
            discovered[name]
                .as_str()
                .and_then(|it| Url::parse(it).ok())
                .is_some_and(|it| it.scheme().starts_with("http"))
        };
        if discovered["issuer"].as_str().map(|it| it.trim_end_matches('/')) != Some(issuer) {
            return Err("it names another `issuer`".into());
        }
        match ["authorization_endpoint", "token_endpoint", "jwks_uri"]
            .into_iter()
            .find(|name| !is_http(name))
        {
            Some(name) => Err(format!("it has no `{name}`")),
            None => Ok(discovered),
        }
    }

    async fn claims(&self, ticket: &str, code: &str) -> Result<Value, String> {
        let OidcEntry { client_id, client_secret, .. } = &self.settings;
        let authorization = match client_secret {
            Some(secret) => {
                let secret = self
                    .revision
                    .secrets
                    .fetch(&secret.resolve(&self.revision.config.folder))
                    .await?;
                let [id, secret] = [client_id, secret.expose()]
                    .map(|it| form_urlencoded::byte_serialize(it.as_bytes()).collect::<String>());
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))))
            }
            None => None,
        };
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("grant_type", "authorization_code"),
                ("code", code),
                ("client_id", client_id),
                ("redirect_uri", &self.redirect_url),
            ])
            .append_pair("code_verifier", &derived("verifier", ticket))
            .finish();
        let tokens = self.fetch(self.endpoint("token_endpoint"), authorization, Some(form)).await?;
        let keys = self.fetch(self.endpoint("jwks_uri"), None, None).await?;
        let claims = self
            .verified(tokens["id_token"].as_str().unwrap_or_default(), &keys)
            .ok_or("its ID token is not valid")?;
        if claims["nonce"] != derived("nonce", ticket) {
            return Err("its ID token is for another sign-in".into());
        }
        if claims["email"].is_string() {
            return Ok(claims);
        }
        let bearer = format!("Bearer {}", tokens["access_token"].as_str().unwrap_or_default());
        let more = self.fetch(self.endpoint("userinfo_endpoint"), Some(bearer), None).await?;
        if more["sub"] == claims["sub"] { Ok(more) } else { Err("it spoke of someone else".into()) }
    }

    fn verified(&self, token: &str, keys: &Value) -> Option<Value> {
        let header = jsonwebtoken::decode_header(token).ok()?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "aud", "iss", "sub"]);
        validation.set_audience(&[&self.settings.client_id]);
        validation.set_issuer(&[self.endpoint("issuer")]);
        validation.validate_nbf = true;
        let named = keys["keys"]
            .as_array()?
            .iter()
            .filter(|key| header.kid.as_ref().is_none_or(|id| key["kid"] == *id));
        let keys = named.filter_map(|key| DecodingKey::from_jwk(&Jwk::deserialize(key).ok()?).ok());
        // A published key proves nothing if it is one that also signs.
        let mut public = keys.filter(|key| key.family() != AlgorithmFamily::Hmac);
        let claims: Value =
            public.find_map(|key| jsonwebtoken::decode(token, &key, &validation).ok())?.claims;
        (claims["azp"].is_null() || claims["azp"] == self.settings.client_id).then_some(claims)
    }

    fn endpoint(&self, name: &str) -> &str {
        self.discovered[name].as_str().unwrap_or_default()
    }

    async fn fetch(
        &self,
        url: &str,
        authorization: Option<String>,
        form: Option<String>,
    ) -> Result<Value, String> {
        let is_form = form.as_ref().map(|_| "application/x-www-form-urlencoded".to_owned());
        let headers = [
            ("accept", Some("application/json".to_owned())),
            ("authorization", authorization),
            ("content-type", is_form),
        ];
        let request = HttpRequest {
            method: if form.is_some() { "POST" } else { "GET" }.to_owned(),
            url: url.to_owned(),
            headers: headers
                .into_iter()
                .filter_map(|(name, value)| Some((name.to_owned(), value?)))
                .collect(),
            body: form.unwrap_or_default().into(),
        };
        let reply = self.client.send(&request, LIMITS).await.map_err(|error| error.message)?;
        if !reply.status().is_success() {
            return Err(format!("the provider answered {}", reply.status()));
        }
        serde_json::from_slice(reply.body()).map_err(|_| "the provider's answer is not JSON".into())
    }
}

fn derived(what: &str, ticket: &str) -> String {
    hex::encode(Hasher::new(what).text(ticket).finish().as_bytes())
}

fn unreachable(why: String) -> Error {
    with_hint(
        Code::Unavailable,
        format!("the identity provider cannot be used: {why}"),
        "The operator can check `oidc.issuer`.",
    )
}
