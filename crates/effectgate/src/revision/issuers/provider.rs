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
        let by_oidc = format!("{issuer}/.well-known/openid-configuration");
        let by_oauth = format!("{origin}/.well-known/oauth-authorization-server{path}");
        let discovered = match self.get(&by_oidc).await {
            Ok(discovered) => discovered,
            Err(why) => self.get(&by_oauth).await.map_err(|_| why)?,
        };
        if discovered["issuer"].as_str().map(|it| it.trim_end_matches('/')) != Some(&issuer) {
            return Err("it names another `issuer`".into());
        }
        let is_http = |name: &str| {
            let url = discovered[name].as_str().and_then(|it| Url::parse(it).ok());
            url.is_some_and(|it| it.scheme().starts_with("http"))
        };
        match endpoints.iter().find(|name| !is_http(name)) {
            Some(name) => Err(format!("it has no `{name}`")),
            None => Ok(discovered),
        }
    }

    pub(crate) async fn get(&self, url: &str) -> Result<Value, String> {
        self.fetch(url, None, None).await
    }

    /// Asks `url` for JSON: by POST if there is a `form`, and otherwise by GET.
    pub(crate) async fn fetch(
        &self,
        url: &str,
        authorization: Option<String>,
        form: Option<String>,
    ) -> Result<Value, String> {
        let mut headers = vec![("accept".to_owned(), "application/json".to_owned())];
        headers.extend(authorization.map(|value| ("authorization".into(), value)));
        if form.is_some() {
            headers.push(("content-type".into(), "application/x-www-form-urlencoded".into()));
        }
        let request = HttpRequest {
            method: if form.is_some() { "POST" } else { "GET" }.to_owned(),
            url: url.to_owned(),
            headers,
            body: form.unwrap_or_default().into(),
        };
        let reply = self.0.send(&request, LIMITS).await.map_err(|error| error.message)?;
        if !reply.status().is_success() {
            return Err(format!("the provider answered {}", reply.status()));
        }
        serde_json::from_slice(reply.body()).map_err(|_| "the provider's answer is not JSON".into())
    }
}
