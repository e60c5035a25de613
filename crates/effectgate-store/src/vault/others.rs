//! Values that a tenant cannot use, and that a reply to it may still hold: those that its secrets have
//! had, and other tenants' credentials for the same service.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::Error;
use effectgate_core::ledger::EraseRetired;
use effectgate_core::secret::{Scrubber, Secret};
use jiff::Timestamp;

use super::{Contents, Vaults};
use crate::driver::Transaction;
use crate::error::DbResult;
use crate::seal::{MasterKey, secret_row};
use crate::store::Store;
use crate::tables::retired::{self, SealedValue};

/// Another tenant's credential must be this long to be removed. Its admin chooses it, and could
/// otherwise take ordinary words out of everyone's replies.
const SHORTEST_FOREIGN: usize = 16;

/// The values that one tenant's secrets have had.
#[derive(Clone, Default)]
pub(super) struct Retired {
    versions: Vec<i64>,
    /// When the first of them is to be forgotten.
    until: Option<Timestamp>,
    pub(super) scrubber: Scrubber,
}

/// The secrets that have one name, in all tenants.
#[derive(Clone, Default)]
pub(super) struct NamedSecrets {
    as_of: u64,
    /// Covers their sealed values.
    digest: Option<Digest>,
    /// The first two tenants that have a secret of this name.
    tenants: Vec<String>,
    scrubber: Scrubber,
}

impl Retired {
    pub(super) fn load(
        transaction: &mut Transaction<'_>,
        tenant: &str,
        key: &MasterKey,
        earlier: &Self,
    ) -> DbResult<Self> {
        let rows = retired::of_tenant(transaction, tenant, Timestamp::now())?;
        let versions: Vec<_> = rows.iter().map(|(version, ..)| *version).collect();
        let scrubber = if versions == earlier.versions {
            earlier.scrubber.clone()
        } else {
            let secrets = unsealed(key, rows.iter().map(|(.., value)| value));
            Scrubber::listing(secrets.iter().filter(|it| it.is_distinctive()).map(Secret::expose))
        };
        Ok(Self { versions, until: rows.first().map(|(_, until, _)| *until), scrubber })
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.until.is_some_and(|until| until <= Timestamp::now())
    }
}

impl NamedSecrets {
    fn load(
        transaction: &mut Transaction<'_>,
        name: &str,
        key: &MasterKey,
        earlier: Self,
    ) -> DbResult<Self> {
        let rows = retired::with_name(transaction, name)?;
        let hasher = rows.iter().fold(Hasher::new("namesakes"), |all, it| all.bytes(&it.sealed));
        let digest = Some(hasher.finish());
        if digest == earlier.digest {
            return Ok(earlier);
        }
        let secrets = unsealed(key, rows.iter());
        let long = secrets.iter().map(Secret::expose).filter(|it| it.len() >= SHORTEST_FOREIGN);
        let tenants = rows.into_iter().take(2).map(|it| it.id.tenant).collect();
        Ok(Self { digest, tenants, scrubber: Scrubber::unsplit(long), ..earlier })
    }
}

impl Store {
    /// Removes the secrets that other tenants than `tenant` have under `name`. A service that several
    /// tenants use may show one of them the credential of another.
    pub async fn foreign_scrubber(&self, tenant: &str, name: &str) -> Result<Scrubber, Error> {
        let Vaults { version, by_name, .. } = self.vaults();
        let slot = Arc::clone(by_name.lock().entry(name.to_owned()).or_default());
        let mut known = slot.lock().await;
        let as_of = version.load(Ordering::Relaxed);
        if known.as_of < as_of {
            let (store, name, earlier) = (self.clone(), name.to_owned(), known.clone());
            let loaded = self.read(move |it| NamedSecrets::load(it, &name, store.key(), earlier));
            *known = NamedSecrets { as_of, ..loaded.await? };
        }
        let has_others = known.tenants.iter().any(|other| other != tenant);
        Ok(if has_others { known.scrubber.clone() } else { Scrubber::default() })
    }

    /// Erases the former values of secrets whose time is up.
    pub async fn erase_retired(&self) -> Result<(), Error> {
        if self.read(|it| retired::any_lapsed(it, Timestamp::now())).await? {
            self.execute(EraseRetired).await?;
        }
        Ok(())
    }
}

/// A damaged value is passed over. No admin of this tenant could remove it, and it would stop all calls.
fn unsealed<'a>(key: &MasterKey, values: impl Iterator<Item = &'a SealedValue>) -> Vec<Secret> {
    let open = |SealedValue { id, sealed }: &SealedValue| {
        Contents::unseal(key, &secret_row(&id.tenant, &id.name), sealed).ok()
    };
    values.filter_map(open).flat_map(|it| it.secrets().cloned().collect::<Vec<_>>()).collect()
}
