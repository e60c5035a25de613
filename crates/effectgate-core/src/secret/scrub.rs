//! Finding known secrets in whatever comes back, however they were encoded on the way.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::escape::{self, Unescaped};
use super::needles::{MatchScope, Needles};
use super::{MAX_BYTES, REDACTED, SHORTEST, Secret};

/// How many times over a secret may have been escaped: a URL in a URL in JSON text, say.
const LAYERS: usize = 3;

/// The secrets are too long to search for.
#[derive(Debug, thiserror::Error)]
#[error("the secrets are too long to be removed from replies")]
pub struct TooLong;

/// Removes known secrets: as they are, escaped for a URL, JSON or HTML, in hexadecimal or UTF-16, or
/// anywhere inside base64. The default knows none.
///
/// It undoes the text's escapes, and does not list the secret's spellings, so that its cost hardly
/// depends on how many secrets there are.
#[derive(Clone, Default)]
pub struct Scrubber(Vec<Arc<Needles>>);

/// The end of a text, which more text could make a secret of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beginning {
    /// Where the possible secret starts in the text.
    pub start: usize,
    /// How many bytes of the secret it could be.
    pub matched: usize,
}

impl Scrubber {
    /// A scrubber for these secrets.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Result<Self, TooLong> {
        let needles: Vec<_> = secrets.into_iter().flat_map(|it| encodings(it.expose())).collect();
        if needles.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self(vec![Arc::new(Needles::compiled(needles)?)]))
    }

    /// A scrubber for secrets that are many, or change often. It is far cheaper to make than with
    /// [`Self::new`], and also removes a long secret of which only the first 288 bytes or more are there.
    pub fn listing<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(secrets.into_iter().flat_map(encodings), MatchScope::Anywhere)
    }

    /// A scrubber for someone else's secrets. They have no [beginning](Self::beginning), so no stream
    /// pauses at one, and nobody can guess them a byte at a time.
    pub fn unsplit<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(secrets.into_iter().flat_map(encodings), MatchScope::Unsplit)
    }

    /// A scrubber for values that may also occur by chance. It removes them only as whole words, and
    /// neither from numbers nor from keys that are plain names.
    pub(crate) fn of_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(words.into_iter().flat_map(spellings), MatchScope::Word)
    }

    fn of(needles: impl Iterator<Item = Vec<u8>>, reach: MatchScope) -> Self {
        let needles: Vec<_> = needles.collect();
        let needles = (!needles.is_empty()).then(|| Arc::new(Needles::listed(needles, reach)));
        Self(Vec::from_iter(needles))
    }

    /// A scrubber that also knows the secrets of `other`.
    #[must_use]
    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    /// `bytes`, with no secret in them.
    pub fn bytes<'b>(&self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        let spans = self.find(bytes);
        if spans.is_empty() { bytes.into() } else { redacted(bytes, spans).into() }
    }

    /// `text`, with no secret in it.
    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    /// Removes the secrets from every key, string and number.
    pub fn value(&self, value: &mut Value) {
        self.value_but(value, &|_| false);
    }

    /// Removes them as [`Self::value`] does, but not from the strings that are `ours`, and so hold a
    /// secret only by chance.
    pub(crate) fn value_but(&self, value: &mut Value, ours: &impl Fn(&str) -> bool) {
        let is_firm = |needles: &&Arc<Needles>| needles.reach != MatchScope::Word;
        if !self.0.iter().all(|needles| is_firm(&needles)) {
            self.walk(value, &Self(self.0.iter().filter(is_firm).cloned().collect()), ours);
        } else if !self.0.is_empty() {
            self.walk(value, self, ours);
        }
    }

    /// `wordless` is the part of this scrubber that applies to names and numbers.
    fn walk(&self, value: &mut Value, wordless: &Self, ours: &impl Fn(&str) -> bool) {
        let for_key = |key: &str| {
            let is_name = key.bytes().all(|it| it.is_ascii_alphabetic() || it == b'_');
            if is_name { wordless } else { self }
        };
        match value {
            Value::String(text) if self.is_in(text) && !ours(text) => *text = self.text(text),
            Value::Number(number) if wordless.is_in(&number.to_string()) => {
                *value = REDACTED.into();
            }
            Value::Array(items) => items.iter_mut().for_each(|it| self.walk(it, wordless, ours)),
            Value::Object(members) => {
                if members.keys().any(|key| for_key(key).is_in(key)) {
                    let tainted = std::mem::take(members).into_iter();
                    *members = tainted.map(|(key, it)| (for_key(&key).text(&key), it)).collect();
                }
                members.values_mut().for_each(|member| self.walk(member, wordless, ours));
            }
            _ => {}
        }
    }

    fn is_in(&self, text: &str) -> bool {
        !self.find(text.as_bytes()).is_empty()
    }

    /// Where the secrets are, in order and apart.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.find_under(text, LAYERS)
    }

    /// The longest end of `text` that a secret may begin with. Past a secret's first few bytes, a wrong
    /// beginning is not told from a right one, so that nobody can guess the secret from the answers.
    pub fn beginning(&self, text: &[u8]) -> Option<Beginning> {
        let longest = self.0.iter().map(|needles| needles.look_back).max()?;
        let skipped = text.len().saturating_sub(longest * escape::LONGEST);
        let found = self.beginning_under(&text[skipped..], LAYERS)?;
        Some(Beginning { start: skipped + found.start, ..found })
    }

    fn find_under(&self, text: &[u8], layers: usize) -> Vec<Range<usize>> {
        let mut fitting = self.0.iter().filter(|it| it.shortest <= text.len()).peekable();
        if fitting.peek().is_none() {
            return Vec::new();
        }
        let mut spans = Vec::new();
        for needles in fitting {
            needles.find(text, |found| join(&mut spans, found));
        }
        for (plain, layers) in readings(text, layers) {
            let hidden = self.find_under(&plain.bytes, layers);
            spans.extend(hidden.into_iter().map(|span| plain.source(span, text)));
        }
        apart(spans)
    }

    fn beginning_under(&self, text: &[u8], layers: usize) -> Option<Beginning> {
        let start = self.0.iter().filter_map(|needles| needles.beginning(text)).min();
        let mut found =
            Vec::from_iter(start.map(|start| Beginning { start, matched: text.len() - start }));
        let cut = escape::cut_short(text).filter(|_| layers > 0);
        if let Some(start) = cut {
            found.push(Beginning { start, matched: 0 });
            found.extend(self.beginning_under(&text[..start], layers - 1));
        }
        // What looks like an escape that is cut short may also be just what it is.
        for end in cut.into_iter().chain([text.len()]) {
            for (plain, layers) in readings(&text[..end], layers) {
                let hidden = self.beginning_under(&plain.bytes, layers);
                found.extend(hidden.map(|it| Beginning { start: plain.start(it.start), ..it }));
            }
        }
        let start = found.iter().map(|it| it.start).min()?;
        Some(Beginning { start, matched: found.iter().map(|it| it.matched).max()? })
    }
}

