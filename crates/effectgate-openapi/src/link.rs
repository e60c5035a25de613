//! The calls that a response leads to.

use serde_json::Value;

/// A call that a response leads to.
#[derive(Clone, Debug, PartialEq)]
pub struct NextCall {
    /// The tool's name.
    pub tool: String,
    /// By the tool's argument names. What could not be evaluated is left out.
    pub arguments: Value,
    /// What the link says of itself; empty if nothing.
    pub description: String,
}
