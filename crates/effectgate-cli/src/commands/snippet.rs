//! `snippet`: how an MCP client starts the gate of an existing configuration.

use effectgate::internal::secret_variables;

use super::{config_file, maintenance};
use crate::cli::{ClientChoice, Global};
use crate::exit::{Exit, Outcome};
use crate::mcp_clients::{McpClient, SERVER_NAME};
use crate::render;

pub(super) fn run(global: &Global, choice: &ClientChoice) -> Outcome {
    let client = McpClient::named(choice.client.as_deref())?;
    let needed = secret_variables(&maintenance::config(global)?);
    let variables = needed.into_iter().map(|name| (name, None)).collect();
    let entry = client.entry(&config_file::path(global)?, global.agent.as_deref(), &variables)?;
    render::tell(&format!("This snippet starts the gate. {}\n\n", client.paste));
    render::print(&client.snippet(SERVER_NAME, entry));
    Ok(Exit::Succeeded)
}
