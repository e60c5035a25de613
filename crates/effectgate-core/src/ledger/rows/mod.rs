//! The rows that one batch of commands works on.

mod runs;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Actor, AuditAction, AuditEntry, BudgetAccount, DbSettings, Decider, DedupeKey, Directory,
    DirectoryEntry, Event, Outline, Part, Pins, PlanRecord, Record, Sealed, SecretId, SecretRecord,
    Stored, Tables, Tally,
};
use crate::call::{CallId, State, id_from_bits};
use crate::digest::Digest;
use crate::error::{Error, no_such_call};
use crate::plan::PlanId;
use crate::run::RunId;

/// What was loaded for a batch, with the changes that its commands have made so far.
#[derive(Debug, Default)]
pub struct Rows {
    /// Rules use a table directly, unless `Rows` has a method for that kind, which then has more to keep in step.
    pub(super) tables: Tables,
    stored: Stored,
    by_fingerprint: BTreeSet<(Digest, CallId)>,
}

impl Rows {
    /// Rows as they are in the database.
    pub fn loaded(tables: Tables, stored: Stored) -> Self {
        let by_fingerprint =
            tables.calls.values().map(|call| (call.fingerprint, call.id)).collect();
        Self { tables, stored, by_fingerprint }
    }

    /// Ends the batch, and gives what it must save.
    pub fn into_tables(self) -> Tables {
        self.tables
    }

    /// A call as it stands at `now`. No rule can see a call whose time has run out as if it had not.
    pub(super) fn shared_call(&mut self, id: CallId, now: Timestamp) -> Option<Arc<Record>> {
        let call = self.tables.calls.get(&id)?;
        if !call.is_due(now) {
            return Some(Arc::clone(call));
        }
        let mut call = Record::clone(call);
        call.lapse(now);
        self.audit(&call, None, call.error.as_ref().map(|error| error.message.as_str()));
        Some(self.put(call))
    }

    /// Cancels a call in the gate's own name, unless the call has been sent or has ended.
    pub(super) fn cancel_if_unsent(&mut self, id: CallId, reason: &str, now: Timestamp) {
        let _ = self.advance(id, &Event::Cancel, &Actor::Gate, Some(reason), now);
    }

    /// A copy of a call as it stands at `now`, to be changed and then given to [`Rows::put`].
    pub(super) fn call(&mut self, id: CallId, now: Timestamp) -> Option<Record> {
        self.shared_call(id, now).map(Arc::unwrap_or_clone)
    }

    /// The call that `dedupe_key` points to.
    pub(super) fn marked(&mut self, dedupe_key: &DedupeKey, now: Timestamp) -> Option<Record> {
        self.call(self.tables.dedupe_keys.find(dedupe_key)?, now)
    }

    /// The calls with this fingerprint that have been loaded, the newest first.
    pub(super) fn with_fingerprint(&mut self, fingerprint: Digest, now: Timestamp) -> Vec<Record> {
        let all = (fingerprint, id_from_bits(0))..=(fingerprint, id_from_bits(u128::MAX));
        let ids: Vec<CallId> = self.by_fingerprint.range(all).rev().map(|(_, id)| *id).collect();
        ids.into_iter().filter_map(|id| self.call(id, now)).collect()
    }

    /// The loaded calls with this fingerprint that are still open, the newest first.
    pub(super) fn identical_calls(&mut self, fingerprint: Digest, now: Timestamp) -> Vec<Record> {
        let mut calls = self.with_fingerprint(fingerprint, now);
        calls.retain(|call| !call.state.is_final());
        calls
    }

    /// Applies an event to a call that `by` can see.
    pub(super) fn advance(
        &mut self,
        id: CallId,
        event: &Event,
        by: &Actor,
        reason: Option<&str>,
        now: Timestamp,
    ) -> Result<Arc<Record>, Error> {
        let seen = self.shared_call(id, now).filter(|record| by.sees(record));
        let (before, tally) = seen.map(|it| (it.state, Tally::of(&it))).ok_or_else(no_such_call)?;
        let stepped = self.tables.calls.try_change(&id, |shared| {
            let record = Arc::make_mut(shared);
            record.step(event, by, reason, now)?;
            Ok((record.adjust_spends(), Arc::clone(shared)))
        });
        let (corrections, record) = stepped.unwrap_or_else(|| Err(no_such_call()))?;
        if record.state != before {
            let cause = record.error.as_ref().map(|error| error.message.as_str());
            self.audit(&record, (*by != Actor::Gate).then(|| by.name()), reason.or(cause));
        }
        if matches!(event, Event::Interrupt) {
            self.audit_as(AuditAction::Interrupted, &record, Some(by.name()), reason, now);
        }
        for (account, until, amount) in corrections {
            self.spend(account, until, amount, now);
        }
        // An answer to a server's question is no success of the write whose fingerprint it has.
        let is_precedent = (record.state == State::Succeeded && !record.is_servers_question())
            || record.state == State::Rejected
            || record.is_presumed_absent()
            || record.possibly_effective;
        // A late report that changes nothing must not put its call ahead of a later one.
        if is_precedent && record.state != before {
            let Record { tenant, agent, state, fingerprint, .. } = &*record;
            for key in DedupeKey::of_ending(tenant, agent, record.run_id(), *state, *fingerprint) {
                self.set_dedupe_key(&key, Some(id));
            }
        }
        self.follow(&record, Some(before), tally);
        Ok(record)
    }

