//! Promises that a test can have the gate break, to show that `effectgate drill` notices.

use std::sync::LazyLock;

const VARIABLE: &str = "EFFECTGATE_SABOTAGE";

/// Whether `EFFECTGATE_SABOTAGE` is this part's name, so that the part must fail at its job.
#[inline]
pub fn is_sabotaged(part: &str) -> bool {
    sabotage().is_some_and(|(_, chosen)| chosen == part)
}

/// The name and value of `EFFECTGATE_SABOTAGE`, for a child process.
///
/// There is none without the `sabotage` feature, which only tests turn on. Nor is there in a release
/// build, since building the tests beside the binary gives the binary their features.
#[inline]
pub fn sabotage() -> Option<(&'static str, &'static str)> {
    static CHOSEN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(VARIABLE).ok());
    if cfg!(all(feature = "sabotage", debug_assertions)) {
        CHOSEN.as_deref().map(|part| (VARIABLE, part))
    } else {
        None
    }
}
