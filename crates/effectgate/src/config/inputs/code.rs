//! The files in the project that a command's behaviour depends on.
//!
//! A project changes all day, so where a command takes code from the project's own folder, or from its working
//! folder, only the files that its runner or interpreter looks for there count.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use effectgate_egress::{McpPlace, SecretSource, Use};
use serde::{Deserialize, Serialize};

use super::command::{Command, launcher};
use super::language::{Language, has_extension};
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

/// Folders that change by themselves as code is run or committed.
const CACHES: &[&str] = &[".git", ".cache", "__pycache__"];

/// The most names that are looked through in one folder. The modules of a folder with more count together.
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
    pub(crate) extent: Extent,
}

/// How much of what is at a path counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// The file, or everything in the folder.
    Whole,
    /// Only where the link leads, since a program works on what is there.
    Link,
    /// The files of one language in the folder, at any depth.
    Modules(Language),
}

/// The part of a configuration that names a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Owner {
    /// The source with this name.
    Source(String),
    /// Any other part, or several sources at once.
    #[default]
    Gate,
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

        let (mut code, mut found, mut searched) = (Vec::new(), Vec::new(), Vec::new());
        for input in command.inputs(owner) {
            let place = real(&input.path);
            let is_home = input.is_folder && Some(&place) == home.as_ref() && place != working;
            if is_home || (!input.is_folder && is_written(&input.path)) {
                continue;
            }
            if input.is_folder && (place == working || self.folder.starts_with(&place)) {
                searched.extend(reads_modules.then_some((place, Language::Python)));
                continue;
            }
            found.extend(self.beside(&input.path));
            searched.extend(script_at(&input.path));
            code.push(input);
        }
        for (_, names) in SETTINGS.iter().filter(|(runners, _)| runs(runners)) {
            found
                .extend(self.above(&working).flat_map(|it| names.iter().map(|name| it.join(name))));
        }
        let role = format!("loaded by the program of {owner}");
        code.extend(found.into_iter().map(|path| Input::file(path, &role)));

        let modules = searched.iter().flat_map(|(it, language)| self.modules(it, *language, &role));

        let values = words.iter().skip(1).map(|it| it.split_once('=').map_or(&**it, |(_, it)| it));
        let given = values.chain(["."]).map(|it| command.path(it));
        self.within(code).into_iter().chain(modules).chain(self.links_to(given, owner)).collect()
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
            extent: Extent::Link,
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

        let Some((folder, language)) = script_at(path) else { return found };
        if language == Language::JavaScript {
            let names = ["package.json", "node_modules"];
            found.extend(self.above(&folder).flat_map(|it| names.map(|name| it.join(name))));
        }
        found
    }

    /// The modules of `language` in `folder`, and each folder in it that may have more. Those are not looked
    /// through until they are fingerprinted, so that listing a command's code stays quick.
    fn modules(&self, folder: &Path, language: Language, role: &str) -> Vec<Code> {
        let entries = folder.starts_with(&self.folder).then(|| folder.read_dir().ok()).flatten();
        let entries = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let paths: Vec<_> = entries.take(MAX_LISTED + 1).collect();
        let tree = |path: PathBuf| Code {
            name: format!("the {} code in {}", language.name(), self.name_of(&path)),
            path,
            role: role.to_owned(),
            extent: Extent::Modules(language),
        };
        if paths.len() > MAX_LISTED {
            return vec![tree(folder.to_owned())];
        }
        let (mut folders, mut files): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|it| it.is_dir());
        files.retain(|it| language.loads(it));
        // A script's `node_modules` counts as a whole.
        let is_counted =
            |it: &Path| language == Language::JavaScript && it.ends_with("node_modules");
        folders.retain(|it| language.enters(it) && !is_cache(it) && !is_counted(it));
        let files = self.within(files.into_iter().map(|it| Input::file(it, role)).collect());
        files.into_iter().chain(folders.into_iter().map(tree)).collect()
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
            extent: Extent::Whole,
        };
        inputs.into_iter().map(code).collect()
    }
}

impl Config {
    /// The inputs in the project that any of the configuration's programs or secrets depends on. It blocks.
    pub(crate) fn code(&self, project: &Project) -> Vec<(Owner, Code)> {
        let mut uses = Vec::new();
        for (name, source) in &self.file.sources {
            let server = source.mcp.as_ref().and_then(|it| match it.value.resolve(&self.folder) {
                Ok(McpPlace::Command(program)) => Some(Use::Server(program)),
                Ok(McpPlace::Url(_)) | Err(_) => None,
            });
            let secrets = self.secrets_of(&name.value.0, source).into_iter().map(Use::Secret);
            let owned = |used| (Owner::Source(name.value.0.clone()), used);
            uses.extend(server.into_iter().chain(secrets).map(owned));
        }
        let channels = self.file.notify.iter().flat_map(|it| it.value.resolve(&self.folder));
        let secrets = self.secrets_of_gate().into_iter().chain(self.chains()).map(Use::Secret);
        uses.extend(channels.map(Use::Notice).chain(secrets).map(|used| (Owner::Gate, used)));

        let used = uses.into_iter().flat_map(|(owner, used)| {
            project.code_of(&used).into_iter().map(move |code| (owner.clone(), code))
        });
        let hosted = self.file.agents.keys().flat_map(|it| self.code_of_agent(&it.0, project));
        let links = project.links_to(self.folders_of_sandboxes(project), "a sandbox");
        used.chain(hosted.chain(links).map(|code| (Owner::Gate, code))).collect()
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

/// The folder and the language of the script at `path`, if it is one.
fn script_at(path: &Path) -> Option<(PathBuf, Language)> {
    let script = Some(real(path)).filter(|it| it.is_file())?;
    Some((script.parent()?.to_owned(), Language::of(&script)?))
}

/// Whether `path` is a log or a database by its name.
pub(crate) fn is_written(path: &Path) -> bool {
    has_extension(path, WRITTEN)
}

/// Whether `folder` is a cache by its name.
pub(crate) fn is_cache(folder: &Path) -> bool {
    CACHES.iter().any(|name| folder.ends_with(name))
}
