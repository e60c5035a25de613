//! The rows of runs and schedules.

use std::fmt::Display;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::Rows;
use crate::call::{CallId, State};
use crate::ledger::{DedupeKey, NewMoment, Owner, Record, RunRecord, ScheduleRecord, Sealed};
use crate::run::{Moment, MomentKind, RunId};

impl Rows {
    pub(in crate::ledger) fn run(&self, id: RunId) -> Option<&RunRecord> {
        self.tables.runs.get(&id)
    }

    pub(in crate::ledger) fn run_named(&self, key: &DedupeKey) -> Option<&RunRecord> {
        let mut of_tenant =
            self.tables.runs.values().filter(|run| run.terms.owner.tenant == key.tenant);
        of_tenant.find(|run| run.key.is_some_and(|(name, _)| name == key.name))
    }

    /// A run is changed in place, since any change of one of its calls changes it too.
    pub(in crate::ledger) fn change_run<T>(
        &mut self,
        id: RunId,
        change: impl FnOnce(&mut RunRecord) -> T,
    ) -> Option<T> {
        self.tables.runs.get_mut(&id).map(change)
    }

    /// The open calls of a run.
    pub(in crate::ledger) fn calls_of(&mut self, run: RunId, now: Timestamp) -> Vec<Record> {
        let is_its = |call: &&Arc<Record>| call.run_id() == Some(run) && !call.state.is_final();
        let ids: Vec<CallId> =
            self.tables.calls.values().filter(is_its).map(|call| call.id).collect();
        ids.into_iter().filter_map(|id| self.call(id, now)).collect()
    }

    /// Has a call's run, if it has one, follow its change from the state `before`.
    pub(super) fn update_run(&mut self, call: &Record, before: Option<State>) {
        let Some(run_ref) = call.run.filter(|_| before != Some(call.state)) else { return };
        self.change_run(run_ref.id, |run| run.count(call, before));
        // An allowed call only passes through `ready`.
        if before.is_some() || call.state != State::Ready {
            self.log_call_moment(run_ref.id, call, call.state, call.since);
        }
    }

    pub(in crate::ledger) fn log_call_moment(
        &mut self,
        run: RunId,
        call: &Record,
        what: impl Display,
        at: Timestamp,
    ) {
        self.log_moment(run, MomentKind::Call, at, |it| {
            (it.name, it.detail, it.call) =
                (Some(call.tool.clone()), Some(what.to_string()), Some(call.id));
            it.possibly_effective = call.possibly_effective;
        });
    }

    /// Adds to a run's timeline.
    pub(in crate::ledger) fn log_moment(
        &mut self,
        id: RunId,
        kind: MomentKind,
        at: Timestamp,
        fill: impl FnOnce(&mut Moment),
    ) {
        self.log_moment_of(id, kind, None, at, fill);
    }

    /// Adds to a run's timeline a moment whose payload is the artifact named `payload`.
    pub(in crate::ledger) fn log_moment_of(
        &mut self,
        id: RunId,
        kind: MomentKind,
        payload: Option<String>,
        at: Timestamp,
        fill: impl FnOnce(&mut Moment),
    ) {
        let added = self.change_run(id, |run| {
            run.moments += 1;
            let mut moment = Moment {
                number: run.moments,
                at,
                kind,
                attempt: run.attempts(),
                name: None,
                detail: None,
                call: None,
                possibly_effective: false,
                sha256: None,
                payload: Value::Null,
            };
            fill(&mut moment);
            NewMoment { run: id, tenant: run.terms.owner.tenant.clone(), moment, payload }
        });
        self.tables.moments.extend(added);
    }

    /// `of` is the id of a run or a schedule.
    pub(in crate::ledger) fn store_artifact(
        &mut self,
        of: impl Display,
        owner: &Owner,
        name: &str,
        sealed: &Sealed,
    ) {
        let contents = (owner.tenant.clone(), Arc::clone(sealed));
        self.tables.artifacts.insert((of.to_string(), name.to_owned()), contents);
    }

    /// The loaded schedules of one agent.
    pub(in crate::ledger) fn schedules(
        &self,
        owner: &Owner,
    ) -> impl Iterator<Item = &ScheduleRecord> {
        let all = self.tables.schedules.values();
        all.filter(|it| (&it.owner.tenant, &it.owner.agent) == (&owner.tenant, &owner.agent))
    }
}
