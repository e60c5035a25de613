//! The small questions that are no part of any command.

use effectgate_core::call::CallId;
use effectgate_core::grant::GrantId;
use effectgate_core::ledger::{Directory, Part, Pins, SecretId, SecretKind, SecretRecord};

use super::{ids, part_name, read_json, records, sealed};
use crate::driver::{Transaction, statement};
use crate::error::DbResult;

pub(crate) fn part(
    transaction: &mut Transaction<'_>,
    id: CallId,
    part: Part,
) -> DbResult<Option<Vec<u8>>> {
    let sql = "SELECT sealed FROM parts WHERE call = ?1 AND part = ?2";
    sealed(transaction.query(statement!(sql, id, part_name(part)))?)
}

/// The sealed inputs of these calls, where they have at most `max_bytes`.
pub(crate) fn inputs(
    transaction: &mut Transaction<'_>,
    ids: &[CallId],
    max_bytes: i64,
) -> DbResult<Vec<Option<Vec<u8>>>> {
    let sql = "SELECT sealed FROM parts WHERE call = ?1 AND part = ?2 AND CAST(LENGTH(sealed) AS BIGINT) <= ?3";
    let statements: Vec<_> =
        ids.iter().map(|id| statement!(sql, *id, part_name(Part::Input), max_bytes)).collect();
    transaction.run(&statements)?.into_iter().map(sealed).collect()
}

/// The size of all the attachments of an agent's calls.
pub(crate) fn attached_bytes(
    transaction: &mut Transaction<'_>,
    tenant: &str,
    agent: &str,
) -> DbResult<i64> {
    let sql = "SELECT CAST(LENGTH(sealed) AS BIGINT) FROM parts WHERE tenant = ?1 AND part = 'attachment' \
               AND (SELECT agent FROM calls WHERE id = parts.call) = ?2";
    transaction.query(statement!(sql, tenant, agent))?.iter().map(|row| row.integer(0)).sum()
}

type SealedSecret = (SecretRecord, Option<Vec<u8>>);

/// A tenant's secrets with their sealed values, but for the whole replies, which may be large.
pub(crate) fn vault(
    transaction: &mut Transaction<'_>,
    tenant: &str,
) -> DbResult<Vec<SealedSecret>> {
    let sql = "SELECT record, CASE WHEN kind <> ?2 THEN sealed END FROM secrets WHERE tenant = ?1";
    let rows = transaction.query(statement!(sql, tenant, SecretKind::Reply.to_string()))?;
    rows.into_iter().map(|row| Ok((read_json(&row)?, row.into_bytes()?))).collect()
}

pub(crate) fn secret(
    transaction: &mut Transaction<'_>,
    SecretId { tenant, name }: SecretId,
) -> DbResult<Option<Vec<u8>>> {
    let sql = "SELECT sealed FROM secrets WHERE tenant = ?1 AND name = ?2";
    sealed(transaction.query(statement!(sql, tenant, name))?)
}

pub(crate) fn directory(transaction: &mut Transaction<'_>) -> DbResult<Directory> {
    let mut directory = Directory::default();
    for row in transaction.query(statement!("SELECT record FROM directory"))? {
        directory.insert(read_json(&row)?);
    }
    Ok(directory)
}

/// The pins that have changed since `version`.
pub(crate) fn pins(transaction: &mut Transaction<'_>, version: u64) -> DbResult<Vec<Pins>> {
    let sql = "SELECT record FROM pins WHERE version > ?1";
    records(&transaction.query(statement!(sql, version.cast_signed()))?)
}

/// Every call that has not ended.
pub(crate) fn open_calls(transaction: &mut Transaction<'_>) -> DbResult<Vec<CallId>> {
    ids(&transaction.query(statement!("SELECT id FROM calls WHERE open = 1"))?)
}

/// Every grant that has been neither used up nor revoked.
pub(crate) fn open_grants(transaction: &mut Transaction<'_>) -> DbResult<Vec<GrantId>> {
    ids(&transaction.query(statement!("SELECT id FROM grants WHERE until IS NOT NULL"))?)
}

/// Every tenant that has a call. It hops from one to the next.
pub(crate) fn tenants_with_calls(transaction: &mut Transaction<'_>) -> DbResult<Vec<String>> {
    let sql = "
        WITH RECURSIVE tenants (name) AS (
            SELECT MIN(tenant) FROM calls
            UNION ALL
            SELECT (SELECT MIN(tenant) FROM calls WHERE tenant > name) FROM tenants WHERE name IS NOT NULL
        )
        SELECT name FROM tenants WHERE name IS NOT NULL";
    transaction.query(statement!(sql))?.iter().map(|row| row.text(0).map(str::to_owned)).collect()
}
