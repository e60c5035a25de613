//! What the gate knows of MCP, as a client and as a server.

mod answer;
pub mod header;
mod input_request;
pub mod jsonrpc;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::answer::Answer;
pub use self::input_request::InputRequest;

/// The version in which every request stands alone.
pub const MODERN_VERSION: &str = "2026-07-28";

/// The versions that begin with `initialize`, the newest first.
pub const LEGACY_VERSIONS: &[&str] = &["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// The keys of `_meta`.
pub mod meta {
    /// A modern request's version.
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    /// What a modern request's client can do.
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    /// The name and version of a modern request's client.
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    /// Who has given a modern result.
    pub const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    /// The request that asked for a notification.
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    /// The call's id, as its stamp and its lookup have it.
    pub const CALL_ID: &str = "dev.effectgate/call_id";
    /// A program's key for a write.
    pub const IDEMPOTENCY_KEY: &str = "dev.effectgate/idempotency_key";
    /// In a result: how its call stands.
    pub const CALL: &str = "dev.effectgate/call";
    /// In a result: how its plan stands.
    pub const PLAN: &str = "dev.effectgate/plan";
}

/// JSON-RPC's error codes.
pub mod code {
    /// The message is not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The message is not a request.
    pub const INVALID_REQUEST: i64 = -32600;
    /// There is no such method.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The parameters do not fit the method.
    pub const INVALID_PARAMS: i64 = -32602;
    /// Something else went wrong.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// There is no such resource. Only legacy versions have it.
    pub const NO_RESOURCE: i64 = -32002;
    /// A header differs from the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The client has not declared what the request needs.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// The server does not speak this version.
    pub const UNSUPPORTED_VERSION: i64 = -32022;
}

/// The notification that a server's tools have changed.
pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

/// What a server offers besides tools. The gate passes each as a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    /// Listing resources.
    Resources,
    /// Listing the templates of their URIs.
    Templates,
    /// Reading a resource.
    Resource,
    /// Listing prompts.
    Prompts,
    /// Getting a prompt.
    Prompt,
    /// Completing an argument of a prompt or a template.
    Completion,
}

impl Feature {
    /// Every feature.
    pub const ALL: [Self; 6] = [
        Self::Resources,
        Self::Templates,
        Self::Resource,
        Self::Prompts,
        Self::Prompt,
        Self::Completion,
    ];

    /// The feature with this JSON-RPC method.
    pub fn of(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|feature| feature.method() == method)
    }

    /// The feature's JSON-RPC method.
    pub fn method(self) -> &'static str {
        match self {
            Self::Resources => "resources/list",
            Self::Templates => "resources/templates/list",
            Self::Resource => "resources/read",
            Self::Prompts => "prompts/list",
            Self::Prompt => "prompts/get",
            Self::Completion => "completion/complete",
        }
    }

    /// The capability that declares it.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Resources | Self::Templates | Self::Resource => "resources",
            Self::Prompts | Self::Prompt => "prompts",
            Self::Completion => "completions",
        }
    }

    /// The member of its result that holds the items, if it is a list.
    pub fn items(self) -> Option<&'static str> {
        match self {
            Self::Resources => Some("resources"),
            Self::Templates => Some("resourceTemplates"),
            Self::Prompts => Some("prompts"),
            Self::Resource | Self::Prompt | Self::Completion => None,
        }
    }

    /// The name of the tool by which `source` offers it.
    pub fn tool(self, source: &str) -> String {
        format!("{source}_mcp_{}", self.method().replace('/', "_"))
    }
}

/// What a server offered at one moment.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Each tool's definition, by the server's name for it.
    pub tools: BTreeMap<String, Value>,
    /// What else it has.
    pub features: Vec<Feature>,
    /// Why the list may lack some tools.
    pub problem: Option<String>,
}
