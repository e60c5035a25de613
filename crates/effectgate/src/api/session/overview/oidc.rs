//! OpenID Connect, by the authorization code flow with PKCE.
//!
//! The browser holds one secret, from which state, nonce and verifier are all derived. So the gate stores
//! nothing until someone has signed in, and any node can finish what another began.

use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::digest::Hasher;
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_egress::{basic_authorization, pkce_parameters};
use serde_json::Value;
use url::form_urlencoded;

use crate::api::gate::Gate;
use crate::config::OidcEntry;
use crate::revision::Revision;
use crate::revision::issuers::{Keys, ProviderClient};

const ENDPOINTS: &[&str] = &["authorization_endpoint", "token_endpoint", "jwks_uri"];

/// For how long the provider's own description is kept.
const FRESH: Duration = Duration::from_secs(5 * 60);

pub(super) struct Provider {
    revision: Arc<Revision>,
    settings: OidcEntry,
    client: ProviderClient,
    redirect_url: String,
    discovered: Value,
}

impl Provider {
    pub(super) async fn of(gate: &Gate) -> Result<Self, Error> {
        let revision = gate.node().current().await?;
        let hint = "Sign in with a token, or `effectgate login`.";
        let none = || with_hint(Code::NotFound, "the gate has no `oidc`", hint);
        let settings = revision.config.file.oidc.clone().ok_or_else(none)?;
        let issuer = &settings.issuer.0;
        let client = ProviderClient::new(vec![issuer.clone()], settings.allow_private);

        let mut kept = revision.discovered.lock().await;
        let discovered = match kept.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            Some((_, discovered)) => discovered.clone(),
            None => {
                let discovered = client.discover(issuer, ENDPOINTS).await.map_err(unreachable)?;
                kept.insert((Instant::now(), discovered)).1.clone()
            }
        };
        drop(kept);
        let redirect_url = format!("{}/login", gate.public_url());
        Ok(Self { revision, settings, client, redirect_url, discovered })
    }

    pub(super) fn authorization_url(&self, ticket: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("response_type", "code"),
                ("scope", "openid email"),
                ("client_id", &self.settings.client_id),
                ("redirect_uri", &self.redirect_url),
                ("state", &derived("state", ticket)),
                ("nonce", &derived("nonce", ticket)),
            ])
            .extend_pairs(pkce_parameters(&derived("verifier", ticket)))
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
        let hint = "Try again, or ask the operator.";
        let refused =
            |why: &str| with_hint(Code::Unauthenticated, format!("signing in failed: {why}"), hint);
        if state != derived("state", ticket) {
            return Err(refused("the answer is not to this browser's request"));
        }
        let claims = self.claims(ticket, code).await.map_err(|why| refused(&why))?;
        let is_verified = match &claims["email_verified"] {
            Value::Null => self.settings.trust_email,
            said => said == true || said == "true",
        };
        let email = claims["email"].as_str().filter(|_| is_verified).map(str::to_ascii_lowercase);
        email.ok_or_else(|| refused("the provider gave no verified address"))
    }

    async fn claims(&self, ticket: &str, code: &str) -> Result<Value, String> {
        let OidcEntry { client_id, client_secret, .. } = &self.settings;
        let authorization = match client_secret {
            Some(secret) => {
                let source = secret.resolve(&self.revision.config.folder);
                let secret = self.revision.secrets.fetch(&source).await?;
                Some(basic_authorization(client_id, secret.expose()))
            }
            None => None,
        };
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("grant_type", "authorization_code"),
                ("code", code),
                ("client_id", client_id),
                ("redirect_uri", &self.redirect_url),
                ("code_verifier", &derived("verifier", ticket)),
            ])
            .finish();
        let tokens =
            self.client.fetch(self.endpoint("token_endpoint"), authorization, Some(form)).await?;
        let keys = self.client.get(self.endpoint("jwks_uri")).await?;
        let id_token = tokens["id_token"].as_str().unwrap_or_default();
        let claims = self.verified(id_token, &keys).ok_or("its ID token is not valid")?;
        if claims["nonce"] != derived("nonce", ticket) {
            return Err("its ID token is for another sign-in".into());
        }
        if claims["email"].is_string() {
            return Ok(claims);
        }
        let bearer = format!("Bearer {}", tokens["access_token"].as_str().unwrap_or_default());
        let more =
            self.client.fetch(self.endpoint("userinfo_endpoint"), Some(bearer), None).await?;
        if more["sub"] == claims["sub"] { Ok(more) } else { Err("it spoke of someone else".into()) }
    }

    fn verified(&self, token: &str, keys: &Value) -> Option<Value> {
        let (issuer, client_id) = (self.endpoint("issuer"), &self.settings.client_id);
        let claims = Keys::read(keys).verify(token, issuer, client_id).ok()?;
        claims["sub"].as_str()?;
        (claims["azp"].is_null() || claims["azp"] == self.settings.client_id).then_some(claims)
    }

    fn endpoint(&self, name: &str) -> &str {
        self.discovered[name].as_str().unwrap_or_default()
    }
}

fn derived(what: &str, ticket: &str) -> String {
    hex::encode(Hasher::new(what).text(ticket).finish().as_bytes())
}

fn unreachable(why: String) -> Error {
    let hint = "The operator can check `oidc.issuer`.";
    with_hint(Code::Unavailable, format!("the identity provider cannot be used: {why}"), hint)
}
