//! What a confined command needs of git's settings, and must leave alone.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use effectgate_sandbox::exec::{Layout, Protected};

use super::view::entries;
use crate::config::real;

/// How deep the repositories of submodules are looked for. A submodule's name may have slashes.
const MAX_DEPTH: usize = 8;

/// The files of a repository that name commands, or another folder of settings, each with harmless contents.
const SETTINGS: [(&str, &str); 3] = [("config", ""), ("config.worktree", ""), ("commondir", ".\n")];

/// A `git` that the command cannot have replaced, if there is one.
pub(super) struct Git(Option<PathBuf>);

impl Git {
    pub(super) fn find(layout: &Layout) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut programs = std::env::split_paths(&path).map(|folder| folder.join("git"));
        let is_the_agents = |it: &Path| layout.is_writable(it) || layout.is_writable(&real(it));
        Self(programs.find(|it| it.is_absolute() && it.is_file() && !is_the_agents(it)))
    }

    /// A `~/.gitconfig` with the person's name and address in `folder`. Their own may hold credentials.
    pub(super) fn identity(&self, folder: &Path) -> String {
        let line = |(key, value): (String, String)| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            Some(format!("[user]\n\t{} = \"{value}\"\n", key.strip_prefix("user.")?))
        };
        self.settings(folder, r"^user\.(name|email)$").into_iter().filter_map(line).collect()
    }

    /// All in `folder` that git would run later, or that would tell it what to run.
    pub(super) fn protected(&self, folder: &Path) -> Vec<Protected> {
        let (mut all, own) = (Vec::new(), folder.join(".git"));
        if own.is_symlink() || !is_repository(&own) {
            all.push(Protected::as_folder(own.clone()));
        }
        self.add_repositories(&own, folder, MAX_DEPTH, &mut all);
        self.add_repositories(folder, folder, 0, &mut all);
        all
    }

    /// Adds the repository at `folder`, with those of its submodules and worktrees. Its files are checked out in
    /// `checkout`, unless it says otherwise.
    fn add_repositories(
        &self,
        folder: &Path,
        checkout: &Path,
        depth: usize,
        all: &mut Vec<Protected>,
    ) {
        let mut nested = vec![folder.to_owned()];
        if is_repository(folder) {
            self.add_repository(folder, checkout, all);
            nested = vec![folder.join("modules"), folder.join("worktrees")];
        }
        for entry in nested.iter().filter(|_| depth > 0).flat_map(|it| entries(it)) {
            self.add_repositories(&entry.path(), checkout, depth - 1, all);
        }
    }

    fn add_repository(&self, folder: &Path, checkout: &Path, all: &mut Vec<Protected>) {
        let file = |path, contents| Protected { path, placeholder: Some(contents) };
        all.extend(SETTINGS.map(|(name, contents)| file(folder.join(name), contents)));
        add_hooks(folder.join("hooks"), all);

        let keys = r"^(core\.(hookspath|worktree)|include(if\..*)?\.path)$";
        let (mut hooks, mut checkout) = (None, checkout.to_owned());
        for (key, value) in self.settings(folder, keys).into_iter().filter(|(_, it)| !it.is_empty())
        {
            match key.as_str() {
                "core.hookspath" => hooks = Some(value),
                "core.worktree" => checkout = folder.join(value),
                _ if value.starts_with('~') => {}
                _ => all.push(file(folder.join(value), "")),
            }
        }
        // A submodule's `.git` is a file that names its repository.
        all.extend(Some(checkout.join(".git")).filter(|it| it.is_file()).map(Protected::as_folder));
        if let Some(hooks) = hooks.filter(|it| !it.starts_with('~')) {
            // Husky's hooks are in `.husky/_`, and run the scripts beside that.
            add_hooks(checkout.join(hooks.trim_end_matches('/').trim_end_matches("/_")), all);
        }
    }

    /// The settings in force in `folder` whose keys match `keys`. Reading them runs nothing.
    fn settings(&self, folder: &Path, keys: &str) -> Vec<(String, String)> {
        let output = self.0.as_ref().and_then(|git| {
            let mut command = Command::new(git);
            command.args(["config", "--null", "--get-regexp", keys]).current_dir(folder);
            command.stdin(Stdio::null()).output().ok()
        });
        let bytes = output.map(|it| it.stdout).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('\n'));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

fn is_repository(folder: &Path) -> bool {
    folder.join("HEAD").is_file()
        && ["objects", "commondir"].iter().any(|it| folder.join(it).exists())
}

/// A hook is often a link to a script of the project's.
fn add_hooks(folder: PathBuf, all: &mut Vec<Protected>) {
    let links = entries(&folder).map(|it| it.path()).filter(|it| it.is_symlink());
    all.extend(links.chain([folder]).map(Protected::as_folder));
}
