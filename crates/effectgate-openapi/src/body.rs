//! An operation's request body.

use effectgate_core::http::is_json;
use effectgate_core::text::clip;
use serde_json::Value;

use crate::document::{Document, Version, flag, members, text};
use crate::error::Unusable;
use crate::media::{JSON, Media, as_json, preferred};
use crate::parameter::{Declared, Place};
use crate::schema::{Library, Schema};

/// The argument that holds the body.
pub(crate) const BODY: &str = "body";

/// A JSON body.
pub(crate) struct Body {
    pub(crate) media_type: String,
    pub(crate) required: bool,
    pub(crate) schema: Schema,
}

impl Body {
    /// The operation's body, if it has one. One that cannot be sent is left out if it is optional.
    pub(crate) fn read<'d>(
        document: &'d Document,
        operation: &'d Value,
        parameters: &[Declared<'d>],
        media: &Media<'d>,
        library: &mut Library<'d>,
    ) -> Result<Option<Self>, Unusable> {
        // Swagger makes the body a parameter, and OpenAPI 3 gives each media type its own schema.
        let (object, offer, schema) = match parameters.iter().find(|it| it.place == Place::Body) {
            Some(body) => (body.object, media.consumes(operation), &body.object["schema"]),
            None if document.version == Version::Swagger => return Ok(None),
            None => {
                let object = document.resolve(&operation["requestBody"])?;
                if !object.is_object() {
                    return Ok(None);
                }
                let content = &object["content"];
                let offer = preferred(members(content).map(|(offer, _)| offer)).unwrap_or(JSON);
                (object, offer, &document.resolve(&content[offer])?["schema"])
            }
        };
        let required = flag(&object["required"]) == Some(true);
        let is_bytes =
            !is_json(offer) && (schema["format"] == "binary" || schema["type"] == "file");
        match as_json(offer).filter(|_| !is_bytes) {
            Some(media_type) => {
                let schema = library.add(schema, text(&object["description"]))?;
                Ok(Some(Self { media_type: media_type.to_owned(), required, schema }))
            }
            None if required => Err(Unusable::Needs(format!("a body of `{}`", clip(offer, 100)))),
            None => Ok(None),
        }
    }
}
