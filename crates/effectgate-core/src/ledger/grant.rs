//! Making, using and revoking grants.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::after;
use super::{Actor, AuditAction, AuditEntry, Command, Decider, Need, Record, Rows, Vote};
use crate::digest::Digest;
use crate::error::Error;
use crate::grant::{Grant, GrantId, GrantRequest, GrantState, no_such_grant};
use crate::policy::Asker;
use crate::tool::Level;

/// All that is stored about a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantRecord {
    grant: Grant,
    /// The digest of the tool's definition when the grant was made; none if the grant raises the level.
    definition: Option<Digest>,
    /// What asked for a person the first time. The grant lifts nothing else.
    lifts: Vec<Asker>,
    /// The approval that made the grant. Format 1 has only the name, in `grant`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    vote: Option<Vote>,
    /// The session and turn of the call that made the grant.
    pub turn: Option<(String, String)>,
}

impl GrantRecord {
    /// The grant as it stands at `now`.
    pub fn at(&self, now: Timestamp) -> Grant {
        let has_expired = self.grant.state == GrantState::Active && self.grant.expires_at <= now;
        let state = if has_expired { GrantState::Expired } else { self.grant.state };
        Grant { state, ..self.grant.clone() }
    }

    /// The grant, with its state as it was last saved.
    pub fn stored(&self) -> &Grant {
        &self.grant
    }

    /// The approval that made the grant, which works only for as long as that would count.
    pub fn maker(&self) -> Vote {
        self.vote.clone().unwrap_or_else(|| Vote::named(self.grant.by.clone()))
    }

    /// Whether the grant is for the tool with this definition. The grant's condition is for the caller to evaluate.
    pub fn is_for(&self, definition: Digest) -> bool {
        self.definition.is_none_or(|own| own == definition)
    }

    pub(super) fn lifts(&self, asks: &[Asker], level: Level, now: Timestamp) -> bool {
        self.at(now).state == GrantState::Active
            && level <= self.grant.level
            && asks.iter().all(|it| self.lifts.contains(it))
    }

    pub(super) fn make(
        id: GrantId,
        request: &GrantRequest,
        call: &Record,
        by: &Decider,
        rows: &mut Rows,
        now: Timestamp,
    ) {
        let Some(hold) = &call.hold else { return };
        let grant = Grant {
            id,
            tenant: call.tenant.clone(),
            agent: call.agent.clone(),
            tool: (!request.raise).then(|| call.tool.clone()),
            level: call.level,
            when: request.when.clone(),
            uses: request.uses,
            uses_left: request.uses,
            state: GrantState::Active,
            created_at: now,
            expires_at: after(now, request.ttl),
            by: by.actor.name().to_owned(),
            call: call.id,
        };
        let record = Self {
            grant,
            definition: hold.definition.filter(|_| !request.raise),
            lifts: hold.asks.clone(),
            vote: Some(by.vote()),
            turn: call.session.clone().zip(call.turn.clone()),
        };
        record.log(AuditAction::GrantMade, &by.actor, rows, now);
        rows.tables.grants.put(record.grant.id, record);
    }

    pub(super) fn consume(mut self, rows: &mut Rows) {
        self.grant.uses_left -= 1;
        if self.grant.uses_left == 0 {
            self.grant.state = GrantState::UsedUp;
        }
        rows.tables.grants.put(self.grant.id, self);
    }

    fn log(&self, action: AuditAction, by: &Actor, rows: &mut Rows, now: Timestamp) {
        let Grant { id, tenant, agent, tool, call, uses, expires_at, level, when, .. } =
            self.grant.clone();
        let scope = tool.as_deref().unwrap_or("any tool");
        let condition = when.map(|when| format!(", when `{when}`")).unwrap_or_default();
        let what = format!(
            "{uses} calls to {scope}, up to level {level}{condition}, until {expires_at:.0} ({id})"
        );
        let entry = AuditEntry::of_tenant(action, &tenant, by.name(), Some(&what), now);
        rows.log(AuditEntry { agent: Some(agent), tool, call: Some(call), ..entry });
    }
}

/// Withdraws a grant. One that has ended stays as it is.
#[derive(Clone, Debug)]
pub struct RevokeGrant {
    /// The grant.
    pub id: GrantId,
    /// Who withdraws it. An agent may give up its own.
    pub by: Actor,
}

impl Command for RevokeGrant {
    type Reply = Result<Grant, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Grant(self.id)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let is_seen = |it: &GrantRecord| self.by.sees_agent(&it.grant.tenant, &it.grant.agent);
        let found = rows.tables.grants.get(&self.id).cloned();
        let mut record = found.filter(is_seen).ok_or_else(no_such_grant)?;
        if record.at(now).state == GrantState::Active {
            record.grant.state = GrantState::Revoked;
            record.log(AuditAction::GrantRevoked, &self.by, rows, now);
            rows.tables.grants.put(self.id, record.clone());
        }
        Ok(record.at(now))
    }
}
