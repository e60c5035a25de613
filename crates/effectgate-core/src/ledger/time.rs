//! The times that rules reckon from the one that they are given.

use std::time::Duration;

use jiff::Timestamp;

/// For how long a lookup or a notice is tried, before it is left to a person.
pub(super) const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

const FIRST_PAUSE: Duration = Duration::from_secs(1);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

/// By how much another node's settings may make a timer longer than this node would.
const LEEWAY: Duration = Duration::from_secs(60);

pub(super) fn after(now: Timestamp, wait: Duration) -> Timestamp {
    now.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// When to try again. The pause doubles with each of the `earlier` ones, from the first to the longest.
pub(super) fn next_try(now: Timestamp, earlier: u32) -> Timestamp {
    after(now, FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(earlier)).min(LONGEST_PAUSE))
}

/// Whether a timer of this `length` can `end` then only because the clock has been set back.
pub(super) fn is_too_far_off(end: Timestamp, length: Duration, now: Timestamp) -> bool {
    end > after(now, length.saturating_add(LEEWAY))
}
