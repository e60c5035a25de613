//! What the two transports have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use effectgate_core::error::{Code, Error, error};
use effectgate_core::mcp::{Answer, TOOLS_CHANGED};
use effectgate_core::secret::Scrubber;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::child::Child;
use super::http::Endpoint;
use super::message::Outgoing;
use crate::exchange::Limits;
use crate::upstream::Opened;

/// Takes the parameters of a request's `notifications/progress`.
pub(super) type OnProgress = Arc<dyn Fn(Value) + Send + Sync>;

/// How one connection carries its messages.
pub(super) enum Transport {
    Stdio(Child),
    Http(Box<Endpoint>),
}

/// What one message needs of a transport: on HTTP, a connection of its own.
pub(super) struct Opening(Option<Opened>);

/// What is known of a connection, whatever its transport.
pub(super) struct Status {
    pub(super) limits: Limits,
    /// The child has gone, or the server has forgotten the session.
    pub(super) ended: CancellationToken,
    /// Counts the server's notices that its tools have changed.
    pub(super) changes: watch::Sender<u64>,
    last_id: AtomicU64,
}

impl Status {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            ended: CancellationToken::new(),
            changes: watch::Sender::new(0),
            // A continuation must not have the id of the call that it continues, which another process
            // may have sent. Some servers read ids as 32-bit integers, so this leaves room below that.
            last_id: u64::from((getrandom::u32().unwrap_or_default() >> 2) + 1).into(),
        }
    }

    pub(super) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Takes note of a notification. If it is progress, this gives the request that it is about.
    pub(super) fn hear(&self, method: &str, params: &Value) -> Option<u64> {
        if method == TOOLS_CHANGED {
            self.changes.send_modify(|count| *count += 1);
        }
        params["progressToken"].as_u64().filter(|_| method == "notifications/progress")
    }
}

impl Transport {
    pub(super) fn status(&self) -> &Status {
        match self {
            Self::Stdio(child) => child.status(),
            Self::Http(endpoint) => &endpoint.status,
        }
    }

    /// Removes the credentials that the server has been given.
    pub(super) fn scrubber(&self) -> Scrubber {
        match self {
            Self::Stdio(child) => child.scrubber.clone(),
            Self::Http(endpoint) => endpoint.scrubber(),
        }
    }

    /// Does all that comes before a message's first byte.
    pub(super) async fn open(&self) -> Result<Opening, Error> {
        Ok(Opening(match self {
            Self::Stdio(_) => None,
            Self::Http(endpoint) => Some(endpoint.open().await?),
        }))
    }

    /// Writes `message` once. It has no time limit of its own. A notification's answer is a null result.
    pub(super) async fn send(
        &self,
        opening: Opening,
        message: Outgoing,
        on_progress: Option<OnProgress>,
    ) -> Answer {
        match (self, opening) {
            (Self::Stdio(child), _) => child.send(message, on_progress).await,
            (Self::Http(endpoint), Opening(Some(opened))) => {
                endpoint.send(opened, message, on_progress).await
            }
            (Self::Http(_), _) => {
                Answer::NotSent(error(Code::Unreachable, "there is no connection"))
            }
        }
    }

    /// Sends a message that has no effect, and waits up to `patience` for its answer if it is a request.
    pub(super) async fn ask(&self, message: Outgoing, patience: Duration) -> Answer {
        match self.open().await {
            Ok(opening) => timeout(patience, self.send(opening, message, None))
                .await
                .unwrap_or_else(|_| silence(patience)),
            Err(error) => Answer::NotSent(error),
        }
    }
}

pub(super) fn silence(patience: Duration) -> Answer {
    Answer::Silence(format!("no reply came within {patience:?}"))
}
