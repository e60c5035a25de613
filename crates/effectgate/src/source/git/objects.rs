//! The objects of some packs, by their ids. The gate computes each id, so no client can pass one object off as another.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Instant;

use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, TagRefIter, compute_hash};
use gix_pack::cache::lru::MemoryCappedHashmap;
use gix_pack::data::decode::entry::ResolvedBase;
use gix_zlib::Inflate;

use super::pack::{Entry, Pack};

/// A larger object is left out. The gate reads only commits, trees and the files that it shows.
const MAX_BYTES: u64 = 8 << 20;

/// The most memory for applying one chain of deltas, and for keeping the bases of the next.
const MAX_WORKING_BYTES: usize = 64 << 20;
const CACHE_BYTES: usize = 32 << 20;

/// The most commits and parents that are walked for one push, whose refs may all lead through the same ones.
const MAX_STEPS: usize = 2_000_000;

/// After this many tries at deltas whose bases are not known yet, the rest of a pack is left out. Git puts each base first.
const MAX_MISSES: usize = 10_000;

/// The most tags that lead to a commit, one through another.
const MAX_TAGS: usize = 8;

/// Each method blocks, and gives what it has once the deadline has passed.
pub(super) struct Objects {
    pub(super) hash: gix_hash::Kind,
    pub(super) deadline: Instant,
    /// How many more commits and parents may be walked.
    steps_left: usize,
    packs: Vec<Pack>,
    /// Each object's pack, and its offset there.
    places: HashMap<ObjectId, (usize, u64)>,
    inflate: Inflate,
    cache: MemoryCappedHashmap,
}

/// What is known of the history of a commit.
#[derive(Default)]
pub(super) struct History {
    /// The commits that are here, the nearest first.
    pub(super) commits: Vec<ObjectId>,
    /// The commits at which it goes on, and that are not here.
    pub(super) missing: Vec<ObjectId>,
    /// It leads to the commit at which it was to stop.
    pub(super) is_joined: bool,
}

impl Objects {
    pub(super) fn new(hash: gix_hash::Kind, deadline: Instant) -> Self {
        let (packs, places, inflate) = Default::default();
        Self {
            hash,
            deadline,
            steps_left: MAX_STEPS,
            packs,
            places,
            inflate,
            cache: MemoryCappedHashmap::new(CACHE_BYTES),
        }
    }

    /// Adds those objects of `pack` that are of a `wanted` kind. A delta whose base is in no pack is left out.
    ///
    /// It gives the commits among them, in the pack's order.
    pub(super) fn add(&mut self, mut pack: Pack, wanted: fn(Kind) -> bool) -> Vec<ObjectId> {
        let (number, mut left) = (self.packs.len(), std::mem::take(&mut pack.entries));
        left.retain(|it| it.size <= MAX_BYTES && it.kind.is_none_or(wanted));
        (pack.file.id, pack.file.alloc_limit_bytes) = (number as u32, Some(MAX_WORKING_BYTES));
        self.packs.push(pack);
        // A base that is named by its id may come after its delta.
        let (mut before, mut misses, mut commits) = (usize::MAX, 0, Vec::new());
        while left.len() < before {
            before = left.len();
            left.retain(|entry| {
                let is_tried = misses < MAX_MISSES && !self.is_late();
                let indexed = is_tried.then(|| self.index(number, entry)).flatten();
                misses += usize::from(indexed.is_none());
                commits.extend(indexed.filter(|(kind, _)| kind.is_commit()).map(|(_, id)| id));
                indexed.is_none()
            });
        }
        commits
    }

    pub(super) fn has(&self, id: &ObjectId) -> bool {
        self.places.contains_key(id)
    }

