//! The values that the operator's rules have hidden in one reply, whose copies are hidden too.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use crate::json::long;
use crate::secret::{DISTINCTIVE, REDACTED, SHORTEST, Scrubber};

/// The most different values that are hidden in one reply, and their size in all.
const MAX_VALUES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;

/// Words that are never hidden. They tell nothing, and JSON, MCP or the gate itself needs them elsewhere.
const COMMON: &str = "true false null none done text image audio resource resource_link user \
                      assistant complete redacted";

/// A shorter string that begins with white space is a model's token, and the rest of its text has
/// the same words.
const TOKEN: usize = 16;

#[derive(Default)]
pub(crate) struct Hidden {
    seen: HashSet<Arc<str>>,
    bytes: usize,
    /// The values that are removed wherever they occur.
    distinctive: Batches,
    /// The values that also occur by chance, and are removed only as whole words.
    words: Batches,
}

/// Values that come a few at a time, as in a stream. Each batch is under half of the one before it, so
/// there are few to search, and a value is indexed anew only a few times.
#[derive(Default)]
struct Batches {
    values: Vec<Arc<str>>,
    /// Each with the index of its first value.
    batches: Vec<(usize, Scrubber)>,
    indexed: usize,
}

impl Hidden {
    /// Adds a value that a path has selected, or all that is in it.
    pub(crate) fn add(&mut self, value: &Value) -> Result<(), String> {
        self.add_within(value, false)
    }

    /// Adds a string that the operator's rules have named.
    pub(crate) fn add_text(&mut self, text: &str) -> Result<(), String> {
        self.insert(text, text.len() < DISTINCTIVE)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// What removes all of them, if any have been added since this was last asked.
    pub(crate) fn newer_scrubber(&mut self) -> Option<Scrubber> {
        let is_newer = self.distinctive.index(|values| Scrubber::listing(values))
            | self.words.index(|values| Scrubber::of_words(values));
        let batches = self.distinctive.batches.iter().chain(&self.words.batches);
        is_newer.then(|| batches.fold(Scrubber::default(), |all, (_, batch)| all.and(batch)))
    }

    /// A hidden object has its secrets, but also a `"status": "succeeded"` and a year.
    fn add_within(&mut self, value: &Value, is_nested: bool) -> Result<(), String> {
        let digits = value.as_number().map(ToString::to_string);
        if let Some(digits) = digits.as_deref().or(long::digits(value)) {
            return match is_nested {
                false => self.add_text(digits),
                true if digits.len() >= DISTINCTIVE => self.insert(digits, true),
                true => Ok(()),
            };
        }
        let is_name = |text: &str| text.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
        match value {
            Value::String(text) if is_nested && is_name(text) => self.insert(text, true),
            Value::String(text) => self.add_text(text),
            Value::Array(items) => items.iter().try_for_each(|it| self.add_within(it, true)),
            Value::Object(members) => members.values().try_for_each(|it| self.add_within(it, true)),
            _ => Ok(()),
        }
    }

    fn insert(&mut self, text: &str, is_word: bool) -> Result<(), String> {
        if text.len() < SHORTEST
            || (text.len() < TOKEN && text.starts_with(char::is_whitespace))
            || text == REDACTED
            || self.seen.contains(text)
            || COMMON.split(' ').any(|word| word.eq_ignore_ascii_case(text))
        {
            return Ok(());
        }
        self.bytes += text.len();
        if self.seen.len() == MAX_VALUES || self.bytes > MAX_BYTES {
            let mebibytes = MAX_BYTES >> 20;
            return Err(format!(
                "it has more than {MAX_VALUES} values or {mebibytes} MiB to suppress; ask for less at a time"
            ));
        }
        let text = Arc::from(text);
        self.seen.insert(Arc::clone(&text));
        if is_word { &mut self.words } else { &mut self.distinctive }.values.push(text);
        Ok(())
    }
}

impl Batches {
    /// Indexes the values that are new, and says whether there were any.
    fn index(&mut self, build: impl Fn(Vec<&str>) -> Scrubber) -> bool {
        let (mut first, end) = (self.indexed, self.values.len());
        if first == end {
            return false;
        }
        while let Some((earlier, _)) =
            self.batches.pop_if(|(earlier, _)| first - *earlier <= 2 * (end - first))
        {
            first = earlier;
        }
        self.batches.push((first, build(self.values[first..].iter().map(|it| &**it).collect())));
        self.indexed = end;
        true
    }
}
