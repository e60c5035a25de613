//! Accepting connections, within bounds.

use std::any::Any;
use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use effectgate::Gate;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Tls;
use super::dispatch::{Caller, Dispatcher};
use super::write_timeout::WriteTimeout;

/// The most open connections; more wait in the listen queue.
const MAX_CONNECTIONS: usize = 16_384;

/// How long a connection may go without a whole request head. It is above the minute for which load
/// balancers keep idle connections, so that they are the ones to close.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);

/// The largest request line and headers. It has room for a JWT, a browser's cookies and a long query at once.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The most that a connection reads at a time, and so keeps while it is idle.
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// How long a client may take no byte of its answer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// The other end of a connection, which each of its requests carries.
#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub(super) ip: IpAddr,
    pub(super) has_tls: bool,
}

pub(super) trait Io: Any + AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: Any + AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Serves until `stop`, and then until the requests under way are answered.
pub(crate) async fn serve(
    gate: Gate,
    listener: TcpListener,
    tls: Option<Tls>,
    stop: CancellationToken,
) {
    let dispatcher = Dispatcher::new(gate.clone(), Caller::Any, super::routes(gate), stop);
    serve_interfaces(dispatcher, listener, tls, Arc::new(Semaphore::new(MAX_CONNECTIONS))).await;
}

/// Serves what `dispatcher` has, until its `stop`. Each connection takes a place in `room`.
pub(super) async fn serve_interfaces(
    dispatcher: Arc<Dispatcher>,
    listener: TcpListener,
    tls: Option<Tls>,
    room: Arc<Semaphore>,
) {
    let serve = |stream, ip| {
        let peer = Peer { ip, has_tls: tls.is_some() };
        let (dispatcher, tls) = (Arc::clone(&dispatcher), tls.clone());
        // Every poll of a connection locks its token, so each has its own.
        let stop = dispatcher.stop.child_token();
        async move {
            let stream = match tls {
                Some(tls) => stop.run_until_cancelled(Box::pin(tls.secure(stream))).await.flatten(),
                None => Some(Box::new(stream) as _),
            };
            if let Some(stream) = stream {
                converse(stream, stop, |request| dispatcher.dispatch(request, peer)).await;
            }
        }
    };
    accept(listener, room, dispatcher.stop.clone(), serve).await;
}

/// Has `serve` take each connection until `stop`, and then waits for those that are open.
pub(super) async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    room: Arc<Semaphore>,
    stop: CancellationToken,
    serve: impl Fn(TcpStream, IpAddr) -> F,
) {
    let connections = TaskTracker::new();
    let accept = async || (Arc::clone(&room).acquire_owned().await, listener.accept().await);

    while let Some((place, accepted)) = stop.run_until_cancelled(accept()).await {
        let (stream, address) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely the process is out of file descriptors, which passes.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        connections.spawn(serve(stream, address.ip()).map(|()| drop(place)));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Speaks HTTP on `stream`, with each request answered by `answer`.
pub(super) fn converse<'a>(
    stream: impl Io,
    stop: CancellationToken,
    answer: impl Fn(Request<Body>) -> BoxFuture<'static, Response<Body>> + Send + 'a,
) -> BoxFuture<'a, ()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    http.max_header_size(MAX_HEAD_BYTES).max_buf_size(MAX_BUFFER_BYTES);
    let stream = WriteTimeout::new(stream, WRITE_TIMEOUT);
    let service = service_fn(move |request: Request<Incoming>| {
        answer(request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    let connection = http.serve_connection(TokioIo::new(stream), service).with_upgrades();
    Box::pin(async move {
        let mut connection = pin!(connection);
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    })
}
