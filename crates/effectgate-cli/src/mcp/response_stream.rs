//! All that the server says to one request, in order.

use effectgate::Session;
use effectgate::internal::McpAgent;
use effectgate::internal::load::carry;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use super::capabilities::ClientCapabilities;
use super::message::{Outgoing, Request};
use super::{Exchange, LISTEN, progress};
use crate::telemetry::Parent;

/// How many messages may wait for the client before the request's work has to.
const MAX_WAITING: usize = 16;

/// Notifications, and then the response. Dropping it ends the waiting, and a read; a call that has been
/// held or claimed carries on.
pub(super) struct ResponseStream {
    work: Option<BoxFuture<'static, Outgoing>>,
    /// Most requests can lead to nothing but their response, and need no channel.
    messages: Option<mpsc::Receiver<Outgoing>>,
    response: Option<Outgoing>,
}

impl ResponseStream {
    /// Unless the client `takes_notifications`, it gets only the response.
    pub(super) fn new(
        session: Session,
        request: Request,
        capabilities: ClientCapabilities,
        parent: Parent,
        takes_notifications: bool,
    ) -> Self {
        let parent = parent.unless_in(&request.params["_meta"]);
        let may_notify =
            capabilities.links || request.method == LISTEN || progress::token(&request).is_some();
        let (outbox, messages) =
            (takes_notifications && may_notify).then(|| mpsc::channel(MAX_WAITING)).unzip();
        let mut exchange = Exchange { agent: McpAgent(session), request, capabilities, outbox };
        // It is boxed before it is wrapped, since each wrapper would copy it.
        let work = Box::pin(async move {
            let outcome = exchange.respond().await;
            Outgoing::Response(exchange.request.id.take(), outcome)
        });
        Self { work: Some(Box::pin(carry(parent.adopt(work)))), messages, response: None }
    }

    /// The next message. It is cancel-safe.
    pub(super) async fn next(&mut self) -> Option<Outgoing> {
        if let Some(work) = &mut self.work {
            let notification = async { self.messages.as_mut()?.recv().await };
            tokio::select! {
                biased;
                Some(message) = notification => return Some(message),
                response = work => (self.work, self.response) = (None, Some(response)),
            }
        }
        self.messages.as_mut().and_then(|it| it.try_recv().ok()).or_else(|| self.response.take())
    }
}