    pub(super) fn put(&mut self, record: impl Into<Arc<Record>>) -> Arc<Record> {
        let record = record.into();
        self.by_fingerprint.insert((record.fingerprint, record.id));
        let before = self.tables.calls.get(&record.id);

        self.follow(&record, before.map(|it| it.state), before.and_then(|it| Tally::of(it)));
        self.tables.calls.put(record.id, Arc::clone(&record));
        record
    }

    /// Updates the counts of calls, and the call's run and attachment, given the state and tally that the call had before.
    fn follow(&mut self, call: &Record, state: Option<State>, tally: Option<Tally>) {
        if call.hold.is_some() && call.state.is_final() && state.is_some_and(|it| !it.is_final()) {
            self.tables.parts.insert((call.id, Part::Attachment), None);
        }
        for (tally, change) in [(tally, -1), (Tally::of(call), 1)] {
            if let Some(tally) = tally {
                *self.tables.tallies.entry(tally).or_default() += change;
            }
        }
        self.update_run(call, state);
    }

    /// The write that an agent both made last and sent last: in this `run` or, with none, outside any.
    /// `key` is the agent's [`DedupeKey::latest_write`].
    pub(super) fn latest_write(&self, key: &DedupeKey, run: Option<RunId>) -> Option<CallId> {
        match run {
            Some(run) => self.run(run)?.latest_write,
            None => self.tables.dedupe_keys.find(key),
        }
    }

    /// Sets what [`Rows::latest_write`] gives.
    pub(super) fn set_latest_write(
        &mut self,
        key: &DedupeKey,
        run: Option<RunId>,
        id: Option<CallId>,
    ) {
        match run {
            Some(_) if self.latest_write(key, run) == id => {}
            Some(run) => drop(self.change_run(run, |run| run.latest_write = id)),
            None => self.set_dedupe_key(key, id),
        }
    }

    pub(super) fn set_dedupe_key(&mut self, dedupe_key: &DedupeKey, id: Option<CallId>) {
        if self.tables.dedupe_keys.find(dedupe_key) != id {
            self.tables.dedupe_keys.put(dedupe_key.clone(), id);
        }
    }

    pub(super) fn attach(&mut self, record: &Record, part: Part, sealed: &Sealed) {
        let contents = (record.tenant.clone(), Arc::clone(sealed));
        self.tables.parts.insert((record.id, part), Some(contents));
    }

    pub(super) fn forget(&mut self, mut record: Record) {
        self.tables.parts.extend([Part::Input, Part::Result].map(|part| ((record.id, part), None)));
        record.forgotten = true;
        self.put(record);
    }

    /// See [`Record::put_in_doubt`]. Time does not pass first: an approval that has expired by now may
    /// have been used before it did.
    pub(super) fn put_in_doubt(&mut self, id: CallId, now: Timestamp) {
        if let Some(mut record) = self.tables.calls.get(&id).map(|it| Record::clone(it))
            && record.put_in_doubt(now)
        {
            self.audit(&record, None, Some("a backup was restored"));
            self.put(record);
        }
    }

    /// The settings as they now stand.
    pub fn settings(&self) -> DbSettings {
        self.stored.settings
    }

    pub(super) fn change_settings(&mut self, change: impl FnOnce(&mut DbSettings)) {
        let before = self.stored.settings;
        change(&mut self.stored.settings);
        if self.stored.settings != before {
            self.tables.settings = Some(self.stored.settings);
        }
    }

    pub(super) fn outline(&self) -> Option<&Outline> {
        self.stored.outline.as_deref()
    }

    pub(super) fn put_outline(&mut self, outline: &Arc<Outline>) {
        self.stored.outline = Some(Arc::clone(outline));
        self.tables.outline = Some(Arc::clone(outline));
        self.change_settings(|settings| settings.has_outline = true);
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.stored.directory
    }

