//! Writing a parameter's value as text, by its `style` and `explode` or its `collectionFormat`.

mod split;

use std::borrow::Cow;

use effectgate_core::json::{as_integer, plain};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::document::{Node, Version};
use crate::growth;
use crate::parameter::Location;

/// Everything but RFC 3986's unreserved characters.
const STRICT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// For `allowReserved`. What could end the value or change how it is decoded is still escaped.
const LAX: &AsciiSet = &STRICT
    .remove(b':')
    .remove(b'/')
    .remove(b'?')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b',')
    .remove(b'=');

/// How one parameter is written.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    layout: Layout,
    explode: bool,
    /// What separates the items of a value that is not exploded, as it is sent.
    delimiter: &'static str,
    escaping: Escaping,
    /// The value is first turned into JSON text.
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Simple,
    Label,
    Matrix,
    Form,
    DeepObject,
    Cookie,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Escaping {
    Strict,
    Lax,
    /// Headers have no escapes.
    None,
    /// The `cookie` style has no escapes either, and allows fewer characters than a header.
    Cookie,
}

/// Why a value cannot be written so that the upstream reads the same value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unwritable {
    #[error("cannot hold a nested array or object here; flatten it")]
    Nested,
    #[error("cannot be sent with null in it; leave that part out")]
    Null,
    #[error("cannot be sent as an empty array or object; leave it out")]
    Empty,
    #[error("a part of it contains `{0}`, which separates its parts; do without that character")]
    Delimiter(&'static str),
    #[error("a member's name cannot be empty or contain a square bracket")]
    MemberName,
    #[error("a header cannot contain a line break or another control character")]
    Control,
    #[error("a header cannot start or end with a space")]
    Padded,
    #[error("a cookie can hold only visible ASCII, without `\"`, `,`, `;` or `\\`")]
    Cookie,
    #[error(
        "it would make too large a request, which repeats a name for each item; use shorter names or fewer items"
    )]
    TooLong,
}

impl Style {
    /// The value alone, escaped.
    pub(crate) const SIMPLE: Self = Self {
        layout: Layout::Simple,
        explode: false,
        delimiter: ",",
        escaping: Escaping::Strict,
        json: false,
    };

    /// The value alone, as a header holds it.
    pub(crate) const HEADER: Self = Self { escaping: Escaping::None, ..Self::SIMPLE };

    /// `name=value`, escaped.
    pub(crate) const FORM: Self = Self { layout: Layout::Form, explode: true, ..Self::SIMPLE };

    /// The style that a parameter declares. One that is not allowed in its place counts as none.
    pub(crate) fn read(version: Version, place: Location, parameter: Node<'_>) -> Self {
        // Descriptions that were converted by hand keep Swagger's word for it.
        let swagger = version == Version::Swagger
            || (parameter.find("collectionFormat").is_some() && parameter.find("style").is_none());
        let name = parameter.get(if swagger { "collectionFormat" } else { "style" }).text();
        let layout = match (place, name) {
            (Location::Path, "label") => Layout::Label,
            (Location::Path, "matrix") => Layout::Matrix,
            (Location::Query, "deepObject") => Layout::DeepObject,
            (Location::Query, _) => Layout::Form,
            (Location::Cookie, _) => Layout::Cookie,
            _ => Layout::Simple,
        };
        let (plain, escaped) = match name {
            "ssv" | "spaceDelimited" => (" ", "%20"),
            "tsv" => ("\t", "%09"),
            "pipes" | "pipeDelimited" => ("|", "%7C"),
            _ => (",", ","),
        };
        let explodes_unasked = if swagger { name == "multi" } else { plain == "," };
        let explodes = matches!(layout, Layout::Form | Layout::Cookie) && explodes_unasked;
        Self {
            layout,
            explode: parameter.get("explode").flag().unwrap_or(explodes),
            delimiter: if place == Location::Header { plain } else { escaped },
            escaping: match place {
                Location::Header => Escaping::None,
                Location::Cookie if name == "cookie" => Escaping::Cookie,
                Location::Query if parameter.get("allowReserved").is_set() => Escaping::Lax,
                _ => Escaping::Strict,
            },
            json: false,
        }
    }

    /// This style, for a parameter whose `content` is JSON.
    pub(crate) fn of_json(self) -> Self {
        Self { json: true, ..self }
    }

    /// The names that the members of `value` take in a query, in place of the parameter's own.
    pub(crate) fn spread_names(self, value: &Value) -> impl Iterator<Item = &String> {
        value.as_object().filter(|_| self.spreads()).into_iter().flat_map(|members| members.keys())
    }

    /// Whether the members of an object go under their own names.
    pub(crate) fn spreads(self) -> bool {
        matches!(self.layout, Layout::Form | Layout::Cookie) && self.explode && !self.json
    }

