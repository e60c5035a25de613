//! The network as a confined agent has it: a source's own URL leads to a call, and any other host is passed, held
//! or refused.

use std::path::Path;
use std::sync::Arc;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::policy::Origin;
use effectgate_egress::{CertificateAuthority, HostPort, PassThrough};
use effectgate_openapi::Incoming;
use jiff::Timestamp;
use url::Url;

use super::Session;
use crate::api::gate::Gate;
use crate::auth::inferred_session::InferredSession;
use crate::auth::principal::Principal;
use crate::config::SetupError;
use crate::exec::keys::{PLACEHOLDER, key_variables};
use crate::exec::preset::Presets;
use crate::exec::trust;
use crate::features::hosts::{ClientHosts, is_under};

/// One agent's way out, for one session. It is cheap to clone.
#[derive(Clone)]
pub struct Network {
    pub(super) session: Session,
    client: Arc<ClientHosts>,
    /// The secret of the authority under which TLS ends for the sources' hosts.
    authority: Digest,
}

/// What becomes of a connection.
pub enum ConnectionRoute {
    /// It is to a source's host, so the gate reads each request on it.
    Opened {
        /// The source's URL is an `https` one.
        has_tls: bool,
    },
    /// Its bytes are passed on.
    Passed(PassThrough),
}

/// What becomes of a request.
pub enum RequestRoute {
    /// It is a call to the source with this name.
    Source(String),
    /// It is sent on as it is.
    Passed(PassThrough),
}

impl Network {
    pub(super) fn new(
        mut session: Session,
        name: String,
        client: ClientHosts,
        authority: Digest,
    ) -> Self {
        session.identity.inferred_session = Some(Arc::new(InferredSession::new(name)));
        Self { session: session.via(Origin::Proxy), client: Arc::new(client), authority }
    }

    /// The network of an agent that has come to the forward proxy with a token. An issued token is one session. Any
    /// other may last for ever, so each day is one.
    pub fn of_token(session: Session) -> Self {
        let name = match session.identity.issued() {
            Some(issued) => issued.token.id.clone(),
            None => format!("proxy_{}", Timestamp::now().strftime("%F")),
        };
        let authority = authority_of(&session.gate);
        Self::new(session, name, ClientHosts::default(), authority)
    }

    /// The agent's session.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The authority under which TLS ends for the sources' hosts.
    pub fn authority(&self) -> std::io::Result<CertificateAuthority> {
        CertificateAuthority::of(self.authority)
    }

    /// Decides a connection to `to`.
    pub async fn route_connection(&self, to: &HostPort) -> Result<ConnectionRoute, Error> {
        let principal = self.principal().await?;
        match sources_at(&principal, to).next() {
            Some((_, url)) => Ok(ConnectionRoute::Opened { has_tls: url.scheme() == "https" }),
            None => self.pass(&principal, to).await.map(ConnectionRoute::Passed),
        }
    }

    /// Decides a request to `to`, of which the method, the path and the query are known.
    pub async fn route_request(
        &self,
        to: &HostPort,
        request: &Incoming<'_>,
    ) -> Result<RequestRoute, Error> {
        let principal = self.principal().await?;
        let mut sources: Vec<_> = sources_at(&principal, to).collect();
        if sources.is_empty() || self.client.has_route(to, request.path) {
            return self.pass(&principal, to).await.map(RequestRoute::Passed);
        }
        sources.retain(|(_, url)| is_under(request.path, url));
        let catalog = &principal.revision.catalog;
        let best = match &sources[..] {
            [only] => Some(only),
            several => several
                .iter()
                .max_by_key(|(name, url)| (catalog.fits(name, request), url.path().len())),
        };
        best.map(|(name, _)| RequestRoute::Source((*name).to_owned())).ok_or_else(|| {
            let message = format!("{to} is a source's host, and this path is not in its API");
            let hint =
                "Only the described operations are served there. List the tools to see which.";
            let refusal = with_hint(Code::UnknownTool, message, hint);
            principal.note_refusal(&format!("{} {}", request.method, request.path), &refusal);
            refusal
        })
    }

    /// Adds to the session's account that a connection to `to` has failed, which its client may not say.
    pub fn note_failure(&self, to: &HostPort, failure: &Error) {
        self.session.identity.note_refusal(&to.to_string(), failure);
    }

    pub(super) async fn principal(&self) -> Result<Principal, Error> {
        self.session.identity.principal(self.session.node(), &[]).await
    }

    async fn pass(&self, principal: &Principal, to: &HostPort) -> Result<PassThrough, Error> {
        self.session.gate.instance.hosts.admit(principal, &self.client, to).await
    }
}

/// The certificate that clients of `gate`'s forward proxy must trust, in PEM.
pub fn proxy_certificate(gate: &Gate) -> Result<String, Error> {
    let authority = CertificateAuthority::of(authority_of(gate));
    authority.map(|it| it.certificate()).map_err(|why| error(Code::Unavailable, why.to_string()))
}

/// The variables that have `session`'s agent use the gate at `url` as its proxy, with `token`. The certificates are
/// in `folder`.
pub fn proxy_variables(
    session: &Session,
    url: &Url,
    token: &str,
    folder: &Path,
) -> Result<Vec<(String, String)>, SetupError> {
    let (revision, tenant) =
        (session.node().revision(), session.actor().tenant().unwrap_or_default());
    let sources = revision.catalog.addresses(tenant);
    let (host, port) =
        (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    // A client cannot skip the proxy for only some ports of a host.
    let has_source = |host: &str| {
        sources
            .iter()
            .any(|source| HostPort::new(host, source.port).is_some_and(|it| it.is_same(source)))
    };
    let mut direct = if has_source("localhost") { Vec::new() } else { trust::LOOPBACK.to_vec() };
    direct.extend(Some(host).filter(|host| !has_source(host) && !direct.contains(host)));

    let proxy = format!("{}://agent:{token}@{host}:{port}", url.scheme());
    let mut all = trust::proxy_variables(&proxy, &direct, folder);
    all.push(("EFFECTGATE_URL", url.as_str().trim_end_matches('/').to_owned()));
    all.push(("EFFECTGATE_TOKEN", token.to_owned()));
    let keys = key_variables(&revision.config, &Presets::load()?, &sources);
    let keys = keys.into_iter().map(|name| (name, PLACEHOLDER.to_owned()));
    Ok(keys.chain(all.into_iter().map(|(name, value)| (name.to_owned(), value))).collect())
}

/// The port on which `gate` listens.
pub fn listening_port(gate: &Gate) -> u16 {
    gate.node().setup.address.port()
}

/// It is the same on every node, and across restarts, until the master key is rotated.
fn authority_of(gate: &Gate) -> Digest {
    Hasher::new("forward proxy").text(gate.node().store.master_key().expose()).finish()
}

/// Each URL of the principal's sources that is at `to`, with its source's name.
fn sources_at<'p>(
    principal: &'p Principal,
    to: &HostPort,
) -> impl Iterator<Item = (&'p str, &'p Url)> {
    let all = principal.revision.catalog.urls(principal.tenant());
    all.filter(move |(_, url)| HostPort::of(url).is_some_and(|it| it.is_same(to)))
}
