//! The MCP server, for both eras of the protocol and both transports.
//!
//! It keeps no state between messages, so any process can take any of them. It reads JSON with the
//! gate's own strict parser: an SDK would settle a duplicate key in silence.

mod calling;
mod capabilities;
mod features;
mod gate_tool;
pub(crate) mod hosted;
pub(crate) mod http;
mod message;
mod notifications;
mod origin;
mod progress;
mod relay;
mod reply;
mod response_stream;
mod result;
mod schedules;
pub(crate) mod stdio;
mod tasks;
mod tools;

use effectgate::Session;
use effectgate::internal::McpAgent;
use effectgate::internal::load::{boxed, heavy};
use effectgate::internal::mcp::{Feature, LEGACY_VERSIONS};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::capabilities::{ClientCapabilities, TASKS};
#[cfg(test)]
pub(crate) use self::gate_tool::GateTool;
use self::message::{Era, Outgoing, Request, RpcError};
pub(crate) use self::relay::Relay;
use self::result::{McpResult, SERVER};

const INSTRUCTIONS: &str = "These tools act on real systems, through a gate. Some calls wait for a person's approval: \
    tell the user, then use gate_wait. Never repeat a call whose outcome is unknown; check with a read.";

/// The method by which a modern client asks for notifications.
const LISTEN: &str = "subscriptions/listen";

/// For how long a client may keep a list, in milliseconds.
const LIST_TTL_MS: u64 = 60_000;

/// One request, while it is being answered.
struct Exchange {
    agent: McpAgent,
    request: Request,
    capabilities: ClientCapabilities,
    /// Takes what goes to the client before the response does. There is none if the client cannot take such
    /// messages, or if the request can lead to none.
    outbox: Option<mpsc::Sender<Outgoing>>,
}

impl Exchange {
    fn session(&self) -> &Session {
        &self.agent.0
    }

    /// Sends `message` ahead of the response, and says whether the client can get it.
    async fn send(&self, message: Outgoing) -> bool {
        let Some(outbox) = &self.outbox else { return false };
        outbox.send(message).await.is_ok()
    }

    async fn respond(&mut self) -> Result<McpResult, RpcError> {
        let mut result = match self.request.method.as_str() {
            "tools/call" if self.agent.is_hosted() => boxed(|| self.call_hosted_tool()).await?,
            "tools/call" => self.call_tool().await?,
            _ => boxed(|| self.respond_otherwise()).await?,
        };
        if self.request.era == Era::Modern {
            let ttl = match self.request.method.as_str() {
                "resources/read" => Some(0),
                method => (method == "server/discover" || method.ends_with("/list"))
                    .then_some(LIST_TTL_MS),
            };
            if let Some(ttl) = ttl.filter(|_| result.result_type.is_none()) {
                // Each agent has lists of its own.
                result.members.insert("ttlMs".into(), ttl.into());
                result.members.insert("cacheScope".into(), "private".into());
            }
            result.result_type.get_or_insert("complete");
            result.meta().server = Some(SERVER);
        }
        Ok(result)
    }

    async fn call_hosted_tool(&mut self) -> Result<McpResult, RpcError> {
        let result = match self.agent.require_unblocked().await {
            Ok(()) => self.call_tool().await?,
            Err(refusal) => reply::refusal(refusal),
        };
        Ok(heavy(|| hosted::as_one_document(result)).await)
    }

    /// The result of any method but `tools/call`.
    async fn respond_otherwise(&self) -> Result<McpResult, RpcError> {
        let Request { method, params, era, .. } = &self.request;
        let result = match (method.as_str(), era, Feature::of(method)) {
            ("initialize", Era::Legacy, _) => {
                let asked = LEGACY_VERSIONS.iter().find(|it| params["protocolVersion"] == **it);
                let version = asked.unwrap_or(&LEGACY_VERSIONS[0]);
                json!({"protocolVersion": version, "capabilities": self.server_capabilities(), "serverInfo": SERVER, "instructions": INSTRUCTIONS})
            }
            ("ping", Era::Legacy, _) => json!({}),
            ("server/discover", Era::Modern, _) => {
                json!({"supportedVersions": message::versions(), "capabilities": self.server_capabilities(), "instructions": INSTRUCTIONS})
            }
            ("server/discover", Era::Legacy, _) => return Err(RpcError::missing_meta()),
            (LISTEN, Era::Modern, _) => self.listen().await?,
            ("tools/list", ..) => Value::from_iter([("tools", tools::list(self.session()).await?)]),
            ("tasks/get" | "tasks/update" | "tasks/cancel", Era::Modern, _) => self.task().await?,
            (.., Some(feature)) if self.agent.has_servers() => return self.feature(feature).await,
            _ => return Err(RpcError::unknown_method(method)),
        };
        Ok(result.into())
    }

    fn server_capabilities(&self) -> Value {
        let mut capabilities = json!({"tools": {"listChanged": true}});
        for feature in Feature::ALL.into_iter().filter(|_| self.agent.has_servers()) {
            capabilities[feature.capability()] = json!({});
        }
        if self.request.era == Era::Modern {
            capabilities["extensions"] = json!({TASKS: {}});
        }
        capabilities
    }
}
