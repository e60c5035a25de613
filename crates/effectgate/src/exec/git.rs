//! What a confined command needs of git, and must leave alone.
//!
//! An earlier command may have changed whatever was not protected, so as to mislead this search. It therefore goes
//! only by protected files, follows no link, and does not let git look for a repository.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use effectgate_sandbox::exec::{Layout, Protected};

use super::protect::with_links;
use crate::config::{SetupError, read_file, real};

/// The most folders and files of settings that are looked at.
const MAX_VISITS: usize = 5000;

/// The largest file of names to ignore, and the largest that names a repository, in bytes.
const MAX_BYTES: u64 = 1 << 20;

/// The files of a repository that name commands, or another folder of settings, each with harmless contents.
const SETTINGS: [(&str, &str); 3] = [("config", ""), ("config.worktree", ""), ("commondir", ".\n")];

/// The folders of a repository that are large, and hold no other repository.
const CONTENTS: [&str; 5] = ["objects", "refs", "logs", "lfs", "rr-cache"];

const KEYS: &str = r"^(user\.(name|email)|core\.(hookspath|worktree|excludesfile)|include(if\..*)?\.path|remote\..*\.(push)?url)$";

pub(super) struct Git<'a> {
    /// One that the command cannot have replaced.
    program: Option<PathBuf>,
    home: &'a Path,
    /// The settings that the person has in the current folder, of which the last of each counts.
    in_force: Vec<(String, String)>,
    visited: BTreeSet<PathBuf>,
    pub(super) protected: Vec<Protected>,
}

impl<'a> Git<'a> {
    pub(super) fn find(layout: &Layout, home: &'a Path) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut programs = std::env::split_paths(&path).map(|folder| folder.join("git"));
        let is_the_agents = |it: &Path| layout.is_writable(it) || layout.is_writable(&real(it));
        let program = programs.find(|it| it.is_absolute() && it.is_file() && !is_the_agents(it));
        let (in_force, visited, protected) = Default::default();
        let mut git = Self { program, home, in_force, visited, protected };
        // Naming the repository spares git its search, which a planted one could win.
        let repository = layout.folder.join(".git");
        git.in_force = git.settings(REPOSITORY, &repository);
        git
    }

    /// A `~/.gitconfig` with the person's name and address. Their own may hold credentials.
    pub(super) fn identity(&self) -> String {
        let line = |(key, value): &(String, String)| {
            Some(format!("[user]\n\t{} = {}\n", key.strip_prefix("user.")?, quoted(value)))
        };
        self.in_force.iter().filter_map(line).collect()
    }

    /// The URLs of the repository's remotes.
    pub(super) fn remotes(&self) -> impl Iterator<Item = &str> + Clone {
        self.in_force
            .iter()
            .filter(|(key, _)| key.starts_with("remote."))
            .map(|(_, url)| url.as_str())
    }

    /// The person's own list of names to ignore, without which the command would commit those files.
    pub(super) fn ignored(&self) -> Vec<u8> {
        // Not the repository's setting, since an agent may have made the repository.
        let own = self.settings(REPOSITORY, Path::new("/dev/null"));
        let file = last(&own, "core.excludesfile").unwrap_or("~/.config/git/ignore");
        let file = Some(self.path(Path::new("/"), file)).filter(|it| it.is_file());
        file.and_then(|file| read_file(&file, MAX_BYTES).ok()).unwrap_or_default()
    }

    /// Protects all in the writable `folder` that git would run later, or that would tell it what to run.
    pub(super) fn protect(&mut self, folder: &Path) -> Result<(), SetupError> {
        let own = folder.join(".git");
        if own.is_symlink() || !is_repository(&own) {
            self.protected.push(Protected::as_folder(own));
        }
        // With its `.git` spoilt, git would take the folder itself for a repository. An unreadable file of this name
        // stops that.
        self.protected.push(Protected::as_folder(folder.join("commondir")));
        for checkout in folder.ancestors() {
            if let Some(repository) = repository_of(checkout) {
                self.protect_within(&repository, checkout)?;
            }
        }
        Ok(())
    }

