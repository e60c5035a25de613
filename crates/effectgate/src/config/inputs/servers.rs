//! Keeping MCP servers on stdio from the gate's own files.

use std::path::{Path, PathBuf};

use effectgate_egress::{Program, Variable};
use effectgate_sandbox::{Cover, Home};
use url::Url;

use super::command::{launcher, split_lines};
use super::links::{Trail, real};
use crate::config::sandbox::WORKSPACES;
use crate::config::{Config, McpEntry, state_folder};

/// Programs whose arguments name a container's paths, except where they mount one of the host's.
const CONTAINER_RUNNERS: &[&str] = &["docker", "podman", "nerdctl"];

/// What a shell, or the server itself, takes for the home folder.
const HOME: &[&str] = &["~", "$HOME", "${HOME}"];

/// The folder in the data folder that has the homes of servers whose own are hidden.
const HOMES: &str = "homes";

/// A file or folder that no server may see.
struct Private {
    /// The path as the gate uses it.
    path: PathBuf,
    trail: Trail,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    State,
    Secret,
    Data,
}

impl Config {
    /// What to hide from the server of the source `name`, whose `entry` starts `program`. The error says which
    /// of the gate's files the server has been given, and the fix. It blocks.
    pub(crate) fn cover_for(
        &self,
        name: &str,
        entry: &McpEntry,
        program: &Program,
    ) -> Result<Cover, String> {
        let mut private = self.private_files();
        let mut named = named_paths(program);
        named.retain(|(word, _)| !entry.not_paths.contains(word));
        let mut shown = Vec::new();

        // A secret's file is the server's to read if its entry has that very path, and not just a link to it.
        let values = program.env.values().filter_map(|variable| match variable {
            Variable::Plain(text) => Some(program.folder.join(text)),
            Variable::Inherited | Variable::Secret(_) => None,
        });
        let given = named.iter().map(|(_, path)| path.clone()).chain(values);
        let given: Vec<_> = given.map(|path| place_of(&path)).collect();
        let is_given =
            |it: &Private| it.kind == Kind::Secret && given.contains(&place_of(&it.path));
        shown.extend(private.iter().filter(|it| is_given(it)).map(|it| it.trail.end.clone()));

        for (word, path) in &named {
            let folder = real(path);
            if let Some(held) = private.iter().find(|it| it.is_held_by(&folder)) {
                let (what, fix) = (held.describe(), self.fix_for(held));
                let is = if held.trail.end == folder { "is" } else { "holds" };
                return Err(format!(
                    "the server's argument `{word}` names {}, which {is} {what}, so an agent could read or change that through the server; {fix}. If the argument is no path, list it under the source's `mcp.not_paths`",
                    folder.display()
                ));
            }
        }
        private.retain(|it| !shown.contains(&it.trail.end));

        let workspaces = self.workspace_folders();
        let cwd = real(&program.folder);
        if private.iter().any(|it| it.can_spare(&program.folder, &private)) {
            shown.push(cwd.clone());
        }
        let own_cwd = (program.folder != self.folder).then(|| ("`cwd`".to_owned(), cwd));
        let own_program = program.program.is_absolute().then(|| real(&program.program));
        let arguments = named.iter().map(|(word, it)| (format!("argument `{word}`"), real(it)));
        let needed = arguments.chain(own_program.map(|it| ("program".to_owned(), it)));
        for (what, path) in own_cwd.into_iter().chain(needed) {
            let holders = private.iter().filter(|it| it.kind != Kind::Secret);
            let Some(holder) = holders.rev().find(|it| path.starts_with(&it.trail.end)) else {
                continue;
            };
            let is_inside =
                |part: &PathBuf| part.starts_with(&holder.trail.end) && path.starts_with(part);
            if workspaces.iter().any(is_inside) {
                shown.push(path);
            } else if path.exists() && !shown.iter().any(is_inside) {
                return Err(format!(
                    "the server's {what} names {}, in {}, which no server may see; move it out of there",
                    path.display(),
                    holder.describe()
                ));
            }
        }

        Ok(Cover {
            home: self.home_for(name, program, &private),
            hidden: private.into_iter().map(|it| it.path).collect(),
            read_only: self.file_path().into_iter().collect(),
            shown,
            untrusted: workspaces.into_iter().chain([real(&self.folder)]).collect(),
            folder: program.folder.clone(),
        })
    }

    /// A service's home folder is often its data folder, and runners such as `npx` must write in theirs.
    fn home_for(&self, name: &str, program: &Program, private: &[Private]) -> Option<Home> {
        let home = program.folder.join(home_of(program)?);
        let place = real(&home);
        let mut folders = private.iter().filter(|it| it.kind != Kind::Secret);
        folders.find(|it| place.starts_with(&it.trail.end))?;
        let folder = match private.iter().any(|it| it.can_spare(&home, private)) {
            true => home,
            false => self.data().join(HOMES).join(name),
        };
        Some(Home { place, folder })
    }

    /// The data folder comes last, so that moving it is proposed only where that is enough.
    fn private_files(&self) -> Vec<Private> {
        let state = state_folder().ok().map(|it| (it, Kind::State));
        let secrets = self.secret_files().map(|it| (it, Kind::Secret));
        let all = state.into_iter().chain(secrets).chain([(self.data(), Kind::Data)]);
        all.map(|(path, kind)| Private { trail: Trail::of(&path), path, kind }).collect()
    }

