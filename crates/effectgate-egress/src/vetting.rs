//! Asking the gate before one of the operator's programs is started, or a secret is fetched.

use std::ffi::OsString;
use std::sync::Arc;

use crate::mcp::Program;
use crate::notice::Channel;
use crate::secrets::SecretSource;

/// Something that a configuration names, and that is about to be used.
pub enum Use {
    /// A secret is about to be fetched.
    Secret(SecretSource),
    /// An MCP server is about to be started.
    Server(Program),
    /// A channel's command is about to be started.
    Notice(Channel),
}

/// What is added to the environment of a program that may go ahead.
pub type Variables = Vec<(&'static str, OsString)>;

/// Says why a [`Use`] may not go ahead, or else with which variables it does. It may block.
pub type Vet = Arc<dyn Fn(&Use) -> Result<Variables, String> + Send + Sync>;