    pub(super) fn put_entry(&mut self, entry: DirectoryEntry) {
        self.stored.directory.insert(entry.clone());
        self.tables.directory.push(entry);
        self.change_settings(|settings| settings.directory_version += 1);
    }

    pub(super) fn remove_token(&mut self, token: String) {
        self.stored.directory.tokens.remove(&token);
        self.tables.removed_tokens.push(token);
        self.change_settings(|settings| settings.directory_version += 1);
    }

    pub(super) fn plan(&self, id: PlanId) -> Option<PlanRecord> {
        self.tables.plans.get(&id).cloned()
    }

    pub(super) fn plan_named(&self, key: &DedupeKey) -> Option<PlanRecord> {
        let is_named = |plan: &&PlanRecord| plan.tenant == key.tenant && plan.name == key.name;
        self.tables.plans.values().filter(is_named).max_by_key(|plan| plan.created_at).cloned()
    }

    pub(super) fn put_plan(&mut self, plan: PlanRecord) {
        if self.tables.plans.get(&plan.id) != Some(&plan) {
            self.tables.plans.put(plan.id, plan);
        }
    }

    pub(super) fn secret(&self, id: &SecretId) -> Option<SecretRecord> {
        self.tables.secrets.find(id).map(|(record, _)| record)
    }

    /// Saves a secret's record. Without `sealed`, the secret's value stays as it is.
    pub(super) fn put_secret(&mut self, record: SecretRecord, sealed: Option<&Sealed>) {
        let id = SecretId { tenant: record.info.tenant.clone(), name: record.info.name.clone() };
        let unsaved = self.tables.secrets.find(&id).and_then(|(_, sealed)| sealed);
        self.tables.secrets.put(id, Some((record, sealed.cloned().or(unsaved))));
    }

    /// What is in a budget's window, in the order in which it leaves.
    pub(super) fn spent(&self, account: &BudgetAccount, now: Timestamp) -> Vec<(Timestamp, i64)> {
        let all = self.stored.spends.get(account).into_iter().flatten();
        all.filter(|(until, _)| now < **until).map(|(until, amount)| (*until, *amount)).collect()
    }

    pub(super) fn spend(
        &mut self,
        account: BudgetAccount,
        until: Timestamp,
        amount: i64,
        now: Timestamp,
    ) {
        if until <= now {
            return;
        }
        let spends = self.stored.spends.entry(account.clone()).or_default();
        if spends.keys().next().is_some_and(|first| *first <= now) {
            self.tables.lapsed.insert(account.clone(), now);
        }
        *spends.entry(until).or_default() += amount;
        *self.tables.spends.entry((account, until)).or_default() += amount;
    }

    pub(super) fn put_pins(&mut self, mut pins: Pins) {
        self.change_settings(|settings| settings.pins_version += 1);
        pins.version = self.settings().pins_version;
        self.tables.pins.put(pins.id.clone(), pins);
    }

    pub(super) fn log(&mut self, entry: AuditEntry) {
        let revision = entry.revision.or(self.stored.settings.revision);
        self.tables.audit.push(AuditEntry { revision, ..entry });
    }

    /// Runs `act`, and notes how the person came on each audit entry that it logs in their name.
    pub(super) fn acting_as<T>(&mut self, by: &Decider, act: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.tables.audit.len();
        let result = act(self);
        for entry in &mut self.tables.audit[first..] {
            if entry.by.as_deref() == Some(by.actor.name()) {
                entry.via = by.via;
                entry.token.clone_from(&by.token);
            }
        }
        result
    }

    /// Logs that `record` has taken its state.
    pub(super) fn audit(&mut self, record: &Record, by: Option<&str>, why: Option<&str>) {
        let action = match record.state {
            State::Pending => AuditAction::Held,
            State::Ready => AuditAction::Approved,
            State::Sending => AuditAction::Claimed,
            State::Unknown => AuditAction::Unknown,
            State::Succeeded => AuditAction::Succeeded,
            State::Failed => AuditAction::Failed,
            State::Rejected => AuditAction::Rejected,
            State::Expired => AuditAction::Expired,
            State::Cancelled => AuditAction::Cancelled,
        };
        self.audit_as(action, record, by, why, record.since);
    }

    pub(super) fn audit_as(
        &mut self,
        action: AuditAction,
        record: &Record,
        by: Option<&str>,
        why: Option<&str>,
        at: Timestamp,
    ) {
        self.log(AuditEntry {
            at,
            action,
            tenant: record.tenant.clone(),
            agent: Some(record.agent.clone()),
            tool: Some(record.tool.clone()),
            call: Some(record.id),
            by: by.map(str::to_owned),
            via: None,
            token: None,
            why: why.map(str::to_owned),
            revision: None,
        });
    }
}
