//! Every kind of stored record, declared once.
//!
//! A line in [`Tables`] gives a new kind a place to be loaded into and changed in. The store then fails to
//! compile until it has the SQL that saves that kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{
    AuditEntry, BudgetAccount, DbSettings, DedupeKey, DirectoryEntry, GrantRecord, NewMoment,
    Outline, Part, Pins, PlanRecord, Record, RunRecord, SandboxLease, ScheduleRecord, Sealed,
    SecretId, SecretRecord, ServerId, Tally, Ticket,
};
use crate::call::CallId;
use crate::digest::Digest;
use crate::grant::GrantId;
use crate::plan::PlanId;
use crate::run::RunId;
use crate::schedule::ScheduleId;

/// Declares [`Tables`], and from the same list [`Tables::has_changes`].
macro_rules! tables {
    (
        read_and_written { $($(#[$table_doc:meta])* $table:ident: $table_type:ty,)+ }
        only_written { $($(#[$write_doc:meta])* $write:ident: $write_type:ty,)+ }
    ) => {
        /// The rows that were loaded for a batch of commands, and all that the batch must save.
        #[derive(Debug, Default)]
        pub struct Tables {
            $($(#[$table_doc])* pub $table: $table_type,)+
            $($(#[$write_doc])* pub $write: $write_type,)+
        }

        impl Tables {
            /// Whether there is anything to save.
            pub fn has_changes(&self) -> bool {
                $(self.$table.changes().next().is_some())||+ || $(self.$write.iter().len() > 0)||+
            }
        }
    };
}

tables! {
    read_and_written {
        /// Calls. A reply shares its record, so that any copy is made off the writer's thread.
        calls: Table<CallId, Arc<Record>>,
        /// The calls that dedupe keys point to.
        dedupe_keys: Table<DedupeKey, Option<CallId>>,
        /// Plans.
        plans: Table<PlanId, PlanRecord>,
        /// Runs.
        runs: Table<RunId, RunRecord>,
        /// Schedules.
        schedules: Table<ScheduleId, ScheduleRecord>,
        /// Secrets, each with its new value if the batch has set one.
        secrets: Table<SecretId, Option<(SecretRecord, Option<Sealed>)>>,
        /// Grants.
        grants: Table<GrantId, GrantRecord>,
        /// The console's links and sessions, by the digest of their secret.
        tickets: Table<Digest, Option<Ticket>>,
        /// Leases on sandboxes.
        sandbox_leases: Table<Digest, Option<SandboxLease>>,
        /// The pinned tools of MCP servers.
        pins: Table<ServerId, Pins>,
    }
    only_written {
        /// Sealed parts of calls to set, each with its call's tenant, or with `None` to remove.
        parts: BTreeMap<(CallId, Part), Option<(String, Sealed)>>,
        /// New entries of runs' timelines.
        moments: Vec<NewMoment>,
        /// Artifacts by the id of their run or schedule and by name, each with its tenant.
        artifacts: BTreeMap<(String, String), (String, Sealed)>,
        /// The runs and schedules whose artifacts are to be removed, new artifacts included.
        emptied: Vec<String>,
        /// Secrets whose old value is to be kept, each with that value's version and until when.
        retired: Vec<(SecretId, u64, Timestamp)>,
        /// Old values of secrets that were kept until this time, or an earlier time, are to be erased.
        retired_lapsed: Option<Timestamp>,
        /// Amounts to add to budgets. Giving back needs no lock, so these are differences.
        spends: BTreeMap<(BudgetAccount, Timestamp), i64>,
        /// The budgets whose spends up to this time have left the window.
        lapsed: BTreeMap<BudgetAccount, Timestamp>,
        /// Amounts to add to the counts of calls.
        tallies: BTreeMap<Tally, i64>,
        /// The settings, if they changed.
        settings: Option<DbSettings>,
        /// The active revision's outline, if it changed.
        outline: Option<Arc<Outline>>,
        /// Tenants and tokens that are new or changed.
        directory: Vec<DirectoryEntry>,
        /// The ids of tokens to remove.
        removed_tokens: Vec<String>,
        /// New audit entries.
        audit: Vec<AuditEntry>,
    }
}

/// The rows of one kind that a batch has in hand. It remembers which of them the batch has changed.
///
/// A kind whose rows can be deleted has an `Option` for `V`, so that its SQL cannot overlook a deletion.
#[derive(Debug)]
pub struct Table<K, V>(BTreeMap<K, Tracked<V>>);

#[derive(Debug)]
struct Tracked<V> {
    row: V,
    is_changed: bool,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Table<K, V> {
    /// Adds rows as the database has them.
    pub fn load(&mut self, rows: impl IntoIterator<Item = (K, V)>) {
        self.0.extend(rows.into_iter().map(|(key, row)| (key, Tracked { row, is_changed: false })));
    }

    /// Every row, changed or not.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values().map(|slot| &slot.row)
    }

    /// The rows to save, in the order of their keys.
    pub fn changes(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().filter(|(_, slot)| slot.is_changed).map(|(key, slot)| (key, &slot.row))
    }

    /// The rows to save, without their keys.
    pub fn changed(&self) -> impl Iterator<Item = &V> {
        self.changes().map(|(_, row)| row)
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|slot| &slot.row)
    }

    /// Gives a row to be changed in place, and has it saved.
    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let slot = self.0.get_mut(key)?;
        slot.is_changed = true;
        Some(&mut slot.row)
    }

    /// Changes a row in place. If `change` fails it must leave the row as it was, since that is not saved.
    pub(super) fn try_change<T, E>(
        &mut self,
        key: &K,
        change: impl FnOnce(&mut V) -> Result<T, E>,
    ) -> Option<Result<T, E>> {
        let slot = self.0.get_mut(key)?;
        Some(change(&mut slot.row).inspect(|_| slot.is_changed = true))
    }

    pub(super) fn put(&mut self, key: K, row: V) {
        self.0.insert(key, Tracked { row, is_changed: true });
    }
}

impl<K: Ord, V: Clone> Table<K, Option<V>> {
    /// A copy of the row, unless it is missing or has been deleted.
    pub(super) fn find(&self, key: &K) -> Option<V> {
        self.get(key)?.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_put_changed_or_deleted_is_saved() {
        let mut table = Table::default();
        table.load([(1, Some('a')), (2, Some('b')), (3, Some('c'))]);
        assert_eq!(table.try_change(&1, |_| Err::<(), _>("refused")), Some(Err("refused")));
        table.put(4, Some('d'));
        table.put(3, None);
        *table.get_mut(&2).unwrap() = Some('B');
        assert_eq!([1, 3].map(|key| table.find(&key)), [Some('a'), None]);
        assert_eq!(Vec::from_iter(table.changed()), [&Some('B'), &None, &Some('d')]);
    }

    #[test]
    fn a_change_of_one_kind_alone_counts() {
        let (mut tables, key) = (Tables::default(), Digest::from([0; 32]));
        tables.sandbox_leases.load([(key, None)]);
        assert!(!tables.has_changes());
        tables.sandbox_leases.put(key, None);
        assert!(tables.has_changes());
        assert!(Tables { emptied: vec![String::new()], ..Tables::default() }.has_changes());
    }
}
