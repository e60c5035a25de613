//! Reading a database without making, migrating or changing it.

use effectgate_core::ledger::Directory;

use crate::driver::{Access, Location};
use crate::error::OpenError;
use crate::open::Place;
use crate::tables::{self, find};

/// The tenants and tokens that were made at run time; none if there is no database yet. It blocks.
pub fn peek_at_directory(place: &Place) -> Result<Directory, OpenError> {
    let location = place.location()?;
    if matches!(&location, Location::File(path) if !path.exists()) {
        return Ok(Directory::default());
    }
    let mut database = location.connect().map_err(location.context())?;
    let mut snapshot = database.begin(Access::Read).map_err(location.context())?;
    match tables::format(&mut snapshot).map_err(location.context())? {
        0 => Ok(Directory::default()),
        _ => find::directory(&mut snapshot).map_err(location.context()),
    }
}
