//! Reaching a host for a client, with the client's own bytes and no credential of the gate's.

use std::net::SocketAddr;

use effectgate_core::error::{Code, Error, with_hint};
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{CONNECT_TIMEOUT, Dialer, Guard, HostPort, Origin};

/// A host whose addresses have passed the guard.
pub struct PassThrough {
    dialer: Box<Dialer>,
    origin: Origin,
    addresses: Vec<SocketAddr>,
}

impl PassThrough {
    /// Resolves `to`, and checks its addresses.
    pub async fn to(HostPort { host, port }: HostPort, guard: Guard) -> Result<Self, Error> {
        let (dialer, origin) = (Box::new(Dialer::new(guard)), Origin { tls: true, host, port });
        let addresses = in_time(&origin, dialer.addresses(&origin)).await?;
        Ok(Self { dialer, origin, addresses })
    }

    /// A new connection.
    pub async fn connect(&self) -> Result<TcpStream, Error> {
        in_time(&self.origin, self.dialer.open(&self.origin, &self.addresses)).await
    }

    /// Sends `request` once, on a new connection. Both bodies are streamed, and the reply may upgrade the connection.
    pub async fn exchange<B>(
        &self,
        has_tls: bool,
        request: Request<B>,
    ) -> Result<Response<Incoming>, Error>
    where
        B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        let origin = Origin { tls: has_tls, ..self.origin.clone() };
        let stream = Box::new(self.connect().await?);
        let stream = in_time(&origin, self.dialer.secure(&origin, None, stream)).await?;
        let shaken = http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, driver) = shaken.map_err(|why| origin.unreachable(why))?;
        tokio::spawn(driver.with_upgrades());
        sender.send_request(request).await.map_err(|why| {
            let message = format!("{} gave no reply: {why}", origin.host);
            with_hint(Code::NoReply, message, "It may have acted on the request.")
        })
    }
}

async fn in_time<T>(
    origin: &Origin,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(CONNECT_TIMEOUT, step).await.unwrap_or_else(|_| Err(origin.unreachable("it timed out")))
}
