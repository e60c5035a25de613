//! Searching a text for many strings of bytes at once.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::{MAX_BYTES, TooLong};

/// A text that may be the beginning of a needle is compared with the needle's head byte by byte, and
/// after that only in whole strides. An agent sees whether its text is held back or redacted, and could
/// otherwise guess a secret one byte at a time. A stride is 48 bytes of a secret in hexadecimal and 72
/// in base64, so its encodings give no shorter steps between them.
const STRIDE: usize = 96;

/// A needle's head is a quarter of it, within these bounds. The longest is past `https://`, so that
/// ordinary text seldom has one.
const HEAD: RangeInclusive<usize> = 4..=12;

/// How many needles that share whole strides are looked at. More are taken to have one that fits.
const MAX_ALIKE: usize = 64;

/// Without an automaton, this many of a needle's first bytes count as a find, up to the end of the stride
/// in which the text departs from it. A comparison that fails is then short, and so the search stays linear.
const ENOUGH: usize = 3 * STRIDE;

/// How far back a needle's beginning is looked for: the longest secret, in hexadecimal.
const MAX_BEGINNING: usize = 2 * MAX_BYTES;

/// Where a needle counts as found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MatchScope {
    /// In any text, and split over several.
    Anywhere,
    /// Only where it is not part of a longer word.
    Word,
    /// Only whole in one text.
    Unsplit,
}

pub(super) struct Needles {
    sorted: Vec<Box<[u8]>>,
    search: Search,
    /// Whether any needle begins with this byte.
    is_first: [bool; 256],
    /// Only streams need them.
    heads: OnceLock<HashMap<Box<[u8]>, Longest>>,
    pub(super) reach: MatchScope,
    pub(super) shortest: usize,
    /// The most bytes that [`Self::beginning`] looks at.
    pub(super) look_back: usize,
}

/// The lengths of the longest needles that have one head.
#[derive(Default)]
struct Longest {
    any: usize,
    with_space: usize,
}

enum Search {
    /// The faster, but it takes some fifty bytes for each byte of a needle while it is built.
    Automaton(AhoCorasick),
    /// A binary search, at the few places that pass this filter.
    Sorted(Starts),
}

/// A Bloom filter of the needles' first bytes.
struct Starts {
    bits: Vec<u64>,
    width: usize,
}

impl Needles {
    /// For a few needles that many texts are searched for.
    pub(super) fn compiled(needles: Vec<Vec<u8>>) -> Result<Self, TooLong> {
        let listed = Self::listed(needles, MatchScope::Anywhere);
        // A DFA would take megabytes for one long token.
        let kind = Some(AhoCorasickKind::ContiguousNFA);
        let automaton = AhoCorasick::builder().kind(kind).build(&listed.sorted);
        Ok(Self { search: Search::Automaton(automaton.map_err(|_| TooLong)?), ..listed })
    }

    /// For any number of needles. It is quick to make, and hardly larger than they are.
    pub(super) fn listed(needles: Vec<Vec<u8>>, reach: MatchScope) -> Self {
        let mut sorted: Vec<_> = needles.into_iter().map(Vec::into_boxed_slice).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let lengths = || sorted.iter().map(|needle| needle.len());
        let shortest = lengths().min().unwrap_or_default().min(ENOUGH);
        let look_back = match reach {
            MatchScope::Unsplit => 0,
            _ => lengths().max().unwrap_or_default().min(MAX_BEGINNING),
        };
        let search = Search::Sorted(Starts::of(&sorted, shortest.min(8)));
        let mut is_first = [false; 256];
        sorted.iter().flat_map(|it| it.first()).for_each(|it| is_first[usize::from(*it)] = true);
        Self { sorted, search, is_first, heads: OnceLock::new(), reach, shortest, look_back }
    }

    /// Hands `found` the place of each needle in `text`. One may begin inside another.
    pub(super) fn find(&self, text: &[u8], mut found: impl FnMut(Range<usize>)) {
        let starts = match &self.search {
            Search::Automaton(automaton) => {
                return automaton.find_overlapping_iter(text).for_each(|it| found(it.range()));
            }
            Search::Sorted(starts) => starts,
        };
        let mut at = 0;
        while at + self.shortest <= text.len() {
            if starts.may_begin(&text[at..])
                && self.may_cut(text, at)
                && let Some(length) = self.longest_at(text, at)
            {
                found(at..at + length);
                at += length.saturating_sub(ENOUGH + STRIDE);
            }
            at += 1;
        }
    }

