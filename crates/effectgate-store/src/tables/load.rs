//! Locking and loading what a batch of commands needs.

use std::collections::BTreeSet;
use std::time::Instant;

use effectgate_core::ledger::{Need, PlanRecord, Record, Rows, Stored};
use jiff::Timestamp;

use super::{read_id, read_json, read_settings, select_settings};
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

/// Locks what is needed. A call or plan that does not exist yet cannot be locked, so it is dropped
/// from `needs`, and stays missing for this transaction.
pub(crate) fn lock(
    transaction: &mut Transaction<'_>,
    needs: &mut BTreeSet<Need>,
) -> Result<(), Fault> {
    if transaction.driver.locks_at_begin() {
        return Ok(());
    }
    let (mut agents, mut owned) = (BTreeSet::new(), Vec::new());
    for need in &*needs {
        match need {
            Need::Settings | Need::Directory(_) | Need::Secret(_) | Need::Pins(_) => {
                return transaction.driver.lock(&Lock::Everything);
            }
            Need::Mark(mark) | Need::PlanNamed(mark) => {
                agents.insert((mark.tenant.clone(), mark.agent.clone()));
            }
            Need::Call(id) => owned.push((
                need.clone(),
                statement!("SELECT tenant, agent FROM calls WHERE id = ?1", *id),
            )),
            Need::Plan { id, .. } => owned.push((
                need.clone(),
                statement!("SELECT tenant, agent FROM plans WHERE id = ?1", *id),
            )),
            Need::Grant(id) => owned.push((
                need.clone(),
                statement!("SELECT tenant, agent FROM grants WHERE id = ?1", *id),
            )),
            // No agent has such a name.
            Need::Account(account) => {
                agents.insert((account.tenant.clone(), account.budget.to_string()));
            }
            Need::Ticket(_) => agents.extend([(String::new(), "tickets".into())]),
            Need::Berth(_) => agents.extend([(String::new(), "berths".into())]),
            Need::Chain => agents.extend([(String::new(), "chain".into())]),
            Need::Twins(_) => {}
        }
    }
    let (owned, owners): (Vec<_>, Vec<_>) = owned.into_iter().unzip();
    for (need, found) in owned.iter().zip(transaction.run(&owners)?) {
        match found.first() {
            Some(owner) => agents.insert((owner.text(0)?.to_owned(), owner.text(1)?.to_owned())),
            None => needs.remove(need),
        };
    }
    transaction.driver.lock(&Lock::Agents(agents))
}

pub(crate) fn load(
    transaction: &mut Transaction<'_>,
    needs: BTreeSet<Need>,
) -> Result<Loaded, Fault> {
    let (mut ids, mut pointers, mut stored) = (BTreeSet::new(), Vec::new(), Stored::default());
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
                    stored.directory.insert(read_json(&row)?);
                }
            }
            Need::Plan { id, steps } => {
                for row in
                    transaction.query(statement!("SELECT record FROM plans WHERE id = ?1", id))?
                {
                    let plan: PlanRecord = read_json(&row)?;
                    ids.extend(plan.calls.iter().skip(plan.done).take(steps));
                    stored.plans.insert(id, plan);
                }
            }
            Need::PlanNamed(mark) => {
                let sql = "SELECT record FROM plans WHERE name = ?1 AND tenant = ?2 ORDER BY id DESC LIMIT 1";
                for row in
                    transaction.query(statement!(sql, &mark.name.as_bytes()[..], mark.tenant))?
                {
                    let plan: PlanRecord = read_json(&row)?;
                    stored.plans.insert(plan.id, plan);
                }
            }
            Need::Secret(id) => {
                let sql = "SELECT record FROM secrets WHERE tenant = ?1 AND name = ?2";
                let found =
                    transaction.query(statement!(sql, id.tenant.as_str(), id.name.as_str()))?;
                stored
                    .secrets
                    .extend(found.first().map(read_json).transpose()?.map(|record| (id, record)));
            }
            Need::Grant(id) => {
                let found =
                    transaction.query(statement!("SELECT record FROM grants WHERE id = ?1", id))?;
                stored
                    .grants
                    .extend(found.first().map(read_json).transpose()?.map(|record| (id, record)));
            }
            Need::Account(account) => {
                let sql = "SELECT until, amount FROM spends WHERE tenant = ?1 AND budget = ?2";
                let found = transaction.query(statement!(
                    sql,
                    account.tenant.as_str(),
                    &account.budget.as_bytes()[..]
                ))?;
                let spends = found.iter().map(|row| Ok((row.time()?, row.integer(1)?)));
                stored.spends.insert(account, spends.collect::<Result<_, Fault>>()?);
            }
            Need::Ticket(digest) => {
                let found = transaction.query(statement!(
                    "SELECT record FROM tickets WHERE digest = ?1",
                    &digest.as_bytes()[..]
                ))?;
                stored.tickets.extend(
                    found.first().map(read_json).transpose()?.map(|ticket| (digest, ticket)),
                );
            }
            Need::Berth(key) => {
                let found = transaction.query(statement!(
                    "SELECT record FROM berths WHERE digest = ?1",
                    &key.as_bytes()[..]
                ))?;
                stored
                    .berths
                    .extend(found.first().map(read_json).transpose()?.map(|berth| (key, berth)));
            }
            Need::Pins(id) => {
                let sql = "SELECT record FROM pins WHERE tenant = ?1 AND source = ?2";
                let found =
                    transaction.query(statement!(sql, id.tenant.as_str(), id.source.as_str()))?;
                stored
                    .pins
                    .extend(found.first().map(read_json).transpose()?.map(|pins| (id, pins)));
            }
            Need::Settings | Need::Chain => {}
        }
    }

    let (statements, names): (Vec<_>, Vec<_>) = pointers.into_iter().unzip();

    for (mark, found) in names.into_iter().zip(transaction.run(&statements)?) {
        let found = found.iter().map(read_id).collect::<Result<Vec<_>, _>>()?;
        stored.marks.extend(mark.zip(found.first().copied()));
        ids.extend(found);
    }

    let at = Instant::now();
    let records =
        ids.into_iter().map(|id| statement!("SELECT record FROM calls WHERE id = ?1", id));
    let statements: Vec<_> =
        [transaction.driver.clock(), select_settings()].into_iter().chain(records).collect();
    let found = transaction.run(&statements)?;
    let [clock, settings, records @ ..] = found.as_slice() else {
        return Err(Fault::other("a reply is missing"));
    };
    let calls =
        records.iter().flatten().map(|row| read_json(row).map(|call: Record| (call.id, call)));
    (stored.calls, stored.settings) = (calls.collect::<Result<_, _>>()?, read_settings(settings)?);
    Ok(Loaded {
        rows: Rows::loaded(stored),
        now: clock.first().map_or(Err(Fault::other("it has no clock")), Row::time)?,
        at,
    })
}
