//! The store against real SQLite files and a real PostgreSQL server.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod batches;
mod claims;
mod compile_fail;
mod durability;
mod outages;
mod postgres;
mod support;
