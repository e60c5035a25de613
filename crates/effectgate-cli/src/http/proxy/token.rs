//! Finding the agent's token where an SDK puts its API key.

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate::internal::{ProxyRoute, Scheme, with_hint};
use effectgate::{Code, Error, Gate, Session};
use http::HeaderMap;
use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use uuid::Uuid;

use crate::http::execution_header::ExecutionHeader;

/// The session of the first token in the request that the gate knows. A hosted agent's is its attempt's id.
pub(super) async fn authenticate(
    gate: &Gate,
    proxy_route: &ProxyRoute,
    execution: &ExecutionHeader,
    headers: &HeaderMap,
    query: &str,
) -> Result<Session, Error> {
    if let Some(id) = &execution.id {
        return execution.enter(gate, id).await;
    }
    let tokens = candidates(proxy_route, headers, query);
    if let Some(found) = first_known(gate, &tokens).await {
        return found;
    }
    if let Some(id) = tokens.iter().find(|token| Uuid::try_parse(token).is_ok()) {
        return execution.enter(gate, id).await;
    }
    let hint = "Give the client an agent's token as its API key or password, and check the source's name in the URL.";
    Err(with_hint(Code::Unauthenticated, "the request has no token that the gate knows", hint))
}

/// The session of the token with which a client has come to the forward proxy.
pub(in crate::http) async fn authenticate_client(
    gate: &Gate,
    headers: &HeaderMap,
) -> Result<Session, Error> {
    let given = headers.get(PROXY_AUTHORIZATION).and_then(|it| it.to_str().ok());
    // A password is likelier to be the token than a user's name is.
    let tokens: Vec<_> = given.into_iter().flat_map(in_header).rev().collect();
    first_known(gate, &tokens).await.unwrap_or_else(|| {
        let hint = "Put an agent's token in the proxy's URL, as `effectgate env` does.";
        Err(with_hint(Code::Unauthenticated, "the request has no token that the gate knows", hint))
    })
}

async fn first_known(gate: &Gate, tokens: &[String]) -> Option<Result<Session, Error>> {
    for token in tokens {
        match gate.authenticate(token).await {
            Err(error) if error.code == Code::Unauthenticated => {}
            found => return Some(found),
        }
    }
    None
}

fn candidates(proxy_route: &ProxyRoute, headers: &HeaderMap, query: &str) -> Vec<String> {
    let header = |name: &str| str::from_utf8(headers.get(name)?.as_bytes()).ok();
    let mut found = header(AUTHORIZATION.as_str()).map(in_header).unwrap_or_default();
    for scheme in &proxy_route.schemes {
        match scheme {
            Scheme::Header(name) => found.extend(header(name).into_iter().flat_map(in_header)),
            Scheme::Query(name) => {
                let mut pairs = url::form_urlencoded::parse(query.as_bytes());
                let pair = pairs.find(|(key, _)| key == name);
                found.extend(pair.map(|(_, value)| value.into_owned()));
            }
            Scheme::Bearer | Scheme::Basic => {}
        }
    }
    found.retain(|token| !token.is_empty());
    found.dedup();
    found
}

fn in_header(value: &str) -> Vec<String> {
    let (scheme, rest) = value.trim().split_once(' ').unwrap_or(("", value.trim()));
    match scheme.to_ascii_lowercase().as_str() {
        // The key may be the user or the password.
        "basic" => {
            let pair =
                BASE64_STANDARD.decode(rest.trim()).ok().and_then(|it| String::from_utf8(it).ok());
            pair.iter().flat_map(|pair| pair.splitn(2, ':')).map(str::to_owned).collect()
        }
        // It is the access key's id. The gate signs anew, and ignores this signature.
        "aws4-hmac-sha256" => {
            let id = rest.split_once("Credential=").and_then(|(_, scope)| scope.split('/').next());
            id.into_iter().map(str::to_owned).collect()
        }
        _ => vec![rest.trim().to_owned()],
    }
}
