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
mod verbs;

use std::process::ExitCode;

use clap::Parser;
use tracing::level_filters::LevelFilter;

use crate::cli::{Cli, Verb};
use crate::exit::Failure;

fn main() -> ExitCode {
    allocator::return_memory_promptly();
    let cli = Cli::parse();
    let (json, serving) =
        (cli.global.json, matches!(cli.verb, Verb::Serve { .. } | Verb::Mcp { .. }));
    let level = std::env::var("EFFECTGATE_LOG").ok().and_then(|level| level.parse().ok());
    let level = level.unwrap_or(if serving { LevelFilter::INFO } else { LevelFilter::WARN });
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .init();

    // Each call under way takes two descriptors, and the usual soft limit is a mere 1,024.
    let _ = rlimit::increase_nofile_limit(65_536);

    let outcome = tokio::runtime::Runtime::new().map_err(Failure::usage).and_then(|runtime| {
        let outcome = runtime.block_on(verbs::run(cli));
        // A read of standard input would otherwise keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|failure| failure.report(json)).into()
}
