//! What is to be cut out of a stream's events.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde_json::Value;

use super::substream::piece_of;
use crate::secret::REDACTED;

/// A part of one piece of one event.
#[derive(Clone)]
pub(super) struct PieceSpan {
    /// The number of the event, counting all of them.
    pub(super) event: u64,
    /// The number of the piece in the event.
    pub(super) piece: usize,
    pub(super) range: Range<usize>,
}

/// What to cut out of each event, by the event's number.
#[derive(Default)]
pub(crate) struct Cuts(HashMap<u64, InEvent>);

/// The ranges to cut out of each piece, and for each whether a mark is left in its place.
type InEvent = BTreeMap<usize, Vec<(Range<usize>, bool)>>;

impl Cuts {
    /// Notes those of `parts` that are in the event `first` or later, with a mark in place of the last.
    pub(super) fn add(&mut self, parts: &[PieceSpan], first: u64) {
        let in_reach = parts.iter().rev().take_while(|part| part.event >= first);
        for (from_end, PieceSpan { event, piece, range }) in in_reach.enumerate() {
            let cuts = self.0.entry(*event).or_default().entry(*piece).or_default();
            cuts.push((range.clone(), from_end == 0));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, event: u64) -> bool {
        self.0.contains_key(&event)
    }

    /// Makes the cuts of the event with this number in its `data`.
    pub(crate) fn make(&mut self, event: u64, data: &mut Value) {
        if let Some(mut cuts) = self.0.remove(&event) {
            apply("", data, &mut cuts, &mut 0);
        }
    }
}

/// Makes the cuts in `value`, before which `count` pieces have come. If it is itself a piece that is
/// cut, this gives its bytes before and after.
fn apply(
    name: &str,
    value: &mut Value,
    cuts: &mut InEvent,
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
