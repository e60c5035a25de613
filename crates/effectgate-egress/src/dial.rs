//! Getting a connection: resolve once, check every address, dial one of those.
//!
//! Whatever fails here has provably sent nothing.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use effectgate_core::error::{Code, Error, error};
use http::Uri;
use http_body_util::Full;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use url::Host;

use crate::guard::Guard;

/// The longest that resolving, connecting and the TLS handshake may take together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long one address may stay silent while there are others to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection is used again only this soon. One that the peer has just closed looks exactly like
/// one that took the request and died, and would make a needless `unknown`.
const HOT: Duration = Duration::from_secs(1);

/// The most idle connections to one origin.
const MAX_IDLE: usize = 256;

/// A scheme, host and port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    tls: bool,
    host: Host,
    port: u16,
}

impl Origin {
    pub(crate) fn of(uri: &Uri) -> Option<Self> {
        let (tls, usual_port) = match uri.scheme_str()? {
            "https" => (true, 443),
            "http" => (false, 80),
            _ => return None,
        };
        // This parser knows every spelling of an address, the decimal and octal ones too.
        Some(Self {
            tls,
            host: Host::parse(uri.host()?).ok()?,
            port: uri.port_u16().unwrap_or(usual_port),
        })
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        error(Code::Unreachable, format!("could not connect to {}:{}: {why}", self.host, self.port))
    }
}

/// An open HTTP/1.1 connection that is ready for a request. Dropping it closes it.
pub(crate) struct Connection {
    pub(crate) origin: Origin,
    pub(crate) sender: SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<()>,
}

#[async_trait]
trait Resolver: Send + Sync {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
}

struct SystemResolver;

#[async_trait]
impl Resolver for SystemResolver {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((name, 0)).await?.map(|address| address.ip()).collect())
    }
}

type Pool = Mutex<HashMap<Origin, VecDeque<(Instant, Connection)>>>;

pub(crate) struct Dialer {
    guard: Guard,
    resolver: Box<dyn Resolver>,
    pool: Arc<Pool>,
}

impl Dialer {
    pub(crate) fn new(guard: Guard) -> Self {
        Self { guard, resolver: Box::new(SystemResolver), pool: Arc::default() }
    }

    pub(crate) async fn connect(&self, origin: &Origin) -> Result<Connection, Error> {
        let hot_or_new = async {
            while let Some(mut connection) = self.take_hot(origin) {
                if connection.sender.ready().await.is_ok() {
                    return Ok(connection);
                }
            }
            self.dial(origin).await
        };
        timeout(CONNECT_TIMEOUT, hot_or_new)
            .await
            .unwrap_or_else(|_| Err(origin.unreachable("it timed out")))
    }

    /// Keeps a connection whose last exchange went cleanly.
    pub(crate) fn keep(&self, connection: Connection) {
        let mut pool = self.pool.lock();
        if pool.is_empty() {
            tokio::spawn(close_cold(Arc::downgrade(&self.pool)));
        }
        let idle = pool.entry(connection.origin.clone()).or_default();
        if idle.len() < MAX_IDLE {
            idle.push_back((Instant::now(), connection));
        }
    }

    fn take_hot(&self, origin: &Origin) -> Option<Connection> {
        let (since, connection) = self.pool.lock().get_mut(origin)?.pop_back()?;
        (since.elapsed() < HOT).then_some(connection)
    }

    /// The addresses that may be dialled. Nothing resolves the name again, so it cannot change after
    /// the check.
    async fn addresses(&self, origin: &Origin) -> Result<Vec<SocketAddr>, Error> {
        let ips = match &origin.host {
            Host::Domain(name) => {
                self.resolver.resolve(name).await.map_err(|why| origin.unreachable(why))?
            }
            Host::Ipv4(ip) => vec![(*ip).into()],
            Host::Ipv6(ip) => vec![(*ip).into()],
        };
        let addresses: Vec<_> =
            ips.into_iter().map(|ip| SocketAddr::new(ip, origin.port)).collect();
        self.guard.check(&origin.host, &addresses)?;
        Ok(addresses)
    }

