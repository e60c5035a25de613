//! Effectgate's durable memory, and the only maker of a [`Claim`].
//!
//! It runs the commands of [`effectgate_core::ledger`] against SQLite or PostgreSQL, and holds no rule
//! of its own. This crate is internal. Programs use the `effectgate` crate, whose API is stable.

mod backup;
mod call_cache;
mod chain_keys;
mod checkpoint;
mod claim;
mod clock;
mod connections;
mod crash;
mod driver;
mod error;
mod key_file;
mod open;
mod parts;
mod peek;
mod relocate;
mod rotate;
mod runs;
mod sabotage;
mod seal;
mod store;
mod tables;
mod vault;
mod watch;
mod writer;

pub use backup::{Restore, backup};
pub use claim::{Admission, Claim, Lease};
pub use crash::crash_point;
pub use error::OpenError;
pub use key_file::KEY_FILE;
pub use open::{DATABASE_FILE, Place, keep_out_of_git, make_private_folder};
pub use parts::Input;
pub use peek::{peek_at_directory, peek_at_secrets};
pub use relocate::Relocation;
pub use rotate::rotate_key;
pub use runs::Task;
pub use sabotage::{is_sabotaged, sabotage};
pub use store::Store;
pub use tables::due_work::DueWork;
pub use tables::list::{Filter, GrantFilter, Outcomes, PlanFilter, RunFilter, ScheduleFilter};
pub use vault::{Contents, MAX_SECRETS, Registration, TokenTerms, Vault, reply_name};
pub use watch::Watch;
