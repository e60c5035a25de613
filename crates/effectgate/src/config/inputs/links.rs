//! Where a path leads, whether or not anything is there yet.

use std::path::{Component, Path, PathBuf};

/// As many links as Linux follows for one path.
const MAX_LINKS: usize = 40;

/// A path, followed name by name.
#[derive(Default)]
pub(crate) struct Trail {
    /// Where the path ends, without links or `..`.
    pub(crate) end: PathBuf,
    /// Where each link on the way lies.
    pub(crate) links: Vec<PathBuf>,
}

impl Trail {
    /// Follows an absolute path. Unlike `canonicalize`, it also follows a link whose target is missing.
    pub(crate) fn of(path: &Path) -> Self {
        let mut trail = Self::default();
        trail.follow(path);
        trail
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                name => self.end.push(name),
            }
            if let Some(target) = self.end.read_link().ok().filter(|_| self.links.len() < MAX_LINKS)
            {
                self.links.push(self.end.clone());
                self.end.pop();
                self.follow(&target);
            }
        }
    }
}

/// An absolute `path` without links, as far as it exists.
pub(crate) fn real(path: &Path) -> PathBuf {
    Trail::of(path).end
}
