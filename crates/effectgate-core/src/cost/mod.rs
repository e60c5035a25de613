//! Counting the work that an agent's arguments cause, so that it can be stopped at a limit.
//!
//! Work is counted in steps and not in time, so that the same call always gets the same answer. The
//! count belongs to the thread, since the validator and the CEL interpreter pass no state of ours
//! to the code that they call.

#[cfg(test)]
mod oracle;

use std::cell::Cell;

/// What [`briefly`] allows: a millisecond or two.
const BRIEF_STEPS: usize = 200_000;

thread_local! {
    /// The steps that are left to the innermost [`within`]; below zero once it has passed its limit.
    static LEFT: Cell<i64> = const { Cell::new(i64::MAX) };
}

/// What some work gave, and what it cost.
#[derive(Debug)]
pub struct Measured<T> {
    /// What the work gave. Past the limit, that is not to be relied on.
    pub value: T,
    /// The steps that the work took, up to one more than its limit.
    pub steps: usize,
    /// Whether the work passed its limit.
    pub is_over: bool,
}

impl<T> Measured<T> {
    /// The value, if the work kept to its limit.
    pub fn finished(self) -> Option<T> {
        (!self.is_over).then_some(self.value)
    }
}

/// Runs `work` with `limit` steps to spend. Inside other such work, it spends from that limit too.
pub fn within<T>(limit: usize, work: impl FnOnce() -> T) -> Measured<T> {
    let outer = LEFT.get();
    let frame = Frame { outer, granted: outer.min(signed(limit)) };
    LEFT.set(frame.granted);
    let value = work();
    Measured { value, steps: frame.spent().unsigned_abs() as usize, is_over: is_over() }
}

/// What `work` gives, if it is cheap enough for a thread that serves other requests.
pub fn briefly<T>(work: impl FnOnce() -> T) -> Option<T> {
    within(BRIEF_STEPS, work).finished()
}

/// Counts `steps`, and says whether the work is still within its limit.
#[inline]
pub fn spend(steps: usize) -> bool {
    let left = LEFT.get().saturating_sub(signed(steps));
    LEFT.set(left);
    left >= 0
}

/// The steps that the work may still take.
pub(crate) fn left() -> usize {
    usize::try_from(LEFT.get().max(0)).unwrap_or(usize::MAX)
}

/// Whether the work has passed its limit.
#[inline]
pub(crate) fn is_over() -> bool {
    LEFT.get() < 0
}

/// Whether the work has passed its limit by more than `steps`.
pub(crate) fn is_over_by(steps: usize) -> bool {
    LEFT.get() < -signed(steps)
}

#[inline]
fn signed(steps: usize) -> i64 {
    i64::try_from(steps).unwrap_or(i64::MAX)
}

/// Hands the count back to the enclosing work, even after a panic.
struct Frame {
    outer: i64,
    granted: i64,
}

impl Frame {
    fn spent(&self) -> i64 {
        self.granted.saturating_sub(LEFT.get().max(-1)).max(0)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        LEFT.set(self.outer - self.spent());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_work_spends_from_the_outer_limit_too() {
        let outer = within(100, || {
            assert!(within(10, || spend(usize::MAX)).is_over);
            assert_eq!(within(1000, || spend(89)).finished(), Some(true));
            assert!(within(1000, || spend(1)).is_over);
        });
        assert_eq!((outer.steps, outer.is_over), (101, true));
        assert_eq!(briefly(|| spend(1)), Some(true));
    }

    crate::secret::properties!(
        validation_stops_at_its_limit_or_agrees_with_the_plain_validator,
        an_expression_stops_at_its_limit_or_agrees_with_the_plain_interpreter,
    );
}