    /// Where the longest end of `text` starts that may be the beginning of a needle: see [`STRIDE`].
    pub(super) fn beginning(&self, text: &[u8]) -> Option<usize> {
        let first = text.len().saturating_sub(self.look_back);
        let last_space = text[first..].iter().rposition(|byte| *byte == b' ').map(|at| first + at);
        (first..text.len()).filter(|start| self.is_first[usize::from(text[*start])]).find(|start| {
            let end = &text[*start..];
            let has_space = last_space.is_some_and(|at| at >= *start);
            self.may_go_on(end, has_space) && self.may_cut(text, *start)
        })
    }

    /// Whether more bytes could make a needle of `end`, as far as it may be compared.
    fn may_go_on(&self, end: &[u8], has_space: bool) -> bool {
        let shortest_head = &end[..end.len().min(*HEAD.start())];
        if self.starting_with(shortest_head).next().is_none() {
            return false;
        }
        let is_longer = |needle: &[u8]| needle.len() > end.len();
        if self.starting_with(end).take(2).any(is_longer) {
            return true;
        }
        if self.reach == MatchScope::Word {
            return false;
        }
        // Few secrets have a space, and so prose is let go at the end of its word.
        match end.len() / STRIDE * STRIDE {
            0 => HEAD
                .filter_map(|length| self.heads().get(end.get(..length)?))
                .any(|it| end.len() < if has_space { it.with_space } else { it.any }),
            compared => self.starting_with(&end[..compared]).enumerate().any(|(count, needle)| {
                count == MAX_ALIKE || (is_longer(needle) && (!has_space || needle.contains(&b' ')))
            }),
        }
    }

    fn starting_with<'a>(&'a self, start: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let first = self.sorted.partition_point(|needle| **needle < *start);
        self.sorted[first..].iter().map(|it| &**it).take_while(move |it| it.starts_with(start))
    }

    fn heads(&self) -> &HashMap<Box<[u8]>, Longest> {
        self.heads.get_or_init(|| {
            let mut heads = HashMap::<Box<[u8]>, Longest>::new();
            for needle in &self.sorted {
                let length = (needle.len() / 4).clamp(*HEAD.start(), *HEAD.end());
                let longest = heads.entry(needle[..length.min(needle.len())].into()).or_default();
                longest.any = longest.any.max(needle.len());
                if needle.contains(&b' ') {
                    longest.with_space = longest.with_space.max(needle.len());
                }
            }
            heads
        })
    }

    /// The length of the longest needle that begins at `at`.
    fn longest_at(&self, text: &[u8], at: usize) -> Option<usize> {
        let mut rest = &text[at..];
        while rest.len() >= self.shortest {
            // No needle agrees with `rest` for longer than its two neighbours in the order do.
            let next = self.sorted.partition_point(|needle| **needle <= *rest);
            let before = next.checked_sub(1).map_or(&[][..], |index| &self.sorted[index]);
            let after = self.sorted.get(next).map_or(&[][..], |needle| needle);
            let [agreed, agreed_after] = [before, after]
                .map(|needle| needle.iter().zip(rest).take_while(|(a, b)| a == b).count());
            let (most, length) = (agreed, before.len()).max((agreed_after, after.len()));
            if most >= ENOUGH {
                return Some((most + 1).next_multiple_of(STRIDE).min(length).min(rest.len()));
            }
            if agreed > 0 && agreed == before.len() && self.may_cut(text, at + agreed) {
                return Some(agreed);
            }
            rest = &rest[..agreed.min(before.len().checked_sub(1)?)];
        }
        None
    }

    /// Whether a find may begin or end just before the byte at `at`.
    fn may_cut(&self, text: &[u8], at: usize) -> bool {
        let is_in_word =
            |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_');
        self.reach != MatchScope::Word
            || !(is_in_word(text[..at].last()) && is_in_word(text.get(at)))
    }
}

impl Starts {
    fn of(needles: &[Box<[u8]>], width: usize) -> Self {
        let mut starts = Self { bits: vec![0; needles.len().max(64).next_power_of_two()], width };
        for needle in needles {
            let (word, bit) = starts.place_of(needle);
            starts.bits[word] |= bit;
        }
        starts
    }

    fn may_begin(&self, text: &[u8]) -> bool {
        let (word, bit) = self.place_of(text);
        self.bits[word] & bit != 0
    }

    fn place_of(&self, text: &[u8]) -> (usize, u64) {
        let start = match text.first_chunk() {
            Some(bytes) => u64::from_be_bytes(*bytes) >> (64 - 8 * self.width),
            None => text[..self.width].iter().fold(0, |all, byte| all << 8 | u64::from(*byte)),
        };
        let hash = start.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> 32) as usize & (self.bits.len() - 1), 1 << (hash >> 58))
    }
}
