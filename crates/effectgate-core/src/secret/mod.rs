//! Secrets, references to them, and their removal from whatever comes back.

mod escape;
mod needles;
#[cfg(test)]
mod oracle;
#[cfg(test)]
pub(crate) mod sample;
mod scrub;

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use zeroize::Zeroizing;

pub use self::scrub::{Beginning, Scrubber, TooLong};
pub(crate) use self::scrub::{apart, redacted};
use crate::json::Path;

/// What stands where a secret stood.
pub const REDACTED: &str = "[redacted]";

/// What begins the reference that an agent gets in place of a captured secret.
pub const REFERENCE_PREFIX: &str = "secretref_";

/// The longest secret, in bytes.
pub const MAX_BYTES: usize = 16 << 10;

/// For how long a secret that has been replaced or removed is still removed from replies. Services let
/// an old key work for up to a week beside the new one.
pub const RETIRED_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// How many former values are kept of one secret.
pub const MAX_RETIRED_PER_SECRET: usize = 16;

/// How many former values are kept for one tenant's vault, and for the configuration.
pub const MAX_RETIRED: usize = 1000;

/// A shorter secret cannot be told from ordinary text, as with the password `x` that goes with an
/// API key in basic authentication.
pub(crate) const SHORTEST: usize = 4;

/// A secret of this many bytes is unlikely to occur by chance.
pub(crate) const DISTINCTIVE: usize = 8;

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

    /// Whether it is long enough to be removed from every output. A shorter one, such as a PIN, would
    /// take ids and amounts with it, and is looked for only in the replies of calls that use it.
    pub fn is_distinctive(&self) -> bool {
        self.0.len() >= DISTINCTIVE
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The reference with these bits. They are random, and say nothing about the secret.
pub fn reference(bits: u128) -> String {
    format!("{REFERENCE_PREFIX}{bits:032x}")
}

/// Whether `text` is a reference and nothing else.
pub fn is_reference(text: &str) -> bool {
    text.strip_prefix(REFERENCE_PREFIX)
        .is_some_and(|bits| bits.len() == 32 && bits.bytes().all(|it| it.is_ascii_hexdigit()))
}

/// Hands `visit` each string in `arguments` that is a reference, with its place.
pub(crate) fn each_reference(
    arguments: &mut Value,
    visit: &mut impl FnMut(&Path<'_>, &mut String),
) {
    crate::json::each_string(arguments, &Path::Root, &mut |path, text| {
        if is_reference(text) {
            visit(path, text);
        }
    });
}

/// A seeded test for each of these functions of the `oracle` module beside the caller.
#[cfg(test)]
macro_rules! properties {
    ($($name:ident),+ $(,)?) => {
        proptest::proptest! {
            #![proptest_config(proptest::test_runner::Config {
                rng_seed: proptest::test_runner::RngSeed::Fixed(1),
                failure_persistence: None,
                ..Default::default()
            })]
            $(
                #[test]
                fn $name(bytes in proptest::collection::vec(proptest::num::u8::ANY, 0..300)) {
                    oracle::$name(&bytes);
                }
            )+
        }
    };
}

#[cfg(test)]
pub(crate) use properties;

#[cfg(test)]
mod tests {
    use super::oracle;

    crate::secret::properties!(
        a_planted_secret_is_gone,
        text_without_a_secret_is_unchanged,
        what_would_be_found_has_a_beginning,
        a_listing_finds_what_an_automaton_finds,
    );
}
