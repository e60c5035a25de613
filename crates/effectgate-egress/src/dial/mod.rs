//! Getting a connection: resolve once, check every address, dial one of those.
//!
//! Whatever fails here has provably sent nothing.

mod accept;
mod certificate_authority;
mod connection;
mod guard;
mod host_port;
mod pass;
mod pin;
mod pool;
mod tls;
mod tunnel;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::error::{Code, Error, error};
use effectgate_load::boxed;
use http::Uri;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Host;

pub use self::accept::Acceptor;
pub use self::certificate_authority::CertificateAuthority;
pub(crate) use self::connection::{Connection, WireRequest};
pub use self::guard::Guard;
pub(crate) use self::guard::with_fix;
pub use self::host_port::HostPort;
pub use self::pass::PassThrough;
pub use self::pin::TlsPin;
use self::pool::Pool;
pub(crate) use self::tls::Identity;
pub use self::tls::Roots;
pub use self::tunnel::Proxy;
use crate::secrets::Secrets;

/// The longest that resolving, connecting and the TLS handshake may take together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long one address may stay silent while there are others to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);

/// The way to a source's servers.
#[derive(Clone, Default)]
pub struct Route {
    /// Which addresses may be dialled.
    pub guard: Guard,
    /// Whom to trust.
    pub roots: Roots,
    /// The outbound proxy, if there is one.
    pub proxy: Option<Proxy>,
    /// Where the proxy's password, and the source's credential, come from.
    pub secrets: Arc<Secrets>,
}

impl From<Guard> for Route {
    fn from(guard: Guard) -> Self {
        Self { guard, ..Self::default() }
    }
}

/// Gives connections to a server that no address of this machine leads to, such as one in a sandbox.
#[async_trait]
pub trait Connector: Send + Sync {
    /// A new connection.
    async fn open(&self) -> io::Result<TcpStream>;
}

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
        let host = Host::parse(uri.host()?).ok()?;
        Some(Self { tls, host, port: uri.port_u16().unwrap_or(usual_port) })
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        error(Code::Unreachable, format!("could not connect to {}:{}: {why}", self.host, self.port))
    }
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

trait Io: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Io for T {}

type Stream = Box<dyn Io>;

pub(crate) struct Dialer {
    pub(crate) route: Route,
    resolver: Box<dyn Resolver>,
    /// Used in place of the network.
    connector: Option<Box<dyn Connector>>,
    pool: Pool,
}

impl Dialer {
    pub(crate) fn new(route: impl Into<Route>) -> Self {
        Self {
            route: route.into(),
            resolver: Box::new(SystemResolver),
            connector: None,
            pool: Pool::default(),
        }
    }

    pub(crate) fn through(connector: impl Connector + 'static) -> Self {
        Self { connector: Some(Box::new(connector)), ..Self::new(Route::default()) }
    }

    pub(crate) async fn connect(
        &self,
        origin: &Origin,
        identity: Option<&Identity>,
    ) -> Result<Connection, Error> {
        if let Some(hot) = self.pool.take_hot(&(origin.clone(), identity.map(|it| it.digest))) {
            return Ok(hot);
        }
        boxed(|| timeout(CONNECT_TIMEOUT, self.dial(origin, identity)))
            .await
            .unwrap_or_else(|_| Err(origin.unreachable("it timed out")))
    }

    /// Keeps a connection whose last exchange went cleanly.
    pub(crate) fn keep(&self, connection: Connection) {
        self.pool.keep(connection);
    }

    /// The addresses that may be dialled. Nothing resolves the name again, so it cannot change after
    /// the check.
    pub(crate) async fn addresses(&self, origin: &Origin) -> Result<Vec<SocketAddr>, Error> {
        let addresses = self.resolve(origin).await?;
        self.route.guard.check(&origin.host, &addresses).map(|()| addresses)
    }

    async fn resolve(&self, origin: &Origin) -> Result<Vec<SocketAddr>, Error> {
        let ips = match &origin.host {
            Host::Domain(name) => {
                self.resolver.resolve(name).await.map_err(|why| origin.unreachable(why))?
            }
            Host::Ipv4(ip) => vec![(*ip).into()],
            Host::Ipv6(ip) => vec![(*ip).into()],
        };
        Ok(ips.into_iter().map(|ip| SocketAddr::new(ip, origin.port)).collect())
    }

