//! The public handles, and what only the binary needs. They translate, and hold no rule.

pub(crate) mod activation;
pub(crate) mod backup;
pub(crate) mod builder;
mod changed_tools;
mod data_move;
mod draft;
pub(crate) mod gate;
mod instance;
pub mod internal;
pub(crate) mod resource;
pub(crate) mod session;
