//! The ways in which a client may join the pieces of a stream.
//!
//! A substream is a series of pieces that belong together, such as the text of one choice. The gate does
//! not know the API, so each piece is in several substreams: one for each likely way to tell them apart.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};

/// Indexes that count events or characters, and so are never the same twice.
const COUNTERS: [&str; 6] = ["chunk", "token", "event", "sequence", "start", "end"];

/// How many of the values nearest to a piece are tried as its label, and how long one may be.
const MAX_GUESSES: usize = 16;
const MAX_LABEL: usize = 128;

/// A position in a list tells substreams apart only below this.
const MAX_POSITION: usize = 128;

/// One series of pieces.
#[derive(Clone, Copy)]
pub(super) struct Substream {
    pub(super) key: u64,
    pub(super) kind: Kind,
    /// The greatest of the indexes that tell it from others, or zero.
    pub(super) rank: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// All that stands at one place.
    Place,
    /// All that stands there under the same indexes. The stream may say that it has ended.
    Indexed,
    /// All that stands there beside one other value, which may or may not be a label.
    Guessed,
}

/// A string, or a token's list of `bytes`.
pub(super) struct Piece<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) is_text: bool,
    /// Whether the piece is itself an index, and so the same in all of a substream that has that index.
    is_index: bool,
    place: PiecePath,
    labels: &'a Labels,
}

/// What a walk through an event comes upon.
pub(super) trait Visitor {
    /// Each piece comes in the order of [`piece_of`] over the event, depth first.
    fn piece(&mut self, piece: &Piece<'_>);

    /// The stream says that all which has these indexes has ended.
    fn end(&mut self, indexes: &[u64]);
}

/// The way to a value, in digests.
#[derive(Clone, Copy, Default)]
struct PiecePath {
    /// The names that lead here, whatever lists lie between them.
    names: u64,
    last_name: u64,
    positions: u64,
    last_position: u64,
    is_far_down_a_list: bool,
    /// The indexes of the objects around it. A zero is left out, as Protocol Buffers leave it out.
    indexes: u64,
    /// The greatest of those that are numbers.
    rank: u64,
    /// The type of the event, and the `type` in its data.
    types: u64,
    depth: usize,
}

/// The digests of the values in the objects around a piece, outermost first.
#[derive(Default)]
struct Labels {
    indexes: Vec<u64>,
    /// Each after the digest of its name.
    others: Vec<(u64, u64)>,
}

impl Substream {
    /// Half of its key, which a few others may share.
    pub(super) fn short_key(&self) -> u32 {
        (self.key >> 32) as u32
    }
}

impl Piece<'_> {
    /// Every substream that the piece is in.
    pub(super) fn substreams(&self) -> impl Iterator<Item = Substream> {
        let PiecePath { names, last_name, positions, last_position, indexes, types, .. } =
            self.place;
        let is_near = !self.place.is_far_down_a_list;
        let ways = [
            Some((Kind::Place, [names, 0, 0])),
            is_near.then_some((Kind::Place, [names, positions, 0])),
            Some((Kind::Indexed, [names, indexes, 0])),
            Some((Kind::Indexed, [names, indexes, types])),
            // The likeliest alternative to each token.
            (last_position < MAX_POSITION as u64)
                .then_some((Kind::Indexed, [names, indexes, last_position])),
            // The first piece of a block may come in the event that opens it.
            Some((Kind::Indexed, [last_name, indexes, 0])),
        ];
        let known = ways.into_iter().zip(1..).filter_map(|(way, number)| {
            let (kind, parts) = way.filter(|(kind, _)| *kind == Kind::Place || !self.is_index)?;
            let rank = if kind == Kind::Indexed { self.place.rank } else { 0 };
            Some(Substream { key: parts.into_iter().fold(number, mix), kind, rank })
        });
        let others = self.labels.others.iter().rev().take(MAX_GUESSES);
        let guessed = others.filter(move |(name, _)| *name != last_name).map(move |(_, label)| {
            Substream { key: mix(names, *label), kind: Kind::Guessed, rank: 0 }
        });
        known.chain(guessed)
    }

