//! The options of `init`, `add` and `snippet`.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};

use crate::mcp_clients;

/// What becomes a source.
#[derive(Args)]
pub(crate) struct Import {
    /// An OpenAPI 3 or Swagger 2 description, in JSON or YAML: a file, which may be gzipped, or a URL
    #[arg(required_unless_present = "from")]
    pub(crate) spec: Option<String>,
    /// Put the gate in front of the MCP servers in this configuration file of Claude, Cursor or VS Code. The file is not changed
    #[arg(long, value_name = "FILE", conflicts_with_all = ["spec", "name", "base_url", "no_preset"])]
    pub(crate) from: Option<PathBuf>,
    /// The source's name, which begins its tools' names [default: from the description's title]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Where the API is, in place of the description's servers
    #[arg(long, value_name = "URL")]
    pub(crate) base_url: Option<String>,
    /// Write no preset, even for an API that has one
    #[arg(long)]
    pub(crate) no_preset: bool,
    /// Where credentials are kept. For the vault, an API's is asked for on a terminal, and otherwise taken from `NAME_TOKEN`
    #[arg(long, default_value = "vault", value_name = "PLACE")]
    pub(crate) secrets: SecretPlace,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum SecretPlace {
    Vault,
    Env,
}

#[derive(Args)]
pub(crate) struct ClientChoice {
    /// The MCP client to print the snippet for [default: the `mcpServers` that most clients read]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(mcp_clients::NAMES))]
    pub(crate) client: Option<String>,
}
