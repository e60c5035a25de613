//! Telling a client that its tools have changed.

use effectgate::internal::mcp::{TOOLS_CHANGED, code, meta};
use effectgate::internal::{Digest, McpAgent};
use futures_util::stream::{self, Stream, StreamExt};
use serde_json::{Value, json};

use super::Exchange;
use super::message::{Outgoing, RpcError, notification};

/// A notification with these parameters for each change since `seen`, until the gate or the session ends.
pub(super) fn changes(
    agent: McpAgent,
    seen: Digest,
    params: Value,
) -> impl Stream<Item = Outgoing> {
    let next = |(agent, known): (McpAgent, Digest)| async move {
        agent.tools_change(known).await.map(|now| ((), (agent, now)))
    };
    stream::unfold((agent, seen), next).map(move |()| notification(TOOLS_CHANGED, params.clone()))
}

impl Exchange {
    /// `subscriptions/listen`.
    pub(super) async fn listen(&self) -> Result<Value, RpcError> {
        let known = self.agent.tools_digest().await?;
        let tag = json!({"_meta": {meta::SUBSCRIPTION: self.request.id}});
        let is_wanted = self.request.params["notifications"]["toolsListChanged"] == true;
        let mut honoured = tag.clone();
        honoured["notifications"] =
            if is_wanted { json!({"toolsListChanged": true}) } else { json!({}) };
        let first = notification("notifications/subscriptions/acknowledged", honoured);
        let changes = changes(self.agent.clone(), known, tag.clone())
            .filter(|_| std::future::ready(is_wanted));

        let mut messages = std::pin::pin!(stream::iter([first]).chain(changes));
        while let Some(message) = messages.next().await {
            if !self.send(message).await {
                let why = "listening needs `Accept: text/event-stream`";
                return Err(RpcError::new(code::INVALID_REQUEST, why));
            }
        }
        Ok(tag)
    }
}