    /// Protects each repository in `folder`: its own, and those of submodules and worktrees. Their files are in
    /// `checkout`, unless they say otherwise.
    pub(super) fn protect_within(
        &mut self,
        folder: &Path,
        checkout: &Path,
    ) -> Result<(), SetupError> {
        if !self.visit(folder)? {
            return Ok(());
        }
        let has_settings = is_repository(folder);
        if has_settings {
            self.protect_repository(folder, checkout)?;
        }
        let entries = match folder.read_dir() {
            Ok(entries) => entries.flatten(),
            Err(why) if why.kind() == ErrorKind::NotFound => return Ok(()),
            Err(_) => {
                self.protected.push(Protected::as_folder(folder.to_owned()));
                return Ok(());
            }
        };
        for entry in entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())) {
            let is_contents = has_settings && CONTENTS.iter().any(|it| entry.file_name() == *it);
            if !is_contents || is_repository(&entry.path()) {
                self.protect_within(&entry.path(), checkout)?;
            }
        }
        Ok(())
    }

    fn protect_repository(&mut self, folder: &Path, checkout: &Path) -> Result<(), SetupError> {
        let file = |(name, contents): (_, &str)| Protected {
            path: folder.join(name),
            placeholder: Some(contents.to_owned()),
        };
        self.protected.extend(SETTINGS.map(file));
        self.protected.extend(with_links(folder.join("hooks")));

        let mut settings = self.in_force.clone();
        settings.retain(|(key, _)| key == "core.hookspath");
        self.read_settings(&folder.join("config"), &mut settings)?;
        self.read_settings(&folder.join("config.worktree"), &mut settings)?;
        let checkout =
            last(&settings, "core.worktree").map_or(checkout.to_owned(), |it| folder.join(it));
        // A submodule's `.git` is a file that names its repository.
        self.protected.extend(
            Some(checkout.join(".git")).filter(|it| it.is_file()).map(Protected::as_folder),
        );
        for (_, hooks) in
            settings.iter().filter(|(key, value)| key == "core.hookspath" && !value.is_empty())
        {
            // Husky's hooks are in `.husky/_`, and run the scripts beside that.
            let hooks = hooks.trim_end_matches('/').trim_end_matches("/_");
            self.protected.extend(with_links(self.path(&checkout, hooks)));
        }
        Ok(())
    }

    /// Adds the settings of `file` to `all`, and protects each file that it includes under any condition.
    fn read_settings(
        &mut self,
        file: &Path,
        all: &mut Vec<(String, String)>,
    ) -> Result<(), SetupError> {
        let has_text = file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        if !has_text || !self.visit(&real(file))? {
            return Ok(());
        }
        for (key, value) in self.settings(FILE, file) {
            if key.starts_with("include") {
                let path = self.path(file.parent().unwrap_or(file), &value);
                self.read_settings(&path, all)?;
                self.protected.push(Protected { path, placeholder: Some(String::new()) });
            } else {
                all.push((key, value));
            }
        }
        Ok(())
    }

    /// What git lists when `variable` is set to `place`. Reading settings runs nothing.
    fn settings(&self, variable: &str, place: &Path) -> Vec<(String, String)> {
        let output = self.program.as_ref().and_then(|git| {
            let mut command = Command::new(git);
            command.args(["config", "--null", "--get-regexp", KEYS]).env(variable, place);
            command.current_dir("/").stdin(Stdio::null()).output().ok()
        });
        let bytes = output.map(|it| it.stdout).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('\n'));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Whether `path` is yet to be looked at.
    fn visit(&mut self, path: &Path) -> Result<bool, SetupError> {
        if self.visited.len() >= MAX_VISITS {
            return Err(SetupError::new(format!(
                "git's folder has over {MAX_VISITS} folders to protect, such as {}; remove those that git has not made",
                path.display()
            )));
        }
        Ok(self.visited.insert(path.to_owned()))
    }

    fn path(&self, from: &Path, written: &str) -> PathBuf {
        written.strip_prefix("~/").map_or_else(|| from.join(written), |rest| self.home.join(rest))
    }
}

/// The variables that have `git config` read one file without its includes, and all that is in force in a repository.
const FILE: &str = "GIT_CONFIG";
const REPOSITORY: &str = "GIT_DIR";

/// `text` as a value or a section's name in git's settings.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

pub(super) fn is_repository(folder: &Path) -> bool {
    ["config", "commondir"].iter().any(|name| folder.join(name).is_file())
}

/// Whether git, finding no `.git` that it can use, would take `folder` itself for a repository.
pub(super) fn is_bare(folder: &Path) -> bool {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    ["HEAD", "objects", "refs"].into_iter().all(has)
}

/// The folder with the history of `checkout`, which a linked worktree shares with others.
fn repository_of(checkout: &Path) -> Option<PathBuf> {
    let own = checkout.join(".git");
    let own = named_in(&own, "gitdir: ").unwrap_or_else(|| real(&own));
    Some(named_in(&own.join("commondir"), "").unwrap_or(own)).filter(|it| is_repository(it))
}

/// The repository of which `checkout` is a linked worktree, provided that the repository says so too.
pub(super) fn shared_repository(checkout: &Path) -> Option<PathBuf> {
    let link = checkout.join(".git");
    let own = named_in(&link, "gitdir: ")?;
    let shared =
        repository_of(checkout).filter(|it| own.parent() == Some(&it.join("worktrees")))?;
    (named_in(&own.join("gitdir"), "")? == link).then_some(shared)
}

/// The path that `file` holds after `prefix`.
fn named_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = String::from_utf8(file.is_file().then(|| read_file(file, MAX_BYTES))?.ok()?).ok()?;
    Some(real(&file.parent()?.join(text.strip_prefix(prefix)?.trim_end())))
}

fn last<'s>(settings: &'s [(String, String)], key: &str) -> Option<&'s str> {
    settings.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}
