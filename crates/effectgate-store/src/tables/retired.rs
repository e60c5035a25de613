//! The values that a vault's secrets have had, which are still removed from replies.

use effectgate_core::ledger::SecretId;
use effectgate_core::secret::{MAX_RETIRED, MAX_RETIRED_PER_SECRET};
use jiff::Timestamp;

use crate::driver::{Row, Statement, Transaction, statement};
use crate::error::{DbError, DbResult};

/// A value that is sealed as its secret's.
pub(crate) struct SealedValue {
    pub(crate) id: SecretId,
    pub(crate) sealed: Vec<u8>,
}

/// Keeps a secret's stored value until the given time. This must run before the secret is changed.
pub(super) fn keep((id, version, until): &(SecretId, u64, Timestamp)) -> [Statement; 3] {
    let SecretId { tenant, name } = id;
    let keep = "INSERT INTO retired_secrets SELECT tenant, name, ?3, ?4, sealed FROM secrets
                WHERE tenant = ?1 AND name = ?2 AND sealed IS NOT NULL ON CONFLICT DO NOTHING";
    let trim = |whose: &str, most: usize| {
        format!(
            "DELETE FROM retired_secrets WHERE {whose} AND version NOT IN
             (SELECT version FROM retired_secrets WHERE {whose} ORDER BY until DESC, version DESC LIMIT {most})"
        )
    };
    [
        statement!(keep, tenant, name, version.cast_signed(), *until),
        statement!(trim("tenant = ?1 AND name = ?2", MAX_RETIRED_PER_SECRET), tenant, name),
        statement!(trim("tenant = ?1", MAX_RETIRED), tenant),
    ]
}

pub(super) fn erase_lapsed(now: Timestamp) -> Statement {
    statement!("DELETE FROM retired_secrets WHERE until <= ?1", now)
}

/// A tenant's former values whose time is not up, each with its version and that time, soonest first.
pub(crate) fn of_tenant(
    transaction: &mut Transaction<'_>,
    tenant: &str,
    now: Timestamp,
) -> DbResult<Vec<(i64, Timestamp, SealedValue)>> {
    let sql = "SELECT tenant, name, version, until, sealed FROM retired_secrets
               WHERE tenant = ?1 AND until > ?2 ORDER BY until, version";
    let read = |row: Row| {
        let until = Timestamp::from_microsecond(row.integer(3)?).map_err(DbError::other)?;
        Ok((row.integer(2)?, until, value(row)?))
    };
    transaction.query(statement!(sql, tenant, now))?.into_iter().map(read).collect()
}

/// The secret with this name, in every tenant that has one.
pub(crate) fn with_name(
    transaction: &mut Transaction<'_>,
    name: &str,
) -> DbResult<Vec<SealedValue>> {
    let sql = "SELECT tenant, name, sealed FROM secrets WHERE name = ?1 AND sealed IS NOT NULL ORDER BY tenant";
    transaction.query(statement!(sql, name))?.into_iter().map(value).collect()
}

/// Whether the time of any former value is up.
pub(crate) fn any_lapsed(transaction: &mut Transaction<'_>, now: Timestamp) -> DbResult<bool> {
    let sql = "SELECT version FROM retired_secrets WHERE until <= ?1 LIMIT 1";
    Ok(!transaction.query(statement!(sql, now))?.is_empty())
}

fn value(row: Row) -> DbResult<SealedValue> {
    let id = SecretId { tenant: row.text(0)?.to_owned(), name: row.text(1)?.to_owned() };
    Ok(SealedValue { id, sealed: row.into_bytes()?.unwrap_or_default() })
}
