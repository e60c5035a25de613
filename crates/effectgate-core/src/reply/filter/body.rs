//! Filtering what is not JSON: text in any charset, bytes, and either of them in base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::Filter;
use crate::http::charset::{Charset, relabel};

/// The members that hold a file in base64, each with the member that has its media type.
const BLOBS: [(&str, &str); 2] = [("blob", "mimeType"), ("base64", "media_type")];

/// A body with no secret in it.
pub(super) struct Clean {
    pub(super) bytes: Vec<u8>,
    /// It is in UTF-8, whatever was declared.
    pub(super) is_decoded: bool,
}

impl Filter {
    /// Text that has something to remove comes back in UTF-8. Any other body keeps its bytes, since it
    /// may be a file whose checksum counts.
    pub(super) fn bytes(&mut self, charset: Option<Charset>, body: &[u8]) -> Result<Clean, String> {
        let plain = || str::from_utf8(body).ok().filter(|it| !it.contains('\0')).map(Into::into);
        if let Some(text) = charset.map(|it| it.decode(body)).or_else(plain) {
            self.hide_matches(&text)?;
            self.update_scrubber();
            let clean = self.text(&text);
            if clean != text || text.as_bytes() == body {
                return Ok(Clean { is_decoded: clean != text, bytes: clean.into_bytes() });
            }
        }
        // The label may be wrong, or missing.
        Ok(Clean { bytes: self.scrubber.bytes(body).into_owned(), is_decoded: false })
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
