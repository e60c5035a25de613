//! The gate as a program embeds it. The doors of the binary are tested in `effectgate-cli`.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod hook;
mod notifier;
mod sharing;
mod support;
mod tools;
