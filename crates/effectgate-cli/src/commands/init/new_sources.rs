//! The sources that `init` or `add` is about to write.

use std::path::PathBuf;

use effectgate::Config;
use effectgate::internal::obstacle_to_exec;
use serde_json::Value;

use super::credentials::Credentials;
use super::describe;
use super::wrap::{self, Wrapped};
use crate::cli::{Global, Import};
use crate::commands::config_file;
use crate::exit::Failure;

pub(super) struct NewSources {
    /// Their entries under `sources`, not indented.
    pub(super) yaml: String,
    pub(super) first_name: String,
    /// A tool for the example of a rule.
    pub(super) example_tool: String,
    /// What was made of the input. It continues a sentence that ends in the file's name.
    pub(super) report: String,
    /// What the user has to do before the sources work, besides giving credentials.
    pub(super) todo: Vec<String>,
    pub(super) credentials: Credentials,
    /// The working folders that have to be made for servers.
    pub(super) folders: Vec<PathBuf>,
    /// The client's file that the sources came from, if they did.
    pub(super) wrapped: Option<Wrapped>,
}

/// The configuration that new sources join.
pub(super) struct Existing<'a> {
    pub(super) config: &'a Config,
    /// The file's contents, untyped.
    pub(super) settings: Value,
    /// The names that its vaults have.
    pub(super) secrets: Vec<String>,
}

impl NewSources {
    /// Reads what `import` names, asks for credentials, and writes nothing.
    pub(super) fn of(
        import: &Import,
        global: &Global,
        existing: Existing<'_>,
    ) -> Result<Self, Failure> {
        let Existing { config, settings, secrets } = existing;
        let credentials = Credentials::new(import.secrets, &settings, secrets);
        let sources = &settings["sources"];
        match (&import.from, &import.spec) {
            (Some(file), _) => wrap::sources(file, config, sources, credentials),
            (None, Some(spec)) => describe::source(spec, import, global, sources, credentials),
            (None, None) => {
                Err(Failure::usage("name a description, or a client's file with --from"))
            }
        }
    }

    /// What is left to do. `command` is how a command line for the configuration begins.
    pub(super) fn steps(&self, command: &str) -> Vec<String> {
        let removing = self.wrapped.iter().map(Wrapped::removing).collect();
        [self.todo.clone(), self.credentials.steps(command), removing].concat()
    }
}

/// What the user must do to the written configuration before `exec` runs beside it, if anything.
pub(super) fn step_before_exec(global: &Global) -> Option<String> {
    let obstacle = obstacle_to_exec(&Config::load(&global.config).ok()?)?;
    Some(format!("{obstacle}. Then accept your edit:\n{} activate", config_file::command(global)))
}

/// A step may have several lines.
pub(super) fn numbered(steps: &[String]) -> String {
    let step =
        |(step, number): (&String, _)| format!("  {number}. {}\n", step.replace('\n', "\n       "));
    let lines: String = steps.iter().zip(1_usize..).map(step).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}\n") }
}

/// `stem`, with a number if it needs one.
pub(super) fn unique(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (stem.to_owned(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}{number}");
    }
    name
}
