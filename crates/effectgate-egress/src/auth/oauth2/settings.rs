//! What the operator says of a source's OAuth 2 server.

use std::collections::BTreeMap;

use url::Url;

use crate::auth::Username;
use crate::secrets::SecretSource;

/// How one source gets its tokens.
#[derive(Clone, Debug)]
pub struct OAuth2 {
    /// The source's name.
    pub source: String,
    /// The server that issues the tokens.
    pub server: TokenServer,
    /// The client's secret; none for a public client.
    pub client_secret: Option<SecretSource>,
    /// The client's secret goes in the form, not in basic authentication. None follows the server's metadata.
    pub secret_in_body: Option<bool>,
    /// What is asked for. With none, an MCP server says what.
    pub scopes: Vec<String>,
    /// What else the server wants to be told, such as `audience`.
    pub parameters: BTreeMap<String, String>,
}

/// The server that issues tokens.
#[derive(Clone, Debug)]
pub enum TokenServer {
    /// The operator has written the server's endpoints.
    Written {
        /// The token endpoint.
        token_url: Url,
        /// The client.
        client_id: Username,
        /// How the gate gets the first token.
        flow: Flow,
    },
    /// An MCP server says which it is.
    Discovered(Discovery),
}

/// How to find the server that issues an MCP server's tokens, and who to be there.
#[derive(Clone, Debug)]
pub struct Discovery {
    /// The MCP server.
    pub resource: Url,
    /// The only issuer that is accepted, letter for letter.
    pub issuer: Option<String>,
    /// A client that the operator has registered.
    pub client_id: Option<Username>,
    /// In place of `client_id`, a document that describes the gate, for a server that takes its URL as a client's id.
    pub client_metadata_url: Option<Url>,
    /// Tokens come by the client's own credentials, and not by a person's consent in a browser.
    pub as_client: bool,
    /// Where the server sends that person back to, if it must be one exact URL.
    pub redirect_url: Option<Url>,
}

/// The ways to get a token.
#[derive(Clone, Debug)]
pub enum Flow {
    /// As the client itself.
    ClientCredentials,
    /// By a person's consent in a browser, with PKCE.
    AuthorizationCode {
        /// Where the person gives their consent.
        authorization_url: Url,
        /// Where the server sends them back to, if it must be one exact URL.
        redirect_url: Option<Url>,
    },
    /// By a person's consent on another device.
    DeviceCode {
        /// Where that begins.
        device_authorization_url: Url,
    },
    /// In exchange for another token.
    TokenExchange {
        /// The token that is exchanged.
        subject_token: SecretSource,
        /// The type of `subject_token`.
        subject_token_type: String,
    },
}

impl OAuth2 {
    /// The URLs that the operator has written, and that the gate itself asks.
    pub fn endpoints(&self) -> Vec<Url> {
        match &self.server {
            TokenServer::Written {
                token_url,
                flow: Flow::DeviceCode { device_authorization_url },
                ..
            } => vec![token_url.clone(), device_authorization_url.clone()],
            TokenServer::Written { token_url, .. } => vec![token_url.clone()],
            TokenServer::Discovered(it) => it.issuer.iter().flat_map(|it| it.parse()).collect(),
        }
    }

    pub(crate) fn secrets(&self) -> Vec<&SecretSource> {
        let id = self.client_id().and_then(Username::secret);
        id.into_iter().chain(&self.client_secret).chain(self.subject()).collect()
    }

    pub(super) fn client_id(&self) -> Option<&Username> {
        match &self.server {
            TokenServer::Written { client_id, .. } => Some(client_id),
            TokenServer::Discovered(discovery) => discovery.client_id.as_ref(),
        }
    }

    pub(super) fn subject(&self) -> Option<&SecretSource> {
        match &self.server {
            TokenServer::Written { flow: Flow::TokenExchange { subject_token, .. }, .. } => {
                Some(subject_token)
            }
            _ => None,
        }
    }
}
