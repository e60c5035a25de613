//! The rows that one batch of commands works on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::audit::{Action, AuditEntry};
use super::directory::{Directory, Listing};
use super::plan::PlanRecord;
use super::record::{Event, Record};
use super::vault::{SecretId, SecretRecord};
use crate::call::{CallId, State, id_from_bits};
use crate::digest::{Digest, Hasher};
use crate::error::{Error, no_such_call};
use crate::plan::PlanId;

/// What a command needs. [`Settings`] are always loaded.
///
/// All rows of one agent are under one lock, which a call or a mark of that agent's takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// This call.
    Call(CallId),
    /// This mark, and the call that it points to.
    Mark(Mark),
    /// The open calls with this fingerprint: all of them or, of very many, the unknown ones first.
    Twins(Digest),
    /// This plan, and so many of its calls from the current one on.
    Plan {
        /// The plan.
        id: PlanId,
        /// How many.
        steps: usize,
    },
    /// The latest plan with this name.
    PlanNamed(Mark),
    /// The right to change the settings, which keeps every other command out.
    Settings,
    /// The same, and this tenant with its tokens.
    Directory(String),
    /// The same, and this secret.
    Secret(SecretId),
}

/// A name under which one of an agent's calls is found again: its key, say, or its fingerprint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// The tenant that the row belongs to.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// Covers the agent, the kind of mark and its value.
    pub name: Digest,
}

impl Mark {
    pub(super) fn new(tenant: &str, agent: &str, kind: &str, value: &[u8]) -> Self {
        Self {
            tenant: tenant.to_owned(),
            agent: agent.to_owned(),
            name: Hasher::new(kind).text(agent).bytes(value).finish(),
        }
    }

    /// The last call with this fingerprint that ended in `state`.
    pub(super) fn last_ended(tenant: &str, agent: &str, state: State, fingerprint: Digest) -> Self {
        Self::new(tenant, agent, &state.to_string(), fingerprint.as_bytes())
    }

    /// The write that the agent both made last and sent last, if there is one.
    pub(super) fn latest_write(tenant: &str, agent: &str) -> Self {
        Self::new(tenant, agent, "latest write", &[])
    }
}

/// What holds for the database as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The active revision of the configuration.
    pub revision: Option<Digest>,
    /// Every unsent call has been checked against it.
    pub reviewed: bool,
    /// It was restored from a backup, and the operator has not released writes yet.
    pub writes_held: bool,
    /// Rises with every change of a tenant or token.
    pub directory_version: u64,
    /// Rises with every change of a secret's value.
    pub vault_version: u64,
    /// Tells the master key that everything is sealed with from any other.
    pub key_id: Option<u64>,
}

/// The sealed parts of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// Its arguments and request.
    Input,
    /// Its result.
    Result,
}

/// Bytes under the master key, which the rules pass on unread.
pub type Sealed = Arc<[u8]>;

/// What was loaded for a batch.
#[derive(Debug, Default)]
pub struct Stored {
    /// Calls.
    pub calls: BTreeMap<CallId, Record>,
    /// Marks.
    pub marks: BTreeMap<Mark, CallId>,
    /// Plans.
    pub plans: BTreeMap<PlanId, PlanRecord>,
    /// Secrets.
    pub secrets: BTreeMap<SecretId, SecretRecord>,
    /// The settings.
    pub settings: Settings,
    /// Tenants and tokens.
    pub directory: Directory,
}

/// That, with the changes that the batch's commands have made so far.
#[derive(Debug, Default)]
pub struct Rows {
    stored: Stored,
    by_fingerprint: BTreeSet<(Digest, CallId)>,
    changed_calls: BTreeSet<CallId>,
    changes: Changes,
}

/// What a batch must save.
#[derive(Debug, Default)]
pub struct Changes {
    /// Calls that are new or changed.
    pub calls: Vec<Record>,
    /// Marks that were set or, with `None`, removed.
    pub marks: BTreeMap<Mark, Option<CallId>>,
    /// Sealed parts that were set, each with its call's tenant, or with `None` removed.
    pub parts: BTreeMap<(CallId, Part), Option<(String, Sealed)>>,
    /// Plans that are new or changed.
    pub plans: BTreeMap<PlanId, PlanRecord>,
    /// Secrets that were changed, each with its value if that was, or with `None` removed.
    pub secrets: BTreeMap<SecretId, Option<(SecretRecord, Option<Sealed>)>>,
    /// The settings, if they changed.
    pub settings: Option<Settings>,
    /// Tenants and tokens that are new or changed.
    pub listings: Vec<Listing>,
    /// The ids of tokens that were removed.
    pub unlisted: Vec<String>,
    /// New audit entries.
    pub audit: Vec<AuditEntry>,
}

