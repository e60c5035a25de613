//! Schemas: converted to JSON Schema 2020-12 on import, kept as text, and assembled on demand.
//!
//! No reference is ever inlined. Each target becomes one definition that all tools share, so the
//! whole grows only as the description does, cycles or not.

mod assemble;
mod convert;
mod keyword;
mod library;
mod pattern;
mod tangle;
mod types;

use serde_json::Value;

pub(crate) use assemble::{Argument, assemble};
pub(crate) use library::Library;

/// What starts every `$ref` in a converted schema.
const DEFS: &str = "#/$defs/";

/// A converted schema, as text: a [`Value`] takes about ten times the memory.
pub(crate) struct Schema {
    text: Box<str>,
    /// The definitions that it refers to directly, as indices into [`Definitions`].
    uses: Box<[usize]>,
}

impl Schema {
    pub(crate) fn string() -> Self {
        Self { text: r#"{"type":"string"}"#.into(), uses: Box::default() }
    }

    fn value(&self) -> Value {
        // Conversion keeps within the parser's depth. Should that ever fail, nothing is accepted.
        serde_json::from_str(&self.text).unwrap_or(Value::Bool(false))
    }
}

/// The schemas that a description's inputs refer to.
pub(crate) struct Definitions(Box<[Definition]>);

struct Definition {
    name: Box<str>,
    schema: Schema,
}
