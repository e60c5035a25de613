//! The routes of one execution.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::follow::Following;
use super::reply::{self, Document, HostResult, breach, speaks_the_protocol};
use super::{AgentHost, HostError};
use crate::events::Events;
use crate::stream::is_stream;

const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest frame of a stream. A larger result comes by polling.
const MAX_FRAME: usize = 1 << 20;

/// One attempt, as its host knows it. It has no `Debug`, since its id is a credential.
pub struct Execution {
    host: AgentHost,
    pub(super) id: String,
}

/// Events as they came, and whether more are waiting.
pub(super) struct Page {
    pub(super) events: Vec<Value>,
    pub(super) has_more: bool,
}

impl Execution {
    pub(super) fn new(host: AgentHost, id: &str) -> Self {
        Self { host, id: id.to_owned() }
    }

    /// Stages `checkpoint` for the start that follows.
    pub async fn restore(&self, checkpoint: &Value) -> Result<(), HostError> {
        let request = json!({"executionId": self.id, "checkpoint": checkpoint});
        match self.send(&self.path(":restore"), Some(&request)).await?.body["restored"] {
            Value::Bool(true) => Ok(()),
            _ => Err(HostError::Refused("did not say that it restored the checkpoint".into())),
        }
    }

    /// Sends the start request, once. The same request again is harmless while the host knows the id.
    pub async fn start(&self, request: &Value) -> Result<(), HostError> {
        self.send("executions:start", Some(request)).await.map(drop)
    }

    /// Whether the host has started it, and still has it.
    pub async fn is_known(&self) -> Result<bool, HostError> {
        match self.send(&self.path("/result"), None).await {
            Err(HostError::Lost) => Ok(false),
            known => known.map(|_| true),
        }
    }

    /// The agent's state, as `{schemaVersion, state, createdAt}`.
    pub async fn checkpoint(&self) -> Result<Value, HostError> {
        reply::checkpoint(self.send(&self.path(":checkpoint"), Some(&json!({}))).await?.body)
    }

    /// Asks the host to stop it. That may not be heard or heeded, so nothing can rest on it.
    pub async fn stop(&self) {
        let _ = timeout(STOP_TIMEOUT, self.send(&self.path(":stop"), Some(&json!({})))).await;
    }

    /// The execution's events from the first, and then its result. The host may be away for `patience`.
    pub fn follow(&self, patience: Duration) -> Following<'_> {
        Following::new(self, patience)
    }

    /// The execution's result, or none while it goes on.
    pub(super) async fn result(&self) -> Result<Option<HostResult>, HostError> {
        let Document { status, body } = self.send(&self.path("/result"), None).await?;
        (status != StatusCode::ACCEPTED).then(|| HostResult::of(body, &self.id)).transpose()
    }

    pub(super) async fn page(&self, after: u64) -> Result<Page, HostError> {
        let mut body = self.send(&self.path(&format!("/events?after={after}")), None).await?.body;
        match reply::take(&mut body, "events") {
            Value::Array(events) => Ok(Page { events, has_more: body["truncated"] == true }),
            _ => Err(breach("a page has no list of `events`")),
        }
    }

    /// None if the host has no stream to give.
    pub(super) async fn stream(&self, after: u64) -> Result<Option<Events>, HostError> {
        let path = self.path(&format!("/events/stream?after={after}"));
        let answer = self.host.ask(&path, None, "text/event-stream").await?;
        let headers = &answer.headers;
        if answer.status == StatusCode::OK && speaks_the_protocol(headers) && is_stream(headers) {
            return Ok(Events::of(answer, MAX_FRAME).ok());
        }
        match Document::read(answer, &self.host.0.dialer, Some(&self.id)).await {
            // If more is wrong than a missing route, polling will find that out.
            Ok(_) | Err(HostError::Refused(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn path(&self, rest: &str) -> String {
        format!("executions/{}{rest}", self.id)
    }

    async fn send(&self, path: &str, body: Option<&Value>) -> Result<Document, HostError> {
        let answer = self.host.ask(path, body, "application/json").await?;
        Document::read(answer, &self.host.0.dialer, Some(&self.id)).await
    }
}
