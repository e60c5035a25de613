//! Finding the server that issues an MCP server's tokens (RFC 9728, RFC 8414 and OpenID Connect).
//!
//! Every URL here is the MCP server's choice, so each passes the guard and none gets a secret yet.

use std::time::Duration;

use effectgate_core::error::Code;
use effectgate_core::mcp::{MODERN_VERSION, header, meta};
use effectgate_core::text::clip;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use url::Url;

use super::challenge::Challenge;
use super::{Authority, Discovery, LIMITS};
use crate::dial::with_fix;
use crate::exchange::Target;
use crate::plain::download;

/// The longest that discovery may take.
const PATIENCE: Duration = Duration::from_secs(30);

/// The most of a server's own words that an error repeats.
const MAX_QUOTED: usize = 200;

/// What has been found out.
pub(super) struct Found {
    /// The MCP server's identifier, in the server's own spelling.
    pub(super) resource: String,
    /// The scopes that the MCP server suggests asking for.
    pub(super) scopes: Vec<String>,
    pub(super) server: ServerMetadata,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct ServerMetadata {
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    pub(super) authorization_endpoint: Option<String>,
    pub(super) registration_endpoint: Option<String>,
    pub(super) scopes_supported: Option<Vec<String>>,
    pub(super) code_challenge_methods_supported: Option<Vec<String>>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) client_id_metadata_document_supported: Option<bool>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
}

/// Whether a list in the metadata has `item`.
pub(super) fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|it| it == item)
}

/// A server's words, fit for an error.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", clip(text, MAX_QUOTED))
}

impl Authority {
    pub(super) async fn discover(&self, discovery: &Discovery) -> Result<Found, String> {
        let late = || format!("it took over {} s", PATIENCE.as_secs());
        let found = tokio::time::timeout(PATIENCE, self.find(discovery)).await;
        found
            .unwrap_or_else(|_| Err(late()))
            .map_err(|why| format!("the OAuth 2 server could not be discovered: {why}"))
    }

    /// A discovered URL, if it is as secure as the MCP server's and the guard has nothing against it.
    pub(super) async fn admit(&self, discovery: &Discovery, text: &str) -> Result<Url, String> {
        let url = as_secure_as(&discovery.resource, text)
            .ok_or_else(|| format!("{} is not a plain HTTPS URL", quoted(text)))?;
        let origin = Target::of(url.as_str()).map_err(|error| error.message)?.origin;
        match self.dialer.addresses(&origin).await {
            Err(error) if error.code == Code::AddressRefused => {
                Err(format!("{} is refused: {}", quoted(text), with_fix(error)))
            }
            // A proxy or a browser may know a name that we do not, and dialling checks again.
            _ => Ok(url),
        }
    }

    async fn find(&self, discovery: &Discovery) -> Result<Found, String> {
        let challenge = self.provoke(&discovery.resource).await?;
        let places = match &challenge.resource_metadata {
            Some(named) => vec![self.admit(discovery, named).await?],
            None => resource_metadata_urls(&discovery.resource),
        };
        let ResourceMetadata { resource, authorization_servers, scopes_supported } =
            self.first_document(&places).await?;
        // Otherwise one server could have the gate fetch it a token that is meant for another.
        if !covers(&resource, &discovery.resource) {
            return Err(format!("the MCP server's metadata is for {}", quoted(&resource)));
        }

        let issuer = choose(&authorization_servers, discovery.issuer.as_deref())?;
        let places = server_metadata_urls(&self.admit(discovery, issuer).await?);
        let server: ServerMetadata = self.first_document(&places).await?;
        if server.issuer != issuer {
            let [ours, theirs] = [issuer, &server.issuer].map(quoted);
            return Err(format!("the metadata of {ours} is for the issuer {theirs}"));
        }
        self.admit(discovery, &server.token_endpoint).await?;

        let asked = challenge.scope.map(|it| it.split_whitespace().map(str::to_owned).collect());
        Ok(Found { resource, scopes: asked.or(scopes_supported).unwrap_or_default(), server })
    }

