//! All that the server says to one request, in order.

use effectgate::Session;
use effectgate::unstable::Bridge;
use effectgate_load::carry;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::mpsc;

use super::Exchange;
use super::abilities::Abilities;
use super::message::{Request, response};
use crate::telemetry::Parent;

/// How many messages may wait for the client before the request's work has to.
const MAX_WAITING: usize = 16;

/// Notifications, and then the response. Dropping it ends the waiting, and a read; a call that has been
/// held or claimed carries on.
pub(super) struct Talk {
    work: Option<BoxFuture<'static, Value>>,
    messages: mpsc::Receiver<Value>,
    response: Option<Value>,
}

impl Talk {
    pub(super) fn new(
        session: Session,
        request: Request,
        abilities: Abilities,
        parent: Parent,
    ) -> Self {
        let parent = parent.unless_in(&request.params["_meta"]);
        let (id, (outbox, messages)) = (request.id.clone(), mpsc::channel(MAX_WAITING));
        let exchange = Exchange { bridge: Bridge(session), request, abilities, outbox };
        Self {
            work: Some(Box::pin(carry(
                parent.adopt(async { response(id, exchange.respond().await) }),
            ))),
            messages,
            response: None,
        }
    }

    /// Has it say nothing but the response.
    pub(super) fn silence(&mut self) {
        self.messages.close();
    }

    /// The next message. It loses nothing if it is given up.
    pub(super) async fn next(&mut self) -> Option<Value> {
        if let Some(work) = &mut self.work {
            tokio::select! {
                biased;
                Some(message) = self.messages.recv() => return Some(message),
                response = work => (self.work, self.response) = (None, Some(response)),
            }
        }
        self.messages.try_recv().ok().or_else(|| self.response.take())
    }
}
