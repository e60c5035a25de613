//! What a confined command cannot change, though it lies in a writable folder: all that the gate loads or runs, and
//! all that other programs would run later.

use std::collections::BTreeSet;

use std::path::{Path, PathBuf};

use effectgate_sandbox::exec::{Access, Layout, Protected};

use super::Exec;
use super::git::{Git, is_bare, is_repository};
use super::remotes;
use super::view::entries;
use crate::config::{Input, SetupError, Trail, real};

impl Exec {
    /// If the command has made the folder itself into a repository, whose settings git would obey, this undoes that.
    /// It gives the file that it has moved aside.
    pub fn undo_bare_repository(&self) -> Option<PathBuf> {
        let (head, aside) =
            (self.folder.join("HEAD"), self.folder.join(format!("HEAD.{}", std::process::id())));
        is_bare(&self.folder).then(|| std::fs::rename(head, &aside))?.ok().map(|()| aside)
    }

    pub(super) fn protect(&self, layout: &mut Layout) -> Result<(), SetupError> {
        if is_bare(&self.folder) {
            return Err(SetupError::new(
                "the current folder is itself a git repository, whose settings cannot be protected; run `effectgate exec` in a checkout, or remove the file `HEAD`",
            ));
        }
        let (mut all, mut git) = (self.gates_inputs(layout)?, Git::find(layout, &self.home));
        let roots = layout.shown.iter().filter(|(_, access)| **access == Access::Write);
        for root in roots.map(|(root, _)| root).filter(|root| root.is_dir()) {
            if *root != self.folder && is_repository(root) && !root.join(".git").exists() {
                git.protect_within(root, &self.folder)?;
            } else if *root == self.folder || root.join(".git").exists() {
                // Any other is a cache or the like, where nobody starts git or a client.
                git.protect(root)?;
                for (name, placeholder) in &self.presets.protected {
                    all.push(Protected { path: root.join(name), placeholder: placeholder.clone() });
                    all.extend(with_links(root.join(name)));
                }
            }
        }
        for client in self.presets.clients.values() {
            let files = client.settings.keys().map(|path| client.outside(&self.home, path));
            all.extend(files.map(Protected::as_folder));
        }
        all.append(&mut git.protected);
        // Each link on the way could be replaced as well.
        for Protected { path, placeholder } in all {
            let Trail { end, links } = Trail::of(&path);
            layout.protected.extend(links.into_iter().map(Protected::as_folder));
            layout.protected.push(Protected { path: end, placeholder });
        }

        let ignored = [git.ignored(), irremovable(layout).into_bytes()].concat();
        layout.home_files.insert(".config/git/ignore".into(), ignored);
        let servers = self.config.file.sources.values().filter_map(|source| source.git.as_ref());
        let rewriting: String =
            servers.map(|server| remotes::rewriting(&server.value.0, git.remotes())).collect();
        layout.home_files.insert(".gitconfig".into(), (git.identity() + &rewriting).into_bytes());
        Ok(())
    }

    fn gates_inputs(&self, layout: &Layout) -> Result<Vec<Protected>, SetupError> {
        let mut all = Vec::new();
        for input @ Input { path, role, .. } in &self.config.inputs()? {
            for place in input.with_imports() {
                if layout.shown.get(&real(&place)) == Some(&Access::Write) {
                    let (path, place) = (real(path), real(&place));
                    return Err(SetupError::new(format!(
                        "the command could change what the gate runs: the gate loads code from {}, for {}, which is {role}. \
                         Move that code into a folder of its own, or give its command a `cwd` outside the project",
                        place.display(),
                        path.display()
                    )));
                }
                all.push(Protected::as_folder(place));
            }
        }
        Ok(all)
    }
}

/// Lines for git's list of names to ignore. `git stash -u` would otherwise stop halfway, at what it cannot remove.
fn irremovable(layout: &Layout) -> String {
    let mut all = BTreeSet::new();
    for path in layout.protected.iter().map(|it| &it.path).chain(&layout.hidden) {
        let Ok(within) = path.strip_prefix(&layout.folder) else { continue };
        let gets_placeholder = |it: &&Path| entries(&layout.folder.join(it)).next().is_none();
        all.extend(within.ancestors().filter(gets_placeholder).chain([within]));
    }
    all.into_iter().map(|path| format!("\n/{}", path.display())).collect()
}

/// Protects `folder`, and whatever the links in its first two levels lead to. A hook or a file of settings is
/// often a link to one of the project's.
pub(super) fn with_links(folder: PathBuf) -> Vec<Protected> {
    let below = |folder: &Path| entries(folder).map(|it| it.path()).collect::<Vec<_>>();
    let first = below(&folder);
    let second: Vec<_> =
        first.iter().filter(|it| !it.is_symlink()).flat_map(|it| below(it)).collect();
    let links = first.into_iter().chain(second).filter(|it| it.is_symlink());
    links.chain([folder]).map(Protected::as_folder).collect()
}
