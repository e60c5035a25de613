//! Removing a secret that a whole reply has in pieces, which a client would join as it does a stream's.

use std::iter;

use serde_json::Value;

use super::Filter;
use crate::json;
use crate::stream::cuts_in;

const TOO_MANY: &str = "it has too many lists of pieces to search";

/// The members that show a list to be a model's stream, sent as one JSON array.
const CHUNKS: [&str; 2] = ["candidates", "choices"];

impl Filter {
    /// A model's reply may be a list of chunks, and may list its text a second time, token by token.
    pub(super) fn pieces(&self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::Array(items) if items.iter().any(is_chunk) => self.splice(value),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.pieces(item)),
            Value::Object(members) => members.iter_mut().try_for_each(|(name, member)| {
                if name.starts_with("logprobs") { self.splice(member) } else { self.pieces(member) }
            }),
            _ => Ok(()),
        }
    }

    fn splice(&self, value: &mut Value) -> Result<(), String> {
        cuts_in(iter::once(&*value), &self.scrubber).map_err(|_| TOO_MANY)?.make(0, value);
        Ok(())
    }

    /// Filters the JSON Lines in `text` as a stream of events. A line that has no piece of a secret keeps
    /// its bytes.
    pub(super) fn lines(&self, text: Vec<u8>) -> Result<Vec<u8>, String> {
        let lines = text.split_inclusive(|byte| *byte == b'\n').map(Line::of);
        let values = lines.clone().map(|line| line.value());
        let mut cuts = cuts_in(values, &self.scrubber).map_err(|_| TOO_MANY)?;
        if cuts.is_empty() {
            return Ok(text);
        }
        let mut clean = Vec::with_capacity(text.len());
        for (number, line) in (0..).zip(lines) {
            let changed = cuts.has(number).then(|| {
                let mut value = line.value();
                cuts.make(number, &mut value);
                json::long::to_string(&value)
            });
            let object = changed.as_ref().map_or(line.object, String::as_bytes);
            [line.before, object, line.after].iter().for_each(|part| clean.extend_from_slice(part));
        }
        Ok(clean)
    }
}

fn is_chunk(item: &Value) -> bool {
    CHUNKS.iter().any(|name| item[name].is_array())
}

/// One line, as the object in it and what surrounds that.
struct Line<'a> {
    before: &'a [u8],
    object: &'a [u8],
    after: &'a [u8],
}

impl<'a> Line<'a> {
    fn of(line: &'a [u8]) -> Self {
        let start = line.iter().position(|byte| *byte == b'{').unwrap_or(line.len());
        let (before, rest) = line.split_at(start);
        let (object, after) = rest.split_at(rest.trim_ascii_end().len());
        Self { before, object, after }
    }

    fn value(&self) -> Value {
        let text = self.object.ends_with(b"}").then(|| String::from_utf8_lossy(self.object));
        text.and_then(|it| json::parse_reply(it.as_bytes()).ok()).unwrap_or_default()
    }
}
