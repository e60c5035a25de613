//! The charset that a reply declares for its body.

use std::borrow::Cow;

use encoding_rs::{Decoder, Encoding, UTF_8};
use serde_json::{Map, Value};

/// A charset in which the gate can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charset(&'static Encoding);

impl Charset {
    /// The charset that `media_type` names, if it names one. The error says why a body of this type
    /// cannot be searched for secrets.
    pub fn declared(media_type: &str) -> Result<Option<Self>, String> {
        // A comma joins the values of a header that came twice.
        let labels = media_type.split([';', ',']).filter_map(label);
        // `file --mime` says `binary` of what is not text, and uploads carry that on.
        let mut named = labels
            .filter(|label| !label.is_empty() && !label.eq_ignore_ascii_case("binary"))
            .map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        match named.next() {
            None => Ok(None),
            Some(Some(first)) if named.all(|other| other == Some(first)) => Ok(Some(Self(first))),
            // The name is left out, since it is the service's own text.
            Some(_) => Err("it declares a charset in which the gate cannot look for secrets; \
                            ask the service for UTF-8"
                .into()),
        }
    }

    /// The charset of `body`, if its media type or a byte order mark says that it is text.
    pub(crate) fn of_body(media_type: Option<&str>, body: &[u8]) -> Result<Option<Self>, String> {
        let media_type = media_type.unwrap_or_default();
        let is_text = media_type.get(..5).is_some_and(|it| it.eq_ignore_ascii_case("text/"))
            || Encoding::for_bom(body).is_some();
        Ok(Self::declared(media_type)?.or(is_text.then_some(Self(UTF_8))))
    }

    /// `bytes` as text. A byte order mark overrules the charset, as it does in clients.
    pub(crate) fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        self.0.decode(bytes).0
    }

    /// `bytes` as text, unless some of them mean nothing in this charset.
    pub(crate) fn decode_exactly(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let (text, _, is_malformed) = self.0.decode(bytes);
        (!is_malformed).then_some(text)
    }

    /// What turns a stream in this charset into UTF-8; none if it is that already.
    pub(crate) fn transcoder(self) -> Option<Transcoder> {
        (self.0 != UTF_8).then(|| Transcoder(self.0.new_decoder()))
    }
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
    if Charset::declared(media_type).is_ok_and(|it| it.is_none_or(|it| it.0 == UTF_8)) {
        return media_type.to_owned();
    }
    let first = media_type.split(',').next().unwrap_or_default();
    let others: Vec<_> = first.split(';').filter(|part| label(part).is_none()).collect();
    others.join(";") + "; charset=utf-8"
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
        let name = |it| Charset::declared(it).map(|it| it.map(|it| it.0.name())).map_err(drop);
        assert_eq!(name("text/plain;CHARSET=\"UTF-16BE\"; a=b"), Ok(Some("UTF-16BE")));
        assert_eq!(name("text/plain; charset=utf8, text/plain; charset=UTF-8"), Ok(Some("UTF-8")));
        assert_eq!([name("image/png; charset=binary"), name("text/plain")], [Ok(None); 2]);
        for label in ["utf-32", "utf-7", "ibm037", "iso-2022-kr", "utf-8; charset=utf-16"] {
            assert!(Charset::declared(&format!("text/plain; charset={label}")).is_err(), "{label}");
        }
    }

    #[test]
    fn only_another_charset_is_relabelled() {
        assert_eq!(relabelled("text/csv;charset=utf-16; a=b"), "text/csv; a=b; charset=utf-8");
        assert_eq!(relabelled("text/csv;charset=UTF-8"), "text/csv;charset=UTF-8");
    }
}
