//! Writing a form as `multipart/*`.

use std::borrow::Cow;

use effectgate_core::digest::Hasher;
use effectgate_core::http::is_json;
use effectgate_core::schema::Fault;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::file::{BadFile, File};
use super::form::{Encoding, Fields, fault, leaves, occurrences};
use super::{BODY, Content, file_label};
use crate::growth;
use crate::media::{self, JSON};
use crate::name::hex_prefix;
use crate::style::{Unwritable, spell};

/// How many bytes of a digest make a boundary, as two hexadecimal digits each.
const BOUNDARY_BYTES: usize = 20;

struct OutgoingPart {
    head: String,
    content: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
enum BadPart {
    #[error(transparent)]
    File(#[from] BadFile),
    #[error(transparent)]
    Value(#[from] Unwritable),
    #[error("the name of a field or a file cannot contain a control character or a backslash")]
    Name,
}

/// Whether any field of `form` holds a file.
pub(super) fn has_file(form: &Value) -> bool {
    form.as_object().into_iter().flatten().any(|(_, value)| holds_file(value))
}

pub(super) fn write(media_type: &str, fields: &Fields, form: &Value) -> Result<Content, Fault> {
    let mut all = Vec::new();
    for (name, value) in fields.members(BODY, form)? {
        all.extend(parts(name, value, fields).map_err(|why| fault(BODY, name, why))?);
    }
    let boundary = boundary(&all);
    let mut bytes = Vec::new();
    for OutgoingPart { head, content } in all {
        bytes.extend(format!("--{boundary}\r\n{head}\r\n").into_bytes());
        bytes.extend(content);
        bytes.extend(b"\r\n");
    }
    bytes.extend(format!("--{boundary}--\r\n").into_bytes());
    let media_type = format!("{}; boundary={boundary}", media::essence(media_type));
    Ok(Content { media_type, bytes })
}

/// A digest of the parts: one call always gives one request, and no part can contain its boundary.
fn boundary(parts: &[OutgoingPart]) -> String {
    let add = |hasher: Hasher, part: &OutgoingPart| hasher.text(&part.head).bytes(&part.content);
    hex_prefix(parts.iter().fold(Hasher::new("multipart boundary"), add), BOUNDARY_BYTES)
}

fn holds_file(value: &Value) -> bool {
    occurrences(value).is_ok_and(|values| values.iter().any(File::is_one))
}

fn parts(name: &str, value: &Value, fields: &Fields) -> Result<Vec<OutgoingPart>, BadPart> {
    let declared = match fields.encodings.get(name) {
        // A style gives the same pairs as in a query, each as a part and without its escapes.
        Some(Encoding::Styled(style)) if !holds_file(value) => {
            let pairs = style.write(name, value)?;
            let pairs = pairs.split('&').filter_map(|pair| pair.split_once('='));
            let plain =
                |(name, text)| OutgoingPart::new(&unescape(name), None, None, &*unescape(text));
            return pairs.map(plain).collect();
        }
        Some(Encoding::Typed(offered)) => offered.split(',').next().unwrap_or_default(),
        None if fields.brackets => {
            let leaves = leaves(name.to_owned(), value)?;
            return leaves.iter().map(|(name, leaf)| part(name, leaf, "")).collect();
        }
        _ => "",
    };
    occurrences(value)?.iter().map(|value| part(name, value, declared)).collect()
}

fn part(name: &str, value: &Value, declared: &str) -> Result<OutgoingPart, BadPart> {
    if File::is_one(value) {
        let File { bytes, filename, media_type } = File::read(value)?;
        // Without a filename, most servers take the part for a plain field.
        let filename = filename.filter(|it| !it.is_empty()).unwrap_or(name);
        return OutgoingPart::new(
            name,
            Some(filename),
            media_type.or(Some(file_label(declared))),
            bytes,
        );
    }
    let declared = media::is_concrete(declared).then(|| declared.trim());
    match (value, declared) {
        (_, Some(json)) if is_json(json) => {
            OutgoingPart::new(name, None, declared, value.to_string())
        }
        (Value::Array(_) | Value::Object(_), _) => {
            OutgoingPart::new(name, None, Some(JSON), value.to_string())
        }
        _ => OutgoingPart::new(name, None, declared, &*spell(value)?),
    }
}

impl OutgoingPart {
    fn new(
        name: &str,
        filename: Option<&str>,
        media_type: Option<&str>,
        content: impl Into<Vec<u8>>,
    ) -> Result<Self, BadPart> {
        let mut head = format!("Content-Disposition: form-data; name={}", quoted(name)?);
        if let Some(filename) = filename {
            head += &format!("; filename={}", quoted(filename)?);
        }
        if let Some(media_type) = media_type {
            head += &format!("\r\nContent-Type: {media_type}");
        }
        growth::add(head.len() + 2 * BOUNDARY_BYTES)?;
        Ok(Self { head: head + "\r\n", content: content.into() })
    }
}

/// Quotes as browsers do. Servers disagree on whether a backslash escapes, so none is let through.
fn quoted(name: &str) -> Result<String, BadPart> {
    if name.contains(|it: char| it.is_control() || it == '\\') {
        return Err(BadPart::Name);
    }
    Ok(format!("\"{}\"", name.replace('"', "%22")))
}

fn unescape(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}
