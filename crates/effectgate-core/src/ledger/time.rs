//! The times that rules reckon from the one that they are given.

use std::time::Duration;

use jiff::Timestamp;

/// For how long a lookup or a notice is tried, before it is left to a person.
pub(super) const PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

pub(super) fn after(now: Timestamp, wait: Duration) -> Timestamp {
    now.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// When to try again. The pause doubles with each of the `earlier` ones, from the first to the longest.
pub(super) fn next_try(now: Timestamp, earlier: u32) -> Timestamp {
    after(now, FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(earlier)).min(LONGEST_PAUSE))
}
