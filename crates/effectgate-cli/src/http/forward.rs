//! The forward proxy, which is a confined agent's only way out. The library says where each connection and request
//! goes, and this moves the bytes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use effectgate::internal::{
    ConnectionRoute, GATE_ADDRESS, HostPort, Incoming, Network, PassThrough, RequestRoute, error,
    listening_port, try_later, with_hint,
};
use effectgate::{Code, Error};
use futures_util::future::BoxFuture;
use http::header::{HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::uri::Scheme;
use http::{HeaderValue, Method, StatusCode, Uri};
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::dispatch::{Caller, Dispatcher};
use super::proxy;
use super::server::{Io, Peer, converse};
use super::tunnel::{join, taken_over};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A header that is not standard, but that clients send to a proxy before they have been asked for a password.
const PROXY_CONNECTION: &str = "proxy-connection";

/// Whether a request is meant for a proxy. A load balancer may also write the gate's own URL in full.
pub(super) fn is_for_proxy(request: &Request, dispatcher: &Dispatcher) -> bool {
    let has = |name| request.headers().contains_key(name);
    let is_connect = request.method() == Method::CONNECT;
    let is_elsewhere = || !target(request.uri()).is_ok_and(|to| is_gate(dispatcher, &to));
    request.uri().authority().is_some()
        && match dispatcher.caller {
            Caller::Sandbox(_) => false,
            _ if is_connect => true,
            Caller::Exec(_) => is_elsewhere(),
            Caller::Any => {
                (has(PROXY_AUTHORIZATION.as_str()) || has(PROXY_CONNECTION)) && is_elsewhere()
            }
        }
}

/// Answers a request that [`is_for_proxy`].
pub(super) async fn receive(dispatcher: Arc<Dispatcher>, request: Request, peer: Peer) -> Response {
    let is_connect = request.method() == Method::CONNECT;
    let answering = async {
        let network = match &dispatcher.caller {
            Caller::Exec(network) => network.clone(),
            _ => Network::of_token(
                proxy::authenticate_client(&dispatcher.gate, request.headers()).await?,
            ),
        };
        let (way, to) = (Way { dispatcher, network }, target(request.uri())?);
        if is_connect {
            return way.connect(to, request, peer).await;
        }
        let has_tls = request.uri().scheme() == Some(&Scheme::HTTPS);
        way.request(&to, has_tls, request).await
    };
    answering.await.unwrap_or_else(|error| refusal(error, is_connect))
}

/// One agent's way through one listener.
#[derive(Clone)]
pub(super) struct Way {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) network: Network,
}

/// What is at the far end of a client's connection.
enum FarEnd {
    Source { has_tls: bool },
    Host(tokio::net::TcpStream),
    Gate(Peer),
}

impl Way {
    /// Serves a connection that was made straight to the address that stands for `to`.
    pub(super) async fn serve_directly(self, to: HostPort, client: Box<dyn Io>) {
        if let Ok(far_end) = self.far_end(&to).await {
            self.carry(to, client, far_end).await;
        }
    }

    async fn connect(self, to: HostPort, request: Request, peer: Peer) -> Result<Response, Error> {
        let place = self.place()?;

        let far_end = if is_gate(&self.dispatcher, &to) {
            FarEnd::Gate(peer)
        } else {
            self.far_end(&to).await?
        };
        let upgraded = hyper::upgrade::on(request);
        tokio::spawn(async move {
            let _place = place;
            if let Ok(client) = upgraded.await {
                self.carry(to, taken_over(client), far_end).await;
            }
        });
        Ok(StatusCode::OK.into_response())
    }

    async fn far_end(&self, to: &HostPort) -> Result<FarEnd, Error> {
        Ok(match self.network.route_connection(to).await? {
            ConnectionRoute::Opened { has_tls } => FarEnd::Source { has_tls },
            ConnectionRoute::Passed(host) => FarEnd::Host(
                host.connect().await.inspect_err(|it| self.network.note_failure(to, it))?,
            ),
        })
    }

    async fn carry(self, to: HostPort, client: Box<dyn Io>, far_end: FarEnd) {
        let stop = self.dispatcher.stop.child_token();
        match far_end {
            FarEnd::Host(host) => drop(stop.run_until_cancelled(join(client, host)).await),
            FarEnd::Gate(peer) => {
                converse(client, stop, |request| self.dispatcher.dispatch(request, peer)).await;
            }
            FarEnd::Source { has_tls } => {
                let client = if has_tls { self.secure(&to, client).await } else { Some(client) };
                let Some(client) = client else { return };
                converse(client, stop, |request| self.clone().answer(to.clone(), has_tls, request))
                    .await;
            }
        }
    }

