//! Sealing everything anew, with another master key.

use std::path::PathBuf;

use effectgate_core::secret::Secret;

use crate::crash::crash_point;
use crate::driver::{Row, Transaction, statement};
use crate::error::{DbResult, OpenError};
use crate::open::{self, Opened, Place};
use crate::seal::MasterKey;
use crate::tables::copy::{Table, each_page, tables_of};
use crate::{chain_keys, key_file, tables};

/// Seals everything with the `new` key or, where the gate keeps its own, with one that it makes. It
/// blocks, and does all of that or nothing. It gives the file in which the gate's old key is kept, if any.
///
/// It is refused while a gate is running, which could not record the outcome of a write under way, nor a secret
/// in its reply.
pub fn rotate_key(place: &Place, new: Option<&Secret>) -> Result<Option<PathBuf>, OpenError> {
    let Opened { location, mut database, key: old, .. } = open::open(place)?;
    database.driver().take_alone().map_err(location.context())?;
    let (mut transaction, found) = open::begin_migrated(&mut database, &location)?;
    let mut settings = tables::settings(&mut transaction).map_err(location.context())?;
    let refusal = |why: &str| OpenError::Upkeep(why.to_owned());
    let next = match (new, &place.master_key) {
        _ if settings.key_id != Some(old.id()) => return Err(OpenError::WrongKey),
        (Some(new), _) => MasterKey::parse(new)?,
        (None, None) => key_file::create_next(&place.folder)?,
        (None, Some(_)) => {
            return Err(refusal(
                "the configuration names its `master_key`, so the new one must be given: pass it on standard input, with --stdin",
            ));
        }
    };
    if next.id() == old.id() {
        return Err(refusal("the new key is the old one; `openssl rand -base64 32` makes another"));
    }

    settings.key_id = Some(next.id());
    let rotate = move |old: &MasterKey| {
        reseal(&mut transaction, old, &next)?;
        let keys = chain_keys::open(&mut transaction, old, found)?;
        chain_keys::rotate(&mut transaction, keys, &next)?;
        transaction.query(tables::save_settings(&settings)?)?;
        crash_point("before committing a key");
        transaction.commit()
    };
    rotate(&old).map_err(location.context())?;
    crash_point("after committing a key");
    new.is_none().then(|| key_file::adopt_next(&place.folder, &old)).transpose()
}

fn reseal(transaction: &mut Transaction<'_>, old: &MasterKey, new: &MasterKey) -> DbResult<()> {
    for table @ Table { name, key, sealed_as, .. } in tables_of(transaction.formats()) {
        let Some(row_name) = sealed_as else { continue };
        let is_it: Vec<_> =
            key.iter().zip(2..).map(|(name, at)| format!("{name} = ?{at}")).collect();
        let update = format!("UPDATE {name} SET sealed = ?1 WHERE {}", is_it.join(" AND "));
        let anew = |row: Row| {
            let name = row_name(row.text(0)?, row.text(1)?);
            let cells: Vec<_> = row.0.iter().take(key.len()).cloned().collect();
            let sealed =
                row.into_bytes()?.map(|sealed| new.seal(&name, &old.unseal(&name, &sealed)?));
            let mut statement = statement!(update.clone(), sealed.transpose()?.as_deref());
            statement.parameters.extend(cells);
            Ok(statement)
        };
        each_page(transaction, table, |transaction, rows| {
            transaction.run(&rows.into_iter().map(anew).collect::<DbResult<Vec<_>>>()?).map(drop)
        })?;
    }
    Ok(())
}
