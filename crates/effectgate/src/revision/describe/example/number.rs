//! Numbers within a schema's bounds.

use serde_json::Value;

use crate::revision::describe::shape::Shape;

/// Below this, a double holds every integer.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;

/// The most multiples that are offered.
const MAX_OFFERED: usize = 12;

/// Numbers that may suit `shape`, the nearest to one first. Each `variant` starts with another.
pub(super) fn numbers(shape: &Shape<'_>, variant: usize) -> Vec<Value> {
    let all = |keyword| shape.all(keyword).filter_map(Value::as_f64);
    let low = all("minimum").chain(all("exclusiveMinimum")).fold(f64::MIN, f64::max);
    let high = all("maximum").chain(all("exclusiveMaximum")).fold(f64::MAX, f64::min);
    let takes_fractions = shape.types().includes("number");
    let is_allowed = |number: &f64| {
        (low..=high).contains(number)
            && all("exclusiveMinimum").chain(all("exclusiveMaximum")).all(|it| it != *number)
            && (takes_fractions || number.fract() == 0.0)
    };

    let step = all("multipleOf").reduce(f64::max).unwrap_or(1.0);
    let start = (1.0_f64.max(low).min(high) / step).ceil();
    let offsets = || (0..variant + MAX_OFFERED).map(|offset| offset as f64);
    let multiples = offsets().chain(offsets().skip(1).map(|offset| -offset));
    // No whole number need lie between the bounds.
    let between = offsets().map(|offset| low + (high - low) / (offset + 2.0));
    let found = multiples.map(|offset| (start + offset) * step).chain(between).filter(is_allowed);
    let mut numbers: Vec<_> = found.skip(variant).take(MAX_OFFERED).map(written).collect();
    // A bound as it is written keeps the digits that a double would lose.
    let bounds = shape.all("minimum").chain(shape.all("maximum"));
    numbers.extend(bounds.cloned());
    numbers
}

fn written(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < MAX_EXACT {
        (number as i64).into()
    } else {
        number.into()
    }
}
