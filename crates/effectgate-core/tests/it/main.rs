//! A seeded simulation of a cluster, which drives the real rules through faults and checks P2 to P5,
//! the promises of runs and budgets, and that no success is passed off as another.
//!
//! A schedule is a function of its seed alone. `EFFECTGATE_SIM_SCHEDULES` says how many are run, and
//! `EFFECTGATE_SIM_SEED` replays one with its trace (add `-- --nocapture` to see that of a pass).
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod clients;
mod database;
mod invoke;
mod node;
mod oracle;
mod people;
mod promises;
mod request;
mod runs;
mod scheduler;
mod terms;
mod upstream;
mod worker;
mod world;
mod writer;
