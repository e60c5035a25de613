//! Filtering what is not JSON: text in any charset, bytes, and either of them in base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::Filter;
use super::reading::Decoding;
use crate::http::charset::{Charset, relabel};
use crate::secret::{apart, redacted};

/// The members that hold a file in base64, each with the member that has its media type.
const BLOBS: [(&str, &str); 2] = [("blob", "mimeType"), ("base64", "media_type")];

/// A body with no secret in it.
pub(super) struct Clean {
    pub(super) bytes: Vec<u8>,
    /// The bytes are UTF-8, whatever was declared.
    pub(super) is_decoded: bool,
}

impl Filter {
    /// Text in another charset that has something to remove comes back in UTF-8. Any other body keeps the
    /// rest of its bytes, since it may be a file.
    pub(super) fn bytes(&mut self, charset: Option<Charset>, body: &[u8]) -> Result<Clean, String> {
        let transcoded = charset.and_then(|it| it.transcode(body));
        if let Some(text) = &transcoded {
            let clean = self.text_bytes(text.as_bytes())?;
            if clean != text.as_bytes() {
                return Ok(Clean { bytes: clean, is_decoded: true });
            }
        }
        let bytes = if transcoded.is_none() && (charset.is_some() || !body.contains(&0)) {
            self.text_bytes(body)?
        } else {
            // The label may be wrong, or missing.
            self.lines(self.scrubber.bytes(body).into_owned())?
        };
        Ok(Clean { bytes, is_decoded: false })
    }

    /// Filters text that is UTF-8, but perhaps for some bytes, which stay as they are.
    fn text_bytes(&mut self, text: &[u8]) -> Result<Vec<u8>, String> {
        if !self.rules.patterns.is_empty() {
            Decoding::all(text).try_for_each(|reading| self.hide_matches(&reading.text))?;
            self.update_scrubber();
        }
        let mut clean = self.scrubber.bytes(text).into_owned();
        for pattern in &self.rules.patterns {
            let matches = Decoding::all(&clean).flat_map(|reading| reading.matches(pattern));
            clean = redacted(&clean, apart(matches.collect()));
        }
        self.lines(clean)
    }

    /// Filters each file that a tool's result holds in base64, as if it were a body.
    pub(crate) fn blobs(&mut self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.blobs(item)),
            Value::Object(members) => {
                BLOBS.iter().try_for_each(|(name, label)| self.blob(members, name, label))?;
                members.values_mut().try_for_each(|member| self.blobs(member))
            }
            _ => Ok(()),
        }
    }

    fn blob(
        &mut self,
        members: &mut Map<String, Value>,
        name: &str,
        label: &str,
    ) -> Result<(), String> {
        let decoded = members.get(name).and_then(|it| BASE64_STANDARD.decode(it.as_str()?).ok());
        let Some(body) = decoded else { return Ok(()) };
        let media_type = members.get(label).and_then(Value::as_str);
        let clean = self.bytes(Charset::of_body(media_type, &body)?, &body)?;
        if clean.is_decoded {
            relabel(members, label);
        }
        if clean.bytes != body {
            members[name] = BASE64_STANDARD.encode(clean.bytes).into();
        }
        Ok(())
    }
}
