//! A file among the arguments: `{"base64", "filename"?, "media_type"?}`.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Value, json};

use crate::media::is_concrete;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) struct File<'v> {
    pub(super) bytes: Vec<u8>,
    pub(super) filename: Option<&'v str>,
    pub(super) media_type: Option<&'v str>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum BadFile {
    #[error(r#"must be a file: {{"base64": ..., "filename"?: ..., "media_type"?: ...}}"#)]
    Shape,
    #[error("its `base64` is not valid base64")]
    Base64,
    #[error("its `media_type` is not a media type, such as `image/png`")]
    MediaType,
}

/// The argument for a file that a client has sent.
pub(super) fn argument(bytes: &[u8], filename: Option<&str>, media_type: Option<&str>) -> Value {
    let mut file = json!({"base64": BASE64.encode(bytes)});
    for (key, stated) in [("filename", filename), ("media_type", media_type)] {
        if let Some(stated) = stated.filter(|it| !it.is_empty()) {
            file[key] = stated.into();
        }
    }
    file
}

impl<'v> File<'v> {
    /// Whether `value` has the shape of a file.
    pub(super) fn is_one(value: &Value) -> bool {
        let belongs = |key: &String| matches!(&**key, "base64" | "filename" | "media_type");
        value["base64"].is_string() && value.as_object().is_some_and(|it| it.keys().all(belongs))
    }

    pub(super) fn read(value: &'v Value) -> Result<Self, BadFile> {
        let encoded = value["base64"].as_str().ok_or(BadFile::Shape)?;
        let media_type = value["media_type"].as_str();
        if media_type.is_some_and(|it| !is_concrete(it)) {
            return Err(BadFile::MediaType);
        }
        // The `base64` command wraps its lines.
        let bytes =
            BASE64.decode(encoded.replace(['\r', '\n'], "")).map_err(|_| BadFile::Base64)?;
        Ok(Self { bytes, filename: value["filename"].as_str(), media_type })
    }
}
