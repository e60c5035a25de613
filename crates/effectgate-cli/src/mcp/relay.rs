//! Passing a client's messages on to a running gate, which then holds the secrets and may belong to another user.

use std::sync::OnceLock;
use std::time::Duration;

use effectgate::Error;
use effectgate::internal::json::long;
use effectgate::internal::mcp::{code, header};
use http::Method;
use serde_json::Value;

use super::message::{Outgoing, Request, RpcError};
use super::stdio::Output;
use crate::client::Remote;
use crate::exit::{Failure, not_a_gate};

/// The pause before the gate's notices are asked for again.
const LISTEN_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Relay {
    remote: Remote,
    /// What the gate has given a legacy client.
    session: OnceLock<String>,
}

impl Relay {
    pub(crate) fn new(remote: Remote) -> Self {
        Self { remote, session: OnceLock::new() }
    }

    /// `line` is the request as it came.
    pub(super) async fn answer(&self, request: &Request, line: Vec<u8>, output: &Output) {
        let headers = super::http::mirrored(request)
            .map(|(name, value)| (name.into(), header::encode(value)));
        if let Err(error) = self.exchange(Method::POST, headers.collect(), line, output).await {
            output.write(Outgoing::Response(request.id.clone(), Err(error))).await;
        }
    }

    /// Passes on a legacy client's notices, for as long as it is there.
    pub(super) async fn announce(&self, output: &Output) {
        loop {
            let _ = self.exchange(Method::GET, Vec::new(), Vec::new(), output).await;
            tokio::time::sleep(LISTEN_PAUSE).await;
        }
    }

    /// An error means that no response has been written.
    async fn exchange(
        &self,
        method: Method,
        mut headers: Vec<(String, String)>,
        body: Vec<u8>,
        output: &Output,
    ) -> Result<(), RpcError> {
        headers.push(("accept".into(), "application/json, text/event-stream".into()));
        headers.extend(self.session.get().map(|id| (header::SESSION.into(), id.clone())));
        let mut is_answered = false;
        let pass_on = |data: String| {
            let message = serde_json::from_slice::<Value>(&long::mark(data.as_bytes())).ok();
            is_answered |= message.as_ref().is_some_and(|it| it["method"].is_null());
            async {
                if let Some(message) = message {
                    output.write(message).await;
                }
            }
        };
        let reply = self.remote.stream(&method, "/mcp", headers, body, pass_on).await;
        let reply = reply.map_err(|failure| match failure {
            Failure::Refused(error) | Failure::NoAnswer(error) => error.into(),
            Failure::NotAGate(status) => RpcError::new(code::INTERNAL_ERROR, not_a_gate(status)),
            Failure::Usage(message) => RpcError::new(code::INTERNAL_ERROR, message),
        })?;
        if let Some(id) = reply.headers().get(header::SESSION).and_then(|id| id.to_str().ok()) {
            let _ = self.session.set(id.to_owned());
        }
        if is_answered {
            return Ok(());
        }
        let answer: Value = serde_json::from_slice(&long::mark(reply.body())).unwrap_or_default();
        if answer["jsonrpc"] == "2.0" {
            output.write(answer).await;
            return Ok(());
        }
        let why = match serde_json::from_value::<Error>(answer["error"].clone()) {
            Ok(refusal) => return Err(refusal.into()),
            Err(_) if reply.status().is_success() && reply.body().is_empty() => {
                "the gate's answer was cut off; repeating the same request is safe".to_owned()
            }
            Err(_) => not_a_gate(reply.status()),
        };
        Err(RpcError::new(code::INTERNAL_ERROR, why))
    }
}
