//! Each tenant's secrets. The rules see only what is known about them, and pass the values on sealed.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::{after, is_too_far_off};
use super::{AuditAction, AuditEntry, Command, Need, Rows, Sealed};
use crate::call::CallId;
use crate::error::{Code, Error, with_hint};
use crate::secret::RETIRED_FOR;
use crate::timing::Rfc3339;
use crate::tool::display_as_serialized;

/// For how long a failed renewal answers for all who wanted it.
const FAILURE_LIFETIME: Duration = Duration::from_secs(2);

/// A secret in the vault, without its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretInfo {
    /// The secret's tenant.
    pub tenant: String,
    /// The secret's name. For a captured secret, this is its reference.
    pub name: String,
    /// Where the secret came from.
    pub kind: SecretKind,
    /// Who set the secret, or the agent whose call gave it.
    pub by: String,
    /// The tool whose reply held a captured secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The call whose reply held a captured secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    /// When the secret got its value.
    #[schemars(with = "Rfc3339")]
    pub updated_at: Timestamp,
}

/// Where a secret came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SecretKind {
    /// An admin set the secret.
    Set,
    /// The secret was captured from a reply.
    Captured,
    /// The secret is a source's OAuth 2 tokens.
    Token,
    /// The secret is a whole reply, from which a secret could not be captured.
    Reply,
}

display_as_serialized!(SecretKind);

/// All that is stored about a secret, but for its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretRecord {
    /// What lists show.
    pub info: SecretInfo,
    /// The vault's version when the secret got its value; 0 while its first is being fetched.
    pub version: u64,
    /// Present while the secret is being renewed, and just after that has failed.
    renewal: Option<Renewing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Renewing {
    until: Timestamp,
    failure: Option<String>,
}

/// Names one secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretId {
    /// The secret's tenant.
    pub tenant: String,
    /// The secret's name.
    pub name: String,
}

impl SecretId {
    pub(super) fn info(&self, kind: SecretKind, by: &str, now: Timestamp) -> SecretInfo {
        let Self { tenant, name } = self.clone();
        let by = by.to_owned();
        SecretInfo { tenant, name, kind, by, tool: None, call: None, updated_at: now }
    }
}

/// Sets a secret and replies with it, unless the secret has changed since the version that was to be replaced.
#[derive(Clone, Debug)]
pub struct PutSecret {
    /// The secret.
    pub id: SecretId,
    /// Where the secret comes from.
    pub kind: SecretKind,
    /// Who sets the secret.
    pub by: String,
    /// The secret's value.
    pub sealed: Sealed,
    /// The version that a renewal began with. It must not undo a login, or a removal.
    pub replaces: Option<u64>,
}

impl Command for PutSecret {
    type Reply = Option<SecretInfo>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Secret(self.id.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        if self.replaces.is_some() && self.replaces != rows.secret(&self.id).map(|it| it.version) {
            return None;
        }
        let info = self.id.info(self.kind, &self.by, now);
        retire(rows, &self.id, now);
        deposit(rows, info.clone(), &self.sealed);
        Some(info)
    }
}

/// Stores a value under a new version of the vault.
pub(super) fn deposit(rows: &mut Rows, info: SecretInfo, sealed: &Sealed) {
    let SecretInfo { tenant, name, by, updated_at, .. } = &info;
    let entry = AuditEntry::of_tenant(AuditAction::SecretSet, tenant, by, Some(name), *updated_at);
    rows.log(AuditEntry { tool: info.tool.clone(), call: info.call, ..entry });
    rows.change_settings(|settings| settings.vault_version += 1);
    let version = rows.settings().vault_version;
    rows.put_secret(SecretRecord { info, version, renewal: None }, Some(sealed));
}

