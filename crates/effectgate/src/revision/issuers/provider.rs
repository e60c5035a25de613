//! Asking an identity provider for JSON, through the address guard.

use std::time::Duration;

use effectgate_core::http::HttpRequest;
use effectgate_egress::{Guard, Limits, PlainClient};
use serde_json::Value;
use url::Url;

const LIMITS: Limits = Limits { timeout: Duration::from_secs(10), max_body: 1 << 20 };

pub(crate) struct ProviderClient(PlainClient);

impl ProviderClient {
    /// `written` are the provider's URLs that the operator wrote.
    pub(crate) fn new(written: Vec<Url>, allow_private: bool) -> Self {
        Self(PlainClient::new(Guard { written, allow_private, gate: None }))
    }

    /// The provider's description of itself, by OpenID Connect or else RFC 8414. It has each of `endpoints`.
    pub(crate) async fn discover(&self, issuer: &Url, endpoints: &[&str]) -> Result<Value, String> {
        let (origin, path) =
            (issuer.origin().ascii_serialization(), issuer.path().trim_end_matches('/'));
        let issuer = format!("{origin}{path}");
        let discovered = match self.get(&format!("{issuer}/.well-known/openid-configuration")).await
        {
            Ok(discovered) => discovered,
            Err(why) => self
                .get(&format!("{origin}/.well-known/oauth-authorization-server{path}"))
                .await
                .map_err(|_| why)?,
        };
        if discovered["issuer"].as_str().map(|it| it.trim_end_matches('/')) != Some(&issuer) {
            return Err("it names another `issuer`".into());
        }
        let is_http = |name: &str| {
            discovered[name]
                .as_str()
                .and_then(|it| Url::parse(it).ok())
                .is_some_and(|it| it.scheme().starts_with("http"))
        };
        match endpoints.iter().find(|name| !is_http(name)) {
            Some(name) => Err(format!("it has no `{name}`")),
            None => Ok(discovered),
        }
    }

    pub(crate) async fn get(&self, url: &str) -> Result<Value, String> {
        self.fetch(url, None, None).await
    }

    /// With a `form` it is a POST.
    pub(crate) async fn fetch(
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
        let reply = self.0.send(&request, LIMITS).await.map_err(|error| error.message)?;
        if !reply.status().is_success() {
            return Err(format!("the provider answered {}", reply.status()));
        }
        serde_json::from_slice(reply.body()).map_err(|_| "the provider's answer is not JSON".into())
    }
}
