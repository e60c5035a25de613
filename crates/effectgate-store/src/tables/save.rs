//! Saving what a batch of commands has changed.

use std::time::Duration;

use effectgate_core::digest::Digest;
use effectgate_core::grant::GrantState;
use effectgate_core::ledger::{
    BudgetAccount, ChainKey, DbSettings, DirectoryEntry, GrantRecord, Pins, PlanRecord,
    SandboxLease, Sealed, SecretId, SecretRecord, ServerId, Tables, Tally, Ticket,
};

use super::{OUTLINE, SETTINGS, audit, calls, retired, runs, save_setting, to_json};
use crate::driver::{Statement, Transaction, statement};
use crate::error::DbResult;

/// For how long the loss of a sandbox waits for its agent to come back and hear of it.
const LOSS_KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Saves every change in `tables`. The pattern names each field, so that a new kind of record does not
/// compile until it is saved here.
#[deny(unused_variables)]
pub(crate) fn save(
    transaction: &mut Transaction<'_>,
    key: &ChainKey,
    tables: &Tables,
) -> DbResult<()> {
    #[rustfmt::skip]
    let Tables {
        calls, dedupe_keys, parts, plans, retired, retired_lapsed, secrets, runs, schedules, moments,
        artifacts, emptied, grants, lapsed, spends, tallies, tickets, pins, directory,
        removed_tokens, sandbox_leases, audit, outline, settings,
    } = tables;
    let mut all = calls::save(transaction, calls)?;
    calls::save_dedupe_keys(dedupe_keys, &mut all);
    calls::save_parts(parts, &mut all);
    add(&mut all, plans.changed().map(save_plan))?;

    all.extend(retired.iter().flat_map(retired::keep));
    all.extend(retired_lapsed.map(retired::erase_lapsed));
    add(&mut all, secrets.changes().map(|(id, secret)| save_secret(id, secret.as_ref())))?;

    add(&mut all, runs.changed().map(runs::save_run))?;
    add(&mut all, schedules.changed().map(runs::save_schedule))?;
    add(&mut all, moments.iter().map(runs::save_moment))?;
    all.extend(artifacts.iter().map(|((owner, name), it)| runs::save_artifact(owner, name, it)));
    all.extend(emptied.iter().map(|owner| runs::remove_artifacts(owner)));

    add(&mut all, grants.changed().map(save_grant))?;
    for (BudgetAccount { tenant, budget }, until) in lapsed {
        let sql = "DELETE FROM spends WHERE tenant = ?1 AND budget = ?2 AND until <= ?3";
        all.push(statement!(sql, tenant, *budget, *until));
    }
    for ((BudgetAccount { tenant, budget }, until), amount) in spends {
        let sql = "INSERT INTO spends VALUES (?1, ?2, ?3, ?4) ON CONFLICT (tenant, budget, until) DO UPDATE SET amount = spends.amount + ?4";
        all.push(statement!(sql, tenant, *budget, *until, *amount));
    }
    for (Tally { hour, tenant, agent, state }, change) in tallies {
        let sql = "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (hour, tenant, agent, state) DO UPDATE SET count = tallies.count + ?5";
        all.extend((*change != 0).then(|| statement!(sql, *hour, tenant, agent, state, *change)));
    }
    for (digest, ticket) in tickets.changes() {
        all.extend(save_ticket(*digest, ticket.as_ref())?);
    }
    add(&mut all, pins.changed().map(save_pins))?;
    add(&mut all, directory.iter().map(save_directory_entry))?;
    for id in removed_tokens {
        all.push(statement!("DELETE FROM directory WHERE name = ?1", format!("token {id}")));
    }
    let leases = sandbox_leases.changes();
    add(&mut all, leases.map(|(key, lease)| save_sandbox_lease(*key, lease.as_ref())))?;
    let long_ago =
        sandbox_leases.changed().flatten().find_map(|it| it.until.checked_sub(LOSS_KEPT).ok());
    all.extend(long_ago.map(|time| statement!("DELETE FROM berths WHERE until <= ?1", time)));

    all.extend(audit::save(transaction, key, audit)?);
    add(&mut all, outline.iter().map(|outline| Ok(save_setting(OUTLINE, to_json(outline)?))))?;
    add(&mut all, settings.iter().map(save_settings))?;
    transaction.run(&all).map(drop)
}

