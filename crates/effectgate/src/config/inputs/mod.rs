//! The one list of the files and folders that the gate loads or runs.
//!
//! Whoever can change one of these can change what the gate allows or does, so no agent may be able to.

mod code;
mod command;
mod language;
mod links;
mod servers;
mod workspaces;

use std::ffi::OsStr;
use std::path::PathBuf;

use effectgate_egress::{Channel, McpPlace, Program, SecretSource, Variable};

pub(crate) use self::code::Owner;
pub(super) use self::code::{Code, Extent, Project, is_cache, is_written};
pub(crate) use self::command::interpreter_of;
pub(super) use self::command::{Command, until_found};
pub(crate) use self::links::{Trail, real};
use super::{Config, Kind, SetupError, SourceEntry, as_url, listener_certificate};

/// The extensions of scripts that load other files from beside them.
const IMPORTING: [&str; 9] = ["py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php"];

/// A file or folder that the gate loads or runs. It need not exist.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    /// An absolute path, which may lead through links.
    pub(crate) path: PathBuf,
    /// The input may be a folder, in which any file may be loaded.
    pub(crate) is_folder: bool,
    /// What the input is, as in "the description of the source `shop`".
    pub(crate) role: String,
}

impl Input {
    pub(crate) fn file(path: PathBuf, role: impl Into<String>) -> Self {
        Self { path, is_folder: false, role: role.into() }
    }

    pub(super) fn folder(path: PathBuf, role: impl Into<String>) -> Self {
        Self { path, is_folder: true, role: role.into() }
    }

    /// The input's path and, if it is a script, the folders from which it imports.
    pub(crate) fn with_imports(&self) -> Vec<PathBuf> {
        let script = real(&self.path);
        let extension =
            script.extension().and_then(OsStr::to_str).filter(|it| IMPORTING.contains(it));
        let mut places = vec![self.path.clone()];
        if let Some((extension, folder)) = extension.zip(script.parent()) {
            places.push(folder.to_owned());
            if extension.ends_with('s') {
                places.extend(folder.ancestors().map(|above| above.join("node_modules")));
            }
        }
        places
    }
}

impl Config {
    /// Every input that the file itself names. Only loading a description shows which files that refers to,
    /// so the catalog adds those. It blocks.
    pub(crate) fn inputs(&self) -> Result<Vec<Input>, SetupError> {
        let own = self.file_path().map(|path| Input::file(path, "the configuration"));
        let mut inputs = Vec::from_iter(own);
        inputs.extend(self.own_folders().map(|it| Input::folder(it, "the gate's own data")));
        if let Ok(program) = std::env::current_exe() {
            inputs.push(Input::file(program, "the gate's own program"));
        }

        for (name, entry) in &self.file.sources {
            let owner = format!("the source `{}`", name.value.0);
            inputs.extend(self.inputs_of_source(&owner, self.kind_of(name, entry)?, entry));
        }
        inputs.extend(self.inputs_of_runtimes());
        for channel in self.file.notify.iter().flat_map(|it| it.value.resolve(&self.folder)) {
            inputs.extend(with_notice(&channel, |command, owner| command.inputs(owner)));
        }
        inputs
            .extend(self.secrets().into_iter().chain(self.chains()).flat_map(|it| of_secret(&it)));
        Ok(inputs)
    }

    /// Why `exec` would refuse to run in the configuration's folder, if the gate loads code from there. It blocks.
    pub(crate) fn obstacle_to_exec(&self) -> Option<String> {
        let folder = real(&self.folder);
        let is_there = |input: &Input| input.with_imports().iter().any(|it| real(it) == folder);
        let Input { role, .. } = self.inputs().ok()?.into_iter().find(is_there)?;
        Some(format!(
            "`effectgate exec` will not run in {}, which is or holds {role}, since an agent could then change what the gate runs; \
             move that code into a folder of its own, or give its command a `cwd` outside the project",
            folder.display()
        ))
    }

    /// Where the certificates come from whose keys are among the secrets.
    fn chains(&self) -> impl Iterator<Item = SecretSource> {
        let of_sources = self.file.sources.values().filter_map(|source| source.tls.as_ref());
        let of_sources = of_sources.filter_map(|tls| tls.value.certificate(&self.folder).ok()?);
        let all = self.certificates_for_hosts().chain(listener_certificate(self)).chain(of_sources);
        all.map(|certificate| certificate.chain)
    }

    fn inputs_of_source(&self, owner: &str, kind: Kind<'_>, entry: &SourceEntry) -> Vec<Input> {
        let file = |path: &std::path::Path, what: &str| {
            Input::file(self.folder.join(path), format!("{what} of {owner}"))
        };
        // No `_` here: each new kind of source must say what it loads.
        let mut inputs = match kind {
            Kind::OpenApi(location)
            | Kind::GraphQl { schema: location, is_introspected: false } => {
                match as_url(&location.value) {
                    Some(_) => Vec::new(),
                    None => vec![file(location.value.as_ref(), "the description")],
                }
            }
            Kind::GraphQl { is_introspected: true, .. } | Kind::Git(_) => Vec::new(),
            Kind::Mcp(server) => match server.value.resolve(&self.folder) {
                Ok(McpPlace::Command(program)) => with_server(&program, |it| it.inputs(owner)),
                Ok(McpPlace::Url(_)) | Err(_) => Vec::new(),
            },
            Kind::Sandbox(sandbox) => sandbox.value.inputs(self, owner),
        };
        let authority = entry.tls.iter().flat_map(|tls| &tls.value.ca);
        inputs.extend(authority.map(|ca| file(&ca.value, "the CA file")));
        inputs.extend(entry.cassette.iter().map(|it| file(&it.value.file, "the cassette")));
        inputs
    }
}

/// What fetching a secret loads or runs.
pub(super) fn of_secret(secret: &SecretSource) -> Vec<Input> {
    match secret {
        SecretSource::File(path) => vec![Input::file(path.clone(), "a secret or a certificate")],
        _ => with_secret(secret, |command, owner| command.inputs(owner)),
    }
}

/// What `list` finds in a secret's command, if it has one. `list` is also told whose command it is.
fn with_secret<T>(
    secret: &SecretSource,
    list: impl FnOnce(&Command<'_>, &str) -> Vec<T>,
) -> Vec<T> {
    let SecretSource::Command { program, arguments, folder } = secret else { return Vec::new() };
    let variable = |name: &str| std::env::var_os(name);
    let command =
        Command { program, arguments, folder, variable: &variable, on_host: &|path| path };
    list(&command, "a `{command}` secret")
}

/// What `list` finds in a channel's command, if it has one. `list` is also told whose command it is.
fn with_notice<T>(channel: &Channel, list: impl FnOnce(&Command<'_>, &str) -> Vec<T>) -> Vec<T> {
    let Channel::Command { program, arguments, folder, .. } = channel else { return Vec::new() };
    let variable = |name: &str| std::env::var_os(name).filter(|_| name == "PATH");
    let command =
        Command { program, arguments, folder, variable: &variable, on_host: &|path| path };
    list(&command, "a notice's `command`")
}

/// What `list` finds in an MCP server's command.
fn with_server<T>(
    Program { program, arguments, folder, env, .. }: &Program,
    list: impl FnOnce(&Command<'_>) -> Vec<T>,
) -> Vec<T> {
    let variable = |name: &str| match env.get(name) {
        Some(Variable::Plain(text)) => Some(text.into()),
        Some(Variable::Inherited) => std::env::var_os(name),
        Some(Variable::Secret(_)) | None => None,
    };
    list(&Command { program, arguments, folder, variable: &variable, on_host: &|path| path })
}
