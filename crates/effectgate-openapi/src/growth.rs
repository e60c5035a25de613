//! A limit on how much larger a request can be than its arguments.
//!
//! A form repeats a field's name for each item under it, and spells `1e300` with all its zeros. Unchecked,
//! 60 kB of arguments could take gigabytes. Strings are written once, and so are not counted.

use effectgate_core::cost;
use serde_json::Value;

use crate::style::Unwritable;

/// The bytes that any request may add.
const BASE: usize = 256 << 10;

/// What each value of the arguments adds to that.
const FOR_A_VALUE: usize = 256;

/// What each byte of a key adds: it may be escaped, and is counted at more than one stage.
const FOR_A_KEY_BYTE: usize = 8;

/// The most that a request may add.
const MOST: usize = 32 << 20;

/// Runs `write`, which makes a request of `arguments`, under the limit.
pub(crate) fn limited<T>(arguments: &Value, write: impl FnOnce() -> T) -> T {
    cost::within(MOST.min(BASE + allowance(arguments)), write).value
}

/// Counts `bytes` that the request has beyond its strings.
pub(crate) fn add(bytes: usize) -> Result<(), Unwritable> {
    if cost::spend(bytes) { Ok(()) } else { Err(Unwritable::TooLong) }
}

fn allowance(value: &Value) -> usize {
    let member = |(key, member): (&String, _)| key.len() * FOR_A_KEY_BYTE + allowance(member);
    let inside = match value {
        Value::Array(items) => items.iter().map(allowance).sum(),
        Value::Object(members) => members.iter().map(member).sum(),
        _ => 0,
    };
    FOR_A_VALUE + inside
}
