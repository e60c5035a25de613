//! Taking a `multipart/*` body apart.

use effectgate_core::http::is_json;
use effectgate_core::json::{Allowance, Path};
use effectgate_core::schema::{Fault, Outline};
use serde_json::Value;

use super::file;
use crate::incoming::{Given, MAX_FIELDS, Pair, Text, Unreadable, parse_json};
use crate::media;

/// RFC 2046 says 70, which some clients exceed.
const MAX_BOUNDARY_BYTES: usize = 200;

/// One part, as a client sent it.
pub(crate) struct IncomingPart<'r> {
    filename: Option<String>,
    media_type: Option<&'r str>,
    content: &'r [u8],
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Malformed {
    #[error(
        "its `content-type` has no usable `boundary`; let the client's library set that header"
    )]
    Boundary,
    #[error(
        "its parts do not end with the closing boundary; send the whole body, and nothing after it"
    )]
    Unclosed,
    #[error(
        "a part's headers cannot be read; write each once, in UTF-8, and end its line with CRLF"
    )]
    Head,
    #[error("a part has no name; give it `Content-Disposition: form-data; name=\"...\"`")]
    Unnamed,
    #[error("a part is compressed or has a transfer encoding; send its bytes as they are")]
    Encoded,
    #[error("has more than {MAX_FIELDS} parts; send fewer at a time")]
    TooMany,
}

impl<'r> IncomingPart<'r> {
    /// Its content, if it is a plain field.
    pub(crate) fn text(&self) -> Option<&'r str> {
        str::from_utf8(self.content).ok().filter(|_| self.filename.is_none() && !self.is_json())
    }

    /// A file, JSON or text, for the place that has this outline.
    pub(crate) fn value(
        &self,
        outline: &Outline<'_>,
        path: &Path<'_>,
        allowance: &Allowance,
    ) -> Result<Value, Fault> {
        let wants_file = outline.declares("base64");
        let is_file = match self.filename {
            // Browsers give a filename to every part that has a media type.
            Some(_) => {
                wants_file || !(self.is_json() && (outline.has_members() || outline.has_items()))
            }
            None => wants_file && !outline.expects(&"".into()),
        };
        if is_file {
            return Ok(file::argument(self.content, self.filename.as_deref(), self.media_type));
        }
        if self.is_json() {
            let value = parse_json(self.content, path, allowance)?;
            // A description may call a part a string, and mean one that holds JSON.
            if outline.allows(&value) || !outline.expects(&"".into()) {
                return Ok(value);
            }
        }
        let text = str::from_utf8(self.content);
        text.map(Value::from).map_err(|_| Fault::new(path, Unreadable::Encoding.to_string()))
    }

    fn is_json(&self) -> bool {
        self.media_type.is_some_and(is_json)
    }
}

/// Each part of `body`, under its name.
pub(super) fn split<'r>(media_type: &str, body: &'r [u8]) -> Result<Vec<Pair<'r>>, Malformed> {
    let boundary = (media::parameters(media_type).and_then(|mut all| all.remove("boundary")))
        .filter(|it| (1..=MAX_BOUNDARY_BYTES).contains(&it.len()))
        .ok_or(Malformed::Boundary)?;
    let delimiter = format!("\r\n--{boundary}").into_bytes();
    // What stands before the first boundary is by definition no part of the form.
    let mut rest = (body.strip_prefix(&delimiter[2..]).filter(|rest| ends_delimiter(rest)))
        .or_else(|| Some(until(body, &delimiter, ends_delimiter)?.1))
        .ok_or(Malformed::Unclosed)?;
    let mut pairs = Vec::new();
    while !rest.starts_with(b"--") {
        if pairs.len() == MAX_FIELDS {
            return Err(Malformed::TooMany);
        }
        let (part, after) = until(rest, &delimiter, ends_delimiter).ok_or(Malformed::Unclosed)?;
        pairs.push(pair(part)?);
        rest = after;
    }
    if rest.trim_ascii_end() == b"--" { Ok(pairs) } else { Err(Malformed::Unclosed) }
}

/// Whether the boundary before `rest` is one, and not the start of a longer word.
fn ends_delimiter(rest: &[u8]) -> bool {
    let padding = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    rest.starts_with(b"--") || rest[padding..].starts_with(b"\r\n")
}

/// What stands before and after the first `mark` that is followed by bytes which `passes` accepts.
fn until<'r>(
    bytes: &'r [u8],
    mark: &[u8],
    passes: fn(&[u8]) -> bool,
) -> Option<(&'r [u8], &'r [u8])> {
    let starts = bytes.iter().enumerate().filter(|(_, byte)| Some(*byte) == mark.first());
    starts.map(|(at, _)| bytes.split_at(at)).find_map(|(before, rest)| {
        rest.strip_prefix(mark).filter(|after| passes(after)).map(|after| (before, after))
    })
}

fn pair(part: &[u8]) -> Result<Pair<'_>, Malformed> {
    let (head, content) = (until(part, b"\r\n\r\n", |_| true))
        .or_else(|| Some((part.strip_suffix(b"\r\n")?, &[])))
        .ok_or(Malformed::Head)?;
    let (mut disposition, mut media_type) = (None, None);
    // The first line is what is left of the boundary's.
    for line in str::from_utf8(head).map_err(|_| Malformed::Head)?.split("\r\n").skip(1) {
        let (name, value) = line.split_once(':').ok_or(Malformed::Head)?;
        let slot = match &*name.to_ascii_lowercase() {
            "content-disposition" => &mut disposition,
            "content-type" => &mut media_type,
            "content-encoding" | "content-transfer-encoding" if !is_identity(value) => {
                return Err(Malformed::Encoded);
            }
            _ => continue,
        };
        if slot.replace(value.trim()).is_some() {
            return Err(Malformed::Head);
        }
    }
    let stated = media::parameters(disposition.unwrap_or_default()).ok_or(Malformed::Head)?;
    // Browsers, and the clients that follow them, escape a quote so.
    let named = |key: &str| stated.get(key).map(|it| it.replace("%22", "\""));
    let filename = match (named("filename*"), named("filename")) {
        (Some(extended), plain) => Some(extended_name(&extended).or(plain).ok_or(Malformed::Head)?),
        (None, plain) => plain,
    };
    let given = Given::Part(IncomingPart { filename, media_type, content });
    Ok(Pair { name: named("name").ok_or(Malformed::Unnamed)?, given, raw: "" })
}

/// RFC 8187's `UTF-8'language'name`.
fn extended_name(stated: &str) -> Option<String> {
    let (charset, rest) = stated.split_once('\'')?;
    let name = Text::path(rest.split_once('\'')?.1).decode().ok();
    name.filter(|_| charset.eq_ignore_ascii_case("utf-8"))
}

/// Whether this content or transfer encoding leaves the bytes as they are.
pub(super) fn is_identity(encoding: &str) -> bool {
    matches!(&*encoding.trim().to_ascii_lowercase(), "" | "identity" | "binary" | "7bit" | "8bit")
}
