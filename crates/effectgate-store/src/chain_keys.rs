//! The keys of the audit log's chain, which the database holds sealed with the master key.

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::ledger::{ChainKeys, Epoch};
use zeroize::Zeroizing;

use crate::driver::Transaction;
use crate::error::Fault;
use crate::seal::{MasterKey, parse};
use crate::tables::{self, audit};

/// The row of `settings` that holds them. They are sealed under this name too.
const ROW: &str = "audit keys";

/// The chain's keys, which are made if the database has none. It had the format `found` before this
/// transaction migrated it, and is known to be sealed with `master`, or else new.
///
/// Keying a chain vouches for all that is in it. So it is done only to a new database, or to one that
/// names the master key as format 1 did: that name cannot be worked out from a later database.
pub(crate) fn open(
    transaction: &mut Transaction<'_>,
    master: &MasterKey,
    found: usize,
) -> Result<ChainKeys, Fault> {
    let mut settings = tables::settings(transaction)?;
    let key_id = settings.key_id.replace(master.id());
    if key_id != settings.key_id {
        transaction.query(tables::save_settings(&settings)?)?;
    }
    let stored = tables::setting(transaction, ROW)?;
    if let Some(keys) = stored.as_deref().and_then(|stored| unseal(master, stored)) {
        return Ok(keys);
    }
    let is_unkeyed = found == 0 || (found == 1 && key_id == Some(master.format_1_id()));
    let is_replacement = stored.is_some() || !is_unkeyed;
    if is_replacement {
        tracing::error!(
            "the key of the audit log's chain has been removed or altered, so `audit verify` fails; find out who else can write to the database, and restore a backup"
        );
    }
    while audit::chain(transaction, None)? {}
    let keys = ChainKeys { retired: Vec::new(), current: new_epoch(transaction)?, is_replacement };
    save(transaction, master, &keys).map(|()| keys)
}

/// Goes on under a new key, so that whoever has the old master key can no longer forge the chain.
pub(crate) fn rotate(
    transaction: &mut Transaction<'_>,
    mut keys: ChainKeys,
    new: &MasterKey,
) -> Result<(), Fault> {
    while audit::chain(transaction, Some(&keys.current.key))? {}
    keys.retired.push(std::mem::replace(&mut keys.current, new_epoch(transaction)?));
    save(transaction, new, &keys)
}

fn new_epoch(transaction: &mut Transaction<'_>) -> Result<Epoch, Fault> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(Fault::other)?;
    let after = audit::tip(transaction)?;
    Ok(Epoch { key: key.into(), after, since: tables::now(transaction)? })
}

/// Saves keys whose current epoch has just begun.
fn save(
    transaction: &mut Transaction<'_>,
    master: &MasterKey,
    keys: &ChainKeys,
) -> Result<(), Fault> {
    let plain = Zeroizing::new(serde_json::to_vec(keys).map_err(Fault::other)?);
    let sealed = BASE64_STANDARD.encode(master.seal(ROW, &plain)?);
    let saves = [tables::save_setting(ROW, sealed), audit::save_tip(keys.current.start())];
    transaction.run(&saves).map(drop)
}

fn unseal(master: &MasterKey, stored: &str) -> Option<ChainKeys> {
    let plain = master.unseal(ROW, &BASE64_STANDARD.decode(stored).ok()?).ok()?;
    parse(ROW, &Zeroizing::new(plain)).ok()
}