/// Keeps a secret's value for a while, so that it is still removed from replies: the service may still
/// take it. A whole reply is never searched for, and so is not kept.
fn retire(rows: &mut Rows, id: &SecretId, now: Timestamp) {
    if let Some(old) = rows.secret(id).filter(|it| it.info.kind != SecretKind::Reply) {
        rows.tables.retired.push((id.clone(), old.version, after(now, RETIRED_FOR)));
    }
}

/// Erases the former values of secrets whose time is up.
#[derive(Clone, Debug)]
pub struct EraseRetired;

impl Command for EraseRetired {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::DbSettings]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        rows.tables.retired_lapsed = Some(now);
    }
}

/// Removes a secret.
#[derive(Clone, Debug)]
pub struct RemoveSecret {
    /// The secret.
    pub id: SecretId,
    /// Who removes the secret.
    pub by: String,
}

impl Command for RemoveSecret {
    type Reply = Result<SecretInfo, Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Secret(self.id.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self { id, by } = self;
        let record = rows.secret(id).ok_or_else(no_such_secret)?;
        retire(rows, id, now);
        rows.tables.secrets.put(id.clone(), None);
        rows.change_settings(|settings| settings.vault_version += 1);
        let action = AuditAction::SecretRemoved;
        rows.log(AuditEntry::of_tenant(action, &id.tenant, by, Some(&id.name), now));
        Ok(record.info)
    }
}

/// The answer for a secret that does not exist, and word for word for someone else's.
pub fn no_such_secret() -> Error {
    let hint = "Check the name and the tenant: `effectgate secret list` shows them.";
    with_hint(Code::NotFound, "there is no such secret", hint)
}

/// Asks for the right to renew a token. A refresh token may work only once, so one process has that at a time.
#[derive(Clone, Debug)]
pub struct BeginRenewal {
    /// The token.
    pub id: SecretId,
    /// The version that was found wanting; 0 if there was none.
    pub version: u64,
    /// How long the renewal may take.
    pub lease: Duration,
}

/// Whose turn it is to renew a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Renewal {
    /// The asker is to renew the token.
    Ours,
    /// Another process is renewing the token.
    Theirs,
    /// The token has changed meanwhile, so nobody need renew it.
    Done,
    /// A renewal has just failed, for this reason.
    Failed(String),
}

impl Command for BeginRenewal {
    type Reply = Renewal;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Secret(self.id.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Renewal {
        let info = self.id.info(SecretKind::Token, "gate", now);
        let first = SecretRecord { info, version: 0, renewal: None };
        let mut record = rows.secret(&self.id).unwrap_or(first);
        match record.renewal.take().filter(|renewal| now < renewal.until) {
            _ if record.version != self.version => Renewal::Done,
            // The clock has been set back. Whoever is renewing gets one more lease.
            Some(Renewing { until, failure }) if is_too_far_off(until, self.lease, now) => {
                let wait = if failure.is_some() { Duration::ZERO } else { self.lease };
                record.renewal = Some(Renewing { until: after(now, wait), failure });
                rows.put_secret(record, None);
                Renewal::Theirs
            }
            Some(Renewing { failure: Some(why), .. }) => Renewal::Failed(why),
            Some(Renewing { failure: None, .. }) => Renewal::Theirs,
            None => {
                record.renewal = Some(Renewing { until: after(now, self.lease), failure: None });
                rows.put_secret(record, None);
                Renewal::Ours
            }
        }
    }
}

/// Says that a renewal has failed. The token stays as it is.
#[derive(Clone, Debug)]
pub struct FailRenewal {
    /// The token.
    pub id: SecretId,
    /// The version that was to be replaced.
    pub version: u64,
    /// The cause, with no secret in it.
    pub why: String,
}

impl Command for FailRenewal {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Secret(self.id.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        if let Some(record) = rows.secret(&self.id).filter(|it| it.version == self.version) {
            let failed =
                Renewing { until: after(now, FAILURE_LIFETIME), failure: Some(self.why.clone()) };
            rows.put_secret(SecretRecord { renewal: Some(failed), ..record }, None);
        }
    }
}
