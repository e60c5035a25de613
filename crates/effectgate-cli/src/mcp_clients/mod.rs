//! The snippet with which an MCP client starts the gate. What differs between clients is in `clients.yaml`.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::exit::Failure;
use crate::render;

/// The keys of `clients.yaml`, which each start of the program would otherwise parse for its options.
pub(crate) const NAMES: [&str; 6] =
    ["claude", "codex", "gemini", "claude-desktop", "cursor", "vscode"];

/// What clients call the gate. The permissions in `clients.yaml` have this name too.
pub(crate) const SERVER_NAME: &str = "effectgate";

/// Stands for a credential in the snippet of a client that cannot pass on a variable.
const PLACEHOLDER: &str = "YOUR-CREDENTIAL-HERE";

/// The variables that the gate needs from the client. One with no value is the client's own, to pass on.
pub(crate) type Variables = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct McpClient {
    pub(crate) command: Option<String>,
    pub(crate) paste: String,
    format: Format,
    servers: String,
    server: Map<String, Value>,
    beside: Map<String, Value>,
    variable: Option<String>,
    variables: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Toml,
}

impl McpClient {
    /// With no name, it is any client that reads `mcpServers`.
    pub(crate) fn named(name: Option<&str>) -> Result<Self, Failure> {
        let Some(name) = name else {
            let paste = "Add it to your MCP client's configuration. `effectgate snippet --client NAME` prints one with that client's permissions.";
            return Ok(Self {
                paste: paste.into(),
                servers: "mcpServers".into(),
                ..Self::default()
            });
        };
        let mut all: BTreeMap<String, Self> = serde_saphyr::from_str(include_str!("clients.yaml"))
            .map_err(Failure::because("the built-in list of clients is faulty"))?;
        all.remove(name).ok_or_else(|| Failure::usage(format!("there is no client `{name}`")))
    }

    /// The gate's entry among the client's servers, which works from any folder.
    pub(crate) fn entry(
        &self,
        config: &Path,
        agent: Option<&str>,
        variables: &Variables,
    ) -> Result<Value, Failure> {
        let program = env::current_exe()
            .map_err(Failure::because("this program's own path cannot be found"))?;
        let config = config.to_string_lossy();
        let mut args = vec!["mcp", "--config", &config];
        args.extend(agent.into_iter().flat_map(|agent| ["--agent", agent]));
        let mut entry = json!({"command": program.to_string_lossy(), "args": args});

        // A client may drop this variable or never have it, and the gate would then miss its accepted copy.
        if let Some(state) = env::var("XDG_STATE_HOME").ok().filter(|it| it.starts_with('/')) {
            entry["env"]["XDG_STATE_HOME"] = state.into();
        }
        let mut passed = Vec::new();
        for (name, value) in variables {
            let reference = self.variable.as_ref().map(|form| form.replace("NAME", name));
            match value.clone().or(reference) {
                None if self.variables.is_some() => passed.push(name),
                value => entry["env"][name] = value.as_deref().unwrap_or(PLACEHOLDER).into(),
            }
        }
        if let Some(key) = self.variables.as_ref().filter(|_| !passed.is_empty()) {
            entry[key] = json!(passed);
        }
        self.server.iter().for_each(|(key, value)| entry[key] = value.clone());
        Ok(entry)
    }

    /// The text for the client's configuration, with `entry` as the server `name`.
    pub(crate) fn snippet(&self, name: &str, entry: Value) -> String {
        match self.format {
            Format::Json => {
                let mut snippet = json!({&self.servers: {name: entry}});
                self.beside.iter().for_each(|(key, value)| snippet[key] = value.clone());
                render::pretty(&snippet)
            }
            Format::Toml => {
                let members = entry.as_object().into_iter().flatten();
                let lines = members.map(|(key, value)| format!("{key} = {}\n", inline_toml(value)));
                format!("[{}.{name}]\n{}", self.servers, lines.collect::<String>())
            }
        }
    }
}

/// TOML writes texts and numbers as JSON does.
fn inline_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline_toml).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let member =
                |(key, value): (&String, _)| format!("{} = {}", json!(key), inline_toml(value));
            format!("{{ {} }}", members.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_those_of_the_file() {
        let all: Map<String, Value> = serde_saphyr::from_str(include_str!("clients.yaml")).unwrap();
        assert!(all.keys().eq(NAMES));
    }
}
