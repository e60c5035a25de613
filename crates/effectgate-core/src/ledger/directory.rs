//! Tenants and tokens that are made while the gate runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::after;
use super::{Actor, AuditAction, AuditEntry, Command, Decider, Need, Rows, is_same_name};
use crate::digest::Digest;
use crate::error::{Code, Error, with_hint};
use crate::timing::Rfc3339;
use crate::tool::display_as_serialized;

/// The most tokens that one tenant has. Those that have ended make way for new ones, the oldest first.
pub(super) const MAX_TOKENS: usize = 1000;

/// The most admins that one token counts as: its maker, the maker of their token, and so on.
const MAX_MAKERS: usize = 16;

/// Tenants and tokens that were made at run time: all of them, or only those of some tenants.
#[derive(Clone, Debug, Default)]
pub struct Directory {
    /// The tenants that were added.
    pub tenants: BTreeSet<String>,
    /// The tokens, by id.
    pub tokens: BTreeMap<String, Issued>,
}

/// One row of the directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every entry is a token")]
pub enum DirectoryEntry {
    /// A tenant.
    Tenant(String),
    /// A token.
    Token(Issued),
}

/// A token as it is stored. The token itself never is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Issued {
    /// What lists show.
    pub token: Token,
    /// The digest of the token itself.
    pub digest: Digest,
    /// The configured agent whose settings an agent's token has.
    pub profile: Option<String>,
    /// The configured admin whom the token descends from, until it is confirmed. The name alone would not tell,
    /// since a token may bear it too once that admin has been renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub descends_from: Option<String>,
}

/// An agent's or approver's token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Token {
    /// Identifies the token in lists and commands. It is not a secret.
    pub id: String,
    /// The tenant of the token's holder.
    pub tenant: String,
    /// What the token's holder may do.
    pub role: Role,
    /// The name of the token's holder.
    pub name: String,
    /// When the token was made.
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    /// When the token stops working.
    #[schemars(with = "Option<Rfc3339>")]
    pub expires_at: Option<Timestamp>,
    /// When the token was revoked.
    #[schemars(with = "Option<Rfc3339>")]
    pub revoked_at: Option<Timestamp>,
    /// The admin who made the token; none if the operator did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_by: Option<String>,
    /// The admins who may know the token's secret. Until the token is confirmed, its holder counts as the same person
    /// as each of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts_as: Vec<String>,
    /// Who has confirmed that the token's holder is not one of the admins who may know its secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmed_by: Option<String>,
    /// The token came from a backup, and does not work until the operator releases the restore.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
}

impl Token {
    /// Whether the token works at `now`.
    #[doc(hidden)]
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        !self.suspended && !self.has_ended(now)
    }

    pub(super) fn has_ended(&self, now: Timestamp) -> bool {
        self.revoked_at.is_some() || self.expires_at.is_some_and(|end| end <= now)
    }
}

/// What a token's holder may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// Makes calls.
    Agent,
    /// Decides the tenant's calls.
    Approver,
    /// Decides the tenant's calls, and manages its tokens, vault, pins, runs and schedules.
    Admin,
}

display_as_serialized!(Role);

impl Directory {
    /// Adds a row, or replaces it.
    pub fn insert(&mut self, entry: DirectoryEntry) {
        match entry {
            DirectoryEntry::Tenant(name) => drop(self.tenants.insert(name)),
            DirectoryEntry::Token(issued) => {
                drop(self.tokens.insert(issued.token.id.clone(), issued))
            }
        }
    }

    /// The issued token with which `admin` acts, if any. It is refused if it has just ended.
    fn token_of(&self, admin: &Decider, now: Timestamp) -> Result<Option<&Token>, Error> {
        let Some(id) = &admin.token else { return Ok(None) };
        let token = self.tokens.get(id).map(|it| &it.token).filter(|it| it.is_in_force(now));
        token.map(Some).ok_or_else(|| {
            let hint = "Ask the operator for a new one.";
            with_hint(Code::Unauthenticated, "your token has ended", hint)
        })
    }

    fn issued(&self, tenant: &str, id: &str) -> Result<Issued, Error> {
        let found = self.tokens.get(id).filter(|issued| issued.token.tenant == tenant);
        found.cloned().ok_or_else(no_such_token)
    }
}

/// Adds a tenant. Adding it again changes nothing.
#[derive(Clone, Debug)]
pub struct AddTenant {
    /// The tenant's name.
    pub name: String,
    /// Who adds the tenant.
    pub by: String,
}

impl Command for AddTenant {
    type Reply = Result<(), Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Directory(self.name.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        if !rows.directory().tenants.contains(&self.name) {
            rows.put_entry(DirectoryEntry::Tenant(self.name.clone()));
            let action = AuditAction::TenantAdded;
            rows.log(AuditEntry::of_tenant(action, &self.name, &self.by, None, now));
        }
        Ok(())
    }
}

/// Records a new token.
#[derive(Clone, Debug)]
pub struct IssueToken {
    /// The token's id.
    pub id: String,
    /// The digest of the token itself.
    pub digest: Digest,
    /// The tenant of the token's holder.
    pub tenant: String,
    /// The configuration names the tenant, which therefore exists without having been added.
    pub is_configured: bool,
    /// What the token's holder may do.
    pub role: Role,
    /// The name of the token's holder.
    pub name: String,
    /// The configured agent whose settings the token has.
    pub profile: Option<String>,
    /// For how long the token works.
    pub ttl: Option<Duration>,
    /// Who makes the token.
    pub by: Decider,
}