impl Changes {
    /// Whether there is nothing to save.
    pub fn is_empty(&self) -> bool {
        // A listing changes the settings too.
        let Self { calls, marks, parts, plans, secrets, settings, audit, listings: _, unlisted: _ } =
            self;
        calls.is_empty()
            && marks.is_empty()
            && parts.is_empty()
            && plans.is_empty()
            && secrets.is_empty()
            && settings.is_none()
            && audit.is_empty()
    }
}

impl Rows {
    /// Rows as they are in the database.
    pub fn loaded(stored: Stored) -> Self {
        let by_fingerprint =
            stored.calls.values().map(|call| (call.fingerprint, call.id)).collect();
        Self { stored, by_fingerprint, ..Self::default() }
    }

    /// Takes the changes that have been made since the last time.
    pub fn take_changes(&mut self) -> Changes {
        let changed = std::mem::take(&mut self.changed_calls);
        let calls = changed.iter().filter_map(|id| self.stored.calls.get(id)).cloned().collect();
        Changes { calls, ..std::mem::take(&mut self.changes) }
    }

    /// A call as it stands at `now`. No rule can see one whose time has run out as if it had not.
    pub(super) fn call(&mut self, id: CallId, now: Timestamp) -> Option<Record> {
        let mut record = self.stored.calls.get(&id)?.clone();
        if record.lapse(now) {
            self.audit(&record, None, record.error.as_ref().map(|error| error.message.as_str()));
            self.put(record.clone());
        }
        Some(record)
    }

    /// The call that `mark` points to.
    pub(super) fn marked(&mut self, mark: &Mark, now: Timestamp) -> Option<Record> {
        self.call(*self.stored.marks.get(mark)?, now)
    }

    /// The open calls with this fingerprint, the newest first.
    pub(super) fn twins(&mut self, fingerprint: Digest, now: Timestamp) -> Vec<Record> {
        let all = (fingerprint, id_from_bits(0))..=(fingerprint, id_from_bits(u128::MAX));
        let ids: Vec<CallId> = self.by_fingerprint.range(all).rev().map(|(_, id)| *id).collect();
        ids.into_iter()
            .filter_map(|id| self.call(id, now))
            .filter(|call| !call.state.is_final())
            .collect()
    }

    /// Applies an event to a call that `by` can see.
    pub(super) fn advance(
        &mut self,
        id: CallId,
        event: &Event,
        by: &Actor,
        reason: Option<&str>,
        now: Timestamp,
    ) -> Result<Record, Error> {
        let mut record =
            self.call(id, now).filter(|record| by.sees(record)).ok_or_else(no_such_call)?;
        let before = record.state;
        record.step(event, by, reason, now)?;
        if record.state != before {
            let cause = record.error.as_ref().map(|error| error.message.as_str());
            self.audit(&record, (*by != Actor::Gate).then(|| by.name()), reason.or(cause));
        }
        let is_marked = matches!(record.state, State::Succeeded | State::Rejected)
            || record.is_presumed_absent();
        // A late report that changes nothing must not put its call ahead of a later one.
        if is_marked && record.state != before {
            self.set_mark(
                Mark::last_ended(&record.tenant, &record.agent, record.state, record.fingerprint),
                Some(id),
            );
        }
        self.put(record.clone());
        Ok(record)
    }

    pub(super) fn put(&mut self, record: Record) {
        self.changed_calls.insert(record.id);
        self.by_fingerprint.insert((record.fingerprint, record.id));
        self.stored.calls.insert(record.id, record);
    }

    pub(super) fn mark(&self, mark: &Mark) -> Option<CallId> {
        self.stored.marks.get(mark).copied()
    }

    pub(super) fn set_mark(&mut self, mark: Mark, id: Option<CallId>) {
        let before = match id {
            Some(id) => self.stored.marks.insert(mark.clone(), id),
            None => self.stored.marks.remove(&mark),
        };
        if before != id {
            self.changes.marks.insert(mark, id);
        }
    }

