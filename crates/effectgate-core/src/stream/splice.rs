//! Removing a secret that is split across events, as a model's output would split it.
//!
//! Clients join the pieces of a [substream](super::substream). So do we, as far as they could be the beginning
//! of a secret, and hold their events back until the next piece tells.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::StreamEvent;
use super::cuts::{Cuts, PieceSpan};
use super::held::Held;
use super::substream::{self, Kind, Piece, Substream, Visitor};
use super::tails::{Tail, Tails};
use crate::secret::Scrubber;
use crate::shape::size;

/// Nearly any text ends in a byte or two of some secret, so fewer than this delay no event. The rest of
/// the secret is removed all the same.
const TELLING: usize = 4;

/// The least and the most that the limit on held events can be, in bytes.
const MIN_HELD_BYTES: usize = 32 << 10;
const MAX_HELD_BYTES: usize = 8 << 20;

/// What a held event counts for besides its text.
const EVENT_BYTES: usize = 128;

/// How many of the substreams that hold events back are checked when the stream says that something has ended.
const MAX_ENDED: usize = 512;

/// There are more substreams than can be followed.
#[derive(Debug)]
pub(crate) struct TooManySubstreams;

pub(crate) struct Splicer {
    held: Held,
    /// Beyond this many bytes, the oldest beginning that is held back is redacted and let go.
    max_held: usize,
    tails: Tails,
    /// The substreams that hold events back, each after the number of the first of those.
    holding: BTreeSet<(u64, u64)>,
    /// The tails of the substreams that hold events back, by the substreams' keys.
    holds: HashMap<u64, (Kind, Arc<Tail>)>,
}

/// One event on its way through the splicer.
struct EventScan<'a> {
    splicer: &'a mut Splicer,
    scrubber: &'a Scrubber,
    /// The number of the event.
    event: u64,
    pieces: usize,
}

impl Default for Splicer {
    fn default() -> Self {
        Self::holding(MAX_HELD_BYTES)
    }
}

impl Splicer {
    /// A splicer that holds back events of about this many bytes.
    pub(crate) fn holding(bytes: usize) -> Self {
        Self {
            held: Held::default(),
            max_held: bytes.clamp(MIN_HELD_BYTES, MAX_HELD_BYTES),
            tails: Tails::default(),
            holding: BTreeSet::new(),
            holds: HashMap::new(),
        }
    }

    /// Takes an event that has no whole secret in a string, and gives those that may go. After an
    /// error, the event is lost and only [`Self::flush`] may follow.
    pub(crate) fn push(
        &mut self,
        event: StreamEvent,
        scrubber: &Scrubber,
    ) -> Result<Vec<StreamEvent>, TooManySubstreams> {
        self.step(self.held.next(), event.event.as_deref(), &event.data, scrubber)?;
        let bytes = if self.holding.is_empty() { 0 } else { EVENT_BYTES + size(&event) };
        self.held.push(event, bytes);
        let mut ready = Vec::new();
        loop {
            let needed = self.holding.first().map_or(u64::MAX, |(event, _)| *event);
            self.held.release(needed, &mut ready);
            if self.held.bytes() <= self.max_held || !self.redact_oldest() {
                return Ok(ready);
            }
        }
    }

    /// The events that are held back. Unless the stream `is_complete`, it may be in the middle of a secret.
    pub(crate) fn flush(&mut self, is_complete: bool) -> Vec<StreamEvent> {
        while !is_complete && self.redact_oldest() {}
        let mut ready = Vec::new();
        self.held.release(u64::MAX, &mut ready);
        ready
    }

    /// Passes `data` at once, as a stream's next event. What it would hold back is redacted.
    pub(crate) fn pass(
        &mut self,
        data: Value,
        scrubber: &Scrubber,
    ) -> Result<Value, TooManySubstreams> {
        let mut ready = self.push(StreamEvent { event: None, id: None, data }, scrubber)?;
        ready.extend(self.flush(false));
        Ok(ready.pop().map(|event| event.data).unwrap_or_default())
    }

    /// What to cut out of the events with this `data`, which are a whole stream. It keeps none of them.
    pub(super) fn cuts(
        tails: Tails,
        data: impl Iterator<Item: Borrow<Value>>,
        scrubber: &Scrubber,
    ) -> Result<Cuts, TooManySubstreams> {
        let mut splicer = Self { tails, ..Self::default() };
        for (event, data) in (0..).zip(data) {
            splicer.step(event, None, data.borrow(), scrubber)?;
            // No event has gone yet, so none needs holding back.
            while splicer.let_go_oldest().is_some() {}
        }
        Ok(splicer.held.cuts)
    }

    fn step(
        &mut self,
        event: u64,
        event_type: Option<&str>,
        data: &Value,
        scrubber: &Scrubber,
    ) -> Result<(), TooManySubstreams> {
        substream::walk(
            event_type,
            data,
            &mut EventScan { splicer: self, scrubber, event, pieces: 0 },
        );
        if self.tails.is_lost() { Err(TooManySubstreams) } else { Ok(()) }
    }

    /// Says whether anything was held back. The substream is still followed.
    fn redact_oldest(&mut self) -> bool {
        self.let_go_oldest().inspect(|tail| self.held.cut(&tail.parts)).is_some()
    }

    fn let_go_oldest(&mut self) -> Option<Arc<Tail>> {
        let (_, key) = *self.holding.first()?;
        self.let_go(key)
    }