impl fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrubber(..)")
    }
}

/// `spans` in order, with those that overlap made one.
pub(crate) fn apart(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_unstable_by_key(|span| span.start);
    spans.into_iter().fold(Vec::new(), |mut apart, span| {
        join(&mut apart, span);
        apart
    })
}

/// `bytes` with a mark in place of each of `spans`, which are in order and apart.
pub(crate) fn redacted(bytes: &[u8], spans: Vec<Range<usize>>) -> Vec<u8> {
    let (mut clean, mut copied) = (Vec::new(), 0);
    for span in spans {
        clean.extend_from_slice(&bytes[copied..span.start]);
        clean.extend_from_slice(REDACTED.as_bytes());
        copied = span.end;
    }
    clean.extend_from_slice(&bytes[copied..]);
    clean
}

/// What `text` may have been before it was escaped, each with how many more layers it may have.
fn readings(text: &[u8], layers: usize) -> impl Iterator<Item = (Unescaped, usize)> {
    let all = layers.checked_sub(1).and_then(|left| Some((Unescaped::of(text)?, left)));
    // Only for the outermost layer, or the readings would multiply.
    let each = (layers == LAYERS && all.is_some()).then(|| Unescaped::of_each_kind(text));
    all.into_iter().chain(each.into_iter().flatten().map(|plain| (plain, 0)))
}

/// Adds a span, as part of the last one if they overlap.
fn join(spans: &mut Vec<Range<usize>>, span: Range<usize>) {
    match spans.last_mut() {
        Some(last) if span.start < last.end && last.start < span.end => {
            *last = last.start.min(span.start)..last.end.max(span.end);
        }
        _ => spans.push(span),
    }
}

/// What `text` may look like as text, once any escapes around it are undone.
fn spellings(text: &str) -> Vec<Vec<u8>> {
    let in_a_form = text.contains(' ').then(|| text.replace(' ', "+"));
    // Undoing the escapes around it also undoes whatever looks like one within it.
    let layers = |spelling: String| {
        std::iter::successors(Some(spelling.into_bytes()), |it| Some(Unescaped::of(it)?.bytes))
            .take(1 + LAYERS)
    };
    let all = [text.to_owned()].into_iter().chain(in_a_form).flat_map(layers);
    all.filter(|it| it.len() >= SHORTEST).collect()
}

