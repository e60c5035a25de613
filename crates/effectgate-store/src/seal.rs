//! The master key, and what is sealed with it.

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use effectgate_core::digest::Hasher;
use effectgate_core::secret::Secret;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::error::{DbError, DbResult, OpenError};

const KEY_BYTES: usize = 32;
const KEY_ID_BYTES: usize = 8;
const NONCE_BYTES: usize = 24;

/// Seals bytes as `key id | nonce | XChaCha20-Poly1305 ciphertext`. The id stands for the cipher as well
/// as the key, so another cipher would derive it under another purpose.
pub(crate) struct MasterKey {
    cipher: XChaCha20Poly1305,
    id: [u8; KEY_ID_BYTES],
    /// What format 1 wrote for `id`. The two differ so that a later database cannot pass for one
    /// of format 1, whose audit chain had no key.
    format_1_id: [u8; KEY_ID_BYTES],
    /// As it was given, so that it can be removed from outputs.
    pub(crate) text: Secret,
}

impl MasterKey {
    /// A new key, in base64.
    pub(crate) fn generate() -> Result<Secret, getrandom::Error> {
        let mut key = Zeroizing::new([0; KEY_BYTES]);
        getrandom::fill(&mut *key)?;
        Ok(Secret::new(BASE64_STANDARD.encode(*key)))
    }

    pub(crate) fn parse(text: &Secret) -> Result<Self, OpenError> {
        let key = Zeroizing::new(
            BASE64_STANDARD.decode(text.expose().trim()).map_err(|_| OpenError::MalformedKey)?,
        );
        let cipher =
            XChaCha20Poly1305::new_from_slice(&key).map_err(|_| OpenError::MalformedKey)?;
        let [id, format_1_id] = ["master key id 2", "master key id"].map(|purpose| {
            let digest = Hasher::new(purpose).bytes(&key).finish();
            std::array::from_fn(|index| digest.as_bytes()[index])
        });
        let text = Secret::new(text.expose().trim().to_owned());
        Ok(Self { cipher, id, format_1_id, text })
    }

    /// Tells this key from another, and nothing about it.
    pub(crate) fn id(&self) -> u64 {
        u64::from_be_bytes(self.id)
    }

    pub(crate) fn format_1_id(&self) -> u64 {
        u64::from_be_bytes(self.format_1_id)
    }

    /// Whether a database of any format names this key by `id`.
    pub(crate) fn has_id(&self, id: u64) -> bool {
        [self.id(), self.format_1_id()].contains(&id)
    }

    /// `row` names where the bytes belong, so that they cannot be moved to another call.
    pub(crate) fn seal(&self, row: &str, plain: &[u8]) -> DbResult<Vec<u8>> {
        let mut nonce = [0; NONCE_BYTES];
        getrandom::fill(&mut nonce).map_err(DbError::other)?;
        let payload = Payload { msg: plain, aad: row.as_bytes() };
        let sealed = self.cipher.encrypt(&XNonce::from(nonce), payload).map_err(DbError::other)?;
        Ok([&self.id[..], &nonce, &sealed].concat())
    }

    pub(crate) fn unseal(&self, row: &str, sealed: &[u8]) -> DbResult<Vec<u8>> {
        let open = || {
            let (id, rest) = sealed.split_first_chunk()?;
            let (nonce, msg) = rest.split_first_chunk::<NONCE_BYTES>()?;
            self.has_id(u64::from_be_bytes(*id)).then_some(())?;
            self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: row.as_bytes() }).ok()
        };
        open().ok_or_else(|| {
            DbError::other(format!("{row} has been altered, or was sealed with another key"))
        })
    }
}

/// The `row` of a call's part, or of an artifact. Errors quote these words, but they are part of the
/// format: what was sealed under them opens under no others.
pub(crate) fn part_row(owner: impl Display, part: &str) -> String {
    format!("the {part} of {owner}")
}

/// The `row` of a secret. The words are part of the format, as in [`part_row`].
pub(crate) fn secret_row(tenant: &str, name: &str) -> String {
    format!("the secret {name} of {tenant}")
}

/// The JSON that has been unsealed from `row`. Serde's own message could quote it.
pub(crate) fn parse<T: DeserializeOwned>(row: &str, bytes: &[u8]) -> DbResult<T> {
    serde_json::from_slice(bytes).map_err(|_| DbError::other(format!("{row} is malformed")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> MasterKey {
        MasterKey::parse(&MasterKey::generate().unwrap()).unwrap()
    }

    #[test]
    fn sealed_bytes_open_only_unaltered_in_their_own_row_with_their_own_key() {
        let key = key();
        let mut sealed = key.seal("a", b"plain").unwrap();
        assert_eq!(key.unseal("a", &sealed).unwrap(), b"plain");
        assert!(key.unseal("b", &sealed).is_err());
        assert!(self::key().unseal("a", &sealed).is_err());
        assert!(key.unseal("a", &sealed[..10]).is_err());
        *sealed.last_mut().unwrap() ^= 1;
        assert!(key.unseal("a", &sealed).is_err());
    }
}
