//! Who the gate is at a discovered server, and what it asks for there.

use effectgate_core::http::is_loopback;
use effectgate_core::secret::Secret;
use effectgate_store::Registration;
use serde_json::{Value, json};
use url::Url;

use super::client::{Client, secret};
use super::discover::{Found, ServerMetadata, lists, quoted};
use super::{Authority, Discovery};

/// The scope by which some servers want to be asked for a refresh token.
pub(super) const OFFLINE: &str = "offline_access";

const PUBLIC: &str = "none";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

/// A client's id, its secret if the server gave it one, and whether a secret goes in the form.
type Enrolment = (String, Option<Secret>, bool);

/// What a login adds to the configuration.
#[derive(Clone, Copy)]
pub(super) struct LoginParams<'a> {
    pub(super) redirect_url: &'a Url,
    pub(super) more_scopes: &'a [String],
}

impl Authority {
    /// The operator's client, or else the metadata document's, or else a new one.
    pub(super) async fn client_at(
        &self,
        discovery: &Discovery,
        found: &Found,
        login: Option<LoginParams<'_>>,
    ) -> Result<Client, String> {
        let (id, server) = (self.id(), &found.server);
        let vault = self.keyring.store.fresh_vault(&id.tenant).await.map_err(|it| it.message)?;
        let terms = vault.get(&id.name).and_then(|(_, contents)| contents.token.as_ref());
        let earlier = terms.and_then(|it| it.registration.as_ref());

        let is_same_grant = terms.is_some_and(|it| it.basis == self.basis());
        let kept = earlier.filter(|it| is_same_grant && it.issuer == server.issuer);
        let scopes = self.scopes(found, kept, login);

        let takes_documents = server.client_id_metadata_document_supported == Some(true);
        let (client_id, client_secret, secret_in_body) =
            match (self.written_client_id(), &discovery.client_metadata_url, login) {
                (Some(id), ..) => {
                    check_issuer(discovery, id, earlier, &server.issuer)?;
                    let methods = &server.token_endpoint_auth_methods_supported;
                    (id.to_owned(), None, lists(methods, POST) && !lists(methods, BASIC))
                }
                (_, Some(url), _) if takes_documents => (url.to_string(), None, false),
                (.., Some(login)) => self.register(discovery, server, login, &scopes).await?,
                (.., None) => return Err("client credentials need a `client_id`".into()),
            };
        let registration = Registration {
            issuer: server.issuer.clone(),
            token_url: server.token_endpoint.clone(),
            resource: found.resource.clone(),
            scopes,
            client_id,
            client_secret,
            secret_in_body,
        };
        Ok(Client::registered(self, registration))
    }

    /// A login also asks for all that the last one did, so that gaining one scope loses no other.
    fn scopes(
        &self,
        found: &Found,
        kept: Option<&Registration>,
        login: Option<LoginParams<'_>>,
    ) -> Vec<String> {
        let written = &self.settings.scopes;
        let mut scopes = if written.is_empty() { &found.scopes } else { written }.clone();
        if let Some(LoginParams { more_scopes, .. }) = login {
            scopes.extend(kept.iter().flat_map(|it| &it.scopes).chain(more_scopes).cloned());
            // On its own it would take the place of the server's default.
            if !scopes.is_empty() && lists(&found.server.scopes_supported, OFFLINE) {
                scopes.push(OFFLINE.to_owned());
            }
        }
        scopes.sort_unstable();
        scopes.dedup();
        scopes
    }

    /// Registers a client (RFC 7591). Each login does, since its redirect has a new port, and since a
    /// server that has forgotten the last client would tell only the browser.
    async fn register(
        &self,
        discovery: &Discovery,
        server: &ServerMetadata,
        LoginParams { redirect_url, .. }: LoginParams<'_>,
        scopes: &[String],
    ) -> Result<Enrolment, String> {
        let fix = "register one there, and give its `client_id`";
        let refused = |why: &str| format!("the OAuth 2 server registered no client: {why}; {fix}");
        let url = server.registration_endpoint.as_ref();
        let url = url.ok_or_else(|| refused("it has no endpoint for that"))?;
        let url = self.admit(discovery, url).await?;
        let methods = &server.token_endpoint_auth_methods_supported;
        let method =
            [PUBLIC, BASIC, POST].into_iter().find(|it| lists(methods, it)).unwrap_or(BASIC);
        let mut request = json!({
            "client_name": "Effectgate",
            "application_type": if is_loopback(redirect_url) { "native" } else { "web" },
            "redirect_uris": [redirect_url.as_str()],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        });
        if !scopes.is_empty() {
            request["scope"] = scopes.join(" ").into();
        }

        let headers = [("content-type", "application/json"), ("accept", "application/json")];
        let reply = self.post(url.as_str(), &headers, request.to_string()).await;
        let reply = reply.map_err(|error| refused(&error.message))?;
        let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let Some(id) = answer["client_id"].as_str().filter(|_| reply.status().is_success()) else {
            let code = answer["error"].as_str().map_or_else(|| "with no id".into(), quoted);
            return Err(refused(&format!("it answered {} {code}", reply.status().as_u16())));
        };
        match answer["token_endpoint_auth_method"].as_str().unwrap_or(method) {
            PUBLIC => Ok((id.to_owned(), None, false)),
            it @ (BASIC | POST) => {
                Ok((id.to_owned(), secret(&answer["client_secret"]), it == POST))
            }
            other => Err(refused(&format!("it wants {}, which the gate lacks", quoted(other)))),
        }
    }
}

/// The operator's client stays with the issuer that it first met, or an MCP server could collect its
/// secret by naming another.
fn check_issuer(
    discovery: &Discovery,
    client_id: &str,
    earlier: Option<&Registration>,
    issuer: &str,
) -> Result<(), String> {
    match earlier.filter(|it| discovery.issuer.is_none() && it.client_id == client_id) {
        Some(earlier) if earlier.issuer != issuer => Err(format!(
            "the MCP server's issuer is now {}, but `client_id` is a client of {}; if that is as it should be, the operator writes the new one as `issuer`",
            quoted(issuer),
            quoted(&earlier.issuer)
        )),
        _ => Ok(()),
    }
}