fn add(
    all: &mut Vec<Statement>,
    mut more: impl Iterator<Item = DbResult<Statement>>,
) -> DbResult<()> {
    more.try_for_each(|statement| statement.map(|statement| all.push(statement)))
}

fn save_secret(
    SecretId { tenant, name }: &SecretId,
    secret: Option<&(SecretRecord, Option<Sealed>)>,
) -> DbResult<Statement> {
    let Some((record, sealed)) = secret else {
        return Ok(statement!("DELETE FROM secrets WHERE tenant = ?1 AND name = ?2", tenant, name));
    };
    let sql = "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (tenant, name)
               DO UPDATE SET kind = ?3, record = ?4, sealed = COALESCE(?5, secrets.sealed)";
    let kind = record.info.kind.to_string();
    Ok(statement!(sql, tenant, name, kind, to_json(record)?, sealed.as_deref()))
}

fn save_grant(record: &GrantRecord) -> DbResult<Statement> {
    let grant = record.stored();
    let until = (grant.state == GrantState::Active).then_some(grant.expires_at);
    let sql = "INSERT INTO grants VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id) DO UPDATE SET until = ?4, record = ?5";
    Ok(statement!(sql, grant.id, &grant.tenant, &grant.agent, until, to_json(record)?))
}

/// Each new ticket also clears out the tickets that have expired.
fn save_ticket(digest: Digest, ticket: Option<&Ticket>) -> DbResult<Vec<Statement>> {
    let Some(ticket) = ticket else {
        return Ok(vec![statement!("DELETE FROM tickets WHERE digest = ?1", digest)]);
    };
    let sql = "INSERT INTO tickets VALUES (?1, ?2, ?3, ?4)";
    Ok(vec![
        statement!("DELETE FROM tickets WHERE until <= ?1", ticket.created_at),
        statement!(sql, digest, &ticket.tenant, ticket.expires_at, to_json(ticket)?),
    ])
}

fn save_pins(pins: &Pins) -> DbResult<Statement> {
    let ServerId { tenant, source } = &pins.id;
    let sql = "INSERT INTO pins VALUES (?1, ?2, ?3, ?4) ON CONFLICT (tenant, source) DO UPDATE SET version = ?3, record = ?4";
    Ok(statement!(sql, tenant, source, pins.version.cast_signed(), to_json(pins)?))
}

fn save_directory_entry(entry: &DirectoryEntry) -> DbResult<Statement> {
    let (name, tenant) = match entry {
        DirectoryEntry::Tenant(name) => (format!("tenant {name}"), name),
        DirectoryEntry::Token(it) => (format!("token {}", it.token.id), &it.token.tenant),
    };
    let sql =
        "INSERT INTO directory VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET record = ?3";
    Ok(statement!(sql, name, tenant, to_json(entry)?))
}

/// The table `berths` holds the leases on sandboxes.
fn save_sandbox_lease(key: Digest, lease: Option<&SandboxLease>) -> DbResult<Statement> {
    let sql = "INSERT INTO berths VALUES (?1, ?2, ?3, ?4) ON CONFLICT (digest) DO UPDATE SET until = ?3, record = ?4";
    Ok(match lease {
        Some(lease) => statement!(sql, key, &lease.tenant, lease.until, to_json(lease)?),
        None => statement!("DELETE FROM berths WHERE digest = ?1", key),
    })
}

pub(crate) fn save_settings(settings: &DbSettings) -> DbResult<Statement> {
    Ok(save_setting(SETTINGS, to_json(settings)?))
}

fn save_plan(plan: &PlanRecord) -> DbResult<Statement> {
    Ok(statement!(
        "INSERT INTO plans VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
         ON CONFLICT (id) DO UPDATE SET state = ?6, open = ?7, step = ?8, seen = ?9, record = ?10",
        plan.id,
        plan.tenant.as_str(),
        plan.agent.as_str(),
        plan.name,
        plan.terms.run.to_string(),
        plan.state.to_string(),
        plan.is_open(),
        plan.current(),
        plan.seen.map(|state| state.to_string()),
        to_json(plan)?,
    ))
}
