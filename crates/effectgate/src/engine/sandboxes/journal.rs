//! Noting how far each call to a sandbox has got, and reading that after a crash.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{Actor, Locate, Read, Record, Whereabouts};
use effectgate_sandbox::{Entry, Journal, Stage, blocking};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Sandboxes, key};
use crate::adapter::rust::Finding;
use crate::adapter::sandbox::SandboxTool;
use crate::engine::Engine;

/// How often the notes of settled calls are removed, and how old they then are at the least.
const SWEEP: Duration = Duration::from_secs(60);

/// A call that has a note. This process counts as at work on it for as long as this lives.
pub(crate) struct Noted {
    id: CallId,
    node: String,
    journal: Journal,
    all: Arc<Mutex<HashSet<CallId>>>,
}

impl Noted {
    pub(crate) async fn advance(&self, stage: Stage) -> Result<(), Error> {
        let (id, journal, entry) =
            (self.id, self.journal.clone(), Entry { node: self.node.clone(), stage });
        let failed = |why| {
            with_hint(
                Code::SandboxUnavailable,
                format!("the call cannot be noted in `data`: {why}"),
                "Nothing was run. The operator must make room there.",
            )
        };
        blocking(move || journal.note(id, &entry).map_err(failed)).await
    }
}

impl Drop for Noted {
    fn drop(&mut self) {
        self.all.lock().remove(&self.id);
    }
}

impl Engine {
    /// Notes a call that is about to be claimed.
    pub(crate) async fn note(&self, id: CallId) -> Result<Noted, Error> {
        let Sandboxes { node, journal, noted, .. } = &self.sandboxes;
        noted.lock().insert(id);
        let noted =
            Noted { id, node: node.clone(), journal: journal.clone(), all: Arc::clone(noted) };
        if journal.last(id, |noter| noter == node).is_none() {
            noted.advance(Stage::Prepared).await?;
        }
        Ok(noted)
    }

    /// What became of an unknown call. While the process that had it may still be at work, that is unclear.
    pub(in crate::engine) async fn recover(
        &self,
        tool: &SandboxTool,
        call: &Record,
        arguments: &Value,
    ) -> Finding {
        let Sandboxes { node, journal, noted, .. } = &self.sandboxes;
        let key = key(&tool.yard.source, (&call.tenant, &call.agent), call.session.as_deref());
        let Ok(whereabouts) =
            self.store.query(Locate { key, reports_loss: false, run: None }).await
        else {
            return Finding::Unclear;
        };
        let is_ours = noted.lock().contains(&call.id);
        // Without the claimer's note, which may be on another machine, nothing is known either way.
        let Some(entry) = journal.last(call.id, |noter| call.is_claimed_by(noter)) else {
            return Finding::Unclear;
        };
        let is_theirs = entry.node != *node && whereabouts == Whereabouts::At(entry.node);
        if is_ours || is_theirs {
            Finding::Unclear
        } else {
            tool.recover(call, arguments, entry.stage).await
        }
    }

    pub(super) async fn sweep_journal(&self) {
        let journal = &self.sandboxes.journal;
        loop {
            tokio::time::sleep(SWEEP).await;
            let listed = journal.clone();
            for id in
                blocking(move || Ok(listed.older_than(SWEEP.as_secs()))).await.unwrap_or_default()
            {
                let call = self.store.query(Read { id, by: Actor::Gate }).await;
                if call.is_ok_and(|call| call.map_or(true, |call| call.state.is_final())) {
                    journal.remove(id);
                }
            }
        }
    }
}
