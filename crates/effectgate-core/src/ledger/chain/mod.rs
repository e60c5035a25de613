//! The keyed hash chain over the audit log.
//!
//! The chain has a running state, and each entry replaces it by an HMAC of the state and the entry.
//! An entry's row shows only a hash of that state, and the database keeps only the latest state, the
//! [`Tip`]. So without the key nobody can add or change an entry, nor go back to an earlier one and
//! cut off the rest.
//!
//! The entries that format 1 wrote have no key. The first key vouches for them as they were at the upgrade.

mod verify;

use std::fmt;
use std::str::FromStr;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

pub use self::verify::{Link, Verifier};
use super::{Command, Need, Rows};
use crate::digest::{Digest, Hasher};

/// The end of the chain at some time, written `POSITION:sha256:...`. It vouches for all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Head {
    /// How many entries there were.
    pub position: u64,
    /// The last entry's hash.
    pub hash: Digest,
}

impl Default for Head {
    fn default() -> Self {
        Self { position: 0, hash: Hasher::new("audit").finish() }
    }
}

impl Head {
    /// The head once this entry has been added, with no key.
    fn then(self, tenant: &str, entry: &str) -> Self {
        let hash = Hasher::new("audit").digest(self.hash).text(tenant).text(entry).finish();
        Self { position: self.position + 1, hash }
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.position, self.hash)
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.trim().split_once(':');
        let head = parts.and_then(|(position, hash)| {
            Some(Self { position: position.parse().ok()?, hash: hash.parse().ok()? })
        });
        head.ok_or("a head is written `POSITION:sha256:...`, as `audit verify` prints it")
    }
}

impl From<Head> for String {
    fn from(head: Head) -> Self {
        head.to_string()
    }
}

impl TryFrom<String> for Head {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// The state from which the chain goes on, written as a [`Head`] is. It is stored, and never shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip(pub Head);

impl Tip {
    /// Adds an entry under `key`, or as format 1 did without one. It gives the head that the entry's row shows.
    pub fn extend(&mut self, key: Option<&ChainKey>, tenant: &str, entry: &str) -> Head {
        let Head { position, hash } = self.0.then(tenant, entry);
        let Some(key) = key else {
            self.0 = Head { position, hash };
            return self.0;
        };
        self.0 = Head { position, hash: key.sign(hash) };
        Head { position, hash: Hasher::new("audit link").digest(self.0.hash).finish() }
    }
}

/// 32 random bytes. The store keeps them sealed with the master key.
#[derive(Clone, Serialize, Deserialize)]
pub struct ChainKey(Digest);

impl From<[u8; 32]> for ChainKey {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Debug for ChainKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ChainKey(..)")
    }
}

impl ChainKey {
    /// Shows that the gate wrote an entry, for as long as the entry waits to join the chain.
    pub fn tag(&self, tenant: &str, entry: &str) -> Digest {
        self.sign(Hasher::new("audit tag").text(tenant).text(entry).finish())
    }

    fn sign(&self, digest: Digest) -> Digest {
        // HMAC pads a short key to a block with zeros, and a whole block needs no check of its length.
        let mut block = [0; 64];
        block[..32].copy_from_slice(self.0.as_bytes());
        let mac = Hmac::<Sha256>::new(&block.into()).chain_update(digest.as_bytes());
        <[u8; 32]>::from(mac.finalize().into_bytes()).into()
    }
}

/// The part of the chain that one key covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyEpoch {
    /// The key of the entries that follow `after`.
    pub key: ChainKey,
    /// The chain as it was when the key was made. Whoever has only an earlier key cannot rewrite that.
    pub after: Tip,
    /// When the key was made.
    pub since: Timestamp,
}

impl KeyEpoch {
    /// The tip before this epoch's first entry. No row shows it, so the epoch cannot be cut off whole.
    pub fn start(&self) -> Tip {
        let Head { position, hash } = self.after.0;
        let hash = self.key.sign(Hasher::new("audit epoch").digest(hash).finish());
        Tip(Head { position, hash })
    }
}

/// Every key that a chain has had. Each rotation of the master key adds one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChainKeys {
    /// The earlier epochs, the oldest first.
    pub retired: Vec<KeyEpoch>,
    /// The epoch under whose key entries are added.
    pub current: KeyEpoch,
    /// The chain's own keys were found to be missing or altered, and these took their place.
    pub is_replacement: bool,
}

impl ChainKeys {
    /// The epoch in which the chain was first keyed.
    pub fn first(&self) -> &KeyEpoch {
        self.retired.first().unwrap_or(&self.current)
    }
}

/// Has the store add to the chain the entries that are not in it yet, in the same commit.
#[derive(Clone, Debug)]
pub struct Chain;

impl Command for Chain {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Chain]
    }

    fn decide(&self, _: &mut Rows, _: Timestamp) {}
}
