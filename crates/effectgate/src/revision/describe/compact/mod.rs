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

use self::detail::{ALL, AMPLE_TEXT, Detail, LADDER, TEXT_LENGTHS};
use self::part::Part;
use self::render::render;
use self::writer::size;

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

    // A step down the ladder may free far more than was needed. That room goes back to
    // descriptions, and then to as many folded parts as it will open.
    let longest = if detail.reach == ALL { ALL } else { AMPLE_TEXT };
    let lengths = TEXT_LENGTHS.into_iter().filter(|text| *text > detail.text && *text <= longest);
    let wordier: Vec<_> = lengths.map(|text| Detail { text, ..detail }).collect();
    let (detail, fitting) = first_fit(&wordier, view).unwrap_or((detail, fitting));
    Ok(view(Detail { spare: budget - size(&fitting), ..detail }).unwrap_or(fitting))
}

/// Bisects `steps`, which give ever smaller views, for the first whose view fits.
fn first_fit(
    mut steps: &[Detail],
    view: impl Fn(Detail) -> Option<Value>,
) -> Option<(Detail, Value)> {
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
