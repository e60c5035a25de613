//! Reading the audit log, and checking its chain.

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{AuditEntry, Head, KeyEpoch, Link, Tip, Verifier};
use effectgate_core::timing::Rfc3339;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Overview;
use crate::api::session::paging::parse_cursor;

/// How many entries are read at a time.
const PAGE: usize = 1000;

/// Some entries, the oldest first.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    /// The entries, each with its `position` and `hash`.
    #[schemars(with = "Vec<ChainedEntry>")]
    pub entries: Vec<Value>,
    /// The cursor of the next page, or null on the last page. Even an empty page may have a next page.
    pub next_cursor: Option<String>,
}

/// An entry of the audit log, at its place in the chain.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes what `shown` makes of an entry that is whole")]
struct ChainedEntry {
    /// The entry's place in the chain, from 1.
    position: u64,
    #[serde(flatten)]
    entry: AuditEntry,
    /// The hash of this entry and all before it.
    hash: String,
}

/// What a check of the chain found.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    /// The position and hash of the last sound entry. Keep it elsewhere, and a later check can show that nothing up to it has changed.
    #[schemars(with = "String")]
    pub head: Head,
    /// What is wrong with the entry after `head`, or null.
    pub fault: Option<String>,
    /// How many entries the log had when its chain was given a key. It is 0 unless the database began in format 1.
    pub keyed_after: u64,
    /// When the chain was given its key. The key vouches for earlier entries as they were then.
    #[schemars(with = "Rfc3339")]
    pub keyed_at: Timestamp,
}

impl Overview {
    /// The entries of the tenants that they manage, after the position `cursor`.
    pub async fn audit(&self, cursor: Option<String>) -> Result<AuditPage, Error> {
        let only = self.0.manages(&*self.0.check().await?).map_err(|denial| {
            with_hint(Code::Denied, "only an admin reads the audit log", denial.hint)
        })?;
        let (links, _) = self.page(parse_cursor(cursor)?.unwrap_or_default()).await?;
        let next_cursor =
            links.last().filter(|_| links.len() == PAGE).map(|last| last.position.to_string());
        let own = links.into_iter().filter(|link| only.is_none_or(|own| own == link.tenant));
        Ok(AuditPage { entries: own.map(shown).collect(), next_cursor })
    }

    /// Checks the whole chain, and that it passes through an `earlier` head.
    pub async fn verify(&self, earlier: Option<Head>) -> Result<Verification, Error> {
        if !matches!(self.0.manages(&*self.0.check().await?), Ok(None)) {
            let hint = "Ask the operator, or an approver with `manages_tenants`.";
            return Err(with_hint(Code::Denied, "the chain runs through every tenant", hint));
        }
        let keys = self.0.store().chain_keys();
        let (links, recorded) = self.page(0).await?;
        let mut verifier = Verifier::new(keys, recorded, earlier);
        let fault = self.follow(&mut verifier, links).await?;
        let KeyEpoch { after: Tip(unkeyed), since, .. } = keys.first();
        let (keyed_after, keyed_at) = (unkeyed.position, *since);
        Ok(Verification { head: verifier.sound(), fault, keyed_after, keyed_at })
    }

    /// Takes `verifier` through the first page, `links`, and all that follow. It gives the first fault.
    async fn follow(
        &self,
        verifier: &mut Verifier<'_>,
        mut links: Vec<Link>,
    ) -> Result<Option<String>, Error> {
        loop {
            if let Err(fault) = links.iter().try_for_each(|link| verifier.follow(link)) {
                return Ok(Some(fault));
            }
            if links.len() < PAGE {
                break;
            }
            (links, _) = self.page(verifier.position()).await?;
        }
        let length = verifier.position();
        let has_strays = self.0.store().count_links(length).await? > length;
        let strays = has_strays.then(|| "an entry has been slipped in beside the chain".into());
        Ok(verifier.finish().err().or(strays))
    }

    /// The entries after `position`, and the recorded tip. Only the log's very end gives a short page.
    async fn page(&self, position: u64) -> Result<(Vec<Link>, Tip), Error> {
        let store = self.0.store();
        let page = store.links(position, PAGE).await?;
        if page.0.len() == PAGE {
            return Ok(page);
        }
        // Each flush chains more than a page of what is waiting.
        store.flush().await?;
        store.links(position, PAGE).await
    }
}

fn shown(Link { position, hash, entry, .. }: Link) -> Value {
    let mut shown = json!({"position": position});
    // One that has been tampered with is still shown, as what it is.
    let fields = serde_json::from_str(&entry).unwrap_or_else(|_| {
        [("why".to_owned(), entry.into())].into_iter().collect::<serde_json::Map<_, _>>()
    });
    fields.into_iter().for_each(|(name, value)| shown[name] = value);
    shown["hash"] = hash.into();
    shown
}
