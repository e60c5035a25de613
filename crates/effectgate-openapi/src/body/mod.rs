//! An operation's request body.

mod file;
mod form;
mod multipart;
mod parts;
mod read;
mod receive;

use effectgate_core::schema::Fault;
use serde_json::Value;

use crate::media::{self, BYTES};
use crate::schema::Schema;
use file::File;
pub(crate) use form::{Fields, stem};
pub(crate) use parts::IncomingPart;
pub(crate) use read::BodyReader;
pub(crate) use receive::receive;

/// The argument that holds the body.
pub(crate) const BODY: &str = "body";

pub(crate) struct Body {
    pub(crate) required: bool,
    pub(crate) schema: Schema,
    media_type: String,
    format: Format,
}

/// How the argument becomes bytes.
enum Format {
    Json,
    Form(Fields),
    Multipart {
        fields: Fields,
        /// The kind of JSON that takes the same fields, for a call that has no file.
        without_files: Option<String>,
    },
    Text,
    Bytes {
        /// The media types and ranges that a file may state.
        offered: Vec<String>,
    },
}

/// A body as it is sent.
pub(crate) struct Content {
    pub(crate) media_type: String,
    pub(crate) bytes: Vec<u8>,
}

impl Body {
    pub(crate) fn write(&self, value: &Value) -> Result<Content, Fault> {
        let own = &*self.media_type;
        match &self.format {
            Format::Json => Ok(Content::new(own, value.to_string())),
            Format::Form(fields) => Ok(Content::new(own, fields.urlencode(BODY, value)?)),
            Format::Multipart { fields, without_files: Some(json) }
                if !multipart::has_file(value) =>
            {
                fields.members(BODY, value)?;
                Ok(Content::new(json, value.to_string()))
            }
            Format::Multipart { fields, .. } => multipart::write(own, fields, value),
            Format::Text => {
                let text = value.as_str().ok_or_else(|| Fault::new(BODY, "must be a string"))?;
                Ok(Content::new(own, text))
            }
            Format::Bytes { offered } => {
                let file = File::read(value).map_err(|why| Fault::new(BODY, why.to_string()))?;
                match file.media_type {
                    Some(stated) if !offered.iter().any(|it| media::admits(it, stated)) => {
                        let message = format!("must be one of: {}", offered.join(", "));
                        Err(Fault::new(format_args!("{BODY}.media_type"), message))
                    }
                    stated => Ok(Content::new(stated.unwrap_or(own), file.bytes)),
                }
            }
        }
    }
}

impl Content {
    fn new(media_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { media_type: media_type.to_owned(), bytes: bytes.into() }
    }
}

/// What to call a file that does not say what it is, where `offer` is asked for.
fn file_label(offer: &str) -> &str {
    if media::is_concrete(offer) { offer.trim() } else { BYTES }
}