/// The [`spellings`] of `text`, and what it looks like in hexadecimal, in UTF-16 and inside base64.
fn encodings(text: &str) -> Vec<Vec<u8>> {
    let mut needles = spellings(text);
    // What is longer than any credential is a document, and would take ten times its size.
    if !(SHORTEST..=MAX_BYTES).contains(&text.len()) {
        return needles;
    }
    needles.extend([hex::encode(text), hex::encode_upper(text)].map(String::into_bytes));
    // A file does not say that it is in UTF-16, and bare `utf-16` does not say in which order. Without
    // the zero at its end or start, ASCII is the same in both.
    let wide = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let mut little = wide(u16::to_le_bytes);
    if text.is_ascii() {
        little.pop();
    } else {
        needles.push(wide(u16::to_be_bytes));
    }
    needles.push(little);
    for lead in 0..3 {
        let shifted = [&[0; 2][..lead], text.as_bytes()].concat();
        // The digits at either end share their bits with whatever surrounds the secret.
        let own_digits = (lead * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for engine in [&BASE64_STANDARD_NO_PAD, &BASE64_URL_SAFE_NO_PAD] {
            needles.push(engine.encode(&shifted)[own_digits.clone()].into());
        }
    }
    needles.dedup();
    needles
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const KEY: &str = "tk/9+Zq=canary77";

    fn scrubber(secret: &str) -> Scrubber {
        Scrubber::new([&Secret::new(secret.to_owned())]).unwrap()
    }

    #[test]
    fn every_common_encoding_is_removed() {
        for echo in [
            KEY,
            "tk%2F9%2BZq%3Dcanary77",
            "tk%2f9%2bZq%3dcanary77",
            "tk%252F9%252BZq%253Dcanary77",
            r"tk\/9\u002BZq\u003dcanary77",
            "tk&#x2F;9&#43;Zq=canary77",
            &hex::encode(KEY),
            &hex::encode_upper(KEY),
        ] {
            assert_eq!(scrubber(KEY).text(&format!("<{echo}>")), "<[redacted]>", "{echo}");
        }
    }

    #[test]
    fn json_stays_json_and_bytes_stay_bytes() {
        let mut body = json!({KEY: [format!("a {KEY}"), 731_904, 5]});
        scrubber(KEY).and(&scrubber("731904")).value(&mut body);
        assert_eq!(body, json!({"[redacted]": ["a [redacted]", "[redacted]", 5]}));
        assert_eq!(*scrubber(KEY).bytes(&[b"\xff", KEY.as_bytes()].concat()), *b"\xff[redacted]");
    }

    #[test]
    fn wrapped_base64_and_overlapping_secrets_leave_nothing() {
        let wrapped = "dGsvOStacT1j\r\nYW5hcnk3Ny4u\n";
        assert_eq!(scrubber(KEY).text(wrapped), "[redacted]y4u\n");
        assert_eq!(scrubber("abcdef").and(&scrubber("defghi")).text("<abcdefghi>"), "<[redacted]>");
    }

    #[test]
    fn a_beginning_is_found_through_an_escape_that_is_cut_short() {
        let beginning = |text: &str| scrubber(KEY).beginning(text.as_bytes());
        assert_eq!(beginning("is tk%2F9%2"), Some(Beginning { start: 3, matched: 6 }));
        assert_eq!(beginning("is not."), None);
    }

    #[test]
    fn a_beginning_is_found_through_half_a_pair_and_through_layers_that_are_all_cut_short() {
        for text in [r"abcd\ud83d", r"abcd\ud83d\ude", r"abcd\\", r"abcd\\\", "abcd%25%3"] {
            let found = scrubber("abcd😀").beginning(text.as_bytes());
            assert!(matches!(found, Some(Beginning { start: 0, matched: 4.. })), "{text}");
        }
    }

    #[test]
    fn a_mark_that_the_encoder_left_alone_hides_nothing() {
        assert_eq!(scrubber("41/abc").text(r"100%41\/abc"), "100%[redacted]");
        assert_eq!(scrubber(r"a&bc\").text(r"<b>a&amp;bc\</b>"), "<b>[redacted]</b>");
    }

    #[test]
    fn white_space_in_a_secret_hides_nothing() {
        assert_eq!(scrubber("ab\tcd").text(r"ab\tcd"), REDACTED);
        assert_eq!(scrubber("BEGIN KEY\nabcd").text("BEGIN+KEY%5Cnabcd"), REDACTED);
    }

    #[test]
    fn what_only_looks_secret_is_unchanged() {
        let text = "password=hunter2 in 3f786850e387550fdab836ed7e6dc881de23001b, x";
        assert_eq!(scrubber(KEY).text(text), text);
        assert_eq!(scrubber("x").text(text), text);
    }

    #[test]
    fn a_secret_does_not_print() {
        assert_eq!(format!("{:?}", Secret::new(KEY.into())), "Secret(..)");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_secret_is_found_anywhere_inside_base64(secret in "\\PC{8,24}", before in ".{0,5}", after in ".{0,5}") {
            let scrubber = scrubber(&secret);
            let text = format!("{before}{secret}{after}");
            for echo in [BASE64_STANDARD.encode(&text), BASE64_URL_SAFE.encode(&text), text] {
                prop_assert!(scrubber.text(&echo).contains(REDACTED));
            }
        }
    }
}
