//! The keys of the audit log's chain, which the database holds sealed with the master key.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::ledger::{ChainKeys, KeyEpoch};
use zeroize::Zeroizing;

use crate::driver::Transaction;
use crate::error::{DbError, DbResult, OpenError};
use crate::seal::{MasterKey, parse};
use crate::tables::{self, audit};

/// The row of `settings` that holds the chain's keys. They are sealed under this name too.
const ROW: &str = "audit keys";

/// A file in the data folder, with the id of the master key under which a chain of format 1 was keyed.
///
/// Values that were sealed before the upgrade still show format 1's name for that key. So until the key is
/// rotated, only something outside the database can tell that its chain has been keyed before.
const UPGRADE_FILE: &str = "audit.keyed";

/// Refuses a database that had the format `found`, if that is format 1 and this folder has seen it upgraded.
pub(crate) fn refuse_second_upgrade(
    folder: &Path,
    master: &MasterKey,
    found: usize,
) -> Result<(), OpenError> {
    let path = folder.join(UPGRADE_FILE);
    let is_noted = fs::read_to_string(&path).is_ok_and(|id| id.trim() == master.id().to_string());
    if found == 1 && is_noted { Err(OpenError::Downgraded(path)) } else { Ok(()) }
}

/// Notes that `keys` began on a chain of format 1. A node of a cluster may have no folder to note that in.
pub(crate) fn note_upgrade(folder: &Path, master: &MasterKey, keys: &ChainKeys) {
    let path = folder.join(UPGRADE_FILE);
    let is_upgraded = keys.retired.is_empty() && keys.current.after.0.position > 0;
    if is_upgraded
        && folder.is_dir()
        && !path.exists()
        && let Err(why) = fs::write(&path, format!("{}\n", master.id()))
    {
        tracing::warn!(
            "{} cannot be written: {why}; run `effectgate secret rotate-key`, which makes it needless",
            path.display()
        );
    }
}

/// The chain's keys, which are made if the database has none. It had the format `found` before this
/// transaction migrated it, and is known to be sealed with `master`, or else new.
///
/// Keying a chain vouches for all that is in it. So it is done only to a new database, or to one that
/// names the master key as format 1 did: that name cannot be worked out from a later database.
pub(crate) fn open(
    transaction: &mut Transaction<'_>,
    master: &MasterKey,
    found: usize,
) -> DbResult<ChainKeys> {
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
) -> DbResult<()> {
    while audit::chain(transaction, Some(&keys.current.key))? {}
    keys.retired.push(std::mem::replace(&mut keys.current, new_epoch(transaction)?));
    save(transaction, new, &keys)
}

fn new_epoch(transaction: &mut Transaction<'_>) -> DbResult<KeyEpoch> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(DbError::other)?;
    let after = audit::tip(transaction)?;
    Ok(KeyEpoch { key: key.into(), after, since: tables::now(transaction)? })
}

/// Saves keys whose current epoch has just begun.
fn save(transaction: &mut Transaction<'_>, master: &MasterKey, keys: &ChainKeys) -> DbResult<()> {
    let plain = Zeroizing::new(serde_json::to_vec(keys).map_err(DbError::other)?);
    let sealed = BASE64_STANDARD.encode(master.seal(ROW, &plain)?);
    let saves = [tables::save_setting(ROW, sealed), audit::save_tip(keys.current.start())];
    transaction.run(&saves).map(drop)
}

fn unseal(master: &MasterKey, stored: &str) -> Option<ChainKeys> {
    let plain = master.unseal(ROW, &BASE64_STANDARD.decode(stored).ok()?).ok()?;
    parse(ROW, &Zeroizing::new(plain)).ok()
}
