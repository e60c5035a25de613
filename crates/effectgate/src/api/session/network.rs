//! The network as a confined agent has it: a source's own URL leads to a call, and any other host is passed, held
//! or refused.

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

    /// Notes that a client has left during the TLS handshake for `to`, which most often means that it has its own authorities.
    pub fn note_failed_handshake(&self, to: &HostPort, why: &std::io::Error) {
        let message =
            format!("TLS failed ({why}); the program may not trust the gate's certificate");
        let refusal = error(Code::BadRequest, message);
        self.session
            .identity
            .inferred_session
            .iter()
            .for_each(|it| it.note_refusal(&to.to_string(), &refusal));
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
