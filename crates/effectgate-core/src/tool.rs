//! What the rules need to know about any tool, whatever its source.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much trust a tool needs, or an agent holds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// The default for reads, and for agents.
    #[default]
    Safe,
    /// Between `safe` and `medium`. No tool needs it by default.
    Low,
    /// The default for POST, PUT, PATCH and Rust writes.
    Medium,
    /// The default for DELETE.
    High,
}

/// Whether a tool changes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// The tool changes nothing, so a call may be repeated.
    Read,
    /// The tool may change something, so a call is recorded first and sent at most once.
    Write,
}

/// For how long a write without a key is taken for a retry of an identical one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Dedupe {
    /// An identical write is a retry until the first call has ended, and for a while after it succeeded. For writes
    /// that create something.
    Window,
    /// An identical write is a retry only until the first call has ended. For writes that are safe to repeat, or meant
    /// to be repeated.
    InFlight,
    /// An identical write is a retry until the agent has received the first call's result. For a while after that, it
    /// is neither replayed nor sent unasked. For writes whose effect someone else may undo.
    UntilAnswered,
}

/// Displays unit variants as they are spelled in JSON and YAML.
macro_rules! display_as_serialized {
    ($($name:ty),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

pub(crate) use display_as_serialized;

display_as_serialized!(Level, Effect, Dedupe);

/// The longest tool name: some MCP hosts refuse longer ones once they have added their own prefix.
pub const MAX_NAME_LENGTH: usize = 48;

/// The effect of an HTTP method, where the operator says nothing.
pub fn default_effect(method: &str) -> Effect {
    match method {
        "GET" | "HEAD" | "OPTIONS" | "QUERY" => Effect::Read,
        _ => Effect::Write,
    }
}

/// The level that an HTTP method needs, where the operator says nothing.
pub fn default_level(method: &str, effect: Effect) -> Level {
    match (effect, method) {
        (Effect::Read, _) => Level::Safe,
        (Effect::Write, "DELETE") => Level::High,
        (Effect::Write, _) => Level::Medium,
    }
}

/// How an HTTP operation's retries are recognised, where the operator says nothing. An operation `creates`
/// if it is described as answering 201.
pub fn default_dedupe(method: &str, path: &str, creates: bool) -> Dedupe {
    match method {
        "PUT" | "DELETE" => Dedupe::InFlight,
        "PATCH" => Dedupe::UntilAnswered,
        // It acts on a resource that exists, as `POST /issues/{id}/close` does.
        _ if path.contains('{') && !creates => Dedupe::UntilAnswered,
        _ => Dedupe::Window,
    }
}
