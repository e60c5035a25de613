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

/// The most commits that the server is told the gate has.
const MAX_KNOWN: usize = 50_000;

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
    /// The commits that the ref gains or, for a new ref, that the default branch lacks. None for a deletion, or if they could not be had.
    added: Option<Commits>,
    /// The commits that a forced update drops, if they could be had.
    dropped: Option<Commits>,
    /// How the files change, if that could be had. For a new ref, that is since it left the default branch.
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

/// How a ref's new history differs from the one that it is compared with.
struct Comparison {
    /// The commits that only the new history has, the nearest to its tip first.
    added: Vec<ObjectId>,
    /// The commits that only the other has, if they were asked for and could be had.
    dropped: Option<Vec<ObjectId>>,
    /// The last commit that both have.
    fork: Option<ObjectId>,
}

pub(super) async fn review<'a>(
    remote: &Remote<'_>,
    push: &'a Push,
    pack: Option<Pack>,
) -> Review<'a> {
    let mut objects = Objects::new(push.hash(), Instant::now() + PATIENCE);
    let shown = push.updates.iter().take(MAX_UPDATES);
    // Before anything is fetched, a history has only what the pack brings.
    let pushed: Vec<_> = heavy_if(true, || {
        if let Some(pack) = pack {
            objects.add(pack, |_| true);
        }
        let own = |update: &Update| {
            let tip = Some(update.new.0).filter(|id| !id.is_null()).map(|id| objects.peel(id))?;
            Some((tip, objects.history(tip, update.old.0)?))
        };
        shown.clone().map(own).collect()
    })
    .await;
    let has_new_ref = shown.clone().any(|update| update.kind == Kind::Create);
    let default_branch = if has_new_ref { remote.default_branch(&objects).await } else { None };

    let (mut reviewer, mut updates) = (Reviewer { remote, objects, room: MAX_DIFFS }, Vec::new());
    for (update, pushed) in shown.zip(pushed) {
        let mut reviewed = Reviewed { update, added: None, dropped: None, changes: None };
        let old = Some(update.old.0).filter(|id| !id.is_null());
        if let Some((tip, pushed)) = pushed
            && let Some(Comparison { added, dropped, fork }) =
                reviewer.compare(update, tip, &pushed, old.or(default_branch)).await
        {
            reviewed.added = Some(reviewer.list(&added));
            reviewed.dropped =
                dropped.filter(|_| update.kind == Kind::Force).map(|it| reviewer.list(&it));
            reviewed.changes = reviewer.changes(old.or(fork), tip, &pushed).await;
        }
        updates.push(reviewed);
    }
    Review { more_updates: push.updates.len() - updates.len(), updates }
}

impl Reviewer<'_> {
    /// Compares the history of `tip` with that of `other`.
    ///
    /// The pack alone does not tell. It lacks what the server has on any other branch, and from a clone that is out of date it
    /// repeats what the server has.
    async fn compare(
        &mut self,
        update: &Update,
        tip: ObjectId,
        pushed: &History,
        other: Option<ObjectId>,
    ) -> Option<Comparison> {
        let mut added = pushed.commits.clone();
        if !pushed.missing.is_empty() {
            // This fails for a commit that is in the pack and that the gate could not read there.
            let known = other.map_or_else(|| pushed.missing.clone(), |other| vec![other]);
            added.extend(self.between(&pushed.missing, &known).await?);
        }
        let Some(other) = other.filter(|_| update.kind != Kind::Update || update.unverified) else {
            let fork = heavy_if(true, || self.fork(tip, &added, &[])).await;
            return Some(Comparison { added, dropped: None, fork });
        };
        let ours: Vec<_> =
            pushed.missing.iter().chain(&pushed.commits).copied().take(MAX_KNOWN).collect();
        let dropped = self.between(&[other], &ours).await;
        heavy_if(true, || {
            // What lies just behind the other history's own commits is in both.
            let shared = match &dropped {
                Some(dropped) if !dropped.is_empty() => self.objects.parents_outside(dropped),
                _ => vec![other],
            };
            let behind = self.objects.ancestors(&shared)?;
            added.retain(|id| !behind.contains(id));
            Some(Comparison { fork: self.fork(tip, &added, &shared), added, dropped })
        })
        .await
    }

    /// The commit at which the `added` ones begin, and rather one of the `shared`. None if they begin with a root.
    fn fork(&mut self, tip: ObjectId, added: &[ObjectId], shared: &[ObjectId]) -> Option<ObjectId> {
        let starts = if added.is_empty() { vec![tip] } else { self.objects.parents_outside(added) };
        shared.iter().find(|id| starts.contains(id)).or(starts.first()).copied()
    }

    /// The server's commits that lead to `tips` and not to `known`.
    async fn between(&mut self, tips: &[ObjectId], known: &[ObjectId]) -> Option<Vec<ObjectId>> {
        self.remote.fetch(Wanted::History { tips, known }, &mut self.objects).await.ok()
    }

    /// How the files of `tip` differ from those of `base`.
    async fn changes(
        &mut self,
        base: Option<ObjectId>,
        tip: ObjectId,
        pushed: &History,
    ) -> Option<Changes> {
        let Self { remote, objects, room } = self;
        if base == Some(tip) {
            return Some(Changes::default());
        }
        let others = pushed.missing.iter().copied().filter(|id| Some(*id) != base);
        let unpushed = base.filter(|base| !pushed.commits.contains(base));
        let bases: Vec<_> = unpushed.into_iter().chain(others).take(MAX_BASES).collect();
        if !bases.is_empty() {
            remote.fetch(Wanted::Trees(&bases), objects).await.ok()?;
        }
        let old = match base {
            Some(base) => Some(objects.tree_of(base)?),
            None => None,
        };
        let new = objects.tree_of(tip)?;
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
