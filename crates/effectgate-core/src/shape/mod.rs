//! Giving an agent the part of a result that it asked for, and no more than it can take.
//!
//! Nothing here can fail. What cannot be done as asked is said in the result's `note`, because an
//! error after a success would invite a duplicate.

mod page;
mod project;
mod prune;

use std::io;

use serde::Serialize;

use crate::call::CallResult;

/// What a size limit leaves for a result's own fields, and for the note that cutting it adds.
const OVERHEAD: usize = 900;

/// The least that is left for the body, however large the headers are.
const MIN_BUDGET: usize = 256;

/// Which part of a result to give. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// Dotted paths into the body, which pass through arrays, as in `data.id`. A number picks one
    /// item, as in `data.3.text`.
    pub fields: Vec<String>,
    /// How many items of the body's main list to skip.
    pub offset: usize,
    /// The most items of that list to give.
    pub limit: Option<usize>,
}

/// Whether [`apply`] would certainly change nothing.
pub fn leaves_whole(result: &CallResult, shape: &Shape, max_bytes: Option<usize>) -> bool {
    result.body.is_null()
        || (*shape == Shape::default() && max_bytes.is_none_or(|max| size(result) <= max))
}

/// Shapes `result` so that, as JSON, it has at most `max_bytes`. `how` says by what means the same
/// call can be read again, to complete "To get the rest, ...".
pub fn apply(
    result: &mut CallResult,
    shape: &Shape,
    max_bytes: Option<usize>,
    how: impl FnOnce() -> String,
) {
    if leaves_whole(result, shape, max_bytes) {
        return;
    }
    let mut notes: Vec<String> = result.note.take().into_iter().collect();
    if !shape.fields.is_empty() {
        notes.extend(project::project(&mut result.body, &shape.fields));
    }

    let budget = max_bytes.map_or(usize::MAX, |max| {
        let rest = OVERHEAD + size(&result.headers) + size(&result.next_calls) + size(&notes);
        max.saturating_sub(rest).max(MIN_BUDGET)
    });
    let cut = page::cut(&mut result.body, shape, budget);
    let next_offset = cut.page.as_ref().and_then(|page| page.next_offset);
    if next_offset.is_some() || cut.pruned {
        result.truncated = true;
        let by_offset = next_offset
            .map(|offset| format!("`offset` {offset} and the same `fields` and `limit`"));
        let by_fields = cut.pruned.then(|| {
            "`fields` that name a value that was cut short, as in `items.3.text`".to_owned()
        });
        let ways: Vec<_> = by_offset.into_iter().chain(by_fields).collect();
        let (how, ways) = (how(), ways.join(", or with "));
        notes.push(format!(
            "This is a part. To get the rest, {how} with {ways}. Nothing is sent again."
        ));
    } else if cut.page.is_none() && (shape.offset > 0 || shape.limit.is_some()) {
        notes.push("The body has no list to take a page of.".to_owned());
    }
    result.page = cut.page;
    result.note = (!notes.is_empty()).then(|| notes.join(" "));
}

/// The bytes that `value` takes as compact JSON.
pub fn size(value: &(impl Serialize + ?Sized)) -> usize {
    struct Count(usize);

    impl io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut count = Count(0);
    let _ = serde_json::to_writer(&mut count, value);
    count.0
}

#[cfg(test)]
mod tests;
