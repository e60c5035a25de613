//! Test cases drawn from bytes, which come from a seed in the unit tests and from libFuzzer in `fuzz/`.
//!
//! That crate compiles this file and each `oracle.rs` too, so they use only what is public.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};

use crate::secret::{Scrubber, Secret};

/// Pieces of text that are no part of any escape, and pieces that are.
const TAME: &str = "a|n|u|x|Z|q7|41|2F|amp;|#| |+|/|=|\"|'|<|?|\t|é|€|😀";
pub(crate) const WILD: &str = "a|n|u|x|Z|q7|41|2F|amp;|#| |+|/|=|\"|'|<|?|\t|é|€|😀|%|%|\\|\\|&|&";

/// Bytes that are spent on choices. Once they run out, each choice is the first.
pub(crate) struct Draw<'a>(pub(crate) &'a [u8]);

impl<'a> Draw<'a> {
    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or_default()
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        let high = if bound > 256 { usize::from(self.byte()) << 8 } else { 0 };
        (high | usize::from(self.byte())) % bound
    }

    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// One of `words`, which are separated by `|`.
    pub(crate) fn word<'w>(&mut self, words: &'w str) -> &'w str {
        self.pick(&words.split('|').collect::<Vec<_>>())
    }

    pub(crate) fn words(&mut self, words: &str, most: usize) -> String {
        (0..self.below(most + 1)).map(|_| self.word(words)).collect()
    }

    /// Any bytes, among enough of `words` to get past a parser's first check.
    pub(crate) fn noise(&mut self, words: &str, most: usize) -> Vec<u8> {
        let pieces = (0..self.below(most + 1)).map(|_| match self.one_in(8) {
            true => vec![self.byte()],
            false => self.word(words).into(),
        });
        pieces.flatten().collect()
    }

    /// All that is left, either as it is or as noise.
    pub(crate) fn rest(&mut self, words: &str) -> Vec<u8> {
        if self.one_in(2) { std::mem::take(&mut self.0).to_vec() } else { self.noise(words, 40) }
    }
}

pub(crate) fn scrubber(secret: &str) -> Scrubber {
    Scrubber::new([&Secret::new(secret.to_owned())]).unwrap()
}

/// A secret that nothing drawn from `bytes` will contain.
pub(crate) fn stranger(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    format!("k/{:016x}", hasher.finish())
}

/// A text with an encoded secret in it.
#[derive(Debug)]
pub(crate) struct Planted {
    pub(crate) secret: String,
    pub(crate) text: String,
    /// The part of the text that tells of the secret.
    pub(crate) place: Range<usize>,
    /// Where in the text the fourth byte of that is complete.
    pub(crate) telling: usize,
}

impl Planted {
    pub(crate) fn draw(draw: &mut Draw<'_>) -> Self {
        // An encoder that escapes only its own mark leaves text that has two readings. The scrubber
        // tries both for one layer, and not for each of several.
        let (is_thorough, layers) = (draw.one_in(2), draw.below(4));
        let words = if is_thorough || layers < 2 { WILD } else { TAME };
        let mut secret: String = (0..4 + draw.below(8)).map(|_| draw.word(words)).collect();
        if words == TAME && draw.one_in(4) {
            secret += "\nend";
        }
        let (before, after) = (draw.words(words, 4), draw.words(words, 4));
        let mut parts = spelled(draw, &before, &secret, &after);
        for layer in 0..layers {
            let (notation, choice) = (draw.below(6), draw.byte());
            let is_chosen = |it: char| match it {
                '%' | '\\' | '&' | '\r' | '\n' if is_thorough => true,
                _ if it.is_ascii_alphanumeric() && (layer > 0 || choice < 224) => false,
                _ => choice >> (it as u32 % 7) & 1 == 1,
            };
            for part in &mut parts {
                *part = part.chars().map(|it| escaped(it, notation, is_chosen(it))).collect();
            }
        }
        let [start, telling, end] = [1, 2, 3].map(|count| parts[..count].concat().len());
        Self { secret, text: parts.concat(), place: start..end, telling }
    }
}

/// What comes before the secret, its first four bytes, its others, and what comes after it.
fn spelled(draw: &mut Draw<'_>, before: &str, secret: &str, after: &str) -> [String; 4] {
    let parts = |before: &str, own: &str, after: &str| {
        let (first, others) = own.split_at(own.ceil_char_boundary(4));
        [before, first, others, after].map(str::to_owned)
    };
    match draw.below(8) {
        0..4 => parts(before, secret, after),
        4 => parts(before, &secret.replace(' ', "+"), after),
        5 => parts(before, &hex::encode(secret), after),
        _ => {
            let engine = draw.pick(&[&BASE64_STANDARD, &BASE64_URL_SAFE]);
            let all = engine.encode([before, secret, after].concat());
            let (start, end) =
                ((before.len() * 8).div_ceil(6), (before.len() + secret.len()) * 8 / 6);
            parts(&all[..start], &all[start..end], &all[end..])
        }
    }
}

/// A character in one of two notations each for URLs, JSON and HTML.
fn escaped(character: char, notation: usize, is_chosen: bool) -> String {
    let bytes = character.to_string().into_bytes().into_iter();
    match (notation, character) {
        (0 | 1, '%') => "%25".into(),
        (0, _) if is_chosen => bytes.map(|it| format!("%{it:02X}")).collect(),
        (1, _) if is_chosen => bytes.map(|it| format!("%{it:02x}")).collect(),
        (2, '\\' | '"') => format!("\\{character}"),
        (2, '/') if is_chosen => r"\/".into(),
        (2, '\t') => r"\t".into(),
        (2, '\n') => r"\n".into(),
        (2 | 3, _) if is_chosen || character == '\\' => {
            character.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect()
        }
        (4 | 5, '&') => "&amp;".into(),
        (4, '<') => "&lt;".into(),
        (4, '"') => "&quot;".into(),
        (4, _) if is_chosen => format!("&#{};", character as u32),
        (5, _) if is_chosen => format!("&#x{:X};", character as u32),
        _ => character.into(),
    }
}
