//! An open HTTP/1.1 connection, which is driven by the task that uses it.
//!
//! hyper's usual task for each connection would cost every request several crossings between tasks. Without
//! that task, a connection makes progress only while one of the futures here is polled.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use effectgate_core::digest::Digest;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::{Origin, Stream};

/// A request as hyper takes it.
pub(crate) type WireRequest = Request<Full<Bytes>>;

/// Where a connection leads, and the digest of the client certificate that it was made with.
pub(super) type Key = (Origin, Option<Digest>);

/// An open connection. Dropping it closes it.
pub(crate) struct Connection {
    pub(super) key: Key,
    sender: SendRequest<Full<Bytes>>,
    /// Reads and writes the socket. It is none once the connection has closed.
    driver: Option<Box<http1::Connection<TokioIo<Stream>, Full<Bytes>>>>,
}

impl Connection {
    pub(super) async fn over(stream: Stream, key: Key) -> hyper::Result<Self> {
        let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        sender.ready().await?;
        Ok(Self { key, sender, driver: Some(Box::new(driver)) })
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.key.0
    }

    /// Whether the connection can take a request now. This is when an idle one learns that its peer has left.
    pub(super) fn is_ready(&mut self) -> bool {
        self.poll_driver(&mut Context::from_waker(Waker::noop()));
        self.sender.is_ready()
    }

    /// Closes the connection in the background, within `patience`. The rest of its last request is written
    /// first, since a server may have answered before it had read it all.
    pub(super) fn close(self, patience: Duration) {
        self.driver.into_iter().for_each(|driver| drop(tokio::spawn(timeout(patience, driver))));
    }

    /// Sends `request`. hyper reads before it writes, so the error hands the request back if the peer is known
    /// to have closed the connection by now.
    pub(crate) async fn send(
        &mut self,
        request: WireRequest,
    ) -> Result<Response<Incoming>, TrySendError<WireRequest>> {
        let response = pin!(self.sender.try_send_request(request));
        self.drive(response).await
    }

    /// Awaits `part`, which is a part of the reply on this connection. It is as cancel-safe as `part` is.
    pub(crate) async fn drive<T>(&mut self, mut part: impl Future<Output = T> + Unpin) -> T {
        poll_fn(|context| {
            // This takes the task's waker away from `part`, or the driver would wake the task that it runs in.
            let early = Pin::new(&mut part).poll(&mut Context::from_waker(Waker::noop()));
            if early.is_ready() {
                return early;
            }
            self.poll_driver(context);
            Pin::new(&mut part).poll(context)
        })
        .await
    }

    /// The driver's errors also reach whoever awaits the reply, at the latest when the driver is dropped.
    fn poll_driver(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| Pin::new(driver).poll(context).is_ready());
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    async fn connected() -> (Connection, DuplexStream) {
        let ((near, far), origin) = (duplex(64), Origin::of(&"http://a".parse().unwrap()).unwrap());
        (Connection::over(Box::new(near), (origin, None)).await.unwrap(), far)
    }

    #[tokio::test]
    async fn a_request_is_handed_back_only_if_the_peer_left_before_it_was_written() {
        let (mut idle, _) = connected().await;
        assert!(!idle.is_ready());
        let (mut prepared, _) = connected().await;
        assert!(prepared.send(Request::default()).await.unwrap_err().message().is_some());

        let (mut used, mut peer) = connected().await;
        tokio::spawn(async move { peer.read_u8().await });
        assert!(used.send(Request::default()).await.unwrap_err().message().is_none());
    }

    #[tokio::test]
    async fn a_request_that_is_answered_early_is_still_written_to_its_end() {
        let (mut connection, mut peer) = connected().await;
        let server = tokio::spawn(async move {
            let mut rest = vec![peer.read_u8().await.unwrap()];
            peer.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            peer.read_to_end(&mut rest).await.map(|_| rest).unwrap()
        });
        connection.send(Request::new(vec![b'x'; 9000].into())).await.unwrap();
        connection.close(Duration::from_secs(30));
        assert!(server.await.unwrap().ends_with(&[b'x'; 9000]));
    }
}
