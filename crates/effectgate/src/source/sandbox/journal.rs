//! Noting how far each call to a sandbox has got, and reading that after a crash.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{Actor, LocateSandbox, Read, Record, SandboxLocation};
use effectgate_sandbox::{Entry, Journal, Stage, blocking};
use parking_lot::Mutex;

use super::SandboxSource;
use super::pool::{Sandboxes, key};

/// How often the notes of settled calls are removed, and how old they then are at the least.
const SWEEP: Duration = Duration::from_secs(60);

/// A call that has a note. This process counts as at work on it for as long as this lives.
pub(super) struct JournalGuard {
    id: CallId,
    node: String,
    journal: Journal,
    all: Arc<Mutex<HashSet<CallId>>>,
}

impl JournalGuard {
    pub(super) async fn advance(&self, stage: Stage) -> Result<(), Error> {
        let (id, journal, entry) =
            (self.id, self.journal.clone(), Entry { node: self.node.clone(), stage });
        let failed = |why| {
            let message = format!("the call cannot be noted in `data`: {why}");
            let hint = "Nothing was run. The operator must make room there.";
            with_hint(Code::SandboxUnavailable, message, hint)
        };
        blocking(move || journal.note(id, &entry).map_err(failed)).await
    }
}

impl Drop for JournalGuard {
    fn drop(&mut self) {
        self.all.lock().remove(&self.id);
    }
}

impl Sandboxes {
    /// Notes a call that is about to be claimed.
    pub(super) async fn note(&self, id: CallId) -> Result<JournalGuard, Error> {
        let Sandboxes { node, journal, noted, .. } = self;
        noted.lock().insert(id);
        let all = Arc::clone(noted);
        let noted = JournalGuard { id, node: node.clone(), journal: journal.clone(), all };
        if journal.last(id, |noter| noter == node).is_none() {
            noted.advance(Stage::Prepared).await?;
        }
        Ok(noted)
    }

    /// How far an unknown call got. That is not known while the process that had it may still be at work.
    pub(super) async fn last_stage(&self, source: &SandboxSource, call: &Record) -> Option<Stage> {
        let key = key(&source.name, (&call.tenant, &call.agent), call.session.as_deref());
        let locate = LocateSandbox { key, reports_loss: false, run: None };
        let sandbox_location = self.store.query(locate).await.ok()?;
        let is_ours = self.noted.lock().contains(&call.id);
        // Without the claimer's note, which may be on another machine, nothing is known either way.
        let entry = self.journal.last(call.id, |noter| call.is_claimed_by(noter))?;
        let is_theirs =
            entry.node != self.node && sandbox_location == SandboxLocation::At(entry.node);
        (!is_ours && !is_theirs).then_some(entry.stage)
    }

    pub(super) async fn sweep_journal(&self) {
        let journal = &self.journal;
        loop {
            tokio::time::sleep(SWEEP).await;
            let listed = journal.clone();
            let old = blocking(move || Ok(listed.older_than(SWEEP.as_secs()))).await;
            for id in old.unwrap_or_default() {
                let call = self.store.query(Read { id, by: Actor::Gate }).await;
                if call.is_ok_and(|call| call.map_or(true, |call| call.state.is_final())) {
                    journal.remove(id);
                }
            }
        }
    }
}
