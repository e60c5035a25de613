//! Removing a secret that is split across events, as a model's output would split it.
//!
//! Clients join the strings that stand at one place in successive events. So do we, as far as they could
//! be the beginning of a secret, and hold their events back until the next piece tells.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::StreamEvent;
use crate::json::{Path, each_string};
use crate::secret::{REDACTED, Scrubber};
use crate::shape::size;

/// Nearly any text ends in a byte or two of some secret, so fewer than this delay no event. The rest of
/// the secret is removed all the same.
const TELLING: usize = 4;

/// Beyond this many events or bytes, what is held back is redacted and let go.
const MAX_HELD: usize = 256;
const MAX_HELD_BYTES: usize = 8 << 20;

/// The most places that are followed. Beyond it, those that hold nothing back are forgotten.
const MAX_PLACES: usize = 4096;

#[derive(Default)]
pub(super) struct Splicer {
    held: Held,
    /// By the JSON Pointer of their place.
    tails: HashMap<String, Tail>,
}

#[derive(Default)]
struct Held {
    /// Each with its size, once that has been needed.
    events: VecDeque<(StreamEvent, usize)>,
    /// The number of the first, counting all events.
    first: u64,
}

/// The end of what has come at one place, which a secret begins with.
#[derive(Default)]
struct Tail {
    text: String,
    /// The events that gave it, oldest first, and how many bytes of the end of each one's string.
    pieces: VecDeque<(u64, usize)>,
    is_telling: bool,
}

impl Splicer {
    /// Takes an event that has no whole secret in it, and gives those that may go.
    pub(super) fn push(&mut self, mut event: StreamEvent, scrubber: &Scrubber) -> Vec<StreamEvent> {
        let number = self.held.first + self.held.events.len() as u64;
        each_string(&mut event.data, &Path::Root, &mut |path, text| {
            if !text.is_empty() {
                self.follow(path.pointer(), number, text, scrubber);
            }
        });
        if self.tails.len() > MAX_PLACES {
            self.tails.retain(|_, tail| tail.is_telling);
        }

        let telling = self.tails.values().filter(|tail| tail.is_telling);
        let needed = telling.filter_map(|tail| Some(tail.pieces.front()?.0)).min();
        let bytes = needed.map_or(0, |_| size(&event));
        self.held.events.push_back((event, bytes));
        let is_full = self.held.events.len() > MAX_HELD
            || self.held.events.iter().map(|(_, bytes)| bytes).sum::<usize>() > MAX_HELD_BYTES;
        if is_full {
            self.redact_tails();
        }
        self.held.release(needed.filter(|_| !is_full).unwrap_or(number + 1))
    }

    /// The events that are left. If the stream was cut, it may have been in the middle of a secret.
    pub(super) fn finish(mut self, is_complete: bool) -> Vec<StreamEvent> {
        if !is_complete {
            self.redact_tails();
        }
        self.held.release(u64::MAX)
    }

    fn follow(&mut self, place: String, number: u64, text: &mut String, scrubber: &Scrubber) {
        let mut tail = self.tails.remove(&place).unwrap_or_default();
        if !tail.text.is_empty() {
            let before = tail.text.len();
            let found = scrubber.find([&tail.text, text.as_str()].concat().as_bytes());
            if let Some(secret) = found.iter().find(|it| it.start < before && before < it.end) {
                self.held.cut(&place, &tail, before - secret.start, "");
                text.replace_range(..text.ceil_char_boundary(secret.end - before), REDACTED);
                tail = Tail::default();
            }
        }

        tail.text.push_str(text);
        tail.pieces.push_back((number, text.len()));
        if let Some(beginning) = scrubber.beginning(tail.text.as_bytes()) {
            tail.drop_front(tail.text.floor_char_boundary(beginning.start));
            tail.is_telling = beginning.matched >= TELLING;
            self.tails.insert(place, tail);
        }
    }

    fn redact_tails(&mut self) {
        for (place, tail) in self.tails.iter_mut().filter(|(_, tail)| tail.is_telling) {
            self.held.cut(place, tail, tail.text.len(), REDACTED);
            tail.pieces.clear();
        }
        if self.tails.len() > MAX_PLACES {
            self.tails.clear();
        }
    }
}

impl Tail {
    fn drop_front(&mut self, length: usize) {
        self.text = self.text.split_off(length);
        let mut left = self.text.len();
        for (_, length) in self.pieces.iter_mut().rev() {
            *length = left.min(*length);
            left -= *length;
        }
        self.pieces.retain(|(_, length)| *length > 0);
    }
}

impl Held {
    /// Puts `mark` in place of the last `length` bytes of `tail`, in the events that are still here.
    fn cut(&mut self, place: &str, tail: &Tail, mut length: usize, mut mark: &str) {
        for (number, piece) in tail.pieces.iter().rev() {
            let index = number.checked_sub(self.first).map(|index| index as usize);
            let event = index.and_then(|index| self.events.get_mut(index));
            if let Some(Value::String(text)) = event.and_then(|(it, _)| it.data.pointer_mut(place))
            {
                text.truncate(
                    text.floor_char_boundary(text.len().saturating_sub(length.min(*piece))),
                );
                text.push_str(std::mem::take(&mut mark));
            }
            length = length.saturating_sub(*piece);
        }
    }

    /// The events before the one with this number.
    fn release(&mut self, before: u64) -> Vec<StreamEvent> {
        let count = before.saturating_sub(self.first).min(self.events.len() as u64);
        self.first += count;
        self.events.drain(..count as usize).map(|(event, _)| event).collect()
    }
}