    /// The indexes of the objects around the piece.
    pub(super) fn indexes(&self) -> &[u64] {
        &self.labels.indexes
    }
}

/// Walks through the data of an event of the type `event`.
pub(super) fn walk(event: Option<&str>, data: &Value, visitor: &mut impl Visitor) {
    let place = PiecePath { types: digest(event), ..PiecePath::default() };
    walk_at(place, "", data, &mut Labels::default(), visitor);
}

/// The bytes of `value`, if it is a piece. It stands under `name`.
pub(super) fn piece_of<'v>(name: &str, value: &'v Value) -> Option<Cow<'v, [u8]>> {
    match value {
        Value::String(text) => Some(text.as_bytes().into()),
        Value::Array(items) if name == "bytes" => {
            items.iter().map(|item| u8::try_from(item.as_u64()?).ok()).collect()
        }
        _ => None,
    }
}

fn walk_at(
    place: PiecePath,
    name: &str,
    value: &Value,
    labels: &mut Labels,
    to: &mut impl Visitor,
) {
    if let Some(bytes) = piece_of(name, value) {
        let is_text = value.is_string();
        let is_index = is_index(name) && bytes.len() <= MAX_LABEL;
        return to.piece(&Piece { bytes: &bytes, is_text, is_index, place, labels });
    }
    match value {
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                let place = PiecePath {
                    positions: mix(place.positions, position as u64 + 1),
                    last_position: position as u64,
                    is_far_down_a_list: place.is_far_down_a_list || position >= MAX_POSITION,
                    ..place
                };
                walk_at(place, "", item, labels, to);
            }
        }
        Value::Object(members) => {
            let before = (labels.indexes.len(), labels.others.len());
            let place = labels.enter(place, members);
            for (name, member) in members {
                let last_name = digest(name);
                let place = PiecePath { names: mix(place.names, last_name), last_name, ..place };
                walk_at(place, name, member, labels, to);
            }
            if !labels.indexes.is_empty() && members.iter().any(is_an_end) {
                to.end(&labels.indexes);
            }
            labels.indexes.truncate(before.0);
            labels.others.truncate(before.1);
        }
        _ => {}
    }
}

impl Labels {
    /// Takes the labels among `members`, and gives the place inside their object.
    fn enter(&mut self, mut place: PiecePath, members: &Map<String, Value>) -> PiecePath {
        place.depth += 1;
        for (name, value) in members {
            let own = match value {
                Value::Number(number) if number.is_u64() => digest(number.as_u64()),
                Value::String(text) if text.len() <= MAX_LABEL => digest(text),
                _ => continue,
            };
            let named = digest(name);
            let label = mix(mix(named, own), place.depth as u64);
            self.others.push((named, label));
            // They are added, since the order of an object's members means nothing.
            if is_index(name) {
                self.indexes.push(label);
                place.indexes = place.indexes.wrapping_add(if *value == 0 { 0 } else { label });
                let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
                place.rank = place.rank.max(number.unwrap_or_default());
            } else if name == "type" && place.depth == 1 {
                place.types = place.types.wrapping_add(label);
            }
        }
        place
    }
}

fn is_index(name: &str) -> bool {
    let stem = name.strip_suffix("index").or_else(|| name.strip_suffix("Index"));
    name == "item_id" || stem.is_some_and(|stem| !COUNTERS.contains(&stem.trim_end_matches('_')))
}

/// Whether this member says that its choice or block is complete.
fn is_an_end((name, value): (&String, &Value)) -> bool {
    match (name.as_str(), value.as_str()) {
        ("finish_reason" | "finishReason", Some(reason)) => !reason.is_empty(),
        ("type", Some(kind)) => kind.ends_with("_stop") || kind.ends_with(".done"),
        _ => false,
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn mix(first: u64, second: u64) -> u64 {
    (first.rotate_left(29) ^ second).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
