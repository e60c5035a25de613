//! The events that are held back.

use std::collections::VecDeque;

use super::StreamEvent;
use super::cuts::{Cuts, PieceSpan};

#[derive(Default)]
pub(super) struct Held {
    /// Events stay as they came until they go, so that every substream's ranges in them stay true.
    events: VecDeque<(StreamEvent, usize)>,
    pub(super) cuts: Cuts,
    /// The number of the first event that is held.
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
    pub(super) fn cut(&mut self, parts: &[PieceSpan]) {
        self.cuts.add(parts, self.first);
    }

    /// Adds to `ready` the events before the one with this number.
    pub(super) fn release(&mut self, before: u64, ready: &mut Vec<StreamEvent>) {
        while self.first < before
            && let Some((mut event, bytes)) = self.events.pop_front()
        {
            self.cuts.make(self.first, &mut event.data);
            (self.first, self.bytes) = (self.first + 1, self.bytes - bytes);
            ready.push(event);
        }
    }
}
