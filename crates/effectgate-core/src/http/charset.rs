//! The charset that a reply declares for its body.

use std::borrow::Cow;

use encoding_rs::{Decoder, Encoding, UTF_8};
use serde_json::{Map, Value};

/// The charset's name is left out, since it is the service's own text.
const UNREADABLE: &str =
    "it declares a charset in which the gate cannot look for secrets; ask the service for UTF-8";

/// How the labels begin of charsets in which ASCII has other bytes, once their punctuation is gone.
const NOT_ASCII: [&str; 13] = [
    "utf7", "utf16", "utf32", "ucs", "unicode", "iso10646", "iso2022", "scsu", "bocu", "ebcdic",
    "ibm", "cp", "ccsid",
];

/// A charset in which the gate can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charset(&'static Encoding);

impl Charset {
    /// The charset that `media_type` names, if it names a known one. The error says why a body of this
    /// type cannot be searched for secrets.
    pub fn declared(media_type: &str) -> Result<Option<Self>, String> {
        let mut first = None;
        for label in labels(media_type) {
            let Some(named) = Self::named(label)? else { continue };
            let first = *first.get_or_insert(named);
            if first != named && !(first.keeps_ascii() && named.keeps_ascii()) {
                return Err(UNREADABLE.into());
            }
        }
        Ok(first)
    }

    /// Servers also send `utf8mb4`, `binary` or `None`. Such a label names nothing, and hides nothing.
    fn named(label: &str) -> Result<Option<Self>, String> {
        let known = |label: &str| Encoding::for_label_no_replacement(label.as_bytes()).map(Self);
        let bare = label.replace(|it: char| !it.is_ascii_alphanumeric(), "").to_ascii_lowercase();
        match known(label).or_else(|| known(&bare)).or_else(|| known(windows_page(&bare)?)) {
            None if changes_ascii(&bare) => Err(UNREADABLE.into()),
            charset => Ok(charset),
        }
    }

    fn keeps_ascii(self) -> bool {
        self.0.is_ascii_compatible()
    }

    /// The charset of `body`, if its media type or a byte order mark says that it is text.
    pub(crate) fn of_body(media_type: Option<&str>, body: &[u8]) -> Result<Option<Self>, String> {
        let media_type = media_type.unwrap_or_default();
        let is_text = media_type.get(..5).is_some_and(|it| it.eq_ignore_ascii_case("text/"))
            || Encoding::for_bom(body).is_some();
        Ok(Self::declared(media_type)?.or(is_text.then_some(Self(UTF_8))))
    }

    /// `bytes` as text, unless they are to be read as UTF-8. A byte order mark overrules the charset, as
    /// it does in clients. So does being valid UTF-8, on which servers put their default charset unchecked.
    pub(crate) fn transcode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let Self(encoding) = Encoding::for_bom(bytes).map_or(self, |(marked, _)| Self(marked));
        let is_utf8 =
            encoding == UTF_8 || (encoding.is_ascii_compatible() && str::from_utf8(bytes).is_ok());
        (!is_utf8).then(|| encoding.decode(bytes).0)
    }

    /// `bytes` as text, unless some of them mean nothing in this charset.
    pub(crate) fn decode_exactly(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let (text, _, is_malformed) = self.0.decode(bytes);
        (!is_malformed).then_some(text)
    }

    /// What turns a stream in this charset into UTF-8; none if its lines can be found without that.
    pub(crate) fn transcoder(self) -> Option<Transcoder> {
        (!self.keeps_ascii()).then(|| Transcoder(self.0.new_decoder()))
    }
}

/// The name by which browsers know this code page.
fn windows_page(label: &str) -> Option<&'static str> {
    Some(match label {
        "cp874" => "windows-874",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        _ => return None,
    })
}

