//! Adding to the audit log, chaining it, and reading it.

use effectgate_core::call::CallId;
use effectgate_core::ledger::{AuditAction, AuditEntry, ChainKey, Link, Tip};

use super::bulk::{Bulk, cells};
use super::{records, save_setting, setting, to_json};
use crate::driver::{Row, Statement, Transaction, statement};
use crate::error::DbResult;

/// The row of `settings` that holds the chain's [`Tip`].
const TIP: &str = "audit head";

/// The most entries that are chained in one commit, during which calls wait. It is above a reader's page.
pub(super) const MAX_CHAINED: i64 = 1024;

/// The most entries of one call that are read.
const MAX_TIMELINE: i64 = 1000;

static ENTRIES: Bulk = Bulk::new(
    "INSERT INTO audit (tenant, call, entry, position, hash) VALUES",
    "(?, ?, ?, ?, ?)",
    "",
);

static LINKS: Bulk = Bulk::new(
    "WITH links (entry, place, link) AS (VALUES",
    "(CAST(? AS BIGINT), CAST(? AS BIGINT), CAST(? AS TEXT))",
    ") UPDATE audit SET position = place, hash = link FROM links WHERE sequence = links.entry",
);

/// Where commits have an order already, new entries join the chain at once. Elsewhere each waits with a tag.
pub(super) fn save(
    transaction: &mut Transaction<'_>,
    key: &ChainKey,
    entries: &[AuditEntry],
) -> DbResult<Vec<Statement>> {
    let is_ordered = transaction.driver.locks_at_begin() && !entries.is_empty();
    let mut tip = is_ordered.then(|| tip(transaction)).transpose()?;
    let mut rows = Vec::new();
    for entry in entries {
        let (tenant, json) = (entry.tenant.as_str(), to_json(entry)?);
        let head = tip.as_mut().map(|tip| tip.extend(Some(key), tenant, &json));
        let hash = head.map_or_else(|| key.tag(tenant, &json), |head| head.hash);
        // A plain read has no stored call to be found from.
        let call = entry.call.filter(|_| entry.action != AuditAction::Read);
        rows.push(cells![tenant, call, json, head.map(|it| it.position as i64), hash.to_string()]);
    }
    Ok(ENTRIES.of(rows).into_iter().chain(tip.map(save_tip)).collect())
}

/// The recorded tip. One that is missing or malformed fails every later check, and stops no commit.
pub(crate) fn tip(transaction: &mut Transaction<'_>) -> DbResult<Tip> {
    Ok(Tip(setting(transaction, TIP)?.and_then(|text| text.parse().ok()).unwrap_or_default()))
}

pub(crate) fn save_tip(Tip(head): Tip) -> Statement {
    save_setting(TIP, head.to_string())
}

/// Adds some of the entries that are not in the chain, and says whether there were any. On PostgreSQL
/// those of different nodes commit in no one order, so only this gives them one.
pub(crate) fn chain(transaction: &mut Transaction<'_>, key: Option<&ChainKey>) -> DbResult<bool> {
    let sql = "SELECT sequence, tenant, entry, COALESCE(hash, '') FROM audit WHERE position IS NULL ORDER BY position, sequence LIMIT ?1";
    let unchained = transaction.query(statement!(sql, MAX_CHAINED))?;
    if unchained.is_empty() {
        return Ok(false);
    }
    let (mut tip, mut links) = (tip(transaction)?, Vec::new());
    for row in unchained {
        let (tenant, entry, tag) = (row.text(1)?, row.text(2)?, row.text(3)?);
        let is_ours = key.is_none_or(|key| key.tag(tenant, entry).to_string() == tag);
        // Any other gets a place with a hash that cannot fit it, so that `verify` names it.
        let head = tip.extend(key.filter(|_| is_ours), tenant, entry);
        links.push(cells![row.integer(0)?, head.position as i64, head.hash.to_string()]);
    }
    let statements: Vec<_> = LINKS.of(links).into_iter().chain([save_tip(tip)]).collect();
    transaction.run(&statements).map(|_| true)
}

/// Up to `limit` entries of the chain, from the one after `position`.
pub(crate) fn links(
    transaction: &mut Transaction<'_>,
    position: u64,
    limit: usize,
) -> DbResult<Vec<Link>> {
    let sql = "SELECT position, COALESCE(hash, ''), tenant, entry, COALESCE(call, '') FROM audit WHERE position > ?1 ORDER BY position, sequence LIMIT ?2";
    let link = |row: &Row| {
        Ok(Link {
            position: row.integer(0)?.unsigned_abs(),
            hash: row.text(1)?.to_owned(),
            tenant: row.text(2)?.to_owned(),
            entry: row.text(3)?.to_owned(),
            call: Some(row.text(4)?).filter(|it| !it.is_empty()).map(str::to_owned),
        })
    };
    let position = i64::try_from(position).unwrap_or(i64::MAX);
    transaction.query(statement!(sql, position, limit as i64))?.iter().map(link).collect()
}

/// How many entries claim a place up to `position`.
pub(crate) fn count(transaction: &mut Transaction<'_>, position: u64) -> DbResult<u64> {
    let found = transaction
        .query(statement!("SELECT COUNT(*) FROM audit WHERE position <= ?1", position as i64))?;
    found.first().map_or(Ok(0), |row| Ok(row.integer(0)?.unsigned_abs()))
}

/// All that has happened to one call, in order.
pub(crate) fn timeline(transaction: &mut Transaction<'_>, id: CallId) -> DbResult<Vec<AuditEntry>> {
    let sql =
        "SELECT entry FROM audit WHERE call = ?1 ORDER BY position NULLS LAST, sequence LIMIT ?2";
    records(&transaction.query(statement!(sql, id, MAX_TIMELINE))?)
}
