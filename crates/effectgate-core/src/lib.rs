//! Effectgate's rules, without I/O: time and ids always arrive as arguments.
//!
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

pub mod action;
pub mod call;
pub mod cassette;
pub mod cost;
pub mod digest;
pub mod error;
pub mod expression;
pub mod grant;
pub mod http;
mod id;
pub mod json;
pub mod ledger;
pub mod lookup;
pub mod mcp;
pub mod outcome;
pub mod plan;
pub mod policy;
pub mod proposal;
pub mod question;
pub mod reply;
pub mod resource;
pub mod run;
pub mod schedule;
pub mod schema;
pub mod secret;
pub mod shape;
pub mod stream;
pub mod text;
pub mod timing;
pub mod tool;
