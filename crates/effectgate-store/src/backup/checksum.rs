//! A digest of a backup's rows. SQLite checks how a file is built, but would not notice one changed
//! byte of a key, after which a retry would be sent again.

use effectgate_core::digest::{Digest, Hasher};

use crate::driver::{Cell, Transaction, statement};
use crate::error::{DbError, DbResult};
use crate::tables::copy::{each_page, tables_of};

pub(super) fn add(backup: &mut Transaction<'_>, format: usize) -> DbResult<()> {
    let digest = of_rows(backup, format)?;
    backup.query(statement!("CREATE TABLE backup_checksum (digest BLOB NOT NULL) STRICT"))?;
    backup.query(statement!("INSERT INTO backup_checksum VALUES (?1)", digest)).map(drop)
}

pub(super) fn verify(backup: &mut Transaction<'_>, format: usize) -> DbResult<()> {
    let stored = backup.query(statement!("SELECT digest FROM backup_checksum"))?;
    if stored.first().map(|row| row.digest(0)).transpose()? != Some(of_rows(backup, format)?) {
        return Err(DbError::other("its rows do not match its checksum"));
    }
    Ok(())
}

fn of_rows(backup: &mut Transaction<'_>, format: usize) -> DbResult<Digest> {
    let mut digest = Hasher::new("backup").finish();
    for table in tables_of(format) {
        each_page(backup, table, |_, rows| -> DbResult<()> {
            for row in rows {
                digest =
                    row.0.iter().fold(Hasher::new(table.name).digest(digest), add_cell).finish();
            }
            Ok(())
        })?;
    }
    Ok(digest)
}

fn add_cell(hasher: Hasher, cell: &Cell) -> Hasher {
    match cell {
        Cell::Null => hasher.text("null"),
        Cell::Integer(number) => hasher.text("integer").bytes(&number.to_be_bytes()),
        Cell::Text(text) => hasher.text("text").text(text),
        Cell::Bytes(bytes) => hasher.text("bytes").bytes(bytes),
    }
}
