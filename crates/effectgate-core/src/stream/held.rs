//! The events that are held back, and the parts that are to be cut out of them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use serde_json::Value;

use super::StreamEvent;
use super::strand::piece_of;
use crate::secret::REDACTED;

/// A part of one piece of one event.
#[derive(Clone)]
pub(super) struct Part {
    /// The number of the event, counting all of them.
    pub(super) event: u64,
    /// The number of the piece in the event.
    pub(super) piece: usize,
    pub(super) range: Range<usize>,
}

/// The ranges to cut out of each piece, and for each whether a mark is left in its place.
type Cuts = BTreeMap<usize, Vec<(Range<usize>, bool)>>;

#[derive(Default)]
pub(super) struct Held {
    /// Events stay as they came until they go, so that every strand's ranges in them stay true.
    events: VecDeque<(StreamEvent, usize)>,
    cuts: HashMap<u64, Cuts>,
    /// The number of the first.
    first: u64,
    bytes: usize,
}

impl Held {
    /// The number that the next event gets.
    pub(super) fn next(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, event: StreamEvent, bytes: usize) {
        self.bytes += bytes;
        self.events.push_back((event, bytes));
    }

    /// Cuts those of `parts` that have not gone yet, and leaves a mark in place of the last.
    pub(super) fn cut(&mut self, parts: &[Part]) {
        let still_here = parts.iter().rev().take_while(|part| part.event >= self.first);
        for (from_end, Part { event, piece, range }) in still_here.enumerate() {
            let cuts = self.cuts.entry(*event).or_default().entry(*piece).or_default();
            cuts.push((range.clone(), from_end == 0));
        }
    }

    /// Adds to `ready` the events before the one with this number.
    pub(super) fn release(&mut self, before: u64, ready: &mut Vec<StreamEvent>) {
        while self.first < before
            && let Some((mut event, bytes)) = self.events.pop_front()
        {
            if let Some(mut cuts) = self.cuts.remove(&self.first) {
                apply("", &mut event.data, &mut cuts, &mut 0);
            }
            (self.first, self.bytes) = (self.first + 1, self.bytes - bytes);
            ready.push(event);
        }
    }
}

/// Makes the cuts in `value`, before which `count` pieces have come. If it is itself a piece that is
/// cut, this gives its bytes before and after.
fn apply(
    name: &str,
    value: &mut Value,
    cuts: &mut Cuts,
    count: &mut usize,
) -> Option<(Vec<u8>, Vec<u8>)> {
    if let Some(piece) = piece_of(name, value) {
        *count += 1;
        let clean = without(&piece, cuts.remove(&(*count - 1))?);
        let piece = piece.into_owned();
        replace(value, &clean);
        return Some((piece, clean));
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| drop(apply("", it, cuts, count))),
        Value::Object(members) => {
            let changed = members.iter_mut().filter_map(|(name, it)| apply(name, it, cuts, count));
            let changed: HashMap<_, _> = changed.collect();
            if !changed.is_empty() {
                replace_copies("", value, &changed);
            }
        }
        _ => {}
    }
    None
}

/// A token is repeated beside itself, among the alternatives that the model had.
fn replace_copies(name: &str, value: &mut Value, changed: &HashMap<Vec<u8>, Vec<u8>>) {
    match (piece_of(name, value).and_then(|piece| changed.get(&*piece)), value) {
        (Some(clean), value) => replace(value, clean),
        (_, Value::Array(items)) => items.iter_mut().for_each(|it| replace_copies("", it, changed)),
        (_, Value::Object(members)) => {
            members.iter_mut().for_each(|(name, it)| replace_copies(name, it, changed));
        }
        _ => {}
    }
}

fn replace(piece: &mut Value, bytes: &[u8]) {
    *piece = if piece.is_string() { String::from_utf8_lossy(bytes).into() } else { bytes.into() };
}

fn without(piece: &[u8], mut cuts: Vec<(Range<usize>, bool)>) -> Vec<u8> {
    cuts.sort_unstable_by_key(|(range, _)| range.start);
    let (mut clean, mut copied, mut is_marked) = (Vec::new(), 0, false);
    for (range, leaves_mark) in cuts {
        if range.start > copied {
            clean.extend_from_slice(&piece[copied..range.start]);
            is_marked = false;
        }
        if leaves_mark && !is_marked {
            clean.extend_from_slice(REDACTED.as_bytes());
            is_marked = true;
        }
        copied = copied.max(range.end);
    }
    clean.extend_from_slice(&piece[copied..]);
    clean
}
