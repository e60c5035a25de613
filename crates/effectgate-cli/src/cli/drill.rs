//! The arguments of `drill`.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
#[command(
    after_help = "The drill contacts nothing real, reads no secret and changes no file of yours. It exits with 0 if every promise held, 1 if one is broken, and 2 if it could drill nothing or could not finish."
)]
pub(crate) struct Drill {
    /// Drill only these tools: names, routes as in "shop:POST /refunds", or patterns with `*` [default: every write]
    #[arg(value_name = "TOOL")]
    pub(crate) tools: Vec<String>,
    /// A YAML list of `{tool, arguments}`, to use in place of the arguments that the drill makes up
    #[arg(long, value_name = "FILE")]
    pub(crate) calls: Option<PathBuf>,
    /// Read a source's description from this file. A description that is at a URL needs this
    #[arg(long, value_name = "SOURCE=FILE", value_parser = source_and_file)]
    pub(crate) description: Vec<(String, PathBuf)>,
}

fn source_and_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    match text.split_once('=') {
        Some((source, file)) if !file.is_empty() => Ok((source.to_owned(), file.into())),
        _ => Err("write it as `shop=openapi.yaml`"),
    }
}
