//! The store against real SQLite files.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod claims;
mod compile_fail;
mod durability;
mod support;