    /// The folders that hold sandboxes' workspaces, without links.
    fn workspace_folders(&self) -> Vec<PathBuf> {
        let configured = self.file.sources.iter().filter_map(|(name, entry)| {
            Some(entry.sandbox.as_ref()?.value.workspaces(self, &name.value.0).0)
        });
        configured.chain([self.data().join(WORKSPACES)]).map(|it| real(&it)).collect()
    }

    fn fix_for(&self, held: &Private) -> &'static str {
        match held.kind {
            Kind::Data if held.path == self.folder.join(".effectgate") => {
                "`effectgate move-data` moves the data out of the project"
            }
            Kind::Secret => "name a narrower folder, or move the secret",
            Kind::Data | Kind::State => "name a narrower folder",
        }
    }
}

impl Private {
    /// Whether `folder` is this or holds it. Whoever can replace a link on the way to it can replace it too.
    fn is_held_by(&self, folder: &Path) -> bool {
        let is_the_file = self.kind == Kind::Secret && self.trail.end == folder;
        let mut stops = self.trail.links.iter().chain([&self.trail.end]);
        !is_the_file && stops.any(|stop| stop.starts_with(folder))
    }

    /// Whether a server may have `folder` to work in, which is written as a part of this one, and shows nothing
    /// of the gate's.
    fn can_spare(&self, folder: &Path, all: &[Private]) -> bool {
        let Ok(part) = folder.strip_prefix(&self.path) else { return false };
        let folder = real(folder);
        let is_shared = ["accepted", "data"].iter().any(|it| part == Path::new(it));
        folder == self.trail.end.join(part)
            && !(self.kind == Kind::State && is_shared)
            && !all.iter().any(|it| it.kind != Kind::Secret && it.is_held_by(&folder))
    }

    fn describe(&self) -> String {
        let what = match self.kind {
            Kind::State => "Effectgate's state folder",
            Kind::Secret => "the secret file",
            Kind::Data => "the gate's data folder",
        };
        format!("{what} {}", self.trail.end.display())
    }
}

/// Where `path` itself lies, even if it is a link.
fn place_of(path: &Path) -> PathBuf {
    path.parent().zip(path.file_name()).map_or(real(path), |(folder, name)| real(folder).join(name))
}

/// A server with no `HOME` of its own is likely to take the user's.
fn home_of(program: &Program) -> Option<PathBuf> {
    match program.env.get("HOME") {
        Some(Variable::Plain(home)) => Some(home.into()),
        _ => std::env::home_dir(),
    }
}

/// Each of the host's paths that a server's arguments may stand for, with the word that names it.
fn named_paths(program: &Program) -> Vec<(String, PathBuf)> {
    let words = split_lines(&program.program, &program.arguments);
    let home = home_of(program);

    let (mut named, mut is_container) = (Vec::new(), false);
    for [before, word] in words.array_windows() {
        is_container |= CONTAINER_RUNNERS.contains(&launcher(before));
        let texts = match mounted(before, word) {
            Some(source) if is_container => vec![source],
            None if is_container => Vec::new(),
            _ => parts(word),
        };
        let paths = texts.into_iter().filter_map(|text| expand(text, home.as_deref()));
        named.extend(paths.map(|path| (word.clone(), program.folder.join(path))));
    }
    named
}

/// The host's side of `-v PATH:/x` or `--mount type=bind,src=PATH,dst=/x`, if `word` is the value of either.
fn mounted<'w>(before: &str, word: &'w str) -> Option<&'w str> {
    let value_of = |option: &str| match word.strip_prefix(option) {
        Some(value) => Some(value.strip_prefix('=').unwrap_or(value)).filter(|it| !it.is_empty()),
        None => (before == option).then_some(word),
    };
    if let Some(volume) = value_of("--volume").or_else(|| value_of("-v")) {
        return volume.split_once(':').map(|(source, _)| source);
    }
    let mut fields = value_of("--mount")?.split(',');
    fields.find_map(|field| field.strip_prefix("src=").or_else(|| field.strip_prefix("source=")))
}

/// The parts of `word` that may be paths: itself, the value in `--option=VALUE`, and the items of a list.
fn parts(word: &str) -> Vec<&str> {
    let value = word.split_once('=').map_or(word, |(_, value)| value);
    let mut parts = vec![word, value];
    for item in value.split(',') {
        parts.push(item);
        if !item.contains("://") {
            parts.extend(item.split(':'));
        }
    }
    parts
}

/// The path that `text` stands for, which may be relative.
fn expand(text: &str, home: Option<&Path>) -> Option<PathBuf> {
    if let Some(rest) = text.strip_prefix("file://") {
        // `file://./docs` is no URL of a file, but servers take it for one.
        let path = Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
        return Some(path.unwrap_or_else(|| rest.into()));
    }
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    match first {
        _ if text.is_empty() => None,
        _ if HOME.contains(&first) => Some(home?.join(rest)),
        "$PWD" | "${PWD}" => Some(rest.into()),
        _ => Some(text.into()),
    }
}
