//! The result of an MCP request. The members that the gate sets are typed, so that a call's result is
//! written without building a tree for them.

use effectgate::{Call, CallId, Delivery, Error, State};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct McpResult {
    /// The blocks of a tool's result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) content: Option<Vec<Value>>,
    /// Every member that has no field here.
    #[serde(flatten)]
    pub(super) members: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) is_error: Option<bool>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub(super) meta: Option<Box<Meta>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) result_type: Option<&'static str>,
}

/// A result's `_meta`.
#[derive(Default, Serialize)]
pub(super) struct Meta {
    /// Every member that has no field here.
    #[serde(flatten)]
    pub(super) members: Map<String, Value>,
    #[serde(rename = "dev.effectgate/call", skip_serializing_if = "Option::is_none")]
    pub(super) call: Option<CallStatus>,
    /// The refusal, or the call's error.
    #[serde(rename = "dev.effectgate/error", skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<Error>,
    #[serde(
        rename = "io.modelcontextprotocol/serverInfo",
        skip_serializing_if = "Option::is_none"
    )]
    pub(super) server: Option<ServerInfo>,
}

/// How a call stands, for a program.
#[derive(Clone, Copy, Serialize)]
pub(super) struct CallStatus {
    pub(super) id: CallId,
    pub(super) state: State,
    delivery: Delivery,
    replayed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    possibly_effective: bool,
}

#[derive(Serialize)]
pub(super) struct ServerInfo {
    name: &'static str,
    version: &'static str,
}

pub(super) const SERVER: ServerInfo =
    ServerInfo { name: "effectgate", version: env!("CARGO_PKG_VERSION") };

impl McpResult {
    /// A tool's result. It has no `structuredContent`: some SDKs would check that against an output schema
    /// even in an error.
    pub(super) fn of_tool(blocks: Vec<Value>, is_error: bool) -> Self {
        Self { content: Some(blocks), is_error: Some(is_error), ..Self::default() }
    }

    /// The result's `_meta`, which is added if it is missing.
    pub(super) fn meta(&mut self) -> &mut Meta {
        self.meta.get_or_insert_default()
    }

    pub(super) fn with_type(self, result_type: &'static str) -> Self {
        Self { result_type: Some(result_type), ..self }
    }
}

impl From<Value> for McpResult {
    /// `object` must have no `resultType`, and its `_meta` none of the members that [`Meta`] has fields for.
    fn from(object: Value) -> Self {
        let Value::Object(mut members) = object else { return Self::default() };
        let meta = match members.shift_remove("_meta") {
            Some(Value::Object(members)) => Some(Box::new(Meta { members, ..Meta::default() })),
            _ => None,
        };
        Self { members, meta, ..Self::default() }
    }
}

impl CallStatus {
    pub(super) fn of(call: &Call) -> Self {
        let Call { id, state, delivery, replayed, possibly_effective, .. } = *call;
        Self { id, state, delivery, replayed, possibly_effective }
    }
}
