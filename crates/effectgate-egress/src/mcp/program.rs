//! The command that starts an MCP server, and the environment that it gets.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;

use effectgate_core::error::{Code, Error, error};
use effectgate_core::secret::{Scrubber, Secret};
use tokio::process::Command;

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

/// The values of a child's secrets.
#[derive(Default, PartialEq)]
pub(super) struct Environment(Vec<(String, Secret)>);

impl Environment {
    /// A scrubber that removes the environment's secrets.
    pub(super) fn scrubber(&self) -> Result<Scrubber, String> {
        Scrubber::new(self.0.iter().map(|(_, value)| value)).map_err(|why| why.to_string())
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
        Ok(Environment(values))
    }

    pub(super) fn command(&self, Environment(secrets): &Environment) -> Command {
        let plain = self.env.iter().filter_map(|(name, variable)| match variable {
            Variable::Plain(value) => Some((name, value.into())),
            Variable::Inherited => Some((name, std::env::var_os(name)?)),
            Variable::Secret(_) => None,
        });
        let mut command = Command::new(self.located());
        command.args(&self.arguments).current_dir(&self.folder).env_clear().envs(plain);
        command.envs(secrets.iter().map(|(name, value)| (name, value.expose())));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.kill_on_drop(true);
        // Ctrl-C is for the gate, which lets the calls under way finish first.
        #[cfg(unix)]
        command.process_group(0);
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