    fn let_go(&mut self, key: u64) -> Option<Arc<Tail>> {
        let (_, tail) = self.holds.remove(&key)?;
        self.holding.remove(&(tail.first_event(), key));
        Some(tail)
    }

    fn take(&mut self, substream: Substream) -> Option<Arc<Tail>> {
        // A substream may hold events back though it has been forgotten.
        if !self.holds.is_empty() {
            self.let_go(substream.key);
        }
        self.tails.take(substream)
    }

    fn put(&mut self, substream: Substream, tail: &Arc<Tail>, may_hold: bool) {
        if may_hold && tail.is_telling {
            self.holding.insert((tail.first_event(), substream.key));
            self.holds.insert(substream.key, (substream.kind, Arc::clone(tail)));
        }
        self.tails.put(substream, tail);
    }
}

impl Visitor for EventScan<'_> {
    fn piece(&mut self, piece: &Piece<'_>) {
        let part = PieceSpan { event: self.event, piece: self.pieces, range: 0..piece.bytes.len() };
        self.pieces += 1;
        if piece.bytes.is_empty() || self.splicer.tails.is_lost() {
            return;
        }
        if !piece.is_text {
            for range in self.scrubber.find(piece.bytes) {
                self.splicer.held.cut(&[PieceSpan { range, ..part.clone() }]);
            }
        }
        let alone = self.tail(piece, piece.bytes, std::slice::from_ref(&part));
        // What has become of each tail so far. The guessed substreams come last.
        let mut followed: Vec<(Arc<Tail>, Option<Arc<Tail>>, Kind)> = Vec::new();
        for substream in piece.substreams() {
            let (mut next, mut is_only_guessed) = (None, false);
            if let Some(tail) = self.splicer.take(substream) {
                let known = followed.iter().position(|(it, ..)| Arc::ptr_eq(it, &tail));
                let at = known.unwrap_or_else(|| {
                    let next = self.follow(&tail, piece, &part);
                    followed.push((tail, next, substream.kind));
                    followed.len() - 1
                });
                next.clone_from(&followed[at].1);
                is_only_guessed = next.is_some() && followed[at].2 == Kind::Guessed;
            }
            // A wrong guess would never get its next piece, and so would stall the stream. So a guess
            // holds nothing back until it has joined two pieces that no other substream has.
            let may_hold = substream.kind != Kind::Guessed || is_only_guessed;
            if let Some(tail) = next.as_ref().or(alone.as_ref()) {
                self.splicer.put(substream, tail, may_hold);
            }
        }
    }

    fn end(&mut self, indexes: &[u64]) {
        let has_ended = |(kind, tail): &(Kind, Arc<Tail>)| {
            *kind != Kind::Place && indexes.iter().all(|index| tail.indexes.contains(index))
        };
        // One event may end very many substreams, and must not have each look at all the others.
        let oldest = self.splicer.holding.iter().take(MAX_ENDED).map(|(_, key)| *key);
        let ended = oldest.filter(|key| self.splicer.holds.get(key).is_some_and(has_ended));
        for key in ended.collect::<Vec<_>>() {
            self.splicer.let_go(key);
        }
    }
}

impl EventScan<'_> {
    /// Cuts out the secrets that `piece` completes. It gives the new tail, if that has any of the old.
    fn follow(&mut self, tail: &Tail, piece: &Piece<'_>, part: &PieceSpan) -> Option<Arc<Tail>> {
        let (before, joined) = (tail.bytes.len(), [&tail.bytes, piece.bytes].concat());
        let parts = [&tail.parts, std::slice::from_ref(part)].concat();
        for secret in self.scrubber.find(&joined) {
            if secret.start < before && before < secret.end {
                let range = whole_characters(piece, &joined, secret);
                self.splicer.held.cut(&within(&parts, range));
            }
        }
        self.tail(piece, &joined, &parts).filter(|next| next.parts.len() > 1)
    }

    /// The tail of `bytes`, which are made of `parts` and end in `piece`.
    fn tail(&self, piece: &Piece<'_>, bytes: &[u8], parts: &[PieceSpan]) -> Option<Arc<Tail>> {
        let beginning = self.scrubber.beginning(bytes)?;
        let range = whole_characters(piece, bytes, beginning.start..bytes.len());
        let is_telling = beginning.matched >= TELLING;
        Some(Arc::new(Tail {
            bytes: bytes[range.clone()].to_vec(),
            parts: within(parts, range),
            is_telling,
            indexes: if is_telling { piece.indexes().to_vec() } else { Vec::new() },
        }))
    }
}

/// What `range` covers of `parts`, which lie end to end.
fn within(parts: &[PieceSpan], range: Range<usize>) -> Vec<PieceSpan> {
    let mut at = 0;
    let covered = parts.iter().filter_map(|part| {
        let (from, length) = (at, part.range.len());
        at += length;
        let [start, end] =
            [range.start, range.end].map(|it| part.range.start + it.clamp(from, at) - from);
        (start < end).then_some(PieceSpan { range: start..end, ..*part })
    });
    covered.collect()
}

/// `range` of `bytes`, widened so that it cuts no character of a text in two.
fn whole_characters(piece: &Piece<'_>, bytes: &[u8], mut range: Range<usize>) -> Range<usize> {
    let is_inside = |at: usize| piece.is_text && bytes.get(at).is_some_and(|it| it >> 6 == 0b10);
    while range.start > 0 && is_inside(range.start) {
        range.start -= 1;
    }
    while is_inside(range.end) {
        range.end += 1;
    }
    range
}
