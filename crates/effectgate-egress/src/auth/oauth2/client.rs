//! Asking for tokens, as a client whose server is known.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::secret::{MAX_BYTES, Scrubber, Secret};
use effectgate_core::text::clip;
use effectgate_store::{Contents, Registration, TokenTerms};
use jiff::Timestamp;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::Authority;

/// A token is renewed when a tenth of its life is left, or this much if that is less.
const MAX_MARGIN: Duration = Duration::from_secs(60);

/// The gate, as the client of a server that was written or has been discovered.
pub(super) struct Client {
    pub(super) authority: Authority,
    token_url: String,
    registration: Option<Registration>,
}

/// The server gave no token.
pub(super) struct Refusal {
    /// The server's `error`; empty if it gave none, or no answer.
    pub(super) code: String,
    message: String,
}

pub(super) type Form<'a> = Vec<(&'a str, &'a str)>;

impl Client {
    pub(super) fn written(authority: &Authority, token_url: &Url) -> Self {
        Self { authority: authority.clone(), token_url: token_url.to_string(), registration: None }
    }

    pub(super) fn registered(authority: &Authority, registration: Registration) -> Self {
        let token_url = registration.token_url.clone();
        Self { authority: authority.clone(), token_url, registration: Some(registration) }
    }

    pub(super) fn id(&self) -> &str {
        let registered = self.registration.as_ref().map(|it| it.client_id.as_str());
        registered.or(self.authority.written_client_id()).unwrap_or_default()
    }

    fn secret(&self) -> Option<&str> {
        let Authority { settings, values, .. } = &self.authority;
        let written = settings.client_secret.as_ref().map(|secret| values.of(secret));
        written.or(self.registered_secret().map(Secret::expose))
    }

    fn registered_secret(&self) -> Option<&Secret> {
        self.registration.as_ref()?.client_secret.as_ref()
    }

    fn has_secret_in_body(&self) -> bool {
        let discovered = self.registration.as_ref().map(|it| it.secret_in_body);
        self.authority.settings.secret_in_body.or(discovered).unwrap_or(false)
    }

    /// Names the MCP server that a token is to be for (RFC 8707), so that no other can use it.
    pub(super) fn resource(&self) -> Option<(&str, &str)> {
        self.registration.as_ref().map(|it| ("resource", it.resource.as_str()))
    }

    /// The scopes, and the operator's further parameters.
    pub(super) fn wishes(&self) -> Vec<(&str, String)> {
        let settings = &self.authority.settings;
        let scopes = self.registration.as_ref().map_or(&settings.scopes, |it| &it.scopes);
        let scope = (!scopes.is_empty()).then(|| ("scope", scopes.join(" ")));
        let further = settings.parameters.iter().map(|(name, it)| (name.as_str(), it.clone()));
        scope.into_iter().chain(further).collect()
    }

    /// Asks the token endpoint, once. A server that gives no new refresh token means `kept` to go on.
    pub(super) async fn grant(
        &self,
        form: Form<'_>,
        kept: Option<&Secret>,
    ) -> Result<Contents, Refusal> {
        let asked = Timestamp::now();
        let answer = self.post(&self.token_url, form).await?;
        let no_token =
            || Refusal { code: String::new(), message: "its answer has no `access_token`".into() };
        let lifetime = seconds(&answer["expires_in"]);
        let after = |wait: Duration| asked.checked_add(wait).ok();
        let terms = TokenTerms {
            basis: self.authority.basis(),
            refresh_token: secret(&answer["refresh_token"]).or(kept.cloned()),
            renew_at: lifetime.and_then(|life| after(life - (life / 10).min(MAX_MARGIN))),
            expires_at: lifetime.and_then(after),
            registration: self.registration.clone(),
        };
        let value = secret(&answer["access_token"]).ok_or_else(no_token)?;
        Ok(Contents { value, token: Some(terms) })
    }

    pub(super) async fn post<'a>(
        &'a self,
        url: &str,
        mut form: Form<'a>,
    ) -> Result<Value, Refusal> {
        form.extend(self.resource());
        let media_type = "application/x-www-form-urlencoded";
        let mut headers = vec![("content-type", media_type), ("accept", "application/json")];
        let basic;
        match self.secret() {
            Some(secret) if !self.has_secret_in_body() => {
                basic = basic_authorization(self.id(), secret);
                headers.push(("authorization", &basic));
            }
            secret => {
                form.retain(|(name, _)| *name != "client_id");
                form.push(("client_id", self.id()));
                form.extend(secret.map(|it| ("client_secret", it)));
            }
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(&form).finish();
        let reply = self.authority.post(url, &headers, body).await;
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
        let sent = form.iter().filter(|(name, _)| is_secret(name));
        let mut sent: Vec<_> = sent.map(|(_, it)| Secret::new((*it).to_owned())).collect();
        sent.extend(self.registered_secret().cloned());
        let is_code = |it: &&str| it.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let scrubber = Scrubber::new(self.authority.values.secrets().chain(&sent)).ok();
        let code = answer["error"].as_str().filter(is_code).zip(scrubber);
        let code = code.map(|(code, it)| clip(&it.text(code), 40).into_owned()).unwrap_or_default();
        let message = format!("it answered {} {code}", reply.status().as_u16());
        Err(Refusal { message: message.trim_end().to_owned(), code })
    }
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        format!("the OAuth 2 server gave no token: {}", refusal.message)
    }
}

/// The `Authorization` header with which an OAuth 2 client authenticates (RFC 6749, section 2.3.1).
pub fn basic_authorization(client_id: &str, secret: &str) -> String {
    let escape = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", escape(client_id), escape(secret))))
}

/// Some servers give a number as a string.
pub(super) fn seconds(value: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_f64().or_else(|| value.as_str()?.parse().ok())?).ok()
}

/// A member of the server's answer, if it is fit to be a secret.
pub(super) fn secret(value: &Value) -> Option<Secret> {
    let text = value.as_str().filter(|it| (1..=MAX_BYTES).contains(&it.len()));
    text.map(|text| Secret::new(text.to_owned()))
}
