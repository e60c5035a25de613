//! Isolated processes, and the workspaces that they publish to.
//!
//! A [`Sandbox`] is a set of namespaces and a file system in memory, which exist only for as long as this
//! process holds them open. Each command is a bubblewrap process inside those. Nothing here decides whether
//! a command may run.
//!
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

mod archive;
mod capture;
mod copy;
mod cover;
mod folder;
#[cfg_attr(not(target_os = "linux"), path = "isolation/unsupported.rs")]
mod isolation;
mod journal;
mod path;
mod process;
mod publish;
mod sandbox;
mod spec;
mod workspace;

use effectgate_core::error::{Code, Error, error};

pub use self::archive::{Unpacked, pack};
pub use self::cover::{Cover, Covering, Home};
#[cfg(target_os = "linux")]
pub use self::isolation::exec;
pub use self::journal::{Entry, Journal, Stage};
pub use self::path::{SHARED, WORKSPACE};
pub use self::process::{Cursor, Launch, Output, Process, Status};
pub use self::publish::{Changes, Published};
pub use self::sandbox::Sandbox;
pub use self::spec::{GATE_ADDRESS, Limits, Spec, System};
pub use self::workspace::{Quota, Workspace};

/// Runs work on files off the runtime's threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|_| Err(error(Code::Unavailable, "the gate was interrupted")))
}

fn unavailable(why: impl std::fmt::Display) -> Error {
    error(Code::SandboxUnavailable, format!("commands cannot be isolated: {why}"))
}
