//! Effectgate's durable memory, and the only maker of a [`Claim`].
//!
//! It runs the commands of [`effectgate_core::ledger`] against SQLite, and holds no rule of its own.
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

mod claim;
mod error;
mod open;
mod seal;
mod sqlite;
mod store;
mod tables;
mod watch;
mod writer;

pub use claim::{Admission, Claim, Lease};
pub use error::OpenError;
pub use open::Options;
pub use store::{Input, Store};
pub use tables::{Filter, Pulse};
pub use watch::Watch;
