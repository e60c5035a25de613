//! The mounts that protect and hide files within the folders that a command has.
//!
//! Linux lets nobody rename or remove a mount point. So a protected path is mounted on itself read-only, and each
//! folder on the way to it is mounted on itself too, which keeps it from being moved aside.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fstat, open};

use super::layout::{Access, EMPTY_FILE, EMPTY_FOLDER, HOME, Layout, Protected};
use super::placeholder::{Placeholder, Placeholders};
use super::staged;
use crate::isolation::enter::Mount;

/// What is done to a path of the host, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    Pinned,
    ReadOnly,
    Hidden,
}

/// What is at a path. It is held open, or a file that takes its place could be given the same inode.
struct Identity {
    inode: (u64, u64),
    _open: OwnedFd,
}

/// One mount, with the file of the host that it stands or falls with.
struct Watched {
    path: PathBuf,
    /// What was at `path` when it was last looked at.
    identity: Option<Identity>,
    purpose: Purpose,
}

enum Purpose {
    Cover(Cover),
    /// It is shown at this place of the home folder.
    InHome(PathBuf, Access),
}

pub(super) struct Mounts {
    /// In the order in which they are made.
    watched: Vec<Watched>,
    placeholders: Placeholders,
    replaced: BTreeSet<PathBuf>,
}

impl Mounts {
    /// Works out the mounts, and puts a placeholder wherever a protected path is missing.
    pub(super) fn plan(layout: &Layout) -> Result<Self, String> {
        let writable = layout.shown.iter().filter(|(_, access)| **access == Access::Write);
        let mut placeholders = Placeholders::within(writable.map(|(folder, _)| folder));
        let mut covers = BTreeMap::<PathBuf, Cover>::new();
        let hidden = layout.hidden.iter().map(|path| {
            let placeholder =
                if path.is_file() { Placeholder::Secret } else { Placeholder::Folder };
            (path, placeholder, Cover::Hidden)
        });
        let protected = layout.protected.iter().map(|Protected { path, placeholder }| {
            (
                path,
                placeholder.clone().map_or(Placeholder::Folder, Placeholder::File),
                Cover::ReadOnly,
            )
        });

        for (path, placeholder, cover) in hidden.chain(protected) {
            let is_in_hidden = |it: &Path| covers.get(it) == Some(&Cover::Hidden);
            let Some((root, access)) = layout.shown_by(path) else { continue };
            if path.ancestors().any(is_in_hidden) {
                continue;
            }
            let end = match access {
                Access::Write => placeholders.reach(root, path, &placeholder)?,
                Access::Read if cover == Cover::Hidden && path.exists() => path.clone(),
                Access::Read => continue,
            };
            let on_the_way = end.ancestors().skip(1).filter(|it| layout.is_writable(it));
            for folder in on_the_way.filter(|it| !layout.shown.contains_key(*it)) {
                covers.entry(folder.to_owned()).or_insert(Cover::Pinned);
            }
            let cover = if end == *path { cover } else { Cover::ReadOnly };
            covers.entry(end).and_modify(|it| *it = cover.max(*it)).or_insert(cover);
        }
        let is_under_hidden =
            |path: &Path| path.ancestors().skip(1).any(|it| covers.get(it) == Some(&Cover::Hidden));

        // The home folder's come first, since their sources may lie in a folder that is then hidden.
        let in_home = layout.home_mounts.iter().map(|(place, (source, access))| {
            (source.clone(), Purpose::InHome(place.clone(), *access))
        });
        let covered = covers.iter().filter(|(path, _)| !is_under_hidden(path));
        let covered = covered.map(|(path, cover)| (path.clone(), Purpose::Cover(*cover)));
        let watch =
            |(path, purpose): (PathBuf, _)| Watched { identity: identity_of(&path), path, purpose };
        let watched = in_home.chain(covered).map(watch).collect();
        Ok(Self { watched, placeholders, replaced: BTreeSet::new() })
    }

    pub(super) fn all(&self) -> Vec<Mount> {
        self.watched.iter().map(Watched::mount).collect()
    }

    /// The mounts that must be made again, because their files have been replaced or removed.
    pub(super) fn lapsed(&mut self) -> Result<Vec<Mount>, String> {
        let mut due = Vec::new();
        for watched in &mut self.watched {
            let is_cover = matches!(watched.purpose, Purpose::Cover(_));
            // Not at the first look, since an editor may be about to put the file back.
            if is_cover && watched.identity.is_none() {
                self.placeholders.put_back(&watched.path)?;
            }
            let before = std::mem::replace(&mut watched.identity, identity_of(&watched.path));
            let is_new = |now: &Identity| before.as_ref().is_none_or(|it| it.inode != now.inode);
            if watched.identity.as_ref().is_some_and(is_new) {
                due.push(watched.mount());
                if matches!(watched.purpose, Purpose::Cover(Cover::ReadOnly | Cover::Hidden)) {
                    self.replaced.insert(watched.path.clone());
                }
            }
        }
        Ok(due)
    }

    /// The covered paths that were replaced, also since the last look.
    pub(super) fn replaced(&mut self) -> Vec<PathBuf> {
        let _ = self.lapsed();
        self.replaced.iter().cloned().collect()
    }
}

impl Watched {
    fn mount(&self) -> Mount {
        let path = self.path.clone();
        let (source, target, is_read_only) = match &self.purpose {
            Purpose::Cover(Cover::Hidden) if path.is_dir() => (staged(EMPTY_FOLDER), path, true),
            Purpose::Cover(Cover::Hidden) => (staged(EMPTY_FILE), path, true),
            Purpose::Cover(cover) => (path.clone(), path, *cover == Cover::ReadOnly),
            Purpose::InHome(place, access) => {
                (path, staged(HOME).join(place), *access == Access::Read)
            }
        };
        Mount { source, target, is_read_only }
    }
}

fn identity_of(path: &Path) -> Option<Identity> {
    let open = open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let found = fstat(&open).ok()?;
    Some(Identity { inode: (found.st_dev, found.st_ino), _open: open })
}
