//! The `${...}` that clients replace, and the gate does not.

use std::env;
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use crate::commands::init::credentials::variable;

/// The folders that a client's configuration speaks of.
pub(super) struct Places {
    /// Where the client starts a server.
    pub(super) workspace: PathBuf,
    home: Option<PathBuf>,
}

impl Places {
    /// A project's own file tells where the project is. For a user's file, it is taken to be `here`.
    pub(super) fn new(file: &Path, here: PathBuf) -> Self {
        let home = env::home_dir();
        let project = match file.parent() {
            Some(folder) if folder.ends_with(".vscode") || folder.ends_with(".cursor") => {
                folder.parent()
            }
            folder => folder.filter(|_| file.ends_with(".mcp.json")),
        };
        let project = project.filter(|folder| Some(*folder) != home.as_deref());
        Self { workspace: project.map_or(here, Path::to_owned), home }
    }

    /// `text`, with the variables that stand for folders replaced. The others stay for the client.
    pub(super) fn fill(&self, text: &str) -> String {
        replace(text, |name| self.folder(name))
    }

    /// `text` for a place in which no variable is replaced. Those that `is_the_servers` stay, for a
    /// program that replaces them from its own environment.
    pub(super) fn settle(
        &self,
        text: &str,
        is_the_servers: impl Fn(&str) -> bool,
    ) -> Result<String, String> {
        let mut unknown = None;
        let settled = replace(text, |name| {
            let default = name.split_once(":-").filter(|(name, _)| env::var_os(name).is_none());
            let value = self.folder(name).or(default.map(|(_, value)| value.to_owned()));
            if value.is_none() && !is_the_servers(name) {
                unknown = name.split(":-").next().map(str::to_owned);
            }
            value
        });
        unknown.map_or(Ok(settled), |name| {
            Err(format!("only the client can fill in `${{{name}}}`; write the value, or move it to `env` or `headers`"))
        })
    }

    /// An absolute path for one that starts from `folder`, or from `~`.
    pub(super) fn locate(&self, path: &str, folder: &Path) -> PathBuf {
        let in_home = Path::new(path).strip_prefix("~").ok().zip(self.home.as_ref());
        let path = in_home.map_or_else(|| folder.join(path), |(rest, home)| home.join(rest));
        path.components().collect()
    }

    fn folder(&self, variable: &str) -> Option<String> {
        let path = match variable {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" => {
                self.workspace.as_os_str()
            }
            "workspaceFolderBasename" => self.workspace.file_name()?,
            "userHome" | "HOME" | "env:HOME" => self.home.as_ref()?.as_os_str(),
            "pathSeparator" | "/" => MAIN_SEPARATOR_STR.as_ref(),
            _ => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }
}

pub(super) fn has_variable(text: &str) -> bool {
    text.contains("${")
}

/// `text`, with each `${X}` or `${env:X}` replaced as a client in this environment would. None if one is left.
pub(super) fn from_environment(text: &str) -> Option<String> {
    let mut is_whole = true;
    let filled = replace(text, |name| {
        let name = name.strip_prefix("env:").unwrap_or(name);
        let value = variable(name.split_once(":-").map_or(name, |(name, _)| name));
        is_whole &= value.is_some();
        value
    });
    is_whole.then_some(filled)
}

/// Replaces each `${name}` that has a value.
fn replace(mut text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let mut replaced = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        replaced += before;
        replaced += &value_of(name).unwrap_or_else(|| format!("${{{name}}}"));
        text = after;
    }
    replaced + text
}
