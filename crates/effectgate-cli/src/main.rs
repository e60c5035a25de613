//! The `effectgate` binary: the CLI, REST and MCP doors to the gate. They translate, and hold no rules.

mod allocator;
mod cli;
mod client;
mod demo;
mod exit;
mod http;
mod mcp;
mod plan;
mod render;
mod shape;
#[cfg(test)]
mod surface;
mod telemetry;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Verb};
use crate::exit::Failure;
use crate::telemetry::Telemetry;

fn main() -> ExitCode {
    allocator::return_memory_promptly();
    let cli = Cli::parse();
    let (json, serves) =
        (cli.global.json, matches!(cli.verb, Verb::Serve { .. } | Verb::Mcp { .. }));

    // Each call under way takes two descriptors, and the usual soft limit is a mere 1,024.
    let _ = rlimit::increase_nofile_limit(65_536);

    let outcome = tokio::runtime::Runtime::new().map_err(Failure::usage).and_then(|runtime| {
        let telemetry = Telemetry::start(cli.global.log_format, serves, runtime.handle());
        let outcome = runtime.block_on(verbs::run(cli));
        drop(telemetry);
        // A read of standard input would otherwise keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|failure| failure.report(json)).into()
}
