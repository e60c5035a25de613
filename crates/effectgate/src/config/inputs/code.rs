//! The files in the project that a command's behaviour depends on.
//!
//! A project changes all day, so where a command takes code from the project's own folder, or from its working
//! folder, only the files that its runner or interpreter looks for there count.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use effectgate_egress::{McpPlace, SecretSource, Use};

use super::command::{Command, launcher};
use super::links::{Trail, real};
use super::workspaces::existing;
use super::{Input, with_notice, with_secret, with_server};
use crate::config::{Config, SandboxEntry, state_folder};

/// The extensions of files that programs write as they work.
const WRITTEN: &[&str] =
    &["db", "db-shm", "db-wal", "db-journal", "sqlite", "sqlite3", "duckdb", "log", "jsonl", "csv"];

/// What each runner reads in its working folder, or in one above it.
const SETTINGS: &[(&[&str], &[&str])] = &[
    (
        &["npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "tsx", "ts-node"],
        &["package.json", ".npmrc", "node_modules/.bin"],
    ),
    (&["pnpm", "pnpx"], &[".pnpmfile.cjs", "pnpm-workspace.yaml"]),
    (&["yarn"], &[".yarnrc", ".yarnrc.yml", ".pnp.cjs"]),
    (&["bun", "bunx"], &["bunfig.toml", ".env"]),
    (&["tsx", "ts-node"], &["tsconfig.json"]),
    (&["deno"], &["deno.json", "deno.jsonc", "package.json", ".npmrc"]),
    (&["uv", "uvx"], &["uv.toml", ".python-version"]),
    (
        &["uv", "poetry", "pdm", "hatch", "pipenv"],
        &["pyproject.toml", "setup.py", "uv.lock", "poetry.toml", "Pipfile", ".venv"],
    ),
    (&["bundle"], &["Gemfile", "Gemfile.lock", ".bundle"]),
    (&["go"], &["go.mod", "go.work", "vendor"]),
    (&["cargo"], &["Cargo.toml", "Cargo.lock", ".cargo", "build.rs", "rust-toolchain.toml", "src"]),
    (&["mvn"], &["pom.xml", ".mvn"]),
    (&["gradle"], &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"]),
    (&["make"], &["GNUmakefile", "makefile", "Makefile"]),
];

/// Python prefers a module beside its script, or in its working folder, even to one of its own library.
const PYTHON_MODULES: &[&str] = &["py", "pyc", "so"];
const NODE_MODULES: &[&str] = &["js", "mjs", "cjs", "ts", "mts", "cts"];

/// The most names that are looked through in one folder. A folder with more counts as a whole.
const MAX_LISTED: usize = 2_000;

/// The folder of a configuration, in which agents may be able to write.
pub(crate) struct Project {
    /// Without links.
    pub(crate) folder: PathBuf,
    /// What the gate itself changes, though it may lie in `folder`.
    own: Vec<PathBuf>,
}

/// Something in the project that must stay as it was accepted.
pub(crate) struct Code {
    /// What a person, and the record, know it by. It stays the same if the project is moved.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    /// What it is, as in "the program of an MCP server".
    pub(crate) role: String,
    /// It is a link to something that a program works on, so only where it leads counts.
    pub(crate) is_link: bool,
}

impl Project {
    pub(crate) fn new(folder: &Path, data: &Path) -> Self {
        let own = state_folder().map(|it| real(&it)).into_iter().chain([data.to_owned()]);
        let own = own.filter(|it| !folder.starts_with(it)).collect();
        Self { folder: folder.to_owned(), own }
    }

    /// The inputs in the project that `used` loads or runs. It blocks.
    pub(crate) fn code_of(&self, used: &Use) -> Vec<Code> {
        match used {
            Use::Secret(SecretSource::File(path)) => {
                self.within(vec![Input::file(path.clone(), "a secret or a certificate")])
            }
            Use::Secret(secret) => with_secret(secret, |it, owner| self.code(it, owner)),
            Use::Server(program) => with_server(program, |it| self.code(it, "an MCP server")),
            Use::Notice(channel) => with_notice(channel, |it, owner| self.code(it, owner)),
        }
    }

    /// The inputs in the project that `command` loads or runs. It blocks.
    pub(in crate::config) fn code(&self, command: &Command<'_>, owner: &str) -> Vec<Code> {
        let words = command.words();
        let runs = |names: &[&str]| words.iter().any(|word| names.contains(&launcher(word)));
        let working = real(&command.path("."));
        let home = (command.variable)("HOME").map(|home| real(&command.path(home)));
        let reads_modules =
            runs(&["python", "pypy", "uvicorn"]) || (command.variable)("PYTHONPATH").is_some();

        let (mut code, mut found) = (Vec::new(), Vec::new());
        for input in command.inputs(owner) {
            let place = real(&input.path);
            let is_home = input.is_folder && Some(&place) == home.as_ref() && place != working;
            if is_home || (!input.is_folder && is_written(&input.path)) {
                continue;
            }
            if input.is_folder && (place == working || self.folder.starts_with(&place)) {
                found.extend(self.modules(&place, PYTHON_MODULES).filter(|_| reads_modules));
                continue;
            }
            found.extend(self.beside(&input.path));
            code.push(input);
        }
        for (_, names) in SETTINGS.iter().filter(|(runners, _)| runs(runners)) {
            found
                .extend(self.above(&working).flat_map(|it| names.iter().map(|name| it.join(name))));
        }
        let role = format!("loaded by the program of {owner}");
        code.extend(found.into_iter().map(|path| Input::file(path, &role)));

        let values = words.iter().skip(1).map(|it| it.split_once('=').map_or(&**it, |(_, it)| it));
        let given = values.chain(["."]).map(|it| command.path(it));
        self.within(code).into_iter().chain(self.links_to(given, owner)).collect()
    }

    /// The links in the project by which `paths` lead elsewhere. `owner` is who is given those paths.
    pub(crate) fn links_to(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        owner: &str,
    ) -> Vec<Code> {
        let links = paths.into_iter().flat_map(|path| Trail::of(&path).links);
        let links = links.filter(|link| link.starts_with(&self.folder) && !self.is_own(link));
        let code = |path: PathBuf| Code {
            name: format!("the link {}", self.name_of(&path)),
            role: format!("a way for {owner} to {}", real(&path).display()),
            path,
            is_link: true,
        };
        links.map(code).collect()
    }

    /// `path` from the project's folder, if it is named from there.
    pub(crate) fn name_of(&self, path: &Path) -> String {
        let path: PathBuf = path.strip_prefix(&self.folder).unwrap_or(path).components().collect();
        let path = path.strip_prefix(".").unwrap_or(&path);
        if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into_owned() }
    }

    /// Whether the gate itself changes what is at `path`, which has no links.
    pub(crate) fn is_own(&self, path: &Path) -> bool {
        self.own.iter().any(|own| path.starts_with(own))
    }

    /// What a script, an installed package or a virtual environment's program at `path` brings with it.
    fn beside(&self, path: &Path) -> Vec<PathBuf> {
        let Some(folder) = path.parent() else { return Vec::new() };
        let mut found = Vec::new();
        let environment = folder.parent().filter(|it| it.join("pyvenv.cfg").exists());
        found.extend(environment.filter(|it| !self.folder.starts_with(it)).map(Path::to_owned));

        let packages = path.ancestors().skip(1).find(|it| it.ends_with("node_modules"));
        // A runner is given `NAME@VERSION`, and takes an installed package of that name.
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let package = folder.join(name.split('@').next().unwrap_or(name));
        found.extend(packages.filter(|_| package.exists()).map(Path::to_owned));

        let script = real(path);
        let Some(folder) = script.parent().filter(|_| script.is_file()) else { return found };
        if has_extension(&script, PYTHON_MODULES) {
            found.extend(self.modules(folder, PYTHON_MODULES));
        } else if has_extension(&script, NODE_MODULES) {
            found.extend(self.modules(folder, NODE_MODULES));
            let names = ["package.json", "node_modules"];
            found.extend(self.above(folder).flat_map(|it| names.map(|name| it.join(name))));
        }
        found
    }

    /// The files in `folder` with one of `extensions`, and those that make its folders Python packages.
    fn modules(&self, folder: &Path, extensions: &[&str]) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = folder.starts_with(&self.folder).then(|| folder.read_dir().ok()).flatten();
        let entries = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths: Vec<_> = entries.take(MAX_LISTED + 1).collect();
        if paths.len() > MAX_LISTED {
            return vec![folder.to_owned()].into_iter();
        }
        if extensions == PYTHON_MODULES {
            let marks = |path: &PathBuf| {
                let marks = extensions.iter().map(|it| path.join(format!("__init__.{it}")));
                marks.filter(|it| it.exists()).collect::<Vec<_>>()
            };
            paths.extend(paths.iter().flat_map(marks).collect::<Vec<_>>());
        }
        paths.retain(|path| has_extension(path, extensions));
        paths.into_iter()
    }

    /// `folder` and those above it, as far as they are in the project.
    fn above<'p>(&'p self, folder: &'p Path) -> impl Iterator<Item = &'p Path> {
        folder.ancestors().take_while(|it| it.starts_with(&self.folder))
    }

    /// Those of `inputs` that are named from the project's folder, lie in it, or are reached through a link in it.
    fn within(&self, mut inputs: Vec<Input>) -> Vec<Code> {
        inputs.retain(|Input { path, .. }| {
            let Trail { end, links } = Trail::of(path);
            let is_own = links.is_empty() && self.is_own(&end);
            !is_own && links.iter().chain([path, &end]).any(|it| it.starts_with(&self.folder))
        });
        let code = |Input { path, role, .. }| Code {
            name: self.name_of(&path),
            path,
            role,
            is_link: false,
        };
        inputs.into_iter().map(code).collect()
    }
}

