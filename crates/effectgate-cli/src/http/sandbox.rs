//! The listener inside a sandbox. It serves only the proxy and MCP, as the sandbox's agent.

use std::sync::Arc;

use axum::routing::any;
use axum::{Extension, Router};
use effectgate::internal::with_hint;
use effectgate::{Builder, Code, Gate, Session, internal};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::dispatch::{Caller, Dispatcher};
use super::{Refusal, proxy, server};

/// The most open connections of one sandbox; more wait in its listen queue.
const MAX_CONNECTIONS: usize = 64;

/// Gives each of the gate's sandboxes a listener for the proxy and MCP.
pub(crate) fn with_sandbox_interfaces(builder: Builder) -> Builder {
    internal::with_sandbox_server(builder, open)
}

fn open(gate: Gate, session: Session, listener: TcpListener, ended: CancellationToken) {
    let routes = routes(&gate, &session, Router::new());
    let dispatcher = Dispatcher::new(gate, Caller::Sandbox(session), routes, ended);
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(server::serve_interfaces(dispatcher, listener, None, room));
}

/// The proxy and `more`, for a listener whose every request is from `session`.
pub(super) fn routes(gate: &Gate, session: &Session, more: Router) -> Router {
    let hint = "From a sandbox, each source is at /proxy/SOURCE, and MCP at /mcp.";
    Router::new()
        .route("/proxy/{*target}", any(proxy::receive))
        .with_state(gate.clone())
        .merge(more)
        .fallback(async move || Refusal(with_hint(Code::NotFound, "there is no such route", hint)))
        .layer(Extension(session.clone()))
}
