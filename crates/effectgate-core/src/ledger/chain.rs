//! The hash chain over the audit log.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Command;
use super::batch::Need;
use super::rows::Rows;
use crate::digest::{Digest, Hasher};

/// The end of the chain at some time, written `POSITION:sha256:...`. It vouches for all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Head {
    /// How many entries there were.
    pub position: u64,
    /// The last one's hash.
    pub hash: Digest,
}

impl Default for Head {
    fn default() -> Self {
        Self { position: 0, hash: Hasher::new("audit").finish() }
    }
}

impl Head {
    /// The head once this entry has been added.
    #[must_use]
    pub fn then(self, tenant: &str, entry: &str) -> Self {
        Self {
            position: self.position + 1,
            hash: Hasher::new("audit").digest(self.hash).text(tenant).text(entry).finish(),
        }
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

/// An entry as it is stored. Nothing in it is trusted.
#[derive(Clone, Debug)]
pub struct Link {
    /// Its place in the chain, from 1.
    pub position: u64,
    /// The hash that it claims.
    pub hash: String,
    /// Its tenant.
    pub tenant: String,
    /// The call in whose timeline it is shown.
    pub call: Option<String>,
    /// Its JSON.
    pub entry: String,
}

/// Follows a chain from its start.
#[derive(Debug)]
pub struct Verifier {
    head: Head,
    /// Heads that it must pass through.
    known: Vec<Head>,
}

impl Verifier {
    /// The chain must pass through each of the `known` heads.
    pub fn new(known: Vec<Head>) -> Self {
        Self { head: Head::default(), known }
    }

    /// How far it has got.
    pub fn head(&self) -> Head {
        self.head
    }

    /// Takes the next entry, or says what is wrong with it.
    pub fn follow(&mut self, link: &Link) -> Result<(), String> {
        let next @ Head { position, hash } = self.head.then(&link.tenant, &link.entry);
        if link.position != position {
            return Err(format!("entry {position} has been removed"));
        }
        if link.hash != hash.to_string() {
            return Err(format!("entry {position} has been changed or moved"));
        }
        let entry: Value = serde_json::from_str(&link.entry).unwrap_or_default();
        // A plain read has no stored call, and so no timeline.
        let call = entry["call"].as_str().filter(|_| entry["action"] != "read");
        if call != link.call.as_deref() {
            return Err(format!("entry {position} has been moved out of its call's timeline"));
        }
        if self.known.iter().any(|known| known.position == position && known.hash != hash) {
            return Err(format!("the entries up to {position} have been rewritten"));
        }
        self.head = next;
        Ok(())
    }

    /// The head of a chain that has ended, unless it is known to have been longer.
    pub fn finish(self) -> Result<Head, String> {
        match self
            .known
            .iter()
            .map(|known| known.position)
            .max()
            .filter(|known| *known > self.head.position)
        {
            Some(known) => Err(format!(
                "the log has been cut: it had {known} entries, and has {}",
                self.head.position
            )),
            None => Ok(self.head),
        }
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
