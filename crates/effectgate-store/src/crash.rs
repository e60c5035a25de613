//! Named points at which a test can have the process die.

use std::sync::LazyLock;

/// Aborts the process if `EFFECTGATE_CRASH_AT` is this point's name. Without the `crash-points`
/// feature, which only tests turn on, it does nothing.
pub fn crash_point(name: impl std::fmt::Display) {
    if cfg!(feature = "crash-points") {
        static CHOSEN: LazyLock<Option<String>> =
            LazyLock::new(|| std::env::var("EFFECTGATE_CRASH_AT").ok());
        if CHOSEN.as_ref().is_some_and(|chosen| *chosen == name.to_string()) {
            std::process::abort();
        }
    }
}