    /// The text for a path, a header or a query, where it may be several `name=value` pairs.
    pub(crate) fn write(mut self, name: &str, value: &Value) -> Result<String, Unwritable> {
        let json_text = self.json.then(|| Value::from(value.to_string()));
        let value = json_text.as_ref().unwrap_or(value);
        if self.escaping == Escaping::Lax && (value.is_array() || value.is_object()) {
            // Between items, a reserved character may be a delimiter.
            self.escaping = Escaping::Strict;
        }
        let name = utf8_percent_encode(name, STRICT).to_string();
        let (prefix, separator) = match self.layout {
            Layout::Simple => ("", ","),
            Layout::Label => (".", "."),
            Layout::Matrix => (";", ";"),
            Layout::Form | Layout::DeepObject => ("", "&"),
            Layout::Cookie => ("", "; "),
        };
        let parts = match value {
            _ if self.layout == Layout::DeepObject => self.bracketed(&name, value)?,
            Value::Array(items) if self.explode => {
                try_map(items, |item| self.named(&name, self.scalar(item)?))?
            }
            Value::Object(members) if self.explode => try_map(members, |(key, member)| {
                let key = free_of("=", self.escape(key)?)?;
                Ok(format!("{key}={}", self.scalar(member)?))
            })?,
            _ => return Ok(format!("{prefix}{}", self.named(&name, self.delimited(value)?)?)),
        };
        if parts.is_empty() {
            return Err(Unwritable::Empty);
        }
        Ok(format!("{prefix}{}", join(parts, separator)?))
    }

    /// A value that is not exploded: `a`, `a,b` or `key,a,key,b`.
    fn delimited(self, value: &Value) -> Result<String, Unwritable> {
        let parts = match value {
            Value::Array(items) => try_map(items, |item| self.scalar(item))?,
            Value::Object(members) => {
                try_map(members, |(key, member)| Ok([self.escape(key)?, self.scalar(member)?]))?
                    .concat()
            }
            _ => return self.scalar(value),
        };
        join(parts, self.delimiter)
    }

    /// The pairs of a `deepObject`. The specification stops at one level of members; beyond it this
    /// follows the common convention, `a[b][0]=c`.
    fn bracketed(self, name: &str, value: &Value) -> Result<Vec<String>, Unwritable> {
        growth::add(name.len())?;
        let inner = |key: &str, value| self.bracketed(&format!("{name}%5B{key}%5D"), value);
        let pairs = match value {
            Value::Array(items) => {
                try_map(items.iter().enumerate(), |(index, item)| inner(&index.to_string(), item))?
            }
            Value::Object(members) => try_map(members, |(key, member)| {
                if key.is_empty() || key.contains(['[', ']']) {
                    return Err(Unwritable::MemberName);
                }
                inner(&self.escape(key)?, member)
            })?,
            _ => return Ok(vec![format!("{name}={}", self.scalar(value)?)]),
        };
        if pairs.is_empty() {
            Err(Unwritable::Empty)
        } else {
            Ok(pairs.into_iter().flatten().collect())
        }
    }

    fn named(self, name: &str, text: String) -> Result<String, Unwritable> {
        growth::add(name.len())?;
        Ok(match self.layout {
            Layout::Simple | Layout::Label => text,
            Layout::Matrix if text.is_empty() => name.to_owned(),
            Layout::Matrix | Layout::Form | Layout::DeepObject | Layout::Cookie => {
                format!("{name}={text}")
            }
        })
    }

    fn scalar(self, value: &Value) -> Result<String, Unwritable> {
        self.escape(&spell(value)?)
    }

    fn escape(self, text: &str) -> Result<String, Unwritable> {
        match self.escaping {
            Escaping::Strict => Ok(utf8_percent_encode(text, STRICT).to_string()),
            Escaping::Lax => Ok(utf8_percent_encode(text, LAX).to_string()),
            Escaping::None if text.contains(char::is_control) => Err(Unwritable::Control),
            // The upstream would trim it, and so read a value that policy has not seen.
            Escaping::None if text.trim_matches(' ') != text => Err(Unwritable::Padded),
            Escaping::Cookie if !text.chars().all(fits_cookie) => Err(Unwritable::Cookie),
            Escaping::None | Escaping::Cookie => Ok(text.to_owned()),
        }
    }
}

/// A scalar as text, with no escapes.
pub(crate) fn spell(value: &Value) -> Result<Cow<'_, str>, Unwritable> {
    match value {
        Value::String(text) => Ok(text.into()),
        // `5.0` and `5` have one digest, so they get one spelling.
        Value::Number(number) => {
            let digits = plain(as_integer(number).as_ref().unwrap_or(number));
            growth::add(digits.len()).map(|()| digits.into())
        }
        Value::Bool(flag) => Ok(flag.to_string().into()),
        Value::Null => Err(Unwritable::Null),
        Value::Array(_) | Value::Object(_) => Err(Unwritable::Nested),
    }
}

fn fits_cookie(character: char) -> bool {
    character.is_ascii_graphic() && !matches!(character, '"' | ',' | ';' | '\\')
}

fn join(parts: Vec<String>, delimiter: &'static str) -> Result<String, Unwritable> {
    Ok(try_map(parts, |part| free_of(delimiter, part))?.join(delimiter))
}

/// Escaping hides most delimiters, but not in a header, nor one that is itself an escape or a dot.
fn free_of(delimiter: &'static str, part: String) -> Result<String, Unwritable> {
    if part.contains(delimiter) { Err(Unwritable::Delimiter(delimiter)) } else { Ok(part) }
}

fn try_map<T, U>(
    items: impl IntoIterator<Item = T>,
    write: impl FnMut(T) -> Result<U, Unwritable>,
) -> Result<Vec<U>, Unwritable> {
    items.into_iter().map(write).collect()
}
