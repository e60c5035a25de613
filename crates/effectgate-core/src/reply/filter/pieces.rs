//! Removing a secret that a whole reply has in pieces, which a client would join as it does a stream's.

use serde_json::Value;

use super::Filter;
use crate::json;
use crate::stream::{Splicer, StreamEvent};

const TOO_MANY: &str = "it has too many lists of pieces to search";

/// The members that show a list to be a model's stream, sent as one JSON array.
const CHUNKS: [&str; 2] = ["candidates", "choices"];

impl Filter {
    /// A model's reply may be a list of chunks, and may list its text a second time, token by token.
    pub(super) fn pieces(&self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::Array(items) if items.first().is_some_and(is_chunk) => self.splice(value),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.pieces(item)),
            Value::Object(members) => members.iter_mut().try_for_each(|(name, member)| {
                if name.starts_with("logprobs") { self.splice(member) } else { self.pieces(member) }
            }),
            _ => Ok(()),
        }
    }

    fn splice(&self, value: &mut Value) -> Result<(), String> {
        let passed = Splicer::default().pass(value.take(), true, &self.scrubber);
        *value = passed.map_err(|_| TOO_MANY)?;
        Ok(())
    }

    /// Filters JSON Lines as a stream of events. A line that has no piece of a secret keeps its bytes.
    pub(super) fn lines(&self, body: &[u8]) -> Result<Vec<u8>, String> {
        let lines = body.split_inclusive(|byte| *byte == b'\n').map(Line::of);
        let (mut clean, mut unwritten) = (Vec::with_capacity(body.len()), lines.clone());
        let mut write = |events: Vec<StreamEvent>| {
            for (event, line) in events.iter().zip(&mut unwritten) {
                line.write(&event.data, &mut clean);
            }
        };
        let mut splicer = Splicer::default();
        for line in lines {
            let event = StreamEvent { event: None, id: None, data: line.value() };
            write(splicer.push(event, &self.scrubber).map_err(|_| TOO_MANY)?);
        }
        write(splicer.flush(true));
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
        json::parse_reply(self.object).unwrap_or_default()
    }

    /// Writes the line with `value` in place of its own.
    fn write(&self, value: &Value, to: &mut Vec<u8>) {
        let changed = (*value != self.value()).then(|| json::long::to_string(value));
        let object = changed.as_ref().map_or(self.object, String::as_bytes);
        [self.before, object, self.after].iter().for_each(|part| to.extend_from_slice(part));
    }
}
