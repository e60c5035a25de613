//! The substreams that end in a possible beginning of a secret, in bounded memory.
//!
//! To forget a substream and then meet it again would let the rest of its secret pass. So the stream is
//! lost, and must end, where that could happen to a substream that is more than a guess.

use std::collections::HashMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::cuts::PieceSpan;
use super::substream::{Kind, Substream};

/// The most substreams that may end in a beginning at one time, and the size of those beginnings.
const MAX_SUBSTREAMS: usize = 250_000;
const MAX_SUBSTREAM_BYTES: usize = 32 << 20;

/// An index may count events, so that no substream gets a second piece. At the limit, all are forgotten
/// but those whose index is this near to zero or to the latest.
const NEAR: u64 = 1024;

/// Most guessed substreams never get a second piece, so only the latest are followed: between this many
/// and twice as many.
const MAX_GUESSED: usize = 4096;
const MAX_GUESSED_BYTES: usize = 8 << 20;

/// The end of a substream, which a secret begins with. Substreams that end in the same pieces share one.
pub(super) struct Tail {
    pub(super) bytes: Vec<u8>,
    /// Where `bytes` came from, oldest first.
    pub(super) parts: Vec<PieceSpan>,
    pub(super) is_telling: bool,
    /// The indexes of the last piece, if it is telling.
    pub(super) indexes: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Tails {
    known: TailTable,
    /// The newer guessed substreams, and the older.
    guessed: [TailTable; 2],
    /// The ranks of the known substreams that have been forgotten.
    forgotten: Range<u64>,
    /// The latest rank other than zero.
    latest: u64,
    /// The short keys of the indexed substreams that are worth following, in order, if those are known.
    only: Option<Vec<u32>>,
    is_lost: bool,
}

#[derive(Default)]
struct TailTable {
    /// Each substream's rank and tail, by the substream's key.
    by_key: HashMap<u64, (u64, Arc<Tail>)>,
    bytes: usize,
}

impl Tail {
    pub(super) fn first_event(&self) -> u64 {
        self.parts.first().map_or(0, |part| part.event)
    }
}

impl Tails {
    /// Tails that follow only the indexed substreams with these short keys, which are in order.
    pub(super) fn only(short_keys: Vec<u32>) -> Self {
        Self { only: Some(short_keys), ..Self::default() }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub(super) fn take(&mut self, Substream { key, kind, rank }: Substream) -> Option<Arc<Tail>> {
        self.is_lost |= self.forgotten.contains(&rank);
        match kind {
            Kind::Guessed => self.guessed.iter_mut().find_map(|table| table.take(key)),
            Kind::Place | Kind::Indexed => self.known.take(key),
        }
    }

    pub(super) fn put(&mut self, substream: Substream, tail: &Arc<Tail>) {
        let is_left_out = |only: &Vec<u32>| only.binary_search(&substream.short_key()).is_err();
        match substream.kind {
            Kind::Guessed => return self.put_guessed(substream, tail),
            Kind::Indexed if self.only.as_ref().is_some_and(is_left_out) => return,
            Kind::Indexed if substream.rank > 0 => self.latest = substream.rank,
            Kind::Indexed | Kind::Place => {}
        }
        self.known.put(substream, tail);
        if !self.is_lost && self.known.exceeds(MAX_SUBSTREAMS, MAX_SUBSTREAM_BYTES) {
            self.forget_the_counted();
        }
    }

    fn put_guessed(&mut self, substream: Substream, tail: &Arc<Tail>) {
        let [newer, _] = &mut self.guessed;
        newer.put(substream, tail);
        if newer.exceeds(MAX_GUESSED, MAX_GUESSED_BYTES) {
            self.guessed = [TailTable::default(), mem::take(newer)];
        }
    }

    fn forget_the_counted(&mut self) {
        let TailTable { by_key, bytes } = &mut self.known;
        self.forgotten = NEAR..self.latest.saturating_sub(NEAR).max(self.forgotten.end);
        by_key.retain(|_, (rank, _)| !self.forgotten.contains(rank));
        *bytes = by_key.values().map(|(_, tail)| tail.bytes.len()).sum();
        // With less room than this, the next few pieces would have us look through them all again.
        self.is_lost = self.known.exceeds(MAX_SUBSTREAMS / 2, MAX_SUBSTREAM_BYTES / 2);
    }
}

impl TailTable {
    fn take(&mut self, key: u64) -> Option<Arc<Tail>> {
        let (_, tail) = self.by_key.remove(&key)?;
        self.bytes -= tail.bytes.len();
        Some(tail)
    }

    fn put(&mut self, Substream { key, rank, .. }: Substream, tail: &Arc<Tail>) {
        self.bytes += tail.bytes.len();
        self.by_key.insert(key, (rank, Arc::clone(tail)));
    }

    fn exceeds(&self, substreams: usize, bytes: usize) -> bool {
        self.by_key.len() > substreams || self.bytes > bytes
    }
}
