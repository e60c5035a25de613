//! A source's `mcp`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use effectgate_egress::{McpPlace, Program, Variable};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::secret::{SecretEntry, program};
use super::values::Endpoint;

/// An MCP server, which the gate starts with `command` or reaches at `url`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct McpEntry {
    /// The program that serves MCP on stdio, and its arguments. A bare name is looked up on the `PATH` in `env`, or else on the gate's.
    command: Option<Vec<String>>,
    /// The program's whole environment. A value is text, a secret, or `{inherit: true}` for the gate's own
    /// variable. Nothing else is inherited.
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    env: Option<BTreeMap<String, VariableEntry>>,
    /// The folder in which the program runs. Default: the configuration's folder.
    cwd: Option<PathBuf>,
    /// Whether the program runs under bubblewrap, where that works, and so cannot see the gate's data and secret
    /// files. Turn it off for a program that must gain privileges, as `sudo` does. Default: `true`.
    pub(crate) isolate: Option<bool>,
    /// Arguments that only look like paths, such as the `/` of `--base-path /`, each as it is written in `command`. The gate
    /// refuses any other argument that names a folder with the gate's files in it.
    #[serde(default)]
    pub(super) not_paths: Vec<String>,
    /// The server's streamable HTTP endpoint, in place of `command`.
    pub(crate) url: Option<Endpoint>,
    /// Believes the server's annotations: `readOnlyHint` makes a tool a `safe` read, and `destructiveHint:
    /// false` a `medium` write. Otherwise every tool is a `high` write.
    #[serde(default)]
    pub(crate) trusted: bool,
    /// Who answers the server's questions. Default: `approver`.
    #[serde(default)]
    pub(crate) answers: Answers,
    /// Shows MCP clients the server's tools and prompts under their own names, and its schemas as it wrote them.
    #[serde(default)]
    pub(crate) transparent: bool,
}

/// Who may answer a server's questions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answers {
    #[default]
    Approver,
    Agent,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
enum VariableEntry {
    Plain(String),
    Inherited,
    Secret(SecretEntry),
}

impl TryFrom<Value> for VariableEntry {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => Ok(Self::Plain(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self::Plain(value.to_string())),
            Value::Object(keys) if keys.len() == 1 && keys.get("inherit") == Some(&true.into()) => {
                Ok(Self::Inherited)
            }
            other => SecretEntry::deserialize(other).map(Self::Secret).map_err(|why| {
                format!("a variable is text, `{{inherit: true}}` or a secret, and {why}")
            }),
        }
    }
}

impl McpEntry {
    pub(crate) fn resolve(&self, folder: &Path) -> Result<McpPlace, &'static str> {
        let variable = |(name, entry): (&String, &VariableEntry)| {
            let value = match entry {
                _ if name.is_empty() || name.contains(['=', '\0']) => {
                    return Err(
                        "`env` takes a variable's name and its value, as in `{LOG_LEVEL: info}`",
                    );
                }
                VariableEntry::Plain(text) => Variable::Plain(text.clone()),
                VariableEntry::Inherited => Variable::Inherited,
                VariableEntry::Secret(secret) => Variable::Secret(secret.resolve(folder)),
            };
            Ok((name.clone(), value))
        };
        match (self.command.as_deref(), &self.url) {
            (Some([name, arguments @ ..]), None) => Ok(McpPlace::Command(Program {
                program: program(name.as_ref(), folder),
                arguments: arguments.to_vec(),
                folder: self.cwd.as_ref().map_or(folder.to_owned(), |cwd| folder.join(cwd)),
                env: self.env.iter().flatten().map(variable).collect::<Result<_, _>>()?,
            })),
            (None, Some(_)) if self.isolate.is_some() => {
                Err("`isolate` does nothing for a server with a `url`; remove it")
            }
            (None, Some(_)) if !self.not_paths.is_empty() => {
                Err("`not_paths` does nothing for a server with a `url`; remove it")
            }
            (None, Some(url)) if self.env.is_none() && self.cwd.is_none() => {
                Ok(McpPlace::Url(url.0.clone()))
            }
            _ => Err(
                "`mcp` is either `{command: [PROGRAM, ARGUMENT], env: {...}, cwd: PATH}` or `{url: URL}`",
            ),
        }
    }
}
