//! Changing the revision, and keeping in step when another process does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::call::State;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, try_later};
use effectgate_core::ledger::{Activate, Record, Reviewed, Void};
use effectgate_core::policy::{self, Case, Decision};
use effectgate_core::proposal::Proposal;
use effectgate_store::{Filter, Pulse};
use jiff::Timestamp;
use serde_json::Value;

use super::Engine;
use crate::catalog::Entry;
use crate::config::SetupError;
use crate::revision::Revision;

/// How stale this process's idea of the active revision may be. It bounds how late a read, which
/// commits nothing, can see a revocation.
const FRESH: Duration = Duration::from_secs(1);

/// How often the file is read again while it does not match the active revision.
const REREAD: Duration = Duration::from_secs(3);

/// How many unsent calls are loaded at a time for review.
const REVIEW_PAGE: usize = 256;

/// What the database last said.
#[derive(Clone, Copy)]
pub(super) struct Contact {
    pub(super) at: Instant,
    pub(super) active: Option<Digest>,
}

/// The last time that the file was read in vain, and for which revision.
#[derive(Default)]
pub(super) struct Rereading(Option<Contact>);

/// How an unsent call stands under a revision.
pub(super) enum Standing<'a> {
    /// It would be sent exactly as it was shown, and is not denied.
    Valid(&'a Arc<Entry>, Box<Proposal>),
    /// It would not, and so has been cancelled.
    Cancelled,
    /// Its tool is a Rust closure in some other program.
    Foreign,
}

impl Engine {
    /// The loaded revision, provided that the database has lately named it as the active one.
    pub(crate) async fn current(&self) -> Result<Arc<Revision>, Error> {
        let Contact { at, active } = *self.contact.lock();
        let revision = self.revision();
        if at.elapsed() < FRESH && active == Some(revision.digest) {
            return Ok(revision);
        }
        if let Err(error) = self.check_in().await
            && at.elapsed() > self.lease()
        {
            return Err(error);
        }
        let revision = self.revision();
        if self.contact.lock().active != Some(revision.digest) {
            let message =
                "another process has activated a configuration that differs from this gate's file";
            return Err(try_later(Code::Unavailable, message, REREAD.as_secs()));
        }
        Ok(revision)
    }

    /// Asks the database what there is to do. If it names another revision, the file is read again.
    pub(super) async fn check_in(&self) -> Result<Pulse, Error> {
        let mut rereading = self.revising.lock().await;
        let at = Instant::now();
        let pulse = self.store.pulse().await?;
        let contact = Contact { at, active: pulse.revision };
        *self.contact.lock() = contact;

        let just_tried = rereading
            .0
            .is_some_and(|last| last.active == contact.active && last.at.elapsed() < REREAD);
        if contact.active != Some(self.revision().digest) && !just_tried {
            match self.reread().await {
                Ok(revision) if contact.active == Some(revision.digest) => {
                    self.revision.store(revision)
                }
                _ if rereading
                    .0
                    .replace(contact)
                    .is_some_and(|last| last.active == contact.active) => {}
                Ok(_) => tracing::warn!(
                    "refusing calls: the active configuration is not this file's; reload to activate it"
                ),
                Err(error) => {
                    tracing::warn!("refusing calls: the configuration has changed, and {error}")
                }
            }
        }
        Ok(pulse)
    }

    /// Reads the file again, and activates it. A faulty one changes nothing.
    pub(crate) async fn reload(&self) -> Result<(), SetupError> {
        let revision = self.reread().await?;
        self.activate(revision).await.map_err(SetupError::new)
    }

    /// Makes `revision` the active one, and cancels the unsent calls that it changes or denies.
    pub(super) async fn activate(&self, revision: Arc<Revision>) -> Result<(), Error> {
        let unreviewed = {
            let _revising = self.revising.lock().await;
            let at = Instant::now();
            let unreviewed = self.store.execute(Activate(revision.digest)).await?;
            self.revision.store(Arc::clone(&revision));
            *self.contact.lock() = Contact { at, active: Some(revision.digest) };
            unreviewed
        };
        for fetched in revision.catalog.take_fetched().into_iter().filter(|_| !self.setup.temporary)
        {
            if let Err(error) = fetched.keep() {
                tracing::warn!(%error, "cannot keep a copy of a description, for when its server is away");
            }
        }
        // Rust tools are no part of the revision, so they may have changed while it has not.
        if unreviewed || !self.setup.rust_tools.is_empty() {
            let (pending, ready) = (
                self.review_all(&revision, State::Pending),
                self.review_all(&revision, State::Ready),
            );
            if pending.await & ready.await {
                // If this is lost, the next start only reviews them again.
                let _ = self.store.execute(Reviewed(revision.digest)).await;
            }
        }
        Ok(())
    }

    /// Checks an unsent call against `revision`, and cancels it if it no longer stands.
    pub(super) async fn review<'a>(
        &self,
        revision: &'a Revision,
        record: &Record,
    ) -> Result<Standing<'a>, Error> {
        if record.source.is_none() && revision.catalog.get(&record.tool).is_none() {
            return Ok(Standing::Foreign);
        }
        let reason = match rebuild(revision, record, self.store.input(record.id).await?.arguments) {
            Ok((tool, proposal)) => return Ok(Standing::Valid(tool, Box::new(proposal))),
            Err(reason) => reason,
        };
        let cancel = Void { id: record.id, revision: revision.digest, reason };
        self.store.execute(cancel).await??;
        Ok(Standing::Cancelled)
    }

    /// Says whether every call in `state` could be reviewed. One that could not must not stop the gate,
    /// and is reviewed anyway before it is sent.
    async fn review_all(&self, revision: &Revision, state: State) -> bool {
        let (mut filter, mut complete) = (Filter { state: Some(state), ..Filter::default() }, true);
        while let Ok(page) = self.store.list(filter.clone(), REVIEW_PAGE).await {
            for record in &page {
                if let Err(error) = self.review(revision, record).await {
                    tracing::warn!(call = %record.id, %error, "cannot check a held call against the configuration");
                    complete = false;
                }
            }
            let Some(last) = page.last() else { return complete };
            filter.before = Some(last.id);
        }
        false
    }

    async fn reread(&self) -> Result<Arc<Revision>, SetupError> {
        self.setup.compile(self.revision().config.reread()?).await
    }
}

/// The proposal that `record` was made from, if `revision` makes the very same one and does not deny it.
fn rebuild<'a>(
    revision: &'a Revision,
    record: &Record,
    arguments: Value,
) -> Result<(&'a Arc<Entry>, Proposal), &'static str> {
    let agent = revision.agents.get(&record.agent).map(|agent| &agent.policy);
    let agent =
        agent.filter(|agent| agent.tenant == record.tenant).ok_or("the agent no longer exists")?;
    let tool = revision.catalog.get(&record.tool).filter(|tool| agent.sees(&tool.policy));
    let tool = tool.ok_or("the tool no longer exists")?;
    let proposal = tool
        .propose_again(agent, arguments)
        .ok()
        .filter(|proposal| proposal.digest() == record.digest);
    let proposal = proposal
        .ok_or("the tool's schema, URL or credential is no longer what the call was held with")?;

    let case = Case {
        agent,
        tool: &tool.policy,
        arguments: proposal.arguments(),
        origin: record.origin,
        now: Timestamp::now(),
    };
    if policy::decide(&revision.rules, case).decision == Decision::Deny {
        return Err("the call is now denied");
    }
    Ok((tool, proposal))
}
