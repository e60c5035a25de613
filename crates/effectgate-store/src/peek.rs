//! Reading a database without making, migrating or changing it.

use std::collections::BTreeMap;

use effectgate_core::ledger::{Directory, SecretKind};
use effectgate_core::secret::Secret;

use crate::driver::{Access, Location, Transaction};
use crate::error::OpenError;
use crate::open::Place;
use crate::tables::{self, find};
use crate::vault::Vault;

/// The tenants and tokens that were made at run time; none if there is no database yet. It blocks.
pub fn peek_at_directory(place: &Place) -> Result<Directory, OpenError> {
    peek(place, |snapshot, location| find::directory(snapshot).map_err(location.context()))
}

/// The secrets that people have set in `tenant`'s vault, by name; none if there is no database yet. It blocks.
pub fn peek_at_secrets(place: &Place, tenant: &str) -> Result<BTreeMap<String, Secret>, OpenError> {
    peek(place, |snapshot, location| {
        let key_id = tables::settings(snapshot).map_err(location.context())?.key_id;
        let Some(key) = key_id.map(|id| place.master_key(Some(id))).transpose()? else {
            return Ok(BTreeMap::new());
        };
        let vault = Vault::load(snapshot, tenant, &key, &Vault::default());
        let vault = vault.map_err(location.context())?;
        let set = vault.list().filter(|info| info.kind == SecretKind::Set);
        let named = |name: &String| Some((name.clone(), vault.get(name)?.1.value.clone()));
        Ok(set.filter_map(|info| named(&info.name)).collect())
    })
}

fn peek<T: Default>(
    place: &Place,
    read: impl FnOnce(&mut Transaction<'_>, &Location) -> Result<T, OpenError>,
) -> Result<T, OpenError> {
    let location = place.location()?;
    if matches!(&location, Location::File(path) if !path.exists()) {
        return Ok(T::default());
    }
    let mut database = location.connect().map_err(location.context())?;
    let mut snapshot = database.begin(Access::Read).map_err(location.context())?;
    match tables::format(&mut snapshot).map_err(location.context())? {
        0 => Ok(T::default()),
        _ => read(&mut snapshot, &location),
    }
}