    /// Asks with no token. A list is harmless in every era, and is guarded by servers that let anyone shake hands.
    async fn provoke(&self, url: &Url) -> Result<Challenge, String> {
        let method = "tools/list";
        let params = json!({"_meta": {meta::VERSION: MODERN_VERSION, meta::CAPABILITIES: {}}});
        let mut headers = vec![
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            (header::VERSION, MODERN_VERSION),
        ];
        headers.extend(header::routing(method, &params));
        let request = json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params});
        match self.post(url.as_str(), &headers, request.to_string()).await {
            Ok(reply) => Ok(Challenge::of(reply.headers())),
            // Its metadata may be in the usual places all the same.
            Err(error) if error.maybe_sent => Ok(Challenge::default()),
            Err(error) => Err(error.message),
        }
    }

    async fn first_document<T: DeserializeOwned>(&self, places: &[Url]) -> Result<T, String> {
        let mut failures = Vec::new();
        for url in places {
            let body = download(&self.dialer, self.identity.as_deref(), url, LIMITS).await;
            match body.and_then(|it| serde_json::from_slice(&it).map_err(|why| why.to_string())) {
                Ok(document) => return Ok(document),
                Err(why) => {
                    failures.push(format!("{} ({})", quoted(url.as_str()), clip(&why, MAX_QUOTED)));
                }
            }
        }
        Err(format!("there is no usable metadata at {}", failures.join(" or ")))
    }
}

fn as_secure_as(resource: &Url, text: &str) -> Option<Url> {
    let has_user = |url: &Url| !url.username().is_empty() || url.password().is_some();
    let url = Url::parse(text).ok()?;
    (["https", resource.scheme()].contains(&url.scheme()) && !has_user(&url)).then_some(url)
}

/// Whether `resource` names the server at `url`, or a part of its origin that holds it.
fn covers(resource: &str, url: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let rest = url.path().strip_prefix(resource.path().trim_end_matches('/'));
        resource.origin() == url.origin()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            && resource.query().is_none_or(|query| url.query() == Some(query))
            && resource.fragment().is_none()
    })
}

/// The operator's issuer if the MCP server offers that, or else the first. Servers often differ from
/// their issuer by a last slash, and then the operator's spelling settles it.
fn choose<'a>(offered: &'a [String], written: Option<&'a str>) -> Result<&'a str, String> {
    let first = offered.first().ok_or("the MCP server's metadata names no issuer")?;
    let Some(written) = written else { return Ok(first) };
    if offered.iter().any(|it| it.trim_end_matches('/') == written.trim_end_matches('/')) {
        return Ok(written);
    }
    Err(format!("the MCP server's issuer is {}, which is not the source's `issuer`", quoted(first)))
}

fn resource_metadata_urls(url: &Url) -> Vec<Url> {
    let root = "/.well-known/oauth-protected-resource";
    at_paths(url, [format!("{root}{}", url.path().trim_end_matches('/')), root.to_owned()])
}

fn server_metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    at_paths(issuer, paths)
}

fn at_paths(base: &Url, paths: impl IntoIterator<Item = String>) -> Vec<Url> {
    let at = |path: String| {
        let mut url = base.clone();
        url.set_path(&path);
        url.set_query(None);
        url.set_fragment(None);
        url
    };
    let mut urls: Vec<_> = paths.into_iter().map(at).collect();
    urls.dedup();
    urls
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn a_resource_covers_only_what_lies_under_it() {
        let covered = |resource| covers(resource, &url("https://a.example/team/mcp"));
        for resource in
            ["https://a.example", "https://a.example/team/", "https://A.example/team/mcp"]
        {
            assert!(covered(resource), "{resource}");
        }
        for resource in [
            "https://b.example/team/mcp",
            "http://a.example/team/mcp",
            "https://a.example:8443",
            "https://a.example/te",
            "https://a.example/team/mcp/more",
            "https://a.example/team/mcp?other",
            "https://a.example/team/mcp#part",
            "team",
        ] {
            assert!(!covered(resource), "{resource}");
        }
    }

    #[test]
    fn a_discovered_url_is_never_less_secure_than_the_servers() {
        let admits = |server, found| as_secure_as(&url(server), found).is_some();
        assert!(admits("https://a.example", "https://b.example/token"));
        assert!(admits("http://a.example", "http://b.example/token"));
        assert!(!admits("https://a.example", "http://b.example/token"));
        assert!(!admits("https://a.example", "https://user@b.example/token"));
        assert!(!admits("http://a.example", "javascript:void(0)"));
    }

    #[test]
    fn the_operators_issuer_must_be_one_that_is_offered() {
        let offered = ["https://a.example".to_owned(), "https://b.example/".to_owned()];
        assert_eq!(choose(&offered, None), Ok("https://a.example"));
        assert_eq!(choose(&offered, Some("https://b.example")), Ok("https://b.example"));
        assert!(choose(&offered, Some("https://c.example")).is_err());
        assert!(choose(&[], None).is_err());
    }
}