impl Command for IssueToken {
    type Reply = Result<Token, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Directory(self.tenant.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self { id, digest, tenant, is_configured, role, name, profile, ttl, by } = self.clone();
        let directory = rows.directory();
        if !is_configured && !directory.tenants.contains(&tenant) {
            return Err(no_such_tenant());
        }
        let made_by = (by.actor != Actor::Operator).then(|| by.actor.name().to_owned());
        let earlier = directory.token_of(&by, now)?.into_iter().flat_map(|it| &it.counts_as);
        let makers = made_by.iter().chain(earlier);
        let counts_as: Vec<_> =
            makers.filter(|it| role != Role::Agent && !is_same_name(it, &name)).cloned().collect();
        let descends_from = match &by.token {
            _ if role == Role::Agent => None,
            Some(id) => directory.tokens.get(id).and_then(|it| it.descends_from.clone()),
            None => made_by.clone(),
        };
        if counts_as.len() > MAX_MAKERS {
            return Err(with_hint(
                Code::TooLarge,
                format!("a token can descend from at most {MAX_MAKERS} unconfirmed admins"),
                "Have another admin or the operator confirm your token: `effectgate token confirm ID`.",
            ));
        }

        let all = directory.tokens.values().map(|issued| &issued.token);
        let own = all.filter(|token| token.tenant == tenant);
        if own.clone().count() >= MAX_TOKENS {
            let ended = own.filter(|token| token.has_ended(now));
            let Some(oldest) = ended.min_by_key(|token| token.created_at) else {
                let message = format!("the tenant has its limit of {MAX_TOKENS} tokens");
                return Err(with_hint(Code::TooLarge, message, "Revoke some."));
            };
            rows.remove_token(oldest.id.clone());
        }
        let expires_at = ttl.map(|ttl| after(now, ttl));
        let token = Token {
            id,
            tenant,
            role,
            name,
            created_at: now,
            expires_at,
            revoked_at: None,
            made_by,
            counts_as,
            confirmed_by: None,
            suspended: false,
        };
        let action = AuditAction::TokenIssued;
        let maker = by.actor.name();
        rows.log(AuditEntry::of_tenant(action, &token.tenant, maker, Some(&token.id), now));
        let issued = Issued { token: token.clone(), digest, profile, descends_from };
        rows.put_entry(DirectoryEntry::Token(issued));
        Ok(token)
    }
}

/// Has a token that an admin made count as its own holder. Confirming any other changes nothing.
#[derive(Clone, Debug)]
pub struct ConfirmToken {
    /// The token's id.
    pub id: String,
    /// The token's tenant.
    pub tenant: String,
    /// Who vouches for the token's holder.
    pub by: Decider,
}

impl Command for ConfirmToken {
    type Reply = Result<Token, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Directory(self.tenant.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let (directory, by) = (rows.directory(), self.by.actor.name());
        let mut issued = directory.issued(&self.tenant, &self.id)?;
        let token = &mut issued.token;
        let roster = self.by.approvers.roster(directory, now);
        let person = roster.holder(by, directory.token_of(&self.by, now)?);
        if let Some(maker) = roster.makers(token).find(|maker| person.may_be(maker)) {
            let message =
                format!("both you and this token count as `{maker}`, so you cannot confirm it");
            let hint = "Ask another admin, or the operator.";
            return Err(with_hint(Code::Denied, message, hint));
        }
        if issued.descends_from.take().is_some() || !token.counts_as.is_empty() {
            (token.counts_as, token.confirmed_by) = (Vec::new(), Some(by.to_owned()));
            let action = AuditAction::TokenConfirmed;
            rows.log(AuditEntry::of_tenant(action, &self.tenant, by, Some(&self.id), now));
            rows.put_entry(DirectoryEntry::Token(issued.clone()));
        }
        Ok(issued.token)
    }
}

/// Ends a token: at once, or after a while so that its holder can move to a new one.
#[derive(Clone, Debug)]
pub struct EndToken {
    /// The token's id.
    pub id: String,
    /// The token expires after this long, unless it would sooner. With `None`, it is revoked.
    pub after: Option<Duration>,
    /// The token's tenant.
    pub tenant: String,
    /// Who ends the token.
    pub by: String,
}

impl Command for EndToken {
    type Reply = Result<Token, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Directory(self.tenant.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut issued = rows.directory().issued(&self.tenant, &self.id)?;
        let token = &mut issued.token;
        match self.after.map(|wait| after(now, wait)) {
            Some(end) => token.expires_at = Some(token.expires_at.unwrap_or(end).min(end)),
            None => token.revoked_at = token.revoked_at.or(Some(now)),
        }
        let action = AuditAction::TokenEnded;
        rows.log(AuditEntry::of_tenant(action, &token.tenant, &self.by, Some(&token.id), now));
        rows.put_entry(DirectoryEntry::Token(issued.clone()));
        Ok(issued.token)
    }
}

/// The answer for a tenant that does not exist, and word for word for someone else's.
pub fn no_such_tenant() -> Error {
    let hint = "Check the name, or add it first: `effectgate tenant add NAME`.";
    with_hint(Code::NotFound, "there is no such tenant", hint)
}

/// The error for an id that names no token.
pub fn no_such_token() -> Error {
    let hint = "Give its id, and not the token itself: `effectgate token list` shows them.";
    with_hint(Code::NotFound, "there is no such token", hint)
}
