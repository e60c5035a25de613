//! How one process shares its memory and its processors among large requests.
//!
//! Each request runs [`within`] an [`Account`]. Code that is about to hold much of the request or of its
//! reply says so through [`Part`], and code that works on either does so through [`heavy`]. The account
//! travels with the task, so nothing in between has to pass it on. Without an account, and for a small
//! request, nothing here waits or refuses.
//!
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

mod account;
mod boxed;
mod budget;
mod part;
mod turns;

pub use account::{Account, carry, sleep, timeout, within, within_callers_task};
pub use boxed::boxed;
pub use budget::{SMALL, bytes_in_flight};
pub use part::{Owed, Part, owe_reply, shortage, was_short};
pub use turns::{Turn, heavy, heavy_if, is_large, metered, turn};