    async fn secure(&self, to: &HostPort, client: Box<dyn Io>) -> Option<Box<dyn Io>> {
        let handshake = async { self.network.authority()?.accept(to, client).await };
        let secured = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?;
        let secured = secured.inspect_err(|why| {
            let message =
                format!("TLS failed ({why}); the program may not trust the gate's certificate");
            self.network.note_failure(to, &error(Code::BadRequest, message));
        });
        Some(Box::new(secured.ok()?))
    }

    fn answer(self, to: HostPort, has_tls: bool, request: Request) -> BoxFuture<'static, Response> {
        Box::pin(
            async move { self.request(&to, has_tls, request).await.unwrap_or_else(proxy::refusal) },
        )
    }

    /// The request's `Host` header has no say in where it goes.
    async fn request(
        &self,
        to: &HostPort,
        has_tls: bool,
        request: Request,
    ) -> Result<Response, Error> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (path, query) = (uri.path(), uri.query().unwrap_or_default());
        let incoming = Incoming { method: method.as_str(), path, query, headers: &[], body: &[] };
        match self.network.route_request(to, &incoming).await? {
            RequestRoute::Source(source) => {
                let (gate, session) = (&self.dispatcher.gate, self.network.session().clone());
                Ok(proxy::at_own_url(gate, session, source, request).await)
            }
            RequestRoute::Passed(host) => self.pass_on(&host, to, has_tls, request).await,
        }
    }

    async fn pass_on(
        &self,
        host: &PassThrough,
        to: &HostPort,
        has_tls: bool,
        mut request: Request,
    ) -> Result<Response, Error> {
        let place = self.place()?;
        let is_usual_port = to.port == if has_tls { 443 } else { 80 };
        let name = if is_usual_port { to.host.to_string() } else { to.to_string() };
        let headers = request.headers_mut();
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove(PROXY_CONNECTION);
        headers.extend(HeaderValue::try_from(name).map(|name| (HOST, name)));
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();

        let client = hyper::upgrade::on(&mut request);
        let mut response = host.exchange(has_tls, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let host = hyper::upgrade::on(&mut response);
            tokio::spawn(self.dispatcher.stop.clone().run_until_cancelled_owned(async move {
                let _place = place;
                if let Ok((client, host)) = tokio::try_join!(client, host) {
                    let _ = copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(host))
                        .await;
                }
            }));
        }
        Ok(response.map(Body::new))
    }

    /// Room for one more tunnel, which outlasts the connection that its listener has counted.
    fn place(&self) -> Result<OwnedSemaphorePermit, Error> {
        let place = Arc::clone(&self.dispatcher.tunnels).try_acquire_owned();
        place.map_err(|_| try_later(Code::RateLimited, "too many tunnels are open", 1))
    }
}

fn target(uri: &Uri) -> Result<HostPort, Error> {
    let usual_port = match uri.scheme_str() {
        Some("http") => Some(80),
        Some("https") => Some(443),
        Some(_) => {
            return Err(error(Code::BadRequest, "the proxy takes only `http` and `https` URLs"));
        }
        None => None,
    };
    let to = uri
        .host()
        .zip(uri.port_u16().or(usual_port))
        .and_then(|(host, port)| HostPort::new(host, port));
    to.ok_or_else(|| {
        with_hint(Code::BadRequest, "the request names no host and port", "Check the URL.")
    })
}

/// Whether `to` is where the listener's clients have the gate's own interfaces, on their loopback.
fn is_gate(dispatcher: &Dispatcher, to: &HostPort) -> bool {
    let port = match dispatcher.caller {
        Caller::Any => listening_port(&dispatcher.gate),
        Caller::Sandbox(_) | Caller::Exec(_) => GATE_ADDRESS.port(),
    };
    to.ip().is_some_and(|ip| ip == *GATE_ADDRESS.ip()) && to.port == port
}

fn refusal(error: Error, is_connect: bool) -> Response {
    let (code, reason) = (error.code, ReasonPhrase::try_from(error.message.trim().to_owned()));
    let mut response = proxy::refusal(error);
    if code == Code::Unauthenticated {
        *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        let challenge = HeaderValue::from_static(r#"Basic realm="effectgate""#);
        response.headers_mut().insert(PROXY_AUTHENTICATE, challenge);
    }
    // Clients show no more of a tunnel's refusal than its first line.
    if let Some(reason) = reason.ok().filter(|_| is_connect) {
        response.extensions_mut().insert(reason);
    }
    response
}
