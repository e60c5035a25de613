//! The only Effectgate code that dials out: address guard, credentials and sending once.
//!
//! It redirects no write, repeats no request and reads no proxy setting from the environment.
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

mod credential;
mod dial;
mod exchange;
mod guard;
mod plain;
mod redirect;
mod secret;
mod upstream;

pub use credential::{Auth, Username};
pub use exchange::Limits;
pub use guard::Guard;
pub use plain::{PlainClient, PlainError};
pub use secret::SecretSource;
pub use upstream::{Prepared, Settings, Upstream};

/// The `User-Agent` of a source that sets no other.
pub const USER_AGENT: &str = concat!("effectgate/", env!("CARGO_PKG_VERSION"));
