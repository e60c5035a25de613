//! How many values a JSON text has, told before any tree is built of it.
//!
//! Bytes alone do not bound a tree: each `{"":0},` takes seven as text, and over 400 in memory. So each
//! key, string, number, boolean and null counts as one value, and each array and object as four.

use std::cell::Cell;

use serde_json::Value;

use super::JsonError;

/// The most values in a request.
pub const MAX_VALUES: usize = 1 << 20;

/// The most values in a reply that is read as JSON.
pub const MAX_REPLY_VALUES: usize = 2 << 20;

/// What an array or an object counts as, besides its contents.
pub const CONTAINER_VALUES: usize = 4;

/// About what one value takes in a tree, besides its text.
const VALUE_BYTES: usize = 80;

/// The values in `text`. If that is not JSON, a parser builds no more than this before it finds out.
pub fn count(text: &[u8]) -> usize {
    let (mut values, mut at, mut in_word) = (0, 0, false);
    while let Some(byte) = text.get(at) {
        at += 1;
        let is_word = match byte {
            b'"' => {
                (values, at) = (values + 1, end_of_string(text, at));
                false
            }
            b'[' | b'{' => {
                values += CONTAINER_VALUES;
                false
            }
            b']' | b'}' | b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => false,
            _ => true,
        };
        values += usize::from(is_word && !in_word);
        in_word = is_word;
    }
    values
}

/// Just past the quote that ends the string whose contents begin `at`.
fn end_of_string(text: &[u8], mut at: usize) -> usize {
    while at < text.len() && text[at] != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

/// The values in a tree, as [`count`] would find them in its text.
pub fn count_in(value: &Value) -> usize {
    measure(value).0
}

/// About the bytes that `text` takes once it is parsed. Text with over `most` values stays text.
pub fn weight(text: &[u8], most: usize) -> usize {
    let is_structured = matches!(super::unmarked(text).trim_ascii_start(), [b'{' | b'[', ..]);
    let values = is_structured.then(|| count(text)).filter(|values| *values <= most);
    text.len() + values.unwrap_or_default() * VALUE_BYTES
}

/// About the bytes that a tree takes. It is never above the [`weight`] of the text that it was read from.
pub fn weight_of(value: &Value) -> usize {
    let (values, text) = measure(value);
    text + values * VALUE_BYTES
}

/// The values in a tree, and the bytes of its strings and keys.
fn measure(value: &Value) -> (usize, usize) {
    let add = |sum: (usize, usize), part: (usize, usize)| (sum.0 + part.0, sum.1 + part.1);
    match value {
        Value::String(text) => (1, text.len()),
        Value::Array(items) => items.iter().map(measure).fold((CONTAINER_VALUES, 0), add),
        Value::Object(members) => (members.iter())
            .map(|(key, member)| add((1, key.len()), measure(member)))
            .fold((CONTAINER_VALUES, 0), add),
        _ => (1, 0),
    }
}

/// What is left of [`MAX_VALUES`], for arguments that are put together from several texts.
#[derive(Clone, Debug)]
pub struct Allowance(Cell<usize>);

impl Default for Allowance {
    fn default() -> Self {
        Self(MAX_VALUES.into())
    }
}

impl Allowance {
    /// What is left beside the values that `value` has.
    pub fn beside(value: &Value) -> Self {
        Self(MAX_VALUES.saturating_sub(count_in(value)).into())
    }

    /// Takes this many values, before they are built.
    pub fn spend(&self, values: usize) -> Result<(), JsonError> {
        let left = self.0.get().checked_sub(values).ok_or(JsonError::TooMany(MAX_VALUES))?;
        self.0.set(left);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{oracle, parse, parse_reply};

    crate::secret::properties!(no_value_escapes_the_count);

    fn list(item: &str, items: usize) -> Vec<u8> {
        format!("[{}]", vec![item; items].join(",")).into_bytes()
    }

    #[test]
    fn a_text_and_its_tree_have_the_same_count() {
        let text = br#" {"a": [1, -2.5e+3, true, null, {}], "[{,\"\\": "b, c: [{", "": []} "#;
        let value = parse(text).unwrap();
        assert_eq!((count(text), count_in(&value)), (24, 24));
        assert!(weight_of(&value) <= weight(text, MAX_VALUES));
    }

    #[test]
    fn values_stop_at_the_limit() {
        let most = MAX_VALUES - CONTAINER_VALUES;
        assert!(parse(&list("0", most)).is_ok());
        assert_eq!(parse(&list("0", most + 1)), Err(JsonError::TooMany(MAX_VALUES)));
        assert!(parse_reply(&list("0", most + 1)).is_ok());
        let objects = list(r#"{"":0}"#, MAX_REPLY_VALUES / 6);
        assert_eq!(parse_reply(&objects), Err(JsonError::TooMany(MAX_REPLY_VALUES)));
    }

    #[test]
    fn a_long_number_counts_as_the_object_that_marks_it() {
        let numbers = list("1e-400", MAX_REPLY_VALUES / 6);
        assert_eq!(parse_reply(&numbers), Err(JsonError::TooMany(MAX_REPLY_VALUES)));
    }
}
