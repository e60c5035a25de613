//! Saving what a batch of commands has changed.

use std::time::Duration;

use effectgate_core::grant::GrantState;
use effectgate_core::ledger::{
    Account, ChainKey, Changes, DirectoryEntry, PlanRecord, ServerId, Settings,
};

use super::{OUTLINE, SETTINGS, audit, calls, retired, runs, save_setting, to_json};
use crate::driver::{Statement, Transaction, statement};
use crate::error::Fault;

/// For how long the loss of a sandbox waits for its agent to come back and hear of it.
const LOSS_KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(crate) fn save(
    transaction: &mut Transaction<'_>,
    key: &ChainKey,
    changes: &Changes,
) -> Result<(), Fault> {
    let mut statements = calls::save(transaction, changes)?;
    for plan in changes.plans.values() {
        statements.push(save_plan(plan)?);
    }
    retired::save(changes, &mut statements);
    for (id, contents) in &changes.secrets {
        let (tenant, name) = (id.tenant.as_str(), id.name.as_str());
        statements.push(match contents {
            Some((record, sealed)) => {
                let sql = "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (tenant, name)
                           DO UPDATE SET kind = ?3, record = ?4, sealed = COALESCE(?5, secrets.sealed)";
                statement!(sql, tenant, name, record.info.kind.to_string(), to_json(record)?, sealed.as_deref())
            }
            None => statement!("DELETE FROM secrets WHERE tenant = ?1 AND name = ?2", tenant, name),
        });
    }
    runs::save(changes, &mut statements)?;
    save_authority(changes, &mut statements)?;
    for (ServerId { tenant, source }, pins) in &changes.pins {
        let sql = "INSERT INTO pins VALUES (?1, ?2, ?3, ?4) ON CONFLICT (tenant, source) DO UPDATE SET version = ?3, record = ?4";
        statements.push(statement!(
            sql,
            tenant.as_str(),
            source.as_str(),
            pins.version.cast_signed(),
            to_json(pins)?
        ));
    }
    save_directory(changes, &mut statements)?;
    save_berths(changes, &mut statements)?;
    statements.extend(audit::save(transaction, key, &changes.audit)?);
    if let Some(outline) = &changes.outline {
        statements.push(save_setting(OUTLINE, to_json(outline)?));
    }
    if let Some(settings) = &changes.settings {
        statements.push(save_settings(settings)?);
    }
    transaction.run(&statements).map(drop)
}

/// Grants, budgets, tickets and the counts of calls.
fn save_authority(changes: &Changes, statements: &mut Vec<Statement>) -> Result<(), Fault> {
    for record in changes.grants.values() {
        let grant = record.stored();
        let until = (grant.state == GrantState::Active).then_some(grant.expires_at);
        let sql = "INSERT INTO grants VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id) DO UPDATE SET until = ?4, record = ?5";
        statements.push(statement!(
            sql,
            grant.id,
            grant.tenant.as_str(),
            grant.agent.as_str(),
            until,
            to_json(record)?
        ));
    }
    for (Account { tenant, budget }, until) in &changes.lapsed {
        let sql = "DELETE FROM spends WHERE tenant = ?1 AND budget = ?2 AND until <= ?3";
        statements.push(statement!(sql, tenant.as_str(), *budget, *until));
    }
    for ((Account { tenant, budget }, until), amount) in &changes.spends {
        let sql = "INSERT INTO spends VALUES (?1, ?2, ?3, ?4) ON CONFLICT (tenant, budget, until) DO UPDATE SET amount = spends.amount + ?4";
        statements.push(statement!(sql, tenant.as_str(), *budget, *until, *amount));
    }
    for (tally, change) in changes.tallies.iter().filter(|(_, change)| **change != 0) {
        let sql = "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (hour, tenant, agent, state) DO UPDATE SET count = tallies.count + ?5";
        statements.push(statement!(
            sql,
            tally.hour,
            tally.tenant.as_str(),
            tally.agent.as_str(),
            tally.state.as_str(),
            *change
        ));
    }
    for (&digest, ticket) in &changes.tickets {
        statements.extend(match ticket {
            Some(ticket) => vec![
                statement!("DELETE FROM tickets WHERE until <= ?1", ticket.created_at),
                statement!(
                    "INSERT INTO tickets VALUES (?1, ?2, ?3, ?4)",
                    digest,
                    ticket.tenant.as_str(),
                    ticket.expires_at,
                    to_json(ticket)?
                ),
            ],
            None => vec![statement!("DELETE FROM tickets WHERE digest = ?1", digest)],
        });
    }
    Ok(())
}

fn save_directory(changes: &Changes, statements: &mut Vec<Statement>) -> Result<(), Fault> {
    for entry in &changes.directory {
        let (name, tenant) = match entry {
            DirectoryEntry::Tenant(name) => (format!("tenant {name}"), name.as_str()),
            DirectoryEntry::Token(issued) => {
                (format!("token {}", issued.token.id), issued.token.tenant.as_str())
            }
        };
        let sql = "INSERT INTO directory VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET record = ?3";
        statements.push(statement!(sql, name, tenant, to_json(entry)?));
    }
    for id in &changes.removed_tokens {
        statements.push(statement!("DELETE FROM directory WHERE name = ?1", format!("token {id}")));
    }
    Ok(())
}

fn save_berths(changes: &Changes, statements: &mut Vec<Statement>) -> Result<(), Fault> {
    for (key, berth) in &changes.berths {
        let (key, sql) = (
            *key,
            "INSERT INTO berths VALUES (?1, ?2, ?3, ?4) ON CONFLICT (digest) DO UPDATE SET until = ?3, record = ?4",
        );
        statements.push(match berth {
            Some(berth) => {
                statement!(sql, key, berth.tenant.as_str(), berth.until, to_json(berth)?)
            }
            None => statement!("DELETE FROM berths WHERE digest = ?1", key),
        });
    }
    if let Some(long_ago) =
        changes.berths.values().flatten().find_map(|it| it.until.checked_sub(LOSS_KEPT).ok())
    {
        statements.push(statement!("DELETE FROM berths WHERE until <= ?1", long_ago));
    }
    Ok(())
}

pub(crate) fn save_settings(settings: &Settings) -> Result<Statement, Fault> {
    Ok(save_setting(SETTINGS, to_json(settings)?))
}

fn save_plan(plan: &PlanRecord) -> Result<Statement, Fault> {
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
