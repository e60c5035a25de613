//! Effectgate's rules, without I/O: time and ids always arrive as arguments.
//!
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

pub mod digest;
pub mod http;
pub mod json;
pub mod schema;
pub mod text;
pub mod tool;
