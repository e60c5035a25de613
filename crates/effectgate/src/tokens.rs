//! Making tokens, and the digests by which they are known.

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, with_hint};

/// What begins every token that is made at run time.
pub(crate) const ISSUED_PREFIX: &str = "eg_";

/// A new token's id, and the token.
pub(crate) fn generate() -> Result<(String, String), Error> {
    let random = random::<40>()?;
    let (id, secret) = random.split_at(8);
    Ok((format!("tok_{}", hex::encode(id)), format!("{ISSUED_PREFIX}{}", hex::encode(secret))))
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|why| {
        let hint =
            "Nothing was sent. The operator must let the gate use `getrandom` or /dev/urandom.";
        with_hint(Code::Unavailable, format!("the system gives no random numbers: {why}"), hint)
    })?;
    Ok(bytes)
}

pub(crate) fn digest(token: &str) -> Digest {
    Hasher::new("token").text(token).finish()
}
