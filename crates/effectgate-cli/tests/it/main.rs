//! The binary, as its users meet it. What was sent is counted at the upstream, never in our tables.
#![cfg(unix)]
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod approvals;
mod arguments;
mod bad_input;
mod cluster;
mod crash_points;
mod crashes;
mod credentials;
mod deciding;
mod discovery;
mod doctor;
mod doors;
mod first_run;
mod harness;
mod importing;
mod network;
mod presets;
mod reconciling;
mod redirects;
mod revisions;
mod sending;
mod shaping;
mod storage;
mod tenants;
mod tuning;
mod upkeep;
