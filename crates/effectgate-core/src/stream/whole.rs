//! Finding a secret's pieces in a stream that is all at hand.

use std::borrow::Borrow;

use serde_json::Value;

use super::cuts::Cuts;
use super::splice::{Splicer, TooManySubstreams};
use super::substream::{self, Kind, Piece, Visitor};
use super::tails::Tails;
use crate::secret::Scrubber;

/// What to cut out of the events that have this `data`.
pub(crate) fn cuts_in(
    data: impl Iterator<Item: Borrow<Value>> + Clone,
    scrubber: &Scrubber,
) -> Result<Cuts, TooManySubstreams> {
    // An export may have an id in each row, and so very many substreams, of one piece each.
    Splicer::cuts(Tails::default(), data.clone(), scrubber)
        .or_else(|_| Splicer::cuts(Tails::only(recurring(data.clone())), data, scrubber))
}

/// The short keys of the indexed substreams that have more than one piece, in order.
fn recurring(data: impl Iterator<Item: Borrow<Value>>) -> Vec<u32> {
    let mut keys = ShortKeys(Vec::new());
    data.for_each(|data| substream::walk(None, data.borrow(), &mut keys));
    keys.0.sort_unstable();
    keys.0.chunk_by(u32::eq).filter(|same| same.len() > 1).map(|same| same[0]).collect()
}

struct ShortKeys(Vec<u32>);

impl Visitor for ShortKeys {
    fn piece(&mut self, piece: &Piece<'_>) {
        let indexed = piece.substreams().filter(|substream| substream.kind == Kind::Indexed);
        self.0.extend(indexed.map(|substream| substream.short_key()));
    }

    fn end(&mut self, _: &[u64]) {}
}
