//! Arguments that a schema accepts.

mod check;
mod members;
mod number;
mod pattern;
mod search;
#[cfg(test)]
mod tests;
mod text;

use serde_json::Value;

use self::search::{Care, search};
use super::shape::Shape;

/// The smallest sensible arguments that `schema` accepts, if any can be found.
///
/// They are the required ones, and the body. Where the schema leaves room, no value is null, empty
/// or padded, since a path, a header or a form could not carry it.
pub(crate) fn example(schema: &Value) -> Option<Value> {
    let shape = Shape::of(schema);
    // The first guess is nearly always right, and checking it once is far cheaper than at each step.
    search(&shape, Care::Guess)
        .filter(|guess| check::accepts(&shape, guess))
        .or_else(|| search(&shape, Care::Check))
}