impl Config {
    /// The inputs in the project that any of the configuration's programs or secrets depends on. It blocks.
    pub(crate) fn code(&self, project: &Project) -> Vec<Code> {
        let servers = self.file.sources.values().filter_map(|source| {
            match source.mcp.as_ref()?.value.resolve(&self.folder).ok()? {
                McpPlace::Command(program) => Some(Use::Server(program)),
                McpPlace::Url(_) => None,
            }
        });
        let channels = self.file.notify.iter().flat_map(|it| it.value.resolve(&self.folder));
        let secrets = self.secrets().into_iter().chain(self.chains()).map(Use::Secret);
        let uses = servers.chain(channels.map(Use::Notice)).chain(secrets);
        let hosted = self.file.agents.keys().flat_map(|it| self.code_of_agent(&it.0, project));
        let links = project.links_to(self.folders_of_sandboxes(project), "a sandbox");
        uses.flat_map(|it| project.code_of(&it)).chain(hosted).chain(links).collect()
    }

    /// The folders that sandboxes are shown, with each workspace that there is in the project.
    fn folders_of_sandboxes(&self, project: &Project) -> Vec<PathBuf> {
        let of_sources = self.file.sources.values().filter_map(|source| source.sandbox.as_ref());
        let runtimes = self.file.agents.values().filter_map(|agent| agent.runtime.as_ref());
        let mut folders = Vec::new();
        for sandbox in of_sources.chain(runtimes.filter_map(|it| it.value.sandbox.as_ref())) {
            let SandboxEntry { workspace, shared, root, system, .. } = &sandbox.value;
            let shown = shared.iter().chain(root).chain(system.iter().flatten());
            folders.extend(shown.map(|it| self.folder.join(it)));
            let pattern = workspace.as_ref().map(|it| self.folder.join(it));
            folders.extend(pattern.iter().flat_map(
                |it| match real(it).starts_with(&project.folder) || it.starts_with(&project.folder)
                {
                    true => existing(it),
                    false => vec![it.clone()],
                },
            ));
        }
        folders
    }
}

/// Whether `path` is a log or a database by its name.
pub(crate) fn is_written(path: &Path) -> bool {
    has_extension(path, WRITTEN)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|it| extensions.contains(&it))
}
