//! Checks of a configuration that an operator runs by hand. None of them needs a running gate.

pub(crate) mod doctor;
pub(crate) mod drill;
pub(crate) mod policy_test;
