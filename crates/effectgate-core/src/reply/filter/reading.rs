//! Matching patterns in text that is UTF-8 but for some stray bytes.

use std::borrow::Cow;
use std::ops::Range;

use regex::Regex;

/// What a stray byte may be: its character in Latin-1, or some sign that is no letter. Each takes two
/// bytes in UTF-8.
const STAND_INS: [fn(u8) -> char; 2] = [char::from, |_| '¤'];

/// One way to read some bytes as text.
pub(super) struct Decoding<'a> {
    source: &'a [u8],
    pub(super) text: Cow<'a, str>,
}

impl<'a> Decoding<'a> {
    pub(super) fn all(source: &'a [u8]) -> impl Iterator<Item = Self> {
        let valid = str::from_utf8(source).ok();
        let stand_ins = STAND_INS.into_iter().filter(move |_| valid.is_none());
        let guesses = stand_ins.map(move |stand_in| {
            let mut text = String::with_capacity(source.len());
            for chunk in source.utf8_chunks() {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().copied().map(stand_in));
            }
            Cow::Owned(text)
        });
        valid.map(Cow::Borrowed).into_iter().chain(guesses).map(move |text| Self { source, text })
    }

    /// Where `pattern` matches, as ranges of the source.
    pub(super) fn matches(&self, pattern: &Regex) -> Vec<Range<usize>> {
        let (mut stand_ins, mut passed) = (self.stand_ins().peekable(), 0);
        let mut in_source = |at: usize| {
            while stand_ins.next_if(|start| *start < at).is_some() {
                passed += 1;
            }
            at - passed
        };
        pattern.find_iter(&self.text).map(|it| in_source(it.start())..in_source(it.end())).collect()
    }

    /// Where each stand-in starts in the text.
    fn stand_ins(&self) -> impl Iterator<Item = usize> {
        let mut end = 0;
        self.source.utf8_chunks().flat_map(move |chunk| {
            let start = end + chunk.valid().len();
            end = start + 2 * chunk.invalid().len();
            (start..end).step_by(2)
        })
    }
}
