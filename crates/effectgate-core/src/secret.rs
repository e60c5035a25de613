//! Credentials, and their removal from whatever comes back.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::bytes::{NoExpand, Regex, RegexBuilder};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::{http, json};

/// What stands where a secret stood.
pub const REDACTED: &str = "[redacted]";

/// A shorter secret cannot be told from ordinary text, as with the password `x` that goes with an
/// API key in basic authentication.
const SHORTEST: usize = 4;

/// A credential, wiped on drop. Without `Display` or `Serialize`, every read is a visible `expose`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Zeroizing<String>);

impl Secret {
    /// Takes charge of `value`.
    pub fn new(value: String) -> Self {
        Self(Zeroizing::new(value))
    }

    /// The value itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The secrets are too long to search for.
#[derive(Debug, thiserror::Error)]
#[error("the credential is too long to be removed from replies")]
pub struct TooLong;

/// Removes known secrets: as they are, escaped for a URL, JSON or HTML, in hexadecimal, or anywhere
/// inside base64. The default knows none.
#[derive(Default)]
pub struct Scrubber(Option<Regex>);

impl Scrubber {
    /// A scrubber for these secrets.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Result<Self, TooLong> {
        let mut secrets: Vec<&str> = secrets.into_iter().map(Secret::expose).collect();
        secrets.retain(|secret| secret.len() >= SHORTEST);
        // Where one secret begins another, the longer must be tried first.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        if secrets.is_empty() {
            return Ok(Self::default());
        }
        let pattern = secrets.into_iter().flat_map(encodings).collect::<Vec<_>>().join("|");
        // The regex crate's errors quote the pattern, so none is passed on.
        let regex = RegexBuilder::new(&pattern)
            .unicode(false)
            .size_limit(64 << 20)
            .build()
            .map_err(|_| TooLong)?;
        Ok(Self(Some(regex)))
    }

    /// A reply's body as a value, with no secret in it.
    pub fn body(&self, media_type: Option<&str>, body: &[u8]) -> Value {
        // JSON is parsed first, which undoes its escapes and keeps it well-formed.
        if media_type.is_none_or(http::is_json)
            && let Ok(mut value) = json::parse(body)
        {
            self.value(&mut value);
            return value;
        }
        http::body_value(media_type, &self.bytes(body))
    }

    /// `text`, with no secret in it.
    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    /// Removes the secrets from every key, string and number.
    pub fn value(&self, value: &mut Value) {
        let Some(regex) = &self.0 else { return };
        let is_tainted = |text: &str| regex.is_match(text.as_bytes());
        match value {
            Value::String(text) if is_tainted(text) => *text = self.text(text),
            Value::Number(number) if is_tainted(&number.to_string()) => *value = REDACTED.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                if members.keys().any(|key| is_tainted(key)) {
                    *members = std::mem::take(members)
                        .into_iter()
                        .map(|(key, it)| (self.text(&key), it))
                        .collect();
                }
                members.values_mut().for_each(|member| self.value(member));
            }
            _ => {}
        }
    }

    fn bytes<'b>(&self, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        match &self.0 {
            Some(regex) => regex.replace_all(bytes, NoExpand(REDACTED.as_bytes())),
            None => Cow::Borrowed(bytes),
        }
    }
}

/// A pattern for each way in which `secret` may come back.
fn encodings(secret: &str) -> Vec<String> {
    let as_text = secret.chars().map(spellings).collect();
    let as_hex = secret.bytes().map(|byte| format!(r"(?i:(?:%|\\u00|\\x)?{byte:02x})")).collect();
    let mut patterns = vec![as_text, as_hex];
    for lead in 0..3 {
        let shifted = [&[0; 2][..lead], secret.as_bytes()].concat();
        let encoded = BASE64_STANDARD_NO_PAD.encode(&shifted);
        // The digits at either end share their bits with whatever surrounds the secret.
        let own_digits = &encoded[(lead * 8).div_ceil(6)..shifted.len() * 8 / 6];
        let in_either_alphabet = |digit| match digit {
            '+' => format!("(?:{}|-)", spellings('+')),
            '/' => format!("(?:{}|_)", spellings('/')),
            digit => digit.to_string(),
        };
        patterns.push(own_digits.chars().map(in_either_alphabet).collect());
    }
    patterns
}

/// A pattern for one character, however it was escaped.
fn spellings(character: char) -> String {
    if character.is_ascii_alphanumeric() {
        return character.to_string();
    }
    let each_byte =
        |format: fn(u8) -> String| character.to_string().bytes().map(format).collect::<String>();
    let raw = each_byte(|byte| format!(r"\x{byte:02x}"));
    let percent = each_byte(|byte| format!("%(?:25)?{byte:02x}"));
    let json: String =
        character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\u{unit:04x}")).collect();
    let point = u32::from(character);
    let named = match character {
        ' ' => r"\+|",
        '&' => "&amp;|",
        '<' => "&lt;|",
        '>' => "&gt;|",
        '"' => "&quot;|",
        _ => "",
    };
    format!(r"(?:{named}(?i:{percent}|{json}|&#x0*{point:x};|&#0*{point};)|\\?{raw})")
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const KEY: &str = "tk/9+Zq=canary77";

    fn scrubber(secret: &str) -> Scrubber {
        Scrubber::new([&Secret::new(secret.to_owned())]).unwrap()
    }

    #[test]
    fn every_common_encoding_is_removed() {
        for echo in [
            KEY,
            "tk%2F9%2BZq%3Dcanary77",
            "tk%2f9%2bZq%3dcanary77",
            "tk%252F9%252BZq%253Dcanary77",
            r"tk\/9\u002BZq\u003dcanary77",
            "tk&#x2F;9&#43;Zq=canary77",
            &hex::encode(KEY),
            &hex::encode_upper(KEY),
        ] {
            assert_eq!(scrubber(KEY).text(&format!("<{echo}>")), "<[redacted]>", "{echo}");
        }
    }

    #[test]
    fn json_stays_json_and_bytes_stay_bytes() {
        let body = br#"{"\u0074k/9+Zq=canary77": ["a tk\/9+Zq=canary77"]}"#;
        assert_eq!(scrubber(KEY).body(None, body), json!({"[redacted]": ["a [redacted]"]}));
        assert_eq!(scrubber("731904").body(None, b"[731904, 5]"), json!(["[redacted]", 5]));
        let binary = scrubber(KEY).body(Some("image/png"), &[b"\xff", KEY.as_bytes()].concat());
        assert_eq!(binary["base64"], BASE64_STANDARD.encode(b"\xff[redacted]"));
    }

    #[test]
    fn what_only_looks_secret_is_unchanged() {
        let text = "password=hunter2 in 3f786850e387550fdab836ed7e6dc881de23001b, x";
        assert_eq!(scrubber(KEY).text(text), text);
        assert_eq!(scrubber("x").text(text), text);
    }

    #[test]
    fn a_secret_does_not_print() {
        assert_eq!(format!("{:?}", Secret::new(KEY.into())), "Secret(..)");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_secret_is_found_anywhere_inside_base64(secret in "\\PC{8,24}", before in ".{0,5}", after in ".{0,5}") {
            let scrubber = scrubber(&secret);
            let text = format!("{before}{secret}{after}");
            for echo in [BASE64_STANDARD.encode(&text), BASE64_URL_SAFE.encode(&text), text] {
                prop_assert!(scrubber.text(&echo).contains(REDACTED));
            }
        }
    }
}
