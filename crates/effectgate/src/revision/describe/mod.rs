//! Showing an agent how to call a tool: its schema, cut to size, and arguments that it accepts.
//!
//! An input schema may be cyclic, and megabytes large. Nothing here ever expands one in full.

mod compact;
mod example;
mod shape;
mod types;

pub(crate) use self::compact::compact;
pub(crate) use self::example::example;

/// The argument that holds a request's body. It matters even where it is optional.
const BODY: &str = "body";
