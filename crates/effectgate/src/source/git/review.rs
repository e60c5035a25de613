//! What the approver of a push is shown: for each ref, its commits and how its files change.
//!
//! A server that will not give what this needs makes it shorter. That never keeps a push from being held.

use std::time::Instant;

use effectgate_core::text::clip;
use effectgate_load::heavy_if;
use gix_hash::ObjectId;
use gix_object::CommitRef;
use jiff::Timestamp;
use serde::Serialize;

use super::ancestry::PATIENCE;
use super::diff::Changes;
use super::objects::{History, Objects};
use super::pack::Pack;
use super::remote::{Remote, Wanted};
use super::updates::{Kind, Push, Update};

/// The most refs whose changes are shown, and the most commits of each.
const MAX_UPDATES: usize = 20;
const MAX_COMMITS: usize = 100;

/// How many characters of a commit's message, and of its author, are shown.
const MAX_MESSAGE: usize = 2000;
const MAX_AUTHOR: usize = 200;

/// The most bytes that all diffs come to.
const MAX_DIFFS: usize = 512 << 10;

/// The most commits of the server's whose trees are fetched, for one ref.
const MAX_BASES: usize = 32;

#[derive(Serialize)]
pub(super) struct Review<'a> {
    updates: Vec<Reviewed<'a>>,
    /// How many further refs there are, which only the arguments show.
    more_updates: usize,
}

#[derive(Serialize)]
struct Reviewed<'a> {
    #[serde(flatten)]
    update: &'a Update,
    /// The commits that the ref gains. None for a deletion, or if they could not be had.
    added: Option<Commits>,
    /// The commits that a forced update drops, if they could be had.
    dropped: Option<Commits>,
    /// How the files change, if that could be had. For a new ref, that is since it left the server's history.
    changes: Option<Changes>,
}

#[derive(Serialize)]
struct Commits {
    count: usize,
    /// The nearest to the tip first.
    commits: Vec<Commit>,
}

#[derive(Serialize)]
struct Commit {
    id: String,
    author: String,
    date: Option<Timestamp>,
    message: String,
}

/// Reads one push's changes.
struct Reviewer<'a> {
    remote: &'a Remote<'a>,
    objects: Objects,
    /// How many more bytes the diffs may have.
    room: usize,
}

pub(super) async fn review<'a>(
    remote: &Remote<'_>,
    push: &'a Push,
    pack: Option<Pack>,
) -> Review<'a> {
    let mut objects = Objects::new(push.hash(), Instant::now() + PATIENCE);
    heavy_if(true, || pack.into_iter().for_each(|pack| drop(objects.add(pack, |_| true)))).await;
    // Before anything is fetched, a history ends where the server's own begins.
    let shown = push.updates.iter().take(MAX_UPDATES);
    let own = |update: &Update| {
        let tip = Some(update.new.0).filter(|id| !id.is_null()).map(|id| objects.peel(id))?;
        Some((tip, objects.history(tip, update.old.0)?))
    };
    let pushed: Vec<_> = heavy_if(true, || shown.clone().map(own).collect()).await;

    let (mut reviewer, mut updates) = (Reviewer { remote, objects, room: MAX_DIFFS }, Vec::new());
    for (update, pushed) in shown.zip(pushed) {
        let mut reviewed = Reviewed { update, added: None, dropped: None, changes: None };
        if let Some((tip, pushed)) = pushed {
            (reviewed.added, reviewed.dropped) = reviewer.commits(update, &pushed).await;
            if reviewed.added.is_some() {
                reviewed.changes = reviewer.changes(update, tip, &pushed).await;
            }
        }
        updates.push(reviewed);
    }
    Review { more_updates: push.updates.len() - updates.len(), updates }
}

impl Reviewer<'_> {
    /// The commits that `update` adds, and those that it drops.
    async fn commits(
        &mut self,
        update: &Update,
        pushed: &History,
    ) -> (Option<Commits>, Option<Commits>) {
        let (old, missing) = (update.old.0, &pushed.missing[..]);
        // A commit that the gate could not read from the pack is missing too, so the server is asked even for a new ref.
        let known = if old.is_null() { missing } else { &[old] };
        let theirs =
            if missing.is_empty() { Some(Vec::new()) } else { self.between(missing, known).await };
        let added = theirs.map(|theirs| self.list(&[&pushed.commits[..], &theirs].concat()));
        let dropped = match update.kind {
            Kind::Force => self.between(&[old], missing).await.map(|it| self.list(&it)),
            _ => None,
        };
        (added, dropped)
    }

    /// The server's commits that lead to `tips` and not to `known`.
    async fn between(&mut self, tips: &[ObjectId], known: &[ObjectId]) -> Option<Vec<ObjectId>> {
        self.remote.fetch(Wanted::History { tips, known }, &mut self.objects).await.ok()
    }

    async fn changes(
        &mut self,
        update: &Update,
        tip: ObjectId,
        pushed: &History,
    ) -> Option<Changes> {
        let Self { remote, objects, room } = self;
        let base = match update.old.0 {
            old if !old.is_null() => Some(old),
            _ => heavy_if(true, || first_unpushed(objects, tip, pushed)).await,
        };
        if base == Some(tip) {
            return Some(Changes::default());
        }
        let others = pushed.missing.iter().copied().filter(|id| Some(*id) != base);
        let bases: Vec<_> = base.into_iter().chain(others).take(MAX_BASES).collect();
        if !bases.is_empty() {
            remote.fetch(Wanted::Trees(&bases), objects).await.ok()?;
        }
        let mut tree_of = |id| {
            let commit = objects.peel(id);
            objects.tree_of(&commit)
        };
        let old = match base {
            Some(base) => Some(tree_of(base)?),
            None => None,
        };
        let new = tree_of(tip)?;
        let mut changes = heavy_if(true, || Changes::between(objects, old, new)).await;
        // Apart, since the server refuses a request for any new file that it does not have yet.
        for files in changes.missing(objects).iter().filter(|files| !files.is_empty()) {
            let _ = remote.fetch(Wanted::Files(files), objects).await;
        }
        heavy_if(true, || changes.add_diffs(objects, room)).await;
        Some(changes)
    }

    fn list(&mut self, ids: &[ObjectId]) -> Commits {
        let commit = |id: &ObjectId| {
            let contents = self.objects.get(id, gix_object::Kind::Commit)?;
            let commit = CommitRef::from_bytes(&contents, self.objects.hash).ok()?;
            let author = commit.author().ok();
            let name = author.map_or_else(
                || commit.author.to_string(),
                |it| format!("{} <{}>", it.name, it.email),
            );
            Some(Commit {
                id: id.to_string(),
                author: clip(&name, MAX_AUTHOR).into_owned(),
                date: author.and_then(|it| Timestamp::from_second(it.seconds()).ok()),
                message: clip(commit.message.to_string().trim_end(), MAX_MESSAGE).into_owned(),
            })
        };
        Commits {
            count: ids.len(),
            commits: ids.iter().take(MAX_COMMITS).filter_map(commit).collect(),
        }
    }
}

/// The first commit on the main line behind `tip` that the push does not bring. None if it brings them all.
fn first_unpushed(objects: &mut Objects, tip: ObjectId, pushed: &History) -> Option<ObjectId> {
    let mut line = std::iter::successors(Some(tip), |id| objects.parents(id)?.first().copied());
    line.find(|id| pushed.missing.contains(id))
}
