//! The `effectgate` binary: the CLI, REST and MCP interfaces to the gate. They translate, and hold no rules.

mod allocator;
mod cli;
mod client;
mod commands;
mod demo;
mod drill;
mod exit;
mod http;
mod mcp;
mod mcp_clients;
mod named_tools;
mod plan;
mod render;
mod shape;
#[cfg(test)]
mod surface;
mod telemetry;

use std::process::ExitCode;

use clap::Parser;
use tracing::Level;

use crate::cli::{Cli, Command, LogFormat};
use crate::exit::{Exit, Failure};
use crate::telemetry::Telemetry;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(failure) = effectgate::internal::confine::start_if_confined() {
        return failure;
    }
    allocator::return_memory_promptly();
    let cli = Cli::parse();
    let (json, log_format) = (cli.global.json, cli.global.log_format);
    let serves = matches!(cli.command, Command::Serve { .. } | Command::Mcp { .. });

    // Each call under way takes two descriptors, and the usual soft limit is a mere 1,024.
    let _ = rlimit::increase_nofile_limit(65_536);

    let outcome = tokio::runtime::Runtime::new()
        .map_err(Failure::because("no thread can be started"))
        .and_then(|runtime| {
            let telemetry = Telemetry::start(log_format, serves, runtime.handle());
            let outcome = runtime.block_on(commands::run(cli));
            drop(telemetry);
            // A read of standard input would otherwise keep the process alive.
            runtime.shutdown_background();
            outcome
        });
    match (outcome, log_format) {
        (Ok(exit), _) => exit,
        // Whatever reads a server's log expects JSON on its last line too.
        (Err(Failure::Usage(message)), LogFormat::Json)
            if serves && tracing::event_enabled!(Level::ERROR) =>
        {
            tracing::error!("{message}");
            Exit::Usage
        }
        (Err(failure), _) => failure.report(json),
    }
    .unless_unwritten()
    .into()
}
