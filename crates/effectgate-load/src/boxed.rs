//! Keeping rare branches from slowing a small request.

use std::pin::Pin;

/// Boxes the future that `make` gives, for a branch that a small request does not take.
///
/// `Box::pin` keeps such a future out of its caller's future, but first builds it in the caller's stack frame.
/// Every poll of the caller then touches each page of that frame, whichever branch it takes.
#[inline(never)]
pub fn boxed<'a, F: Future + Send + 'a>(
    make: impl FnOnce() -> F,
) -> Pin<Box<dyn Future<Output = F::Output> + Send + 'a>> {
    Box::pin(make())
}