    pub(super) fn attach(&mut self, record: &Record, part: Part, sealed: &Sealed) {
        self.changes
            .parts
            .insert((record.id, part), Some((record.tenant.clone(), Arc::clone(sealed))));
    }

    pub(super) fn forget(&mut self, mut record: Record) {
        self.changes
            .parts
            .extend([Part::Input, Part::Result].map(|part| ((record.id, part), None)));
        record.forgotten = true;
        self.put(record);
    }

    /// See [`Record::distrust`]. Time does not pass first: an approval that has expired by now may
    /// have been used before it did.
    pub(super) fn distrust(&mut self, id: CallId, now: Timestamp) {
        if let Some(mut record) = self.stored.calls.get(&id).cloned()
            && record.distrust(now)
        {
            self.audit(&record, None, Some("a backup was restored"));
            self.put(record);
        }
    }

    /// The settings as they now stand.
    pub fn settings(&self) -> Settings {
        self.stored.settings
    }

    pub(super) fn change_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        let before = self.stored.settings;
        change(&mut self.stored.settings);
        if self.stored.settings != before {
            self.changes.settings = Some(self.stored.settings);
        }
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.stored.directory
    }

    pub(super) fn list(&mut self, listing: Listing) {
        self.stored.directory.insert(listing.clone());
        self.changes.listings.push(listing);
        self.change_settings(|settings| settings.directory_version += 1);
    }

    pub(super) fn unlist(&mut self, token: String) {
        self.stored.directory.tokens.remove(&token);
        self.changes.unlisted.push(token);
        self.change_settings(|settings| settings.directory_version += 1);
    }

    pub(super) fn plan(&self, id: PlanId) -> Option<PlanRecord> {
        self.stored.plans.get(&id).cloned()
    }

    pub(super) fn plan_named(&self, mark: &Mark) -> Option<PlanRecord> {
        let named = self
            .stored
            .plans
            .values()
            .filter(|plan| plan.tenant == mark.tenant && plan.name == mark.name);
        named.max_by_key(|plan| plan.created_at).cloned()
    }

    pub(super) fn put_plan(&mut self, plan: PlanRecord) {
        if self.stored.plans.insert(plan.id, plan.clone()).as_ref() != Some(&plan) {
            self.changes.plans.insert(plan.id, plan);
        }
    }

    pub(super) fn secret(&self, id: &SecretId) -> Option<SecretRecord> {
        self.stored.secrets.get(id).cloned()
    }

    /// Without `sealed`, its value stays as it is.
    pub(super) fn put_secret(&mut self, record: SecretRecord, sealed: Option<&Sealed>) {
        let id = SecretId { tenant: record.info.tenant.clone(), name: record.info.name.clone() };
        let unsaved = self.changes.secrets.remove(&id).flatten().and_then(|(_, sealed)| sealed);
        self.changes
            .secrets
            .insert(id.clone(), Some((record.clone(), sealed.cloned().or(unsaved))));
        self.stored.secrets.insert(id, record);
    }

    pub(super) fn remove_secret(&mut self, id: &SecretId) {
        self.stored.secrets.remove(id);
        self.changes.secrets.insert(id.clone(), None);
    }

    pub(super) fn log(&mut self, entry: AuditEntry) {
        self.changes.audit.push(entry);
    }

    /// Logs that `record` has taken its state.
    pub(super) fn audit(&mut self, record: &Record, by: Option<&str>, why: Option<&str>) {
        let action = match record.state {
            State::Pending => Action::Held,
            State::Ready => Action::Approved,
            State::Sending => Action::Claimed,
            State::Unknown => Action::Unknown,
            State::Succeeded => Action::Succeeded,
            State::Failed => Action::Failed,
            State::Rejected => Action::Rejected,
            State::Expired => Action::Expired,
            State::Cancelled => Action::Cancelled,
        };
        self.log(AuditEntry {
            at: record.since,
            action,
            tenant: record.tenant.clone(),
            agent: Some(record.agent.clone()),
            tool: Some(record.tool.clone()),
            call: Some(record.id),
            by: by.map(str::to_owned),
            why: why.map(str::to_owned),
            revision: self.stored.settings.revision,
        });
    }
}
