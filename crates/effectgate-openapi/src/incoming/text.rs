//! Text from a request. It keeps its escapes until it has been divided, so that an escaped
//! delimiter stays inside its value.

use effectgate_core::json::JsonError;
use percent_encoding::percent_decode_str;

/// The most pairs of a query or a form, and the most parts of a multipart body.
pub(crate) const MAX_FIELDS: usize = 10_000;

#[derive(Clone, Copy)]
pub(crate) struct Text<'r> {
    raw: &'r str,
    escapes: Escapes,
}

#[derive(Clone, Copy)]
enum Escapes {
    None,
    /// No escapes, but space may stand around a delimiter.
    Header,
    Percent,
    /// Percent escapes, and `+` for a space.
    Form,
}

/// Why a part of a request stands for no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("is not UTF-8; encode text as UTF-8")]
    Encoding,
    #[error("must start with `{0}`")]
    Unmarked(String),
    #[error("is an object, so give a value after each member's name")]
    Unpaired,
    #[error("takes one value, but is given several or a list; give it once")]
    Repeated,
    #[error("is given in two ways, as with `a=1&a[b]=2`; keep one")]
    Conflict,
    #[error("has square brackets that do not pair up; write `a[b][0]`")]
    Brackets,
    #[error("has `[]` before another key, so its items cannot be told apart; number them from 0")]
    Unnumbered,
    #[error("is a list, so number its items from 0 and leave none out")]
    Gap,
    #[error("has more than {MAX_FIELDS} fields; send fewer at a time")]
    TooMany,
    #[error("makes the arguments {0}; send fewer items at a time")]
    TooLarge(#[from] JsonError),
}

impl<'r> Text<'r> {
    pub(crate) fn plain(raw: &'r str) -> Self {
        Self { raw, escapes: Escapes::None }
    }

    pub(crate) fn header(raw: &'r str) -> Self {
        Self { raw, escapes: Escapes::Header }
    }

    pub(crate) fn path(raw: &'r str) -> Self {
        Self { raw, escapes: Escapes::Percent }
    }

    pub(crate) fn form(raw: &'r str) -> Self {
        Self { raw, escapes: Escapes::Form }
    }

    pub(crate) fn decode(self) -> Result<String, Unreadable> {
        let unescape = |raw: &str| {
            String::from_utf8(percent_decode_str(raw).collect()).map_err(|_| Unreadable::Encoding)
        };
        match self.escapes {
            Escapes::None => Ok(self.raw.to_owned()),
            Escapes::Header => Ok(self.raw.trim_matches([' ', '\t']).to_owned()),
            Escapes::Percent => unescape(self.raw),
            Escapes::Form => unescape(&self.raw.replace('+', " ")),
        }
    }

    /// The most values that it could be divided into, by any style's delimiter, escaped or not.
    pub(crate) fn most_items(self) -> usize {
        let is_delimiter = |byte: &u8| b",| \t+".contains(byte);
        1 + percent_decode_str(self.raw).filter(is_delimiter).count()
    }

    pub(crate) fn split(self, at: char) -> impl Iterator<Item = Self> {
        self.raw.split(at).map(move |raw| Self { raw, ..self })
    }

    pub(crate) fn split_once(self, at: char) -> Option<(Self, Self)> {
        let (before, after) = self.raw.split_once(at)?;
        Some((Self { raw: before, ..self }, Self { raw: after, ..self }))
    }

    pub(crate) fn strip_prefix(self, mark: char) -> Option<Self> {
        self.raw.strip_prefix(mark).map(|raw| Self { raw, ..self })
    }
}

/// Each `name=value` of a query or a form.
pub(crate) fn raw_pairs(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split('&').filter(|pair| !pair.is_empty())
}