    pub(super) fn is_late(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// The contents of the object `id`, if it is here and is of this `kind`.
    pub(super) fn get(&mut self, id: &ObjectId, kind: Kind) -> Option<Vec<u8>> {
        let (pack, offset) = *self.places.get(id)?;
        self.decode(pack, offset).filter(|(found, _)| *found == kind).map(|(_, contents)| contents)
    }

    /// The parents of the commit `id`, if it is here.
    pub(super) fn parents(&mut self, id: &ObjectId) -> Option<Vec<ObjectId>> {
        let commit = self.get(id, Kind::Commit)?;
        Some(CommitRefIter::from_bytes(&commit, self.hash).parent_ids().collect())
    }

    /// The parents of `commits` that are not among them, in order.
    pub(super) fn parents_outside(&mut self, commits: &[ObjectId]) -> Vec<ObjectId> {
        let mut seen: HashSet<_> = commits.iter().copied().collect();
        let parents = commits.iter().filter_map(|id| self.parents(id)).flatten();
        parents.filter(|id| seen.insert(*id)).collect()
    }

    /// `tips`, and the commits behind them as far as those are here.
    pub(super) fn ancestors(&mut self, tips: &[ObjectId]) -> Option<HashSet<ObjectId>> {
        let History { commits, missing, .. } = self.walk(tips, None)?;
        Some(commits.into_iter().chain(missing).collect())
    }

    /// The tree of the commit that `id` is or is a tag of, if that is here.
    pub(super) fn tree_of(&mut self, id: ObjectId) -> Option<ObjectId> {
        let commit = self.peel(id);
        CommitRefIter::from_bytes(&self.get(&commit, Kind::Commit)?, self.hash).tree_id().ok()
    }

    /// What `id` points to if it is a tag, and else `id`.
    pub(super) fn peel(&mut self, id: ObjectId) -> ObjectId {
        let mut target = |id: &ObjectId| {
            TagRefIter::from_bytes(&self.get(id, Kind::Tag)?, self.hash).target_id().ok()
        };
        std::iter::successors(Some(id), |id| target(id)).take(MAX_TAGS).last().unwrap_or(id)
    }

    /// The history of `tip`, without `stop` and what lies behind that alone. None if it is too costly.
    pub(super) fn history(&mut self, tip: ObjectId, stop: ObjectId) -> Option<History> {
        self.walk(&[tip], Some(stop).filter(|id| !id.is_null()))
    }

    fn walk(&mut self, tips: &[ObjectId], stop: Option<ObjectId>) -> Option<History> {
        let (mut seen, mut next): (HashSet<_>, VecDeque<_>) =
            tips.iter().map(|id| (*id, *id)).unzip();
        let mut history = History::default();
        while let Some(id) = next.pop_front() {
            if self.is_late() || self.steps_left == 0 {
                return None;
            }
            match self.parents(&id) {
                _ if Some(id) == stop => history.is_joined = true,
                Some(parents) => {
                    self.steps_left = self.steps_left.saturating_sub(parents.len() + 1);
                    history.commits.push(id);
                    next.extend(parents.into_iter().filter(|parent| seen.insert(*parent)));
                }
                None => history.missing.push(id),
            }
        }
        Some(history)
    }

    fn index(&mut self, pack: usize, entry: &Entry) -> Option<(Kind, ObjectId)> {
        let (kind, contents) = self.decode(pack, entry.offset)?;
        let id = compute_hash(self.hash, kind, &contents).ok()?;
        self.places.insert(id, (pack, entry.offset));
        Some((kind, id))
    }

    fn decode(&mut self, pack: usize, offset: u64) -> Option<(Kind, Vec<u8>)> {
        let (file, places, mut contents) = (&self.packs[pack].file, &self.places, Vec::new());
        let base = |id: &gix_hash::oid, _: &mut Vec<u8>| {
            let here = places.get(id).filter(|(holder, _)| *holder == pack);
            here.map(|(_, offset)| file.entry(*offset).map(ResolvedBase::InPack)).transpose()
        };
        let decoded = file.decode_entry(
            file.entry(offset).ok()?,
            &mut contents,
            &mut self.inflate,
            &base,
            &mut self.cache,
        );
        Some((decoded.ok()?.kind, contents))
    }
}
