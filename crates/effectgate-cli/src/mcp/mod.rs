//! The MCP server, for both eras of the protocol and both transports.
//!
//! It keeps no state between messages, so any process can take any of them. It reads JSON with the
//! gate's own strict parser: an SDK would settle a duplicate key in silence.

mod abilities;
mod calling;
mod features;
mod gate_tool;
pub(crate) mod http;
mod message;
mod notices;
mod origin;
mod progress;
mod relay;
mod reply;
mod schedules;
pub(crate) mod stdio;
mod talk;
mod tasks;
mod tools;
pub(crate) mod window;

use effectgate::Session;
use effectgate::unstable::Bridge;
use effectgate_core::mcp::{Feature, LEGACY_VERSIONS, meta};
use effectgate_load::heavy;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::abilities::{Abilities, TASKS};
#[cfg(test)]
pub(crate) use self::gate_tool::GateTool;
use self::message::{Era, Request, RpcError};
pub(crate) use self::relay::Relay;

const INSTRUCTIONS: &str = "These tools act on real systems, through a gate. Some calls wait for a person's approval: \
    tell the user, then use gate_wait. Never repeat a call whose outcome is unknown; check with a read.";

/// For how long a client may keep a list, in milliseconds.
const LIST_TTL_MS: u64 = 60_000;

/// One request, while it is being answered.
struct Exchange {
    bridge: Bridge,
    request: Request,
    abilities: Abilities,
    /// What goes to the client before the answer does. It may be closed.
    outbox: mpsc::Sender<Value>,
}

impl Exchange {
    fn session(&self) -> &Session {
        &self.bridge.0
    }

    async fn respond(mut self) -> Result<Value, RpcError> {
        let (method, era) = (self.request.method.clone(), self.request.era);
        let server = || json!({"name": "effectgate", "version": env!("CARGO_PKG_VERSION")});
        let mut result = match (method.as_str(), era, Feature::of(&method)) {
            ("initialize", Era::Legacy, _) => {
                let asked = LEGACY_VERSIONS
                    .iter()
                    .find(|version| self.request.params["protocolVersion"] == **version);
                let version = asked.unwrap_or(&LEGACY_VERSIONS[0]);
                json!({"protocolVersion": version, "capabilities": self.capabilities(), "serverInfo": server(), "instructions": INSTRUCTIONS})
            }
            ("ping", Era::Legacy, _) => json!({}),
            ("server/discover", Era::Modern, _) => {
                json!({"supportedVersions": message::versions(), "capabilities": self.capabilities(), "instructions": INSTRUCTIONS})
            }
            ("server/discover", Era::Legacy, _) => return Err(RpcError::missing_meta()),
            ("subscriptions/listen", Era::Modern, _) => Box::pin(self.listen()).await?,
            ("tools/list", ..) => json!({"tools": tools::list(self.session()).await?}),
            ("tools/call", ..) if self.bridge.is_hosted() => {
                let result = match self.bridge.require_unblocked().await {
                    Ok(()) => self.call_tool().await?,
                    Err(refusal) => reply::refusal(&refusal),
                };
                heavy(|| window::as_one_document(result)).await
            }
            ("tools/call", ..) => self.call_tool().await?,
            ("tasks/get" | "tasks/update" | "tasks/cancel", Era::Modern, _) => {
                Box::pin(self.task()).await?
            }
            (.., Some(feature)) if self.bridge.has_servers() => {
                Box::pin(self.feature(feature)).await?
            }
            _ => return Err(RpcError::unknown_method(&method)),
        };

        if era == Era::Modern {
            let is_complete = result["resultType"].is_null();
            let ttl = match method.as_str() {
                "resources/read" => Some(0),
                method => (method == "server/discover" || method.ends_with("/list"))
                    .then_some(LIST_TTL_MS),
            };
            if let Some(ttl) = ttl.filter(|_| is_complete) {
                // Each agent has lists of its own.
                (result["ttlMs"], result["cacheScope"]) = (ttl.into(), "private".into());
            }
            if is_complete {
                result["resultType"] = "complete".into();
            }
            result["_meta"][meta::SERVER] = server();
        }
        Ok(result)
    }

    fn capabilities(&self) -> Value {
        let mut capabilities = json!({"tools": {"listChanged": true}});
        for feature in Feature::ALL.into_iter().filter(|_| self.bridge.has_servers()) {
            capabilities[feature.capability()] = json!({});
        }
        if self.request.era == Era::Modern {
            capabilities["extensions"] = json!({TASKS: {}});
        }
        capabilities
    }
}