/// Whether ASCII has other bytes in the charset with this label, which has no capitals or punctuation.
fn changes_ascii(label: &str) -> bool {
    let label = label.trim_start_matches('x').trim_start_matches("cs");
    // IBM's code pages are EBCDIC, but for those of DOS and Windows.
    let page = ["ibm", "cp"].iter().find_map(|it| label.strip_prefix(it)?.parse::<u32>().ok());
    let is_for_a_pc = matches!(
        page,
        Some(437 | 720 | 737 | 775 | 850..=869 | 874 | 932 | 936 | 949 | 950 | 65001)
    );
    !is_for_a_pc && NOT_ASCII.iter().any(|family| label.starts_with(family))
}

/// Turns a stream into UTF-8, wherever its bytes are cut.
pub(crate) struct Transcoder(Decoder);

impl Transcoder {
    pub(crate) fn push(&mut self, bytes: &[u8]) -> String {
        let room = self.0.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
        let mut text = String::with_capacity(room);
        // With that much room it takes all of them.
        let _ = self.0.decode_to_string(bytes, &mut text, false);
        text
    }
}

/// Has the media type under `name` say that its body is in UTF-8.
pub(crate) fn relabel(members: &mut Map<String, Value>, name: &str) {
    if let Some(Value::String(media_type)) = members.get_mut(name) {
        *media_type = relabelled(media_type);
    }
}

/// `media_type` for its body once that is in UTF-8.
fn relabelled(media_type: &str) -> String {
    let is_utf8 = |label: &str| Encoding::for_label(label.as_bytes()) == Some(UTF_8);
    if labels(media_type).all(is_utf8) {
        return media_type.to_owned();
    }
    let first = media_type.split(',').next().unwrap_or_default();
    let others: Vec<_> = first.split(';').filter(|part| label(part).is_none()).collect();
    others.join(";") + "; charset=utf-8"
}

/// Each `charset` of `media_type`. A comma joins the values of a header that came twice.
fn labels(media_type: &str) -> impl Iterator<Item = &str> {
    media_type.split([';', ',']).filter_map(label)
}

/// The value of `parameter`, if it is a media type's `charset`.
pub(crate) fn label(parameter: &str) -> Option<&str> {
    let (name, value) = parameter.split_once('=')?;
    name.trim().eq_ignore_ascii_case("charset").then(|| value.trim().trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charset_is_known_or_refused() {
        let name =
            |it: &str| Charset::declared(it).map(|it| it.map(|it| it.0.name())).map_err(drop);
        assert_eq!(name("text/plain;CHARSET=\"UTF-16BE\"; a=b"), Ok(Some("UTF-16BE")));
        assert_eq!(name("text/plain; charset=utf8, text/plain; charset=UTF-8"), Ok(Some("UTF-8")));
        assert_eq!([name("image/png; charset=binary"), name("text/plain")], [Ok(None); 2]);
        assert_eq!(name("text/plain; charset=latin-1; charset=utf_8"), Ok(Some("windows-1252")));
        assert_eq!(name("text/plain; charset=CP932"), Ok(Some("Shift_JIS")));
        for label in ["utf8mb4", "None", "IBM437", "ansi", ""] {
            assert_eq!(name(&format!("text/plain; charset={label}")), Ok(None), "{label}");
        }
        let hiding = "utf-32|UTF_32LE|utf-7|ibm037|cp1047|x-IBM930|ebcdic-cp-us|iso-2022-kr|ucs-4";
        for label in hiding.split('|').chain(["utf-8; charset=utf-16"]) {
            assert!(Charset::declared(&format!("text/plain; charset={label}")).is_err(), "{label}");
        }
    }

    #[test]
    fn only_another_charset_is_relabelled() {
        assert_eq!(relabelled("text/csv;charset=utf-16; a=b"), "text/csv; a=b; charset=utf-8");
        assert_eq!(relabelled("text/csv;charset=cp437"), "text/csv; charset=utf-8");
        assert_eq!(relabelled("text/csv;charset=UTF-8"), "text/csv;charset=UTF-8");
    }
}
