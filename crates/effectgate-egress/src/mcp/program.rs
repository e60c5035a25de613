//! The command that starts an MCP server, and the environment that it gets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::Stdio;

use effectgate_core::error::{Code, Error, error};
use effectgate_core::secret::{Scrubber, Secret};
use tokio::process::Command;

use super::wrapper::{HIDE_STREAMS, RESTORE_STREAMS, Wrapper, survives_a_shell, takes_as_word};
use crate::auth::Keyring;
use crate::secrets::{SecretSource, Secrets};

/// An MCP server's command.
#[derive(Clone, Debug)]
pub struct Program {
    /// The program.
    pub program: PathBuf,
    /// The program's arguments.
    pub arguments: Vec<String>,
    /// The program's working directory.
    pub folder: PathBuf,
    /// The program's whole environment.
    pub env: BTreeMap<String, Variable>,
}

/// The value of one of a child's variables.
#[derive(Clone, Debug)]
pub enum Variable {
    /// This text.
    Plain(String),
    /// The gate's own value, if it has one.
    Inherited,
    /// A secret.
    Secret(SecretSource),
}

/// What a child is started with, and that may change while it runs.
#[derive(Default, PartialEq)]
pub(super) struct Environment {
    secrets: Vec<(String, Secret)>,
    pub(super) wrapper: Option<Wrapper>,
}

impl Environment {
    /// A scrubber that removes the environment's secrets.
    pub(super) fn scrubber(&self) -> Result<Scrubber, String> {
        Scrubber::new(self.secrets.iter().map(|(_, value)| value)).map_err(|why| why.to_string())
    }
}

impl Program {
    /// The secrets in the program's environment.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.env.values().filter_map(|variable| match variable {
            Variable::Secret(source) => Some(source),
            Variable::Plain(_) | Variable::Inherited => None,
        })
    }

    pub(super) async fn environment(
        &self,
        wrapper: Option<Wrapper>,
        keyring: &Keyring,
        secrets: &Secrets,
    ) -> Result<Environment, Error> {
        let mut values = Vec::new();
        for (name, variable) in &self.env {
            if let Variable::Secret(source) = variable {
                let value = keyring.fetch(source, secrets).await;
                let value = value.map_err(|why| error(Code::CredentialUnavailable, why))?;
                values.push((name.clone(), value));
            }
        }
        Ok(Environment { secrets: values, wrapper })
    }

    pub(super) fn command(&self, Environment { secrets, wrapper }: &Environment) -> Command {
        let plain = self.env.iter().filter_map(|(name, variable)| match variable {
            Variable::Plain(value) => Some((name, value.into())),
            Variable::Inherited => Some((name, std::env::var_os(name)?)),
            Variable::Secret(_) => None,
        });
        let (words, plain): (Vec<_>, Vec<_>) =
            plain.partition(|(name, _)| wrapper.is_some() && takes_as_word(name));
        let mut command = match wrapper {
            Some(wrapper) => self.through(wrapper, words),
            None => Command::new(self.located()),
        };
        command.args(&self.arguments).current_dir(&self.folder).env_clear().envs(plain);
        command.envs(secrets.iter().map(|(name, value)| (name, value.expose())));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.kill_on_drop(true);
        // Ctrl-C is for the gate, which lets the calls under way finish first.
        #[cfg(unix)]
        command.process_group(0);
        command
    }

    /// Says that the program cannot be started, and what to check.
    pub(super) fn cannot_start(&self, why: impl Display) -> String {
        format!("{} cannot be started: {why}; check `command` and `cwd`", self.program.display())
    }

    /// The command that has `wrapper` set `variables` and run the program. Any user can read its arguments.
    fn through(&self, wrapper: &Wrapper, variables: Vec<(&String, OsString)>) -> Command {
        let mut command;
        if self.env.keys().all(|name| survives_a_shell(name)) {
            let [shell, script @ ..] = HIDE_STREAMS;
            command = Command::new(shell);
            command
                .args(script)
                .arg(&wrapper.program)
                .args(&wrapper.arguments)
                .args(RESTORE_STREAMS);
        } else {
            command = Command::new(&wrapper.program);
            command.args(&wrapper.arguments);
        }
        for (name, value) in variables {
            command.arg([name.into(), value].join("=".as_ref()));
        }
        let program = self.located();
        // The wrapper would take such a path for one more variable.
        if program.to_string_lossy().contains('=') {
            command.args(["/bin/sh", "-c", r#"exec "$0" "$@""#]);
        }
        command.arg(program);
        command
    }

    /// A child with no `PATH` would be looked for only in the system's folders.
    fn located(&self) -> PathBuf {
        let is_bare = self.program.components().count() == 1 && !self.env.contains_key("PATH");
        let path = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
        let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        let found = folders.map(|folder| folder.join(&self.program)).find(|file| file.is_file());
        found.unwrap_or_else(|| self.program.clone())
    }
}