    async fn dial(
        &self,
        origin: &Origin,
        identity: Option<&Identity>,
    ) -> Result<Connection, Error> {
        let stream: Stream = match (&self.connector, &self.route.proxy) {
            (Some(connector), _) => {
                Box::new(connector.open().await.map_err(|why| origin.unreachable(why))?)
            }
            (None, Some(proxy)) => self.tunnel(proxy, origin).await?,
            (None, None) => Box::new(self.open(origin, &self.addresses(origin).await?).await?),
        };
        let stream = self.secure(origin, identity, stream).await?;
        let key = (origin.clone(), identity.map(|it| it.digest));
        Connection::over(stream, key).await.map_err(|why| origin.unreachable(why))
    }

    async fn open(&self, origin: &Origin, addresses: &[SocketAddr]) -> Result<TcpStream, Error> {
        let stream = connect_to_any(addresses).await.map_err(|why| origin.unreachable(why))?;
        if let (Ok(ours), Ok(theirs)) = (stream.local_addr(), stream.peer_addr()) {
            self.route.guard.check_not_gate(theirs, ours.ip() == theirs.ip())?;
        }
        Ok(stream)
    }

    async fn secure(
        &self,
        origin: &Origin,
        identity: Option<&Identity>,
        stream: Stream,
    ) -> Result<Stream, Error> {
        if !origin.tls {
            return Ok(stream);
        }
        let secured = self.route.roots.secure(&origin.host, identity, stream).await;
        secured.map_err(|why| origin.unreachable(format!("TLS: {why}{}", tls::fix(&why))))
    }

    async fn tunnel(&self, proxy: &Proxy, origin: &Origin) -> Result<Stream, Error> {
        let target = self.target(origin).await?;
        let fail = |why: &str| origin.unreachable(format!("the outbound proxy: {why}"));
        let there = proxy.url.as_str().parse().ok().as_ref().and_then(Origin::of);
        let there = there.ok_or_else(|| fail("its URL is malformed"))?;
        let reach = async {
            // A proxy is usually private, and the operator has named it.
            let addresses = self.resolve(&there).await?;
            Guard { allow_private: true, ..self.route.guard.clone() }
                .check(&there.host, &addresses)?;
            self.secure(&there, None, Box::new(self.open(&there, &addresses).await?)).await
        };
        let mut stream = reach.await.map_err(|error| fail(&error.message))?;
        proxy.tunnel(&mut stream, &target, &self.route.secrets).await.map_err(|why| fail(&why))?;
        Ok(stream)
    }

    /// What a proxy is asked to connect to. It may resolve a name that the operator wrote, which we may
    /// be unable to. For any other, it gets the address that was checked.
    async fn target(&self, origin @ Origin { host, port, .. }: &Origin) -> Result<String, Error> {
        if matches!(host, Host::Domain(name) if name != "localhost")
            && self.route.guard.is_written(host, *port)
        {
            return Ok(format!("{host}:{port}"));
        }
        let addresses = self.addresses(origin).await?;
        let first = addresses.iter().min_by_key(|address| address.is_ipv6());
        first.map(ToString::to_string).ok_or_else(|| origin.unreachable("it has no address"))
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
        let mixed = addresses("https://api.example/", &["8.8.8.8", "10.0.0.1"]).await;
        assert_eq!(mixed, Err(Code::AddressRefused));
    }

    #[tokio::test]
    async fn a_proxy_is_given_a_name_only_if_the_operator_wrote_it() {
        let target = async |url: &str, answer: &'static [&'static str]| {
            let guard =
                Guard { written: vec!["https://api.example".parse().unwrap()], ..Guard::default() };
            let dialer = Dialer { resolver: Box::new(answer), ..Dialer::new(guard) };
            let origin = Origin::of(&url.parse().unwrap()).unwrap();
            dialer.target(&origin).await.map_err(|error| error.code)
        };
        assert_eq!(target("https://api.example/", &[]).await.unwrap(), "api.example:443");
        assert_eq!(target("https://cdn.example/", &["8.8.8.8"]).await.unwrap(), "8.8.8.8:443");
        assert_eq!(target("https://cdn.example/", &["10.0.0.1"]).await, Err(Code::AddressRefused));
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
