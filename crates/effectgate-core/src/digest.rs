//! SHA-256 digests of JSON values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Number, Value};
use sha2::{Digest as _, Sha256};

/// A SHA-256 digest, written as `sha256:` and 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// The digest's bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

/// Builds a [`Digest`] from parts. Each part is tagged and carries its length, so no two different
/// sequences of parts feed the hash the same bytes.
#[must_use]
pub struct Hasher(Sha256);

impl Hasher {
    /// Starts a digest. `purpose` keeps digests of different things apart.
    pub fn new(purpose: &str) -> Self {
        Self(Sha256::new()).text(purpose)
    }

    /// Adds text.
    pub fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes())
    }

    /// Adds another digest.
    pub fn digest(self, digest: Digest) -> Self {
        self.bytes(&digest.0)
    }

    /// Adds bytes.
    pub fn bytes(self, bytes: &[u8]) -> Self {
        let mut hasher = self.header(b's', bytes.len());
        hasher.0.update(bytes);
        hasher
    }

    /// Adds a value, whatever the order of its keys.
    ///
    /// RFC 8785 would not do: it reads every number as a double, so an approval for one 64-bit id
    /// would match its neighbour. Here an integer counts by its exact digits.
    pub fn json(self, value: &Value) -> Self {
        match value {
            Value::Null => self.header(b'0', 0),
            Value::Bool(flag) => self.header(b'b', usize::from(*flag)),
            Value::Number(number) => self.header(b'n', 1).text(&digits(number)),
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter().fold(self.header(b'[', items.len()), Self::json),
            Value::Object(members) => {
                let mut sorted: Vec<_> = members.iter().collect();
                sorted.sort_unstable_by_key(|(key, _)| *key);
                let start = self.header(b'{', sorted.len());
                sorted.into_iter().fold(start, |hasher, (key, value)| hasher.text(key).json(value))
            }
        }
    }

    /// The digest of all parts.
    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }

    fn header(mut self, tag: u8, length: usize) -> Self {
        let mut header = [tag; 9];
        header[1..].copy_from_slice(&(length as u64).to_be_bytes());
        self.0.update(header);
        self
    }
}

/// One spelling for each number: `5.0` and `5` are the same argument.
fn digits(number: &Number) -> String {
    crate::json::as_integer(number).as_ref().unwrap_or(number).to_string()
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_hex(f, "sha256:", &self.0)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Writes a short `prefix` and up to 32 bytes in one piece, with no allocation: every call's record has several.
pub(crate) fn write_hex(f: &mut fmt::Formatter<'_>, prefix: &str, bytes: &[u8]) -> fmt::Result {
    let mut buffer = [0; 80];
    let text = buffer.get_mut(..prefix.len() + bytes.len() * 2).ok_or(fmt::Error)?;
    text[..prefix.len()].copy_from_slice(prefix.as_bytes());
    hex::encode_to_slice(bytes, &mut text[prefix.len()..]).map_err(|_| fmt::Error)?;
    f.write_str(str::from_utf8(text).map_err(|_| fmt::Error)?)
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text is not a digest.
#[derive(Debug, thiserror::Error)]
#[error("a digest is `sha256:` and 64 hexadecimal digits")]
#[non_exhaustive]
pub struct ParseDigestError;

impl FromStr for Digest {
    type Err = ParseDigestError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.strip_prefix("sha256:").ok_or(ParseDigestError)?;
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| ParseDigestError)?;
        Ok(Self(bytes))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = ParseDigestError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(value: Value) -> Digest {
        Hasher::new("test").json(&value).finish()
    }

    #[test]
    fn key_order_and_a_zero_fraction_do_not_count() {
        assert_eq!(
            of(json!({"a": 5, "b": {"c": 1, "d": 2}})),
            of(json!({"b": {"d": 2, "c": 1}, "a": 5.0}))
        );
    }

    #[test]
    fn neighbouring_64_bit_ids_differ() {
        assert_ne!(of(json!(9007199254740993_u64)), of(json!(9007199254740992_u64)));
    }

    #[test]
    fn values_that_look_alike_differ() {
        let values = json!([1, "1", [1], true, false, null, "", [], {}, ["a", "b"], ["ab"], {"a": "b"}, {"a": null}]);
        let values = values.as_array().unwrap();
        let digests: std::collections::HashSet<_> = values.iter().cloned().map(of).collect();
        assert_eq!(digests.len(), values.len());
    }

    #[test]
    fn a_digest_reads_back() {
        let digest = of(json!(1));
        assert_eq!(digest.to_string().parse::<Digest>().unwrap(), digest);
        assert!("sha256:00".parse::<Digest>().is_err());
    }
}
