//! A view of a schema that fits a budget.

mod contents;
mod detail;
mod logic;
mod part;
mod render;
#[cfg(test)]
mod tests;
mod writer;

use serde_json::{Value, json};

use self::detail::{Detail, LADDER, TEXT_LENGTHS};
use self::part::Part;
use self::render::render;

/// A view of `schema` whose compact JSON is at most `budget` bytes.
///
/// The view has no `$ref`, and accepts whatever `schema` does. Wherever it leaves something out, it
/// names the `part` that shows it. No view is smaller than `{}`, whatever the budget.
///
/// The error says that there is no such part, and which names come nearest.
pub(crate) fn compact(schema: &Value, part: Option<&str>, budget: usize) -> Result<Value, String> {
    let part = Part::find(schema, part.unwrap_or_default())?;
    let view = |detail| render(&part, detail, budget);
    if let Some(whole) = view(Detail::WHOLE) {
        return Ok(whole);
    }
    let Some((detail, fitting)) = first_fit(&LADDER, view) else {
        return Ok(json!({}));
    };
    // A step down the ladder may free far more than was needed. Descriptions get that room back.
    let longer = TEXT_LENGTHS.partition_point(|text| *text > detail.text);
    let wordier = first_fit(&TEXT_LENGTHS[..longer], |text| view(Detail { text, ..detail }));
    Ok(wordier.map_or(fitting, |(_, view)| view))
}

/// Bisects `steps`, which give ever smaller views, for the first whose view fits.
fn first_fit<T: Copy>(mut steps: &[T], view: impl Fn(T) -> Option<Value>) -> Option<(T, Value)> {
    let mut best = None;
    while let (before, [step, after @ ..]) = steps.split_at(steps.len() / 2) {
        steps = match view(*step) {
            Some(view) => {
                best = Some((*step, view));
                before
            }
            None => after,
        };
    }
    best
}
