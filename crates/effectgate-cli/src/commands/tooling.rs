//! `schema` and `completions`: what editors and shells need to know.

use clap::CommandFactory;
use clap_complete::Shell;
use effectgate::internal::config_schema;

use crate::cli::Cli;
use crate::exit::Exit;
use crate::render;

pub(super) fn schema() -> Exit {
    render::print_json(&config_schema());
    Exit::Succeeded
}

pub(super) fn completions(shell: Shell) -> Exit {
    // The generator panics if it cannot write, as to a pipe that has closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "effectgate", &mut script);
    render::print_exactly(&script);
    Exit::Succeeded
}
