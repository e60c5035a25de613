//! The MCP server, for both eras of the protocol and both transports.
//!
//! It keeps no state between messages, so any process can take any of them. It reads JSON with the
//! gate's own strict parser: an SDK would settle a duplicate key in silence.

mod gate_tool;
pub(crate) mod http;
mod message;
mod progress;
mod reply;
pub(crate) mod stdio;
mod tools;

use effectgate::Session;
use effectgate_egress::Listener;
use serde_json::{Value, json};

use self::message::{Era, LEGACY_VERSIONS, MODERN_VERSION, Request, RpcError};

const INSTRUCTIONS: &str = "These tools act on real systems, through a gate. Some calls wait for a person's approval: \
    tell the user, then use gate_wait. Never repeat a call whose outcome is unknown; check with a read.";

/// For how long a client may keep a list, in milliseconds.
const LIST_TTL_MS: u64 = 60_000;

/// The `result` of a request. `listener` gets a reply that is a stream, as it comes.
async fn respond(
    session: &Session,
    request: Request,
    listener: Option<Listener>,
) -> Result<Value, RpcError> {
    let Request { method, params, era, refusal, .. } = request;
    let server = json!({"name": "effectgate", "version": env!("CARGO_PKG_VERSION")});
    let capabilities = json!({"tools": {}});

    let mut result = match (method.as_str(), era) {
        ("initialize", Era::Legacy) => {
            let asked =
                LEGACY_VERSIONS.iter().find(|version| params["protocolVersion"] == **version);
            let version = asked.unwrap_or(&LEGACY_VERSIONS[0]);
            json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": server, "instructions": INSTRUCTIONS})
        }
        ("ping", Era::Legacy) => json!({}),
        ("server/discover", Era::Modern) => {
            json!({"supportedVersions": message::versions(), "capabilities": capabilities, "instructions": INSTRUCTIONS})
        }
        ("tools/list", _) => json!({"tools": tools::list(session).await?}),
        ("tools/call", _) => match refusal {
            Some(refusal) => reply::refusal(&refusal),
            None => tools::call(session, params, listener).await?,
        },
        ("server/discover", Era::Legacy) => return Err(RpcError::missing_meta(MODERN_VERSION)),
        _ => return Err(RpcError::unknown_method(&method)),
    };

    if era == Era::Modern {
        result["resultType"] = json!("complete");
        result["_meta"]["io.modelcontextprotocol/serverInfo"] = server;
        if method != "tools/call" {
            // Each agent has a list of its own.
            (result["ttlMs"], result["cacheScope"]) = (json!(LIST_TTL_MS), json!("private"));
        }
    }
    Ok(result)
}