    async fn dial(&self, origin: &Origin) -> Result<Connection, Error> {
        let stream = connect_to_any(&self.addresses(origin).await?)
            .await
            .map_err(|why| origin.unreachable(why))?;
        if let (Ok(ours), Ok(theirs)) = (stream.local_addr(), stream.peer_addr()) {
            self.guard.check_not_gate(theirs, ours.ip() == theirs.ip())?;
        }
        let connection = if origin.tls {
            let stream = secure(&origin.host, stream)
                .await
                .map_err(|why| origin.unreachable(format!("TLS: {why}")))?;
            handshake(origin, stream).await
        } else {
            handshake(origin, stream).await
        };
        connection.map_err(|why| origin.unreachable(why))
    }
}

#[expect(clippy::disallowed_methods, reason = "this is the one place that dials")]
async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) =
        addresses.split_last().ok_or_else(|| io::Error::other("it has no address"))?;
    let stream = 'connected: {
        for address in others {
            if let Ok(Ok(stream)) = timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
                break 'connected stream;
            }
        }
        TcpStream::connect(last).await?
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn secure(
    host: &Host,
    stream: TcpStream,
) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    // Reading the system's roots takes a while, so it waits for the first use and gets a thread.
    let load = async || tokio::task::spawn_blocking(tls_connector).await?.map_err(io::Error::other);
    let name = match host {
        Host::Domain(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
        Host::Ipv4(ip) => ServerName::from(*ip),
        Host::Ipv6(ip) => ServerName::from(*ip),
    };
    CONNECTOR.get_or_try_init(load).await?.connect(name, stream).await
}

fn tls_connector() -> Result<TlsConnector, rustls::Error> {
    let mut config = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()?
    .with_platform_verifier()?
    .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(TlsConnector::from(Arc::new(config)))
}

async fn handshake(
    origin: &Origin,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> hyper::Result<Connection> {
    let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    // The driver's errors also reach whoever is using the connection.
    let _driver = AbortOnDropHandle::new(tokio::spawn(async move { drop(driver.await) }));
    sender.ready().await?;
    Ok(Connection { origin: origin.clone(), sender, _driver })
}

/// Closes connections as they cool, and ends with the last of them.
async fn close_cold(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(HOT).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut pool = pool.lock();
        pool.values_mut().for_each(|idle| idle.retain(|(since, _)| since.elapsed() < HOT));
        pool.retain(|_, idle| !idle.is_empty());
        if pool.is_empty() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers every name with these addresses.
    #[async_trait]
    impl Resolver for &'static [&'static str] {
        async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
            Ok(self.iter().map(|ip| ip.parse().unwrap()).collect())
        }
    }

    async fn addresses(url: &str, answer: &'static [&'static str]) -> Result<Vec<String>, Code> {
        let dialer = Dialer { resolver: Box::new(answer), ..Dialer::new(Guard::default()) };
        let addresses = dialer.addresses(&Origin::of(&url.parse().unwrap()).unwrap()).await;
        addresses
            .map(|all| all.iter().map(ToString::to_string).collect())
            .map_err(|error| error.code)
    }

    #[tokio::test]
    async fn only_checked_addresses_are_offered_for_dialling() {
        assert_eq!(addresses("https://api.example/", &["8.8.8.8"]).await.unwrap(), ["8.8.8.8:443"]);
        assert_eq!(
            addresses("https://api.example/", &["8.8.8.8", "10.0.0.1"]).await,
            Err(Code::AddressRefused)
        );
    }

    #[tokio::test]
    async fn a_literal_in_any_spelling_is_checked_without_the_resolver() {
        for url in [
            "http://2130706433/",
            "http://0x7f.1/",
            "http://[::ffff:127.0.0.1]/",
            "http://[64:ff9b::a00:1]/",
        ] {
            assert_eq!(addresses(url, &["8.8.8.8"]).await, Err(Code::AddressRefused), "{url}");
        }
    }
}
