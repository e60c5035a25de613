//! The gate as a program embeds it. The interfaces of the binary are tested in `effectgate-cli`.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod confirming;
mod corpus;
mod hook;
mod layers;
mod notifier;
mod questions;
mod recall;
mod recovery;
mod sharing;
mod streams;
mod support;
mod surface;
mod tools;
