//! The public handles, and what only the binary needs. They translate, and hold no rule.

pub(crate) mod activation;
pub(crate) mod backup;
pub(crate) mod builder;
pub(crate) mod gate;
pub(crate) mod instance;
pub(crate) mod resource;
pub(crate) mod session;
