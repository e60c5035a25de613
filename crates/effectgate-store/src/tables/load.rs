//! Locking and loading what a batch of commands needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use effectgate_core::ledger::{Directory, Need, Record, Rows};
use jiff::Timestamp;

use super::{SETTINGS, read_id, read_json, read_settings, setting};
use crate::driver::{Lock, Row, Transaction, statement};
use crate::error::Fault;

/// The most identical open calls that are loaded. Only distinct keys can make more than a few.
const MAX_TWINS: i64 = 32;

pub(crate) struct Loaded {
    pub(crate) rows: Rows,
    /// The database's time.
    pub(crate) now: Timestamp,
    /// Ours, no later than that.
    pub(crate) at: Instant,
}

/// Locks what is needed. A call that does not exist yet cannot be locked, so it is dropped from
/// `needs`, and stays missing for this transaction.
pub(crate) fn lock(
    transaction: &mut Transaction<'_>,
    needs: &mut BTreeSet<Need>,
) -> Result<(), Fault> {
    if transaction.driver.locks_at_begin() {
        return Ok(());
    }
    let (mut agents, mut ids) = (BTreeSet::new(), Vec::new());
    for need in &*needs {
        match need {
            Need::Settings | Need::Directory(_) => {
                return transaction.driver.lock(&Lock::Everything);
            }
            Need::Mark(mark) => drop(agents.insert((mark.tenant.clone(), mark.agent.clone()))),
            Need::Call(id) => ids.push(*id),
            Need::Twins(_) => {}
        }
    }
    let owners: Vec<_> = ids
        .iter()
        .map(|id| statement!("SELECT tenant, agent FROM calls WHERE id = ?1", *id))
        .collect();
    for (id, found) in ids.into_iter().zip(transaction.run(&owners)?) {
        match found.first() {
            Some(owner) => agents.insert((owner.text(0)?.to_owned(), owner.text(1)?.to_owned())),
            None => needs.remove(&Need::Call(id)),
        };
    }
    transaction.driver.lock(&Lock::Agents(agents))
}

pub(crate) fn load(
    transaction: &mut Transaction<'_>,
    needs: BTreeSet<Need>,
) -> Result<Loaded, Fault> {
    let (mut ids, mut pointers, mut directory) =
        (BTreeSet::new(), Vec::new(), Directory::default());
    for need in needs {
        match need {
            Need::Call(id) => drop(ids.insert(id)),
            Need::Mark(mark) => {
                let sql = "SELECT call FROM marks WHERE tenant = ?1 AND name = ?2";
                pointers.push((
                    statement!(sql, mark.tenant.as_str(), &mark.name.as_bytes()[..]),
                    Some(mark),
                ));
            }
            Need::Twins(fingerprint) => {
                // Descending, the states happen to run from `unknown` to `pending`.
                let sql =
                    "SELECT id FROM calls WHERE twin = ?1 ORDER BY state DESC, id DESC LIMIT ?2";
                pointers.push((statement!(sql, &fingerprint.as_bytes()[..], MAX_TWINS), None));
            }
            Need::Directory(tenant) => {
                for row in transaction
                    .query(statement!("SELECT entry FROM directory WHERE tenant = ?1", tenant))?
                {
                    directory.insert(read_json(&row)?);
                }
            }
            Need::Settings => {}
        }
    }

    let (statements, names): (Vec<_>, Vec<_>) = pointers.into_iter().unzip();
    let mut marks = BTreeMap::new();
    for (mark, found) in names.into_iter().zip(transaction.run(&statements)?) {
        let found = found.iter().map(read_id).collect::<Result<Vec<_>, _>>()?;
        marks.extend(mark.zip(found.first().copied()));
        ids.extend(found);
    }

    let at = Instant::now();
    let records =
        ids.into_iter().map(|id| statement!("SELECT record FROM calls WHERE id = ?1", id));
    let statements: Vec<_> =
        [transaction.driver.clock(), setting(SETTINGS)].into_iter().chain(records).collect();
    let found = transaction.run(&statements)?;
    let [clock, settings, records @ ..] = found.as_slice() else {
        return Err(Fault::other("a reply is missing"));
    };
    let calls =
        records.iter().flatten().map(|row| read_json(row).map(|call: Record| (call.id, call)));
    let rows =
        Rows::loaded(calls.collect::<Result<_, _>>()?, marks, read_settings(settings)?, directory);
    Ok(Loaded {
        rows,
        now: clock.first().map_or(Err(Fault::other("it has no clock")), Row::time)?,
        at,
    })
}
