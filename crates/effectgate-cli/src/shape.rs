//! `fields`, `offset` and `limit`, as REST and MCP both take them.

use effectgate::internal::error;
use effectgate::{Code, Error, Shape};
use schemars::JsonSchema;
use serde::Deserialize;

/// The most pieces that one text of `fields` is cut into. It is well above the fields that a shape keeps.
const MAX_JOINED: usize = 4096;

/// The parts of the result to give: dotted paths, in a list or with commas between them.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`fields` is a list of dotted paths, or one text with commas between them"
)]
pub(crate) enum Fields {
    Joined(String),
    Listed(Vec<String>),
}

/// The fields of a text that has commas between them.
pub(crate) fn split_fields(joined: &str) -> impl Iterator<Item = &str> {
    joined.splitn(MAX_JOINED, ',')
}

pub(crate) fn shape(
    fields: Option<Fields>,
    offset: Option<usize>,
    limit: Option<usize>,
) -> Result<Shape, Error> {
    if limit == Some(0) {
        return Err(error(Code::BadRequest, "`limit` must be at least 1"));
    }
    let mut shape = Shape::default();
    shape.fields = match fields {
        None => Vec::new(),
        Some(Fields::Joined(text)) => split_fields(&text).map(str::to_owned).collect(),
        Some(Fields::Listed(fields)) => fields,
    };
    shape.fields.retain(|field| !field.trim().is_empty());
    (shape.offset, shape.limit) = (offset.unwrap_or_default(), limit);
    Ok(shape)
}
