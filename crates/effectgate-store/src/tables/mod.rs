//! All the SQL, which is the same for both databases: how rows are loaded, saved and found.

pub(crate) mod audit;
mod bulk;
mod calls;
pub(crate) mod copy;
pub(crate) mod due_work;
pub(crate) mod find;
pub(crate) mod list;
mod load;
pub(crate) mod retired;
pub(crate) mod runs;
mod save;
pub(crate) mod timers;

use effectgate_core::ledger::{DbSettings, Part};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::load::{Loaded, load, lock_for};
pub(crate) use self::save::{save, save_settings};
use crate::driver::{Row, Statement, Transaction, statement};
use crate::error::{DbError, DbResult};

/// The row of `settings` that holds [`DbSettings`].
const SETTINGS: &str = "settings";

/// The row of `settings` that holds the active revision's outline.
const OUTLINE: &str = "outline";

pub(crate) fn part_name(part: Part) -> &'static str {
    match part {
        Part::Input => "input",
        Part::Result => "result",
        Part::Attachment => "attachment",
    }
}

pub(crate) fn settings(transaction: &mut Transaction<'_>) -> DbResult<DbSettings> {
    read_settings(&transaction.query(select_settings())?)
}

/// The format that the database has. Unlike the driver's own method, this only reads.
pub(crate) fn format(transaction: &mut Transaction<'_>) -> DbResult<usize> {
    let found = transaction.query(transaction.driver.clock_and_format())?;
    let row = found.first().ok_or_else(|| DbError::other("it has no format"))?;
    row.integer(1)?.try_into().map_err(DbError::other)
}

/// The time, from what `clock_and_format` has selected. A later release may have migrated the database
/// under this process, which would then drop from each row that it saves whatever it does not know.
fn read_clock(transaction: &Transaction<'_>, rows: &[Row]) -> DbResult<Timestamp> {
    let row = rows.first().ok_or_else(|| DbError::other("it has no clock"))?;
    if row.integer(1)? != transaction.formats() as i64 {
        return Err(DbError::Migrated);
    }
    if transaction.driver.is_replaced(row)? {
        return Err(DbError::Replaced);
    }
    row.time()
}

/// The time by the database's clock.
pub(crate) fn now(transaction: &mut Transaction<'_>) -> DbResult<Timestamp> {
    let found = transaction.query(transaction.driver.clock_and_format())?;
    read_clock(transaction, &found)
}

pub(crate) fn setting(transaction: &mut Transaction<'_>, name: &str) -> DbResult<Option<String>> {
    let found = transaction.query(select_setting(name))?;
    found.first().map(|row| row.text(0).map(str::to_owned)).transpose()
}

pub(crate) fn save_setting(name: &str, value: String) -> Statement {
    let sql = "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
    statement!(sql, name, value)
}

fn select_setting(name: &str) -> Statement {
    statement!("SELECT value FROM settings WHERE name = ?1", name)
}

fn select_settings() -> Statement {
    select_setting(SETTINGS)
}

fn read_settings(rows: &[Row]) -> DbResult<DbSettings> {
    rows.first().map_or(Ok(DbSettings::default()), read_json)
}

fn read_id<T: TryFrom<String, Error = &'static str>>(row: &Row) -> DbResult<T> {
    T::try_from(row.text(0)?.to_owned()).map_err(DbError::other)
}

fn read_json<T: DeserializeOwned>(row: &Row) -> DbResult<T> {
    serde_json::from_str(row.text(0)?).map_err(DbError::other)
}

fn ids<T: TryFrom<String, Error = &'static str>>(rows: &[Row]) -> DbResult<Vec<T>> {
    rows.iter().map(read_id).collect()
}

fn records<T: DeserializeOwned>(rows: &[Row]) -> DbResult<Vec<T>> {
    rows.iter().map(read_json).collect()
}

/// The sealed bytes of the first row, if there are any.
pub(crate) fn sealed(rows: Vec<Row>) -> DbResult<Option<Vec<u8>>> {
    rows.into_iter().next().map_or(Ok(None), Row::into_bytes)
}

/// The JSON of the first row that `select` gives.
fn one<T: DeserializeOwned>(
    transaction: &mut Transaction<'_>,
    select: Statement,
) -> DbResult<Option<T>> {
    transaction.query(select)?.first().map(read_json).transpose()
}

fn to_json(value: &impl Serialize) -> DbResult<String> {
    // Room for an audit entry, or most of a call. `to_string` would begin with a quarter of that.
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, value).map_err(DbError::other)?;
    String::from_utf8(json).map_err(DbError::other)
}
