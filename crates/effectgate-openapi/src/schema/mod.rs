//! Schemas: converted to JSON Schema 2020-12 on import, kept as text, and assembled on demand.
//!
//! No reference is ever inlined. Each target becomes one definition that all tools share, so the
//! whole grows only as the description does, cycles or not.

mod assemble;
mod convert;
mod identity;
mod keyword;
mod library;
mod shape;
mod tangle;
mod types;

pub(crate) use assemble::{Argument, assemble, standalone};
pub(crate) use convert::Role;
pub use identity::schema_identity;
pub(crate) use library::Library;
use serde_json::{Value, json};
pub(crate) use shape::Shape;

/// What starts every `$ref` in a converted schema.
const DEFS: &str = "#/$defs/";

/// A converted schema, as text: a [`Value`] takes about ten times the memory.
pub(crate) struct Schema {
    text: Box<str>,
    /// The definitions that it refers to directly, as indices into [`Definitions`].
    uses: Box<[usize]>,
}

impl Schema {
    pub(crate) fn any() -> Self {
        Self::new(json!({}), "", Vec::new())
    }

    pub(crate) fn string() -> Self {
        Self::new(json!({"type": "string"}), "", Vec::new())
    }

    /// A whole document, such as one of XML, as a string.
    pub(crate) fn text(media_type: &str, about: &str) -> Self {
        let about = format!("Text of type `{media_type}`. {about}");
        Self::new(json!({"type": "string"}), about.trim_end(), Vec::new())
    }

    pub(crate) fn file(about: &str) -> Self {
        Self::new(file(), about, Vec::new())
    }

    /// An object with these members and no others.
    pub(crate) fn object<'a>(members: impl Iterator<Item = Argument<'a>>) -> Self {
        let members: Vec<_> = members.collect();
        let uses = members.iter().flat_map(|it| &it.schema.uses).copied().collect();
        Self::new(assemble::closed_object(&members, Self::value), "", uses)
    }

    pub(crate) fn is_string(&self) -> bool {
        self.value()["type"] == "string"
    }

    fn new(mut value: Value, about: &str, mut uses: Vec<usize>) -> Self {
        if value.is_object() && !about.is_empty() {
            value["description"] = about.into();
        }
        uses.sort_unstable();
        uses.dedup();
        Self { text: value.to_string().as_str().into(), uses: uses.into() }
    }

    fn value(&self) -> Value {
        // Conversion keeps within the parser's depth. Should that ever fail, nothing is accepted.
        serde_json::from_str(&self.text).unwrap_or(Value::Bool(false))
    }
}

/// The schema of a file among the arguments.
fn file() -> Value {
    json!({
        "type": "object",
        "properties": {
            "base64": {"type": "string", "contentEncoding": "base64"},
            "filename": {"type": "string"},
            "media_type": {"type": "string"},
        },
        "required": ["base64"],
        "additionalProperties": false,
    })
}

/// The schemas that a description's inputs refer to.
pub(crate) struct Definitions(Box<[Definition]>);

struct Definition {
    name: Box<str>,
    schema: Schema,
}
