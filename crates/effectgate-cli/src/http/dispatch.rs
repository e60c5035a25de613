//! Handing each request to its interface. MCP carries most calls, so it is served ahead of the router, whose
//! layers would cost each call a dozen allocations.

use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use effectgate::internal::Network;
use effectgate::internal::load::boxed;
use effectgate::{Code, Gate, Session, Via};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::body::read_small_body;
use super::execution_header::ExecutionHeader;
use super::resource::{has_token, with_challenge};
use super::server::Peer;
use super::{Refusal, accounted, authenticate, forward, uncached_for_browser};
use crate::mcp;
use crate::mcp::http::Endpoint;

/// The most open tunnels of one listener.
const MAX_TUNNELS: u32 = 1024;

/// All that one listener serves.
pub(super) struct Dispatcher {
    pub(super) gate: Gate,
    pub(super) caller: Caller,
    /// Room for the forward proxy's tunnels.
    pub(super) tunnels: Arc<Semaphore>,
    pub(super) stop: CancellationToken,
    mcp: Endpoint,
    /// Takes every path but `/mcp`.
    router: Router,
}

/// Who makes a listener's requests.
pub(super) enum Caller {
    /// Each request says, by its token.
    Any,
    /// The listener is inside a sandbox, which has no network.
    Sandbox(Session),
    /// The listener is inside an `exec`.
    Exec(Network),
}

impl Caller {
    fn known(&self) -> Option<&Session> {
        match self {
            Self::Any => None,
            Self::Sandbox(session) => Some(session),
            Self::Exec(network) => Some(network.session()),
        }
    }
}

impl Dispatcher {
    pub(super) fn new(
        gate: Gate,
        caller: Caller,
        router: Router,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let tunnels = Arc::new(Semaphore::new(MAX_TUNNELS as usize));
        Arc::new(Self { mcp: Endpoint::new(gate.clone()), gate, caller, tunnels, stop, router })
    }

    /// Waits until no tunnel is open.
    pub(super) async fn tunnels_closed(&self) {
        let _ = self.tunnels.acquire_many(MAX_TUNNELS).await;
    }

    pub(super) fn dispatch(
        self: &Arc<Self>,
        mut request: Request,
        peer: Peer,
    ) -> BoxFuture<'static, Response> {
        if forward::is_for_proxy(&request, self) {
            return Box::pin(forward::receive(Arc::clone(self), request, peer));
        }
        if request.uri().path() != "/mcp" {
            request.extensions_mut().insert(peer);
            return Box::pin(self.router.clone().oneshot(request).map(|Ok(response)| response));
        }
        let (this, (head, body)) = (Arc::clone(self), request.into_parts());
        Box::pin(async move {
            let response = this.serve_mcp(&head, body, peer).await.into_response();
            match this.caller.known() {
                Some(_) => response,
                None => with_challenge(&this.gate, has_token(&head.headers), response),
            }
        })
    }

    /// The caller is authenticated before any of the body is read.
    async fn serve_mcp(&self, head: &Parts, body: Body, peer: Peer) -> Result<Response, Refusal> {
        let execution = ExecutionHeader::of(&head.headers, Some(&peer));
        let (session, via) = match (self.caller.known(), &execution.id) {
            (Some(agent), _) => (agent.clone(), Via::Rest),
            (None, None) => authenticate(&self.gate, head).await?,
            (None, Some(id)) => match boxed(|| execution.enter(&self.gate, id)).await {
                Err(closed) if closed.code == Code::WindowClosed => {
                    let body = read_small_body(&head.headers, body).await.map_err(|_| closed)?;
                    return Ok(mcp::hosted::closed(&body));
                }
                session => (session?, Via::Rest),
            },
        };
        let account = session.account();
        let answering = pin!(async { self.mcp.serve(session, head, body).await.into_response() });
        Ok(uncached_for_browser(via, accounted(account, answering).await?))
    }
}
